"""Fit a table, report on it, and write what was asked for."""

from __future__ import annotations

from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .. import Report, retain
from ..rules import Rule, Variance, resolve
from . import target
from .components import Columns, Components, describe_rotation
from .fitting import Fit, fit_table
from .options import CV_RULES, Options, in_command_terms
from .page import write_page
from .reading.cells import Numbers
from .results import draw, write_coefficients, write_features, write_scores
from .transcript import Transcript
from .wording import listing, plural

if TYPE_CHECKING:
    from .. import PCA, PCR, PLS


def analyse(
    options: Options, scratch: Path, drafts: dict[str, Path], transcript: Transcript
) -> None:
    choice = _read_choice(options)
    whole = options.target or options.missing == "impute" or getattr(choice, "needs_rows", False)
    fit = fit_table(options, scratch, whole=bool(whole))
    transcript.add_table(fit.table)
    if options.n_samples is None:
        transcript.add_gaps(fit.gathered)
    transcript.add_flagged(fit.flagged)

    rule = choice if isinstance(choice, Rule) else None
    report = retain(fit.spectrum, recommend=rule, row_names=fit.gathered.numbers)
    k, regression = _record(report, choice, fit.table.features, transcript), None
    if options.target is None:
        _describe(report, choice, transcript)
    else:
        asked = None if choice is None else k or _instead_of_none(report, transcript)
        regression = target.regress(fit, options, asked)
        k = regression.n_components_
        if choice is None:
            transcript.fields |= {"rule": regression.n_components, "confidence": None}
        summary = target.describe(regression, report, fit, options, transcript)
        if "coefficients" in drafts:
            write_coefficients(drafts["coefficients"], summary)
        regression.set_params(missing=fit.table.gap_policy)
    transcript.fields["n_components"] = k

    if "plot" in drafts:
        draw(drafts["plot"], report, regression)
    if options.rotate or drafts.keys() - {"plot", "coefficients"}:
        # The files need at least one component.
        k = k or (1 if regression is not None else _instead_of_none(report, transcript))
        _write(drafts, fit, report, k, regression, options, transcript)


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


def _record(
    report: Report, choice: int | Rule | None, names: list[str], transcript: Transcript
) -> int:
    """Add the report's figures to the transcript's fields, and return the count to keep."""
    fitted = report.spectrum
    constant = np.array(names)[fitted.constant_features].tolist()
    if constant:
        transcript.note(f"Constant, and so without weight in any component: {listing(constant)}.")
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
    if not isinstance(choice, int):
        return report.n_components and report.recommendation.n_kept
    fitted.variance_kept(choice)  # which refuses more than there are
    transcript.fields["rule"] = None
    return choice


def _describe(report: Report, choice: int | Rule | None, transcript: Transcript) -> None:
    text = in_command_terms(str(report))
    transcript.answer(" ".join(text.partition("\n\n")[0].split()), text)
    for message in (*report.warnings, *report.caveats):
        transcript.note(message)
    if isinstance(choice, int):
        share = report.spectrum.variance_kept(choice)
        transcript.answer(
            f"Kept, as asked: {plural(choice, 'component')}, with {share:.0%} of the variance."
        )


def _instead_of_none(report: Report, transcript: Transcript) -> int:
    """Return the count that the files hold where the rule keeps no component, as `PCA` does."""
    transcript.note(
        f"The rule {report.recommendation.rule!r} keeps no component, so 95% of the variance is "
        "kept instead: columns that share nothing may all matter downstream."
    )
    return report.recommendation.n_kept


def _write(
    drafts: dict[str, Path],
    fit: Fit,
    report: Report,
    k: int,
    regression: PCR | PLS | None,
    options: Options,
    transcript: Transcript,
) -> None:
    table, rotation = fit.table, options.rotate and fit.spectrum.rotate(k, options.rotate)
    if rotation:
        describe_rotation(rotation, table.features, transcript)
    if options.pls and regression is not None:
        components = Components.of_pls(fit, copy(regression).set_n_components(k))
    else:
        components = Components.principal(fit, k, rotation, options)
    if "loadings" in drafts:
        write_features(drafts["loadings"], table.features, components.loadings)

    def columns(values: Numbers) -> Columns:
        predicted = {"predicted": regression.predict(table.named(values))} if regression else {}
        return components.scores(values) | predicted

    if "scores" in drafts:
        write_scores(drafts["scores"], table, table.batches("Scoring"), columns)
    if not drafts.keys() & {"save", "html"}:
        return
    model = regression or (None if options.n_samples else _as_model(fit, k, options))
    if "html" in drafts:
        write_page(drafts["html"], fit, report, model, components, options, transcript)
    if "save" in drafts and model is not None:
        from .. import save

        save(model.set_params(device=None), drafts["save"])


def _as_model(fit: Fit, k: int, options: Options) -> PCA:
    """Fit the rows again, since a spectrum keeps none on which to measure the model's limits."""
    from .. import PCA

    table = fit.table
    if options.missing == "impute":  # a new fit would fill the gaps from only k components
        return PCA.from_spectrum(fit.spectrum, k, missing="impute")
    batches = (table.named(batch.values) for batch in table.batches("Measuring"))
    model = PCA(k, scale=not options.covariance, missing="drop", device=options.device)
    return model.fit(batches if fit.values is None else table.named(fit.values))
