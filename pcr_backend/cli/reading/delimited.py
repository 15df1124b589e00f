"""Delimited text: CSV, TSV and their relatives, which Polars parses a block at a time."""

from __future__ import annotations

import gzip
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from io import TextIOWrapper
from itertools import islice
from pathlib import Path
from typing import IO, TextIO, cast

import chardet
import clevercsv
import numpy as np
import polars as pl
from numpy.typing import NDArray

from ..options import Options
from .cells import MISSING, spelling_of
from .quoting import standard
from .source import MIN_HEAD_ROWS, Block, FileReader

_BLOCK_CHARACTERS = 8 << 20
_HEAD_CHARACTERS = 256 << 10
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_delimited(path: Path, options: Options) -> FileReader:
    """Open a text file, plain or gzipped."""
    encoding = options.encoding or _encoding(path)
    with _opened(path) as (stream, _), TextIOWrapper(stream, encoding) as lines:
        start = _first_lines(lines)
        delimiter = options.delimiter or _sniff(start.split("\n"))
        start = standard(start, lines, delimiter, 0)
    # One stray long row must not widen all the others.
    lengths = _cell_counts(_single_spaced(start, delimiter), delimiter)[0]
    width = int(max(*lengths[:MIN_HEAD_ROWS], np.quantile(lengths, 0.9)))
    head = _parse(start, delimiter, width, [], 0).head()
    missing = (*MISSING, *options.na)
    spelling = spelling_of(head.words(), options.decimal, missing, european=delimiter == ";")

    def blocks(width: int, numeric: Sequence[int]) -> Iterator[Block]:
        # Each column of each block has a fixed cost, so a wide file takes larger blocks.
        size, n_rows = _BLOCK_CHARACTERS * min(1 + width // 2000, 4), 0
        with _opened(path) as (stream, file), TextIOWrapper(stream, encoding) as lines:
            text = _first_lines(lines)
            while text:
                text = standard(text, lines, delimiter, n_rows)
                # Polars would take 1.234 for a decimal even where the decimal mark is a comma.
                typed = numeric if n_rows and spelling.decimal == "." else []
                block = _parse(text, delimiter, width, typed, file.tell() / path.stat().st_size)
                if '"' in text and options.odd_rows != "keep":
                    _refuse_swallowed_rows(block, delimiter, width, n_rows)
                yield block
                n_rows += len(block)
                text = lines.read(size) + lines.readline()

    guessed = not options.encoding and "1252" in encoding
    notes = ["Read as Windows-1252 text. If names look wrong, give --encoding."] * guessed
    return FileReader(head=head, blocks=blocks, spelling=spelling, notes=notes)


def _parse(text: str, delimiter: str, width: int, typed: Sequence[int], progress: float) -> Block:
    """Split rows into `width` columns, and one more that is filled where a row is too long."""
    text = _single_spaced(text, delimiter)
    as_text = dict.fromkeys(map(str, range(width + 1)), pl.String())
    read = partial(
        pl.read_csv,
        # After a blank line, no first cell can pass for the start of a compressed file.
        b"\n" + text.encode(),
        skip_lines=1,
        has_header=False,
        separator=delimiter,
        missing_columns="insert",
    )
    if typed:
        with suppress(pl.exceptions.PolarsError):  # some cell is not a bare number
            frame = read(schema=as_text | dict.fromkeys(map(str, typed), pl.Float64()))
            words = {int(column.name): column for column in frame.select(pl.col(pl.String))}
            numbers = frame.with_columns(pl.lit(None, pl.Float64).alias(str(j)) for j in words)
            return Block(numbers.to_numpy(), words, progress)
    frame = read(schema=as_text, extra_columns="ignore", truncate_ragged_lines=True)
    lengths, reaches = _cell_counts(text, delimiter)
    words = dict(enumerate(frame)) | {width: pl.Series(np.where(reaches > width, "...", ""))}
    return Block(np.broadcast_to(np.nan, frame.shape), words, progress, lengths)


def _cell_counts(text: str, delimiter: str) -> list[NDArray[np.intp]]:
    """Count each row's cells: all of them, and up to the last that is filled."""
    unquoted = pl.Series([text.removesuffix("\n")]).str.replace_all('""|(")[^"]+"', "${1}")
    rows = unquoted.str.split("\n").explode()
    return [
        each.str.count_matches(delimiter, literal=True).to_numpy().astype(np.intp) + 1
        for each in (rows, rows.str.strip_chars_end(delimiter + " \t"))
    ]


def _refuse_swallowed_rows(block: Block, delimiter: str, width: int, n_before: int) -> None:
    """Two stray quotation marks, such as ditto marks, make one cell of all between them."""
    mark = re.escape(delimiter)
    for column in block.text.values():
        for place in column.str.contains("\n", literal=True).arg_true():
            cell = column[place]
            whole_rows = cell.count(delimiter) % max(width - 1, 1) == 0
            if whole_rows and re.search(rf"(?m){mark} *-?[0-9.,]*[0-9] *({mark}|$)", cell):
                raise ValueError(
                    f"row {n_before + place + 1} has a quotation mark that joins it to the rows "
                    "below. Remove the mark, or give --odd-rows keep if they are one cell."
                )


def _single_spaced(text: str, delimiter: str) -> str:
    """Where spaces part the cells, remove those that only align them."""
    if delimiter != " " or not (text.startswith(" ") or "  " in text or "\n " in text):
        return text
    return pl.Series([text]).str.replace_all('(?m)^ +|("[^"]*")|( ) +', "${1}${2}").item()


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Yield the file's content, and the file itself, whose position gives the progress."""
    with path.open("rb") as file:
        zipped = path.suffix.lower() == ".gz"
        yield (cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file), file


def _encoding(path: Path) -> str:
    """Show chardet the first part of the file that is more than ASCII."""
    with _opened(path) as (stream, _):
        parts = iter(partial(stream.read, 1 << 17), b"")
        sample = next((part for part in parts if not part.isascii() or b"\0" in part), b"")
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError(f"{path.name} is not text, nor a kind of file that pcr --help lists.")
    return encoding


def _first_lines(lines: TextIO) -> str:
    text = lines.read(_HEAD_CHARACTERS) + lines.readline()
    text += "".join(islice(lines, max(MIN_HEAD_ROWS - text.count("\n"), 0)))
    return text.removeprefix("\N{BYTE ORDER MARK}") or "\n"


def _sniff(lines: list[str]) -> str:
    lines = [line[:2000] for line in lines if line and not line.startswith("#")]
    sample = "\n".join(lines[:20] + lines[20:][-20:]).replace("\0", "")
    # Every title has spaces, so they count only where nothing else could part the cells.
    marks = [mark for mark in ",;\t|" if mark in sample] or [" "]
    dialect = clevercsv.Sniffer().sniff(sample, delimiters=marks)
    return (dialect and dialect.delimiter) or ","
