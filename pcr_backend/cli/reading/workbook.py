"""One sheet of a spreadsheet, held in memory."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from ..options import Options
from .cells import MISSING, Spelling, spelling_of
from .source import MIN_HEAD_ROWS, Block, FileReader
from .unseen import unseen_in_sheet


def read_workbook(path: Path, options: Options) -> FileReader:
    try:
        with CalamineWorkbook.from_path(path) as book:
            name, rows = _pick(book, options.sheet)
            merged = book.get_sheet_by_name(name).merged_cell_ranges or []
            notes = [f"Read the sheet {name!r}."] * (len(book.sheet_names) > 1)
    except CalamineError as error:
        raise ValueError(f"{path.name} is not a readable workbook ({error}).") from None
    notes += _unmerge(rows, merged) + unseen_in_sheet(path, name, options)
    block = _block(rows)
    head = block.head()
    spelling = spelling_of(head.words(), options.decimal, (*MISSING, *options.na))
    return FileReader(head=head, blocks=lambda *_: iter([block]), spelling=spelling, notes=notes)


def _pick(book: CalamineWorkbook, sheet: str | None) -> tuple[str, list[list[Any]]]:
    """Return the named sheet, or the only sheet that holds a table."""
    if sheet is not None and sheet not in book.sheet_names:
        raise ValueError(f"no sheet is named {sheet!r}. The sheets are {book.sheet_names}.")
    visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    sheets = {
        name: rows
        for name in (visible if sheet is None else [sheet])
        if (rows := book.get_sheet_by_name(name).to_python(skip_empty_area=False))
    }
    if not sheets:
        raise ValueError("the table is empty.")
    tables = [name for name, rows in sheets.items() if _holds_numbers(rows)] or list(sheets)
    if len(tables) > 1:
        raise ValueError(f"the sheets {tables} could each be the table. Pick one with --sheet.")
    return tables[0], sheets[tables[0]]


def _holds_numbers(rows: list[list[Any]]) -> bool:
    block = _block(rows[:200])
    counts = np.isfinite(block.read(range(block.width), Spelling())[0]).sum(axis=1)
    return bool(np.count_nonzero(counts >= 2) >= 2)


def _block(rows: list[list[Any]]) -> Block:
    cells = np.array(rows, dtype=object)
    typed = np.array([[type(cell) in (float, int) for cell in row] for row in rows])
    words = np.full(cells.shape, "", dtype=object)
    words[~typed] = [str(cell) for cell in cells[~typed]]
    return Block.of_cells(np.where(typed, cells, np.nan).astype(np.float64), words)


def _unmerge(rows: list[list[Any]], merged: list[Any]) -> list[str]:
    """Repeat a merged cell in each of its rows, and join a header of several rows into its last."""
    across = [(top, left, right) for (top, left), (_, right) in merged if right > left]
    down = [(top, bottom, left) for (top, left), (bottom, _) in merged if bottom > top]
    down = [each for each in down if each[1] < len(rows) and each[2] < len(rows[0])]
    # Headings that span columns stand beside one that spans the header's rows, above any number.
    start = int(np.argmax(np.isfinite(_block(rows[:MIN_HEAD_ROWS]).numbers).sum(axis=1) > 1))
    spans = [row for row, _, _ in across if row < start]
    headers = [(top, bottom) for top, bottom, _ in down if top in spans]
    # Unlike a title, several in one row head the row of words below them.
    headers = headers or [
        (row, row + 1) for row in spans if spans.count(row) > 1 and row + 1 < start
    ]
    first, last = max(headers, default=(0, 0))
    for top, bottom, column in down:
        if top >= start:
            for row in rows[top : bottom + 1]:
                row[column] = rows[top][column]
    if first == last:
        return []
    for top, left, right in across:
        if first <= top <= last:
            cells = rows[top][left : right + 1]
            rows[top][left : right + 1] = cells[:1] * len(cells)
    header = _block(rows[first : last + 1])
    rows[first:last] = [[""] * header.width] * (last - first)
    rows[last] = [" ".join(parts) for parts in header.labels(range(header.width)).T]
    return [f"Joined rows {first + 1} to {last + 1} into one header."]
