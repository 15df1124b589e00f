"""Rules that read the shape of the scree plot. Eigenvalues past the rank are not on it."""

from dataclasses import dataclass
from typing import Literal

from pcr_kernels import Array

from .._noise.counting import first_peak, following, leading_run, searched, value_at
from .._noise.laws import mean_eigenvalue, sides
from .._noise.verdict import Verdict
from .._solvers.decomposition import Decomposition
from .base import SpectralRule, check_one_of, check_share


def _sharpest_bend(eig: Decomposition) -> tuple[Array, Array]:
    """Return the position, from 1, of the first largest second difference, and all of them."""
    xp, values = eig.xp, eig.values
    before = xp.concat([values[..., :1], values[..., :-1]], axis=-1)
    after = following(eig, values)
    inner = (after > 0) & (eig.positions > 1)
    bends = xp.where(inner, before - 2 * values + after, 0.0)
    # A difference is rounded relative to the eigenvalues, so add the largest before comparing.
    lifted = xp.where(inner, bends + values[..., :1], 0.0)
    beaten = eig.exceeds(xp.max(lifted, axis=-1, keepdims=True), lifted) | ~inner
    return xp.minimum(leading_run(eig, beaten) + 1, eig.rank), bends


@dataclass(frozen=True)
class Elbow(SpectralRule):
    """Keep the components up to and including the sharpest change of slope (Cattell, 1966).

    Ties go to the first bend. With a rank under 3 there is no bend, and the count is the rank.

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.Elbow()(crime).n_components
    2
    """

    name = "elbow"

    def decide(self, eig: Decomposition, /) -> Verdict:
        count, bends = _sharpest_bend(eig)
        reason = "up to and including the sharpest change of slope"
        return Verdict(
            count=count, observed=bends, threshold=None, measure="second difference", reason=reason
        )


@dataclass(frozen=True)
class Acceleration(SpectralRule):
    """Keep the components before the sharpest change of slope (Raiche and others, 2013).

    Ties go to the first bend. The count is 0 only where nothing varies.

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.Acceleration()(crime).n_components
    1
    """

    name = "acceleration"

    def decide(self, eig: Decomposition, /) -> Verdict:
        elbow, bends = _sharpest_bend(eig)
        count = eig.xp.where(elbow > 1, elbow - 1, elbow)
        reason = "the points before the sharpest change of slope"
        return Verdict(
            count=count, observed=bends, threshold=None, measure="second difference", reason=reason
        )


@dataclass(frozen=True)
class Scree(SpectralRule):
    """Keep the components up to the leftmost point of the straight run at the right end.

    This is Cattell's test (1966). A run is straight while each of its points lies within
    ``tolerance`` times the plot's height (largest less smallest eigenvalue) of the line through
    its ends. A tie counts as within. The count is 0 only where nothing varies.

    Parameters
    ----------
    tolerance : float
        How far a point may lie from the line, as a share of the plot's height.

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.Scree()(crime).n_components
    4
    """

    tolerance: float = 0.025
    name = "scree"

    def __post_init__(self) -> None:
        check_share("tolerance", self.tolerance)

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, values = eig.xp, eig.values
        last = value_at(eig, values, eig.rank[..., None] - 1)
        slack = self.tolerance * (values[..., :1] - last) + eig.tie * values[..., :1]
        run = xp.astype(eig.rank, xp.float64)[..., None] - eig.positions
        slope = xp.where(run > 0, (values - last) / run, 0.0)
        # Each point bounds the slope of any line from further left to the last point.
        steepest = _suffix_min(eig, xp.where(run > 0, slope + slack / run, xp.inf))
        flattest = -_suffix_min(eig, xp.where(run > 0, slack / run - slope, xp.inf))
        bent = (slope > steepest) | (slope < flattest)
        start = xp.max(xp.where(bent, eig.positions, 0.0), axis=-1, keepdims=True) + 1
        line = last + run * xp.sum(xp.where(eig.positions == start, slope, 0.0), axis=-1)[..., None]
        return Verdict(
            count=xp.minimum(xp.astype(start[..., 0], eig.rank.dtype), eig.rank),
            observed=values,
            threshold=xp.where(eig.within_rank, line, 0.0),
            reason=f"up to where the scree is straight, to {100 * self.tolerance:g}% of its height",
        )


@dataclass(frozen=True)
class OptimalCoordinates(SpectralRule):
    """Keep the leading eigenvalues that lie above the scree's line (Raiche and others, 2013).

    The line through the next eigenvalue and the last is extended back one step. An eigenvalue
    must reach both that and the mean. Ties are kept. The count is 0 if the first falls short,
    and at most the rank less 2, where the line ends.

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.OptimalCoordinates()(crime).n_components
    2
    """

    name = "optimal_coordinates"

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, values = eig.xp, eig.values
        rank, after = sides(eig)[0], following(eig, values)
        run = rank - eig.positions - 1
        line = after + (after - value_at(eig, values, rank - 1)) / xp.clip(run, min=1.0)
        level = xp.maximum(line, mean_eigenvalue(eig))
        return Verdict(
            count=leading_run(eig, ~eig.exceeds(level, values) & (run > 0)),
            observed=values,
            threshold=level,
            reason="those at or above their mean and the line of the rest",
        )


@dataclass(frozen=True)
class ProfileLikelihood(SpectralRule):
    """Split the scree into the two likeliest normal groups of one spread (Zhu and Ghodsi, 2006).

    The best split is the one that leaves the most scatter between the groups. Ties go to the
    first. The count is 0 only where nothing varies.

    Parameters
    ----------
    on : {"eigenvalues", "singular_values"}

    Examples
    --------
    >>> crime = pcr.Spectrum.from_eigenvalues([4.11, 1.24, 0.73, 0.32, 0.26, 0.22, 0.12], 50)
    >>> pcr.rules.ProfileLikelihood()(crime).n_components
    1
    """

    on: Literal["eigenvalues", "singular_values"] = "eigenvalues"
    name = "profile_likelihood"

    def __post_init__(self) -> None:
        check_one_of("on", self.on, "eigenvalues", "singular_values")

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, rank = eig.xp, sides(eig)[0]
        values = eig.shares(eig.values) ** (1.0 if self.on == "eigenvalues" else 0.5)
        mean = xp.sum(values, axis=-1, keepdims=True) / xp.clip(rank, min=1.0)
        uneven = eig.exceeds(values[..., :1], value_at(eig, values, rank - 1))
        centred = xp.where(eig.within_rank & uneven, values - mean, 0.0)
        sums = xp.cumulative_sum(centred, axis=-1, include_initial=True)
        k = eig.backend.arange(0, sums.shape[-1])
        scatter = xp.sum(centred * centred, axis=-1, keepdims=True)
        between, _ = searched(eig, sums * sums * rank / (k * (rank - k) * scatter), rank - 1)
        return Verdict(
            count=xp.minimum(xp.clip(first_peak(eig, between), min=1), eig.rank),
            observed=between,
            threshold=None,
            measure="share of scatter between the groups",
            start=0,
            reason="the upper of the two groups that fit the scree best",
        )


def _suffix_min(eig: Decomposition, values: Array) -> Array:
    """The least of each value and those after it, by doubling: the standard has no such scan."""
    xp, step = eig.xp, 1
    while step < values.shape[-1]:
        nearer = xp.minimum(values[..., :-step], values[..., step:])
        values = xp.concat([nearer, values[..., -step:]], axis=-1)
        step *= 2
    return values
