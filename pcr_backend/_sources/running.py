"""The moments of a stream so far: small batches joined into blocks, and each block added once."""

from dataclasses import dataclass, replace
from math import isfinite, prod
from typing import Any

import numpy as np

from pcr_kernels import Array

from .._data.moments import PRODUCT_ERROR, Moments, check_extendable, check_memory, join, measure
from .._data.sample import RowSample, extended
from .._data.table import Table, check_like
from .._solvers.resolution import MARGIN
from .weak_directions import WeakDirections

# One test of float32's rounding covers the blocks that follow, until they have added this much.
_HEADROOM = 4
# From this many rows a column, float64 products have cost as much as an eigensolve does.
_WORTH_A_SEARCH = 8


@dataclass(frozen=True, eq=False)
class _Total:
    """The merged moments of blocks, each multiplied in float32 only where that hides nothing.

    A stream has no second pass, so it must know in time. Float32 products put an error of about
    ``e * D`` on the scatter ``S``, where the diagonal matrix ``D`` is their part of its diagonal.
    They are kept only while ``S - margin * e * D`` is positive definite. Every direction then
    has its own digits, and later rows only add to it. If only a few directions fail that test,
    those alone are measured in float64.
    """

    moments: Moments | None
    rough: Any = None  # (..., p): the diagonal of D, on the host. None if it could be all of S's.
    allowed: Any = 0.0  # (..., p): how large D may grow before the next test
    retry_at: float = 0  # after a failed test, the number of rows at which to try float32 again
    weak: WeakDirections | None = None
    reference: RowSample | None = None

    def plus(self, table: Table, caller: str) -> "_Total":
        return replace(self._measure(table, caller), reference=extended(self.reference, table))

    def _measure(self, table: Table, caller: str) -> "_Total":
        before, (n, p) = self.moments, table.shape[-2:]
        dtype = table.storage.product_dtype(table.weights is not None)
        retry_at = self.retry_at
        if dtype == "float32":
            rows = n + (0 if before is None else float(before.on_host.rows.min()))
            if rows > max(p, retry_at):
                if total := self._plus_in_float32(table, caller):
                    return total
                retry_at = 2 * rows
        moments = join(before, measure(table, dtype="float64"), caller)
        # A card with fast float64 never needs D, and is not made to wait for it.
        rough = self._rough() if dtype == "float32" else self.rough
        return _Total(moments, rough, self.allowed, retry_at, self.weak)

    def _rough(self) -> Any:
        if self.rough is not None:
            return self.rough
        return 0.0 if self.moments is None else self.moments.on_host.squares

    def _plus_in_float32(self, table: Table, caller: str) -> "_Total | None":
        block, weak, allowed = measure(table, dtype="float32"), self.weak, self.allowed
        if self.retry_at:
            weak, allowed = self._weak_directions(), 0.0
        if weak is not None:
            if table.weights is not None or block.unit is not None:
                return None
            block = weak.remeasured(block, table)
        # Its error is judged here, so later steps need allow only for float64's.
        moments = join(self.moments, replace(block, error=PRODUCT_ERROR["float64"]), caller)
        if moments.unit is not None:
            return None
        rough = self._rough() + block.on_host.squares
        if not np.all(rough <= allowed):
            allowed = _HEADROOM * rough
            if not _stands_clear(moments, allowed, weak):
                return None
        return _Total(moments, rough, allowed, weak=weak)

    def _weak_directions(self) -> WeakDirections | None:
        moments = self.moments
        if moments is None or moments.unit is not None or not moments.backend.has_float64:
            return None
        if moments.on_host.rows.min() < _WORTH_A_SEARCH * moments.shape[-1]:
            return None
        matrix, factor, growth = _correlations(moments)
        level = 2 * _HEADROOM * PRODUCT_ERROR["float32"] * growth
        return WeakDirections.of(moments.backend, matrix, factor, level)


def _correlations(moments: Moments) -> tuple[Array, np.ndarray, np.ndarray]:
    """Return the correlation matrix, the factors that made it, and how far errors grow in it.

    The last, of shape (..., 1), is the least resolved eigenvalue over the entries' error.
    """
    backend, squares = moments.backend, moments.on_host.squares
    xp, factor = backend.xp, np.where(squares > 0, squares, 1.0) ** -0.5
    matrix = moments.scatter * backend.put(factor[..., None])
    matrix *= backend.put(factor[..., None, :])
    # The error grows as the root of the largest eigenvalue, which the Frobenius norm bounds.
    (norm,) = backend.fetch(xp.linalg.vector_norm(matrix, axis=(-2, -1)))
    return matrix, factor, MARGIN["float32"] * np.sqrt(norm)[..., None]


def _stands_clear(moments: Moments, rough: np.ndarray, weak: WeakDirections | None) -> bool:
    """Whether every direction is resolved, if ``rough`` of each sum of squares is from float32."""
    backend, (matrix, factor, growth) = moments.backend, _correlations(moments)
    least = PRODUCT_ERROR["float32"] * growth * rough * factor**2
    if weak is not None:
        matrix += weak.spared(least, factor)
        least -= PRODUCT_ERROR["float64"] * growth  # float64 throughout would do no better
    return backend.exceeds_diagonal(matrix, np.where(moments.on_host.squares > 0, least, -1))


