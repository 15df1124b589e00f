"""The analysed rows (centred, scaled and weighted), made a panel at a time and never whole."""

from collections.abc import Callable, Iterable
from functools import reduce
from math import prod
from operator import iadd
from typing import Any

from pcr_kernels import Array, scipy_sparse, spans

from .scaling import Scaling
from .table import Table

_FLOAT32_WEIGHT = 1e12  # past this total, weighted squares could overflow float32


class CentredRows:
    """A table cut along one side into panels, each of shape (..., a few, `side`).

    Tall panels are blocks of rows, and wide ones are blocks of columns, transposed. Either way,
    the sum of ``panel.mT @ panel``, over n - 1, has the analysed matrix's nonzero eigenvalues.
    """

    def __new__(cls, table: Table, *arguments: Any, **options: Any) -> "CentredRows":
        return super().__new__(cls if table.storage.is_dense else _SparseRows)

    def __init__(
        self,
        table: Table,
        scaling: Scaling,
        *,
        wide: bool,
        dtype: str = "float64",
        factor: Array | None = None,
    ) -> None:
        backend, xp, unit = table.backend, table.backend.xp, scaling.moments.unit
        self.table, self.scaling, self.backend, self.wide = table, scaling, backend, wide
        local = scaling.on_host
        heavy = (local.moments.count > _FLOAT32_WEIGHT).any()
        self.dtype = dtype = "float64" if heavy or unit is not None else dtype
        *batch, n, p = table.shape
        self.length, self.side = (p, n) if wide else (n, p)
        self._cells = prod(batch) * self.side
        nearest, rest = scaling.centring(dtype)
        self._shift = nearest[..., None, :]
        # Each of these costs a pass over every panel, so it is left out where it changes nothing.
        negligible = local.deviation * (6e-8 if dtype == "float32" else 1e-14)
        matters = (abs(local.centring(dtype)[1]) > negligible).any()
        self._rest = backend.put(rest, dtype)[..., None, :] if matters else None
        scales = factor is not None or unit is not None or (local.factor != 1).any()
        factor = scaling.factor if factor is None else factor
        factor = factor if unit is None else factor / unit
        self._factor = backend.put(factor, dtype)[..., None, :] if scales else None
        self._roots = None
        if table.weights is not None:
            self._roots = backend.put(xp.sqrt(table.weights), dtype)[..., None]

    def but(self, **changes: Any) -> "CentredRows":
        """Return the same rows with another orientation, dtype or ``factor``."""
        return CentredRows(
            self.table, self.scaling, **{"wide": self.wide, "dtype": self.dtype, **changes}
        )

    def panel(self, cut: slice) -> Array:
        rows, columns = (slice(None), cut) if self.wide else (cut, slice(None))
        block = self.table.data[..., rows, columns]
        block = self.backend.shifted(block, self._shift[..., columns], self.dtype)
        if self._rest is not None:
            block -= self._rest[..., columns]
        if self._roots is not None:  # first, so that the factor cannot overflow a row of no weight
            block *= self._roots[..., rows, :]
        if self._factor is not None:
            block *= self._factor[..., columns]
        return block.mT if self.wide else block

    def fold(
        self,
        each: Callable[[Array], Any],
        combine: Callable[[Any, Any], Any] = iadd,
        *,
        order: int,
    ) -> Any:
        """Combine ``each(panel)`` over the panels, in order.

        ``order`` is the smaller side of the matrix that ``each`` multiplies a panel by or gives.
        """

        def work(cuts: Iterable[slice]) -> Any:
            return reduce(combine, (each(self.panel(cut)) for cut in cuts))

        step = max(
            self.backend.block_rows(self._cells, self.dtype), min(4 * order, 1024), order // 2
        )
        if self.wide:  # a short run of each row is slow to read
            step = max(step, 256)
        return reduce(combine, self.backend.share(work, spans(self.length, step), side=order))

    def gram(self) -> Array:
        """Return the analysed matrix of tall rows, or the n x n Gram matrix of wide ones."""
        backend = self.backend
        total = self.fold(lambda panel: backend.put(backend.gram(panel)), order=self.side)
        total /= self.scaling.divisor[..., None]
        return total

    def apply(self, vectors: Array) -> Array:
        """Return ``vectors @ self.gram()`` without forming that matrix."""
        backend, divisor = self.backend, self.scaling.divisor[..., None]
        thin = backend.copy(backend.put(vectors, self.dtype).mT)
        order = thin.shape[-1]
        return (
            self.fold(lambda panel: backend.put((panel @ thin).mT @ panel), order=order) / divisor
        )

    def across(self, vectors: Array) -> Array:
        """Return each of ``vectors`` (..., k, side) times the panels: shape (..., k, length)."""
        backend = self.backend
        thin = backend.put(vectors, self.dtype)
        out = backend.xp.empty(
            (*thin.shape[:-1], self.length), dtype=thin.dtype, device=thin.device
        )

        def work(cuts: Iterable[slice]) -> None:
            for cut in cuts:
                out[..., cut] = thin @ self.panel(cut).mT

        cuts = spans(self.length, max(backend.block_rows(self._cells, self.dtype), 1024))
        backend.share(work, cuts, side=min(thin.shape[-2:]))
        return out

    def triangle(self) -> Array:
        """Return a square T with ``T.mT @ T == self.gram()``, by QR, which squares nothing."""
        xp = self.backend.xp

        def join(upper: Array, lower: Array) -> Array:
            return self.backend.qr_triangle(xp.concat([upper, lower], axis=-2))

        factor = self.fold(self.backend.qr_triangle, join, order=self.side)
        return factor / xp.sqrt(self.scaling.divisor)[..., None]


class _SparseRows(CentredRows):
    """The same products, with the mean taken off afterwards, so that the zeros stay absent."""

    def gram(self) -> Array:
        if not self.wide:
            return super().gram()
        factor = self.backend.full((1, self.length), 1) if self._factor is None else self._factor
        total = scipy_sparse.row_gram(self.table.data, self._shift, factor)
        total *= 1 if self._roots is None else self._roots * self._roots.mT
        total /= self.scaling.divisor
        return total

    def apply(self, vectors: Array) -> Array:
        back = self._right if self.wide else self._left
        return back(self.across(vectors)) / self.scaling.divisor

    def across(self, vectors: Array) -> Array:
        return self._left(vectors) if self.wide else self._right(vectors)

    def _right(self, vectors: Array) -> Array:
        matrix = (vectors if self._factor is None else vectors * self._factor).mT
        none = self.backend.full((1, matrix.shape[-1]), 0)
        scores, _ = self.table.storage.project(self._shift, matrix, none, "float64")
        return (scores if self._roots is None else scores * self._roots).mT

    def _left(self, vectors: Array) -> Array:
        left = vectors if self._roots is None else vectors * self._roots.mT
        product = scipy_sparse.project_columns(self.table.data, self._shift, left)
        return product if self._factor is None else product * self._factor
