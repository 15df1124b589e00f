"""A table's rows as numbers, with a message for any cell that is not one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray
from tqdm import tqdm

from ... import with_names
from ..options import Options
from . import complaints, indicators
from .cells import Cells, Mask, Numbers, Spelling, series
from .columns import choose_columns, kinds_of
from .header import read_head, skipped
from .source import Block, FileReader


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of data."""

    rows: NDArray[np.intp]  # their numbers in the file, from 1
    values: Numbers  # the features, then the target; NaN in the gaps
    text: Cells  # the columns that `InputTable.text` gives

    def __getitem__(self, keep: Mask) -> Batch:
        return self if keep.all() else Batch(self.rows[keep], self.values[keep], self.text[keep])


class InputTable:
    """A file as the options read it. `features` are the columns that a saved model needs."""

    def __init__(
        self, source: FileReader, options: Options, features: Sequence[str] | None
    ) -> None:
        self._source, self._options = source, options
        self.head = read_head(source, header=options.header, skip_rows=options.skip_rows)
        #: The blank rows between rows of data that the latest pass met.
        self.blank_rows: list[int] = []
        # A code such as -999 stands for a gap however the number is written or stored.
        codes, _ = Spelling(source.spelling.decimal).read(pl.Series(options.na, dtype=pl.String))
        self._codes = codes[~np.isnan(codes)]

        kinds = kinds_of(self.head, source.declared, look_for_ids=not options.no_id)
        self.columns = choose_columns(self.head, self._look_further(kinds), options, features)
        if features is None and self.columns.levels:
            levels = self._find_levels()
            if options.columns and (refused := self.columns.levels.keys() - levels.keys()):
                raise complaints.too_many_levels(self.head.names[min(refused)])
            self.columns = self.columns.with_levels(levels)
        if not self.columns.features and not self.columns.levels:
            raise complaints.no_numbers(self.head, self.columns)
        names = self.head.names
        self.features = [names[index] for index in self.columns.features] + [
            indicators.indicator_name(names[index], level)
            for index, levels in self.columns.levels.items()
            for level in levels
        ]
        self.target = None if self.columns.target is None else names[self.columns.target]
        #: The names of a batch's columns.
        self.names = self.features + ([] if self.target is None else [self.target])
        #: What scoring does with a row that has gaps.
        self.gap_policy: Literal["impute", "drop"] = (
            "impute" if options.missing == "impute" else "drop"
        )
        precisions = {source.precisions.get(index, float) for index in self.columns.features}
        self._dtype = np.result_type(*precisions or {float})

    def named(self, values: Numbers) -> object:
        """Return the features for the library, in the precision in which the file stores them."""
        features = values[:, : len(self.features)].astype(self._dtype, copy=False)
        return with_names(features, self.features)

    def text(self, batch: Batch, columns: Sequence[int]) -> Cells:
        """Return a batch's cells in some of the columns of labels, groups or categories."""
        return batch.text[:, [self.columns.textual.index(index) for index in columns]]

    def flagged_columns(self) -> list[str]:
        """Name the columns set aside as text that are mostly numbers with flags or units."""
        head, spelling = self.head, self._source.spelling
        words = [index for index, reason in self.columns.aside.items() if reason == "text"]
        is_text = head.is_text[:, words]
        flagged = spelling.flagged(head.cells[:, words]).reshape(is_text.shape) & is_text
        mostly = 2 * flagged.sum(axis=0) > is_text.sum(axis=0)
        return [head.names[index] for index in compress(words, mostly)]

    def stripped_columns(self) -> list[str]:
        """Name the analysed columns in whose first rows --strip-flags ignores something."""
        head, spelling, numeric = self.head, self._source.spelling, self.columns.numeric
        if not spelling.strips_flags:
            return []
        cells = head.cells[:, numeric]
        is_text = replace(spelling, strips_flags=False).read(series(cells))[1].reshape(cells.shape)
        return [head.names[numeric[place]] for place in np.flatnonzero(is_text.any(axis=0))]

    def batches(self, task: str) -> Iterator[Batch]:
        """Read the file from its start, showing `task` beside a progress bar on a terminal."""
        self.blank_rows, blank = [], np.empty(0, np.intp)
        for block, rows, wanted in self._blocks(task, self.columns.numeric):
            values = self._values(block, rows, wanted)
            if self._source.names is None and np.isnan(values[wanted, :1]).any():
                empty = wanted & np.isnan(values).all(axis=1)
                empty[empty] = ~block.taken(empty).filled().any(axis=1)
                blank, wanted = np.append(blank, rows[empty]), wanted & ~empty
            batch = Batch(rows, values, block.labels(self.columns.textual))[wanted]
            if len(batch.rows):
                self.blank_rows += blank[blank < batch.rows[-1]].tolist()
                blank = blank[blank > batch.rows[-1]]
                yield self._with_indicators(batch)

    def _blocks(
        self, task: str, numeric: Sequence[int]
    ) -> Iterator[tuple[Block, NDArray[np.intp], Mask]]:
        """Yield each block, its rows' numbers, and which of them belong to the table."""
        layout = "{l_bar}{bar}| {elapsed}<{remaining}"
        bar = tqdm(desc=task, total=1, delay=0.5, leave=False, disable=None, bar_format=layout)
        blocks, start = self._source.blocks(len(self.head.names), numeric), 1
        with bar, ThreadPoolExecutor(1) as reader:
            # The next block is parsed while the caller works on this one.
            coming = reader.submit(next, blocks, None)
            while (block := coming.result()) is not None:
                coming = reader.submit(next, blocks, None)
                rows = np.arange(start, start + len(block))
                start += len(block)
                wanted = (rows >= self.head.first_row) & ~skipped(rows, self._options.skip_rows)
                if len(long := rows[wanted & block.reaches_past(len(self.head.names))]):
                    raise complaints.too_long(self.head, long[0])
                yield block, rows, wanted
                bar.update(block.progress - bar.n)

    def _look_further(self, kinds: dict[int, str]) -> dict[int, str]:
        """Judge the columns that start out empty by their first values, wherever those are."""
        late = [j for j, kind in kinds.items() if kind == "empty" and not self.head.is_margin(j)]
        for block, _, wanted in self._blocks("Looking", []) if late else ():
            values, is_text = block.read(late, self._source.spelling)
            counts = zip(
                late, (~np.isnan(values))[wanted].sum(0), is_text[wanted].sum(0), strict=True
            )
            for index, n_numbers, n_text in counts:
                if n_numbers or n_text:
                    kinds[index] = "text" if n_text > n_numbers else "number"
            if not (late := [index for index in late if kinds[index] == "empty"]):
                break
        return kinds

    def _find_levels(self) -> dict[int, list[str]]:
        """Return the values of each text column that has few, in the rows that will be fitted."""
        found, n_rows = {index: set[str]() for index in self.columns.levels}, 0
        needed = np.s_[-1:] if self._options.missing == "impute" else np.s_[:]
        for batch in self.batches("Looking"):
            batch = batch[~np.any(np.isnan(batch.values[:, needed]), axis=1)]
            n_rows += len(batch.rows)
            for index, levels in found.items():
                levels |= indicators.levels_in(self.text(batch, [index])[:, 0])
            if not (found := {j: s for j, s in found.items() if len(s) <= indicators.MOST_LEVELS}):
                break
        return {
            j: sorted(s) for j, s in found.items() if len(s) > 1 and indicators.are_few(s, n_rows)
        }

    def _with_indicators(self, batch: Batch) -> Batch:
        if not any(self.columns.levels.values()):  # none, or they are still being looked for
            return batch
        measured, target = np.hsplit(batch.values, [len(self.columns.features)])
        # A row that is left blank for its gaps, such as a footnote, may hold any text.
        known, parts = ~np.isnan(measured), []
        scored = known.all(axis=1) | (known.any(axis=1) & (self.gap_policy == "impute"))
        for index, levels in self.columns.levels.items():
            cells = self.text(batch, [index])[:, 0]
            parts.append(indicators.encode(cells, levels))
            unseen = np.flatnonzero(np.isnan(parts[-1][:, 0]) & scored)
            if self._options.model and len(unseen):
                row, cell = batch.rows[unseen[0]], cells[unseen[0]]
                raise complaints.unseen_level(row, self.head.names[index], cell, levels)
        return replace(batch, values=np.hstack([measured, *parts, target]))

    def _values(self, block: Block, rows: NDArray[np.intp], wanted: Mask) -> Numbers:
        numeric, spelling, names = self.columns.numeric, self._source.spelling, self.head.names
        values, is_text = block.read(numeric, spelling)
        if self._options.model and self.target:  # one such as "pending" keeps no row from a score
            is_text[:, -1] = False
        if at := _first(is_text, wanted):
            row, index = at[0], numeric[at[1]]
            cell = block.words([index])[row, 0]
            if spelling.misspelt(np.array([cell], dtype=object))[0]:
                raise complaints.other_mark(rows[row], names[index], cell, spelling.decimal)
            if spelling.flagged(np.array([cell], dtype=object))[0]:
                raise complaints.flagged(rows[row], names[index], cell)
            wordy = is_text[row:].sum(axis=1) > max(len(numeric) / 2, 1)
            if n_rows := np.logical_and.accumulate(wordy).sum():
                last = rows[row + n_rows - 1]
                raise complaints.row_of_text(self.head, rows[row], last, names[index], cell)
            raise complaints.not_a_number(rows[row], names[index], cell)
        if len(self._codes):
            # In single precision, -999.9 is stored as another number.
            codes = np.concatenate([self._codes, self._codes.astype(np.float32)])
            values = np.where(np.isin(values, codes), np.nan, values)
        if at := _first(np.isinf(values), wanted):
            raise complaints.infinite(rows[at[0]], names[numeric[at[1]]], values[at])
        empty = [index for index, reason in self.columns.aside.items() if reason == "empty"]
        if at := _first(~np.isnan(block.read(empty, spelling)[0]), wanted):
            raise complaints.number_in_margin(rows[at[0]], names[empty[at[1]]])
        return values


def _first(cells: Mask, rows: Mask) -> tuple[int, ...]:
    """Return the place of the first marked cell in the marked rows, or () if there is none."""
    places = np.argwhere(cells & rows[:, None]).tolist() if cells.any() else []
    return tuple(places[0]) if places else ()
