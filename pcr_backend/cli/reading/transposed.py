"""--transpose: a file with its samples in columns, turned in memory."""

from __future__ import annotations

import numpy as np

from ... import memory_limit
from .header import read_head
from .source import Block, FileReader

_BYTES_A_CELL = 64  # a number and a reference to text, in the copies that turning takes


def transposed(source: FileReader) -> FileReader:
    """Return a reader whose rows are the file's columns, without the titles above them."""
    head = read_head(source, header=True, skip_rows=[])
    width, most = len(head.names), memory_limit() // _BYTES_A_CELL
    # The index of a data frame is stored last, but it holds the names.
    order = sorted(range(width), key=lambda index: index not in source.declared)
    numbers, words, start = [np.full((1, width), np.nan)], [np.array([head.headings], object)], 1
    for block in source.blocks(width, order[1:]):
        rows = np.arange(start, start + len(block))
        start += len(block)
        if start * width > most:
            raise ValueError(f"--transpose holds the table in memory, where {most:,} cells fit.")
        body = rows >= head.first_row
        if len(long := rows[body & block.reaches_past(width)]):
            raise ValueError(f"row {long[0]} has more cells than the table's {width} columns.")
        numbers.append(block.numbers[body, :width])
        words.append(block.words(range(width))[body])
    block = Block.of_cells(np.vstack(numbers).T[order], np.vstack(words).T[order])
    return FileReader(
        head=block.head(),
        blocks=lambda *_: iter([block]),
        spelling=source.spelling,
        notes=[*head.notes, "Transposed: a row here is a column of the file."],
    )
