"""Shapes, layouts and features off the speed table, each beside scikit-learn, worst ratio last."""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import pcr_backend as pcr
from pcr_backend.torch import PCA as Layer

from .measuring import Work, duration, machine, table, timed
from .workloads import cells, documents, embeddings

Pair = tuple[str, Work, Work]


def fit(title: str, x: object, k: float = 0.9, theirs: object = None) -> Pair:
    given = x if theirs is None else theirs
    return f"fit {title}, k={k}", lambda: pcr.PCA(k).fit(x), lambda: PCA(k).fit(given)


def transform(title: str, x: object, k: float) -> Pair:
    ours, theirs = pcr.PCA(k).fit(x), PCA(k).fit(x)
    return f"transform {title}, k={k}", lambda: ours.transform(x), lambda: theirs.transform(x)


def shapes() -> Iterator[Pair]:
    for n, p in [(30, 2), (5003, 3), (2_000_001, 2), (700_001, 7), (3001, 77), (90_001, 201)]:
        for dtype in ("float32", "float64"):
            yield fit(f"{n:,} x {p:,} {dtype}", table(n, p, dtype))
    for n, p in [(20_011, 500), (499, 501), (1501, 1499), (37, 10_000), (601, 10_000)]:
        x = table(n, p, "float32")
        yield from (fit(f"{n:,} x {p:,} float32", x, k) for k in (0.9, 5))
    yield fit("600,000 x 120 float64", table(600_000, 120, "float64"))
    yield transform("1,501 x 1,499 float32", table(1501, 1499, "float32"), 0.9)


def leading() -> Iterator[Pair]:
    rng = np.random.default_rng(0)
    for n, p, dtype in [(6000, 2000, "float32"), (6000, 2000, "float64"), (1500, 9000, "float32")]:
        slow = rng.standard_normal((n, p), dtype) * np.arange(1, p + 1, dtype=dtype) ** -0.1
        yield from (fit(f"{n:,} x {p:,} {dtype}, slow decay", slow, k) for k in (10, 100))
    yield fit("10,000 x 10,000 float32", table(10_000, 10_000, "float32"), 10)


def layouts() -> Iterator[Pair]:
    x, shape = table(300_007, 60, "float32"), "300,007 x 60"
    half = torch.from_numpy(x).bfloat16()
    yield fit(f"{shape} Fortran order", np.asfortranarray(x))
    yield fit(f"{shape} every other column", np.repeat(x, 2, axis=1)[:, ::2])
    yield fit(f"{shape} float16", x.astype("float16"))
    yield fit(f"{shape} bfloat16 tensor", half, theirs=half.float().numpy())
    yield from (fit(f"{shape} {kind}", np.abs(x * 9).astype(kind)) for kind in ("uint8", "int64"))
    yield fit(f"{shape} pandas", pd.DataFrame(x.astype(float)).add_prefix("x"))
    yield fit(f"{shape} ReLU, some columns all zero", np.maximum(x, 0) * (np.arange(60) > 5))
    yield fit(f"{shape} two-valued", (x > x[0]) * np.float32(0.7))
    yield fit(f"{shape} rows that sum to 0", x - x.mean(1, keepdims=True), 59)
    yield fit(f"{shape} mixed units", x * np.geomspace(1e-4, 1e4, 60, dtype="float32"), 30)
    weights = np.arange(len(x)) % 3
    ours = partial(pcr.PCA(0.9).fit, x, sample_weight=weights)
    yield f"fit {shape} weighted", ours, lambda: PCA(0.9).fit(np.repeat(x, weights, axis=0))


def methods() -> Iterator[Pair]:
    for n, p in [(200, 9), (50_003, 300)]:
        x, shape = table(n, p, "float32"), f"{n:,} x {p:,}"
        y, tensor = x[:, :3].sum(1) + np.sin(np.arange(n)), torch.from_numpy(x)
        ours, theirs = pcr.PCA(5, whiten=True).fit(x), PCA(5, whiten=True).fit(x)
        calls = [("transform", x), ("transform", x[:1]), ("transform", np.asfortranarray(x))]
        calls += [("inverse_transform", ours.transform(x)), ("score_samples", x)]
        for name, given in [*calls, ("fit_transform", x)]:
            title = f"{name} {given.shape}{'' if given.flags.c_contiguous else ' Fortran order'}"
            yield title, *(partial(getattr(each, name), given) for each in (ours, theirs))
        yield f"spectrum {shape}", partial(pcr.spectrum, x), partial(PCA().fit, x)
        yield (
            f"default PCA {shape}",
            partial(pcr.PCA().fit, x),
            partial(PCA("mle" if p < 99 else 0.9).fit, x),
        )
        yield f"layer fit {shape}", partial(Layer(0.9).fit, tensor), partial(PCA(0.9).fit, x)
        model, pipeline = pcr.PCR(5, scale=False), make_pipeline(PCA(5), LinearRegression())
        yield f"PCR(5) fit {shape}", partial(model.fit, x, y), partial(pipeline.fit, x, y)
        yield f"PCR predict {shape}", partial(model.predict, x), partial(pipeline.predict, x)


def users() -> Iterator[Pair]:
    sparse = {
        "cells 9,000 x 5,000": cells(9000, 5000, 0.04, seed=1),
        "cells 1,500 x 12,000": cells(1500, 12_000, 0.1, seed=1),
        "documents 25,000 x 14,000": documents(25_000, 14_000, 60, topics=20, seed=1),
        "documents 100,000 x 900": documents(100_000, 900, 30, seed=1),
    }
    for title, x in sparse.items():
        yield from (fit(title, x, k) for k in (5, 30))
        yield fit(f"{title} float64", x.astype("float64"), 30)
        yield transform(title, x, 30)
    for n, p, k in [(60_000, 512, 20), (15_000, 1536, 128), (12_000, 3072, 50), (2000, 4096, 50)]:
        yield fit(f"embeddings {n:,} x {p:,}", embeddings(n, p, 1.1, seed=1), k)


def growth() -> Iterator[Pair]:
    for n, p in [(100_000, 90), (1_000_000, 90), (200, 10_000), (200, 100_000)]:
        yield fit(f"{n:,} x {p:,} float32", table(n, p, "float32"))


GROUPS: dict[str, Callable[[], Iterator[Pair]]] = {
    group.__name__: group for group in (shapes, leading, layouts, methods, users, growth)
}


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    print(machine())
    for name in names or GROUPS:
        rows = [(title, timed(ours, 0.2), timed(peer, 0.2)) for title, ours, peer in GROUPS[name]()]
        print(f"\n{name:52}{'ours':>12}{'scikit-learn':>14}  ratio")
        for title, ours, peer in sorted(rows, key=lambda row: row[1] / row[2]):
            print(
                f"  {title:50}{duration(ours):>12}{duration(peer):>14} {peer / ours:6.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
