"""Rules that compare each eigenvalue, or their running sum, with a fixed share of the total."""

from dataclasses import dataclass
from typing import Literal

from pcr_kernels import Array

from .._noise.counting import fewest_holding, leading_run, tail_sums
from .._noise.laws import mean_eigenvalue
from .._noise.verdict import Verdict, above
from .._solvers.decomposition import Decomposition
from .base import SpectralRule, check_one_of


def _at_or_above(eig: Decomposition, level: Array, what: str) -> Verdict:
    count = leading_run(eig, ~eig.exceeds(level, eig.values))
    reason = f"eigenvalues at or above {what}"
    return Verdict(count=count, observed=eig.values, threshold=level, reason=reason)


@dataclass(frozen=True)
class Variance(SpectralRule):
    """Keep the fewest components whose share of the variance reaches ``fraction``.

    A share that ties with the fraction reaches it. The count is 0 only where nothing varies.

    Parameters
    ----------
    fraction : float
        The share of the variance to reach: above 0, and at most 1.

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.Variance(0.8)(crime).n_components
    3
    """

    fraction: float = 0.9
    name = "variance"
    reads_all = False

    def __post_init__(self) -> None:
        if not 0 < self.fraction <= 1:
            raise ValueError(f"fraction={self.fraction!r} must be above 0 and at most 1.")

    def decide(self, eig: Decomposition, /) -> Verdict:
        return Verdict(
            count=fewest_holding(eig, self.fraction),
            observed=1 - eig.shares(eig.remaining[..., 1:]),
            threshold=eig.backend.full((1,), self.fraction),
            measure="cumulative share",
            reason=f"the fewest that hold {100 * self.fraction:g}% of the variance",
        )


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

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.Kaiser()(crime).n_components
    2
    """

    threshold: float | None = None
    on: Literal["covariance", "scatter"] = "covariance"
    name = "kaiser"
    reads_all = False

    def __post_init__(self) -> None:
        check_one_of("on", self.on, "covariance", "scatter")
        if self.threshold is not None and not self.threshold > 0:
            raise ValueError(f"threshold={self.threshold!r} must be positive.")

    def decide(self, eig: Decomposition, /) -> Verdict:
        if self.threshold is None:
            return _at_or_above(eig, mean_eigenvalue(eig), "their mean")
        level = eig.backend.full((*eig.n.shape, 1), self.threshold)
        level = level / eig.in_input_units(eig.xp.ones_like(level))
        if self.on == "covariance":
            return _at_or_above(eig, level, f"{self.threshold:g}")
        return _at_or_above(eig, level / eig.dof[..., None], f"{self.threshold:g} / (n - 1)")


@dataclass(frozen=True)
class Jolliffe(SpectralRule):
    """Keep the eigenvalues at or above ``factor`` times their mean (Jolliffe, 1972).

    Ties are kept. With a factor of at most 1, the count is 0 only where nothing varies.

    Parameters
    ----------
    factor : float
        The multiple of the mean eigenvalue to reach.

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.Jolliffe()(crime).n_components
    3
    """

    factor: float = 0.7
    name = "jolliffe"
    reads_all = False

    def __post_init__(self) -> None:
        if not self.factor > 0:
            raise ValueError(f"factor={self.factor!r} must be positive.")

    def decide(self, eig: Decomposition, /) -> Verdict:
        return _at_or_above(
            eig, self.factor * mean_eigenvalue(eig), f"{self.factor:g} of their mean"
        )


@dataclass(frozen=True)
class BrokenStick(SpectralRule):
    """Keep the leading eigenvalues that beat a stick broken at random (Frontier, 1976).

    The stick has min(n, p) pieces. Counting stops at the first shortfall or tie, and may give 0.

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.BrokenStick()(crime).n_components
    1
    """

    name = "broken_stick"
    reads_all = False

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp = eig.xp
        pieces = xp.clip(xp.minimum(xp.ceil(eig.n), eig.p), min=1.0)[..., None]
        terms = xp.where(eig.positions <= pieces, 1 / eig.positions, 0.0)
        shares = tail_sums(eig, terms) / pieces
        level = shares * eig.total[..., None]
        return above(eig, level, "the pieces of a stick broken at random")


@dataclass(frozen=True)
class EmpiricalKaiser(SpectralRule):
    """Kaiser's rule, allowing for sampling error (Braeken and van Assen, 2017).

    Each eigenvalue must exceed both the mean and the largest that noise would give with the
    variance still unexplained. Counting stops at the first shortfall or tie, and may give 0.

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.EmpiricalKaiser()(crime).n_components
    2
    """

    name = "empirical_kaiser"
    needs_centring = True
    reads_all = False

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, p = eig.xp, eig.p[..., None]
        edge = (1 + xp.sqrt(p / eig.n[..., None])) ** 2
        left = eig.remaining[..., :-1] / xp.clip(p - eig.positions + 1, min=1.0)
        level = xp.maximum(edge * left, mean_eigenvalue(eig))
        return above(eig, level, "their mean and the noise edge of the rest")
