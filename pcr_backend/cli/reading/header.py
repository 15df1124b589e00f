"""Where a table starts: titles above it, and whether its first row names the columns."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..wording import plural
from .cells import Cells, Mask, Numbers
from .source import FileReader

# This many numbers fall in order by chance once in 20,000 rows.
_LONG_RUN = 8


@dataclass(frozen=True)
class Head:
    """A table's column names, and a sample of the rows below them."""

    names: list[str]
    headings: list[str]  # the names as typed: they may be blank, or repeat
    first_row: int  # rows are numbered from 1, as in a spreadsheet
    cells: Cells  # (rows, columns)
    values: Numbers  # (rows, columns)
    is_number: Mask  # (rows, columns): with either decimal mark
    is_text: Mask  # (rows, columns): neither a number nor a gap
    notes: list[str]

    @cached_property
    def n_index_columns(self) -> int:
        """Count the first columns without a heading, if all the others have one."""
        n_blank = self.headings.count("")
        return n_blank if 2 * n_blank < len(self.headings) and all(self.headings[n_blank:]) else 0

    def is_margin(self, index: int) -> bool:
        """Tell whether a column has no heading although others have."""
        return not self.headings[index] and any(self.headings)


def skipped(rows: NDArray[np.intp], spans: Sequence[range]) -> Mask:
    """Tell which rows --skip-rows names."""
    mask = np.zeros(len(rows), dtype=bool)
    for span in spans:
        mask |= (rows >= span.start) & (rows < span.stop)
    return mask


def read_head(source: FileReader, *, header: bool | None, skip_rows: Sequence[range]) -> Head:
    """Find the header in a source's first rows. `header` says if there is one, when known."""
    block = source.head
    cells, counts = block.words(), block.filled().sum(axis=1)
    rows = np.arange(1, len(cells) + 1)
    used = (counts > 0) & ~skipped(rows, skip_rows)
    if not used.any():
        raise ValueError("the table has no rows.")
    cells, counts, rows = cells[used], counts[used], rows[used]
    values, is_text = (each[used] for each in block.read(range(block.width), source.spelling))
    # A column with the wrong decimal mark is still a column of numbers, and gets an error.
    is_number = ~np.isnan(values)
    is_number[is_text] = source.spelling.misspelt(cells[is_text])
    is_text &= ~is_number
    notes = list(source.notes)
    start, first_row, names = 0, 1, source.names

    if names is None:
        start = 0 if header is False else _titles(counts, is_number.sum(axis=1))
        if header is None:
            header = _is_header(values[start:], is_text[start:], rows[start])
            if not header and start and counts[start - 1] > 1:  # no title: a header that is short
                header, start = True, start - 1
            if not header:
                notes.append("The first row holds numbers, so the table was read without a header.")
            elif is_number[start].sum() > max(is_text[start].sum(), 1):
                notes.append(
                    f"Row {rows[start]} was read as the columns' names. If its numbers are "
                    "measurements, give --no-header."
                )
        if start:
            notes.append(f"Skipped {plural(start, 'row')} of titles above the table.")
        first_row = int(rows[start])
        lengths = np.full(len(block), block.width) if block.lengths is None else block.lengths
        names = (
            block.taken(slice(first_row - 1, first_row))
            .labels(range(lengths[first_row - 1]))[0]
            .tolist()
        )
        if header:
            start, first_row = start + 1, first_row + 1
            names = _aligned(names, cells[start:], set(lengths[rows[start:] - 1]))
        else:
            names = [""] * len(names)
    if start == len(rows):
        raise ValueError("the table has a header but no rows below it.")

    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in names]
    sample = np.s_[start:, : len(names)]
    return Head(
        names=_distinct(names),
        headings=names,
        first_row=first_row,
        cells=cells[sample],
        values=values[sample],
        is_number=is_number[sample],
        is_text=is_text[sample],
        notes=notes,
    )


def _titles(n_filled: NDArray[np.intp], n_numbers: NDArray[np.intp]) -> int:
    """Count the leading rows that fill few cells, and no more than half of those with numbers."""
    usual = np.median(n_filled[n_numbers >= 0.6 * n_numbers.max()])
    return int(np.argmax((n_filled > usual / 2) | (n_numbers > np.maximum(n_filled / 2, 1))))


def _is_header(values: Numbers, is_text: Mask, row: int) -> bool:
    """Judge the first row. Columns may be named by numbers, such as wavelengths or years."""
    body = values[1:]
    numeric = np.isfinite(body).sum(axis=0) > is_text[1:].sum(axis=0)
    if not numeric.any() or is_text[0, numeric].any():
        return True
    numeric &= np.isfinite(values[0])
    first, body = values[0, numeric], body[:, numeric]
    if len(first) < 2:
        return False
    ordered, whole = _ordered(first), bool(np.all(first % 1 == 0))
    long = len(first) >= _LONG_RUN
    low, high = np.nanmin(body, axis=0), np.nanmax(body, axis=0)
    far = len(body) >= 5 and np.mean(np.abs(2 * first - low - high) > 5 * (high - low)) > 0.5
    if ordered and long and not _ordered(body[0]):
        return True
    if ordered and whole and (far or (len(first) > 2 and np.mean(body % 1 > 0) > 0.5)):
        return True
    if far or (ordered and (whole or long)):
        raise ValueError(
            f"row {row} ({', '.join(f'{value:g}' for value in first[:4])}, ...) could be column "
            "names or the first measurements. Say which with --header or --no-header."
        )
    return False


def _ordered(row: Numbers) -> bool:
    steps = np.diff(row)
    return bool(np.all(steps > 0) or np.all(steps < 0))


def _aligned(names: list[str], body: Cells, lengths: set[int]) -> list[str]:
    """Line the header up with the rows in the two layouts where it is off by one."""
    labels = body[:, 0].tolist()
    numbers = [int(label) for label in labels if label.removeprefix("-").isdecimal()]
    # R's write.table leaves the column of row names, or row numbers, out of the header.
    if (
        lengths == {len(names) + 1}
        and any(body[:, len(names)])
        and len(set(labels)) == len(labels)
        and numbers == sorted(numbers)
    ):
        return ["", *names]
    # NumPy's savetxt writes the header as a comment.
    if lengths == {len(names) - 1} and names[0] == "#":
        return names[1:]
    return names


def _distinct(names: list[str]) -> list[str]:
    names = [name or f"column {index}" for index, name in enumerate(names, 1)]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else f"{name} (column {index})"
        for index, name in enumerate(names, 1)
    ]
