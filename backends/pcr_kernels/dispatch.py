"""Find the backend for an array or a device. A library's module loads when first needed."""

import sys
from functools import cache
from importlib.util import find_spec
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
    kind, _, index = str(device).partition(":")
    if kind not in ("auto", "cpu", "cuda") or (index and not index.isdigit()):
        raise ValueError(f"device={device!r} is unknown. Use None, 'auto', 'cpu' or 'cuda[:N]'.")
    if kind == "cpu":
        return host if own.on_gpu else own
    if own.on_gpu:
        return own
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            number = int(index) if index else torch.cuda.current_device()
            return _backend("torch", torch.device("cuda", number))
    if kind == "auto":
        return own
    raise RuntimeError(
        f"device={device!r} needs a CUDA GPU, and none was found. "
        "Use device='auto' to fall back to the CPU."
    )
