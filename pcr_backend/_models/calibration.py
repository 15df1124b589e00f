"""The limits of a fitted projection or regression, from the best source that it has."""

from dataclasses import replace

import numpy as np

from pcr_kernels import host

from .._data.sample import RowSample
from .._solvers.resolution import highest_rank
from .diagnosis.limits import Limits, from_normal_theory, from_sample
from .projection import Projection
from .regression.intervals import error_tails
from .regression.model import Regression

_FEWEST_ROWS = 8  # with any weight, for a sample to say more than normal theory


def limits_of(model: Projection | Regression, reference: RowSample | None) -> Limits:
    with model.scaling.backend.guard():
        sample = reference.gathered() if reference and reference.parts else None
        if sample is not None:
            weights = (
                np.ones(len(sample.keys)) if sample.weights is None else sample.weights[..., 0]
            )
            sample = sample if np.count_nonzero(weights, -1).min() >= _FEWEST_ROWS else None
        if sample is None:
            limits = from_normal_theory(model.subspace, _residual_eigenvalues(model))
        else:
            limits = from_sample(model.subspace, sample)
        is_regression = isinstance(model, Regression)
        return replace(limits, error=error_tails(model, sample)) if is_regression else limits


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
