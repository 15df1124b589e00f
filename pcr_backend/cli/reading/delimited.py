"""Delimited text: CSV, TSV and their relatives, which Polars parses a block at a time."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..options import Options
from .cells import MISSING, spelling_of
from .quoting import standard
from .source import MIN_HEAD_ROWS, Block, FileReader
from .text import Lines, encoding_of, lines_of

_BLOCK_BYTES = 8 << 20
_HEAD_BYTES = 256 << 10


def read_delimited(path: Path, options: Options) -> FileReader:
    """Open a text file, plain or gzipped."""
    encoding = options.encoding or encoding_of(path)
    with lines_of(path, encoding) as lines:
        start = _first_lines(lines)
        delimiter = options.delimiter or _sniff(start.decode().split("\n"))
        start = _single_spaced(standard(start, lines, delimiter, 0), delimiter)
    # One stray long row must not widen all the others.
    lengths = _cell_counts(start, delimiter)[0]
    width = int(max(*lengths[:MIN_HEAD_ROWS], np.quantile(lengths, 0.9)))
    head = _as_text(start, delimiter, width).head()
    cells, missing = head.words(), (*MISSING, *options.na)
    spelling = spelling_of(cells, options.decimal, missing, european=delimiter == ";")
    # Polars can be told one spelling of a gap for each column.
    gap = max({*cells.ravel()} & {*missing} - {""}, default="NA")

    def blocks(width: int, numeric: Sequence[int]) -> Iterator[Block]:
        # Each column of each block has a fixed cost, so a wide file takes larger blocks.
        size, n_rows = _BLOCK_BYTES * min(1 + width // 2000, 4), 0
        with lines_of(path, encoding) as lines:
            data = _first_lines(lines)
            while data:
                data = _single_spaced(standard(data, lines, delimiter, n_rows), delimiter)
                typed = numeric if n_rows else []  # the first rows hold the titles and the header
                bare = _as_numbers(data, delimiter, width, typed, spelling.decimal, gap)
                block = bare or _as_text(data, delimiter, width)
                if b'"' in data and options.odd_rows != "keep":
                    _refuse_swallowed_rows(block, delimiter, width, len(numeric), n_rows)
                yield replace(block, progress=lines.progress)
                n_rows += len(block)
                data = lines.read(size)

    guessed = not options.encoding and "1252" in encoding
    notes = ["Read as Windows-1252 text. If names look wrong, give --encoding."] * guessed
    return FileReader(head=head, blocks=blocks, spelling=spelling, notes=notes)


def _as_numbers(
    data: bytes, delimiter: str, width: int, numeric: Sequence[int], decimal: str, gap: str
) -> Block | None:
    """Parse rows in which the numeric columns hold only bare numbers and gaps, or return None."""
    if not numeric or (decimal == "," and b"." in data):  # Polars would take 1.234 for a decimal
        return None
    typed = dict.fromkeys(map(str, numeric), pl.Float64())
    gaps = dict.fromkeys(typed, gap) if gap.encode()[:1] in data else None
    try:
        frame = _parse(
            data, delimiter, width, typed, null_values=gaps, decimal_comma=decimal == ","
        )
    except pl.exceptions.PolarsError:
        return None
    words = {int(column.name): column for column in frame.select(pl.col(pl.String))}
    numbers = frame.with_columns(pl.lit(None, pl.Float64).alias(str(j)) for j in words).to_numpy()
    # Only its text tells a row of gaps from a blank one.
    has_bare_row = np.isnan(numbers[np.isnan(numbers[:, numeric[0]])]).all(axis=1).any()
    return None if has_bare_row else Block(numbers, words)


def _as_text(data: bytes, delimiter: str, width: int) -> Block:
    lengths, reaches = _cell_counts(data, delimiter)
    frame = _parse(data, delimiter, width, {}, extra_columns="ignore", truncate_ragged_lines=True)
    words = dict(enumerate(frame)) | {width: pl.Series(np.where(reaches > width, "...", ""))}
    return Block(np.broadcast_to(np.nan, frame.shape), words, lengths=lengths)


def _parse(
    data: bytes, delimiter: str, width: int, types: dict[str, Any], **options: Any
) -> pl.DataFrame:
    """Split rows into `width` columns, and one more that is filled where a row is too long."""
    # Polars would take a first cell such as x^2 for the start of compressed data.
    spacer = b"\n" * data.startswith(b"x")
    return pl.read_csv(
        spacer + data,
        skip_lines=len(spacer),
        has_header=False,
        separator=delimiter,
        schema=dict.fromkeys(map(str, range(width + 1)), pl.String()) | types,
        missing_columns="insert",
        **options,
    )


def _cell_counts(data: bytes, delimiter: str) -> list[NDArray[np.intp]]:
    """Count each row's cells: all of them, and up to the last that is filled."""
    text = pl.Series([data.decode().removesuffix("\n")])
    rows = text.str.replace_all('""|(")[^"]+"', "${1}").str.split("\n").explode()
    return [
        each.str.count_matches(delimiter, literal=True).to_numpy().astype(np.intp) + 1
        for each in (rows, rows.str.strip_chars_end(delimiter + " \t"))
    ]


def _refuse_swallowed_rows(
    block: Block, delimiter: str, width: int, n_numeric: int, n_before: int
) -> None:
    """Two stray quotation marks, such as ditto marks, make one cell of all between them."""
    for column in block.text.values():
        for place in column.str.contains("\n", literal=True).arg_true():
            cells = re.split(f"[{re.escape(delimiter)}\n]", column[place])
            n_numbers = sum(bool(re.fullmatch(r" *-?[0-9.,]*[0-9] *", cell)) for cell in cells)
            n_rows, rest = divmod(column[place].count(delimiter), max(width - 1, 1))
            if n_rows and not rest and n_numbers >= n_rows * max(0.75 * n_numeric, 1):
                raise ValueError(
                    f"row {n_before + place + 1} has a quotation mark that joins it to the rows "
                    "below. Remove the mark, or give --odd-rows keep if they are one cell."
                )


def _single_spaced(data: bytes, delimiter: str) -> bytes:
    """Where spaces part the cells, remove those that only align them."""
    if delimiter != " " or not (data.startswith(b" ") or b"  " in data or b"\n " in data):
        return data
    text = pl.Series([data.decode()]).str.replace_all('(?m)^ +|("[^"]*")|( ) +', "${1}${2}")
    return str(text.item()).encode() or b"\n"


def _first_lines(lines: Lines) -> bytes:
    data = lines.read(_HEAD_BYTES)
    data += b"".join(lines.read() for _ in range(MIN_HEAD_ROWS - data.count(b"\n")))
    return data.removeprefix(BOM_UTF8) or b"\n"


def _sniff(lines: list[str]) -> str:
    lines = [line[:2000] for line in lines if line and not line.startswith("#")]
    sample = "\n".join(lines[:20] + lines[20:][-20:]).replace("\0", "")
    # Every title has spaces, so they count only where nothing else could part the cells.
    marks = [mark for mark in ",;\t|" if mark in sample] or [" "]
    if marks == [","]:  # the usual file, which is spared a quarter of a second
        return ","
    import clevercsv

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=marks)
    return (dialect and dialect.delimiter) or ","
