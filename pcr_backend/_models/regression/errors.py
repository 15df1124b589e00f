"""A path's errors on held-out rows, for every k at once, from their moments or from the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcr_kernels import Array

from ..._data.moments import Moments
from ..._data.rows import CentredRows
from ..._data.scaling import Scaling
from ..._data.table import Table
from .path import RegressionPath, centre
from .problem import Problem, Which, split
from .stacks import arrays_of

DRAWS = 999  # sign flips in the randomization test

#: From some folds' numbers, their path and any held-out rows that were filled, to what is kept.
Keeper = Callable[[list[int], RegressionPath, Table | None], Any]


@dataclass(frozen=True, eq=False)
class FoldFits:
    """A stack of folds' paths, with no p x p moments. The gaps are from the means of all rows."""

    numbers: list[int]
    directions: Array  # (folds, K, p)
    slopes: Array  # (folds, K, targets)
    x_gap: Array  # (folds, p)
    y_gap: Array  # (folds, targets)
    filled: Table | None

    @classmethod
    def of(
        cls, numbers: list[int], path: RegressionPath, filled: Table | None, x: Scaling, y: Scaling
    ) -> "FoldFits":
        gaps = (
            gap_between(path.scaling.moments, x.moments),
            gap_between(path.targets.moments, y.moments),
        )
        arrays = (path.directions, path.slopes, *gaps)
        directions, slopes, x_gap, y_gap = (
            a[None, ...] if path.slopes.ndim == 2 else a for a in arrays
        )
        return cls(numbers, directions, slopes, x_gap, y_gap, filled)


@dataclass(frozen=True, eq=False)
class Errors:
    """Weighted sums over held-out rows. Index k is the regression on k components."""

    count: Array
    sums: Array  # (K + 1, targets), of residuals
    squares: Array  # (K + 1, targets)
    mean: Array  # (targets,), of the held-out targets
    spread: Array  # (targets,), their sum of squares about that mean
    flips: Array | None  # (K + 1, DRAWS): squared residuals, summed with random signs; see Flips
    doubt: Array  # (K + 1, targets): how far rounding may have moved `squares`
    kept: tuple[Any, ...] = ()  # what a `Keeper` made of the paths that had these errors

    def keeping(
        self,
        keep: Keeper | None,
        numbers: list[int],
        path: RegressionPath,
        filled: Table | None = None,
    ) -> "Errors":
        return self if keep is None else replace(self, kept=(keep(numbers, path, filled),))

    def __add__(self, other: "Errors") -> "Errors":
        """Pool two sets of errors, as far as both of their paths go."""
        a, b = self.up_to(other.sums.shape[0] - 1), other.up_to(self.sums.shape[0] - 1)
        count, step = a.count + b.count, b.mean - a.mean
        share = b.count / (count + 1e-300)
        return Errors(
            count,
            a.sums + b.sums,
            a.squares + b.squares,
            a.mean + step * share,
            a.spread + b.spread + step * step * a.count * share,
            None if a.flips is None else a.flips + b.flips,
            a.doubt + b.doubt,
            a.kept + b.kept,
        )

    def pooled(self, xp: Array) -> "Errors":
        """Pool a stack of errors along its first axis, as `+` would one by one."""
        count = xp.sum(self.count)
        shares = self.count / (count + 1e-300)
        mean = shares @ self.mean
        mean += shares @ (self.mean - mean)  # so that a constant target has no spread at all
        spread = xp.sum(self.spread, axis=0) + self.count @ (self.mean - mean) ** 2
        sums, squares, doubt = (xp.sum(x, axis=0) for x in (self.sums, self.squares, self.doubt))
        flips = None if self.flips is None else xp.sum(self.flips, axis=0)
        return Errors(count, sums, squares, mean, spread, flips, doubt)

    @staticmethod
    def stacked(xp: Array, members: list["Errors"]) -> "Errors":
        """Put the errors of paths of one length side by side, along a new first axis."""
        names = arrays_of(members[0])
        arrays = {name: xp.stack([getattr(each, name) for each in members]) for name in names}
        return replace(members[0], **arrays)

    def member(self, index: int) -> "Errors":
        """Return one fold's errors from a stack of them."""
        return replace(self, **{name: x[index, ...] for name, x in arrays_of(self).items()})

    def up_to(self, k: int) -> "Errors":
        cut = slice(min(k + 1, self.sums.shape[-2]))
        flips = None if self.flips is None else self.flips[cut, :]
        sums, squares, doubt = (x[..., cut, :] for x in (self.sums, self.squares, self.doubt))
        return replace(self, sums=sums, squares=squares, doubt=doubt, flips=flips)


