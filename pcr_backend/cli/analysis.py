"""Fit a table, report on it, and write what was asked for."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._data.reading import read_table
from .._data.table import Table as Rows
from .._models.projection import Projection
from .._models.regression.curve import METHODS
from .._models.selection import choose
from .._sources.missing import Imputer, apply, for_fit
from .._spectrum import Spectrum, spectrum
from ..report import Report, retain
from ..rules import DEFAULT, Rule, Variance, resolve
from . import target
from .cells import Numbers
from .columns import listing
from .gather import Gathered
from .options import in_command_terms
from .results import component_names, draw, write_loadings, write_scores
from .summary import Summary, plural
from .table import Table

if TYPE_CHECKING:
    from .._estimators.pcr import PCR


def analyse(options: Namespace, scratch: Path, drafts: dict[str, Path], summary: Summary) -> None:
    choice = _read_choice(options)
    table = Table(options, scratch, None)
    # The gaps of a published matrix are its other triangle.
    gathered = Gathered(table, "impute" if options.n_samples else options.missing or "drop")
    whole = options.target or options.missing == "impute" or getattr(choice, "needs_rows", False)
    values = gathered.rows(scratch / "rows", whole=bool(whole))
    x = unfilled = imputer = regression = None
    if options.n_samples is not None:
        fitted = _of_matrix(values, options)
    elif isinstance(values, Iterator):
        stream = (_named(batch, table, options) for batch in values)
        fitted = spectrum(stream, scale=not options.covariance)
    else:
        _refuse_matrix(values)
        x = _named(values, table, options)
        if options.missing == "impute":
            unfilled = x
            x, imputer = for_fit(x, "impute", None)
        fitted = spectrum(x, scale=not options.covariance)
    summary.add_table(table)
    if options.n_samples is None:
        summary.add_gaps(gathered)

    report, k = _judge(fitted, choice, table.features, summary)
    if options.target is not None:
        assert isinstance(values, np.ndarray)
        fit = target.Fitter(x, unfilled, values[:, -1], gathered.groups, options)
        regression = fit(choice if isinstance(choice, str) else METHODS[0])
        if choice is None or isinstance(choice, str):
            k, summary.fields["rule"] = regression.n_components_, regression.n_components
        target.describe(regression, report, k, table, summary)
    summary.fields["n_components"] = k

    if "plot" in drafts:
        draw(drafts["plot"], report, regression)
    if drafts.keys() - {"plot"}:
        if regression is not None and k != regression.n_components_:
            regression = fit(k or choice)
        # Where a rule keeps nothing, the library falls back on a share of the variance.
        kept = k or (1 if regression is not None else choice or resolve(DEFAULT))
        with fitted._decomposition.backend.guard():
            model = Projection.of(choose(iter([fitted._decomposition]), kept), whiten=False)
        for message in model.warnings:
            summary.note(message)
        _write(drafts, table, model, regression, imputer, options)


def _read_choice(options: Namespace) -> Any:
    """Return a count, a rule, the name of a way to cross-validate, or None for the default."""
    if options.rule in METHODS:
        if options.target is None:
            raise ValueError(f"--rule {options.rule} judges predictions, so it needs --target.")
        return options.rule
    if options.rule is not None:
        return resolve(options.rule)
    share = isinstance(options.components, float)
    return Variance(options.components) if share else options.components


def _named(values: Numbers, table: Table, options: Namespace) -> Rows:
    rows = read_table(values[:, : len(table.features)], device=options.device)
    return replace(rows, output=replace(rows.output, names=tuple(table.features)))


def _refuse_matrix(values: Numbers) -> None:
    """A matrix of correlations, taken for rows of data, gives plausible and wrong eigenvalues."""
    n, p = values.shape
    if n == p > 2 and (np.diagonal(values) > 0).all() and np.allclose(values, values.T):
        raise ValueError(
            "the table is a symmetric matrix, like one of correlations or covariances, and not "
            "rows of data. Say how many rows it was computed from, with --n-samples N."
        )


def _of_matrix(values: Numbers | Iterator[Numbers], options: Namespace) -> Spectrum:
    if not isinstance(values, np.ndarray) or len(values) != values.shape[1]:
        raise ValueError("--n-samples is for a square matrix of correlations or covariances.")
    matrix = read_table(np.where(np.isnan(values), values.T, values), device=options.device)
    return Spectrum.from_covariance(matrix, options.n_samples, scale=not options.covariance)


def _judge(fitted: Spectrum, choice: Any, names: list[str], summary: Summary) -> tuple[Report, int]:
    """Run the rules, add their report to the summary, and return it with the count to keep."""
    report, rule = retain(fitted), choice if isinstance(choice, Rule) else None
    if rule is not None:
        result = rule(fitted)
        skipped = {name: why for name, why in report.skipped.items() if name != rule.name}
        report = Report(fitted, {**report, rule.name: result}, skipped)
        report.recommendation = result
    columns = fitted._decomposition.scaling
    assert columns is not None
    constant = np.array(names)[~columns.backend.to_numpy(columns.varies)].tolist()
    if constant:
        summary.note(f"Constant, and so without weight in any component: {listing(constant)}.")
    summary.say("", in_command_terms(str(report)))
    summary.fields |= {
        "n_samples": fitted.n_samples,
        "matrix": fitted.matrix,
        "eigenvalues": fitted.eigenvalues.tolist(),
        "explained_variance_ratio": fitted.explained_variance_ratio.tolist(),
        "rules": report.counts,
        "skipped_rules": report.skipped,
        "rule": report.recommendation.rule,
    }
    for message in report.warnings:
        summary.note(message)
    if not isinstance(choice, int):
        return report, report.n_components
    fitted._decomposition.check_count(choice)
    share = fitted.explained_variance_ratio[:choice].sum()
    summary.say(f"Kept, as asked: {plural(choice, 'component')}, with {share:.0%} of the variance.")
    summary.fields["rule"] = None
    return report, choice


def _write(
    drafts: dict[str, Path],
    table: Table,
    model: Projection,
    regression: PCR | None,
    imputer: Imputer | None,
    options: Namespace,
) -> None:
    missing = "drop" if imputer is None else "impute"
    if regression is not None:
        regression.missing, regression._state.imputer = missing, imputer
    if "loadings" in drafts:
        write_loadings(drafts["loadings"], table, Spectrum(model.selection.decomposition), model.k)
    if "scores" in drafts:

        def score(values: Numbers) -> Numbers:
            rows = _named(values, table, options)
            scores = apply(model.forward(rows.output.dtype), rows, missing, imputer)
            predicted = [] if regression is None else [regression.predict(rows)]
            return np.column_stack([scores, *predicted])

        names = component_names(model.k) + ["predicted"] * (regression is not None)
        write_scores(drafts["scores"], table, table.batches("Scoring"), names, score)
    if "save" in drafts:
        from .._estimators.pca import PCA
        from .._estimators.saving import save

        pca = PCA(model.k, scale=not options.covariance, missing=missing)._adopt(model, imputer)
        save(pca if regression is None else regression, drafts["save"])
