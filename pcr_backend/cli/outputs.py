"""Output files: whole or not at all, never over an input, and with text that stays text."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from .._files import replacing
from .reading.cells import Cells, Numbers, series

_SHEET_ROWS, _SHEET_COLUMNS = 1_048_576, 16_384
_CELL_CHARACTERS = 32_767
_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?[0-9]*[.,]?[0-9]*$"


@contextmanager
def staged(
    outputs: Mapping[str, Path], inputs: Sequence[os.stat_result]
) -> Iterator[dict[str, Path]]:
    """Yield a draft path for each option's file, and move them into place if all goes well."""
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise ValueError("two outputs have the same file name. Give each its own.")
    for flag, path in outputs.items():
        if path.exists() and any(os.path.samestat(path.stat(), read) for read in inputs):
            raise ValueError(f"--{flag} {path} would replace the input. Pick another name.")
        if path.exists() and not path.is_file():
            raise ValueError(f"--{flag} {path} is not a plain file. Pick another name.")
    with ExitStack() as stack:
        yield {flag: stack.enter_context(replacing(path)) for flag, path in outputs.items()}


def frame(labels: Sequence[str], text: Cells, numbers: Mapping[str, Numbers]) -> pl.DataFrame:
    """Put columns of text before columns of numbers. A gap becomes an empty cell."""
    left = []
    for place, label in enumerate(labels):
        clashes = label.casefold() in map(str.casefold, numbers)
        left.append(series(text[:, place]).alias(f"{label} (input)" if clashes else label))
    right = pl.DataFrame(numbers, nan_to_null=True)
    right = right.with_columns(pl.col("^outside$").cast(pl.Int8))
    return pl.DataFrame([*left, *right.get_columns()])


def write_table(path: Path, frames: Iterable[pl.DataFrame]) -> None:
    """Write frames one after another, in the format that the file's name gives."""
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        _write_parquet(path, frames)
    elif suffix == ".xlsx":
        _write_workbook(path, frames)
    else:
        with path.open("wb") as file:
            for index, part in enumerate(frames):
                _defused(part).write_csv(
                    file, include_header=index == 0, separator="\t" if suffix == ".tsv" else ","
                )


def _defused(part: pl.DataFrame) -> pl.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def as_text(text: pl.Series) -> pl.Series:
        runs = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
        return ("'" + text).zip_with(runs, text)

    columns = [as_text(c) if c.dtype == pl.String else c for c in part.get_columns()]
    return pl.DataFrame(dict(zip(as_text(pl.Series(part.columns)), columns, strict=True)))


def _write_parquet(path: Path, frames: Iterable[pl.DataFrame]) -> None:
    parts = []
    for index, part in enumerate(frames):
        parts.append(path.with_name(f"{index}.part"))
        part.write_parquet(parts[-1], compression="uncompressed")
    pl.scan_parquet(parts, glob=False).sink_parquet(path)


def _write_workbook(path: Path, frames: Iterable[pl.DataFrame]) -> None:
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        # Left to itself, `write` makes formulas and links of some strings.
        sheet.add_write_handler(str, _write_text)
        row = 0
        for part in frames:
            if row + part.height >= _SHEET_ROWS or part.width > _SHEET_COLUMNS:
                raise ValueError(
                    f"{path.name} would not fit in a sheet of {_SHEET_ROWS:,} rows and "
                    f"{_SHEET_COLUMNS:,} columns. Write .csv or .parquet instead."
                )
            if row == 0:
                sheet.write_row(0, 0, part.columns)
            for record in part.iter_rows():
                row += 1
                sheet.write_row(row, 0, record)


def _write_text(sheet: Any, row: int, column: int, text: str, *_: object) -> int:
    if len(text) > _CELL_CHARACTERS:
        message = f"Text was cut to the {_CELL_CHARACTERS:,} characters that an .xlsx cell holds."
        warnings.warn(message, stacklevel=1)
    return int(sheet.write_string(row, column, text[:_CELL_CHARACTERS]))
