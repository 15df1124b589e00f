"""The host's cores and memory."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager
from functools import cache, partial
from importlib import import_module
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from .settings import temporarily

Item = TypeVar("Item")
Result = TypeVar("Result")

_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_SINGLE_THREADED = 1  # Accelerate's BLAS_THREADING_SINGLE_THREADED

# A thread count that belongs to the whole process may be lowered by only one caller at a time.
# `setdefault` decides which: after an interrupt, a lock could not say who had acquired it.
_lowered: dict[str, object] = {}
_own = threading.local()


def _blas() -> Any:
    return _libraries("scipy.linalg" in sys.modules)


@cache
def _libraries(with_scipy: bool) -> Any:
    """The loaded BLAS libraries. SciPy brings one of its own, so its import means a new look."""
    return ThreadpoolController().select(user_api="blas")


def _limited_per_thread(library: Any) -> bool:
    """Whether a limit holds only for the thread that sets it. Microsoft's OpenMP shares one."""
    openmp = getattr(library, "threading_layer", None) == "openmp" and sys.platform != "win32"
    return library.internal_api == "mkl" or (library.internal_api == "openblas" and openmp)


@cache
def _accelerate() -> Any:
    """Apple's BLAS, which threadpoolctl does not list, if it has a switch for each thread."""
    library = ctypes.CDLL(_ACCELERATE) if sys.platform == "darwin" else None
    return library if hasattr(library, "BLASSetThreading") else None  # from macOS 15


@cache
def widest_small_product(itemsize: int) -> int:
    """The most columns at which small products beat one large symmetric one, or else 0.

    OpenBLAS on AVX-512 multiplies small matrices without first packing them. That goes far on AMD's
    Zen, but not on Intel's Ice Lake, which OpenBLAS names alike and which has no bfloat16.
    """
    kernels = {library.get("architecture") for library in _blas().info()}
    if not (kernels and kernels <= {"SkylakeX", "Cooperlake", "SapphireRapids"}):
        return 0
    if not import_module("numpy._core._multiarray_umath").__cpu_features__.get("AVX512BF16"):
        return 32
    return 256 if itemsize == 8 else 96


def threads() -> int:
    """The threads that this one may use: as many as BLAS has, which follows the user's limits."""
    own = getattr(_own, "threads", None)
    counts = (library.num_threads for library in _blas().lib_controllers)
    return own or min(counts, default=0) or _unlisted_threads()


def _unlisted_threads() -> int:
    """The threads for a BLAS that does not say how many it has: the cores, within any limit."""
    if _accelerate() and _accelerate().BLASGetThreading() == _SINGLE_THREADED:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for name in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        limit = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP lists nested levels
        if limit.isdecimal() and int(limit):
            return min(int(limit), cores or 1)
    return cores or 1


def single_threaded_blas(allowed: int | None = None) -> AbstractContextManager[None]:
    """Hold this thread's BLAS to one thread. Meanwhile `threads` is ``allowed``, or unchanged."""
    undo: list[Callable[[], object]] = []  # each step is listed before its change is made

    def lower() -> None:
        undo.append(partial(setattr, _own, "threads", getattr(_own, "threads", None)))
        nested, _own.threads, blas = getattr(_own, "threads", None), allowed or threads(), _blas()
        if nested:  # this thread has lowered it already, and will restore it
            return
        # Its threads start on demand, and serve every `in_threads` until the limit is lifted.
        # They end with its last reference. An interrupt in `shutdown` could leave a lock held.
        undo.append(partial(setattr, _own, "pool", None))
        _own.pool = ThreadPoolExecutor(_own.threads)
        if _lowered.setdefault("by", undo) is not undo:  # another has, and will restore it
            own = filter(_limited_per_thread, blas.lib_controllers)
            blas = blas.select(filepath=[library.filepath for library in own])
        if blas.lib_controllers:
            undo.append(partial(_restore, blas.limit(limits=None)))
            blas.limit(limits=1)
        if accelerate := _accelerate():
            undo.append(partial(accelerate.BLASSetThreading, accelerate.BLASGetThreading()))
            accelerate.BLASSetThreading(_SINGLE_THREADED)

    def restore() -> None:
        while undo:
            undo[-1]()
            undo.pop()
        if _lowered.get("by") is undo:
            _lowered.clear()

    return temporarily(lower, restore)


def _restore(limits: AbstractContextManager[Any]) -> None:
    # Unlike `restore_original_limits`, leaving the context lets other threads set limits again.
    with limits:
        pass


def in_threads(
    work: Callable[[Iterable[Item]], Result], items: Sequence[Item], workers: int
) -> list[Result]:
    """Give each of ``workers`` threads a fixed share of ``items``, so that results repeat."""
    stop = threading.Event()

    def run(index: int) -> Result:
        share = items[index * len(items) // workers : (index + 1) * len(items) // workers]
        with single_threaded_blas(allowed=1), np.errstate(all="ignore"):
            return work(takewhile(lambda _: not stop.is_set(), share))

    others: list[Future[Result]] = []
    with single_threaded_blas():
        try:
            others.extend(_own.pool.submit(run, index) for index in range(1, workers))
            return [run(0), *(other.result() for other in others)]
        finally:
            stop.set()  # after an interrupt or an error, the rest end at their next item
            wait(others)


def memory_limit() -> int:
    """The most bytes that this process could hold: the machine's, its container's or its own."""
    import proclimits

    container = proclimits.get_memory_budget()  # from control groups, or a Windows job object
    limits = [proclimits.get_machine_memory_bytes(), container.limit if container else None]
    if sys.platform != "win32":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min((limit for limit in limits if limit and limit > 0), default=sys.maxsize)
