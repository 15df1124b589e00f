"""The files that a run can write: plots, loadings, coefficients and scores."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from .. import Report
from .components import Columns
from .outputs import frame, write_table
from .reading.cells import Numbers
from .reading.table import Batch, InputTable

if TYPE_CHECKING:
    from .. import PCR, PLS, Summary


def pyplot() -> Any:
    """Return matplotlib's pyplot, set to draw without a screen."""
    import matplotlib

    matplotlib.use("agg")
    return import_module("matplotlib.pyplot")


def draw(path: Path, report: Report, regression: PCR | PLS | None) -> None:
    """Save the scree plot, with the cross-validated curve beside it if there is one."""
    plots = pyplot()
    if regression is None:
        figure = report.plot().get_figure(root=True)
    else:
        figure, (left, right) = plots.subplots(1, 2, figsize=(12, 7), layout="tight")
        report.plot(ax=left)
        regression.plot(right)
    assert figure is not None
    # Journals refuse the Type 3 fonts that matplotlib embeds by default.
    with plots.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
        figure.savefig(path, dpi=300)
    plots.close(figure)


def write_features(path: Path, names: list[str], columns: Columns) -> None:
    """Write a line for each feature, such as its loadings."""
    write_table(path, [frame(["feature"], np.array(names, dtype=object)[:, None], columns)])


def write_coefficients(path: Path, summary: Summary) -> None:
    columns = {
        "coefficient": np.append(summary.intercept, summary.coef),
        "std_error": np.append(np.nan, summary.coef_se),
        "standardized": np.append(np.nan, summary.standardized_coef),
    }
    write_features(path, ["(intercept)", *summary.features], columns)


def write_scores(
    path: Path, table: InputTable, batches: Iterable[Batch], score: Callable[[Numbers], Columns]
) -> None:
    """Write a line for every row of data, left blank where the row cannot be scored."""
    labels = table.columns.labels

    def frames() -> Iterator[pl.DataFrame]:
        for batch in batches:
            empty = np.all(np.isnan(batch.values[:, : len(table.features)]), axis=1)
            scores = {name: np.where(empty, np.nan, x) for name, x in score(batch.values).items()}
            part = frame([table.head.names[j] for j in labels], table.text(batch, labels), scores)
            yield part if labels else part.insert_column(0, pl.Series("row", batch.rows))

    write_table(path, frames())
