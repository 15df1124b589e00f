"""Whether the columns are correlated enough for components to be worth extracting."""

from dataclasses import dataclass

from pcr_kernels import Array

from .._noise.correlations import correlation_matrix, has_full_rank, inverse_correlations
from .._solvers.decomposition import Decomposition


@dataclass(frozen=True, eq=False)
class Kmo:
    """Kaiser, Meyer and Olkin's sampling adequacy: near 1 is good, and under 0.5 is poor.

    Attributes
    ----------
    overall : array of shape (...)
    per_feature : array of shape (..., p)
        0 for a column that is correlated with no other.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> round(float(pcr.retain(load_wine().data, rules="kaiser").kmo.overall), 2)
    0.78
    """

    __module__ = "pcr_backend.report"

    overall: Array
    per_feature: Array


@dataclass(frozen=True, eq=False)
class Sphericity:
    """Bartlett's test that the columns are uncorrelated.

    Attributes
    ----------
    statistic : array of shape (...)
        Chi-square: -(n - 1 - (2p + 5) / 6) log det R, for the correlation matrix R.
    degrees_of_freedom : int, or an integer array of shape (...)
        p (p - 1) / 2.
    p_value : array of shape (...)

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> test = pcr.retain(load_wine().data, rules="kaiser").sphericity
    >>> round(float(test.statistic)), test.degrees_of_freedom
    (1317, 78)
    """

    __module__ = "pcr_backend.report"

    statistic: Array
    degrees_of_freedom: Array
    p_value: Array


def adequacy(eig: Decomposition) -> tuple[Kmo, Sphericity] | tuple[None, None]:
    """Both measures, which exist only where the varying columns' correlations have an inverse."""
    from scipy.special import chdtrc

    backend, xp, scaling, to_output = eig.backend, eig.xp, eig.scaling, eig.output.array
    if scaling is None or not (scaling.moments.full and eig.is_centred):
        return None, None
    if not xp.all(has_full_rank(eig) & (eig.rank > 1) & (eig.n > eig.p)):
        return None, None
    inverse, _, invertible = inverse_correlations(eig, scaling)
    if not invertible.all():
        return None, None
    matrix, diagonal = correlation_matrix(scaling), xp.linalg.diagonal(inverse)
    # KMO = sum r_ij^2 / (sum r_ij^2 + sum q_ij^2) over i != j, with q the partial correlations.
    plain = xp.clip(backend.column_squares(matrix) - 1, min=0.0)
    partial = ((inverse * inverse) @ (1 / diagonal)[..., None])[..., 0] / diagonal - 1
    both = plain + xp.clip(partial, min=0.0)

    def share(part: Array, whole: Array) -> Array:
        return to_output(xp.where(part > 1e-12, part / whole, 0.0))

    kmo = Kmo(share(xp.sum(plain, axis=-1), xp.sum(both, axis=-1)), share(plain, both))
    p = eig.p
    statistic = xp.abs((eig.dof - (2 * p + 5) / 6) * xp.linalg.slogdet(matrix)[1])
    dof = p * (p - 1) / 2
    p_value = backend.put(chdtrc(backend.to_numpy(dof), backend.to_numpy(statistic)))
    return kmo, Sphericity(
        to_output(statistic), eig.output.count(xp.astype(dof, xp.int64)), to_output(p_value)
    )
