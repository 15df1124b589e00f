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
from ..table import EPS64, Table
from .problem import Problem, split

# Past this ratio of eigenvalues, the cross products have lost six digits of the smallest.
_ILL_CONDITIONED = 1e6


@dataclass(frozen=True, eq=False)
class Path:
    """Scores are uncorrelated, so each has one slope whichever others are kept."""

    columns: Columns
    targets: Columns
    vectors: Array  # (K, p)
    slopes: Array  # (K, targets)

    @property
    def directions(self) -> Array:
        """The (K, p) matrix that takes centred rows, in the input's units, to scores."""
        factor, unit = self.columns.factor, self.columns.moments.unit
        return self.vectors * (factor if unit is None else factor / unit)

    def coefficients(self, k: int) -> Array:
        """Return the (p, targets) coefficients of the first k components, in the input's units."""
        k = min(k, self.slopes.shape[0])
        return self.directions[:k, :].mT @ self.slopes[:k, :]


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

    def path(self, found: Decomposition, most: int | None) -> Path:
        """Return the path as far as the rank, or ``most``."""
        backend, columns = found.backend, self.columns
        k = int(found.resolved) if most is None else min(int(found.resolved), most)
        vectors = backend.put(found.vectors(k))
        squares = found.values[:k, None] * columns.divisor
        varies = backend.xp.astype(self.targets.varies, vectors.dtype)
        slopes = backend.full((k, varies.shape[0]), 0)
        if self.cross is not None:
            slopes = vectors @ (self.cross * columns.factor[:, None]) / squares * varies
        if self.problem is not None and k:
            ill = bool(found.values[0] > _ILL_CONDITIONED * found.values[k - 1])
            for _ in range(int(self.cross is None) + 2 * ill):
                slopes += vectors @ self._unexplained(vectors.mT @ slopes) / squares * varies
        return Path(columns, self.targets, vectors, slopes)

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
