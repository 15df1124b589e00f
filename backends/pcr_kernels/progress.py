"""Progress bars for the long loops of a fit. Only the outermost loop that is running has one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import TypeVar

Item = TypeVar("Item")

# A new thread starts with the default, so a worker's inner loops are silent too.
_SHOWN = ContextVar("progress", default=False)


@contextmanager
def shown(show: bool) -> Iterator[None]:
    """Turn the bars on or off for this thread."""
    token = _SHOWN.set(show)
    try:
        yield
    finally:
        _SHOWN.reset(token)


class Stage:
    """A context with a bar, if bars are shown. Without a ``total`` it only counts."""

    def __init__(self, name: str, total: int | None = None, unit: str = "block") -> None:
        self._bar = None
        if _SHOWN.get():
            from tqdm.auto import tqdm

            self._bar = tqdm(desc=name, total=total, unit=unit, leave=False)
            self._lock = Lock()

    def __enter__(self) -> "Stage":
        if self._bar is not None:
            self._token = _SHOWN.set(False)
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            _SHOWN.reset(self._token)
            self._bar.close()

    def advance(self, count: int = 1) -> None:
        """Count finished work. Any thread may."""
        if self._bar is not None:
            with self._lock:
                self._bar.update(count)

    def each(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the items, and count each one when the next is asked for."""
        for item in items:
            yield item
            self.advance()

    def note(self, text: str) -> None:
        """Show a few words beside the bar."""
        if self._bar is not None:
            self._bar.set_postfix_str(text)
