import os

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips its array API checks

import pytest

from .support import Library

BACKENDS = "numpy,torch,torch:native,array_api_strict"


@pytest.fixture(params=os.getenv("TEST_BACKENDS", BACKENDS).split(","))
def lib(request, monkeypatch):
    """Each array library in turn. One that is asked for and missing fails the run."""
    if request.param == "torch:native":
        monkeypatch.setattr("pcr_kernels.torch_backend.TorchBackend.numpy_views", False)
    return Library(request.param)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param
