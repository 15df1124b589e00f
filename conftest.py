"""Fixtures for tests and gpu_tests. `tests.devices` says how a run chooses its backends."""

import os

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips its array API checks

import pytest

from pcr_kernels import backend_on, host
from tests.devices import BACKENDS, DEVICE, HAS_FLOAT64, KIND
from tests.support import Library

HOST_DATA_ON_A_CARD = f"numpy:{KIND}" in BACKENDS

collect_ignore_glob = [] if KIND and not HOST_DATA_ON_A_CARD else ["gpu_tests/*"]


def pytest_collection_modifyitems(items):
    """A run on a device leaves out the tests that would not touch it."""
    if HOST_DATA_ON_A_CARD:
        items[:] = [item for item in items if not item.get_closest_marker("cpu_only")]
    elif KIND:
        fixtures = {"lib"} if DEVICE == "cpu" else {"lib", "device"}
        items[:] = [item for item in items if fixtures & set(item.fixturenames)]


@pytest.fixture(autouse=HOST_DATA_ON_A_CARD)
def as_if_device_were_auto(monkeypatch):
    def reader(x, graph=False):
        backend, view = read(x)
        return backend_on("auto", backend, view), view

    read = host.reader
    monkeypatch.setattr(host, "reader", reader)


@pytest.fixture(autouse=not HAS_FLOAT64)
def no_case_in_float64(request):
    if "float64" in request.node.name.partition("[")[2]:
        pytest.skip("the device has no float64")


@pytest.fixture(params=BACKENDS)
def lib(request):
    """Each array library in turn. One that is asked for and missing fails the run."""
    return Library(request.param)


@pytest.fixture
def device():
    """The device of this run's tensors, for the tests of the PyTorch layer."""
    return DEVICE


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param
