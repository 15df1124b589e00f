"""What white noise looks like in a spectrum: the pieces that the rules against noise share."""

from math import pi
from statistics import NormalDist

from pcr_kernels import Array

from .._solvers.decomposition import Decomposition

# The Tracy-Widom law for real matrices is close to a shifted gamma law of this shape (Chiani,
# 2014), and has this mean and variance.
_SHAPE, _MEAN, _VARIANCE = 46.446, -1.20653, 1.60778


def mean_eigenvalue(eig: Decomposition) -> Array:
    """The trace over the columns that vary: shape (..., 1)."""
    return (eig.total / eig.xp.clip(eig.p, min=1.0))[..., None]


def sides(eig: Decomposition) -> tuple[Array, Array]:
    """The short and the long side of the table, as noise fills it: floats of shape (..., 1).

    The short side is the rank, so a constraint such as rows that sum to zero takes one
    dimension away and does not pass for a very quiet one. Centring takes a row.
    """
    xp = eig.xp
    return xp.astype(eig.rank, xp.float64)[..., None], xp.maximum(eig.dof, eig.p)[..., None]


def tail_means(eig: Decomposition) -> Array:
    """The mean of each nonzero eigenvalue and the nonzero ones after it."""
    count = eig.xp.clip(sides(eig)[0] - eig.positions + 1, min=1.0)
    return eig.remaining[..., :-1] / count


def tracy_widom_edge(eig: Decomposition, alpha: float) -> Array:
    """The multiple of `tail_means` that each eigenvalue tops with chance ``alpha`` if it is noise.

    With k components removed, the rest is a Wishart matrix with each side k shorter. Its largest
    eigenvalue over its mean is independent of that mean, which gives the ratio's variance.
    """
    xp = eig.xp
    short, long = (xp.clip(side - eig.positions + 1, min=1.0) for side in sides(eig))
    a, b = xp.sqrt(long - 0.5), xp.sqrt(short - 0.5)
    scale = (a + b) * (1 / a + 1 / b) ** (1 / 3)
    mean, wobble = (a + b) ** 2 + _MEAN * scale, 2 / (short * long)
    variance = xp.clip(_VARIANCE * scale * scale - wobble * mean * mean, min=0.0) / (1 + wobble)
    # Wilson and Hilferty's cube root gives the gamma quantile, here in standard deviations.
    cube = 1 - 1 / (9 * _SHAPE) - NormalDist().inv_cdf(alpha) / (9 * _SHAPE) ** 0.5
    return xp.clip((mean + (cube**3 - 1) * _SHAPE**0.5 * xp.sqrt(variance)) / long, min=1.0)


def marchenko_pastur_median(eig: Decomposition, ratio: Array) -> Array:
    """The median of the Marchenko-Pastur law with unit mean, for a ``ratio`` in (0, 1]."""
    xp, root = eig.xp, eig.xp.sqrt(ratio)
    angle = xp.full_like(ratio, pi / 2)  # of the point 1 + ratio - 2 root cos(angle)
    for _ in range(4):  # Newton's method, on a distribution function that is nearly straight
        sine = xp.sin(angle)
        turn = xp.atan2(root * sine, 1 - root * xp.cos(angle))
        below = (angle + sine / root - (1 - ratio) / ratio * turn) / pi
        angle = angle - (below - 0.5) * pi * (1 + ratio - 2 * root * xp.cos(angle)) / (2 * sine**2)
    return 1 + ratio - 2 * root * xp.cos(angle)


def noiseless(eig: Decomposition) -> Array:
    """Whether half or more of the directions that noise would fill are empty: shape (...)."""
    xp = eig.xp
    return 2 * xp.astype(eig.rank, xp.float64) <= xp.minimum(eig.dof, eig.p)
