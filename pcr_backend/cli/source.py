"""The one shape in which every kind of file hands over its cells."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from .cells import Cells, Mask, Numbers, Spelling, grid

MIN_HEAD_ROWS = 40


@dataclass(frozen=True)
class CellBlock:
    """Consecutive rows. A source reads as numbers the columns it can, and the rest as text."""

    typed: Sequence[int]  # ascending
    numbers: Numbers  # (rows, len(typed))
    text: Cells  # (rows, all other columns)
    progress: float  # the share of the file read so far

    @classmethod
    def of_records(cls, records: Sequence[Sequence[str]], width: int, progress: float) -> CellBlock:
        """Wrap rows of text."""
        return cls([], np.empty((len(records), 0)), grid(records, width), progress)

    @classmethod
    def of_frame(cls, frame: pl.DataFrame, typed: Sequence[int], progress: float) -> CellBlock:
        """Wrap a frame whose `typed` columns are numeric."""
        columns = frame.get_columns()
        others = sorted(set(range(frame.width)).difference(typed))
        text = np.empty((frame.height, len(others)), dtype=object)
        for place, index in enumerate(others):
            text[:, place] = _as_text(columns[index])
        numbers = pl.DataFrame([columns[index] for index in typed]).to_numpy()
        return cls(typed, numbers.reshape(frame.height, len(typed)), text, progress)


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of data."""

    rows: NDArray[np.intp]  # their numbers in the file, from 1
    values: Numbers  # the features, then the target; NaN in the gaps
    text: Cells  # the columns set aside, in the file's order

    def __getitem__(self, keep: Mask) -> Batch:
        return self if keep.all() else Batch(self.rows[keep], self.values[keep], self.text[keep])


class FileReader(ABC):
    """A file that can be read from its start as often as needed."""

    #: The first rows, titles and header included: enough to tell what each column holds.
    head: list[list[str]]
    #: The column names, for a format that keeps them apart from the rows.
    names: list[str] | None = None
    spelling: Spelling
    notes: Sequence[str] = ()

    @abstractmethod
    def blocks(self, width: int, numeric: Sequence[int]) -> Iterator[CellBlock]:
        """Yield every row of the file, at least `width` wide.

        `numeric` lists, in ascending order, the columns that may come as numbers.
        """


def head_rows(width: int) -> int:
    """Return how many rows to look at before deciding what the columns hold."""
    return min(2000, max(MIN_HEAD_ROWS, 100_000 // max(width, 1)))


def _as_text(column: pl.Series) -> Cells:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        return np.full(len(column), f"<{column.dtype.base_type()}>", dtype=object)
    return column.cast(pl.String).fill_null("").to_numpy()
