from importlib.util import find_spec

import pytest

from tests.cards import pretend
from tests.support import Library

from .instruments import DEVICE, REHEARSAL, Instruments


@pytest.fixture
def device():
    return DEVICE


@pytest.fixture(params=["torch", "cupy"])
def gpu(request, device, monkeypatch):
    if not find_spec(request.param):
        pytest.skip(f"{request.param} is not installed")
    lib = Library("cupy" if request.param == "cupy" else f"torch:{device}")
    if REHEARSAL:
        pretend(monkeypatch, lib.backend, "datacentre")
        monkeypatch.setattr("pcr_kernels.dispatch._cuda", lambda index, own: lib.backend)
    instruments = Instruments(lib, monkeypatch)
    yield instruments
    instruments.release()
