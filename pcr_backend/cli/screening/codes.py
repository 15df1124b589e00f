"""Codes for a missing answer, such as 99 on a scale of 1 to 6, that nobody declared."""

from __future__ import annotations

import numpy as np

from ..reading.table import Batch
from ..wording import listing, plural

_NINES = [10**digits - less for digits in range(2, 8) for less in (1, 2, 3)]
_CODES = np.array([*_NINES, *(-code for code in _NINES), -9, 77, 88, 777, 888, 999.9, -999.9])
_SCALE_POINTS = 11


def refuse_codes(batch: Batch, names: list[str]) -> None:
    """Stop at the usual codes where they lie far outside all else in their columns."""
    values = batch.values.astype(np.float64, copy=False)
    is_code = np.isin(values, _CODES)
    stray, on_a_scale = np.zeros_like(is_code), False
    for index in np.flatnonzero(is_code.any(axis=0)):
        column = values[:, index]
        rest = np.unique(column[~is_code[:, index] & ~np.isnan(column)])
        if len(rest) > 1:
            outside = np.maximum(column - rest[-1], rest[0] - column)
            stray[:, index] = is_code[:, index] & (outside > 2 * np.ptp(rest))
            on_a_scale |= bool(stray[:, index].any() and np.ptp(rest) < _SCALE_POINTS)
    cells, codes = np.argwhere(stray), np.unique(values[stray])
    # One 99 may be the largest of some counts.
    if len(cells) > 1 or on_a_scale or np.any((codes < 0) | (codes > 900)):
        places = [f"row {batch.rows[row]} of {names[index]!r}" for row, index in cells[:3]]
        shown = [f"{code:.10g}" for code in codes]
        raise ValueError(
            f"{listing(shown)} in {plural(len(cells), 'cell')}, such as {listing(places)}, lies "
            "far outside the other values, like a code for a missing answer. Declare it with "
            f"{' '.join(f'--na={code}' for code in shown)}, or keep it with --odd-rows keep."
        )
