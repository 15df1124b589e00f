"""Rows of totals: one of them, taken for data, becomes the first component."""

from __future__ import annotations

import numpy as np

from .cells import Cells, Numbers, matches
from .source import Batch

_TOTAL = r"(grand |sub-? ?)?totals?|sum|summe|gesamt|totale|totaal|somme|итого|合計|合计"
# Among categories, "average" is a grade. Among the names of rows, it is a transcript.
_SUMMARY = _TOTAL + "|mean|average|avg|median"


class Totals:
    """Follows one pass over a table. `labels` is a sample of the column that names its rows."""

    def __init__(self, labels: Cells) -> None:
        distinct = len(set(labels.ravel())) == labels.size
        self._pattern = rf"(?i)^\s*({_SUMMARY if distinct else _TOTAL}):?\s*$"
        self._sums: Numbers | float = 0.0
        self._n_rows = 0
        self._last: Batch | None = None
        #: The numbers of the rows that were left out.
        self.rows: list[int] = []

    def without(self, batch: Batch, labels: Cells) -> Batch:
        """Drop a row that is called a total and is one. Refuse one that is only called so."""
        keep = np.ones(len(batch.rows), dtype=bool)
        for place in np.flatnonzero(matches(labels, self._pattern)):
            above = self._sums + np.nansum(batch.values[:place][keep[:place]], axis=0)
            if not _adds_up(batch.values[place], above):
                raise _refusal(batch.rows[place], f"is called {labels[place, 0].strip()!r}")
            keep[place] = False
            self.rows.append(int(batch.rows[place]))
        batch = batch[keep]
        if len(batch.rows):
            sums = batch.values.sum(axis=0, dtype=np.float64)
            self._sums += np.nansum(batch.values, axis=0) if np.isnan(sums).any() else sums
            self._n_rows += len(batch.rows)
            self._last = batch
        return batch

    def check_last_row(self) -> None:
        """Refuse a last row that adds up the others, whatever it is called."""
        if self._last is None or self._n_rows < 5:
            return
        last = self._last.values[-1]
        if np.count_nonzero(np.abs(last) > 1) >= 2 and _adds_up(last, self._sums - last):
            raise _refusal(self._last.rows[-1], "is the sum of the rows above it")


def _adds_up(row: Numbers, sums: Numbers) -> bool:
    """Compare within the rounding of printed figures, in the cells that the row fills."""
    return bool(np.all(np.isclose(row, sums, rtol=2e-3, atol=0) | np.isnan(row)))


def _refusal(row: int, evidence: str) -> ValueError:
    return ValueError(
        f"row {row} {evidence}, so it may be a transcript and not a measurement. Leave it out "
        f"with --skip-rows {row}, or keep it with --keep-totals."
    )
