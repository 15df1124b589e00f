"""The limits of a fitted projection or regression, from the best source that it has."""

from dataclasses import replace

import numpy as np

from pcr_kernels import host

from .._data.output import OutputSpec
from .._data.sample import Rows, RowSample
from .._data.table import Table
from .._solvers.resolution import highest_rank
from .._solvers.whitening import Whitening
from .diagnosis.limits import Limits, from_distances, from_normal_theory, from_sample
from .diagnosis.subspace import Subspace
from .projection import Projection
from .regression.intervals import error_tails
from .regression.model import Regression
from .regression.path import Training
from .regression.pls import PartialLeastSquares
from .regression.problem import Problem

_FEWEST_ROWS = 8  # with any weight, for a sample to say more than normal theory
_FEW_ROWS_A_COLUMN, _FEW_ROWS = 10, 400
_FOLDS = 20  # of a table that is whole in the sample


def limits_of(model: Projection | Regression, reference: RowSample | None) -> Limits:
    with model.scaling.backend.guard():
        sample = reference.gathered() if reference and reference.parts else None
        if sample is not None and np.count_nonzero(sample.row_weights, -1).min() < _FEWEST_ROWS:
            sample = None
        if reference is None or sample is None:
            limits = from_normal_theory(model.subspace, _residual_eigenvalues(model))
        elif len(sample.keys) == reference.seen and _bends_to_its_rows(model, sample):
            limits = from_distances(model.subspace, *_held_out(model, sample), "sample")
        else:
            limits = from_sample(model.subspace, sample)
        if isinstance(model, Regression):
            return replace(limits, error=error_tails(model, sample))
        return limits


def _bends_to_its_rows(model: Projection | Regression, sample: Rows) -> bool:
    """Whether one row can turn the components too far for a formula to tell by how much."""
    n, p = sample.x.shape[-2:]
    is_pls = not model.subspace.is_principal  # whose components also follow the row's target
    return sample.x.ndim == 2 and (
        is_pls or sample.groups is not None or n < min(_FEW_ROWS_A_COLUMN * p, _FEW_ROWS)
    )


def _held_out(
    model: Projection | Regression, sample: Rows
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return T², Q and the weight of each of a whole table's rows, under a fit without it."""
    scaling, k = model.scaling.on_host, int(np.count_nonzero(model.subspace.on_host.variances))
    output = OutputSpec(host, "float64")
    weights = sample.row_weights
    used, center = np.flatnonzero(weights > 0), scaling.moments.is_centred
    table = Table(sample.x, host, output, scaling.moments.eps, center=center)
    table = table if sample.weights is None else replace(table, weights=weights)
    distances = np.full((len(weights), 2), np.nan)
    # The sample's order is random. A row's replicates are left out with it.
    folds = (np.arange(len(used)) if sample.groups is None else sample.groups[used]) % _FOLDS
    if np.bincount(folds).max() > len(used) - 2:
        folds = np.arange(len(used)) % _FOLDS
    for fold in np.unique(folds):
        test, train = used[folds == fold], used[folds != fold]
        rows, count = table.rows(train), min(k, len(train))
        if not model.subspace.is_principal:
            problem = Problem(rows, sample.y[train])  # type: ignore[index]
            joint = None if problem.wide else problem.moments([slice(None)])[0]
            training = Training.of(joint, problem, rows.shape[1], scaling.scale)
            subspace = PartialLeastSquares(count).fit(training).subspace(count)
        else:
            fit = Projection.fit(rows, max(count, 1), scale=scaling.scale, whitening=Whitening())
            vectors = fit.vectors[:count]
            subspace = Subspace(fit.scaling, vectors, vectors, fit.values[:count])
        distances[test] = subspace.distances(table.rows(test))
        own, whole = (1 if each.unit is None else each.unit for each in (subspace.scaling, scaling))
        distances[test, 1] *= (own / whole) ** 2
    return distances[:, 0], distances[:, 1], weights


def _residual_eigenvalues(model: Projection | Regression) -> np.ndarray:
    """Return the variances along the directions that the components leave: (..., r)."""
    scaling, subspace, backend = model.scaling, model.subspace, model.scaling.backend
    local, eig = subspace.on_host, model.selection and model.selection.decomposition.on_host
    kept, rank = np.count_nonzero(local.variances, -1)[..., None], highest_rank(local.scaling)
    if eig and eig.solver != "iterative":
        places = np.arange(eig.values.shape[-1])
        left = np.where(places >= kept, eig.values, 0.0)[..., int(kept.min()) :]
    else:
        places = np.arange(int(rank.max()))
        count = (rank[..., None] - kept).clip(min=1)
        if scaling.moments.full:
            loadings = backend.put(subspace.loadings)
            fitted = (loadings.mT * subspace.variances[..., None, :]) @ loadings
            left = host.put(backend.eigvalsh(scaling.matrix() - fitted))[..., : len(places)]
        else:  # only their sum is known
            left = (local.scaling.variances.sum(-1) - local.explained.sum(-1))[..., None] / count
        left = np.where(places < count, left, 0.0).clip(min=0)
    return host.padded(left, max(left.shape[-1], 1))
