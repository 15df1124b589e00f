import os

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn skips its array API checks

import pytest

from .cards import KINDS, pretend
from .support import BACKENDS, Library


@pytest.fixture(params=BACKENDS)
def lib(request, monkeypatch):
    """Each array library in turn. One that is asked for and missing fails the run."""
    if request.param == "torch:native":
        monkeypatch.setattr("pcr_kernels.torch_backend.TorchBackend.numpy_views", False)
    library, device = Library(request.param), request.param.partition(":")[2]
    if device in KINDS:
        pretend(monkeypatch, library.backend, device)
    return library


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param
