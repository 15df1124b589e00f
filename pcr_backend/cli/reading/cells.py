"""What a cell of text means: a number, a gap, or neither."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    *("\\N", "?", ":", ".", "..", "...", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
    *("#N/A", "#NA", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
_CURRENCY = r"^([+-]?)[$€£¥] ?| ?[$€£¥]$"
# What follows the number in "12.3 p", "5 kg", "0.4**" and "7 - Always".
_FLAG = r"( +\p{L}{1,3}| - \D+| ?\*+)$"
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class Spelling:
    """How one table writes its numbers and its gaps."""

    decimal: str = "."
    missing: Sequence[str] = MISSING
    #: False where no cell showed the mark, so that a later 1,234 could mean either.
    settled: bool = True
    strips_flags: bool = False

    def read(self, text: pl.Series) -> tuple[Numbers, Mask]:
        """Return the cells' values, NaN where there is none, and which cells are text."""
        # Nearly every cell is a bare number, and needs none of the patterns below.
        bare = text if self.decimal == "." else text.str.replace_many([",", "."], [".", ","])
        values = bare.cast(pl.Float64, strict=False).to_numpy(writable=True)
        is_text = np.zeros(len(text), dtype=bool)
        rest = np.flatnonzero(~np.isfinite(values))
        text = text.gather(rest).fill_null("").str.normalize("NFKC").str.strip_chars()
        plain = text.str.replace(_FLAG, "") if self.strips_flags else text
        gaps = [word.lower() for word in self.missing]
        gap = (text.str.to_lowercase().is_in(gaps) | plain.is_in(self.missing)).to_numpy()
        values[rest] = np.where(gap, np.nan, self._written_out(plain))
        is_text[rest] = ~gap & np.isnan(values[rest])
        return values, is_text

    def misspelt(self, cells: Cells) -> Mask:
        """Tell which cells would be numbers with the other decimal mark."""
        other = Spelling(_OTHER_MARK[self.decimal], strips_flags=self.strips_flags)
        return ~np.isnan(other.read(series(cells))[0])

    def flagged(self, cells: Cells) -> Mask:
        """Tell which cells of text --strip-flags would make numbers or gaps."""
        return ~replace(self, strips_flags=True).read(series(cells))[1]

    def _written_out(self, text: pl.Series) -> Numbers:
        """Read numbers as a spreadsheet shows them: grouped, as money or as percentages."""
        other = _OTHER_MARK[self.decimal] * self.settled
        group, mark = f"[{other} '\N{RIGHT SINGLE QUOTATION MARK}]", f"[{self.decimal}]"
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


def matches(cells: Cells, pattern: str) -> Mask:
    """Tell which cells hold a match of a regular expression."""
    return series(cells).str.contains(pattern).to_numpy().reshape(cells.shape)


def spelling_of(
    cells: Cells, decimal: str | None, missing: Sequence[str], *, european: bool = False
) -> Spelling:
    """Take the decimal mark that most cells need, unless it is given. Refuse to guess at 1,234."""
    if decimal:
        return Spelling(decimal, missing)
    has_mark = matches(cells, "[.,]")
    marked = cells[has_mark][:20_000]
    point, comma = (Spelling(mark).read(series(marked))[0] for mark in ".,")
    votes = int(np.isnan(comma).sum()) - int(np.isnan(point).sum())
    if votes:
        return Spelling("." if votes > 0 else ",", missing)
    # Whatever writes 1.040 for a decimal would write 989 as 989.000.
    small = matches(cells, r"^\s*[0-9]{2,3}\s*$") & ~np.isin(cells, missing)
    points_may_group = european or bool(np.any(has_mark[1:].any(axis=0) & small[1:].any(axis=0)))
    for cell in marked[~np.isnan(point) & ~np.isnan(comma)]:
        if "," in cell or points_may_group:
            raise ValueError(
                f"{cell.strip()!r} could be a decimal or a number of thousands, and no other "
                "cell settles it. Give the decimal mark: --decimal . or --decimal ,"
            )
    return Spelling(".", missing, settled=False)
