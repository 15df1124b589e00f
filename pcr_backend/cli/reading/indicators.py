"""Text columns as numbers: one column of 0 and 1 for each value, named as in ``colour=red``.

A saved model keeps only these names, and they are enough to encode another table.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from .cells import Cells, Numbers

MOST_LEVELS = 20
_ROWS_A_LEVEL = 3  # on average. With fewer, a column names the rows more than it sorts them.
_BLANK = "(blank)"


def levels_in(cells: Cells) -> set[str]:
    return {cell or _BLANK for cell in set(cells)}


def are_few(levels: set[str], n_rows: int) -> bool:
    return len(levels) <= min(MOST_LEVELS, n_rows / _ROWS_A_LEVEL)


def indicator_name(column: str, level: str) -> str:
    return f"{column}={level}"


def split_name(feature: str, columns: Collection[str]) -> tuple[str, str | None]:
    """Return the column that a feature comes from, and its value if it is an indicator."""
    if feature in columns or "=" not in feature:
        return feature, None
    owners = [name for name in columns if feature.startswith(f"{name}=")]
    column = max(owners, key=len, default=feature.partition("=")[0])
    return column, feature[len(column) + 1 :]


def encode(cells: Cells, levels: Sequence[str]) -> Numbers:
    """Return shape (rows, levels). A row whose value is none of them is NaN."""
    marks = np.where(cells == "", _BLANK, cells)[:, None] == np.array(levels, dtype=object)
    return np.where(marks.any(axis=1, keepdims=True), marks, np.nan)
