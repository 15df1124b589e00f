"""What a cell of text means: a number, a gap, or neither."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

#: An array of Python strings.
Cells: TypeAlias = NDArray[np.object_]
Numbers: TypeAlias = NDArray[np.floating[Any]]
Mask: TypeAlias = NDArray[np.bool_]

MISSING = (
    *("", "NA", "N/A", "n/a", "N.A.", "N.A", "<NA>", "NaN", "NULL", "None", "nil", "missing"),
    *("\\N", "?", ".", "..", "...", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
    *("#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
_CURRENCY = r"^([+-]?)[$€£¥] ?| ?[$€£¥]$"
_GROUP_MARKS = {".": ", '\N{RIGHT SINGLE QUOTATION MARK}", ",": ". '"}


@dataclass(frozen=True)
class Spelling:
    """How one table writes its numbers and its gaps."""

    decimal: str = "."
    missing: Sequence[str] = MISSING

    def read(self, cells: Cells) -> tuple[Numbers, Mask]:
        """Return the cells' values, NaN where there is none, and which cells are text."""
        text = series(cells)
        values = np.full(cells.size, np.nan)
        is_text = np.zeros(cells.size, dtype=bool)
        rest = np.arange(cells.size)
        if self.decimal == ".":
            # Nearly every cell is a bare number, and needs none of the patterns below.
            bare = text.cast(pl.Float64, strict=False).to_numpy()
            done = np.isfinite(bare)
            values[done] = bare[done]
            rest = np.flatnonzero(~done)
        text = text.gather(rest).str.normalize("NFKC").str.strip_chars()
        gap = text.str.to_lowercase().is_in([word.lower() for word in self.missing]).to_numpy()
        values[rest] = np.where(gap, np.nan, self._written_out(text))
        is_text[rest] = ~gap & np.isnan(values[rest])
        return values.reshape(cells.shape), is_text.reshape(cells.shape)

    def _written_out(self, text: pl.Series) -> Numbers:
        """Read numbers as a spreadsheet shows them: grouped, as money or as percentages."""
        group, mark = f"[{_GROUP_MARKS[self.decimal]}]", f"[{self.decimal}]"
        whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)"
        number = rf"(?i)^[+-]?(({whole}({mark}[0-9]*)?|{mark}[0-9]+)(e[+-]?[0-9]+)?|inf(inity)?)$"
        percent = text.str.ends_with("%").to_numpy()
        text = text.str.replace("\N{MINUS SIGN}", "-").str.replace(" ?%$", "")
        text = text.str.replace(_CURRENCY, "${1}")
        bare = text.str.replace_all(group, "").str.replace(mark, ".")
        values = bare.cast(pl.Float64, strict=False).to_numpy() / np.where(percent, 100, 1)
        return np.where(text.str.contains(number).to_numpy(), values, np.nan)


def series(cells: Cells) -> pl.Series:
    """Lay cells out in one series, so that the cost does not grow with their columns."""
    return pl.Series(cells.ravel().tolist(), dtype=pl.String)


def grid(records: Sequence[Sequence[str]], width: int = 0) -> Cells:
    """Pad records with empty cells to the longest of them, and to at least `width`."""
    cells = np.full((len(records), max([width, *map(len, records)])), "", dtype=object)
    for row, record in zip(cells, records, strict=True):
        row[: len(record)] = record
    return cells


def filled(cells: Cells) -> Mask:
    """Tell which cells hold more than white space."""
    return (series(cells).str.strip_chars() != "").to_numpy().reshape(cells.shape)


def decimal_mark(cells: Cells, *, points_may_group: bool) -> str:
    """Return the decimal mark that most cells need, and refuse to guess at 1,234."""
    text = series(cells)
    marked = cells.ravel()[text.str.contains("[.,]").to_numpy()][:20_000]
    point, comma = (Spelling(mark).read(marked)[0] for mark in ".,")
    votes = int(np.isnan(comma).sum()) - int(np.isnan(point).sum())
    if votes:
        return "." if votes > 0 else ","
    for cell in marked[~np.isnan(point) & ~np.isnan(comma)]:
        if "," in cell or points_may_group:
            raise ValueError(
                f"{cell.strip()!r} could be a decimal or a number of thousands, and no other "
                "cell settles it. Give the decimal mark: --decimal . or --decimal ,"
            )
    return "."
