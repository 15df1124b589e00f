"""A regressor's `summary`: its error, its coefficients, and what speaks against it."""

from dataclasses import dataclass
from textwrap import fill
from typing import Any

import numpy as np
from scipy.special import stdtrit

from pcr_kernels import host

from .._data.aligned import aligned
from .._models.regression.cautions import called, cautions
from .._models.regression.intervals import cross_validated_rmse
from .._models.regression.model import Regression

_ALL_LISTED, _SOME_LISTED = 30, 10  # up to the first many coefficients are printed; else the second


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Summary:
    """A regression in a form to read: print it. Its arrays are NumPy's.

    Attributes
    ----------
    model : str
        What was fitted, and how its count was chosen.
    features, targets : tuples of str
    coef, coef_se : arrays of shape (targets, p)
        The standard errors are the jackknife's, over the folds. A fit with no folds has those of
        least squares on its scores. Neither counts the bias of leaving components out.
    coef_dof : float
        Their degrees of freedom: one less than the number of folds, if there were any.
    standardized_coef : array of shape (targets, p)
        In standard deviations of the target, for one of the column.
    intercept : array of shape (targets,)
    train_rmse, cv_rmse, cv_r2 : arrays of shape (targets,)
        The last two are NaN where no folds were run.
    worst_rows, worst_shares : arrays of shape (m,)
        The rows, from 0, with the most of the held-out squared error. A stream has none.
    worst_names : tuple of str
    worst_residuals : array of shape (m, targets)
    notes : tuple of str

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> summary = pcr.PCR().fit(*load_diabetes(return_X_y=True, as_frame=True)).summary()
    >>> summary.features[summary.standardized_coef.argmax()]
    'bmi'
    """

    model: str
    features: tuple[str, ...]
    targets: tuple[str, ...]
    coef: np.ndarray
    coef_se: np.ndarray
    coef_dof: float
    standardized_coef: np.ndarray
    intercept: np.ndarray
    train_rmse: np.ndarray
    cv_rmse: np.ndarray
    cv_r2: np.ndarray
    worst_rows: np.ndarray
    worst_shares: np.ndarray
    worst_names: tuple[str, ...]
    worst_residuals: np.ndarray
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        parts = [self.model, *map(self._target, range(len(self.targets)))]
        if self.coef_dof > 0 and np.nan_to_num(self.coef_se).any():
            bar = stdtrit(self.coef_dof, 0.975)
            parts[-1] += f"\nA coefficient of 0 gives a t beyond ±{bar:.1f} one time in twenty."
        if len(self.worst_rows):
            worst = zip(self.worst_names, self.worst_shares, self.worst_residuals, strict=True)
            rows = [[row, f"{share:.1%}", *map(_number, own)] for row, share, own in worst]
            heads = [f"residual of {name}" for name in self.targets]
            table = _table(["row", "share", *(heads if heads[1:] else ["residual"])], rows)
            parts.append(f"Largest held-out errors\n{table}")
        return "\n\n".join([*parts, *(fill(f"Note: {note}", 100) for note in self.notes)])

    def _target(self, at: int) -> str:
        error = f"RMSE {_number(self.train_rmse[at])} on the fitted rows"
        if not np.isnan(self.cv_rmse[at]):
            error = (
                f"RMSE {_number(self.cv_rmse[at])} and R² {self.cv_r2[at]:.3f} held out; {error}"
            )
        coef, se, standard = self.coef[at], self.coef_se[at], self.standardized_coef[at]
        listed = np.sort(
            np.argsort(-np.abs(standard), kind="stable")[
                : _SOME_LISTED if len(coef) > _ALL_LISTED else None
            ]
        )
        rows = [["(intercept)", _number(self.intercept[at]), "", "", ""]]
        for column in listed:
            t = f"{coef[column] / se[column]:.1f}" if se[column] > 1e-9 * abs(coef[column]) else ""
            numbers = map(_number, (coef[column], se[column]))
            rows.append([self.features[column], *numbers, t, f"{standard[column]:.3f}"])
        table = _table(["", "coefficient", "std. error", "t", "standardized"], rows)
        if len(listed) < len(coef):
            table += f"\nThese are the {len(listed)} largest of {len(coef):,}, when standardized."
        return f"{self.targets[at]}: {error}\n{table}"


def summarize(
    model: Regression,
    title: str,
    features: tuple[str, ...],
    targets: tuple[str, ...],
    row_names: Any,
) -> Summary:
    x, y, held_out = model.scaling.on_host, model.path.targets.on_host, model.held_out
    coef, variances = host.put(model.coefficients()), host.put(model.path.variances)
    n, mixture, slopes = float(x.moments.n), model.mixture, host.put(model.path.slopes)
    used = slice(len(mixture))
    explained = (mixture * (2 - mixture) * variances[used]) @ slopes[used] ** 2
    train = (y.variances - explained).clip(min=0) * (n - 1) / n
    rmse, notes = cross_validated_rmse(model), cautions(model, row_names)
    r2 = np.full(len(targets), np.nan)
    if model.curve is None:
        notes += ("No folds were run. To see the held-out error, let cross-validation choose k.",)
    elif rmse is None:
        notes += ("The folds have too few rows for so many components, so they give no error.",)
    else:
        spread = model.curve.target_variance
        spread = y.variances * (n - 1) / n if spread is None else host.put(spread)
        r2 = np.where(y.varies, 1 - rmse**2 / spread, np.nan)
    se = np.full_like(coef, np.nan) if held_out is None else host.put(held_out.coefficient_se)
    if held_out is None and model.path.loadings is None and model.only_coefficients is None:
        spare = n - len(mixture) - 1
        lengths = (
            host.put(model.path.directions)[used] * (mixture / variances[used] ** 0.5)[:, None]
        )
        spread = np.sqrt(train * n / spare / (n - 1)) if spare > 0 else np.nan * train
        se = np.hypot.reduce(lengths, axis=0, initial=0)[:, None] * spread
    if not mixture.any() and model.curve is not None:
        notes += (
            "The model is a constant: no component predicts held-out rows better than the mean.",
        )
    rows, shares, residuals = np.empty(0, int), np.empty(0), np.empty((0, len(targets)))
    if held_out is not None and held_out.worst is not None:
        rows, shares = host.put(held_out.worst, "int64"), host.put(held_out.worst_shares)
        residuals = host.put(held_out.worst_residuals)
    return Summary(
        model=title,
        features=features,
        targets=targets,
        coef=coef.T.copy(),
        coef_se=se.T.copy(),
        coef_dof=held_out.folds - 1 if held_out else n - len(mixture) - 1,
        standardized_coef=coef.T * x.deviation / y.deviation[:, None],
        intercept=y.mean - x.mean @ coef,
        train_rmse=np.sqrt(train),
        cv_rmse=np.nan * train if rmse is None else rmse.copy(),
        cv_r2=r2,
        worst_rows=rows.copy(),
        worst_shares=shares.copy(),
        worst_names=tuple(called(rows, row_names)),
        worst_residuals=residuals.copy(),
        notes=notes,
    )


def _number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.4g}"


def _table(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"  {line}" for line in aligned([heads, *rows]))
