"""Partial least squares, by Dayal and MacGregor's (1997) kernel algorithm.

It needs only the cross products with the targets, and products with the covariance matrix, so it
runs on a stack of folds' moments as it does on the rows of a wide table.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pcr_kernels import Array

from ..._data.rows import CentredRows
from ..._data.scaling import Scaling
from ..._data.table import EPS64
from ..._solvers.resolution import highest_rank
from .path import Extent, RegressionPath, Training

#: Where the path stops by default. Each component adds a pass, and few tables use a tenth of them.
MOST_COMPONENTS = 100
_CHECK_EVERY = 16  # components, between two looks at whether any is still being found
_CONVERGED = 1e-26  # the share of the targets' variance that a component must explain
# A score that is this much smaller than its terms has lost as many digits in the cross products.
_CANCELLED = 1e-6


@dataclass(frozen=True)
class PartialLeastSquares:
    """The `PathFitter` of partial least squares."""

    max_components: int

    def fit(self, training: Training) -> RegressionPath:
        return self.fit_whole(training, signed=False)[0]

    def fit_whole(self, training: Training, *, signed: bool = True) -> tuple[RegressionPath, bool]:
        """Return the path as far as the rank, and whether the moments sufficed for it."""
        backend, sufficed = training.scaling.backend, False
        if training.cross is not None:
            path, extent = self._from_moments(training, signed)
            found, accurate = backend.to_numpy(backend.xp.stack([extent.resolved, extent.accurate]))
            sufficed = bool(found == accurate)
        if training.problem is not None and not sufficed:
            path = self._from_rows(training, signed)
        return path, sufficed

    def fit_stack(self, training: Training, has_rows: bool) -> tuple[RegressionPath, Extent]:
        return self._from_moments(training, signed=False)

    def _length(self, scaling: Scaling) -> int:
        return min(self.max_components, int(highest_rank(scaling.on_host).max()))

    def _from_moments(self, training: Training, signed: bool) -> tuple[RegressionPath, Extent]:
        scaling, xp = training.scaling, training.scaling.backend.xp
        matrix = scaling.matrix()
        cross = training.cross * (scaling.factor / scaling.divisor)[..., None]
        path = _path(
            training,
            lambda x: x @ matrix,
            cross,
            self._length(scaling),
            scaling.moments.error,
            signed,
        )
        terms = (path.vectors * path.vectors) @ scaling.variances[..., None]
        clear = xp.all(path.variances >= _CANCELLED * terms[..., 0], axis=-1)
        wanted = xp.clip(highest_rank(scaling), max=self.max_components)
        return path, Extent(wanted, wanted, xp.where(clear, wanted, xp.zeros_like(wanted)))

    def _from_rows(self, training: Training, signed: bool) -> RegressionPath:
        assert training.problem is not None
        scaling, xp = training.scaling, training.scaling.backend.xp
        rows = CentredRows(training.problem.x, scaling, wide=False)
        none = scaling.backend.full((rows.side, training.targets.varies.shape[0]), 0)
        cross = training.unexplained(none) / scaling.divisor
        path = _path(training, rows.apply, cross, self._length(scaling), EPS64**1.5, signed)
        if training.cross is None:
            return path
        # As for principal components, passes over the residuals give back the lost digits.
        inverses = xp.where(path.variances > 0, 1 / (path.variances * scaling.divisor), 0.0)
        slopes, varies = path.slopes, xp.astype(training.targets.varies, xp.float64)
        for _ in range(2):
            left = training.unexplained(path.vectors.mT @ slopes)
            slopes = slopes + path.vectors @ left * inverses[:, None] * varies
        return replace(path, slopes=slopes)


def _path(
    training: Training,
    times_matrix: Callable[[Array], Array],
    cross: Array,
    length: int,
    error: float,
    signed: bool,
) -> RegressionPath:
    """Find ``length`` components. Those that come after least squares is reached are 0.

    ``cross`` is (..., p, targets), and ``error`` the relative rounding of ``times_matrix``.
    """
    scaling, targets, backend = training.scaling, training.targets, training.scaling.backend
    xp, (*stack, p, count) = backend.xp, cross.shape
    # Several targets are weighed in their own units, unless they are scaled as the columns are.
    units = targets.deviation
    if not scaling.scale:
        units = xp.max(xp.where(targets.varies, units, 0.0), axis=-1, keepdims=True) + 1e-300
    left = cross.mT * xp.where(targets.varies, 1 / units, 0.0)[..., None]  # (..., targets, p)
    noise = (scaling.variances * (4 * scaling.rounding + 100 * error))[..., None, :]
    vectors, loadings = (backend.full((*stack, length, p), 0) for _ in range(2))
    slopes, variances = (backend.full((*stack, length, width), 0) for width in (count, 1))
    for k in range(length):
        weights = _strongest(xp, left, signed)
        vector, earlier = weights, (..., slice(k), slice(None))
        for _ in range(2 if k else 0):  # once more, for what rounding left
            vector = vector - (vector @ loadings[earlier].mT) @ vectors[earlier]
        product = times_matrix(vector)
        variance = xp.vecdot(vector, product)[..., None]
        covariance = vector @ left.mT
        floor = xp.vecdot(vector * vector + EPS64 * weights * weights, noise)[..., None]
        explains = xp.vecdot(covariance, covariance)[..., None] > _CONVERGED * variance
        found = xp.astype((variance > floor) & explains, xp.float64)
        inverse = found / (variance + (1 - found) * (1 + xp.abs(variance)))
        own, loading = (..., slice(k, k + 1), slice(None)), product * inverse
        vectors[own], loadings[own] = vector * found, loading
        slopes[own], variances[own] = covariance * inverse, variance * found
        left = left - covariance.mT * loading
        if k % _CHECK_EVERY == _CHECK_EVERY - 1 and k + 1 < length and not xp.any(found > 0):
            break
    slopes *= units[..., None, :]
    return RegressionPath(scaling, targets, vectors, slopes, variances[..., 0], loadings)


def _strongest(xp: Array, cross: Array, signed: bool) -> Array:
    """Return the unit weights (..., 1, p) whose score has the most covariance with the targets."""
    if cross.shape[-2] > 1:
        cross = xp.linalg.eigh(cross @ cross.mT)[1][..., -1:].mT @ cross
    weights = cross / (xp.linalg.vector_norm(cross, axis=-1, keepdims=True) + 1e-300)
    if not signed:
        return weights
    largest = xp.argmax(xp.abs(weights), axis=-1, keepdims=True)
    return weights * xp.sign(xp.take_along_axis(weights, largest, axis=-1))
