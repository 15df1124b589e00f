"""Fit a table, report on it, and write what was asked for."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from .. import Report, Spectrum, retain, spectrum, with_names
from ..rules import Rule, Variance, resolve
from . import target
from .cells import Numbers
from .columns import listing
from .gather import Gathered
from .options import CV_RULES, Options, in_command_terms
from .results import component_names, draw, write_loadings, write_scores
from .table import InputTable
from .transcript import Transcript, plural

if TYPE_CHECKING:
    from .. import PCR


def analyse(
    options: Options, scratch: Path, drafts: dict[str, Path], transcript: Transcript
) -> None:
    choice = _read_choice(options)
    table = InputTable(options, scratch, None)
    # The gaps of a published matrix are its other triangle.
    gathered = Gathered(table, "impute" if options.n_samples else options.missing or "drop")
    whole = options.target or options.missing == "impute" or getattr(choice, "needs_rows", False)
    values = gathered.rows(scratch / "rows", whole=bool(whole))
    fitted = _spectrum_of(values, table, options)
    transcript.add_table(table)
    if options.n_samples is None:
        transcript.add_gaps(gathered)

    rule = choice if isinstance(choice, Rule) else None
    report = retain(fitted, recommend=rule, row_names=gathered.numbers)
    k = _describe(report, choice, table.features, transcript)
    regression = None
    if options.target is not None:
        assert isinstance(values, np.ndarray)
        regression = target.fit(_features(values, table), values[:, -1], gathered.groups, options)
        if choice is None:
            k, transcript.fields["rule"] = regression.n_components_, regression.n_components
        target.describe(regression, report, k, table, transcript)
    transcript.fields["n_components"] = k

    if "plot" in drafts:
        draw(drafts["plot"], report, regression)
    if drafts.keys() - {"plot"}:
        if regression is not None and k != regression.n_components_:
            regression.set_n_components(k or _instead_of_none(report, transcript))
        if k == 0:  # the files need at least one component
            k = 1 if regression is not None else _instead_of_none(report, transcript)
        _write(drafts, table, fitted, k, regression, options)


def _read_choice(options: Options) -> int | Rule | None:
    """Return a count or a rule. None leaves it to cross-validation, or else to the default rule."""
    if options.rule in CV_RULES:
        if options.target is None:
            raise ValueError(f"--rule {options.rule} judges predictions, so it needs --target.")
        return None
    if options.rule is not None:
        return resolve(options.rule)
    count = options.components
    return Variance(count) if isinstance(count, float) else count


def _features(values: Numbers, table: InputTable) -> object:
    """The columns that are analysed, without the target."""
    return with_names(values[:, : len(table.features)], table.features)


def _spectrum_of(
    values: Numbers | Iterator[Numbers], table: InputTable, options: Options
) -> Spectrum:
    scale, device = not options.covariance, options.device
    if options.n_samples is not None:
        if not isinstance(values, np.ndarray) or len(values) != values.shape[1]:
            raise ValueError("--n-samples is for a square matrix of correlations or covariances.")
        matrix = np.where(np.isnan(values), values.T, values)
        return Spectrum.from_covariance(matrix, options.n_samples, scale=scale, device=device)
    if isinstance(values, Iterator):
        return spectrum((_features(batch, table) for batch in values), scale=scale, device=device)
    _refuse_matrix(values)
    # Unless they are to be filled, rows with gaps were dropped as they were read.
    missing: Literal["impute", "error"] = "impute" if options.missing == "impute" else "error"
    return spectrum(_features(values, table), scale=scale, missing=missing, device=device)


def _refuse_matrix(values: Numbers) -> None:
    """A matrix of correlations, taken for rows of data, gives plausible and wrong eigenvalues."""
    n, p = values.shape
    if n == p > 2 and (np.diagonal(values) > 0).all() and np.allclose(values, values.T):
        raise ValueError(
            "the table is a symmetric matrix, like one of correlations or covariances, and not "
            "rows of data. Say how many rows it was computed from, with --n-samples N."
        )


def _describe(
    report: Report, choice: int | Rule | None, names: list[str], transcript: Transcript
) -> int:
    """Add the report to the transcript, and return the count to keep."""
    fitted = report.spectrum
    constant = np.array(names)[fitted.constant_features].tolist()
    if constant:
        transcript.note(f"Constant, and so without weight in any component: {listing(constant)}.")
    transcript.say("", in_command_terms(str(report)))
    transcript.fields |= {
        "n_samples": fitted.n_samples,
        "matrix": fitted.matrix,
        "eigenvalues": fitted.eigenvalues.tolist(),
        "explained_variance_ratio": fitted.explained_variance_ratio.tolist(),
        "rules": report.counts,
        "skipped_rules": report.skipped,
        "rule": report.recommendation.rule,
        "confidence": report.recommendation.confidence,
    }
    for message in (*report.warnings, *report.caveats):
        transcript.note(message)
    if not isinstance(choice, int):
        return report.n_components and report.recommendation.n_kept
    share = fitted.variance_kept(choice)
    transcript.say(
        f"Kept, as asked: {plural(choice, 'component')}, with {share:.0%} of the variance."
    )
    transcript.fields["rule"] = None
    return choice


def _instead_of_none(report: Report, transcript: Transcript) -> int:
    """Return the count that the files hold where the rule keeps no component, as `PCA` does."""
    transcript.note(
        f"The rule {report.recommendation.rule!r} keeps no component, so 95% of the variance is "
        "kept instead: columns that share nothing may all matter downstream."
    )
    return report.recommendation.n_kept


def _write(
    drafts: dict[str, Path],
    table: InputTable,
    fitted: Spectrum,
    k: int,
    regression: PCR | None,
    options: Options,
) -> None:
    missing: Literal["impute", "drop"] = "impute" if options.missing == "impute" else "drop"
    if regression is not None:
        regression.set_params(missing=missing)
    if "loadings" in drafts:
        write_loadings(drafts["loadings"], table, fitted, k)
    if "scores" in drafts:

        def score(values: Numbers) -> Numbers:
            rows = _features(values, table)
            scores = fitted.scores(rows, k, missing=missing, device=options.device)
            predicted = [] if regression is None else [regression.predict(rows)]
            return np.column_stack([scores, *predicted])

        names = component_names(k) + ([] if regression is None else ["predicted"])
        write_scores(drafts["scores"], table, table.batches("Scoring"), names, score)
    if "save" in drafts:
        from .. import PCA, save

        model = PCA.from_spectrum(fitted, k, missing=missing) if regression is None else regression
        save(model.set_params(device=None), drafts["save"])
