"""The rows that are screened: all of a small table, and of a large one those that could matter."""

from __future__ import annotations

import numpy as np

from ..reading.cells import Numbers
from ..reading.table import Batch

_FIRST_CELLS, _FIRST_ROWS = 500_000, 200
_FARTHEST = 30
_MOST_COLUMNS = 10  # on which distance is measured


class RowSample:
    """Follows a pass over a table, and keeps its first rows, its last, and the farthest between.

    Rows with gaps are among them, since a total includes those.
    """

    def __init__(self, width: int, *, everything: bool) -> None:
        self._room = np.inf if everything else max(_FIRST_CELLS // width, _FIRST_ROWS)
        self._first: list[Batch] = []
        self._later: list[Batch] = []
        self._ruler: tuple[Numbers, Numbers] | None = None
        #: The rows that were seen, and how many were kept from the top without a break.
        self.n_rows = self.n_first = 0
        self.sums = np.zeros(width)

    def add(self, batch: Batch) -> None:
        sums = batch.values.sum(axis=0, dtype=np.float64)
        self.sums += np.nansum(batch.values, 0, np.float64) if np.isnan(sums).any() else sums
        self.n_rows += len(batch.rows)
        first = np.arange(len(batch.rows)) < self._room - self.n_first
        if first.any():
            self._first.append(batch[first])
            self.n_first += int(first.sum())
        if not first.all():
            self._later = [self._farthest(_joined([*self._later, self._farthest(batch[~first])]))]

    def rows(self) -> Batch:
        return _joined(self._first + self._later)

    def _farthest(self, batch: Batch) -> Batch:
        """Keep the last row, and those farthest from the first rows in their own deviations."""
        if self._ruler is None:
            known = np.ma.masked_invalid(self._first[0].values[:_FIRST_ROWS].astype(np.float64))
            variances = known.var(axis=0).filled(0)
            self._ruler = known.mean(axis=0).filled(0), 1 / np.where(variances, variances, np.inf)
        mean, weights = self._ruler
        # A column at a time stays in the cache, and wakes no BLAS threads to compete with parsing.
        distances = np.zeros(len(batch.rows))
        for index in range(0, len(mean), -(-len(mean) // _MOST_COLUMNS)):
            distances += np.fmax(
                np.square(batch.values[:, index] - mean[index]) * weights[index], 0
            )
        distances[-1] = np.inf
        keep = np.zeros(len(distances), dtype=bool)
        keep[np.argpartition(-distances, min(_FARTHEST, len(keep) - 1))[:_FARTHEST]] = True
        return batch[keep]


def _joined(batches: list[Batch]) -> Batch:
    parts = zip(*((each.rows, each.values, each.text) for each in batches), strict=True)
    return Batch(*map(np.concatenate, parts))
