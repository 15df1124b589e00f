"""Time the command beside scikit-learn, and measure accuracy and memory.

    python -m benchmarks tables [csv] [wide] [--repeats 3] [--folder DIR]

The CSV case writes a 1 GB file to a temporary folder, or keeps it in --folder for later runs.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

_COMMAND = "import sys; from pcr_backend.cli import main; sys.exit(main())"
_PEER = """
import json, sys
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler
x = StandardScaler().fit_transform(pd.read_csv(sys.argv[1]))
print(json.dumps({"explained_variance_ratio": PCA().fit(x).explained_variance_ratio_.tolist()}))
"""


def race(repeats: int, *runners: Callable[[], Any]) -> list[tuple[float, Any]]:
    """Run the runners by turns, and return each one's median time and last result."""
    times: list[list[float]] = [[] for _ in runners]
    results: list[Any] = [None] * len(runners)
    for _ in range(repeats):
        for index, runner in enumerate(runners):
            start = time.perf_counter()
            results[index] = runner()
            times[index].append(time.perf_counter() - start)
    return list(zip(map(median, times), results, strict=True))


def report(title: str, ours: float, peer: float, remark: str) -> None:
    print(f"{title}: {ours:.2f} s, peer {peer:.2f} s, ratio {peer / ours:.1f}; {remark}")


def in_process(*arguments: str) -> tuple[np.ndarray, float]:
    """Run Python, and return the shares of variance that it prints and its peak memory in MB."""
    with subprocess.Popen([sys.executable, "-c", *arguments], stdout=subprocess.PIPE) as child:
        assert child.stdout is not None
        shares = json.load(child.stdout)["explained_variance_ratio"]
        peak = os.wait4(child.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return np.array(shares), peak / 1e6


def file_case(repeats: int, folder: Path, n: int, p: int) -> None:
    path = folder / f"{n}x{p}.csv"
    if not path.exists():
        # A child's peak memory starts from its parent's, so this process must stay small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_csv, path, n, p).result()
    (ours, (shares, peak)), (theirs, (expected, their_peak)) = race(
        repeats,
        lambda: in_process(_COMMAND, str(path), "--json"),
        lambda: in_process(_PEER, str(path)),
    )
    remark = (
        f"peak memory {peak:,.0f} MB, peer {their_peak:,.0f} MB; "
        f"shares of variance differ by {np.abs(shares - expected).max():.0e}"
    )
    report(f"CSV {n:,} x {p:,}, {path.stat().st_size / 1e6:,.0f} MB", ours, theirs, remark)


def write_csv(path: Path, n: int, p: int) -> None:
    import polars as pl

    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((5, p))
    with path.open("wb") as file:
        for start in range(0, n, 100_000):
            rows = min(100_000, n - start)
            values = rng.standard_normal((rows, 5)) @ mixing + rng.standard_normal((rows, p)) + 10
            pl.DataFrame(values).write_csv(file, include_header=start == 0, float_precision=6)


CASES: dict[str, Callable[[int, Path], None]] = {
    "csv": lambda repeats, folder: file_case(repeats, folder, 2_110_000, 50),
    "wide": lambda repeats, folder: file_case(repeats, folder, 200, 7_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    with TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            if name in options.cases or not options.cases:
                case(options.repeats, options.folder or Path(scratch))


if __name__ == "__main__":
    main()
