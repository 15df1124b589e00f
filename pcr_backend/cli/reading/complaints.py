"""The errors of reading a table. Each names the place, the cause and a way forward."""

from __future__ import annotations

import numpy as np

from ..wording import listing
from .columns import ColumnRoles
from .header import Head


def not_a_number(row: int, name: str, cell: str) -> ValueError:
    return ValueError(
        f"{_holds(row, name, cell)}, which is not a number. Correct it, treat it as missing with "
        f"--na, or leave it out with --skip-rows {row} or --exclude {name!r}."
    )


def flagged(row: int, name: str, cell: str) -> ValueError:
    return ValueError(
        f"{_holds(row, name, cell)}, with a flag, a unit or a label after its value. Ignore all "
        f"of those with --strip-flags, or leave the column out with --exclude {name!r}."
    )


def other_mark(row: int, name: str, cell: str, decimal: str) -> ValueError:
    return ValueError(
        f"{_holds(row, name, cell)}, but the table was read with the decimal mark {decimal!r}. "
        f"Correct the cell, give --decimal, or leave it out with --skip-rows {row} or "
        f"--exclude {name!r}."
    )


def infinite(row: int, name: str, value: float) -> ValueError:
    return ValueError(
        f"row {row}, column {name!r} is infinite. Correct it, or treat it as missing with "
        f"--na={value}."
    )


def row_of_text(head: Head, row: int, last: int, name: str, cell: str) -> ValueError:
    which = f"row {row} has" if row == last else f"rows {row} to {last} have"
    return ValueError(
        f"{which} text where numbers are due ({cell[:40]!r} under {name!r}), like a row of "
        f"units or a second header. {_skip_advice(head, row, last)}"
    )


def too_long(head: Head, row: int) -> ValueError:
    return ValueError(
        f"row {row} has more cells than the table's {len(head.names)} columns. A cell may hold the "
        "delimiter without being quoted, or --delimiter may be needed. "
        + _skip_advice(head, row, row)
    )


def number_in_margin(row: int, name: str) -> ValueError:
    return ValueError(
        f"{name} has no heading, and is empty until row {row}. Leave it out with "
        f"--exclude {name!r}, or name it in --columns to analyse it."
    )


def too_many_levels(name: str) -> ValueError:
    return ValueError(
        f"the text column {name!r} has too many values to enter as indicators, or only one. "
        "Take it out of --columns."
    )


def unseen_level(row: int, name: str, cell: str, levels: list[str]) -> ValueError:
    return ValueError(
        f"{_holds(row, name, cell)}, which the model has not seen. It knows {listing(levels, 20)}. "
        f"Correct the cell, leave it out with --skip-rows {row}, or fit again with such rows."
    )


def no_numbers(head: Head, columns: ColumnRoles) -> ValueError:
    words = [index for index, reason in columns.aside.items() if reason == "text"]
    advice = "If the columns or numbers were split wrongly, give --delimiter or --decimal."
    if len(words) > 1:
        example = head.cells[np.argmax(head.cells[:, words[-1]] != ""), words[-1]]
        advice = (
            f"The columns hold words, such as {example[:40]!r}. If these are answers on a scale, "
            "replace them with their numbers, or export the codes and not the labels. If they "
            "are numbers with units after them, give --strip-flags."
        )
    return ValueError(f"no column of numbers is left among {listing(head.names)}. {advice}")


def _holds(row: int, name: str, cell: str) -> str:
    return f"row {row}, column {name!r} holds {cell[:40]!r}"


def _skip_advice(head: Head, row: int, last: int) -> str:
    rows = (
        f"it out with --skip-rows {row}"
        if row == last
        else f"them out with --skip-rows {row}-{last}"
    )
    above = f", or use --skip-rows 1-{last - 1} if row {last} holds the column names"
    return f"Leave {rows}{above if row < head.first_row + 30 else ''}."
