"""Partial least squares, by Dayal and MacGregor's (1997) kernel algorithm.

It needs only the cross products with the targets, and products with the covariance matrix. Those
come from the moments, from the rows, or from the principal components, which make it diagonal.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from pcr_kernels import Array

from ..._data.moments import fits
from ..._data.rows import CentredRows
from ..._data.scaling import Scaling
from ..._data.table import EPS64, Table
from ..._solvers.resolution import highest_rank
from .path import Extent, PrincipalComponents, RegressionPath, Training

#: Where the path stops by default. Each component adds a pass, and few tables use a tenth of them.
MOST_COMPONENTS = 100
_CHECK_EVERY = 16  # components, between two looks at whether any is still being found
_CONVERGED = 1e-26  # the share of the targets' variance that a component must explain
# A score that is this much smaller than its terms has lost as many digits in the cross products.
_CANCELLED = 1e-6
_VANISHED = 1e-20  # a squared weight that is left only by rounding, once the rank is reached
_FEWEST_STACKED = 4  # folds of a wide table that are solved at once, for that to be the quicker
_HELD_CELLS = 1 << 23  # of a wide table that is centred once, and not again for each component


@dataclass(frozen=True)
class PartialLeastSquares:
    """The `PathFitter` of partial least squares."""

    max_components: int
    stacks_rows, matrices = True, 1

    def fit(self, training: Training) -> RegressionPath:
        return self.fit_whole(training, signed=False)[0]

    def fit_whole(self, training: Training, *, signed: bool = True) -> tuple[RegressionPath, bool]:
        """Return the path as far as the rank, and whether only the moments, or few passes, did."""
        if training.cross is not None or self._suits_rows(training):
            path, extent = self._by_products(training)
            if training.problem is None or extent.accurate == extent.wanted:
                return _signed(path) if signed else path, True
        path = self._by_principal_components(training)
        return _signed(path) if signed else path, False

    def fit_stack(self, training: Training, has_rows: bool) -> tuple[RegressionPath, Extent]:
        return self._by_products(training)

    def _length(self, scaling: Scaling) -> int:
        return min(self.max_components, int(highest_rank(scaling.on_host).max()))

    def _suits_rows(self, training: Training) -> bool:
        """Whether a pass over a wide table for each component costs less than its n x n matrix."""
        assert training.problem is not None
        table, length = training.problem.x, self._length(training.scaling)
        if _is_held(table):
            stacks = table.backend.block_rows(prod(table.shape), "float64") >= _FEWEST_STACKED
            return stacks or length <= table.shape[-2] // 8
        return length <= table.storage.affordable_passes() or not fits(table, table.shape[-2])

    def _by_products(self, training: Training) -> tuple[RegressionPath, Extent]:
        scaling, backend, xp = (
            training.scaling,
            training.scaling.backend,
            training.scaling.backend.xp,
        )
        if training.cross is None:
            assert training.problem is not None
            rows = CentredRows(training.problem.x, scaling, wide=False)
            product = rows.held().apply if _is_held(rows.table) else rows.apply
            cross = training.unexplained(None) / scaling.divisor[..., None]
        else:
            left, right = (
                scaling.factor[..., None, :],
                (scaling.factor / scaling.divisor)[..., None, :],
            )
            cross = training.cross * right.mT

            def product(vectors: Array) -> Array:
                return (vectors * left) @ scaling.moments.scatter * right

        noise = scaling.variances * (4 * scaling.rounding + 100 * scaling.moments.error)
        path = _path(training, product, cross, self._length(scaling), noise)
        terms = (path.vectors * path.vectors) @ scaling.variances[..., None]
        clear = xp.all(path.variances >= _CANCELLED * terms[..., 0], axis=-1)
        wanted = np.minimum(highest_rank(scaling.on_host), self.max_components)
        wanted = backend.put(wanted, "int64")
        return path, Extent(wanted, wanted, xp.where(clear, wanted, xp.zeros_like(wanted)))

    def _by_principal_components(self, training: Training) -> RegressionPath:
        """Those are right however ill-conditioned the rows are, and a wide table has few."""
        axes = PrincipalComponents(None).fit(training)
        cross, length = axes.slopes * axes.variances[:, None], axes.slopes.shape[0]
        length, noise = min(length, self.max_components), EPS64 * axes.variances
        path = _path(training, lambda vectors: vectors * axes.variances, cross, length, noise)
        assert path.loadings is not None
        return replace(
            path, vectors=path.vectors @ axes.vectors, loadings=path.loadings @ axes.vectors
        )


def stops_early(path: RegressionPath) -> bool:
    """Whether a path was cut at a given count, short of where the methods of choice would look."""
    return path.slopes.shape[0] < min(
        MOST_COMPONENTS, int(highest_rank(path.scaling.on_host))
    ) and bool(path.variances[-1] > 0)


def _is_held(table: Table) -> bool:
    return table.storage.is_dense and prod(table.shape) <= _HELD_CELLS


def _path(
    training: Training, product: Callable[[Array], Array], cross: Array, length: int, noise: Array
) -> RegressionPath:
    """Find ``length`` components. Those that come after least squares is reached are 0.

    ``product`` multiplies rows by the matrix, and ``cross`` is (..., p, targets). ``noise`` is the
    variance that rounding alone could give each of the p columns.
    """
    scaling, targets, backend = training.scaling, training.targets, training.scaling.backend
    xp, (*stack, p, count) = backend.xp, cross.shape
    # Several targets are weighed in their own units, unless they are scaled as the columns are.
    units = targets.deviation
    if not scaling.scale:
        units = xp.max(xp.where(targets.varies, units, 0.0), axis=-1, keepdims=True) + 1e-300
    left = cross.mT * xp.where(targets.varies, 1 / units, 0.0)[..., None]  # (..., targets, p)
    vectors, loadings = (backend.full((*stack, length, p), 0) for _ in range(2))
    slopes, variances = (backend.full((*stack, length, width), 0) for width in (count, 1))
    for k in range(length):
        vector, earlier = _strongest(xp, left), (..., slice(k), slice(None))
        for _ in range(2 if k else 0):  # once more, for what rounding left
            vector = vector - (vector @ loadings[earlier].mT) @ vectors[earlier]
        image = product(vector)
        variance, covariance = vector @ image.mT, vector @ left.mT
        found = variance > (vector * vector + _VANISHED) @ noise[..., None]
        found &= covariance @ covariance.mT > _CONVERGED * variance
        inverse = xp.where(found, 1 / variance, 0.0)
        own, loading = (..., slice(k, k + 1), slice(None)), image * inverse
        vectors[own], loadings[own] = vector, loading
        slopes[own], variances[own] = covariance * inverse, xp.where(found, variance, 0.0)
        left = left - covariance.mT * loading
        if k % _CHECK_EVERY == _CHECK_EVERY - 1 and k + 1 < length and not xp.any(found):
            break
    vectors, slopes = vectors * xp.sign(variances), slopes * units[..., None, :]
    return RegressionPath(scaling, targets, vectors, slopes, variances[..., 0], loadings)


def _strongest(xp: Array, cross: Array) -> Array:
    """Return the unit weights (..., 1, p) whose score has the most covariance with the targets."""
    if cross.shape[-2] > 1:
        cross = xp.linalg.eigh(cross @ cross.mT)[1][..., -1:].mT @ cross
    return cross / xp.sqrt(cross @ cross.mT + 1e-300)


def _signed(path: RegressionPath) -> RegressionPath:
    """Make each component's largest weight positive, as scikit-learn does."""
    assert path.loadings is not None
    if not path.vectors.shape[0]:
        return path
    xp, vectors = path.scaling.backend.xp, path.vectors
    # The weights are the vectors, made orthogonal in turn.
    weights = xp.linalg.qr(vectors.mT)[0].mT
    weights = weights * xp.sign(xp.vecdot(weights, vectors))[:, None]
    largest = xp.argmax(xp.abs(weights), axis=-1, keepdims=True)
    signs = xp.sign(xp.take_along_axis(weights, largest, axis=-1))
    return replace(
        path, vectors=vectors * signs, slopes=path.slopes * signs, loadings=path.loadings * signs
    )
