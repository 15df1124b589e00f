"""Timing, peak memory and test tables, for every benchmark."""

import ctypes
import gc
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

Work = Callable[[], Any]


def timed(work: Work, seconds: float = 1.0) -> float:
    """The median time of one call: of at least three, unless one alone is slow."""
    time.sleep(0.1)  # idle threads of the last library spin for a while, and would take a core
    times: list[float] = []
    while sum(times) < seconds or (len(times) < 3 and sum(times) < 3 * seconds):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def with_peak(work: Work) -> tuple[Any, float]:
    """The result, and how far resident memory rose meanwhile, in bytes (NaN but on Linux)."""
    if platform.system() != "Linux":
        return work(), float("nan")

    def high_water() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed, and kept, would hide the rise
    Path("/proc/self/clear_refs").write_text("5")
    before = high_water()
    return work(), high_water() - before


def table(n: int, p: int, dtype: str, seed: int = 0) -> np.ndarray:
    """Up to 50 shared directions of falling strength, in unit noise, with means up to 5."""
    rng, k = np.random.default_rng(seed), max(min(50, p // 4, n // 4), 1)
    directions = np.linalg.qr(rng.standard_normal((p, k)))[0].T
    directions *= (np.sqrt(3 * p) / np.arange(1, k + 1) ** 0.7)[:, None]
    x, mean = np.empty((n, p), dtype), rng.uniform(-5, 5, p)
    for start in range(0, n, 50_000):
        block = x[start : start + 50_000]
        block[:] = rng.standard_normal(block.shape, "float32") + mean
        block += rng.standard_normal((len(block), k)) @ directions
    return x


def exact_eigenvalues(x: np.ndarray, scale: bool = False) -> np.ndarray:
    rows = x - x.mean(0, dtype=np.float64)
    if scale:
        rows /= np.sqrt(np.einsum("ij,ij->j", rows, rows) / (len(x) - 1))
    gram = rows.T @ rows if len(x) >= x.shape[1] else rows @ rows.T
    return np.linalg.eigvalsh(gram)[::-1] / (len(x) - 1)


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} us" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"


def machine() -> str:
    blas = next(each for each in threadpool_info() if each["user_api"] == "blas")
    return (
        f"{platform.machine()}, {blas['num_threads']} threads, {blas['internal_api']} "
        f"{blas.get('architecture', '')}, NumPy {np.__version__}, "
        f"Python {platform.python_version()}"
    )
