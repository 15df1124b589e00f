"""Every way to get a fitted PCA. Each gives None for a case that it is documented not to take."""

import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

import pcr_backend as pcr


def _batches(case, lib):
    """Uneven batches, from one row to most of them, with their weights."""
    n = len(case.x)
    for rows in np.split(np.arange(n), [1, n // 7, n // 6, n // 2]):
        yield lib(case.x[rows]), None if case.weights is None else case.weights[rows]


def _fed(model, batches):
    for x, weights in batches:
        model.partial_fit(x, sample_weight=weights)
    return model


def _reopened(model, lib):
    with tempfile.TemporaryDirectory() as folder:
        pcr.save(model, Path(folder, "model.pcr"))
        return pcr.load(Path(folder, "model.pcr"), like=lib([0], "float32"))


def table(case, lib, **options):
    return pcr.PCA(**case.options | options).fit(lib(case.x), sample_weight=case.weights)


def iterative(case, lib):
    if isinstance(case.options["n_components"], int):
        return table(case, lib, solver="iterative")
    return None


def gram(case, lib):
    return table(case, lib, solver="gram") if len(case.x) <= 1000 else None


def csr(case, lib, **options):
    if lib.name != "numpy":
        return None
    model = pcr.PCA(**case.options | options)
    return model.fit(sparse.csr_array(case.x), sample_weight=case.weights)


def csr_iterative(case, lib):
    if isinstance(case.options["n_components"], int):
        return csr(case, lib, solver="iterative")
    return None


def saved(case, lib):
    return _reopened(table(case, lib), lib)


def stack(case, lib):
    """The case beside a plain table, whose needs must not change its answer."""
    plain = np.random.default_rng(0).normal(size=case.x.shape).astype(case.x.dtype)
    plain[:, : case.x.shape[1] // 2] += plain[:, :1]
    fit = pcr.PCA(**case.options).fit(lib([plain, case.x]), sample_weight=case.weights)
    k = int(fit.n_components_[1])
    return SimpleNamespace(
        n_components_=k,
        explained_variance_=fit.explained_variance_[1, :k],
        components_=fit.components_[1, :k, :],
    )


def layer(case, lib):
    if "missing" in case.options or lib.name not in ("numpy", "torch"):
        return None
    from pcr_backend.torch import PCA

    return PCA(**case.options).fit(lib(case.x), case.weights)


def stream(case, lib):
    if case.weights is not None:
        return None
    return pcr.PCA(**case.options).fit(x for x, _ in _batches(case, lib))


def partial_fit(case, lib):
    return _fed(pcr.PCA(**case.options), _batches(case, lib))


def merge(case, lib):
    first, *others = (_fed(pcr.PCA(**case.options), [each]) for each in _batches(case, lib))
    for other in reversed(others):
        first.merge(other)
    return first


def saved_midway(case, lib):
    *early, last = _batches(case, lib)
    return _fed(_reopened(_fed(pcr.PCA(**case.options), early), lib), [last])


def dask(case, lib):
    if lib.name != "numpy":
        return None
    x = pytest.importorskip("dask.array").from_array(case.x, (len(case.x) // 3, -1))
    return pcr.PCA(**case.options).fit(x, sample_weight=case.weights)


#: These can read the rows again.
ON_ROWS = {
    **{route.__name__: route for route in (table, iterative, gram, csr, csr_iterative)},
    **{route.__name__: route for route in (saved, stack, layer)},
    **{solver: partial(table, solver=solver) for solver in ("covariance", "svd")},
}
#: These have only the moments.
IN_ONE_PASS = {route.__name__: route for route in (stream, partial_fit, merge, saved_midway, dask)}
