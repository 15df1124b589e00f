"""The regressions on the first 0, 1, 2, ... components, from one decomposition."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd

from pcr_kernels import Array

from .. import solvers
from ..columns import Columns
from ..decomposition import Decomposition
from ..moments import Moments, measure
from ..rows import Rows
from ..solvers.judge import highest_rank
from ..table import EPS64, Table
from .problem import Problem, split

# Past this ratio of eigenvalues, the cross products have lost six digits of the smallest.
_ILL_CONDITIONED = 1e6


@dataclass(frozen=True, eq=False)
class Path:
    """Scores are uncorrelated, so each has one slope whichever others are kept.

    For a stack of folds, every array has one more leading axis.
    """

    columns: Columns
    targets: Columns
    vectors: Array  # (K, p)
    slopes: Array  # (K, targets)

    @property
    def directions(self) -> Array:
        """The (K, p) matrix that takes centred rows, in the input's units, to scores."""
        factor, unit = self.columns.factor, self.columns.moments.unit
        return self.vectors * (factor if unit is None else factor / unit)[..., None, :]

    def coefficients(self, k: int) -> Array:
        """Return the (p, targets) coefficients of the first k components, in the input's units."""
        k = min(k, self.slopes.shape[0])
        return self.directions[:k, :].mT @ self.slopes[:k, :]


@dataclass(frozen=True, eq=False)
class Extent:
    """How far a path goes, as counts of shape (...) that are still on the device."""

    wanted: Array  # the highest rank that the rows allow, or `max_components`
    resolved: Array  # of those components, how many the decomposition resolves
    accurate: Array  # of those, how many have slopes that the moments give accurately

    @classmethod
    def of(cls, decomposition: Decomposition, most: int | None) -> "Extent":
        xp, values = decomposition.xp, decomposition.values
        assert decomposition.columns is not None
        wanted = highest_rank(decomposition.columns)
        wanted = wanted if most is None else xp.clip(wanted, max=most)
        resolved = xp.minimum(decomposition.resolved, wanted)
        large = xp.count_nonzero(_ILL_CONDITIONED * values >= values[..., :1], axis=-1)
        return cls(wanted, resolved, xp.minimum(large, resolved))


@dataclass(frozen=True, eq=False)
class Training:
    """What one path is fitted on: joint moments, rows, or both."""

    columns: Columns
    targets: Columns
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
                Table(problem.y, x.backend, x.home, EPS64, problem.x.weights), diagonal=True
            )
        return cls(Columns(x, scale), Columns(replace(y, eps=EPS64), False), cross, problem)

    def routes(self, most: int | None) -> Iterator[Decomposition]:
        table = None if self.problem is None else self.problem.x
        return solvers.routes_for(self.columns, table, most)

    def path(
        self, decomposition: Decomposition, most: int | None, *, signed: bool = True
    ) -> tuple[Path, bool]:
        """Return the path as far as the rank or ``most``, and whether the moments sufficed for it.

        No prediction depends on the components' signs, so a fold need not be ``signed``.
        """
        backend, extent = decomposition.backend, Extent.of(decomposition, most)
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
                slopes += vectors @ self._unexplained(vectors.mT @ slopes) * inverses
        sufficed = accurate == wanted and not decomposition.reread
        return Path(self.columns, self.targets, vectors, slopes), sufficed

    def paths(self, decomposition: Decomposition, most: int | None) -> tuple[Path, Extent]:
        """Return a stack's paths from its moments, with no wait: 0 past what each resolves."""
        backend, xp = decomposition.backend, decomposition.xp
        extent, values = Extent.of(decomposition, most), decomposition.values
        k = values.shape[-1] if most is None else min(values.shape[-1], most)
        assert decomposition.basis is not None
        vectors = backend.put(decomposition.basis(k))
        resolved = xp.arange(k, device=backend.device) < extent.resolved[..., None]
        inverses = self._inverses(xp.where(resolved, values[..., :k], xp.inf))
        slopes = self._covariances(vectors) * inverses
        return Path(self.columns, self.targets, vectors, slopes), extent

    def _covariances(self, vectors: Array) -> Array:
        """The cross products of the scores with the targets: (..., K, targets)."""
        return vectors @ (self.cross * self.columns.factor[..., None])

    def _inverses(self, values: Array) -> Array:
        """One over each score's sum of squares, and 0 for a constant target: (..., K, targets)."""
        varies = self.columns.backend.xp.astype(self.targets.varies, values.dtype)
        return varies[..., None, :] / (values * self.columns.divisor)[..., None]

    def _unexplained(self, coefficients: Array) -> Array:
        """The cross products of the analysed columns with the residuals, from the rows."""
        assert self.problem is not None
        x, xp = self.problem.x, self.columns.backend.xp
        rows, y = Rows(x, self.columns, wide=False), centre(self.targets, self.problem.y)
        y = y if x.weights is None else y * xp.sqrt(x.weights)[:, None]

        def work(cuts: Iterable[slice]) -> Array:
            panels = ((rows.panel(cut), y[cut, :]) for cut in cuts)
            return reduce(iadd, (panel.mT @ (y - panel @ coefficients) for panel, y in panels))

        return reduce(iadd, x.backend.share(work, x.blocks()))


def centre(targets: Columns, y: Array) -> Array:
    nearest, rest = targets.centring("float64")
    return y - nearest - rest
