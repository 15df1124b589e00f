"""The analysed rows (centred, scaled and weighted), made a panel at a time and never whole."""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from math import prod
from operator import iadd
from typing import Any

import numpy as np

from pcr_kernels import Array, Stage, scipy_gram, spans, sparse_products

from .scaling import Scaling
from .storage import SparseStorage
from .table import Table

_FLOAT32_WEIGHT = 1e12  # past this total, weighted squares could overflow float32
_FLOAT32_FACTOR = 1e25  # a column that needs more is near the end of its range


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
        faint = local.factor.max() > _FLOAT32_FACTOR
        self.dtype = dtype = "float64" if heavy or faint or unit is not None else dtype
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

    def held(self) -> "CentredRows":
        """Make all the rows now, as one panel, so that `apply` does not make them each time."""
        self._only_panel = self.panel(slice(None))
        return self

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
        return self._fold_cuts(lambda cut: each(self.panel(cut)), combine, order)

    def _fold_cuts(
        self, each: Callable[[slice], Any], combine: Callable[[Any, Any], Any], order: int
    ) -> Any:
        def work(cuts: Iterable[slice]) -> Any:
            return reduce(combine, map(each, stage.each(cuts)))

        step = max(
            self.backend.block_rows(self._cells, self.dtype), min(4 * order, 1024), order // 2
        )
        if self.wide:  # a short run of each row is slow to read
            step = max(step, 256)
        panels = spans(self.length, step)
        with Stage("Multiplying", len(panels)) as stage:
            return reduce(combine, self.backend.share(work, panels, side=order))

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
        if self._only_panel is not None:
            total = backend.put(self._only_panel.mT @ (self._only_panel @ thin))
        elif self.wide or self._roots is not None or not self._is_near_zero:
            total = self.fold(
                lambda rows: backend.put(rows.mT @ (rows @ thin)), order=thin.shape[-1]
            )
        else:
            total = self._centred_afterwards(thin)
        return total.mT / divisor

    @cached_property
    def _only_panel(self) -> Array | None:
        """All the rows, if they are no more than a block, so that no product makes them again."""
        fits = self.length <= self.backend.block_rows(self._cells, self.dtype)
        return self.panel(slice(None)) if fits else None

    @cached_property
    def _is_near_zero(self) -> bool:
        local = self.scaling.on_host
        return local.moments.unit is None and bool(np.all(local.is_near_zero))

    def _centred_afterwards(self, thin: Array) -> Array:
        """Multiply the rows as they are stored, which saves writing each panel out."""
        backend, mean = self.backend, self.scaling.mean[..., None]
        if self._factor is not None:
            thin = thin * self._factor.mT
        bias = backend.put(mean.mT @ backend.put(thin), self.dtype)

        def products(cut: slice) -> tuple[Array, Array]:
            rows = backend.put(self.table.data[..., cut, :], self.dtype)
            scores = rows @ thin - bias
            return backend.put(rows.mT @ scores), backend.column_sums(scores)

        total, sums = self._fold_cuts(
            products, lambda a, b: (iadd(a[0], b[0]), a[1] + b[1]), thin.shape[-1]
        )
        total -= mean * sums[..., None, :]
        return total if self._factor is None else total * backend.put(self._factor).mT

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

    @cached_property
    def _centred(self) -> sparse_products.Centred:
        mean = self.scaling.mean[None, :] if self.scaling.moments.is_centred else None
        far = np.flatnonzero(~self.scaling.on_host.is_near_zero)
        return sparse_products.Centred(self.backend, self.table.data, mean, far)

    def gram(self) -> Array:
        storage = self.table.storage
        if not (self.wide and isinstance(storage, SparseStorage) and storage.is_thin):
            return super().gram()
        factor = self.backend.full((1, self.length), 1) if self._factor is None else self._factor
        total = scipy_gram.row_gram(self.table.data.matrix, self._shift, factor)
        total *= 1 if self._roots is None else self._roots * self._roots.mT
        total /= self.scaling.divisor
        return total

    def apply(self, vectors: Array) -> Array:
        if self.wide:
            product = self._by_strips(lambda columns: self._right(self._left(columns)), vectors)
        else:
            product = self.backend.put(vectors, self.dtype)
            product = product if self._factor is None else product * self._factor
            weights = None if self._roots is None else self._roots * self._roots
            product = self._centred.scatter_times(product.mT, weights).mT
            product = product if self._factor is None else product * self._factor
        product /= self.backend.put(self.scaling.divisor, self.dtype)
        return product

    def across(self, vectors: Array) -> Array:
        return self._by_strips(self._left if self.wide else self._right, vectors)

    def _by_strips(self, product: Callable[[Array], Array], vectors: Array) -> Array:
        columns = self.backend.put(vectors, self.dtype).mT
        parts = [
            product(columns[:, strip]) for strip in spans(columns.shape[1], sparse_products.STRIP)
        ]
        return (parts[0] if len(parts) == 1 else self.backend.xp.concat(parts, axis=1)).mT

    def _right(self, columns: Array) -> Array:
        scores = self._centred.times(columns if self._factor is None else columns * self._factor.mT)
        return scores if self._roots is None else scores * self._roots

    def _left(self, columns: Array) -> Array:
        weighted = columns if self._roots is None else columns * self._roots
        product = self._centred.transposed_times(weighted)
        return product if self._factor is None else product * self._factor.mT
