"""Count, mean and centred scatter: everything that PCA needs from the rows, and it merges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np

from pcr_kernels import Array, Backend, host
from pcr_kernels.gram import LEAST_FLOAT32_VARIANCE

from .output import OutputSpec
from .sample import RowSample
from .table import Table, check_names

#: A bound on a covariance's rounding error over its two standard deviations, by product dtype.
PRODUCT_ERROR = {"float32": 2e-6, "float64": 2e-15}
# Variances in this range can be summed, and later multiplied, without overflow or underflow.
_SAFE = {"float32": (LEAST_FLOAT32_VARIANCE, 1e30), "float64": (1e-120, 1e120)}


def degrees_of_freedom(n: Array, centred: bool = True) -> Array:
    """What n samples have left once their mean is taken out. No other code subtracts that 1."""
    return n - 1 if centred else n


@dataclass(frozen=True, eq=False)
class Moments:
    """The moments of a table, or of a stack of tables, in float64.

    The mean is ``origin + offset``. It is kept in two parts because the origin may be so large,
    as with timestamps, that their sum would round away the digits that merging needs.
    """

    backend: Backend
    output: OutputSpec
    count: Array  # (...), the sum of the weights
    rows: Array  # (...), the rows that have any weight
    origin: Array  # (..., p)
    offset: Array  # (..., p)
    scatter: Array  # (..., p, p), or its diagonal (..., p) where only that was measured
    error: float  # see PRODUCT_ERROR
    eps: float  # the relative spacing of the input's values
    unit: Array | None = None  # (..., p): powers of two that extreme columns are measured in
    #: (...): sum(w ** 2) / sum(w), a typical row's weight, or None for 1.
    weight: Array | None = None
    #: Set in moments about zero, whose origin and offset are 0: those that they were made from.
    about_mean: "Moments | None" = None
    sample: RowSample | None = None  # some of a stream's rows, if a rule asked for them

    @property
    def is_centred(self) -> bool:
        return self.about_mean is None

    @property
    def centred(self) -> "Moments":
        """The moments about the mean, which are the ones that merge and are saved."""
        return self.about_mean or self

    def about(self, center: bool) -> "Moments":
        """Return these centred moments as they are, or else moved to zero."""
        if center:
            return self
        pull = (self.origin + self.offset) * self.backend.xp.sqrt(self.count[..., None])
        zeros = self.backend.full(tuple(pull.shape), 0)
        return replace(self, origin=zeros, offset=zeros, scatter=self._plus(pull), about_mean=self)

    def _plus(self, row: Array) -> Array:
        """Return the scatter with one more row's products."""
        if self.full:
            return self.backend.plus_outer(self.scatter, row, row)
        return self.scatter + row * row

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.scatter.shape)

    @property
    def full(self) -> bool:
        return self.scatter.ndim > self.origin.ndim

    @property
    def squares(self) -> Array:
        return self.backend.xp.linalg.diagonal(self.scatter) if self.full else self.scatter

    @property
    def n(self) -> Array:
        """The number of samples: the larger of the weights' sum and Kish's effective size.

        Weights of 1 and more count repeated rows. Smaller ones only say which rows matter more.
        """
        if self.weight is None:
            return self.count
        xp = self.backend.xp
        n = self.count / xp.where((self.weight > 0) & (self.weight < 1), self.weight, 1.0)
        whole = xp.round(n)
        return xp.where(xp.abs(n - whole) <= 1e-12 * n, whole, n)

    @property
    def divisor(self) -> Array:
        """What turns the scatter into a covariance: n - 1 if centred, in the weights' units."""
        if self.weight is None:
            return degrees_of_freedom(self.count, self.is_centred)
        return self.count * degrees_of_freedom(self.n, self.is_centred) / self.n

    @property
    def on_host(self) -> "Moments":
        """These moments as NumPy arrays, for which the scatter's diagonal is enough."""
        return self if self.backend.is_host else self._fetched

    @cached_property
    def _fetched(self) -> "Moments":
        arrays = self._arrays() | {"scatter": self.squares}
        fetched = dict(zip(arrays, self.backend.fetch(*arrays.values()), strict=True))
        return replace(self, backend=host, **fetched)  # type: ignore[arg-type]

    def member(self, index: int) -> "Moments":
        """Return one problem of a stack, as views, with whatever has reached the host."""
        member = replace(self, **{name: x[index, ...] for name, x in self._arrays().items()})
        if "_fetched" in vars(self):
            vars(member)["_fetched"] = self._fetched.member(index)
        return member

    def _arrays(self) -> dict[str, Array]:
        names = ["count", "rows", "origin", "offset", "scatter", "unit", "weight"]
        return {name: x for name in names if (x := getattr(self, name)) is not None}

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows together (Chan, Golub and LeVeque's update)."""
        xp, a, b = self.backend.xp, self, other
        if a.unit is not None or b.unit is not None:
            unit = xp.maximum(a._least_unit(), b._least_unit())
            a, b = a._in(unit), b._in(unit)
        count = a.count + b.count
        share = (b.count / xp.where(count > 0, count, 1.0))[..., None]
        step = (b.origin - a.origin) + (b.offset - a.offset)
        # scatter = a + b + (count_a count_b / count) step step'
        scatter = a._plus(step * xp.sqrt(a.count[..., None] * share))
        scatter += b.scatter
        heavier, weight = share <= 0.5, None
        if a.weight is not None or b.weight is not None:
            first, second = (1.0 if each.weight is None else each.weight for each in (a, b))
            weight = first * (a.count / xp.where(count > 0, count, 1.0)) + second * share[..., 0]
        return Moments(
            a.backend,
            a.output.joined(b.output),
            count,
            a.rows + b.rows,
            xp.where(heavier, a.origin, b.origin),
            xp.where(heavier, a.offset + step * share, b.offset - step * (1 - share)),
            scatter,
            max(a.error, b.error),
            min(a.eps, b.eps),  # as if the rows had been joined, in the wider dtype
            a.unit,
            weight,
        )

    def can_spare(self, parts: Sequence["Moments"]) -> bool:
        """Whether `without` these rows would keep most of each column's scatter, and its digits."""
        whole, taken = self.on_host, [part.on_host for part in parts]
        if whole.unit is not None or whole.weight is not None:
            return False
        gaps = ((x.origin - whole.origin) + (x.offset - whole.offset) for x in taken)
        lost = sum(x.squares + x.count * gap * gap for x, gap in zip(taken, gaps, strict=True))
        return 3 * sum(x.count for x in taken) <= whole.count and bool(
            np.all(2 * lost <= whole.squares)
        )

    def without(self, part: "Moments | None") -> "Moments":
        """Undo the merge of some rows that these moments `can_spare`."""
        if part is None:
            return self
        count = self.count - part.count
        gap = (part.origin - self.origin) + (part.offset - self.offset)
        scatter = self.backend.plus_outer(
            self.scatter, gap, -gap * (part.count * self.count / count)
        )
        scatter -= part.scatter
        offset = self.offset - gap * (part.count / count)
        return replace(
            self, count=count, rows=self.rows - part.rows, offset=offset, scatter=scatter
        )

    def _least_unit(self) -> Array:
        """A power of two near each column's magnitude, and the smallest one for a zero column."""
        xp = self.backend.xp
        count = xp.where(self.count > 0, self.count, 1.0)[..., None]
        size = xp.abs(self.origin) + xp.sqrt(xp.abs(self.squares) / count)
        return _power_of_two(self.backend, size if self.unit is None else size * self.unit)

    def _in(self, unit: Array) -> "Moments":
        ratio = (1.0 if self.unit is None else self.unit) / unit
        # Only a zero column can have a ratio that overflows.
        ratio = self.backend.xp.where(self.backend.xp.isfinite(ratio), ratio, 0.0)
        if self.full:
            scatter = self.scatter * ratio[..., :, None] * ratio[..., None, :]
        else:
            scatter = self.scatter * ratio * ratio
        return replace(
            self, origin=self.origin * ratio, offset=self.offset * ratio, scatter=scatter, unit=unit
        )

    def diagonal(self) -> "Moments":
        """Return the moments of each column alone."""
        alone = replace(self.centred, scatter=self.backend.copy(self.centred.squares), sample=None)
        return alone.about(self.is_centred)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "sample": None}  # a pickle must not carry the user's rows

    def on(self, backend: Backend, output: OutputSpec) -> "Moments":
        """Return these moments on another backend."""
        arrays = {name: backend.put(x) for name, x in self._arrays().items()}
        return replace(self, backend=backend, output=output, **arrays)


