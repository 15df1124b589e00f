"""A fitted PCA as a Gaussian model (Tipping and Bishop, 1999), in the input's units.

Directions to which the model gives no variance are left out, as a pseudo-inverse leaves them.
"""

from math import log, pi

from pcr_kernels import Array

from .._data.table import Table
from .projection import Projection


def _parts(fit: Projection) -> tuple[Array, Array, Array, Array]:
    """Return the vectors, their variances, the noise variance and each column's scale."""
    backend, scaling = fit.scaling.backend, fit.scaling
    scale = scaling.deviation if scaling.scale else backend.xp.ones_like(scaling.spread)
    if scaling.unit is not None:
        scale = scale * scaling.unit[..., None]
    return backend.put(fit.vectors), fit.values, fit.noise, scale


def _inverse(fit: Projection, variances: Array) -> Array:
    return fit.scaling.backend.xp.where(variances > 0, 1 / variances, 0.0)


def covariance(fit: Projection, *, inverse: bool = False) -> Array:
    """Return the model's covariance matrix, or its precision matrix."""
    backend = fit.scaling.backend
    vectors, values, noise, scale = _parts(fit)
    if inverse:
        values, noise, scale = _inverse(fit, values), _inverse(fit, noise), 1 / scale
    identity = backend.xp.eye(scale.shape[-1], dtype=scale.dtype, device=backend.device)
    matrix = (vectors.mT * (values - noise)[..., None, :]) @ vectors + noise[..., None] * identity
    return matrix * scale[..., :, None] * scale[..., None, :]


def log_density(fit: Projection, table: Table) -> Array:
    """Return the log-likelihood of each row, of shape (..., n, 1), where the rows came from."""
    with fit.scaling.backend.guard():
        densities = _log_density(fit, table)
    return table.output.array(densities[..., None])


def _log_density(fit: Projection, table: Table) -> Array:
    backend, xp = fit.scaling.backend, fit.scaling.backend.xp
    _, values, noise, scale = _parts(fit)
    left = backend.put(scale.shape[-1] - fit.selection.counts[..., None])
    logs = xp.sum(xp.where(values > 0, xp.log(values) + log(2 * pi), 0.0), axis=-1, keepdims=True)
    logs += xp.where(noise > 0, left * (xp.log(noise) + log(2 * pi)), 0.0)
    logs += 2 * xp.sum(xp.log(scale), axis=-1, keepdims=True)
    distances = fit.subspace.distances(table)
    return -(distances[..., 0] + distances[..., 1] * _inverse(fit, noise) + logs) / 2
