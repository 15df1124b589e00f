"""--target: regression on the components, and what each rule's count costs in prediction."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..report import Grid, Report
from .options import CV_RULES, Options
from .reading.cells import Cells, Numbers
from .reading.table import InputTable
from .transcript import Transcript
from .wording import plural

if TYPE_CHECKING:
    from .. import PCR

_FIRST_ROWS = 12  # of the curve, besides the counts that a rule picks


def fit(x: Any, y: Numbers, groups: Cells | None, options: Options) -> PCR:
    """Cross-validate the regression for every count."""
    from .. import PCR

    model = PCR(
        options.rule if options.rule in CV_RULES else CV_RULES[0],
        cv=options.cv or 10,
        scale=not options.covariance,
        missing="impute" if options.missing == "impute" else "error",
        device=options.device,
    )
    return model.fit(
        x, y, groups=None if groups is None else np.unique(groups, return_inverse=True)[1]
    )


def describe(model: PCR, report: Report, k: int, table: InputTable, transcript: Transcript) -> None:
    """Add the cross-validated curve to the transcript, with each rule beside its count."""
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
    transcript.say("", f"Regression of {name} on the components, cross-validated with {folds}:", "")
    transcript.say(Grid(rows, ">>>><").text(), "")
    quality = f", with a cross-validated R2 of {r2[k]:.3f}" if k <= last else ""
    reason = f" ({transcript.fields['rule'] or 'as asked'})"
    transcript.say(f"To predict {name}: {plural(k, 'component')}{quality}{reason}.")
    coefficients, intercept = model.coefficients(min(k, len(model.train_r2_) - 1))
    transcript.fields |= {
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
