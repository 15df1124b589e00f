"""Quotation marks as people type them, put as the CSV standard has them.

Polars reads only standard text. On any other it may fail, or join two rows.
"""

import re

import numpy as np

from .text import Lines

_LONGEST_CELL = 10_000_000  # bytes
_OPEN = rb'"[^"]*+(?:""[^"]*+)*+'  # a quoted cell, but for its closing mark


def standard(data: bytes, rest: Lines, delimiter: str, n_before: int) -> bytes:
    """Requote whole lines, reading on in `rest` if they end inside a cell.

    `n_before` is the number of rows above them.
    """
    if b'"' not in data or _is_standard(data, delimiter):
        return data
    inner = b"[^%b\n]" % re.escape(delimiter.encode())
    pad = b"" if delimiter == " " else b" *+"
    proper, stray = rb'(%b")%b(?!%b)' % (_OPEN, pad, inner), rb'(%b*?"%b*)' % (inner, inner)
    cell = re.compile(rb"(?<!%b)%b(?:%b|%b)" % (inner, pad, proper, stray))
    pieces: list[bytes] = []
    done = 0
    while match := cell.search(data, done):
        quoted, bare = match.groups()
        if bare and bare.startswith(b'"'):
            unclosed = re.compile(_OPEN).fullmatch(data, match.start(2))
            if unclosed and (more := _to_next_quote(rest)):
                data += more
                continue
            if unclosed or bare.count(b'"') % 2:
                above = re.sub(_OPEN + b'"', b"", b"".join(pieces)) + data[done : match.start()]
                row = n_before + above.count(b"\n") + 1
                raise ValueError(
                    f"row {row} has a quotation mark that is not closed. Close it, or remove it."
                )
        pieces += [data[done : match.start()], quoted or b'"%b"' % bare.replace(b'"', b'""')]
        done = match.end()
    return b"".join([*pieces, data[done:]])


def _is_standard(data: bytes, delimiter: str) -> bool:
    """Tell whether marks open and close by turns, each at the edge of a cell or doubled."""
    codes = np.frombuffer(b"\n%b\n" % data, np.uint8)
    marks = np.flatnonzero(codes == ord('"'))
    outside = np.concatenate([codes[marks[::2] - 1], codes[marks[1::2] + 1]])
    return len(marks) % 2 == 0 and bool(np.isin(outside, list(f'{delimiter}\n"'.encode())).all())


def _to_next_quote(rest: Lines) -> bytes:
    """Return the lines up to the next quotation mark, or nothing if there is none near."""
    lines = bytearray()
    while len(lines) < _LONGEST_CELL and (line := rest.read()):
        lines += line
        if b'"' in line:
            return bytes(lines)
    return b""