def from_moments(path: RegressionPath, test: Moments) -> Errors:
    """Expand the squares. That costs nothing for each row, but a small error loses digits.

    A stack of paths and of moments gives a stack of errors.
    """
    xp = test.backend.xp
    x, y, cross = split(test, path.vectors.shape[-1])
    directions, slopes, count = path.directions, path.slopes, test.count[..., None, None]
    scores = directions @ gap_between(x, path.scaling.moments)[..., None]
    gap = gap_between(y, path.targets.moments)
    directions = directions if x.unit is None else directions * x.unit[..., None, :]
    spread = y.squares if y.unit is None else y.squares * y.unit * y.unit
    products = directions @ x.scatter @ directions.mT
    # Component k adds b_k (P_kk b_k + 2 sum over j < k of P_kj b_j - 2 c_k) to the squares.
    added = 2 * (xp.tril(products, k=-1) @ slopes - directions @ cross)
    added += xp.linalg.diagonal(products)[..., None] * slopes

    def running(start: Array, steps: Array) -> Array:
        return start[..., None, :] + xp.cumulative_sum(steps, axis=-2, include_initial=True)

    means = running(gap, -scores * slopes)
    squares = xp.clip(running(spread, slopes * added), min=0.0) + count * means * means
    size = running(spread, slopes * slopes * ((directions * directions) @ x.squares[..., None]))
    mean = path.targets.mean + gap
    return Errors(test.count, count * means, squares, mean, spread, None, 10 * test.error * size)


def gap_between(first: Moments, second: Moments) -> Array:
    """The difference of two means, in the input's units."""
    a, b = (1.0 if each.unit is None else each.unit for each in (first, second))
    return (first.origin * a - second.origin * b) + (first.offset * a - second.offset * b)


@dataclass(frozen=True, eq=False)
class Flips:
    """How the randomization test flips signs."""

    seed: int
    importance: Array  # (targets,), what each target's squared residuals are multiplied by


def from_rows(
    path: RegressionPath, problem: Problem, which: Which, flipping: Flips | None, fold: int
) -> Errors:
    """Form each residual, a block of rows at a time. With ``flipping``, also draw the flips."""
    signs = None if flipping is None else np.random.default_rng([flipping.seed, fold])
    backend, xp = problem.x.backend, problem.x.backend.xp
    k, targets = path.slopes.shape
    width = max(problem.x.shape[1] // 8, (k + 1) * targets, 0 if signs is None else DRAWS)

    def errors(part: Problem) -> Errors:
        n, weights = part.x.shape[0], part.x.weights
        # Rows with no weight become 0, since padding may be too large to square.
        present = None if weights is None else xp.sign(weights)
        weights = backend.full((n,), 1) if weights is None else weights
        panel = CentredRows(replace(part.x, weights=present), path.scaling, wide=False).panel(
            slice(n)
        )
        steps = (path.vectors @ panel.mT)[:, None, :] * path.slopes[:, :, None]
        y = centre(path.targets, part.y)
        residuals = y.mT - xp.cumulative_sum(steps, axis=0, include_initial=True)
        sums, count = residuals @ weights, xp.sum(weights)
        residuals *= residuals
        squares, flips = residuals @ weights, None
        if flipping is not None and signs is not None:
            drawn = backend.put(signs.integers(0, 2, (n, DRAWS), np.int8) * 2 - 1)
            # The sum of w random signs has the spread of one sign times root w.
            flips = (flipping.importance @ residuals * xp.sqrt(weights)) @ drawn
        gap = sums[0, :] / xp.where(count > 0, count, 1.0)
        spread = weights @ (y - gap) ** 2
        return Errors(count, sums, squares, path.targets.mean + gap, spread, flips, 0 * squares)

    cuts = problem.cuts(which, backend.block_rows(width, "float64"))
    parts = (errors(problem.rows(cut)) for cut in cuts)
    return sum(parts, next(parts))
