"""From a table's batches to what the library takes: one array, or a stream when it is large."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from .. import memory_limit
from .reading.cells import Cells, Numbers
from .reading.table import Batch, InputTable
from .screening.sample import RowSample
from .wording import listing

#: A table of up to this many cells is held in memory.
_HELD_CELLS = 1 << 23


class Gathered:
    """One pass over a table, with a count of the rows and cells that have gaps."""

    def __init__(self, table: InputTable, missing: str) -> None:
        self._table, self._missing = table, missing
        self._names = table.names
        self._gaps = np.zeros(len(self._names), dtype=np.int64)
        self._groups: list[Cells] = []
        self._numbers: list[np.ndarray] | None = []
        self.n_kept = self.n_dropped = self.n_filled = 0

    @property
    def groups(self) -> Cells | None:
        """Each kept row's cell in the --groups column."""
        return np.concatenate(self._groups) if self._groups else None

    @property
    def numbers(self) -> np.ndarray | None:
        """Each kept row's number in the table, unless the rows were passed on as a stream."""
        return np.concatenate(self._numbers) if self._numbers else None

    def gaps(self) -> dict[str, int]:
        """Return the number of gaps in each column that has any, the most first."""
        order = np.argsort(-self._gaps, kind="stable")
        return {self._names[index]: int(self._gaps[index]) for index in order if self._gaps[index]}

    def describe_gaps(self) -> str:
        return listing([f"{name} ({count:,})" for name, count in self.gaps().items()])

    def rows(self, spill: Path, sample: RowSample, *, whole: bool) -> Numbers | Iterator[Numbers]:
        """Return the kept rows. Too many to hold come as a stream, or else mapped from `spill`."""
        width = len(self._names)
        batches = self._batches(sample)
        # A table only a few times as long as it is wide is smaller than a stream's p x p matrices.
        wanted = max(_HELD_CELLS // width, 4 * width)
        most = min(wanted, memory_limit() // 64 // width)
        first = next(_regrouped(batches, most))
        if len(first) < most:
            return first
        if not whole and most == wanted:
            self._numbers = None
            # Merging a batch costs p x p, which must not outweigh measuring it.
            return chain([first], _regrouped(batches, width))
        with spill.open("wb") as file:
            for values in chain([first], batches):
                file.write(np.ascontiguousarray(values).data)
        return np.memmap(spill, first.dtype, "r", shape=(self.n_kept, width))

    def counting(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Count gaps, but pass on every row."""
        for batch in batches:
            # A row needs no target to be scored.
            self._kept(replace(batch, values=batch.values[:, : len(self._table.features)]))
            yield batch

    def _batches(self, sample: RowSample) -> Iterator[Numbers]:
        groups = self._table.columns.groups
        for batch in self._table.batches("Reading"):
            sample.add(batch)
            batch = self._kept(batch)
            if groups is not None:
                self._groups.append(self._table.text(batch, [groups])[:, 0])
            if len(batch.rows):
                if self._numbers is not None:
                    self._numbers.append(batch.rows)
                yield batch.values
        if self.n_kept < 2:
            worst = self.describe_gaps()
            advice = (
                f" Values are missing in {worst}. Use --exclude or --missing impute."
                if worst
                else ""
            )
            raise ValueError(
                f"2 complete rows are needed, and the table has {self.n_kept}.{advice}"
            )

    def _kept(self, batch: Batch) -> Batch:
        gaps = np.isnan(batch.values)
        if not gaps.any():
            self.n_kept += len(gaps)
            return batch
        if self._missing == "error":
            row, place = np.argwhere(gaps)[0]
            raise ValueError(
                f"row {batch.rows[row]}, column {self._names[place]!r} has no value. "
                "Fill it in, or use --missing drop or --missing impute."
            )
        self._gaps[: gaps.shape[1]] += gaps.sum(axis=0)
        p = len(self._table.features)
        fillable = ~np.all(gaps[:, :p], axis=1) & ~np.any(gaps[:, p:], axis=1)
        keep = fillable if self._missing == "impute" else ~np.any(gaps, axis=1)
        self.n_kept += int(np.count_nonzero(keep))
        self.n_dropped += int(np.count_nonzero(~keep))
        self.n_filled += int(np.count_nonzero(gaps[keep]))
        return batch[keep]


def _regrouped(batches: Iterator[Numbers], least: int) -> Iterator[Numbers]:
    """Join batches until each, but for the last, has at least `least` rows."""
    held, n_rows = [], 0
    for values in batches:
        held.append(values)
        n_rows += len(values)
        if n_rows >= least:
            yield np.concatenate(held) if len(held) > 1 else values
            held, n_rows = [], 0
    if held:
        yield np.concatenate(held)
