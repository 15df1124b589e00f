"""The files that a run can write: plots, loadings and scores, from a fit or a saved model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from .. import Report, Spectrum
from .gather import Gathered
from .options import Options
from .outputs import frame, write_table
from .reading.cells import Numbers
from .reading.formats import open_reader
from .reading.table import Batch, InputTable
from .transcript import Transcript
from .wording import plural

if TYPE_CHECKING:
    from .. import PCR


def component_names(k: int) -> list[str]:
    return [f"PC{index}" for index in range(1, k + 1)]


def draw(path: Path, report: Report, regression: PCR | None) -> None:
    """Save the scree plot, with the cross-validated curve beside it if there is one."""
    import matplotlib

    matplotlib.use("agg")
    from matplotlib import pyplot

    if regression is None:
        figure = report.plot().get_figure(root=True)
    else:
        figure, (left, right) = pyplot.subplots(1, 2, figsize=(12, 7), layout="tight")
        report.plot(ax=left)
        regression.plot(right)
    assert figure is not None
    # Journals refuse the Type 3 fonts that matplotlib embeds by default.
    with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
        figure.savefig(path, dpi=300)
    pyplot.close(figure)


def write_loadings(path: Path, table: InputTable, spectrum: Spectrum, k: int) -> None:
    """Write each column's weight in each component, and then its correlation with each."""
    names = component_names(k)
    numbers = np.hstack([spectrum.loadings(k), spectrum.loadings(k, kind="correlations")])
    features = np.array(table.features, dtype=object)[:, None]
    names += [f"{name}_correlation" for name in names]
    write_table(path, [frame(["feature"], features, names, numbers)])


def write_scores(
    path: Path,
    table: InputTable,
    batches: Iterable[Batch],
    names: list[str],
    score: Callable[[Numbers], Numbers],
) -> None:
    """Write a line for every row of data, left blank where the row cannot be scored."""
    labels = table.columns.labels

    def frames() -> Iterator[pl.DataFrame]:
        for batch in batches:
            empty = np.all(np.isnan(batch.values[:, : len(table.features)]), axis=1)
            scores = np.where(empty[:, None], np.nan, score(batch.values))
            text = table.text(batch, labels)
            part = frame([table.head.names[index] for index in labels], text, names, scores)
            yield part if labels else part.insert_column(0, pl.Series("row", batch.rows))

    write_table(path, frames())


def apply_model(
    options: Options, scratch: Path, drafts: dict[str, Path], transcript: Transcript
) -> None:
    """Write the scores, or the predictions, that a saved model gives a table's rows."""
    from .. import PCA, load

    assert options.model is not None
    model = load(options.model)
    can_fill = model.missing == "impute"
    if options.missing == "impute" and not can_fill:
        raise ValueError("the model cannot fill gaps. Fit and save it with --missing impute.")
    missing = options.missing or ("impute" if can_fill else "drop")
    model.set_params(missing=missing, device=options.device)
    known = getattr(model, "feature_names_in_", None)
    table = InputTable(
        open_reader(options, scratch), options, None if known is None else list(known)
    )
    if isinstance(model, PCA):
        score = model.set_output(transform="default").transform
        names = component_names(model.n_components_)
    else:
        score, n_targets = model.predict, np.size(model.intercept_)
        names = ["predicted"] if n_targets == 1 else [f"predicted{j + 1}" for j in range(n_targets)]

    gathered = Gathered(table, missing)
    batches = gathered.counting(table.batches("Scoring"))
    write_scores(drafts["scores"], table, batches, names, lambda x: score(x).reshape(len(x), -1))
    transcript.add_table(table)
    transcript.add_gaps(gathered, "Left blank")
    transcript.fields |= {"n_samples": gathered.n_kept, "n_components": model.n_components_}
    transcript.say(
        f"Applied {options.model} ({plural(model.n_components_, 'component')}) "
        f"to {plural(gathered.n_kept, 'row')}."
    )
