"""How large a regression's errors on new rows are. All is on the host."""

import numpy as np
from scipy.special import stdtrit

from pcr_kernels import host

from ..._data.sample import Rows
from ..._data.table import Table
from ..diagnosis.tails import LEVELS, tail_of
from .model import Regression

_LEAST_SPARE = 0.5  # of the degrees of freedom, for training residuals to show the errors' shape


def error_tails(model: Regression, sample: Rows | None) -> np.ndarray:
    """Return the tails (targets, levels) of the absolute errors, from the best source at hand.

    That is the held-out residuals. Next comes a sample's leave-one-out residuals, at the size that
    the folds gave, and last Student's t. They are NaN if no degree of freedom is left.
    """
    if model.held_out is not None and model.held_out.errors is not None:
        return host.put(model.held_out.errors)
    moments, local = model.scaling.on_host.moments, model.subspace.on_host
    n, k = float(min(moments.n, moments.rows)), len(local.variances)
    spare, fitted = n - k - 1, np.sqrt(host.put(model.unexplained())[k])
    if spare > 0:  # what a regression on k fixed columns would give
        expected = fitted * np.sqrt((n - 1) / spare * (n + k + 1) / n)
    else:
        expected = np.full_like(fitted, np.nan)
    rmse = cross_validated_rmse(model)
    if rmse is None and model.curve is not None:  # the folds end before k, and more may be worse
        rmse, sample = np.fmax(host.put(model.curve.target_rmse)[-1], expected), None
    if sample is None or spare < _LEAST_SPARE * n:
        size = expected if rmse is None else rmse
        return size[:, None] * stdtrit(max(spare, 1) if rmse is None else n - 1, (1 + LEVELS) / 2)
    weights = sample.row_weights
    rows = np.where(weights[:, None] > 0, sample.x, 0)  # a row with no weight may hold any padding
    t2 = local.distances(Table(rows, host, moments.output, moments.eps))[:, 0]
    leverage = weights * (1 / moments.count + t2 / moments.divisor)
    centred = host.shifted(rows, local.scaling.mean[None, :], "float64")
    residuals = (
        sample.y - model.path.targets.on_host.mean - centred @ host.put(model.coefficients())
    )
    errors = np.abs(residuals) / (1 - leverage).clip(min=1 / n)[:, None]
    ratio = 1.0 if rmse is None else np.where(expected > 0, rmse / expected, 1.0).clip(min=1)
    return np.array([tail_of(each, weights) for each in (errors * ratio).T])


def cross_validated_rmse(model: Regression) -> np.ndarray | None:
    """Return each target's error, if the folds gave it. For a stream's average, this is a bound."""
    if model.curve is None:
        return None
    errors = host.put(model.curve.target_rmse)
    if model.averaged:
        if model.held_out is not None and model.held_out.rmse is not None:
            return host.put(model.held_out.rmse)
        return host.put(model.curve.weights) @ errors
    return errors[model.k] if model.k < len(errors) else None
