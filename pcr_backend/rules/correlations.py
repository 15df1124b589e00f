"""What the columns' variances and correlations say, apart from any eigenvalue."""

import numpy as np

from pcr_kernels import Array, host

from ..columns import Columns
from ..decomposition import Decomposition
from ..moments import PRODUCT_ERROR


def correlation_matrix(columns: Columns, ridge: float = 0.0) -> Array:
    """Return the correlations, with 1 + ``ridge`` on the diagonal even for a constant column."""
    places = columns.backend.arange(0, columns.moments.shape[-1])
    matrix = columns.matrix(columns.standardising)
    return columns.backend.xp.where(places == places[:, None], 1 + ridge, matrix)


def inverse_correlations(
    found: Decomposition, columns: Columns
) -> tuple[Array, np.ndarray, np.ndarray]:
    """Return the correlations' inverse and, on the host, its diagonal and where it is sound."""
    # The ridge keeps it from being exactly singular.
    ridge, error = columns.moments.error, precision(columns)
    inverse = found.backend.symmetric_inverse(correlation_matrix(columns, ridge))
    diagonal = np.array(host.put(found.xp.linalg.diagonal(inverse)))
    sound = np.all((diagonal > 0) & (diagonal < 0.01 / error), axis=-1)
    return inverse, diagonal, sound & has_full_rank(found.on_host)


def precision(columns: Columns) -> float:
    """The error to allow for in a correlation.

    It is that of the coarsest route for the input's dtype, so that all routes decide alike.
    """
    return max(PRODUCT_ERROR[columns.moments.home.dtype], columns.moments.error)


def has_full_rank(found: Decomposition) -> Array:
    return found.xp.astype(found.rank, found.xp.float64) == found.p


def copies(columns: Columns) -> Array:
    """How many columns, itself included, each one equals up to its units: shape (..., p)."""
    xp = columns.backend.xp
    slack = 10 * (precision(columns) + columns.rounding[..., None])
    same = xp.abs(correlation_matrix(columns)) >= 1 - slack
    return xp.astype(xp.count_nonzero(same, axis=-1), xp.float64)


def units_dominate(found: Decomposition) -> Array:
    """Whether a tenth of the columns, far louder than the typical one, hold most variance."""
    xp = found.xp
    if found.columns is None or found.columns.scale:
        return xp.zeros_like(found.rank, dtype=xp.bool)
    ordered = xp.flip(xp.sort(found.columns.variances, axis=-1), axis=-1)
    places, p = found.backend.arange(0, found.n_features), found.p[..., None]
    loudest = xp.sum(xp.where(places < p / 10, ordered, 0.0), axis=-1)
    median = xp.sum(xp.where(places == xp.floor(p / 2), ordered, 0.0), axis=-1)
    return (loudest > found.total / 2) & (ordered[..., 0] > 10 * median)
