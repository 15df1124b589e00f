"""--model: a saved model's scores or predictions, and whether each row is inside it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from .components import Columns, numbered, with_rotated
from .gather import Gathered
from .options import Options
from .reading.cells import Numbers
from .reading.formats import open_reader
from .reading.table import InputTable
from .results import write_scores
from .transcript import Transcript
from .wording import figure, plural

if TYPE_CHECKING:
    from .. import PCA, PCR, PLS


@dataclass
class _Tally:
    """What the written rows add up to."""

    n_outside: int = 0
    n_held: int | None = None  # rows whose target is in its interval, if there are intervals
    measured: list[Numbers] = field(default_factory=list)
    residuals: list[Numbers] = field(default_factory=list)

    def add(self, columns: Columns, y: Numbers | None) -> Columns:
        self.n_outside += int(np.nansum(columns.get("outside", 0)))
        if y is None:
            return columns
        residuals = y - columns["predicted"]
        known = ~np.isnan(residuals)
        self.measured.append(y[known])
        self.residuals.append(residuals[known])
        if "lower" in columns:
            held = (columns["lower"] <= y) & (y <= columns["upper"])
            self.n_held = (self.n_held or 0) + int(held.sum())
        return columns | {"measured": y, "residual": residuals}


def apply_model(
    options: Options, scratch: Path, drafts: dict[str, Path], transcript: Transcript
) -> None:
    from .. import PCA, load

    assert options.model is not None
    model = load(options.model)
    can_fill = model.missing == "impute"
    if options.missing == "impute" and not can_fill:
        raise ValueError("the model cannot impute. Fit and save it with --missing impute.")
    missing = options.missing or ("impute" if can_fill else "drop")
    model.set_params(missing=missing, device=options.device).set_output(transform="default")
    is_pca = isinstance(model, PCA)
    if options.target and (is_pca or np.size(model.intercept_) > 1):
        raise ValueError("--target needs a model that predicts one target.")
    if options.rotate and not is_pca:
        raise ValueError("--rotate needs a model that was saved without --target.")
    rotation = model.rotate(options.rotate) if options.rotate and isinstance(model, PCA) else None
    table, tally = _open(model, replace(options, missing=missing), scratch), _Tally()
    p, level = len(table.features), options.level

    def columns(values: Numbers) -> Columns:
        x, y = values[:, :p], values[:, p] if table.target else None
        if isinstance(model, PCA):
            return tally.add(
                with_rotated(model.transform(x), rotation) | _judged(model, x, level), y
            )
        return tally.add(_predicted(model, x, level), y)

    gathered = Gathered(table, missing)
    write_scores(drafts["scores"], table, gathered.counting(table.batches("Scoring")), columns)
    transcript.add_table(table)
    transcript.add_gaps(gathered, "Left blank")
    transcript.fields |= {"n_samples": gathered.n_kept, "n_components": model.n_components_}
    transcript.say(
        f"Applied {options.model} ({plural(model.n_components_, 'component')}) "
        f"to {plural(gathered.n_kept, 'row')}."
    )
    if hasattr(model, "components_"):
        transcript.fields |= {"level": level, "n_outside": tally.n_outside}
        transcript.say(
            f"Outside the model: {plural(tally.n_outside, 'row')}. At the level {level:g}, up to "
            f"{min(200 * (1 - level), 100):.3g}% of ordinary rows are."
        )
    _describe_error(tally, table.target, transcript)


def _open(model: PCA | PCR | PLS, options: Options, scratch: Path) -> InputTable:
    """Read the model's columns, and its target too if the table has a column of that name."""
    known = getattr(model, "feature_names_in_", None)
    source, features = open_reader(options, scratch), None if known is None else list(known)
    table = InputTable(source, options, features)
    targets = model.summary().targets if hasattr(model, "summary") and features else ()
    spare = [table.head.names[j] for j, why in table.columns.aside.items() if why == "excluded"]
    if options.target is None and len(targets) == 1 and targets[0] in spare:
        return InputTable(source, replace(options, target=targets[0]), features)
    return table


def _predicted(model: PCR | PLS, x: Numbers, level: float) -> Columns:
    several = np.size(model.intercept_) > 1

    def named(name: str, values: Numbers) -> Columns:
        return numbered(name + "{}" * several, values.reshape(len(x), -1))

    columns = named("predicted", model.predict(x))
    if not hasattr(model, "components_"):  # a compact model keeps only its coefficients
        return columns
    with suppress(ValueError):  # a model that fits its rows exactly has no interval
        low, high = model.predict_interval(x, level)
        columns |= named("lower", low) | named("upper", high)
    return columns | _judged(model, x, level)


def _judged(model: PCA | PCR | PLS, x: Numbers, level: float) -> Columns:
    found = model.diagnose(x, level=level)
    return {
        "t2": found.t2,
        "q": found.q,
        "outside": np.where(np.isnan(found.q), np.nan, found.outside),
    }


def _describe_error(tally: _Tally, name: str | None, transcript: Transcript) -> None:
    y, residuals = (np.concat([np.empty(0), *each]) for each in (tally.measured, tally.residuals))
    if not len(y):
        return
    rmse, bias = float(np.sqrt(np.mean(residuals**2))), float(residuals.mean())
    r2 = 1 - rmse**2 / float(y.var()) if np.ptp(y) else None
    held = None if tally.n_held is None else tally.n_held / len(y)
    transcript.fields |= {"target": name, "n_measured": len(y), "rmse": rmse, "r2": r2}
    transcript.fields |= {"mean_residual": bias, "interval_coverage": held}
    transcript.say(
        f"Against the measured {name} of {plural(len(y), 'row')}: RMSE {figure(rmse)}, "
        f"{'' if r2 is None else f'R2 {r2:.3f}, '}mean residual {figure(bias)}."
        + ("" if held is None else f" The intervals hold {held:.0%} of them.")
    )
