"""Tables shaped like users' data: single cells, documents and embeddings.

    python -m benchmarks users [CASES] [--real FILE.npy] [--no-numba] [--uncentred] [--folder DIR]

--real adds a table of real embeddings. --uncentred also times center=False beside TruncatedSVD.
--folder keeps the generated tables for later runs.
"""

import argparse
import pickle
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.decomposition import PCA, TruncatedSVD

import pcr_backend as pcr

from .measuring import duration, machine, timed
from .workloads import cells, documents, embeddings

#: How to make each table, and the numbers of components to fit.
CASES: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "cells": (partial(cells, 50_000, 2000, 0.12), (50,)),
    "genes": (partial(cells, 30_000, 15_000, 0.07), (50,)),
    "documents": (partial(documents, 60_000, 60_000), (50,)),
    "notes": (partial(documents, 6000, 9000, 20), (20, 100, 300)),
    "embeddings": (partial(embeddings, 200_000, 768), (64,)),
    "activations": (partial(embeddings, 40_000, 4096), (32, 256)),
}
_REAL_ROWS = 160_000


def repeated(path: Path) -> np.ndarray:
    """Real rows, repeated if too few. Each cell moves by about 5%, so tiny columns stay tiny."""
    x = np.load(path)
    if len(x) >= _REAL_ROWS:
        return x
    x = np.resize(x, (_REAL_ROWS, x.shape[1]))
    x *= 1 + 0.05 * np.random.default_rng(0).standard_normal(x.shape, "float32")
    return x


def kept(path: Path, make: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_bytes(pickle.dumps(make()))
    return pickle.loads(path.read_bytes())


def residual(x: Any, fit: Any) -> float:
    """The longest of ``covariance @ v - value * v``, in float64, over the largest eigenvalue."""
    vectors, values = fit.components_.T.astype(float), fit.explained_variance_
    blocks = [x[start : start + 5000] for start in range(0, x.shape[0], 5000)]
    mean = sum(block.astype(float).sum(axis=0) for block in blocks) / x.shape[0]
    images = sum(block.T @ (block @ vectors - mean @ vectors) for block in blocks)
    return np.linalg.norm(images / (x.shape[0] - 1) - vectors * values, axis=0).max() / values[0]


def show(name: str, x: Any, k: int) -> None:
    print(f"\n{name} {x.shape[0]:,} x {x.shape[1]:,}, k={k}")
    ours, peer = pcr.PCA(k).fit(x), PCA(k)  # the first fit may load Numba
    for method in ("fit", "transform"):
        own, theirs = (timed(partial(getattr(each, method), x)) for each in (ours, peer))
        print(f"  {method:10}{duration(own):>12}{duration(theirs):>14}  ratio {theirs / own:5.2f}")
        if method == "fit" and isinstance(x, np.ndarray):
            bare = timed(lambda: x.T @ x)
            print(f"  {'x.T @ x':22}{duration(bare):>14}  ratio {bare / own:5.2f}")
    print(f"  {'residual':10}{residual(x, ours):12.0e}{residual(x, peer):14.0e}", flush=True)


def show_uncentred(x: Any, k: int) -> None:
    """ARPACK is the peer of equal accuracy. The default, randomized solver is approximate."""
    ours, peers = pcr.PCA(k, center=False), [TruncatedSVD(k, algorithm="arpack"), TruncatedSVD(k)]
    own = timed(partial(ours.fit, x))
    for peer in peers:
        theirs = timed(partial(peer.fit, x))
        error = np.abs(peer.singular_values_ / ours.singular_values_ - 1).max()
        print(
            f"  uncentred {duration(own):>12}{duration(theirs):>14}  ratio {theirs / own:5.2f}"
            f"  ({peer.algorithm}, whose singular values differ by up to {error:.0e})",
            flush=True,
        )


def show_default(x: Any) -> None:
    auto = pcr.PCA()
    own, fixed = timed(partial(auto.fit, x)), timed(partial(pcr.PCA(50).fit, x))
    count = auto.retention_.n_components
    print(f"  PCA() finds {count}, keeps {auto.n_components_}, takes {own / fixed:.2f} of PCA(50)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--real", type=Path)
    parser.add_argument("--no-numba", action="store_true")
    parser.add_argument("--uncentred", action="store_true")
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    warnings.simplefilter("ignore", UserWarning)
    if options.no_numba:
        sys.modules["numba"] = None  # which makes its import fail
    print(f"{machine()}\nColumns: ours, then scikit-learn at its defaults.")
    for name in options.cases or CASES:
        make, counts = CASES[name]
        x = kept(options.folder / f"{name}.pickle", make) if options.folder else make()
        for k in counts:
            show(name, x, k)
            if options.uncentred:
                show_uncentred(x, k)
        if name in ("genes", "documents"):
            show_default(x)
    if options.real:
        show(options.real.stem, x := repeated(options.real), 64)
        if options.uncentred:
            show_uncentred(x, 64)


if __name__ == "__main__":
    main()
