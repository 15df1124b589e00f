"""The regressions on the first 0, 1, 2, ... components, from one decomposition."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import Protocol

import numpy as np

from pcr_kernels import Array, host

from ..._data.moments import Moments, measure
from ..._data.rows import CentredRows
from ..._data.scaling import Scaling
from ..._data.table import EPS64, Table
from ..._solvers import strategy
from ..._solvers.decomposition import Decomposition
from ..._solvers.resolution import highest_rank
from ..diagnosis.subspace import Subspace
from .problem import Problem, split

# Past this ratio of eigenvalues, the cross products have lost six digits of the smallest.
_ILL_CONDITIONED = 1e6


@dataclass(frozen=True, eq=False)
class RegressionPath:
    """Scores are uncorrelated, so each has one slope whichever others are kept.

    For a stack of folds, every array has one more leading axis.
    """

    scaling: Scaling
    targets: Scaling
    vectors: Array  # (K, p)
    slopes: Array  # (K, targets)
    variances: Array  # (K,), of the scores
    loadings: Array | None = None  # (K, p): what each score stands for, if that is not its vector

    def member(self, index: int, k: int) -> "RegressionPath":
        """Return one fold's path from a stack, as far as k components. It only predicts."""
        x, y = (
            Scaling(each.moments.member(index), each.scale) for each in (self.scaling, self.targets)
        )
        arrays = (each[index, :k, ...] for each in (self.vectors, self.slopes, self.variances))
        return RegressionPath(x, y, *arrays)

    @property
    def directions(self) -> Array:
        """The (K, p) matrix that takes centred rows, in the input's units, to scores."""
        factor, unit = self.scaling.factor, self.scaling.moments.unit
        return self.vectors * (factor if unit is None else factor / unit)[..., None, :]

    def coefficients(self, k: int) -> Array:
        """Return the (p, targets) coefficients of the first k components, in the input's units."""
        k = min(k, self.slopes.shape[0])
        return self.directions[:k, :].mT @ self.slopes[:k, :]

    def mixed(self, mixture: np.ndarray) -> Array:
        """The same, where each of the first components keeps only its share of its slope."""
        shares = self.scaling.backend.put(mixture[:, None])
        return self.directions[: len(mixture), :].mT @ (self.slopes[: len(mixture), :] * shares)

    def subspace(self, k: int) -> Subspace:
        k = min(k, self.slopes.shape[0])
        loadings = self.vectors if self.loadings is None else self.loadings
        arrays = self.vectors[:k, :], loadings[:k, :], self.variances[:k]
        return Subspace(self.scaling, *arrays, is_principal=self.loadings is None)


@dataclass(frozen=True, eq=False)
class Extent:
    """How far a path goes, as counts of shape (...) that are still on the device."""

    wanted: Array  # the highest rank that the rows allow, or `max_components`
    resolved: Array  # of those components, how many the decomposition resolves
    accurate: Array  # of those, how many have slopes that the moments give accurately

    @classmethod
    def of(cls, decomposition: Decomposition, max_components: int | None) -> "Extent":
        xp, values = decomposition.xp, decomposition.values
        assert decomposition.scaling is not None
        wanted = highest_rank(decomposition.scaling)
        wanted = wanted if max_components is None else xp.clip(wanted, max=max_components)
        resolved = xp.minimum(decomposition.resolved, wanted)
        large = xp.count_nonzero(_ILL_CONDITIONED * values >= values[..., :1], axis=-1)
        return cls(wanted, resolved, xp.minimum(large, resolved))


