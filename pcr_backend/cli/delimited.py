"""Delimited text: CSV, TSV and their relatives, read a block at a time."""

from __future__ import annotations

import csv
import gzip
import io
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

import clevercsv
import numpy as np
import polars as pl

from .cells import grid, matches, spelling_of
from .source import MIN_HEAD_ROWS, CellBlock, FileReader, head_rows

_BLOCK_BYTES = 8 << 20
_HEAD_BYTES = 256 << 10


class Delimited(FileReader):
    """A UTF-8 text file, plain or gzipped.

    The csv module defines what the file says. Polars reads the same thing much faster from
    any block that holds only bare numbers where numbers are due.
    """

    def __init__(
        self, path: Path, *, delimiter: str | None, decimal: str | None, missing: Sequence[str]
    ) -> None:
        self._path = path
        with opened(path) as (stream, _):
            lines = _lines(stream.read(_HEAD_BYTES) + stream.readline())
            lines += _lines(b"".join(itertools.islice(stream, max(MIN_HEAD_ROWS - len(lines), 0))))
            if lines:
                lines[0] = lines[0].removeprefix("\N{BYTE ORDER MARK}")
            self._delimiter = delimiter or _sniff(lines)
            self._first = self._records(lines, stream, 0)
            self._resume_at = stream.tell()
        self.head = self._first[: head_rows(max(map(len, self._first), default=0))]
        european = self._delimiter == ";"
        self.spelling = spelling_of(grid(self.head), decimal, missing, points_may_group=european)

    def blocks(self, width: int, numeric: Sequence[int]) -> Iterator[CellBlock]:
        """Yield the rows read at the start, then the rest of the file."""
        width = max(width, len(self.head[-1]))
        # Each column of each block has a fixed cost, so a wide file takes larger blocks.
        size = _BLOCK_BYTES * min(1 + width // 2000, 4)
        total = self._path.stat().st_size
        n_rows = len(self._first)
        # Each spelling of a gap slows Polars down, so it is told only those that have come up.
        gaps = self._gaps_in(self._first)
        bare = self._bare(width, numeric, gaps)
        with opened(self._path) as (stream, file):
            stream.seek(self._resume_at)
            yield CellBlock.of_records(self._first, width, file.tell() / total)
            while data := stream.read(size) + stream.readline():
                frame = self._quickly(data, width, bare, gaps)
                if frame is not None:
                    block = CellBlock.of_frame(frame, bare, file.tell() / total)
                else:
                    records = self._records(_lines(data), stream, n_rows)
                    gaps |= self._gaps_in(records)
                    block = CellBlock.of_records(records, width, file.tell() / total)
                n_rows += len(block.text)
                yield block

    def _bare(self, width: int, numeric: Sequence[int], gaps: set[str]) -> list[int]:
        """Pick the numeric columns written without grouping, units or padding."""
        cells = grid(self.head[len(self.head) // 2 :], width)[:, numeric]
        fits = matches(cells, rf"^[0-9eE+\-{self.spelling.decimal}]*$")
        fits = fits | np.isin(cells, list(gaps))
        return np.compress(fits.all(axis=0), numeric).tolist()

    def _gaps_in(self, records: list[list[str]]) -> set[str]:
        words = {word.lower() for word in self.spelling.missing if word}
        return {cell for cell in set().union(*records) if cell.lower() in words}

    def _quickly(
        self, data: bytes, width: int, typed: Sequence[int], gaps: set[str]
    ) -> pl.DataFrame | None:
        """Parse a block with Polars, or return None if it needs a closer look."""
        if b'"' in data and data.count(b'"') % 2:
            return None
        names = [str(index) for index in range(width)]
        types = dict.fromkeys(names, pl.String()) | {names[index]: pl.Float64() for index in typed}
        read = partial(
            pl.read_csv,
            data,
            has_header=False,
            schema=types,
            separator=self._delimiter,
            decimal_comma=self.spelling.decimal == ",",
            empty_string_is_null=False,
        )
        try:
            frame = read(null_values=sorted(gaps) or None)
            # NA is a gap among numbers, but among labels it is Namibia.
            lost = [
                j
                for j, name in enumerate(names)
                if types[name] == pl.String and frame[name].has_nulls()
            ]
            frame = frame.with_columns(read(columns=lost)) if lost else frame
        except pl.exceptions.PolarsError:
            return None
        # Polars takes 1.234 for a decimal even where the decimal mark is a comma.
        if self.spelling.decimal == "," and b"." in data:
            in_text = frame.select(pl.col(pl.String).str.count_matches(".", literal=True).sum())
            return frame if in_text.to_numpy().sum() == data.count(b".") else None
        return frame

    def _records(self, lines: list[str], stream: IO[bytes], n_before: int) -> list[list[str]]:
        """Split lines into cells, reading on in `stream` to finish a quoted cell."""
        reader = csv.reader(
            itertools.chain(lines, map(bytes.decode, stream)),
            delimiter=self._delimiter,
            skipinitialspace=True,
            strict=True,
        )
        records: list[list[str]] = []
        try:
            while reader.line_num < len(lines):
                records.append(next(reader))
        except csv.Error as error:
            raise ValueError(
                f"row {n_before + len(records) + 1} has a quotation mark out of place ({error}). "
                "Close it, or remove it."
            ) from None
        return records


@contextmanager
def opened(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Yield the file's content, and the file itself, whose position gives the progress."""
    with path.open("rb") as file:
        zipped = path.suffix.lower() == ".gz"
        yield (cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file), file


def _lines(data: bytes) -> list[str]:
    return io.StringIO(data.decode(), newline=None).readlines()


def _sniff(lines: list[str]) -> str:
    lines = [line[:2000].rstrip("\n") for line in lines if not line.startswith("#")]
    sample = "\n".join(lines[:20] + lines[20:][-20:]).replace("\0", "")
    # Every title has spaces, so they count only where nothing else could part the cells.
    marks = [mark for mark in ",;\t|" if mark in sample] or [" "]
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=marks)
    return (dialect and dialect.delimiter) or ","
