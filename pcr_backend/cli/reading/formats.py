"""Opening a table: the choice of reader, by the file's name."""

from __future__ import annotations

import shutil
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from ..options import Options
from .source import FileReader
from .transposed import transposed

# A module `name` has a function `read_name`. Each is imported only when it is needed.
_READERS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
    **dict.fromkeys([".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt"], "statistical"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    ".npy": "npy",
}


def open_reader(options: Options, scratch: Path) -> FileReader:
    """Open the table that the options name. A copy, where one is needed, goes in `scratch`."""
    path = Path(options.table)
    name = "parquet" if path.is_dir() else _READERS.get(path.suffix.lower(), "delimited")
    if options.table == "-" or path.is_fifo() or path.is_char_device():
        # A pipe can be read only once, and scores take a second pass.
        pipe = sys.stdin.buffer if options.table == "-" else path.open("rb")
        path = scratch / f"input{path.suffix}"
        with pipe, path.open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
    if path.is_file() and path.stat().st_size == 0:
        raise ValueError("the table is empty.")
    reader = getattr(import_module(f".{name}", __package__), f"read_{name}")(path, options)
    reader = replace(reader, spelling=replace(reader.spelling, strips_flags=options.strip_flags))
    return transposed(reader) if options.transpose else reader
