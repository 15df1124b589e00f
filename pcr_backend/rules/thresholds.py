"""Rules that compare each eigenvalue, or their running sum, with a fixed share of the total."""

from dataclasses import dataclass

from pcr_kernels import Array

from ..decomposition import Decomposition
from .base import SpectralRule, Verdict, above, check_one_of, leading_run, tail_sums
from .noise import mean_eigenvalue


def _at_or_above(found: Decomposition, level: Array, what: str) -> Verdict:
    count = leading_run(found, ~found.exceeds(level, found.values))
    reason = f"eigenvalues at or above {what}"
    return Verdict(count=count, observed=found.values, threshold=level, reason=reason)


@dataclass(frozen=True)
class Variance(SpectralRule):
    """Keep the fewest components whose share of the variance reaches ``fraction``.

    A share that ties with the fraction reaches it. The count is 0 only where nothing varies.
    """

    fraction: float = 0.9
    name = "variance"
    reads_all = False

    def __post_init__(self) -> None:
        if not 0 < self.fraction <= 1:
            raise ValueError(f"fraction={self.fraction!r} must be above 0 and at most 1.")

    def decide(self, found: Decomposition, /) -> Verdict:
        xp, total = found.xp, found.total[..., None]
        # Compare what is left, which keeps its digits as the fraction nears 1.
        short = found.exceeds(found.remaining[..., 1:], (1 - self.fraction) * total)
        return Verdict(
            count=xp.minimum(xp.count_nonzero(short, axis=-1) + 1, found.rank),
            observed=1 - found.shares(found.remaining[..., 1:]),
            threshold=found.backend.full((1,), self.fraction),
            measure="cumulative share",
            reason=f"the fewest that hold {100 * self.fraction:g}% of the variance",
        )


#: What is kept where no count of components describes the data.
MOST_VARIANCE = Variance(0.95)


@dataclass(frozen=True)
class Kaiser(SpectralRule):
    """Keep the eigenvalues at or above their mean (Guttman, 1954; Kaiser, 1960).

    The mean is over the columns that vary, so it is 1 for a correlation matrix. Ties are kept.

    Parameters
    ----------
    threshold : float, optional
        A fixed level instead of the mean. The count then depends on the units, and may be 0.
    on : {"covariance", "scatter"}
        Whose eigenvalues ``threshold`` applies to: the analysed matrix, or n - 1 times it.
    """

    threshold: float | None = None
    on: str = "covariance"
    name = "kaiser"
    reads_all = False

    def __post_init__(self) -> None:
        check_one_of("on", self.on, "covariance", "scatter")
        if self.threshold is not None and not self.threshold > 0:
            raise ValueError(f"threshold={self.threshold!r} must be positive.")

    def decide(self, found: Decomposition, /) -> Verdict:
        if self.threshold is None:
            return _at_or_above(found, mean_eigenvalue(found), "their mean")
        level = found.backend.full((*found.n.shape, 1), self.threshold)
        level = level / found.in_input_units(found.xp.ones_like(level))
        if self.on == "covariance":
            return _at_or_above(found, level, f"{self.threshold:g}")
        return _at_or_above(
            found, level / (found.n[..., None] - 1), f"{self.threshold:g} / (n - 1)"
        )


@dataclass(frozen=True)
class Jolliffe(SpectralRule):
    """Keep the eigenvalues at or above ``factor`` times their mean (Jolliffe, 1972).

    Ties are kept. With a factor of at most 1, the count is 0 only where nothing varies.
    """

    factor: float = 0.7
    name = "jolliffe"
    reads_all = False

    def __post_init__(self) -> None:
        if not self.factor > 0:
            raise ValueError(f"factor={self.factor!r} must be positive.")

    def decide(self, found: Decomposition, /) -> Verdict:
        return _at_or_above(
            found, self.factor * mean_eigenvalue(found), f"{self.factor:g} of their mean"
        )


@dataclass(frozen=True)
class BrokenStick(SpectralRule):
    """Keep the leading eigenvalues that beat a stick broken at random (Frontier, 1976).

    The stick has min(n, p) pieces. Counting stops at the first shortfall or tie, and may give 0.
    """

    name = "broken_stick"
    reads_all = False

    def decide(self, found: Decomposition, /) -> Verdict:
        xp = found.xp
        pieces = xp.clip(xp.minimum(xp.ceil(found.n), found.p), min=1.0)[..., None]
        terms = xp.where(found.positions <= pieces, 1 / found.positions, 0.0)
        shares = tail_sums(found, terms) / pieces
        level = shares * found.total[..., None]
        return above(found, level, "the pieces of a stick broken at random")


@dataclass(frozen=True)
class EmpiricalKaiser(SpectralRule):
    """Kaiser's rule, allowing for sampling error (Braeken and van Assen, 2017).

    Each eigenvalue must exceed both the mean and the largest that noise would give with the
    variance still unexplained. Counting stops at the first shortfall or tie, and may give 0.
    """

    name = "empirical_kaiser"
    reads_all = False

    def decide(self, found: Decomposition, /) -> Verdict:
        xp, p = found.xp, found.p[..., None]
        edge = (1 + xp.sqrt(p / found.n[..., None])) ** 2
        left = found.remaining[..., :-1] / xp.clip(p - found.positions + 1, min=1.0)
        level = xp.maximum(edge * left, mean_eigenvalue(found))
        return above(found, level, "their mean and the noise edge of the rest")