def join(first: Moments | None, second: Moments, caller: str) -> Moments:
    """Merge the moments of two sources, after checking that they describe the same columns."""
    if first is None:
        return second
    check_extendable(first, caller)
    check_names(first.output, second.output)
    if first.origin.shape != second.origin.shape:
        raise ValueError(
            f"{caller}() needs the same leading axes and number of features on both sides, but "
            f"they are {tuple(first.origin.shape)} and {tuple(second.origin.shape)}."
        )
    with first.backend.guard():
        if second.backend is not first.backend or second.output.backend is not first.output.backend:
            second = second.on(first.backend, replace(second.output, backend=first.output.backend))
        return first.merge(second)


def check_extendable(moments: Moments, caller: str) -> None:
    if not moments.full:
        raise ValueError(
            f"{caller}() cannot add to a fit that is compact, or never formed its p x p matrix. "
            "Start with partial_fit, or fit with solver='covariance'."
        )


def matrix_bytes(shape: tuple[int, ...], side: int) -> int:
    """The memory that a decomposition through ``side``-square matrices needs at its peak."""
    return 5 * 8 * prod(shape[:-2]) * side * side


def fits(table: Table, side: int) -> bool:
    needed = matrix_bytes(table.shape, side)
    return needed < 1 << 26 or needed <= table.backend.free_bytes()


