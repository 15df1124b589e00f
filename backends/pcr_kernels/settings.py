"""Hold a process-wide setting at one value while any thread needs it there."""

import threading
from collections.abc import Callable


class Held:
    """A context that the first thread to enter sets up, and the last to leave undoes.

    ``override`` changes the setting, and returns the function that changes it back.
    """

    def __init__(self, override: Callable[[], Callable[[], None]]) -> None:
        self._override = override
        self._lock = threading.Lock()
        self._holders = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._restore = self._override()
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._restore()
