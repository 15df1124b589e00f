"""Rows that have been accepted, with their weights and the form that their results take."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from pcr_kernels import Array, Backend, backend_for, is_sparse, spans

from .output import OutputSpec

EPS32, EPS64 = 2.0**-23, 2.0**-52


@dataclass(frozen=True, eq=False)
class Table:
    """Rows of shape (..., n, p), to be read a block at a time through ``backend``."""

    data: Array
    backend: Backend
    output: OutputSpec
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
            data = self.backend.take(self.data, which, -2, self.output.dtype)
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
            block = self.backend.put(self.data[..., cut, :], self.output.dtype)
            bad = ~xp.isfinite(block)
            if xp.any(bad):
                *problem, row, column = place = tuple(int(each[0]) for each in xp.nonzero(bad))
                what = "NaN" if xp.isnan(block[place]) else "infinity"
                where = f" of problem {', '.join(map(str, problem))}" if problem else ""
                raise ValueError(
                    f"{name} contains {what} in {self.output.column(column)} "
                    f"(row {self.first_row + cut.start + row}){where}. "
                    "Remove or replace such values"
                    + (", or set missing='drop' or 'impute'." if what + name == "NaNX" else ".")
                )


def check_names(fitted: OutputSpec, given: OutputSpec) -> None:
    if fitted.names and given.names and fitted.names != given.names:
        from .frames import describe_difference

        raise ValueError(describe_difference(fitted.names, given.names))


def check_like(table: Table, output: OutputSpec, shape: tuple[int, ...], caller: str) -> None:
    """Refuse rows that differ from those seen before: ``shape`` is their leading axes and width."""
    check_names(output, table.output)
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
    given, own = table.output.backend, output.backend
    if given is not own:
        raise ValueError(
            f"{caller}() and the fit must use the same namespace and device, but X is on "
            f"{given.xp.__name__} ({given.data_device}) and the fit on {own.xp.__name__} "
            f"({own.data_device}). Move X, or move the model with pcr.save and pcr.load(like=X)."
        )
