"""Read an array of any library, with no backend. Only libraries that are loaded are asked."""

import sys
from functools import cache

import numpy as np

from .blocks import Array
from .compressed import Compressed


def _is(x: object, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(x, getattr(sys.modules[module], name))


def is_sparse(x: object) -> bool:
    if isinstance(x, np.ndarray):
        return False
    if _is(x, "torch", "Tensor"):
        return x.layout != sys.modules["torch"].strided  # type: ignore[attr-defined]
    return isinstance(x, Compressed) or _issparse(x, "scipy") or _issparse(x, "cupyx.scipy")


def _issparse(x: object, package: str) -> bool:
    module = sys.modules.get(f"{package}.sparse")
    return module is not None and module.issparse(x)


def dense(x: Array) -> Array:
    """Return compressed rows as an array of their own library, and anything else as it is."""
    return x.toarray() if isinstance(x, Compressed) else x


def library(x: object) -> str:
    """Return "torch", "cupy", "jax", "standard" for another array API array, or else "numpy"."""
    if isinstance(x, np.ndarray | np.generic):
        return "numpy"
    for module, name in (("torch", "Tensor"), ("cupy", "ndarray"), ("jax", "Array")):
        if _is(x, module, name):
            return module
    if isinstance(x, Compressed):
        return library(x.values)
    if _issparse(x, "cupyx.scipy"):
        return "cupy"
    return "standard" if hasattr(x, "__array_namespace__") else "numpy"


def on_gpu(x: Array) -> bool:
    """Whether a GPU backend could compute on ``x`` without its crossing the bus."""
    x = x.values if isinstance(x, Compressed) else x
    return library(x) == "cupy" or (library(x) == "torch" and not x.is_cpu)


def dtype_name(x: Array) -> str:
    dtype = x.dtype
    return _name(dtype) if isinstance(dtype, np.dtype) else str(dtype).rpartition(".")[2]


@cache
def _name(dtype: np.dtype) -> str:
    return dtype.name  # which NumPy works out again at each call


def to_numpy(x: Array) -> np.ndarray:
    """Return ``x`` as a dense NumPy array, which may share its memory."""
    x = dense(x)
    match library(x):
        case "torch":  # NumPy has no bfloat16, and widens float16 slowly
            x = x.detach().cpu()
            return (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy(force=True)
        case "cupy":
            return sys.modules["cupy"].asnumpy(x)
        case "standard":
            cpu = x.__array_namespace__().from_dlpack(np.empty(0)).device
            return np.from_dlpack(x.to_device(cpu))
    return x.toarray() if is_sparse(x) else np.asarray(x)


def gather(x: Array, indices: np.ndarray, axis: int) -> Array:
    """Return some rows (``axis=-2``) or columns (-1), in the library and dtype of ``x``."""
    if library(x) == "standard":
        xp = x.__array_namespace__()
        return xp.take(x, xp.asarray(indices, device=x.device), axis=axis)
    if type(x) is np.ndarray and x.flags.c_contiguous:
        return x.take(indices, axis)
    # `np.take` would first copy the whole of a table that is not row-major.
    return x[..., indices, :] if axis == -2 else x[..., indices]
