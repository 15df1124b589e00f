"""The components of a fitted model, and how far rows lie along them and from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from pcr_kernels import Array, host

from ..._data.linear import Linear
from ..._data.rows import CentredRows
from ..._data.scaling import Scaling
from ..._data.table import Table

_FLOAT32_RESIDUAL = 1e-3  # the least share of the variance that float32 residuals have digits for


@dataclass(frozen=True, eq=False)
class Subspace:
    """Analysed rows z have the scores ``z @ directions.mT``, and stand for ``scores @ loadings``.

    For principal components the two matrices are one. All is on the analysed matrix's scale.
    """

    scaling: Scaling
    directions: Array  # (..., k, p)
    loadings: Array  # (..., k, p)
    variances: Array  # (..., k), of the scores, which are uncorrelated. 0 where there is no score.
    is_principal: bool = True

    @cached_property
    def on_host(self) -> "Subspace":
        directions, variances = host.put(self.directions), host.put(self.variances)
        loadings = directions if self.is_principal else host.put(self.loadings)
        return Subspace(self.scaling.on_host, directions, loadings, variances, self.is_principal)

    @cached_property
    def inverses(self) -> Array:
        """One over each score's variance, and 0 where there is no score."""
        return self.scaling.backend.xp.where(self.variances > 0, 1 / self.variances, 0.0)

    @property
    def explained(self) -> Array:
        """The variance of the analysed rows that each component stands for: (..., k)."""
        loadings = self.scaling.backend.put(self.loadings)
        return self.variances * self.scaling.backend.xp.vecdot(loadings, loadings)

    @cached_property
    def factor(self) -> Array:
        """`Scaling.factor`, but a constant column counts: a new value in it is a residual."""
        scaling, xp = self.scaling, self.scaling.backend.xp
        own = scaling.in_input_units(xp.ones_like(scaling.factor))
        own = own if scaling.unit is None else own / scaling.unit[..., None]
        return xp.where(scaling.varies, scaling.factor, own)

    def scorer(self, dtype: str, standard: bool = False) -> Linear:
        """Return the map from rows to scores, which if ``standard`` have variance 1."""
        scaling, matrix = self.scaling, self.scaling.backend.put(self.directions).mT
        matrix = matrix / scaling.deviation[..., None] if scaling.scale else matrix
        if standard:
            roots = self.inverses**0.5
            matrix = (
                matrix
                * (roots if scaling.unit is None else roots / scaling.unit[..., None])[..., None, :]
            )
        return Linear.centred(scaling, matrix, dtype)

    def split(self, table: Table, dtype: str = "float64") -> Callable[[slice], tuple[Array, Array]]:
        """Return the function that gives a block of the rows' scores and residuals."""
        backend = self.scaling.backend
        table = replace(table, backend=backend, weights=None)
        rows = CentredRows(table, self.scaling, wide=False, dtype=dtype, factor=self.factor)
        directions, loadings = (
            backend.put(x, rows.dtype) for x in (self.directions, self.loadings)
        )

        def scores_and_residuals(cut: slice) -> tuple[Array, Array]:
            block = rows.panel(cut)
            scores = block @ directions.mT
            block -= scores @ loadings
            return scores, block

        return scores_and_residuals

    def distances(self, table: Table, dtype: str = "float64", by_column: bool = False) -> Array:
        """Return each row's T² and Q, as (..., n, 2), and ``by_column`` their p parts after them.

        A column's part of T² is Kourti and MacGregor's (1996): its term in the quadratic form.
        """
        backend, xp = self.scaling.backend, self.scaling.backend.xp
        if not (table.storage.is_dense or by_column) and self._suits_products:
            return self._from_products(replace(table, backend=backend, weights=None))
        split, inverses = self.split(table, dtype), self.inverses[..., None, :]

        def measure(cut: slice) -> Array:
            scores, residuals = split(cut)
            weighted = backend.put(scores) * inverses
            totals = [xp.vecdot(weighted, backend.put(scores)), xp.vecdot(residuals, residuals)]
            parts = [xp.stack([backend.put(each) for each in totals], axis=-1)]
            if by_column:
                residuals = backend.put(residuals)
                analysed = residuals + backend.put(scores) @ backend.put(self.loadings)
                parts += [analysed * (weighted @ backend.put(self.directions)), residuals**2]
            return xp.concat(parts, axis=-1)

        cuts = table.blocks() or [slice(0, 0)]
        shares = backend.share(lambda own: list(map(measure, own)), cuts, side=inverses.shape[-1])
        distances = xp.concat(list(chain(*shares)), axis=-2)
        if xp.all(xp.isfinite(distances)):
            return distances
        table.check_finite()
        return xp.where(xp.isnan(distances), xp.inf, distances)  # the row's squares overflow

    def _from_products(self, table: Table) -> Array:
        """Expand the squares of sparse rows, so that their zeros stay absent."""
        backend, xp, stored = table.backend, table.backend.xp, table.data
        rows = CentredRows(table, self.scaling, wide=False, factor=self.factor)
        scores, loadings = rows.across(self.directions).mT, backend.put(self.loadings)
        overlaps = scores if self.is_principal else rows.across(loadings).mT
        values, weights, mean = backend.put(stored.values), self.factor**2, self.scaling.mean
        squares = stored.holding(values * (values - 2 * mean[stored.columns])).times(weights)
        q = (
            squares
            + weights @ mean**2
            + xp.vecdot(scores @ (loadings @ loadings.mT) - 2 * overlaps, scores)
        )
        if not xp.all(xp.isfinite(q)):
            table.check_finite()
        return xp.stack([scores**2 @ self.inverses, xp.clip(q, min=0.0)], axis=-1)

    @cached_property
    def _suits_products(self) -> bool:
        """Whether Q keeps its digits as a difference of sums of squares."""
        local = self.scaling.on_host
        return local.moments.unit is None and self._suits_float32 and bool(local.is_near_zero.all())

    def dtype_for(self, table: Table) -> str:
        """The dtype to take these rows' residuals in: their own, where it has digits to spare."""
        return "float32" if table.output.dtype == "float32" and self._suits_float32 else "float64"

    @cached_property
    def _suits_float32(self) -> bool:
        local = self.on_host
        total = local.scaling.variances.sum(axis=-1, keepdims=True)
        left = total - local.explained.sum(axis=-1, keepdims=True)
        clear = (left > _FLOAT32_RESIDUAL * total) & (total > 1e-20) & (total < 1e20)
        return bool(clear.all() and (local.variances > 1e-6 * total).all())
