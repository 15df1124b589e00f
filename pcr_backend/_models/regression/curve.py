"""The cross-validated curve, and the ways to choose a model from it."""

from dataclasses import dataclass

import numpy as np

from pcr_kernels import Array, Backend, host

from ..._data.scaling import Scaling
from ..._data.table import EPS32, EPS64
from .errors import DRAWS, Errors
from .problem import Problem

METHODS = ("min_cv", "one_sigma", "randomization", "average")
_LEVEL = 0.01  # of the randomization test
# The likelihood would weigh a count by its RMSE to the power -n. The curve is noisy itself, and the
# counts' errors partly cancel, so the average takes an eighth of that power, and 2 at least.
_TEMPER, _LEAST_POWER = 1 / 8, 2


@dataclass(frozen=True, eq=False)
class Curve:
    """Arrays of shape (K + 1,), where index k is the regression on k components."""

    rmse: Array
    rmse_se: Array
    r2: Array
    r2_se: Array
    target_rmse: Array  # (K + 1, targets)
    choices: dict[str, int]
    weights: Array | None = None  # of each count in the average. Formats before 4 have none.
    target_variance: Array | None = None  # (targets,), of the held-out rows. Nor have they this.

    def count(self, method: str) -> int:
        """Return a method's k. That of the average is the mean of its counts."""
        return self.choices[method] if method != "average" else round(self.mixture(method).sum())

    def mixture(self, model: int | str) -> np.ndarray:
        """Return how much of each component's slope a count, or "average", keeps: (K,)."""
        if isinstance(model, str):
            return np.cumsum(host.put(self.weights)[:0:-1])[::-1]
        return (np.arange(self.rmse.shape[0] - 1) < model).astype(float)

    @classmethod
    def of(cls, backend: Backend, errors: Errors, targets: Scaling, is_pls: bool) -> "Curve":
        """Choose k on the squared errors of these targets, each in units of its variance."""
        xp, count, importance = backend.xp, errors.count, importance_of(targets)
        # Small weights only say which rows matter more, so each unit of them is several samples.
        samples_per_weight = targets.moments.n / targets.moments.count
        n, mse = count * samples_per_weight, errors.squares / count
        # As in R's pls: the standard deviation of the residuals, over root n.
        variance = xp.clip(mse - (errors.sums / count) ** 2, min=0.0) / xp.where(n > 1, n - 1, 1.0)
        rmse, rmse_se = xp.sqrt(xp.mean(mse, axis=1)), xp.sqrt(xp.mean(variance, axis=1))
        # An error below its own rounding is no better than that rounding, so the first one wins.
        loss = xp.sqrt(xp.maximum(mse, errors.doubt / count) @ importance)
        loss_se = xp.sqrt(variance @ importance)
        r2 = r_squared(backend, errors.squares, errors.spread, count * errors.mean**2)
        r2_se = xp.where(loss > 0, 2 * (1 - r2) * loss_se / loss, 0.0)
        least = xp.min(loss) * (1 + 1e-10) + 100 * EPS64 * loss[0]
        ratios, lower, samples = backend.fetch(
            *(x / (least + 1e-300) for x in (loss, loss - loss_se)), n
        )
        best = int(np.argmax(ratios <= 1))
        choices = {"min_cv": best, "one_sigma": int(np.argmax(lower <= 1))}
        weights = ratios.clip(min=1) ** -max(_TEMPER * float(samples), _LEAST_POWER)
        if is_pls:  # whose late counts are all near least squares, and would outvote the others
            weights /= np.arange(1, len(weights) + 1)
        if errors.flips is not None:
            total = errors.squares @ importance[:, None] * xp.sqrt(samples_per_weight)
            as_large = errors.flips - errors.flips[best, :] >= total - total[best, :]
            share = (xp.sum(xp.astype(as_large, xp.float64), axis=1) + 0.5) / (DRAWS + 1)
            choices["randomization"] = int(backend.to_numpy(share > _LEVEL).argmax())
        return cls(
            rmse,
            rmse_se,
            r2,
            r2_se,
            xp.sqrt(mse),
            choices,
            weights / weights.sum(),
            errors.spread / count,
        )


def importance_of(targets: Scaling) -> Array:
    """One over each target's variance, so that its units cannot sway k; 0 for a constant one."""
    return targets.backend.xp.where(targets.varies, targets.deviation**-2, 0.0)


def r_squared(
    backend: Backend, squares: Array, spread: Array, size: Array, eps: float = EPS64
) -> Array:
    """Return R², averaged over the targets on the last axis.

    As in scikit-learn, a constant target scores 1 if it is predicted and 0 if not. ``size`` is
    the sum of squares of its mean, and ``eps`` the predictions' spacing, which bound rounding.
    """
    xp = backend.xp
    trivial = xp.astype(squares <= (4 * eps) ** 2 * size, xp.float64)
    return xp.mean(
        xp.where(spread > (4 * EPS64) ** 2 * size, 1 - squares / spread, trivial), axis=-1
    )


def score(problem: Problem, predictions: Array, dtype: str) -> float:
    """Return the weighted R² of predictions of shape (n, targets) that were made in ``dtype``."""
    backend, xp, y, weights = problem.x.backend, problem.x.backend.xp, problem.y, problem.x.weights
    if tuple(predictions.shape) != tuple(y.shape):
        raise ValueError(f"y has {y.shape[1]} targets, but the model has {predictions.shape[1]}.")
    weights = backend.full((y.shape[0],), 1) if weights is None else weights
    count = xp.sum(weights)
    mean = weights @ y / count
    mean += weights @ (y - mean) / count
    squares, spread = weights @ (y - predictions) ** 2, weights @ (y - mean) ** 2
    eps = EPS32 if dtype == "float32" else EPS64
    return float(r_squared(backend, squares, spread, count * mean * mean, eps))
