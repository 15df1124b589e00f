"""What the columns' variances and correlations say, apart from any eigenvalue."""

import numpy as np

from pcr_kernels import Array, host

from .._data.moments import PRODUCT_ERROR
from .._data.scaling import Scaling
from .._solvers.decomposition import Decomposition


def correlation_matrix(scaling: Scaling, ridge: float = 0.0) -> Array:
    """Return the correlations, with 1 + ``ridge`` on the diagonal even for a constant column."""
    places = scaling.backend.arange(0, scaling.moments.shape[-1])
    matrix = scaling.matrix(scaling.standardising)
    return scaling.backend.xp.where(places == places[:, None], 1 + ridge, matrix)


def inverse_correlations(
    eig: Decomposition, scaling: Scaling
) -> tuple[Array, np.ndarray, np.ndarray]:
    """Return the correlations' inverse and, on the host, its diagonal and where it is sound."""
    # The ridge keeps it from being exactly singular.
    ridge, error = scaling.moments.error, precision(scaling)
    inverse = eig.backend.symmetric_inverse(correlation_matrix(scaling, ridge))
    diagonal = np.array(host.put(eig.xp.linalg.diagonal(inverse)))
    sound = np.all((diagonal > 0) & (diagonal < 0.01 / error), axis=-1)
    return inverse, diagonal, sound & has_full_rank(eig.on_host)


def precision(scaling: Scaling) -> float:
    """The error to allow for in a correlation.

    It is that of the coarsest route for the input's dtype, so that all routes decide alike.
    """
    return max(PRODUCT_ERROR[scaling.moments.output.dtype], scaling.moments.error)


def has_full_rank(eig: Decomposition) -> Array:
    return eig.xp.astype(eig.rank, eig.xp.float64) == eig.p


def units_dominate(eig: Decomposition) -> Array:
    """Whether a tenth of the columns, far louder than the typical one, hold most variance."""
    xp = eig.xp
    if eig.scaling is None or eig.scaling.scale:
        return xp.zeros_like(eig.rank, dtype=xp.bool)
    ordered = xp.flip(xp.sort(eig.scaling.variances, axis=-1), axis=-1)
    places, p = eig.backend.arange(0, eig.n_features), eig.p[..., None]
    loudest = xp.sum(xp.where(places < p / 10, ordered, 0.0), axis=-1)
    median = xp.sum(xp.where(places == xp.floor(p / 2), ordered, 0.0), axis=-1)
    return (loudest > eig.total / 2) & (ordered[..., 0] > 10 * median)
