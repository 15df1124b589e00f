"""Rows that have been accepted, with their weights and the form that their results take."""

from dataclasses import dataclass, replace

import numpy as np

from pcr_kernels import Array, Backend, gather, host

from .output import OutputSpec
from .storage import CellTest, Storage, storage_of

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
    places: np.ndarray | None = None  # each row's place in the input, if some were dropped
    center: bool = True  # whether its moments are taken about the mean, or else about zero

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def storage(self) -> Storage:
        return storage_of(self.data, self.backend, self.output.dtype)

    @property
    def outruns_float64(self) -> bool:
        """Whether the data may have digits that float64 would round, as 64-bit integers do."""
        return self.eps < EPS64 and self.storage.is_dense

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
        data = gather(self.data, which, -2) if self.outruns_float64 else self.storage.take(which)
        return replace(self, data=data, weights=weights)

    def blocks(self) -> list[slice]:
        return self.storage.blocks()

    def check_finite(self, name: str = "X") -> None:
        """Raise an error that locates the first NaN or infinity, if there is one."""
        self._refuse(name, lambda xp, cells: ~xp.isfinite(cells), True)

    def check_bounded(self, name: str = "X", among: np.ndarray | bool = True) -> None:
        """The same for infinity alone, which is no missing value, ``among`` the marked rows."""
        self._refuse(name, lambda xp, cells: xp.isinf(cells), among)

    def check_float64_suffices(self, name: str, use: str) -> None:
        """Refuse, for a ``use`` that rounds to float64, a column that would lose its variation."""
        if self.eps >= EPS64 or not self.shape[-2]:
            return
        first = host.put(self.data[..., :1, :])
        large = (np.abs(first) >= 2.0**53).reshape(-1, self.shape[-1]).any(axis=0)
        for column in np.flatnonzero(large).tolist():
            values = host.to_numpy(self.data[..., column : column + 1])
            low, high = int(np.nanmin(values)), int(np.nanmax(values))
            if 0 < high - low < 100 * np.spacing(abs(float(high))):
                raise ValueError(
                    f"In {name}, {self.output.column(column)} varies by only {high - low} around "
                    f"{high:.3g}, and {use} would round that away in float64. Subtract its least "
                    "value first."
                )

    def incomplete_rows(self) -> np.ndarray:
        """Mark, on the host, the rows (..., n) that have a NaN."""
        return self.storage.rows_with(lambda xp, cells: xp.isnan(cells))

    def _refuse(self, name: str, test: CellTest, among: np.ndarray | bool) -> None:
        bad = np.argwhere(self.storage.rows_with(test) & among)
        if not len(bad):
            return
        *problem, row = bad[0].tolist()
        cells = host.put(self.data[(*problem, slice(row, row + 1), slice(None))])[0]
        column = int(np.argmax(test(np, cells)))
        missing = np.isnan(cells[column])
        where = f" of problem {', '.join(map(str, problem))}" if problem else ""
        options = ", or set missing='drop' or 'impute'" if missing and name == "X" else ""
        raise ValueError(
            f"{name} contains {'NaN' if missing else 'infinity'} in {self.output.column(column)} "
            f"(row {self.first_row + row}){where}. Remove or replace such values{options}."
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
            f"({own.data_device}). Move X, or move the model: model.to(X)."
        )
