"""Quotation marks as people type them, put as the CSV standard has them.

Polars reads only standard text. Elsewhere it may fail, or join two rows.
"""

import re
from typing import TextIO

import numpy as np

_LONGEST_CELL = 10_000_000  # characters
_QUOTED = r'"[^"]*+(?:""[^"]*+)*+'  # but for the closing mark


def standard(text: str, rest: TextIO, delimiter: str, n_before: int) -> str:
    """Requote whole lines, reading on in `rest` if they end inside a cell.

    `n_before` is the number of rows above them.
    """
    if '"' not in text or _is_standard(text, delimiter):
        return text
    mark = re.escape(delimiter)
    pad = "" if delimiter == " " else " *+"
    cell = (
        rf'(?<![^{mark}\n]){pad}(?:({_QUOTED}"){pad}(?![^{mark}\n])|([^{mark}\n"]*+"[^{mark}\n]*))'
    )
    pieces, done, pattern = [], 0, re.compile(cell)
    while match := pattern.search(text, done):
        quoted, bare = match.groups()
        if bare and bare.startswith('"'):
            unclosed = re.compile(_QUOTED).fullmatch(text, match.start(2))
            if unclosed and (more := _to_next_quote(rest)):
                text += more
                continue
            if unclosed or bare.count('"') % 2:
                above = re.sub(f'{_QUOTED}"', "", "".join(pieces)) + text[done : match.start()]
                row = n_before + above.count("\n") + 1
                raise ValueError(
                    f"row {row} has a quotation mark that is not closed. Close it, or remove it."
                )
        pieces += [text[done : match.start()], quoted or '"' + bare.replace('"', '""') + '"']
        done = match.end()
    return "".join([*pieces, text[done:]])


def _is_standard(text: str, delimiter: str) -> bool:
    """Tell whether marks open and close by turns, each at the edge of a cell or doubled."""
    codes = np.frombuffer(f"\n{text}\n".encode(), np.uint8)
    marks = np.flatnonzero(codes == ord('"'))
    outside = np.concatenate([codes[marks[::2] - 1], codes[marks[1::2] + 1]])
    return len(marks) % 2 == 0 and bool(np.isin(outside, list(f'{delimiter}\n"'.encode())).all())


def _to_next_quote(rest: TextIO) -> str:
    """Return the lines up to the next quotation mark, or nothing if there is none near."""
    lines, size = [], 0
    while size < _LONGEST_CELL and (line := rest.readline()):
        lines.append(line)
        size += len(line)
        if '"' in line:
            return "".join(lines)
    return ""
