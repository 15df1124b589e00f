"""Find the backend for an array or a device. A library's module loads when first needed."""

import re
import sys
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from .blocks import Array
from .numpy_backend import NumpyBackend
from .standard import Backend

host = NumpyBackend()


def is_sparse(x: object) -> bool:
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def backend_for(x: Array) -> Backend:
    """Return the backend of the library and device that hold ``x``."""
    if isinstance(x, np.ndarray | np.generic) or is_sparse(x):
        return host
    import array_api_compat as compat

    if compat.is_torch_array(x):
        return _backend("torch", x.device)
    if compat.is_cupy_array(x):
        return _backend("cupy", x.device.id)
    return _backend(compat.array_namespace(x), compat.device(x))


@cache
def _backend(library: Any, device: Any) -> Backend:
    if library == "torch":
        from .torch_backend import TorchBackend

        return TorchBackend(device)
    if library == "cupy":
        from .cupy_backend import CupyBackend

        return CupyBackend(device)
    return Backend(library, device)


def backend_on(device: object, own: Backend) -> Backend:
    """Return the backend that computes on ``device`` for data that ``own`` would compute on."""
    name = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(device))
    if name is None:
        raise ValueError(f"device={device!r} is unknown. Use None, 'auto', 'cpu' or 'cuda[:N]'.")
    if name[0] == "cpu":
        return host if own.on_gpu else own
    if name[0] == "auto":
        return own if own.on_gpu or own.implicit else _cuda(None, own) or own
    if own.implicit:
        raise ValueError(
            "Sparse input is computed on the CPU. Use device='auto', or make it dense."
        )
    if name[0] == "cuda" and own.card:
        return own
    backend = _cuda(int(name[1]) if name[1] else None, own)
    if backend is None:
        raise RuntimeError(
            f"device={device!r} needs a CUDA GPU and a build of PyTorch or CuPy that sees it, and "
            "none was found. Use device='auto' to fall back to the CPU."
        )
    return backend


def _cuda(index: int | None, own: Backend) -> Backend | None:
    """Return a backend for a card, or for the current one, in the data's library if possible."""
    libraries = ("cupy", "torch") if "cupy" in own.xp.__name__ else ("torch", "cupy")
    for library in libraries:
        count = _cards(library)
        if not count or (index or 0) >= count:
            continue
        module = sys.modules[library]
        if library == "cupy":
            return _backend(library, module.cuda.Device(index).id)
        index = module.cuda.current_device() if index is None else index
        return _backend(library, module.device("cuda", index))
    return None


@cache
def _cards(library: str) -> int:
    try:
        cuda = import_module(library).cuda
    except ImportError:
        return 0
    if not cuda.is_available():
        return 0
    return int(cuda.runtime.getDeviceCount() if library == "cupy" else cuda.device_count())
