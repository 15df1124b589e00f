"""A table's rows as numbers, with a message for any cell or row that is not data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from .cells import Cells, Numbers, Spelling, filled
from .columns import choose_columns
from .formats import open_reader
from .header import read_head, skipped
from .options import Options
from .source import Batch, CellBlock
from .totals import Totals


class InputTable:
    """The file that the options name. `features` are the columns that a saved model needs."""

    def __init__(self, options: Options, scratch: Path, features: Sequence[str] | None) -> None:
        self._options = options
        self._source = open_reader(options, scratch)
        self.head = read_head(self._source, header=options.header, skip_rows=options.skip_rows)
        self.columns = choose_columns(self.head, options, features)
        self.features = [self.head.names[index] for index in self.columns.features]
        self.target = None if self.columns.target is None else self.head.names[self.columns.target]
        #: The rows of totals that the latest pass left out.
        self.totals: list[int] = []
        # A code such as -999 stands for a gap however the number is written or stored.
        codes, _ = Spelling(self._source.spelling.decimal).read(np.array(options.na, dtype=object))
        self._codes = codes[~np.isnan(codes)]

    def text(self, batch: Batch, columns: Sequence[int]) -> Cells:
        """Return a batch's cells in some of the columns that were set aside."""
        return batch.text[:, np.searchsorted(list(self.columns.aside), columns)]

    def batches(self, task: str) -> Iterator[Batch]:
        """Read the file from its start, showing `task` beside a progress bar on a terminal."""
        bar = tqdm(
            desc=task,
            total=1,
            delay=0.5,
            leave=False,
            disable=None,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
        )
        label = [index for index, why in self.columns.aside.items() if why != "empty"][:1]
        totals = Totals(self.head.cells[:, label])
        self.totals = totals.rows
        blocks = self._source.blocks(len(self.head.names), sorted(self.columns.numeric))
        start = 1
        with bar, ThreadPoolExecutor(1) as reader:
            # The next block is parsed while the caller works on this one.
            coming = reader.submit(next, blocks, None)
            while (block := coming.result()) is not None:
                coming = reader.submit(next, blocks, None)
                batch = self._batch(block, np.arange(start, start + len(block.text)))
                start += len(block.text)
                if not self._options.keep_totals:
                    batch = totals.without(batch, self.text(batch, label))
                if len(batch.rows):
                    yield batch
                bar.update(block.progress - bar.n)
        totals.check_last_row()

    def _batch(self, block: CellBlock, rows: NDArray[np.intp]) -> Batch:
        numbers, text = block.numbers, block.text
        wanted = (rows >= self.head.first_row) & ~skipped(rows, self._options.skip_rows)
        if not wanted.all():
            rows, numbers, text = rows[wanted], numbers[wanted], text[wanted]
        untyped = np.setdiff1d(np.arange(len(block.typed) + text.shape[1]), block.typed)
        self._check_width(text[:, untyped >= len(self.head.names)], rows)

        numeric = np.array(self.columns.numeric)
        values = numbers if numbers.dtype == np.float32 else numbers.astype(np.float64, copy=False)
        order = np.asarray(block.typed, dtype=np.intp)
        if len(order) < len(numeric):
            spelled = np.isin(untyped, numeric)
            order = np.concatenate([order, untyped[spelled]])
            values = np.hstack([values, self._read(text[:, spelled], rows, untyped[spelled])])
        if not np.array_equal(order, numeric):
            sorter = np.argsort(order)
            values = values[:, sorter[np.searchsorted(order, numeric, sorter=sorter)]]
        if len(self._codes):
            values = np.where(np.isin(values, self._codes.astype(values.dtype)), np.nan, values)

        batch = Batch(rows, values, text[:, np.isin(untyped, list(self.columns.aside))])
        self._check_empty_columns(batch)
        if np.isfinite(values).all():
            return batch
        if np.isinf(values).any():
            row, place = np.argwhere(np.isinf(values))[0]
            raise ValueError(
                f"row {rows[row]}, column {self.head.names[numeric[place]]!r} is infinite. "
                f"Correct it, or treat it as missing with --na={values[row, place]}."
            )
        blank = np.all(np.isnan(values), axis=1)
        blank[blank] = ~filled(batch.text[blank]).any(axis=1)
        return batch[~blank]

    def _read(self, cells: Cells, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Numbers:
        values, is_text = self._source.spelling.read(cells)
        if not is_text.any():
            return values
        row, place = np.argwhere(is_text)[0]
        number, name, cell = rows[row], self.head.names[columns[place]], cells[row, place].strip()
        spelling = self._source.spelling
        if spelling.misspelt(cells[row, [place]])[0]:
            raise ValueError(
                f"row {number}, column {name!r} holds {cell!r}, but the table was read with the "
                f"decimal mark {spelling.decimal!r}. Correct the cell, give --decimal, or leave "
                f"it out with --skip-rows {number} or --exclude {name!r}."
            )
        if is_text[row].sum() > max(len(self.columns.numeric) / 2, 1):
            raise ValueError(
                f"row {number} has text where numbers are due ({cell[:40]!r} under {name!r}), like "
                f"a row of units or a second header. {self._skip_advice(number)}"
            )
        raise ValueError(
            f"row {number}, column {name!r} holds {cell[:40]!r}, which is not a number. Correct "
            f"it, treat it as missing with --na, or leave it out with --skip-rows {number} or "
            f"--exclude {name!r}."
        )

    def _skip_advice(self, row: int) -> str:
        above = f", or use --skip-rows 1-{row - 1} if it holds the column names"
        near_top = row < self.head.first_row + 30
        return f"Leave it out with --skip-rows {row}{above if near_top else ''}."

    def _check_width(self, beyond: Cells, rows: NDArray[np.intp]) -> None:
        too_long = rows[filled(beyond).any(axis=1)]
        if len(too_long):
            row = too_long[0]
            raise ValueError(
                f"row {row} has more cells than the table's {len(self.head.names)} columns. A "
                "cell may hold the delimiter without being quoted, or --delimiter may be needed. "
                + self._skip_advice(row)
            )

    def _check_empty_columns(self, batch: Batch) -> None:
        empty = [index for index, reason in self.columns.aside.items() if reason == "empty"]
        values, _ = self._source.spelling.read(self.text(batch, empty))
        if not np.isnan(values).all():
            row, place = np.argwhere(~np.isnan(values))[0]
            name = self.head.names[empty[place]]
            raise ValueError(
                f"column {name!r} is empty until row {batch.rows[row]}. Leave it out with "
                f"--exclude {name!r}, or name it in --columns to analyse it."
            )
