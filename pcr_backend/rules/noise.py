"""What white noise looks like in a spectrum: the pieces that the rules against noise share."""

from dataclasses import replace
from math import pi
from statistics import NormalDist

from pcr_kernels import Array, host

from ..decomposition import Decomposition
from .base import Verdict

# The Tracy-Widom law for real matrices is close to a shifted gamma law of this shape (Chiani,
# 2014), and has this mean and variance.
_SHAPE, _MEAN, _VARIANCE = 46.446, -1.20653, 1.60778
NO_NOISE = "the exact rank, since the data have no noise"


def mean_eigenvalue(found: Decomposition) -> Array:
    """The trace over the columns that vary: shape (..., 1)."""
    return (found.total / found.xp.clip(found.p, min=1.0))[..., None]


def sides(found: Decomposition) -> tuple[Array, Array]:
    """The short and the long side of the table, as noise fills it: floats of shape (..., 1).

    The short side is the rank, so a constraint such as rows that sum to zero takes one
    dimension away and does not pass for a very quiet one. Centring takes a row.
    """
    xp = found.xp
    return xp.astype(found.rank, xp.float64)[..., None], xp.maximum(found.n - 1, found.p)[..., None]


def tail_means(found: Decomposition) -> Array:
    """The mean of each nonzero eigenvalue and the nonzero ones after it."""
    count = found.xp.clip(sides(found)[0] - found.positions + 1, min=1.0)
    return found.remaining[..., :-1] / count


def tracy_widom_edge(found: Decomposition, alpha: float) -> Array:
    """The multiple of `tail_means` that each eigenvalue tops with chance ``alpha`` if it is noise.

    With k components removed, the rest is a Wishart matrix with each side k shorter. Its largest
    eigenvalue over its mean is independent of that mean, which gives the ratio's variance.
    """
    xp = found.xp
    short, long = (xp.clip(side - found.positions + 1, min=1.0) for side in sides(found))
    a, b = xp.sqrt(long - 0.5), xp.sqrt(short - 0.5)
    scale = (a + b) * (1 / a + 1 / b) ** (1 / 3)
    mean, wobble = (a + b) ** 2 + _MEAN * scale, 2 / (short * long)
    variance = xp.clip(_VARIANCE * scale * scale - wobble * mean * mean, min=0.0) / (1 + wobble)
    # Wilson and Hilferty's cube root gives the gamma quantile, here in standard deviations.
    cube = 1 - 1 / (9 * _SHAPE) - NormalDist().inv_cdf(alpha) / (9 * _SHAPE) ** 0.5
    return xp.clip((mean + (cube**3 - 1) * _SHAPE**0.5 * xp.sqrt(variance)) / long, min=1.0)


def marchenko_pastur_median(found: Decomposition, ratio: Array) -> Array:
    """The median of the Marchenko-Pastur law with unit mean, for a ``ratio`` in (0, 1]."""
    xp, root = found.xp, found.xp.sqrt(ratio)
    angle = xp.full_like(ratio, pi / 2)  # of the point 1 + ratio - 2 root cos(angle)
    for _ in range(4):  # Newton's method, on a distribution function that is nearly straight
        sine = xp.sin(angle)
        turn = xp.atan2(root * sine, 1 - root * xp.cos(angle))
        below = (angle + sine / root - (1 - ratio) / ratio * turn) / pi
        angle = angle - (below - 0.5) * pi * (1 + ratio - 2 * root * xp.cos(angle)) / (2 * sine**2)
    return 1 + ratio - 2 * root * xp.cos(angle)


def noiseless(found: Decomposition) -> Array:
    """Whether half or more of the directions that noise would fill are empty: shape (...)."""
    xp = found.xp
    return 2 * xp.astype(found.rank, xp.float64) <= xp.minimum(found.n - 1, found.p)


def unless_noiseless(found: Decomposition, verdict: Verdict) -> Verdict:
    """Keep every component where there is no noise for the verdict to have measured."""
    return amend(found, verdict, noiseless(found.on_host), found.rank, NO_NOISE)


def amend(found: Decomposition, verdict: Verdict, where: Array, count: Array, why: str) -> Verdict:
    """Give another count, for another reason, in the problems that ``where`` marks."""
    where = host.put(where, "bool")
    if not where.any():
        return verdict
    if not where.all():
        why = f"{verdict.reason}; in {where.sum()} of the problems, {why}"
    count = found.xp.where(found.backend.put(where, "bool"), count, verdict.count)
    return replace(verdict, count=count, reason=why)
