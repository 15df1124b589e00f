"""A text file as UTF-8 lines, whatever its encoding, its line ends and its compression."""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

import chardet

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def encoding_of(path: Path) -> str:
    """Show chardet the first part of the file that is more than ASCII."""
    with _opened(path) as (stream, _):
        parts = iter(partial(stream.read, 1 << 17), b"")
        sample = next((part for part in parts if not part.isascii() or b"\0" in part), b"")
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError(f"{path.name} is not text, nor a kind of file that pcr --help lists.")
    return encoding


class Lines:
    """Hands out whole lines, each ending in a line feed."""

    def __init__(self, stream: IO[Any], file: IO[bytes], size: int) -> None:
        self._stream, self._file, self._size = stream, file, size

    def read(self, size: int = 0) -> bytes:
        """Return about so many bytes, and at least a line, until the file ends."""
        part = self._stream.read(size) + self._stream.readline()
        data: bytes = part.encode() if isinstance(part, str) else part
        return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data

    @property
    def progress(self) -> float:
        return self._file.tell() / self._size


@contextmanager
def lines_of(path: Path, encoding: str) -> Iterator[Lines]:
    with _opened(path) as (stream, file):
        # Decoding UTF-8 only to encode it again would add a third to the time of a large file.
        text = stream if encoding.lower().startswith("utf-8") else TextIOWrapper(stream, encoding)
        yield Lines(text, file, path.stat().st_size)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, IO[bytes]]]:
    """Yield the file's content, and the file itself, whose position gives the progress."""
    with path.open("rb") as file:
        try:
            yield (gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file), file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path.name} is not a whole gzip file ({error}).") from None
