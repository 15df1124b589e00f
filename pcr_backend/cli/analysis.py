"""Fit a table, report on it, and write what was asked for."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import Report, Spectrum, retain
from ..rules import Rule, Variance, resolve
from . import target
from .fitting import fit_table
from .options import CV_RULES, Options, in_command_terms
from .reading.cells import Numbers
from .reading.table import InputTable
from .results import component_names, draw, write_loadings, write_scores
from .transcript import Transcript
from .wording import listing, plural

if TYPE_CHECKING:
    from .. import PCR


def analyse(
    options: Options, scratch: Path, drafts: dict[str, Path], transcript: Transcript
) -> None:
    choice = _read_choice(options)
    whole = options.target or options.missing == "impute" or getattr(choice, "needs_rows", False)
    fit = fit_table(options, scratch, whole=bool(whole))
    table, gathered, values, fitted = fit.table, fit.gathered, fit.values, fit.spectrum
    transcript.add_table(table)
    if options.n_samples is None:
        transcript.add_gaps(gathered)
    transcript.add_flagged(fit.flagged)

    rule = choice if isinstance(choice, Rule) else None
    report = retain(fitted, recommend=rule, row_names=gathered.numbers)
    k = _describe(report, choice, table.features, transcript)
    regression = None
    if options.target is not None:
        assert values is not None
        regression = target.fit(table.named(values), values[:, -1], gathered.groups, options)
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
    missing = table.gap_policy
    if regression is not None:
        regression.set_params(missing=missing)
    if "loadings" in drafts:
        write_loadings(drafts["loadings"], table, fitted, k)
    if "scores" in drafts:

        def score(values: Numbers) -> Numbers:
            rows = table.named(values)
            scores = fitted.scores(rows, k, missing=missing, device=options.device)
            predicted = [] if regression is None else [regression.predict(rows)]
            return np.column_stack([scores, *predicted])

        names = component_names(k) + ([] if regression is None else ["predicted"])
        write_scores(drafts["scores"], table, table.batches("Scoring"), names, score)
    if "save" in drafts:
        from .. import PCA, save

        model = PCA.from_spectrum(fitted, k, missing=missing) if regression is None else regression
        save(model.set_params(device=None), drafts["save"])
