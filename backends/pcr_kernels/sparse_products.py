"""Moments and products of compressed rows, centred implicitly, for any backend.

Taking the mean off after a product cancels digits only in a column that is nearly full. So those
columns are centred outright, as a dense matrix no larger than what they store, and the others keep
their zeros.
"""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from operator import iadd

import numpy as np

from .blocks import Array, spans
from .compressed import Compressed
from .standard import Backend

# A column filled no further has a mean of under four standard deviations, which costs two bits.
_NEARLY_FULL = 15 / 16
_SUMMED_ROWS = 2048  # a float64 sum of K equal terms is biased by up to K * 3e-17


def column_sums(
    backend: Backend, x: Compressed, weights: Array | None, terms: Callable[[Compressed], Array]
) -> Array:
    """Add up each column's float64 ``terms``, which some rows give for the cells they store."""
    weights = backend.full(x.shape[:1], 1) if weights is None else weights

    def work(runs: Iterable[slice]) -> Array:
        total = backend.full(x.shape[1:], 0)
        for run in runs:
            for cut in spans(run.stop - run.start, _SUMMED_ROWS):
                rows = x[run][cut]
                total += rows.holding(terms(rows)).transposed_times(weights[run][cut])
        return total

    return reduce(iadd, backend.share(work, _runs(backend, x)))


def column_moments(
    backend: Backend, x: Compressed, weights: Array | None
) -> tuple[Array, Array, Array]:
    """As `Backend.centred_gram` with ``diagonal``, in float64."""
    absent, count, full = _fill(backend, x, weights)
    mean = column_sums(backend, x, weights, lambda rows: backend.put(rows.values)) / count
    squares = column_sums(backend, x, weights, lambda rows: (rows.values - mean[rows.columns]) ** 2)
    moments = mean, backend.full(x.shape[1:], 0), squares + absent * mean * mean
    if len(full):
        exact = backend.centred_gram(x[:, full], weights, "float64", diagonal=True)
        for whole, part in zip(moments, exact, strict=True):
            whole[backend.put(full, "int64")] = part
    return moments


def _fill(backend: Backend, x: Compressed, weights: Array | None) -> tuple[Array, float, Array]:
    """Return the weight of each column's absent cells, that of all rows, and the full columns."""
    count = float(x.shape[0] if weights is None else backend.xp.sum(weights))
    stored = column_sums(backend, x, weights, lambda rows: backend.full((rows.cells,), 1))
    full = np.flatnonzero(backend.to_numpy(stored) > _NEARLY_FULL * count)
    return count - stored, count or 1.0, full


def _runs(backend: Backend, x: Compressed) -> list[slice]:
    """Runs of rows that are worth a call, and outweigh adding up a result for every column."""
    return x.runs(max(backend.block_bytes // 32, 16 * x.width))


class Centred:
    """The products of ``x - mean``, each in the dtype of the matrix that it is given.

    ``mean`` is None, or has shape (1, p). ``weights`` say which rows it is the mean of.
    """

    def __init__(
        self, backend: Backend, x: Compressed, mean: Array | None, weights: Array | None = None
    ) -> None:
        self.backend, self.x = backend, x
        self._runs = [(cut, x[cut]) for cut in _runs(backend, x)]
        self._rest = backend.full((1, x.width), 0) if mean is None else backend.put(mean)
        self._full = np.empty(0, int) if mean is None else _fill(backend, x, weights)[2]
        self._dense: dict[str, Array] = {}

    @cached_property
    def _places(self) -> Array:
        return self.backend.put(self._full, "int64")

    def _full_columns(self, dtype: str) -> Array:
        if dtype not in self._dense:
            centred = self.backend.put(self.x[:, self._full]) - self._rest[:, self._places]
            self._dense[dtype] = self.backend.put(centred, dtype)
        return self._dense[dtype]

    def times(self, matrix: Array, bias: Array = 0.0) -> Array:
        """Return ``(x - mean) @ matrix + bias``."""
        backend, dtype, k = self.backend, self.backend.dtype_name(matrix), matrix.shape[1]
        if len(self._full):
            dense, part, matrix = self._full_columns(dtype), matrix[self._places], matrix + 0
            matrix[self._places] = 0
        bias = backend.put(bias - self._rest @ backend.put(matrix), dtype)
        operand, out = self.x.operand(matrix), backend.buffer((self.x.shape[0], k), dtype)

        def work(runs: Iterable[tuple[slice, Compressed]]) -> None:
            for cut, rows in runs:
                product = self._in(rows, dtype).times(operand)[:, :k]
                product += bias
                out[cut] = product + dense[cut] @ part if len(self._full) else product

        backend.share(work, self._runs)
        return out

    def transposed_times(self, matrix: Array) -> Array:
        """Return ``(x - mean).T @ matrix``."""
        backend, dtype, k = self.backend, self.backend.dtype_name(matrix), matrix.shape[1]
        operand = self.x.operand(matrix)

        def work(runs: Iterable[tuple[slice, Compressed]]) -> Array:
            parts = (self._in(rows, dtype).transposed_times(operand[cut]) for cut, rows in runs)
            return reduce(iadd, parts)

        total = reduce(iadd, backend.share(work, self._runs))[:, :k]
        total -= backend.put(self._rest, dtype).mT * backend.put(backend.column_sums(matrix), dtype)
        if len(self._full):
            total[self._places] = self._full_columns(dtype).mT @ matrix
        return total

    def _in(self, rows: Compressed, dtype: str) -> Compressed:
        values = self.backend.put(rows.values, dtype)
        return rows if values is rows.values else rows.holding(values)
