"""Moments and products of compressed rows, centred implicitly, for any backend.

Taking the mean off after a product cancels digits only in a column that is far from zero, and so
nearly full. Those columns are centred outright, as a dense matrix no larger than what they store,
and the others keep their zeros.
"""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from operator import iadd

import numpy as np

from .blocks import Array, spans
from .compressed import Compressed
from .standard import Backend

STRIP = 16  # vectors in one product, whose dense operand should stay in the cache
_NEAR = 4  # a mean of this many standard deviations costs a product two bits
_NEARLY_FULL = _NEAR**2 / (_NEAR**2 + 1)  # a column filled no further has a mean within that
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

    return reduce(iadd, backend.share(work, x.runs(_run_cells(backend, x))))


def column_moments(
    backend: Backend, x: Compressed, weights: Array | None
) -> tuple[Array, Array, Array]:
    """As `Backend.centred_gram` with ``diagonal``, in float64."""
    count = float(x.shape[0] if weights is None else backend.xp.sum(weights)) or 1.0
    mean = column_sums(backend, x, weights, lambda rows: backend.put(rows.values)) / count
    if backend.dtype_name(x.values) == "float32":  # whose squares float64 has digits to spare for
        squares = column_sums(backend, x, weights, lambda rows: backend.put(rows.values) ** 2)
        squares -= count * mean * mean
    else:
        squares = (count - _stored(backend, x, weights)) * mean * mean + column_sums(
            backend, x, weights, lambda rows: (backend.put(rows.values) - mean[rows.columns]) ** 2
        )
    moments = mean, backend.full(x.shape[1:], 0), squares
    far = np.flatnonzero(backend.to_numpy(count * mean * mean > _NEAR**2 * squares))
    if len(far):
        exact = backend.centred_gram(x[:, far], weights, "float64", diagonal=True)
        for whole, part in zip(moments, exact, strict=True):
            whole[backend.put(far, "int64")] = part
    return moments


def project(
    backend: Backend, x: Compressed, shift: Array | None, matrix: Array, bias: Array
) -> tuple[Array, bool]:
    """As `Backend.project`."""
    far = np.empty(0, int)
    if shift is not None:
        stored = backend.to_numpy(_stored(backend, x, None))
        far = np.flatnonzero(stored > _NEARLY_FULL * x.shape[0])
    # With many vectors, even a few cells are worth sharing out.
    cells = max(backend.block_bytes // (matrix.shape[1] or 1), x.cells // 16)
    out = Centred(backend, x, shift, far, min(cells, _run_cells(backend, x))).times(matrix, bias)
    return out, bool(backend.xp.all(backend.xp.isfinite(out)))


def _stored(backend: Backend, x: Compressed, weights: Array | None) -> Array:
    """The weight of the cells that each column stores."""
    return column_sums(backend, x, weights, lambda rows: backend.full((rows.cells,), 1))


def _run_cells(backend: Backend, x: Compressed) -> int:
    """Enough cells to be worth a call, and to outweigh adding up a result for every column."""
    return max(backend.block_bytes // 32, 32 * x.width)


class Centred:
    """The products of ``x - mean``, each in the dtype of the matrix that it is given.

    ``mean`` is None, or has shape (1, p). It comes off the ``far`` columns before a product, and
    off the others after. Rows are multiplied in runs of about ``cells``.
    """

    def __init__(
        self, backend: Backend, x: Compressed, mean: Array | None, far: np.ndarray, cells: int = 0
    ) -> None:
        self.backend, self.x, self._far = backend, x, far
        self._runs = [(cut, x[cut]) for cut in x.runs(cells or _run_cells(backend, x))]
        self._mean = None if mean is None else backend.put(mean)
        self._dense: dict[str, Array] = {}

    @cached_property
    def _places(self) -> Array:
        return self.backend.put(self._far, "int64")

    def _far_columns(self, dtype: str) -> Array:
        assert self._mean is not None
        if dtype not in self._dense:
            centred = self.backend.put(self.x[:, self._far]) - self._mean[:, self._places]
            self._dense[dtype] = self.backend.put(centred, dtype)
        return self._dense[dtype]

    def times(self, matrix: Array, bias: Array = 0.0) -> Array:
        """Return ``(x - mean) @ matrix + bias``."""
        backend, dtype, k = self.backend, self.backend.dtype_name(matrix), matrix.shape[1]
        if len(self._far):
            dense, part, matrix = self._far_columns(dtype), matrix[self._places], matrix + 0
            matrix[self._places] = 0
        if self._mean is not None:
            bias = bias - backend.put(self._mean, dtype) @ matrix
        operands = [(strip, self.x.operand(matrix[:, strip])) for strip in self.x.strips(k)]
        out = backend.buffer((self.x.shape[0], k), dtype)

        def work(runs: Iterable[tuple[slice, Compressed]]) -> None:
            for cut, rows in runs:
                block, rows = out[cut], self._in(rows, dtype)
                for strip, operand in operands:
                    block[:, strip] = rows.times(operand)[:, : strip.stop - strip.start]
                block += dense[cut] @ part + bias if len(self._far) else bias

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
        if self._mean is not None:
            sums = backend.put(backend.column_sums(matrix)[None, :], dtype)
            total -= backend.xp.tensordot(backend.put(self._mean, dtype).mT, sums, axes=1)
        if len(self._far):
            total[self._places] = self._far_columns(dtype).mT @ matrix
        return total

    def scatter_times(self, matrix: Array, weights: Array | None) -> Array:
        """Return ``(x - mean).T @ (weights * ((x - mean) @ matrix))``, for weights (n, 1).

        Each run of rows is read once for both products, and its scores stay in the cache.
        """
        if len(self._far):
            scores = self.times(matrix)
            return self.transposed_times(scores if weights is None else scores * weights)
        backend, dtype, xp = self.backend, self.backend.dtype_name(matrix), self.backend.xp
        mean = None if self._mean is None else backend.put(self._mean, dtype)
        strips = spans(matrix.shape[1], STRIP)
        operands = [self.x.operand(matrix[:, strip]) for strip in strips]
        biases = [None if mean is None else mean @ operand for operand in operands]

        def work(runs: Iterable[tuple[slice, Compressed]]) -> list[Array]:
            totals: list[Array] = []  # for each strip, the product and then the scores' sums
            for cut, rows in runs:
                rows, parts = self._in(rows, dtype), []
                for operand, bias in zip(operands, biases, strict=True):
                    scores = rows.times(operand)
                    if bias is not None:
                        scores -= bias
                    if weights is not None:
                        scores *= weights[cut]
                    parts += [rows.transposed_times(scores), backend.column_sums(scores)]
                totals = list(map(iadd, totals, parts)) if totals else parts
            return totals

        totals = [reduce(iadd, each) for each in zip(*backend.share(work, self._runs), strict=True)]
        if mean is not None:  # the sums would be 0 but for the rounding of the biases
            for total, sums in zip(totals[::2], totals[1::2], strict=True):
                total -= xp.tensordot(mean.mT, backend.put(sums[None, :], dtype), axes=1)
        parts = [x[:, : cut.stop - cut.start] for x, cut in zip(totals[::2], strips, strict=True)]
        return parts[0] if len(parts) == 1 else xp.concat(parts, axis=1)

    def _in(self, rows: Compressed, dtype: str) -> Compressed:
        values = self.backend.put(rows.values, dtype)
        return rows if values is rows.values else rows.holding(values)
