"""Find the backend for an array or a device. A library's module loads when first needed."""

import copyreg
import re
import sys
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from . import convert
from .blocks import Array
from .numpy_backend import host
from .standard import Backend


def backend_for(x: Array) -> Backend:
    """Return the backend of the library and device that hold ``x``."""
    match library := convert.library(x):
        case "numpy":
            return host
        case "torch":
            return _backend(library, x.device)
        case "cupy":
            return _backend(library, (x if hasattr(x, "device") else x.data).device.id)
        case "jax":
            from .jax_backend import device_of

            return _backend(library, device_of(x))
    return _backend(x.__array_namespace__(), x.device)


@cache
def _backend(library: Any, device: Any) -> Backend:
    backend: Backend
    if library == "torch":
        from .torch_backend import TorchBackend

        backend = TorchBackend(device)
    elif library == "cupy":
        from .cupy_backend import CupyBackend

        backend = CupyBackend(device)
    elif library == "jax":
        from .jax_backend import JaxBackend

        backend = JaxBackend(device)
    else:
        backend = Backend(library, device)
    copyreg.pickle(type(backend), _by_example)
    return backend


def _by_example(backend: Backend) -> tuple[Any, ...]:
    """Pickle a backend as an empty array of its own, so that each device still has only one."""
    return backend_for, (backend.put(np.empty(0), "float32"),)


copyreg.pickle(type(host), _by_example)


def backend_on(device: object, own: Backend, x: Array = None) -> Backend:
    """Return the backend that computes on ``device`` for data ``x`` that ``own`` would take."""
    name = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(device))
    if name is None:
        raise ValueError(f"device={device!r} is unknown. Use None, 'auto', 'cpu' or 'cuda[:N]'.")
    backend = own if name[0] == "auto" and convert.is_sparse(x) else _named(name, own)
    if backend is not own and convert.is_sparse(x):
        raise ValueError(
            f"Sparse input is computed where it is, and device={device!r} is elsewhere. Use "
            "device='auto', or move the matrix, or make it dense."
        )
    return backend


def _named(name: re.Match[str], own: Backend) -> Backend:
    if name[0] == "cpu":
        return host if own.on_gpu else own
    if name[0] == "auto":
        return own if own.on_gpu else _cuda(None, own) or own
    if name[0] == "cuda" and own.card:
        return own
    backend = _cuda(int(name[1]) if name[1] else None, own)
    if backend is None:
        raise RuntimeError(
            f"device={name[0]!r} needs a CUDA GPU and a build of PyTorch or CuPy that sees it, and "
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
