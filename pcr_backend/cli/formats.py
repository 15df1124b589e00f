"""Opening a table: the choice of reader, and the readers of workbooks, Parquet and .npy."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator, Sequence
from io import TextIOWrapper
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from .cells import MISSING, Cells, Spelling, spelling_of
from .delimited import Delimited, opened
from .options import Options
from .source import CellBlock, FileReader, head_rows

_BLOCK_CELLS = 2_000_000


def open_reader(options: Options, scratch: Path) -> FileReader:
    """Open the table that the options name. Copies, where one is needed, go in `scratch`."""
    path = Path(options.table)
    suffix = path.suffix.lower()
    missing = (*MISSING, *options.na)
    if options.table == "-" or path.is_fifo() or path.is_char_device():
        # A pipe can be read only once, and scores take a second pass.
        pipe = sys.stdin.buffer if options.table == "-" else path.open("rb")
        path = scratch / "piped"
        with pipe, path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    if path.stat().st_size == 0:
        raise ValueError("the table is empty.")
    if suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
        return Workbook(path, sheet=options.sheet, decimal=options.decimal, missing=missing)
    if suffix in (".parquet", ".pq"):
        return Parquet(path, decimal=options.decimal, missing=missing)
    if suffix == ".npy":
        return Matrix(path, missing=missing)
    if options.encoding:
        with opened(path) as (stream, _), (scratch / "recoded").open("w", encoding="utf-8") as text:
            shutil.copyfileobj(TextIOWrapper(stream, options.encoding), text)
        path = scratch / "recoded"
    return Delimited(path, delimiter=options.delimiter, decimal=options.decimal, missing=missing)


class Workbook(FileReader):
    """One sheet of a spreadsheet, held in memory."""

    def __init__(
        self, path: Path, *, sheet: str | None, decimal: str | None, missing: Sequence[str]
    ) -> None:
        try:
            with CalamineWorkbook.from_path(path) as book:
                self._rows = self._pick(book, sheet)
        except CalamineError as error:
            raise ValueError(f"{path.name} is not a readable workbook ({error}).") from None
        head = self._rows[: head_rows(len(self._rows[0]))]
        typed_in = np.array([cell for row in head for cell in row if type(cell) is str], object)
        self.spelling = spelling_of(typed_in, decimal, missing)
        self.head = self._text(head)

    def _pick(self, book: CalamineWorkbook, sheet: str | None) -> Sequence[Sequence[object]]:
        """Return the named sheet's rows, or those of the only sheet that holds a table."""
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
        if len(book.sheet_names) > 1:
            self.notes = [f"Read the sheet {tables[0]!r}."]
        return sheets[tables[0]]

    def _text(self, rows: Sequence[Sequence[object]]) -> list[list[str]]:
        """Spell true numbers like the ones typed in as text, so that one reading serves both."""
        mark = self.spelling.decimal
        return [
            [
                repr(cell).removesuffix(".0").replace(".", mark)
                if type(cell) is float
                else str(cell)
                for cell in row
            ]
            for row in rows
        ]

    def blocks(self, width: int, numeric: Sequence[int]) -> Iterator[CellBlock]:
        """Yield the sheet as text."""
        for rows, progress in _slices(len(self._rows), width):
            yield CellBlock.of_records(self._text(self._rows[rows]), width, progress)


class Parquet(FileReader):
    """A Parquet file, read a batch at a time."""

    def __init__(self, path: Path, *, decimal: str | None, missing: Sequence[str]) -> None:
        self._scan = pl.scan_parquet(path.resolve(), glob=False)
        try:
            schema = self._scan.collect_schema()
        except pl.exceptions.PolarsError as error:
            raise ValueError(f"{path.name} is not a readable Parquet file ({error}).") from None
        self.names = schema.names()
        self._typed = {j for j, dtype in enumerate(schema.dtypes()) if dtype.is_numeric()}
        head = CellBlock.of_frame(self._scan.head(head_rows(len(schema))).collect(), [], 0).text
        typed_in = np.delete(head, list(self._typed), axis=1)
        self.spelling = spelling_of(typed_in, decimal, missing)
        self.head = [
            [
                c.replace(".", self.spelling.decimal) if j in self._typed else c
                for j, c in enumerate(row)
            ]
            for row in head
        ]

    def blocks(self, width: int, numeric: Sequence[int]) -> Iterator[CellBlock]:
        """Yield numeric columns as they are stored, and the others as text."""
        typed = sorted(self._typed.intersection(numeric))
        total, done = self._scan.select(pl.len()).collect().item(), 0
        scan = self._scan.cast({pl.selectors.decimal(): pl.Float64})
        for frame in scan.collect_batches(chunk_size=_block_rows(width)):
            done += frame.height
            yield CellBlock.of_frame(frame, typed, done / total)


class Matrix(FileReader):
    """A NumPy .npy file, mapped into memory."""

    def __init__(self, path: Path, *, missing: Sequence[str]) -> None:
        try:
            self._array = np.lib.format.open_memmap(path, mode="r")
        except ValueError as error:
            raise ValueError(f"{path.name} is not a .npy file of numbers ({error}).") from None
        if self._array.ndim != 2 or self._array.dtype.kind not in "biuf":
            raise ValueError(
                f"{path.name} holds {self._array.dtype} values in the shape {self._array.shape}, "
                "but a table has rows and columns of real numbers."
            )
        width = self._array.shape[1]
        self.names = [f"x{index}" for index in range(width)]
        self.spelling = Spelling(".", missing)
        self.head = _as_text(self._array[: head_rows(width)]).tolist()

    def blocks(self, width: int, numeric: Sequence[int]) -> Iterator[CellBlock]:
        """Yield slices of the array."""
        for rows, progress in _slices(len(self._array), width):
            part = np.asarray(self._array[rows])
            text = _as_text(np.delete(part, numeric, axis=1))
            yield CellBlock(numeric, np.take(part, numeric, axis=1), text, progress)


def _as_text(numbers: NDArray[Any]) -> Cells:
    text = pl.Series(numbers.ravel().astype(np.float64)).cast(pl.String).str.strip_suffix(".0")
    return text.to_numpy().reshape(numbers.shape)


def _holds_numbers(rows: Sequence[Sequence[object]]) -> bool:
    counts = np.isfinite(
        Spelling().read(np.array([[*map(str, row)] for row in rows[:200]], object))[0]
    )
    return bool(np.count_nonzero(counts.sum(axis=1) >= 2) >= 2)


def _block_rows(width: int) -> int:
    return max(_BLOCK_CELLS // width, 100)


def _slices(n_rows: int, width: int) -> Iterator[tuple[slice, float]]:
    step = _block_rows(width)
    for start in range(0, n_rows, step):
        yield slice(start, start + step), min((start + step) / n_rows, 1)
