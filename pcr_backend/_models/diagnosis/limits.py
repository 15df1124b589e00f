"""The limits of T² and Q for rows that the model was not fitted to. All is on the host.

A fit bends toward its own rows, so their distances understate those of new rows: by far, where
columns outnumber rows. The limits are therefore quantiles of leave-one-out distances. The rows are
a sample of the fitted ones, or else are drawn as normal rows with these eigenvalues would be.
"""

from dataclasses import dataclass

import numpy as np

from pcr_kernels import Array, host

from ..._data.moments import degrees_of_freedom
from ..._data.sample import Rows
from ..._data.table import Table
from .subspace import Subspace
from .tails import at_level, tail_of

_DRAWS = 8192  # normal rows
_GROUPS = 64  # of the eigenvalues that are left out, each drawn as one chi-squared
_STEPS = 30  # of Newton's method, which takes about five


@dataclass(frozen=True, eq=False)
class Limits:
    """Tails of shape (..., levels). See `tails`."""

    t2: Array
    q: Array  # on the analysed matrix's scale
    source: str  # "sample", "normal" or "reference"
    error: Array | None = None  # (targets, levels): a regression's, of its absolute errors

    def at(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        return at_level(host.put(self.t2), level), at_level(host.put(self.q), level)


@dataclass(frozen=True, eq=False)
class _Placed:
    """Where m fitted rows lie."""

    scores: np.ndarray  # (..., m, k)
    q: np.ndarray  # (..., m)
    along: np.ndarray  # (..., m): the variance of all the fitted rows along each one's residual
    weights: np.ndarray  # (..., m) or (..., 1)


def from_sample(subspace: Subspace, sample: Rows) -> Limits:
    local, moments = subspace.on_host, subspace.on_host.scaling.moments
    table = Table(sample.x, host, moments.output, moments.eps)
    weights = sample.row_weights
    # A row with no weight may hold any padding.
    parts = local.split(table)(slice(None))
    scores, residuals = (np.where(weights[..., None] > 0, each, 0.0) for each in parts)
    q, divisor, count = np.vecdot(residuals, residuals), local.scaling.divisor, moments.count
    weighted = residuals * weights[..., None]
    if residuals.shape[-2] < residuals.shape[-1]:
        squares = np.vecdot((residuals @ residuals.mT) ** 2, weights[..., None, :])
    else:
        squares = np.vecdot(residuals @ (residuals.mT @ weighted), residuals)
    # The sample's other rows stand for all the other rows.
    growth = (count[..., None] - weights) / (weights.sum(-1, keepdims=True) - weights)
    others = (squares / np.where(q > 0, q, 1.0) - weights * q).clip(min=0) * growth
    # A weight too small to matter is taken as larger, so that its effect is not lost in rounding.
    own = weights.clip(min=1e-3 * (count / moments.rows)[..., None])
    t2, left_out = _left_out(local, _Placed(scores, q, (weights * q + others) / divisor, own))
    if local.scaling.scale:  # without the row, each column's deviation is smaller too
        shares = (residuals + scores @ local.loadings) ** 2 * _pull(local, own)[..., None]
        stretch = (1 - own / divisor).clip(min=0.1)[..., None] / (1 - shares).clip(min=0.1)
        left_out *= np.vecdot(residuals**2, stretch) / np.where(q > 0, q, 1.0)
    return from_distances(local, t2, left_out, weights, "sample")


def from_normal_theory(subspace: Subspace, left: np.ndarray) -> Limits:
    """``left`` holds the residuals' eigenvalues (..., r), largest first.

    Whatever the eigenvalues are, the standardised scores of a normal row are a random direction
    among the degrees of freedom, at a fixed length.
    """
    local, generator = subspace.on_host, np.random.default_rng(0)
    moments = local.scaling.moments
    dof = degrees_of_freedom(moments.n, moments.is_centred)[..., None]
    edges = np.unique(np.geomspace(1, left.shape[-1] + 1, _GROUPS).round().astype(int))[:-1] - 1
    sizes, sums, squares = (np.add.reduceat(x, edges, -1) for x in (left > 0, left, left**2))
    draws = _DRAWS if dof.size == 1 else _DRAWS // 4
    scores = generator.standard_normal((*dof.shape[:-1], draws, local.variances.shape[-1]))
    scores *= local.variances[..., None, :] > 0
    unused = dof - np.count_nonzero(local.variances, -1)[..., None] - sizes.sum(-1)[..., None]
    counts = np.concat([sizes, unused.clip(min=0)], axis=-1)[..., None, :]
    chi = 2 * generator.standard_gamma(counts / 2, (*scores.shape[:-1], counts.shape[-1]))
    weight = local.scaling.divisor / dof  # of one sample
    size = 1 / _pull(local, weight) / (chi.sum(-1) + np.vecdot(scores, scores))
    q, third = (
        size * np.vecdot(chi[..., :-1], (x / sizes.clip(min=1))[..., None, :])
        for x in (sums, squares)
    )
    scores *= np.sqrt(size[..., None] * local.variances[..., None, :])
    t2, q = _left_out(local, _Placed(scores, q, third / np.where(q > 0, q, 1.0), weight))
    if local.scaling.scale:  # the mean of one over a chi-squared variance
        q *= (dof - 1) / (dof - 3).clip(min=1)
    return from_distances(local, t2, q, np.ones_like(q), "normal")


def _further(local: Subspace, weights: np.ndarray) -> np.ndarray:
    """How much further a row is from the mean of the others than from the mean of them all."""
    moments = local.scaling.moments
    return 1 / (1 - moments.is_centred * weights / moments.count[..., None])


def _pull(local: Subspace, weights: np.ndarray) -> np.ndarray:
    """The multiple of a row's own products that leaving it out takes off the analysed matrix."""
    return _further(local, weights) * weights / local.scaling.divisor


def _left_out(local: Subspace, rows: _Placed) -> tuple[np.ndarray, np.ndarray]:
    """Return the T² and Q that each row would have under a fit of all the others.

    Taking a row out is a rank-one change of the matrix. It is solved in the k + 1 directions of
    the components and the row's own residual, where the eigenvector that is not kept has the
    lowest root of the secular equation (Bunch, Nielsen and Sorensen, 1978).
    """
    moments, pull, explained = local.scaling.moments, _pull(local, rows.weights), local.explained
    dof = degrees_of_freedom(moments.rows, moments.is_centred)[..., None]
    # Units in which the least kept variance is 1. Past the kept ones, nothing has a score.
    least = np.min(np.where(explained > 0, explained, np.inf), -1, keepdims=True, initial=np.inf)
    least = np.where(np.isfinite(least), least, rows.along.max(-1, keepdims=True) + 1e-300)
    values = np.where(explained > 0, explained / least, 1.0)[..., None, :]
    kept = rows.scores**2 * local.inverses[..., None, :] * pull[..., None] * values
    own, along = rows.q * pull / least, rows.along / least
    # The other rows span one direction fewer, so a model of all the directions loses its last.
    last = (np.arange(values.shape[-1]) == dof - 1)[..., None, :]
    own, kept = own + np.vecdot(kept, last), kept * ~last
    # Components that are not principal ones do not turn toward the residuals of most variance.
    along = np.where(last.any(-1), 1.0, (along * local.is_principal).clip(1e-20, 1.0))
    own, gaps = own.clip(min=1e-40), values - along[..., None]
    drop = own + kept.sum(-1)  # how far the root is below `along`, from a bound on it
    for _ in range(_STEPS):
        terms = kept / (gaps + drop[..., None])
        slope = np.sum(terms / (gaps + drop[..., None]), -1)
        before, drop = (
            drop,
            (own + drop**2 * slope) / (1 - terms.sum(-1) + drop * slope).clip(1e-300),
        )
        if np.all(before - drop <= 1e-12 * drop):
            break

    def total(power: int, over_values: bool) -> np.ndarray:
        terms = kept / (gaps + drop[..., None]) ** power / (values if over_values else 1)
        return terms.sum(-1) + own / drop**power / (along if over_values else 1)

    t2 = (total(2, True) / (total(1, True) * total(2, False)) - 1).clip(min=0)
    size = _further(local, rows.weights) ** 2 / pull
    remaining = (1 - rows.weights / local.scaling.divisor).clip(min=0.1)
    return t2 * size * remaining, least * size / total(2, False)


def from_distances(
    subspace: Subspace, t2: np.ndarray, q: np.ndarray, weights: np.ndarray, source: str
) -> Limits:
    """Return the limits that the distances (..., m) of rows that a fit never saw give."""

    def tails(values: np.ndarray) -> np.ndarray:
        each = [tail_of(values[at], weights[at]) for at in np.ndindex(values.shape[:-1])]
        return np.reshape(each, (*values.shape[:-1], -1))

    return Limits(tails(t2), np.maximum(tails(q), _rounding(subspace.on_host)), source)


def _rounding(local: Subspace) -> np.ndarray:
    """The Q that rounding could give a row, for which none is outside: (..., 1)."""
    scaling = local.scaling
    left = scaling.variances - np.vecdot(local.loadings.mT**2, local.variances[..., None, :])
    # If the components leave nothing, their own errors are all that Q shows.
    exact = np.all(left <= 1e-5 * scaling.variances, axis=-1, keepdims=True)
    tilt = 1e-9 if scaling.moments.output.dtype == "float32" else 1e-20
    share = np.where(exact, 100 * scaling.rounding + tilt, scaling.rounding)
    return np.vecdot(share, scaling.variances)[..., None]
