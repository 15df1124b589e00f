"""--target: regression on the components, and what each rule's count costs in prediction."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._models.regression.curve import METHODS
from ..report import Report
from ..report.text import Grid
from .cells import Cells, Numbers
from .summary import Summary, plural
from .table import Table

if TYPE_CHECKING:
    from .._estimators.pcr import PCR

_FIRST_ROWS = 12  # of the curve, besides the counts that a rule picks


@dataclass(frozen=True)
class Fitter:
    """Fits one table's regression for any ``n_components``."""

    x: Any  # with its gaps filled
    unfilled: Any  # the same rows before that, or None if nothing was to be filled
    y: Numbers
    groups: Cells | None
    options: Namespace

    def __call__(self, n_components: Any) -> PCR:
        from .._estimators.pcr import PCR

        model = PCR(n_components, cv=self.options.cv or 10, scale=not self.options.covariance)
        x = self.x
        if self.unfilled is not None and n_components in METHODS:
            x = self.unfilled  # so that held-out rows take no part in the fill
            model.set_params(missing="impute")
        groups = None if self.groups is None else np.unique(self.groups, return_inverse=True)[1]
        return model.fit(x, self.y, groups=groups)


def describe(model: PCR, report: Report, k: int, table: Table, summary: Summary) -> None:
    """Add the cross-validated curve to the summary, with each rule beside its count."""
    name, rmse, r2 = table.target, model.cv_rmse_, model.cv_r2_
    counts, last = model.cv_choices_ | report.counts, len(rmse) - 1
    rows = [["components", "RMSE", "std. error", "R2", "kept by"]]
    for count in sorted({*range(min(_FIRST_ROWS, last) + 1), *counts.values(), k}):
        figures = ["-"] * 3
        if count <= last:  # a fold, with fewer rows, may have a lower rank than the table
            figures = [f"{rmse[count]:.5g}", f"{model.cv_rmse_se_[count]:.2g}", f"{r2[count]:.4f}"]
        rows.append([str(count), *figures, ", ".join(n for n in counts if counts[n] == count)])

    if table.columns.groups is None:
        n_folds = min(model.cv, model.n_samples_) if model.cv != "loo" else None
        folds = f"{n_folds} folds of consecutive rows" if n_folds else "one row left out at a time"
    else:
        groups = f"groups by {table.head.names[table.columns.groups]}"
        folds = (
            f"{groups} left out in turn" if model.cv == "loo" else f"{model.cv} folds of {groups}"
        )
    summary.say("", f"Regression of {name} on the components, cross-validated with {folds}:", "")
    summary.say(Grid(rows, ">>>><").text(), "")
    quality = f", with a cross-validated R2 of {r2[k]:.3f}" if k <= last else ""
    reason = f" ({summary.fields['rule'] or 'as asked'})"
    summary.say(f"To predict {name}: {plural(k, 'component')}{quality}{reason}.")
    coefficients, intercept = model.coefficients(min(k, len(model.train_r2_) - 1))
    summary.fields |= {
        "rules": counts,
        "target": name,
        "cv_rmse": rmse.tolist(),
        "cv_rmse_se": model.cv_rmse_se_.tolist(),
        "cv_r2": r2.tolist(),
        "cv_r2_by_rule": {
            n: float(r2[count]) if count <= last else None for n, count in counts.items()
        },
        "coefficients": coefficients.tolist(),
        "intercept": float(intercept),
    }
