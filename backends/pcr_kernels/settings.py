"""Change a setting for a while, and leave it as it was, whatever interrupts the work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial


@contextmanager
def temporarily(change: Callable[[], None], undo: Callable[[], None]) -> Iterator[None]:
    """Call ``change`` on entry and ``undo`` on exit.

    Ctrl-C can stop either one halfway, so ``undo`` must cope with half a change, and is called
    twice. Should it stop the ``with`` statement itself, Python closes this generator as soon as
    the exception is dropped, which a class with ``__exit__`` could not rely on.
    """
    try:
        try:
            change()
            yield
        finally:
            undo()
    finally:
        undo()


class Held:
    """A process-wide setting that the first thread to hold changes, and the last changes back.

    ``save`` returns the function that puts the setting back as it is now. ``change`` comes after
    it, so that no interrupt can leave a change with no way back.
    """

    def __init__(self, save: Callable[[], Callable[[], None]], change: Callable[[], None]) -> None:
        self._save, self._change = save, change
        self._restore: Callable[[], None] | None = None
        self._lock = threading.RLock()
        self._holders: set[object] = set()  # not a count, so that leaving twice is harmless

    def hold(self) -> AbstractContextManager[None]:
        holder = object()
        return temporarily(partial(self._add, holder), partial(self._remove, holder))

    def _add(self, holder: object) -> None:
        with self._lock:
            self._holders.add(holder)
            if self._restore is None:
                self._restore = self._save()
                self._change()

    def _remove(self, holder: object) -> None:
        with self._lock:
            self._holders.discard(holder)
            if self._restore is not None and not self._holders:
                self._restore()
                self._restore = None
