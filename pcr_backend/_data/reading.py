"""From whatever the user passes to a `Table`, checked once and left where it is."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral, Number
from typing import Any

import numpy as np

from pcr_kernels import Array, backend_for, backend_on, is_sparse

from . import vectors
from .batched import frames_of, is_batched
from .lazy import LazyArray, is_sliceable
from .output import OutputSpec
from .table import EPS32, EPS64, Table

# For each input dtype: the dtype to compute in, and the input's own spacing near 1.
_DTYPES = {
    "bfloat16": ("float32", 2.0**-7),
    "float16": ("float32", 2.0**-10),
    "float32": ("float32", EPS32),
    **dict.fromkeys(["bool", "int8", "uint8", "int16", "uint16"], ("float32", EPS64)),
    **dict.fromkeys(["int32", "uint32", "float64"], ("float64", EPS64)),
    **dict.fromkeys(["int64", "uint64"], ("float64", 2.0**-70)),  # no rounding to speak of
    "float128": ("float64", 2.0**-63),
}


def _is_frame(x: Any) -> bool:
    kind = type(x)
    return hasattr(kind, "columns") and (hasattr(kind, "dtypes") or hasattr(kind, "schema"))


def is_stream(x: Any) -> bool:
    """Whether ``x`` is an iterable of batches, and not one table."""
    if isinstance(x, tuple):
        return bool(x) and len(getattr(x[0], "shape", ())) >= 2
    if isinstance(x, np.ndarray | list | str | bytes | Mapping) or _is_frame(x):
        return False
    return isinstance(x, Iterable) and not (hasattr(x, "shape") or hasattr(x, "__array__"))


def read_array(
    x: Any, name: str = "X", *, device: Any = None, graph: bool = False, first_row: int = 0
) -> Table:
    """Accept real numbers of any shape, in any container. ``first_row`` is for messages."""
    if isinstance(x, Table):
        x = replace(x, first_row=first_row) if first_row else x
        return x if device is None else replace(x, backend=backend_on(device, x.backend, x.data))
    names = frames = None
    if type(x) is not np.ndarray:
        if is_batched(x):  # targets or weights, which are small beside their rows
            x = _collected(x, name)
        elif _is_frame(x):
            from .frames import unpack

            x, names, frames = unpack(x, first_row)
        elif is_stream(x):
            raise TypeError(
                f"{name} must be one table here, not a stream: pass each batch in turn."
            )
        elif isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x):
            x = np.ma.filled(x.astype(np.result_type(x.dtype, np.float32)), np.nan)
        elif is_sliceable(x):
            x = LazyArray.of(x)
        elif not (hasattr(x, "__dlpack__") or is_sparse(x)):
            x = _as_array(x, name)
    if isinstance(x, np.ndarray) and x.dtype.kind in "OUS":
        nested = vectors.holds_vectors(x)
        x = vectors.from_objects(x, name, first_row) if nested else _numbers(x, name)
    own = backend_for(x)
    kind = own.dtype_name(x)
    if kind not in _DTYPES:
        problem = "Complex data not supported" if "complex" in kind else "Not a table of numbers"
        raise ValueError(f"{problem}: {name} has dtype {kind}, and real numbers are needed.")
    dtype, eps = _DTYPES[kind]
    backend, data = own.reader(x, graph=graph)
    if device is not None:
        backend = backend_on(device, backend, data)
    output = OutputSpec(own, dtype if own.has_float64 else "float32", names, frames)
    return Table(data, backend, output, eps, first_row=first_row)


def _collected(x: Any, name: str) -> np.ndarray:
    return np.concat([read_array(frame, name).data for frame in frames_of(x)] or [np.empty(0)])


def _as_array(x: Any, name: str) -> np.ndarray:
    if (hasattr(x, "shape") and not hasattr(x, "__array__")) or isinstance(x, Mapping):
        raise _unreadable(x, name)
    if isinstance(x, list) and x and _is_frame(x[0]):  # a stack, whose indexes are no features
        x = [read_array(frame, name).data for frame in x]
    try:
        array = np.asarray(x)
    except ValueError as error:
        raise ValueError(
            f"{name} is not a table: its items differ in shape. A list is read as one table. "
            "For a stream of batches, pass iter(batches) or a DataLoader."
        ) from error
    if array.dtype == object and array.ndim == 0 and not isinstance(x, Number):
        raise _unreadable(x, name)
    return array


def _unreadable(x: Any, name: str) -> TypeError:
    kind = f"{type(x).__module__.partition('.')[0]}.{type(x).__name__}".removeprefix("builtins.")
    return TypeError(
        f"{name} is of type {kind}, which cannot be read as numbers. Pass an array (in memory, "
        "h5py, zarr, xarray or Dask), a sparse matrix, a data frame, an Arrow dataset or reader, "
        "or an iterable of batches. From a container, pick the array: file['x'] or adata.X."
    )


def _numbers(x: np.ndarray, name: str) -> np.ndarray:
    for place, cell in np.ndenumerate(x):
        if isinstance(cell, str | bytes):
            where = f" in column {place[-1]}" if x.ndim > 1 else ""
            raise ValueError(f"{name} holds text{where} ({str(cell)!r}), and numbers are needed.")
    values = x.astype(np.float64)
    long = any(isinstance(cell, Integral) for cell in x[np.abs(values) >= 2**53])
    return x.astype(np.longdouble) if long else values


def read_table(
    x: Any,
    sample_weight: Any = None,
    *,
    device: Any = None,
    graph: bool = False,
    first_row: int = 0,
) -> Table:
    """Accept rows of shape (..., n, p), with their weights."""
    if is_batched(x):
        raise TypeError(
            f"X must be one table here, but a {type(x).__name__} is read in batches. "
            "Collect it, or pass each batch in turn."
        )
    table = read_array(x, device=device, graph=graph, first_row=first_row)
    shape = table.shape
    if len(shape) < 2:
        raise ValueError(
            f"X has shape {shape}, but a table of rows and columns is needed. Reshape your data: "
            "x.reshape(1, -1) for one row, or x.reshape(-1, 1) for one column."
        )
    if shape[-1] == 0:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if 0 in shape[:-2]:
        raise ValueError(f"X has shape {shape}: a stack needs at least one table.")
    if sample_weight is None:
        return table
    return replace(table, weights=_read_weights(sample_weight, table))


def _read_weights(sample_weight: Any, table: Table) -> Array:
    backend, wanted = table.backend, table.shape[:-1]
    given = read_array(sample_weight, "sample_weight")
    if given.shape not in (wanted, wanted[-1:], ()):
        raise ValueError(
            f"sample_weight has shape {given.shape}, but X needs one weight a row: {wanted}."
        )
    with backend.guard():
        xp, weights = backend.xp, backend.put(given.data)
        # Beyond these bounds, a weighted sum of squares leaves the range of float64.
        too_small = xp.any(weights > 0) & xp.all(weights < 1e-300)
        if too_small | ~xp.all((weights >= 0) & (weights <= 1e100)):
            raise ValueError(
                "sample_weight cannot be negative, NaN or infinite, and its largest value must "
                "be 0 or from 1e-300 to 1e100."
            )
        return xp.broadcast_to(weights, wanted)
