"""The CPU speed table. Each row times ours and every installed peer, at the peer's defaults."""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pcr_backend as pcr

from .measuring import Work, duration, exact_eigenvalues, machine, table, timed, with_peak

torch: Any = import_module("torch") if find_spec("torch") else None


@dataclass
class Row:
    """Ours comes first. Each entry returns values that are compared with ``exact``."""

    title: str
    size: int  # bytes of input
    exact: np.ndarray
    entries: dict[str, Work]


def estimators(x: np.ndarray, k: float) -> dict[str, tuple[Callable[[], Any], Any]]:
    """For each contender, how to make its PCA, and the input in the form that it takes."""
    found: dict[str, tuple[Callable[[], Any], Any]] = {"ours": (partial(pcr.PCA, k), x)}
    if torch:
        found["ours, torch"] = partial(pcr.PCA, k), torch.from_numpy(x)
    found["scikit-learn"] = partial(PCA, k), x
    if find_spec("sklearnex") and len(x) >= x.shape[1]:  # it decomposes p x p even for wide data
        found["intelex"] = partial(import_module("sklearnex.decomposition").PCA, k), x
    if find_spec("torch_pca"):
        found["torch-pca"] = partial(import_module("torch_pca").PCA, k), torch.from_numpy(x)
    return found


def fit_rows(n: int, p: int, dtype: str, k: float = 0.9, *, scaled: bool = False) -> Iterator[Row]:
    x, shape = table(n, p, dtype), f"{n:,} x {p:,} {dtype}"
    contenders = estimators(x, k)

    def fit(make: Callable[[], Any], given: Any) -> Any:
        model = make()
        model.fit(given)
        return model

    fits = {name: partial(fit, *each) for name, each in contenders.items()}
    entries = {name: lambda fit=fit: fit().explained_variance_ for name, fit in fits.items()}
    yield Row(f"fit {shape}, n_components={k}", x.nbytes, exact_eigenvalues(x), entries)
    if isinstance(k, int):
        return
    models = {name: fit() for name, fit in fits.items()}
    first = (x[:1000] - x.mean(0, dtype=float)) @ models["ours"].components_[0].astype(float)
    entries = {
        name: lambda model=model, given=contenders[name][1]: abs(model.transform(given)[:1000, 0])
        for name, model in models.items()
    }
    yield Row(f"transform {shape}, k={models['ours'].n_components_}", x.nbytes, abs(first), entries)
    if scaled:
        entries = {
            name: lambda make=make, given=given: make(scale=True).fit(given).explained_variance_
            for name, (make, given) in contenders.items()
            if name.startswith("ours")
        }
        entries["StandardScaler + PCA"] = lambda: (  # it divides by n, not n - 1
            PCA(k).fit(StandardScaler().fit_transform(x)).explained_variance_ * ((n - 1) / n)
        )
        yield Row(f"fit {shape}, scale=True", x.nbytes, exact_eigenvalues(x, True), entries)


def _curve(x: np.ndarray, y: np.ndarray, folds: Iterator[tuple[Any, ...]]) -> np.ndarray:
    """The held-out error at every k, from each fold's test rows, means, vectors and slopes."""
    squares = np.zeros(x.shape[1] + 1)
    for test, mean, y_mean, vectors, slopes in folds:
        steps = np.c_[y[test] - y_mean, (mean - x[test]) @ vectors * slopes]
        squares += (steps.cumsum(1) ** 2).sum(0)
    return np.sqrt(squares / len(x))


