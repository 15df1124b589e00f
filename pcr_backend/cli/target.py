"""--target: regression on the components, and what each rule's count costs in prediction."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ..report import Grid, Report
from .fitting import Fit
from .options import CV_RULES, Options
from .transcript import Transcript
from .wording import figure, plural

if TYPE_CHECKING:
    from .. import PCR, PLS, Summary

_FIRST_ROWS = 12  # of the curve, besides the counts that a rule picks
_ALL_LISTED, _SOME_LISTED = 30, 15  # up to the first many coefficients are shown; else the second
_SCHEMES = {
    "forward": "each run of rows predicted from those before it",
    "shuffle": "10 shuffled folds",
}


def regress(fit: Fit, options: Options, k: int | None) -> PCR | PLS:
    """Cross-validate the regression for every count, and keep k, or else the one that wins."""
    from .. import PCR, PLS

    assert fit.values is not None
    if not np.ptp(fit.values[:, -1]):
        raise ValueError(
            f"--target {fit.table.target!r} is {figure(fit.values[0, -1])} in every complete row, "
            "so there is nothing to predict. Pick another column."
        )
    model = (PLS if options.pls else PCR)(
        options.rule if options.rule in CV_RULES else CV_RULES[0],
        cv=options.cv or 10,
        scale=not options.covariance,
        missing="impute" if options.missing == "impute" else "error",
        device=options.device,
    )
    labels = fit.gathered.groups
    groups = None if labels is None else np.unique(labels, return_inverse=True)[1]
    with warnings.catch_warnings(record=True) as caught:
        model.fit(
            fit.table.named(fit.values),
            pl.Series(fit.table.target, fit.values[:, -1]),
            groups=groups,
        )
    # The summary says some of this again, with the file's row numbers.
    for message in {str(each.message) for each in caught} - set(model.summary().notes):
        warnings.warn(message, stacklevel=1)
    return model.set_n_components(k) if k else model


def describe(
    model: PCR | PLS, report: Report, fit: Fit, options: Options, transcript: Transcript
) -> Summary:
    """Add the recommendation, the curve with each rule beside its count, and the coefficients."""
    name, rmse, r2, k = fit.table.target, model.cv_rmse_, model.cv_r2_, model.n_components_
    counts, last = model.cv_choices_ | ({} if options.pls else report.counts), len(rmse) - 1
    summary, rule = model.summary(row_names=fit.gathered.numbers), transcript.fields["rule"]
    kept = plural(k, "PLS component" if options.pls else "component")
    kept = f"an average over the counts, of about {kept}" if rule == "average" else kept
    quality = ""
    if not np.isnan(summary.cv_rmse[0]):
        error = f"an RMSE of {figure(summary.cv_rmse[0])}"
        quality = f", with a cross-validated R2 of {summary.cv_r2[0]:.3f} and {error}"
    transcript.answer(f"To predict {name}: {kept}{quality} ({rule or 'as asked'}).")
    for message in summary.notes:
        transcript.note(message)

    rows = [["components", "RMSE", "std. error", "R2", "kept by"]]
    for count in sorted({*range(min(_FIRST_ROWS, last) + 1), *counts.values(), k}):
        figures = ["-"] * 3
        if count <= last:  # a fold, with fewer rows, may have a lower rank than the table
            figures = [f"{rmse[count]:.5g}", f"{model.cv_rmse_se_[count]:.2g}", f"{r2[count]:.4f}"]
        rows.append([str(count), *figures, ", ".join(n for n in counts if counts[n] == count)])
    title = f"The error on {model.n_samples_:,} rows, cross-validated with {_folds(model, fit)}"
    transcript.table(title, Grid(rows, ">>>><"))
    _describe_coefficients(summary, transcript)
    assert fit.gathered.numbers is not None
    worst = zip(
        fit.gathered.numbers[summary.worst_rows],
        summary.worst_shares,
        summary.worst_residuals[:, 0],
        strict=True,
    )
    transcript.fields |= {
        "rules": counts,
        "target": name,
        "method": type(model).__name__,
        "cv_rmse": rmse.tolist(),
        "cv_rmse_se": model.cv_rmse_se_.tolist(),
        "cv_r2": r2.tolist(),
        "cv_r2_by_rule": {
            n: float(r2[count]) if count <= last else None for n, count in counts.items()
        },
        "coefficients": summary.coef[0].tolist(),
        "coefficient_se": [None if np.isnan(se) else se for se in summary.coef_se[0].tolist()],
        "intercept": float(summary.intercept[0]),
        "worst_rows": [
            {"row": int(a), "share": float(b), "residual": float(c)} for a, b, c in worst
        ],
    }
    if rows := [
        [str(x["row"]), f"{x['share']:.1%}", figure(x["residual"])]
        for x in transcript.fields["worst_rows"]
    ]:
        transcript.table(
            "The largest held-out errors", Grid([["row", "share", "residual"], *rows], ">>>")
        )
    return summary


def _folds(model: PCR | PLS, fit: Fit) -> str:
    column = fit.table.columns.groups
    units = "rows" if column is None else f"groups by {fit.table.head.names[column]}"
    if model.cv in _SCHEMES:
        return _SCHEMES[model.cv] + ("" if column is None else f", in whole {units}")
    if model.cv == "loo":
        return "one row left out at a time" if column is None else f"{units} left out in turn"
    return f"{min(model.cv, model.n_samples_)} folds of {'consecutive ' * (column is None)}{units}"


def _describe_coefficients(summary: Summary, transcript: Transcript) -> None:
    coef, se, standard = summary.coef[0], summary.coef_se[0], summary.standardized_coef[0]
    shown = np.argsort(-np.abs(standard), kind="stable")
    shown = shown[: _SOME_LISTED if len(coef) > _ALL_LISTED else None]
    rows = [["", "coefficient", "std. error", "standardized"]]
    rows += [
        [summary.features[j], figure(coef[j]), figure(se[j]), f"{standard[j]:z.3f}"] for j in shown
    ]
    rows.append(["(intercept)", figure(summary.intercept[0]), "", ""])
    some = "" if len(shown) == len(coef) else f" ({len(shown)} of {len(coef):,})"
    transcript.table(f"Coefficients, the strongest first{some}", Grid(rows, "<>>>"))
