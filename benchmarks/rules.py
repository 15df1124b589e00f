"""Measure the retention rules: ``python -m benchmarks rules [speed | accuracy]``."""

import argparse
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import numpy as np
from sklearn import decomposition

import pcr_backend as pcr

from . import known_rank, published_designs, unseen_designs

Work = Callable[[], Any]
#: The shapes on which ``auto`` is timed, and the most it should take over a fit of fixed share.
FITS = (
    (4_000_000, 32, "float32", 1.3),
    (1_000_000, 128, "float64", 1.3),
    (200_000, 768, "float32", 1.3),
    (40_000, 4_096, "float32", 1.3),
    (10_000, 3_000, "float32", 1.3),
    (20_000, 100, "float64", 1.3),
    (442, 10, "float64", None),
    (1_000, 20_000, "float64", None),
)
#: "planted" has a few strong directions and uneven noise. "smooth" has eigenvalues near 1 / j.
KINDS = ("planted", "smooth")
DRAWS = 200
SUITES = {"published": published_designs, "unseen": unseen_designs, "known_rank": known_rank}
NOISE = ((30, 5), (30, 20), (20, 60), (100, 10), (200, 20), (100, 500), (1000, 100), (20_000, 8))


def table(n: int, p: int, dtype: str, kind: str) -> np.ndarray:
    rng = np.random.default_rng(0)
    k = min(p // 4, 16) if kind == "planted" else min(p, 2000)
    directions = np.linalg.qr(rng.standard_normal((p, k)))[0].T
    lengths = np.linspace(2, 1, k) * p**0.5 if kind == "planted" else np.arange(1, k + 1) ** -0.5
    mixing = (lengths[:, None] * directions).astype(dtype)
    noise = rng.uniform(0.5, 1.5, p) if kind == "planted" else np.full(p, 0.01)
    x = np.empty((n, p), dtype)
    for block in np.array_split(x, max(n * p >> 22, 1)):
        block[:] = rng.standard_normal((len(block), k), dtype) @ mixing
        block += rng.standard_normal(block.shape, dtype) * noise.astype(dtype)
    return x


def race(*works: Work, seconds: float = 4) -> list[float]:
    """Return each one's median time, taking turns so that all meet the same conditions."""
    times: list[list[float]] = [[] for _ in works]
    while len(times[0]) < 3 or sum(map(sum, times)) < seconds:
        for work, own in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            own.append(time.perf_counter() - start)
    return [median(own) for own in times]


def plain_parallel(x: np.ndarray) -> int:
    """Parallel analysis as it is usually written, drawing whole tables."""
    rng = np.random.default_rng(0)
    null = [np.linalg.eigvalsh(np.corrcoef(rng.standard_normal(x.shape).T)) for _ in range(DRAWS)]
    passes = np.linalg.eigvalsh(np.corrcoef(x.T)) > np.quantile(null, 0.95, axis=0)
    return int(np.argmin(passes[::-1]))


def auto_row(n: int, p: int, dtype: str, most: float | None, kind: str) -> str:
    x, auto = table(n, p, dtype, kind), pcr.PCA("auto")
    ours, share = race(lambda: auto.fit(x), lambda: pcr.PCA(0.95).fit(x), seconds=2)
    target = f"at most {most:g}" if most else "none"
    return f"{ours:.4f} | PCA(0.95) {share:.4f} | {ours / share:.2f} times as long | {target}"


def parallel_row() -> str:
    x, rule = table(20_000, 100, "float64", "planted"), pcr.rules.Parallel(n_draws=DRAWS)
    assert rule(x, scale=True).n_components == plain_parallel(x)
    ours, peer = race(lambda: rule(x, scale=True), lambda: plain_parallel(x))
    return f"{ours:.4f} | NumPy {peer:.2f} | {peer / ours:.0f} times as fast | at least 50"


def minka_row() -> str:
    x = table(5_000, 500, "float64", "planted")
    ours, peer = race(lambda: pcr.PCA("mle").fit(x), lambda: decomposition.PCA("mle").fit(x))
    return f"{ours:.4f} | scikit-learn {peer:.2f} | {peer / ours:.0f} times as fast | at least 50"


def report_row(kind: str) -> str:
    x = table(100_000, 768, "float32", kind)
    ours, fit = race(lambda: str(pcr.retain(x)), lambda: pcr.PCA(0.9).fit(x))
    return f"{ours:.4f} | PCA(0.9) {fit:.4f} | {ours / fit:.2f} times as long | at most 3"


def speed(only: str) -> None:
    rows: dict[str, Callable[[], str]] = {
        f"auto, {fit[0]:,} x {fit[1]:,} {fit[2]}, {kind}": partial(auto_row, *fit, kind)
        for fit in FITS
        for kind in KINDS
    }
    rows["parallel, 20,000 x 100"] = parallel_row
    rows["minka, 5,000 x 500"] = minka_row
    rows |= {f"report, 100,000 x 768 float32, {kind}": partial(report_row, kind) for kind in KINDS}
    print("| Work | Seconds | Against | Ratio | Target |\n|---|---|---|---|---|")
    for name, row in rows.items():
        if only in name:
            print(f"| {name} | {row()} |", flush=True)


def accuracy(suite: str, seed: int, per_family: int, names: list[str]) -> None:
    """Print how often each rule gives exactly the true count, on the correlation matrix."""
    right: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    claimed = []
    for family, k, x in SUITES[suite].cases(seed, per_family):
        spectrum = pcr.spectrum(x, scale=True)
        for name in names:
            try:
                result = pcr.rules.RULES[name](spectrum)
            except pcr.rules.NotApplicableError:
                right[name][family].append(False)
                continue
            right[name][family].append(result.n_components == k)
            if result.confidence is not None:
                claimed.append((result.confidence, result.n_components == k))
    scores = {name: [np.mean(each) for each in own.values()] for name, own in right.items()}
    print(f"\n{suite}\n\n| Rule | All | {' | '.join(right['auto'])} |")
    print(f"|---|{'--:|' * (len(right['auto']) + 1)}")
    for name, own in sorted(scores.items(), key=lambda item: -sum(item[1])):
        cells = " | ".join(f"{100 * x:.0f}" for x in own)
        print(f"| `{name}` | {100 * np.mean(own):.1f} | {cells} |")
    confidence, correct = np.array(claimed).T
    sure = confidence >= 0.9
    print(
        f"\nauto's mean confidence is {confidence.mean():.1%}. It claims 0.9 or more on "
        f"{sure.mean():.1%} of the tables, and is right on {correct[sure].mean():.1%} of those."
    )


def false_alarms(seed: int, per_shape: int) -> None:
    """Print how often ``auto`` finds a component in independent normal columns."""
    rng = np.random.default_rng(seed)
    for shape in NOISE:
        counts = [pcr.rules.Auto()(rng.normal(size=shape)).n_components for _ in range(per_shape)]
        print(f"false alarms, {shape[0]:,} x {shape[1]:,}: {np.mean(np.array(counts) > 0):.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["speed", "accuracy"], help="default: both")
    parser.add_argument(
        "--only", default="", help="only the rows or suites with this in their name"
    )
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--per-family", type=int, default=40)
    parser.add_argument("--rules", nargs="+", help="beside auto. Default: all that need no rows")
    arguments = parser.parse_args()
    others = arguments.rules or [name for name, x in pcr.rules.RULES.items() if not x.needs_rows]
    names = list(dict.fromkeys(["auto", *others]))
    warnings.simplefilter("ignore", UserWarning)
    if arguments.part != "accuracy":
        speed(arguments.only)
    if arguments.part != "speed":
        for suite in SUITES:
            if arguments.only in suite:
                accuracy(suite, arguments.seed, arguments.per_family, names)
        if arguments.only in "noise":
            false_alarms(arguments.seed, 25 * arguments.per_family)
