"""The one shape in which every kind of file hands over its cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from .cells import Cells, Mask, Numbers, Spelling, series

MIN_HEAD_ROWS = 40
_BLOCK_CELLS = 2_000_000


@dataclass(frozen=True)
class Block:
    """Consecutive rows. A cell holds a number, text, or both: a code and its label."""

    numbers: Numbers  # (rows, columns), NaN where the file stores none
    text: Mapping[int, pl.Series]  # by column, for the columns that have any
    progress: float = 1.0  # the share of the file read so far
    lengths: NDArray[np.intp] | None = None  # the cells in each row, where rows can differ

    @classmethod
    def of_cells(cls, numbers: Numbers, words: Cells) -> Block:
        """Wrap two arrays of one shape."""
        columns = np.flatnonzero((words != "").any(axis=0)).tolist()
        return cls(numbers, {index: series(words[:, index]) for index in columns})

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def width(self) -> int:
        return self.numbers.shape[1]

    def taken(self, rows: slice | Mask) -> Block:
        """Return some of the rows."""
        places = rows if isinstance(rows, slice) else pl.Series(np.flatnonzero(rows))
        text = {index: column[places] for index, column in self.text.items()}
        lengths = None if self.lengths is None else self.lengths[rows]
        return Block(self.numbers[rows], text, lengths=lengths)

    def head(self) -> Block:
        return self.taken(slice(head_rows(self.width)))

    def read(self, columns: Sequence[int], spelling: Spelling) -> tuple[Numbers, Mask]:
        """Return some columns' values, and which of their cells are neither a number nor a gap."""
        places = [place for place, index in enumerate(columns) if index in self.text]
        side_by_side = list(columns) == list(range(len(columns)))
        values = self.numbers[:, slice(len(columns)) if side_by_side else columns]
        is_text = np.zeros_like(values, dtype=bool)
        if places:
            text = self._joined([columns[place] for place in places])
            spelt, odd = (each.reshape(len(places), -1).T for each in spelling.read(text))
            values = values.astype(np.float64)
            stored = values[:, places]
            values[:, places] = np.where(np.isnan(stored), spelt, stored)
            is_text[:, places] = odd & np.isnan(stored)
        return values, is_text

    def words(self, columns: Sequence[int] | None = None) -> Cells:
        """Return the text in some columns, or in all, without its padding."""
        columns = range(self.width) if columns is None else columns
        words = np.full((len(self), len(columns)), "", dtype=object)
        if places := [place for place, index in enumerate(columns) if index in self.text]:
            text = self._joined([columns[place] for place in places]).str.strip_chars()
            words[:, places] = text.to_numpy().reshape(len(places), -1).T
        return words

    def labels(self, columns: Sequence[int]) -> Cells:
        """Return some columns as a person would see them: the text, or else the number."""
        words, numbers = self.words(columns), self.numbers[:, columns]
        bare = (words == "") & ~np.isnan(numbers)
        words[bare] = [repr(number).removesuffix(".0") for number in numbers[bare].tolist()]
        return words

    def filled(self) -> Mask:
        filled, columns = ~np.isnan(self.numbers), list(self.text)
        if columns:
            any_text = self._joined(columns).str.contains(r"\S").to_numpy()
            filled[:, columns] |= any_text.reshape(len(columns), -1).T
        return filled

    def reaches_past(self, width: int) -> Mask:
        """Tell which rows have text beyond so many columns."""
        if width not in self.text or self.text[width].null_count() == len(self):
            return np.zeros(len(self), dtype=bool)
        return self.words([width])[:, 0] != ""

    def _joined(self, columns: Sequence[int]) -> pl.Series:
        """Lay columns end to end, so that the cost of a query does not grow with their number."""
        return pl.concat([self.text[index] for index in columns], rechunk=True).fill_null("")


@dataclass(frozen=True, kw_only=True)
class FileReader:
    """A file that can be read from its start as often as needed."""

    #: The first rows, titles and header included: enough to tell what each column holds.
    head: Block
    #: Given the table's width and the columns wanted as numbers, yields every row of the file.
    blocks: Callable[[int, Sequence[int]], Iterator[Block]]
    spelling: Spelling
    #: The column names, for a format that keeps them apart from the rows.
    names: list[str] | None = None
    #: The columns that the file itself declares to be an "id", a "date" or "text".
    declared: Mapping[int, str] = field(default_factory=dict)
    #: The floating type in which each column is stored, where the format says.
    precisions: Mapping[int, DTypeLike] = field(default_factory=dict)
    notes: Sequence[str] = ()


def head_rows(width: int) -> int:
    """Return how many rows to look at before deciding what the columns hold."""
    return min(2000, max(MIN_HEAD_ROWS, 100_000 // max(width, 1)))


def block_rows(width: int) -> int:
    return max(_BLOCK_CELLS // max(width, 1), 100)
