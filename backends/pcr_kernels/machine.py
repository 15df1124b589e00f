"""The host's cores and memory."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# The BLAS thread count belongs to the whole process, so only one caller at a time may lower it.
_lowered = threading.Lock()
_own = threading.local()


def _blas() -> Any:
    return _libraries("scipy.linalg" in sys.modules)


@cache
def _libraries(with_scipy: bool) -> Any:
    """The loaded BLAS libraries. SciPy brings one of its own, so its import means a new look."""
    return ThreadpoolController().select(user_api="blas")


@cache
def has_small_matrix_kernels() -> bool:
    """Whether BLAS multiplies small matrices without first packing them (OpenBLAS on AVX-512)."""
    kernels = {library.get("architecture") for library in _blas().info()}
    return bool(kernels) and kernels <= {"SkylakeX", "Cooperlake", "SapphireRapids"}


def threads() -> int:
    """The threads that this one may use: as many as BLAS has, which follows the user's limits."""
    own = getattr(_own, "threads", None)
    return own or min((library.num_threads for library in _blas().lib_controllers), default=1)


@contextmanager
def _allowed(count: int) -> Iterator[None]:
    before, _own.threads = getattr(_own, "threads", None), count
    try:
        yield
    finally:
        _own.threads = before


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    if not _lowered.acquire(blocking=False):  # another thread has lowered it, and will restore it
        yield
        return
    try:
        with _allowed(threads()), _blas().limit(limits=1):
            yield
    finally:
        _lowered.release()


def in_threads(
    work: Callable[[Iterable[Item]], Result], items: Sequence[Item], workers: int
) -> list[Result]:
    """Give each of ``workers`` threads a fixed share of ``items``, so that results repeat."""
    stop = threading.Event()

    def run(index: int) -> Result:
        share = items[index * len(items) // workers : (index + 1) * len(items) // workers]
        with _allowed(1), np.errstate(all="ignore"):
            return work(takewhile(lambda _: not stop.is_set(), share))

    with single_threaded_blas(), ThreadPoolExecutor(workers - 1) as pool:
        try:
            others = [pool.submit(run, index) for index in range(1, workers)]
            return [run(0), *(other.result() for other in others)]
        finally:
            stop.set()  # after an interrupt or an error, the rest end at their next item


def memory_limit() -> int:
    """The most bytes that this process could hold: the machine's, its container's or its own."""
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    with suppress(OSError, ValueError):  # no control group, or one with no limit
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
