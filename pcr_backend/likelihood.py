"""A fitted PCA as a Gaussian model (Tipping and Bishop, 1999), in the input's units.

Directions to which the model gives no variance are left out, as a pseudo-inverse leaves them.
"""

from itertools import chain
from math import log, pi

from pcr_kernels import Array

from .projection import Projection
from .table import Table


def _parts(fit: Projection) -> tuple[Array, Array, Array, Array]:
    """Return the vectors, their variances, the noise variance and each column's scale."""
    backend, columns = fit.columns.backend, fit.columns
    scale = columns.deviation if columns.scale else backend.xp.ones_like(columns.spread)
    if columns.unit is not None:
        scale = scale * columns.unit[..., None]
    return backend.put(fit.vectors), fit.values, fit.noise, scale


def _inverse(fit: Projection, variances: Array) -> Array:
    return fit.columns.backend.xp.where(variances > 0, 1 / variances, 0.0)


def covariance(fit: Projection, *, inverse: bool = False) -> Array:
    """Return the model's covariance matrix, or its precision matrix."""
    backend = fit.columns.backend
    vectors, values, noise, scale = _parts(fit)
    if inverse:
        values, noise, scale = _inverse(fit, values), _inverse(fit, noise), 1 / scale
    identity = backend.xp.eye(scale.shape[-1], dtype=scale.dtype, device=backend.device)
    matrix = (vectors.mT * (values - noise)[..., None, :]) @ vectors + noise[..., None] * identity
    return matrix * scale[..., :, None] * scale[..., None, :]


def log_density(fit: Projection, table: Table) -> Array:
    """Return the log-likelihood of each row, of shape (..., n, 1), where the rows came from."""
    with fit.columns.backend.guard():
        found = _log_density(fit, table)
    return table.home.give(found[..., None])


def _log_density(fit: Projection, table: Table) -> Array:
    backend, xp = fit.columns.backend, fit.columns.backend.xp
    vectors, values, noise, scale = _parts(fit)
    left = backend.put(scale.shape[-1] - fit.chosen.counts[..., None])
    logs = xp.sum(xp.where(values > 0, xp.log(values) + log(2 * pi), 0.0), axis=-1, keepdims=True)
    logs += xp.where(noise > 0, left * (xp.log(noise) + log(2 * pi)), 0.0)
    logs += 2 * xp.sum(xp.log(scale), axis=-1, keepdims=True)
    shift, rest = (part[..., None, :] for part in fit.columns.centring("float64"))
    weights = _inverse(fit, values)[..., None]

    def density(cut: slice) -> Array:
        block = backend.shifted(table.data[..., cut, :], shift, "float64")
        block -= rest
        block /= scale[..., None, :]
        scores = block @ vectors.mT
        block -= scores @ vectors
        distance = ((scores * scores) @ weights)[..., 0]
        return -(distance + xp.vecdot(block, block) * _inverse(fit, noise) + logs) / 2

    shares = backend.share(lambda cuts: list(map(density, cuts)), table.blocks(), side=fit.k)
    found = xp.concat([backend.full((*table.shape[:-2], 0), 0), *chain(*shares)], axis=-1)
    if not xp.all(xp.isfinite(found)):
        table.check_finite()
    return found
