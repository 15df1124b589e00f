"""--html: a run as one page that needs no other file, no network and no script."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator
from html import escape
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import Report, __version__
from ..report import Grid
from .components import Components, left_out, loadings_grid
from .fitting import Fit
from .options import Options
from .reading.indicators import are_few, levels_in
from .results import pyplot
from .screening.rows import DESCRIPTIONS
from .transcript import Transcript
from .wording import figure, listing

if TYPE_CHECKING:
    from .. import PCA, PCR, PLS

_MOST_DRAWN = 12  # components whose loadings are drawn
_MOST_OUTSIDE = 20
_LEVEL = 0.99  # of the limits, since a page should point at few rows
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd }
.answer { font-size: 1.15rem; background: #eef5fa; border-left: 4px solid #0072b2;
  padding: .8rem 1rem }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(26rem, 100%), 1fr));
  gap: 1rem }
figure { margin: 0; break-inside: avoid } img { max-width: 100% }
figcaption, footer { color: #555; font-size: .9rem } footer { margin-top: 2rem }
section { overflow-x: auto; overflow-wrap: normal }
table { border-collapse: collapse; font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; border-bottom: 1px solid #e6e6e6; vertical-align: top }
"""


def write_page(
    path: Path,
    fit: Fit,
    report: Report,
    model: PCA | PCR | PLS | None,
    components: Components,
    options: Options,
    transcript: Transcript,
) -> None:
    """`model` is None for a matrix of correlations, which has no rows to show."""
    name = "standard input" if options.table == "-" else Path(options.table).name
    title = f"{'Principal components' if options.target is None else 'A regression'} of {name}"
    plots = "".join(_figure(*each) for each in _plots(fit, report, model, options))
    loadings = {
        head.partition("_")[0]: column
        for head, column in components.loadings.items()
        if "_" in head
    }
    what = "Loadings" if options.pls else "Correlations of the columns with the components"
    what += left_out(np.column_stack(list(loadings.values())))
    tables = [*transcript.tables, (what, loadings_grid(loadings, fit.table.features))]
    remarks = "".join(f"<li>{escape(line)}</li>" for line in transcript.remarks)
    sections = [(head, grid.html()) for head, grid in (*_rows(fit, model), *tables)]
    if options.target is None:
        sections.append(("Every rule", report._repr_html_()))
    path.write_text(
        '<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head><body>"
        f'<h1>{escape(title)}</h1><p class="answer">{escape(transcript.headline)}</p>'
        f'<ul>{remarks}</ul><h2>Plots</h2><div class="plots">{plots}</div>'
        + "".join(f"<h2>{escape(head)}</h2><section>{body}</section>" for head, body in sections)
        + f"<footer>Made by pcr {__version__}. Rows are numbered as in the file.</footer>"
        "</body></html>",
        encoding="utf-8",
        errors="replace",
    )


def _plots(
    fit: Fit, report: Report, model: PCA | PCR | PLS | None, options: Options
) -> Iterator[tuple[Any, str]]:
    """Yield each plot's axes and its caption."""
    pyplot()
    k = report.n_components if model is None else model.n_components_
    if options.target is None:
        yield report.plot(), "The eigenvalues, and how many components each rule keeps."
    else:
        assert fit.values is not None and model is not None
        regressor: Any = model
        yield regressor.plot(), "The cross-validated error for each number of components."
        if hasattr(model, "cv_predictions_"):
            held_out = regressor.plot(
                kind="predictions", y=fit.values[:, -1], row_names=fit.gathered.numbers
            )
            yield held_out, "Each row, predicted by a model that had not seen it."
        yield regressor.plot(kind="coefficients"), "How much each column moves the prediction."
    if k and not options.pls:
        yield (
            report.plot("loadings", n_components=min(k, _MOST_DRAWN)),
            "What makes up each component.",
        )
    elif k and model is not None:
        yield model.plot(kind="loadings"), "What makes up each component."
    if model is None or not k:
        return
    rows, table = fit.sample, fit.table
    x = table.named(rows.values)
    some = "" if fit.is_all_sampled else " Only the first rows and the farthest are drawn."
    labels = table.text(rows, table.columns.labels).T
    groups = next((each for each in labels if are_few(levels_in(each), len(each))), None)
    kind: Any = "biplot" if k > 1 else "scores"
    yield model.plot(kind=kind, X=x, groups=groups), f"The rows in the first components.{some}"
    distances = model.diagnose(x, level=_LEVEL).plot(row_names=rows.rows)
    yield distances, f"{_LEVEL:.0%} of ordinary rows stay under each limit.{some}"


def _figure(ax: Any, caption: str) -> str:
    picture, whole = BytesIO(), ax.get_figure(root=True)
    whole.savefig(picture, format="png", dpi=130)
    pyplot().close(whole)
    source = f"data:image/png;base64,{b64encode(picture.getvalue()).decode()}"
    return (
        f'<figure><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
    )


def _rows(fit: Fit, model: PCA | PCR | PLS | None) -> Iterator[tuple[str, Grid]]:
    """Yield the tables of the rows that were left out or stand out."""
    kinds: dict[tuple[str, str], list[object]] = {}
    for row in fit.flagged:
        fate = "left out" if row.left_out else "kept"
        kinds.setdefault((fate, DESCRIPTIONS[row.kind]), []).append(row)
    if rows := [[*kind, listing(each, 100)] for kind, each in kinds.items()]:
        yield "Flagged rows", Grid([["", "what they are", "rows"], *rows], "<<<")
    if model is None:
        return
    table, sample = fit.table, fit.sample
    found = model.diagnose(table.named(sample.values), level=_LEVEL, contributions=True)
    assert found.t2_contributions is not None and found.q_contributions is not None
    along, off = (
        x / (limit + 1e-300) for x, limit in ((found.t2, found.t2_limit), (found.q, found.q_limit))
    )
    worst = np.argsort(-np.where(found.outside, np.maximum(along, off), 0), kind="stable")
    labels, rows = table.text(sample, table.columns.labels[:2]), []
    for j in worst[: min(int(found.outside.sum()), _MOST_OUTSIDE)]:
        parts = found.t2_contributions if along[j] > off[j] else found.q_contributions
        numbers = figure(found.t2[j]), figure(found.q[j])
        rows.append(
            [
                str(sample.rows[j]),
                " ".join(labels[j])[:60],
                *numbers,
                table.features[parts[j].argmax()],
            ]
        )
    if rows:
        limits = f"T² (limit {figure(found.t2_limit)})", f"Q (limit {figure(found.q_limit)})"
        title = (
            f"Rows outside the model, the farthest first ({len(rows)} of {found.outside.sum():,})"
        )
        yield title, Grid([["row", "", *limits, "mostly by"], *rows], "><>><")