@dataclass(eq=False)
class _Buffer:
    rows: Array  # (capacity, p)
    used: int = 0


class RunningMoments:
    """The moments of the batches so far. `plus` returns new ones, and leaves these as they are.

    Adding to a p x p matrix costs more than multiplying a few rows does, so small batches are
    copied to a buffer, and multiplied together once it is full or `moments` is read.
    """

    def __init__(self, moments: Moments | None = None, reference: RowSample | None = None) -> None:
        total = _Total(moments, reference=reference)
        self._state: tuple[_Total, Table | None, _Buffer | None] = total, None, None
        self.sample = None if moments is None else moments.sample
        if moments is not None:
            self.backend, self.output = moments.backend, moments.output
            self.shape = tuple(moments.origin.shape)  # the leading axes and the width

    @property
    def moments(self) -> Moments:
        moments = self._measured("fit").moments
        assert moments is not None
        return moments if moments.sample is self.sample else replace(moments, sample=self.sample)

    @property
    def reference(self) -> RowSample | None:
        """The sample of the rows that calibrates a model's limits, if one is kept."""
        return self._measured("fit").reference

    def plus(self, batch: Table, caller: str) -> "RunningMoments":
        total, waiting, buffer = self._state
        after = RunningMoments()
        after.backend, after.output = batch.backend, batch.output
        after.shape = (*batch.shape[:-2], batch.shape[-1])
        if total.moments is not None or waiting is not None:
            check_like(batch, self.output, self.shape, caller)
            if total.moments is not None:
                check_extendable(total.moments, caller)
            after.backend, after.output = self.backend, self.output.joined(batch.output)
        with batch.backend.guard(), batch.backend.tuned_for(batch.shape):
            if not (waiting and buffer and _continues(waiting, buffer, batch)):
                total, waiting, buffer = self._measured(caller), None, _buffer_for(batch)
            if buffer is None:
                after._state = total.plus(batch, caller), None, None
            else:
                after._state = total, _appended(waiting, buffer, batch), buffer
        return after

    def _measured(self, caller: str) -> _Total:
        """Add the waiting rows to the total, and let go of their buffer."""
        total, waiting, _ = self._state
        if waiting is not None:
            with waiting.backend.guard(), waiting.backend.tuned_for(waiting.shape):
                total = total.plus(waiting, caller)
            self._state = total, None, None
        return total

    def __sizeof__(self) -> int:
        """What Dask's scheduler takes this to weigh, when it decides what to move or spill."""
        return 8 * prod(self.shape) * self.shape[-1]

    def __reduce__(self) -> tuple[Any, ...]:
        """Keep the samples too: this is how Dask's workers send their blocks' results."""
        return RunningMoments, (self.moments, self.reference), {"sample": self.sample}


def _is_small(batch: Table) -> bool:
    plain = len(batch.shape) == 2 and batch.storage.is_dense
    plain = plain and not batch.outruns_float64
    return plain and 0 < batch.shape[0] <= max(512, 4 * batch.shape[1])


def _buffer_for(batch: Table) -> _Buffer | None:
    if not _is_small(batch):
        return None
    (n, p), backend, dtype = batch.shape, batch.backend, batch.output.dtype
    check_memory(batch, p)
    # Several blocks share out among threads, and share the cost of a merge.
    rows = backend.product_rows(p, dtype)
    capacity = min(rows * (4 if backend.is_host and p <= 1024 else 1), max(16 * p, 4096))
    return _Buffer(backend.buffer((capacity, p), dtype)) if 2 * n <= capacity else None


def _continues(waiting: Table, buffer: _Buffer, batch: Table) -> bool:
    """Whether the batch can follow the waiting rows, in room that no copy of the model took."""

    def kind(table: Table) -> tuple[Any, ...]:
        return (
            table.backend,
            table.eps,
            table.output.dtype,
            table.output.names,
            table.weights is None,
        )

    has_room = waiting.shape[0] == buffer.used <= buffer.rows.shape[0] - batch.shape[0]
    return has_room and _is_small(batch) and kind(waiting) == kind(batch)


def _appended(waiting: Table | None, buffer: _Buffer, batch: Table) -> Table:
    """Copy the batch, since a loader may reuse its memory, and refuse it now if it is bad."""
    backend, stop = batch.backend, buffer.used + batch.shape[0]
    rows = backend.put(batch.data, batch.output.dtype)
    # On a CPU, a dot product reads the rows several times as fast as a sum does.
    if not isfinite(backend.xp.sum(np.vecdot(rows, rows) if backend.is_host else rows)):
        batch.check_finite()
    weights = batch.weights
    if weights is not None:
        weights = backend.xp.concat([waiting.weights, weights] if waiting else [weights])
    buffer.rows[buffer.used : stop, :] = rows
    buffer.used = stop
    return replace(waiting or batch, data=buffer.rows[:stop, :], weights=weights)