def regression_rows() -> Iterator[Row]:
    def target(x: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(1)
        return x @ rng.standard_normal(x.shape[1]) + 10 * rng.standard_normal(len(x))

    x = table(20_000, 200, "float64")
    y, splits = target(x), list(KFold(10).split(x))

    def by_pca() -> Iterator[tuple[Any, ...]]:
        for train, test in splits:
            pca, mean = PCA().fit(rows := x[train]), y[train].mean()
            slopes = pca.components_ @ ((y[train] - mean) @ rows) / pca.singular_values_**2
            yield test, pca.mean_, mean, pca.components_.T, slopes

    def by_cvmatrix() -> Iterator[tuple[Any, ...]]:
        matrices = import_module("cvmatrix.cvmatrix").CVMatrix(scale_X=False, scale_Y=False)
        matrices.fit(x, y)
        for _, test in splits:
            (scatter, cross), (mean, _, y_mean, _) = matrices.training_XTX_XTY(test)
            values, vectors = (each[..., ::-1] for each in np.linalg.eigh(scatter))
            yield test, mean, y_mean.item(), vectors, vectors.T @ cross[:, 0] / values

    entries = _ours(lambda x, y: pcr.PCR(scale=False).fit(x, y).cv_rmse_, x, y)
    if find_spec("cvmatrix"):
        entries["cvmatrix + eigh"] = lambda: _curve(x, y, by_cvmatrix())
    entries["one scikit-learn PCA a fold"] = lambda: _curve(x, y, by_pca())
    yield Row("PCR 20,000 x 200, 10 folds, every k", x.nbytes, _curve(x, y, by_pca()), entries)

    wide = table(60, 401, "float64")  # the shape of the gasoline spectra
    octane, grid = target(wide), {"pca__n_components": range(1, 21)}

    def search() -> np.ndarray:
        pipeline = make_pipeline(PCA(), LinearRegression())
        found = GridSearchCV(pipeline, grid, cv=10, scoring="neg_mean_squared_error")
        return np.sqrt(-found.fit(wide, octane).cv_results_["mean_test_score"])

    entries = _ours(
        lambda x, y: pcr.PCR(scale=False, max_components=20).fit(x, y).cv_rmse_[1:], wide, octane
    )
    yield Row(
        "PCR 60 x 401, 10 folds, k to 20", wide.nbytes, search(), entries | {"GridSearchCV": search}
    )


def stream_rows() -> Iterator[Row]:
    x = table(300_000, 256, "float32")
    exact = exact_eigenvalues(x)

    def streamed(model: Any, x: Any, rows: int, passes: int = 1) -> Any:
        for start in [*range(0, len(x), rows)] * passes:
            model.partial_fit(x[start : start + rows])
        return model.explained_variance_

    for rows in (1280, 10_000):  # the first is IncrementalPCA's own choice
        entries = _ours(lambda x, rows=rows: streamed(pcr.PCA(0.9), x, rows), x)
        entries["IncrementalPCA"] = lambda rows=rows: streamed(IncrementalPCA(), x, rows)
        if find_spec("sklearnex"):
            theirs = import_module("sklearnex.preview.decomposition").IncrementalPCA
            entries["intelex"] = lambda rows=rows, theirs=theirs: streamed(theirs(), x, rows)
        yield Row(f"stream 300,000 x 256 float32, batches of {rows:,}", x.nbytes, exact, entries)
    longer = {"ours": lambda: streamed(pcr.PCA(0.9), x, 10_000, 10)}
    yield Row("the same stream, ten times longer", x.nbytes, exact * (299_999 / 299_999.9), longer)


def stack_rows() -> Iterator[Row]:
    x = table(1_000_000, 16, "float64").reshape(5000, 200, 16)
    exact = np.array([exact_eigenvalues(each)[0] for each in x])
    entries = _ours(lambda x: pcr.PCA(0.9).fit(x).explained_variance_[:, 0], x)
    entries["scikit-learn loop"] = lambda: [PCA(0.9).fit(each).explained_variance_[0] for each in x]
    yield Row("5,000 problems of 200 x 16", x.nbytes, exact, entries)


def _ours(work: Callable[..., Any], *arrays: np.ndarray) -> dict[str, Work]:
    entries: dict[str, Work] = {"ours": partial(work, *arrays)}
    if torch:
        entries["ours, torch"] = partial(work, *map(torch.from_numpy, arrays))
    return entries


CASES: dict[str, Callable[[], Iterator[Row]]] = {
    "narrow": partial(fit_rows, 4_000_000, 32, "float32", scaled=True),
    "double": partial(fit_rows, 1_000_000, 128, "float64", scaled=True),
    "embeddings": partial(fit_rows, 200_000, 768, "float32", scaled=True),
    "wide": partial(fit_rows, 1000, 20_000, "float64"),
    "large": partial(fit_rows, 10_000, 3000, "float32"),
    "leading": partial(fit_rows, 10_000, 3000, "float32", 10),
    "small": partial(fit_rows, 442, 10, "float64"),
    "pcr": regression_rows,
    "stream": stream_rows,
    "stack": stack_rows,
}


def show(row: Row) -> None:
    print(f"\n{row.title}")
    ours = None
    for name, work in row.entries.items():
        seconds = timed(work)
        ours = ours or seconds
        values, peak = with_peak(work)
        values = np.asarray(values, float)
        error = np.abs(values - row.exact[: len(values)]).max() / row.exact.max()
        print(
            f"  {name:28} {duration(seconds):>12}  ratio {seconds / ours:6.2f}  error {error:7.0e}"
            f"  peak {peak / 1e6:7,.0f} MB ({peak / row.size:.0%} of the input)",
            flush=True,
        )


def main(names: list[str]) -> None:
    warnings.simplefilter("ignore")
    print(machine())
    print(
        "ratio: time over ours on NumPy. error: the worst against float64, over the largest value."
    )
    for name in names or CASES:
        for row in CASES[name]():
            show(row)


if __name__ == "__main__":
    main(sys.argv[1:])
