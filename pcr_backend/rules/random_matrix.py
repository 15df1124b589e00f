"""Thresholds from random matrix theory. Each estimates the noise level from the spectrum itself.

All of them keep the whole rank of data that have no noise: see `noiseless`.
"""

from dataclasses import dataclass

from pcr_kernels import Array

from .._noise.counting import value_at
from .._noise.laws import marchenko_pastur_median, sides, tail_means, tracy_widom_edge
from .._noise.verdict import Verdict, above, unless_noiseless
from .._solvers.decomposition import Decomposition
from .base import Bounded, check_share
from .derived_columns import NoiseRule


def _noise_by_median(eig: Decomposition) -> tuple[Array, Array]:
    """Return the mean that noise gives the nonzero eigenvalues, and the table's aspect ratio."""
    xp, (short, long) = eig.xp, sides(eig)
    roots, middle = xp.sqrt(eig.values), (short - 1) / 2
    median = (value_at(eig, roots, xp.floor(middle)) + value_at(eig, roots, xp.ceil(middle))) / 2
    ratio = xp.clip(short, min=1.0) / xp.clip(long, min=1.0)
    return median * median / marchenko_pastur_median(eig, ratio), ratio


@dataclass(frozen=True)
class MarchenkoPastur(NoiseRule):
    """Keep the eigenvalues above the upper edge of white noise (Marchenko and Pastur, 1967).

    The noise level comes from the median eigenvalue. The edge has no margin, so pure noise
    crosses it now and then. Ties are dropped, and the count may be 0.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.MarchenkoPastur()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    name = "marchenko_pastur"

    def decide(self, eig: Decomposition, /) -> Verdict:
        noise, ratio = _noise_by_median(eig)
        level = noise * (1 + eig.xp.sqrt(ratio)) ** 2
        return unless_noiseless(eig, above(eig, level, "the edge of white noise"))


@dataclass(frozen=True)
class GavishDonoho(NoiseRule):
    """Keep the components that make a denoised table more accurate (Gavish and Donoho, 2014).

    This is the optimal hard threshold for white noise of unknown level. It drops weak components
    that can be detected but not estimated. Ties are dropped, and the count may be 0.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.GavishDonoho()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    name = "gavish_donoho"

    def decide(self, eig: Decomposition, /) -> Verdict:
        noise, b = _noise_by_median(eig)
        level = noise * (2 * (b + 1) + 8 * b / (b + 1 + eig.xp.sqrt(b * b + 14 * b + 1)))
        return unless_noiseless(eig, above(eig, level, "the best threshold for denoising"))


@dataclass(frozen=True)
class TracyWidom(NoiseRule):
    """Test each eigenvalue in turn as the largest of white noise (Kritchman and Nadler, 2008).

    The statistic is the eigenvalue over the mean of those that are left, which needs no noise
    level. Counting stops at the first shortfall or tie, and may give 0.

    Parameters
    ----------
    alpha : float
        The chance of keeping a component of pure noise.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.TracyWidom()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    alpha: float = 0.05
    name = "tracy_widom"

    def __post_init__(self) -> None:
        check_share("alpha", self.alpha)

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, edge = eig.xp, tracy_widom_edge(eig, self.alpha)
        if eig.matrix.endswith("correlation"):
            # Sample variances scatter by sqrt(2 / n), which raises a covariance matrix's bulk
            # edge. A correlation matrix lacks that part, so its edge is lower.
            n, p = eig.dof[..., None], xp.clip(eig.p[..., None], min=2.0)
            edge = xp.clip(edge / (1 + 2 * (1 - 2 / p) / xp.sqrt(n * p)), min=1.0)
        what = f"white noise's largest, at the {100 * self.alpha:g}% level"
        return unless_noiseless(eig, above(eig, edge * tail_means(eig), what))


@dataclass(frozen=True)
class ScreeNot(Bounded, NoiseRule):
    """The best threshold for denoising when noise is correlated (Donoho, Gavish, Romanov, 2023).

    The leading singular values are replaced by an extrapolation of the next ones, and the result
    is taken for the noise. Ties are dropped, and the count may be 0.

    Parameters
    ----------
    max_components : int, optional
        How many to replace: a bound on the count. By default the most that the method allows,
        just under half the rank.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.ScreeNot()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    name = "screenot"

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, (short, long) = eig.xp, sides(eig)
        most = self.bound(eig, short, xp.floor(short / 2 - 1))
        roots = xp.sqrt(eig.shares(eig.values))
        first, second = value_at(eig, roots, most), value_at(eig, roots, 2 * most)
        rise = (1 - ((eig.positions - 1) / most) ** (2 / 3)) / (2 ** (2 / 3) - 1)
        noise = xp.where(eig.positions <= most, first + (first - second) * rise, roots)
        level = xp.where(short > 0, _best_threshold(eig, noise**2, short / long), 0.0)
        what = "the best threshold for correlated noise"
        return unless_noiseless(eig, above(eig, level * eig.total[..., None], what))


def _best_threshold(eig: Decomposition, noise: Array, ratio: Array) -> Array:
    """Bisect for the eigenvalue at which the noise's D-transform falls as its inverse square."""
    xp = eig.xp
    weights = xp.astype(eig.within_rank, xp.float64) / sides(eig)[0]
    low, high = noise[..., :1], 4 * noise[..., :1]
    for _ in range(40):
        middle = (low + high) / 2
        pull = middle / (middle - noise)
        first = xp.sum(weights * pull, axis=-1, keepdims=True)
        slope = first - xp.sum(weights * pull * pull, axis=-1, keepdims=True)
        steeper = slope / first + ratio * slope / (ratio * first + 1 - ratio) < -1
        low, high = xp.where(steeper, middle, low), xp.where(steeper, high, middle)
    return high
