"""The user's input, checked once and left where it is."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from pcr_kernels import Array, Backend, backend_for, backend_on, is_sparse, spans

from .home import Home

EPS32, EPS64 = 2.0**-23, 2.0**-52

# For each input dtype: the dtype to compute in, and the input's own spacing near 1.
_DTYPES = {
    "bfloat16": ("float32", 2.0**-7),
    "float16": ("float32", 2.0**-10),
    "float32": ("float32", EPS32),
    **dict.fromkeys(["bool", "int8", "uint8", "int16", "uint16"], ("float32", EPS64)),
    **dict.fromkeys(["int32", "uint32", "float64"], ("float64", EPS64)),
    **dict.fromkeys(
        ["int64", "uint64"], ("float64", 2.0**-70)
    ),  # they have no rounding to speak of
    "float128": ("float64", 2.0**-63),
}


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of shape (..., n, p), to be read a block at a time through ``backend``."""

    data: Array
    backend: Backend
    home: Home
    eps: float  # the relative spacing of the input's values
    weights: Array | None = None  # (..., n), float64
    first_row: int = 0  # this table's place in a stream, for messages

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def outruns_float64(self) -> bool:
        """Whether the data may have digits that float64 would round, as 64-bit integers do."""
        return self.eps < EPS64 and not is_sparse(self.data)

    def rows(self, which: slice | np.ndarray) -> "Table":
        """Return some of the rows: a view for a slice, a copy for an array of indices."""
        weights = self.weights
        if isinstance(which, slice):
            data = self.data[..., which, :]
            return replace(
                self, data=data, weights=None if weights is None else weights[..., which]
            )
        if weights is not None:
            weights = self.backend.take(weights, which, -1, "float64")
        owner = backend_for(self.data)
        if self.outruns_float64:
            data = owner.take(self.data, which, -2, owner.dtype_name(self.data))
        else:
            data = self.backend.take(self.data, which, -2, self.home.dtype)
        return replace(self, data=data, weights=weights)

    def blocks(self) -> list[slice]:
        """Cut the rows into blocks of the backend's size."""
        *batch, n, p = self.shape
        return spans(n, self.backend.block_rows(prod(batch) * p, "float64"))

    def check_finite(self, name: str = "X") -> None:
        """Raise an error that locates the first NaN or infinity, if there is one."""
        xp, cuts = self.backend.xp, self.blocks()
        if is_sparse(self.data):
            rows = self.backend.rows_with(self.data, lambda values: ~np.isfinite(values))
            cuts = [slice(row, row + 1) for row in rows[:1]]
        for cut in cuts:
            block = self.backend.put(self.data[..., cut, :], self.home.dtype)
            bad = ~xp.isfinite(block)
            if xp.any(bad):
                *problem, row, column = place = tuple(int(each[0]) for each in xp.nonzero(bad))
                what = "NaN" if xp.isnan(block[place]) else "infinity"
                where = f" of problem {', '.join(map(str, problem))}" if problem else ""
                raise ValueError(
                    f"{name} contains {what} in {self.home.column(column)} "
                    f"(row {self.first_row + cut.start + row}){where}. "
                    "Remove or replace such values"
                    + (", or set missing='drop' or 'impute'." if what + name == "NaNX" else ".")
                )


def _is_frame(x: Any) -> bool:
    kind = type(x)
    return hasattr(kind, "columns") and (hasattr(kind, "dtypes") or hasattr(kind, "schema"))


def is_stream(x: Any) -> bool:
    """Whether ``x`` is an iterable of batches, and not one table."""
    if isinstance(x, tuple):
        return bool(x) and len(getattr(x[0], "shape", ())) >= 2
    if isinstance(x, np.ndarray | list | str | bytes | dict) or _is_frame(x):
        return False
    return isinstance(x, Iterable) and not hasattr(x, "shape")


def read_array(x: Any, name: str = "X", *, device: Any = None, graph: bool = False) -> Table:
    """Accept real numbers of any shape, in any container."""
    if isinstance(x, Table):
        return x if device is None else replace(x, backend=backend_on(device, x.backend))
    names = frames = None
    if type(x) is not np.ndarray:
        if _is_frame(x):
            from .frames import unpack

            x, names, frames = unpack(x)
        elif is_stream(x):
            raise TypeError(
                f"{name} must be one table here, not a stream: pass each batch in turn."
            )
        elif isinstance(x, np.ma.MaskedArray) and np.ma.is_masked(x):
            x = np.ma.filled(x.astype(np.result_type(x.dtype, np.float32)), np.nan)
        elif not (hasattr(x, "__dlpack__") or is_sparse(x)):
            x = _as_array(x, name)
    if isinstance(x, np.ndarray) and x.dtype.kind in "OUS":
        x = _numbers(x, name)
    own = backend_for(x)
    kind = own.dtype_name(x)
    if kind not in _DTYPES:
        problem = "Complex data not supported" if "complex" in kind else "Not a table of numbers"
        raise ValueError(f"{problem}: {name} has dtype {kind}, and real numbers are needed.")
    dtype, eps = _DTYPES[kind]
    backend, data = own.reader(x, graph=graph)
    if device is not None:
        backend = backend_on(device, backend)
    return Table(
        data, backend, Home(own, dtype if own.has_float64 else "float32", names, frames), eps
    )


def _as_array(x: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(x)
    except ValueError as error:
        raise ValueError(
            f"{name} is not a table: its items differ in shape. A list is read as one table. "
            "For a stream of batches, pass iter(batches) or a DataLoader."
        ) from error


def _numbers(x: np.ndarray, name: str) -> np.ndarray:
    for place, cell in np.ndenumerate(x):
        if isinstance(cell, str | bytes):
            where = f" in column {place[-1]}" if x.ndim > 1 else ""
            raise ValueError(f"{name} holds text{where} ({str(cell)!r}), and numbers are needed.")
    return x.astype(np.float64)


def read_table(
    x: Any, sample_weight: Any = None, *, device: Any = None, graph: bool = False
) -> Table:
    """Accept rows of shape (..., n, p), with their weights."""
    table = read_array(x, device=device, graph=graph)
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
        weights = backend.put(given.data)
        if not backend.xp.all(backend.xp.isfinite(weights) & (weights >= 0)):
            raise ValueError("sample_weight cannot be negative, NaN or infinite.")
        return backend.xp.broadcast_to(weights, wanted)


def check_names(fitted: Home, given: Home) -> None:
    if fitted.names and given.names and fitted.names != given.names:
        from .frames import describe_difference

        raise ValueError(describe_difference(fitted.names, given.names))


def check_like(table: Table, home: Home, shape: tuple[int, ...], caller: str) -> None:
    """Refuse rows that differ from those seen before: ``shape`` is their leading axes and width."""
    check_names(home, table.home)
    if table.shape[-1] != shape[-1]:
        raise ValueError(
            f"X has {table.shape[-1]} features, but {caller.partition('.')[0]} is expecting "
            f"{shape[-1]} features as input."
        )
    if len(shape) > 1 and table.shape[:-2] != shape[:-1]:
        raise ValueError(
            f"X has shape {table.shape}, but {caller}() needs the leading axes {shape[:-1]}: "
            "one table for each of the stacked problems."
        )
    given, own = table.home.backend, home.backend
    if given is not own:
        raise ValueError(
            f"{caller}() and the fit must use the same namespace and device, but X is on "
            f"{given.xp.__name__} ({given.data_device}) and the fit on {own.xp.__name__} "
            f"({own.data_device}). Move X, or move the model with pcr.save and pcr.load(like=X)."
        )
