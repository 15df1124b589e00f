"""A spectrum borrows the user's rows, so it checks that they are the same before it reads them.

A fit that formed the p x p matrix can compare the rows with that, and pays nothing beforehand.
Any other keeps a checksum for each row, which takes one product with a vector.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from math import sqrt

from pcr_kernels import Array

from .._data.linear import Linear
from .._data.moments import measure
from .._data.scaling import Scaling
from .._data.table import Table
from .decomposition import Decomposition

#: Changes under this many standard deviations pass: rounding differs with the number of threads.
_TOLERANCE = {"float32": 2e-5, "float64": 1e-11}


class Borrowed:
    """A decomposition whose table may be written to at any time."""

    def __init__(self, decomposition: Decomposition) -> None:
        self.decomposition = decomposition
        table, scaling = decomposition.table, decomposition.scaling
        self._unchanged: Callable[[], bool] | None = None
        if table is None or scaling is None:
            return
        if scaling.moments.full:
            self._unchanged = partial(_same_moments, table, scaling)
        else:
            with table.backend.guard():
                self._unchanged = partial(_same_sums, table, scaling, _checksums(table, scaling))

    def checked(self) -> Decomposition:
        """Return the decomposition for one use, in which the first read of the rows checks them."""
        table, basis = self.decomposition.table, self.decomposition.basis
        if table is None or basis is None:
            return self.decomposition
        rows, checked = _CheckedTable.of(table, self._check), copy(self.decomposition)
        vars(checked)["table"] = rows

        def checked_basis(k: int) -> Array:
            _ = rows.data
            return basis(k)

        assert checked.scaling is not None
        wide = table.shape[-1] > table.shape[-2] and not checked.scaling.moments.full
        if wide or checked.solver == "gram":  # its components are sums of the rows
            vars(checked)["basis"] = checked_basis
        return checked

    def _check(self) -> None:
        with self.decomposition.backend.guard():
            if self._unchanged is not None and not self._unchanged():
                raise ValueError(
                    "The table has changed since its spectrum was computed, and this needs the "
                    "rows as they were. Ask before you change them, or give spectrum a copy."
                )


class _CheckedTable(Table):
    _source: Table
    _check: Callable[[], None]

    @classmethod
    def of(cls, table: Table, check: Callable[[], None]) -> "_CheckedTable":
        checked = object.__new__(cls)
        vars(checked).update(vars(table), _source=table, _check=check)
        vars(checked).pop("data", None)
        return checked

    @cached_property
    def data(self) -> Array:
        self._check()
        return self._source.data

    @property
    def shape(self) -> tuple[int, ...]:
        return super().shape if "data" in vars(self) else self._source.shape


def _same_moments(table: Table, scaling: Scaling) -> bool:
    try:
        now = Scaling(measure(table), scaling.scale)
    except ValueError:  # it now holds NaN
        return False
    xp, tolerance = table.backend.xp, _TOLERANCE[table.output.dtype]
    slack = tolerance * scaling.deviation
    moved = xp.abs(now.mean - scaling.mean) > slack + 1e-15 * xp.abs(scaling.mean)
    scaled = xp.abs(now.deviation - scaling.deviation) > slack
    turned = xp.abs(now.matrix(now.standardising) - scaling.matrix(scaling.standardising))
    return not (xp.any(moved | scaled) or xp.any(turned > tolerance))


def _same_sums(table: Table, scaling: Scaling, before: Array) -> bool:
    xp, size = table.backend.xp, sqrt(table.shape[-1])
    slack = _TOLERANCE[table.output.dtype] * (size + xp.abs(before))
    return bool(xp.all(xp.abs(_checksums(table, scaling) - before) <= slack))


def _checksums(table: Table, scaling: Scaling) -> Array:
    """Sum each standardised row with uneven coefficients: shape (..., n)."""
    backend, xp = table.backend, table.backend.xp
    # The fractional parts of j^1.5 are as good as random numbers, and quicker to make.
    index = backend.arange(2, table.shape[-1] + 2)
    phase = index * xp.sqrt(index + 0.3)
    mix = (phase - xp.floor(phase) - 0.5) / scaling.deviation
    sums = Linear.centred(scaling, mix[..., None], table.output.dtype)
    projected, _ = table.storage.project(sums.shift, sums.matrix, sums.bias, sums.dtype)
    rows, weights = backend.put(projected)[..., 0], table.weights
    return rows if weights is None else xp.where(weights > 0, rows * xp.sqrt(weights), 0.0)