def check_memory(table: Table, side: int) -> None:
    if not fits(table, side):
        raise MemoryError(
            f"This problem needs about {matrix_bytes(table.shape, side) / 1e9:,.1f} GB for its "
            f"{side:,} x {side:,} matrices, and {table.backend.free_bytes() / 1e9:,.1f} GB of "
            "memory is available. Use fewer columns, or fit the whole table with a small "
            "integer n_components, which needs no such matrix."
        )


def measure(table: Table, *, diagonal: bool = False, dtype: str | None = None) -> Moments:
    """Return a table's moments, in one pass unless its values are extreme.

    ``dtype`` is that of the products. By default it is the backend's choice.
    """
    return _in_range(table, diagonal, dtype).about(table.center)


def _in_range(table: Table, diagonal: bool, dtype: str | None) -> Moments:
    backend = table.backend
    if not diagonal:
        check_memory(table, table.shape[-1])
    dtype = dtype or table.storage.product_dtype(table.weights is not None)
    moments = _measure(table, diagonal, dtype)
    if table.shape[-2] == 0:
        return moments
    (least, most), local = _SAFE[dtype], moments.on_host
    squares, count = local.squares, local.count[..., None]
    bounded, visible = squares <= most * count, squares >= least * count
    bounded &= np.abs(local.origin) <= _SAFE["float64"][1] ** 0.5  # a merge squares its steps
    if (bounded & visible).all():
        return moments
    # Near zero, a variance of 0 may be a square that underflowed. Far from it, it cannot be, and
    # nor can the float64 square of a narrower value, which some backends take where they must.
    # A table that is tiny throughout still needs units, for the products that follow.
    doubtful = ~visible & (np.abs(local.origin) < least**0.25)
    mended = backend.keeps_tiny_columns and visible.any(axis=-1).all()
    widened = mended if dtype == "float32" else table.output.dtype == "float32"
    if bounded.all() and (
        widened or not doubtful.any() or table.storage.is_zero(doubtful, table.weights)
    ):
        return moments
    table.check_finite()
    unit = _power_of_two(backend, table.storage.magnitudes(table.weights))

    def in_units(cut: slice) -> Moments:
        block = table.storage.weighed(cut, table.weights) / unit[..., None, :]
        return _measure(replace(table.rows(cut), data=block), diagonal, dtype)

    parts = map(in_units, table.blocks())
    return replace(reduce(Moments.merge, parts), unit=unit)


def _measure(table: Table, diagonal: bool, dtype: str) -> Moments:
    backend, xp, weights = table.backend, table.backend.xp, table.weights
    *batch, n, p = table.shape
    if weights is None:
        count = rows = backend.full(tuple(batch), n)
        weight = None
    else:
        count = xp.sum(weights, axis=-1)
        rows = xp.astype(xp.count_nonzero(weights, axis=-1), xp.float64)
        weight = xp.sum(weights * (weights / xp.where(count > 0, count, 1.0)[..., None]), axis=-1)
    if n == 0:
        origin = offset = backend.full((*batch, p), 0)
        scatter = origin if diagonal else backend.full((*batch, p, p), 0)
    else:
        origin, offset, scatter = table.storage.centred_gram(weights, dtype, diagonal)
    error = PRODUCT_ERROR[dtype]
    return Moments(
        backend, table.output, count, rows, origin, offset, scatter, error, table.eps, weight=weight
    )


def _power_of_two(backend: Backend, size: Array) -> Array:
    xp = backend.xp
    return 2.0 ** xp.clip(xp.floor(xp.log2(size)), min=-1020.0, max=1023.0)