@dataclass(frozen=True, eq=False)
class Training:
    """What one path is fitted on: joint moments, rows, or both."""

    scaling: Scaling
    targets: Scaling
    cross: Array | None  # (p, targets)
    problem: Problem | None

    @classmethod
    def of(cls, joint: Moments | None, problem: Problem | None, p: int, scale: bool) -> "Training":
        if joint is not None:
            x, y, cross = split(joint, p)
        else:
            assert problem is not None
            x, cross = measure(problem.x, diagonal=True), None
            y = measure(
                Table(problem.y, x.backend, x.output, EPS64, problem.x.weights), diagonal=True
            )
        return cls(Scaling(x, scale), Scaling(replace(y, eps=EPS64), False), cross, problem)

    def routes(self, max_components: int | None) -> Iterator[Decomposition]:
        table = None if self.problem is None else self.problem.x
        return strategy.routes_for(self.scaling, table, max_components)

    def path(
        self, decomposition: Decomposition, max_components: int | None, *, signed: bool = True
    ) -> tuple[RegressionPath, bool]:
        """Return the path as far as the rank or ``most``, and whether the moments sufficed for it.

        No prediction depends on the components' signs, so a fold need not be ``signed``.
        """
        backend, extent = decomposition.backend, Extent.of(decomposition, max_components)
        counts = backend.xp.stack([extent.wanted, extent.resolved, extent.accurate])
        wanted, k, accurate = backend.to_numpy(counts).tolist()
        assert decomposition.basis is not None
        vectors = backend.put(decomposition.vectors(k) if signed else decomposition.basis(k))
        inverses = self._inverses(decomposition.values[:k])
        slopes = backend.full((k, inverses.shape[1]), 0)
        if self.cross is not None:
            slopes = self._covariances(vectors) * inverses
        if self.problem is not None and k:
            for _ in range(int(self.cross is None) + 2 * (accurate < k)):
                slopes += vectors @ self.unexplained(vectors.mT @ slopes) * inverses
        sufficed = accurate == wanted and not decomposition.reread
        variances = decomposition.values[:k]
        return RegressionPath(self.scaling, self.targets, vectors, slopes, variances), sufficed

    def paths(
        self, decomposition: Decomposition, max_components: int | None
    ) -> tuple[RegressionPath, Extent]:
        """Return a stack's paths from its moments, with no wait: 0 past what each resolves."""
        backend, xp = decomposition.backend, decomposition.xp
        extent, values = Extent.of(decomposition, max_components), decomposition.values
        k = values.shape[-1] if max_components is None else min(values.shape[-1], max_components)
        assert decomposition.basis is not None
        vectors = backend.put(decomposition.basis(k))
        resolved = xp.arange(k, device=backend.device) < extent.resolved[..., None]
        inverses = self._inverses(xp.where(resolved, values[..., :k], xp.inf))
        slopes = self._covariances(vectors) * inverses
        return RegressionPath(self.scaling, self.targets, vectors, slopes, values[..., :k]), extent

    def _covariances(self, vectors: Array) -> Array:
        """The cross products of the scores with the targets: (..., K, targets)."""
        return vectors @ (self.cross * self.scaling.factor[..., None])

    def _inverses(self, values: Array) -> Array:
        """One over each score's sum of squares, and 0 for a constant target: (..., K, targets)."""
        varies = self.scaling.backend.xp.astype(self.targets.varies, values.dtype)
        return varies[..., None, :] / (values * self.scaling.divisor)[..., None]

    def unexplained(self, coefficients: Array | None) -> Array:
        """The cross products of the analysed columns with the residuals, or the targets."""
        assert self.problem is not None
        x, xp = self.problem.x, self.scaling.backend.xp
        rows, y = CentredRows(x, self.scaling, wide=False), centre(self.targets, self.problem.y)
        y = y if x.weights is None else y * xp.sqrt(x.weights)[..., None]

        def product(cut: slice) -> Array:
            panel, own = rows.panel(cut), y[..., cut, :]
            return panel.mT @ (own if coefficients is None else own - panel @ coefficients)

        return reduce(
            iadd, x.backend.share(lambda cuts: reduce(iadd, map(product, cuts)), x.blocks())
        )


class PathFitter(Protocol):
    """What cross-validation refits in each fold.

    Any sequence of models will do in which each adds one rank-one term to the coefficients of the
    last: the directions need not be orthogonal.
    """

    @property
    def matrices(self) -> int:
        """How many p x p matrices the fit of one fold works on."""

    @property
    def stacks_rows(self) -> bool:
        """Whether `fit_stack` also takes a stack of wide tables, which have no moments."""

    def fit(self, training: Training) -> RegressionPath: ...

    def fit_stack(self, training: Training, has_rows: bool) -> tuple[RegressionPath, Extent]:
        """Fit a stack from its moments. If it ``has_rows``, `fit` redoes what is not accurate."""


@dataclass(frozen=True)
class PrincipalComponents:
    """The `PathFitter` of principal component regression."""

    max_components: int | None
    #: The rank of all the rows, if units or exact collinearity are all that make them
    #: ill-conditioned. The careful route then gives a fold accurate slopes from its moments.
    clear_rank: int | None = None
    stacks_rows, matrices = False, 5

    def fit(self, training: Training) -> RegressionPath:
        limit = self.max_components
        eig = next(strategy.enough(training.routes(limit), limit))
        return training.path(eig, limit, signed=False)[0]

    def fit_stack(self, training: Training, has_rows: bool) -> tuple[RegressionPath, Extent]:
        limit, routes = self.max_components, training.routes(self.max_components)
        if self.clear_rank is None:
            return training.paths(
                next(routes if has_rows else strategy.enough(routes, limit)), limit
            )
        paths, extent = training.paths(strategy.complete(routes), limit)
        wanted = training.scaling.backend.xp.clip(extent.wanted, max=self.clear_rank)
        return paths, Extent(wanted, extent.resolved, extent.resolved)


def clear_rank(eig: Decomposition) -> int | None:
    """Return the rank if the correlations' nonzero eigenvalues are all large, and else None."""
    scaling = eig.scaling
    if scaling is None or not (scaling.moments.full and eig.complete) or scaling.unit is not None:
        return None
    rank = int(eig.on_host.rank)
    values = host.put(eig.backend.eigvalsh(scaling.matrix(scaling.standardising)))
    return rank if rank and _ILL_CONDITIONED * values[rank - 1] >= values[0] else None


def centre(targets: Scaling, y: Array) -> Array:
    nearest, rest = targets.centring("float64")
    return y - nearest[..., None, :] - rest[..., None, :]
