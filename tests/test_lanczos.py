"""Iteration in narrow blocks, on matrices whose spectrum is known."""

import numpy as np
import pytest

import pcr_backend as pcr
from pcr_backend._solvers import lanczos
from pcr_backend._solvers.krylov_space import Operator
from pcr_kernels import host

from .support import assert_close, low, to_numpy, truth

SPECTRA = {
    "smooth": np.arange(1, 401) ** -0.8,
    "nearly flat": np.linspace(1, 0.9, 400),
    "more copies than a block": np.r_[3, np.full(21, 2.0), np.linspace(1, 0.1, 378)],
    "two values": np.r_[np.full(12, 2.0), np.ones(388)],
    "all equal": np.ones(400),
    "steep": np.geomspace(1, 1e-2, 400) * np.r_[np.geomspace(3e3, 1, 6), np.ones(394)],
    "dominated": np.r_[1e9, 1e5, np.arange(1, 399) ** -0.8],
    "fewer than a basis": np.arange(37, 0, -1.0),
}


def diagonal(values, dtype, backend=host, products=None):
    def apply(rows):
        if products is not None:
            products.append(rows.shape[-2])
        return backend.put(rows, dtype) * backend.put(values, dtype)

    precise = diagonal(values, "float64", backend) if dtype == "float32" else None
    return Operator(backend, values.shape, apply, dtype, values.sum(), precise)


@pytest.mark.parametrize("name", SPECTRA)
def test_every_eigenvalue_is_found(lib, dtype, name):
    exact, backend = SPECTRA[name], lib.backend
    with backend.guard():
        values, vectors = lanczos.leading(diagonal(exact, dtype, backend), 30, dtype, 8, 1000)
    vectors, (of_mean, of_own) = to_numpy(vectors), lanczos.TOLERANCE[dtype]
    assert_close(values, exact[:30], rtol=max(of_mean, 1e-12))
    assert_close(vectors @ vectors.T, np.eye(30), atol=1e-12)
    residuals = np.linalg.norm(vectors * (exact - values[:, None]), axis=1)
    # Along a dominant direction, a vector's own rounding leaves more than its eigenvalue allows.
    allowed = np.minimum(of_mean * np.sqrt(exact[0] * values), of_own * values)
    assert np.all(residuals <= 1.5 * allowed + 1e-15 * exact[0])


def test_copies_that_a_block_cannot_hold_are_not_missed(dtype):
    # It converges too soon for rounding to bring out the other copies.
    exact = np.r_[np.full(20, 2.0), 1.9, 1.8, 1.7, 1.6, np.linspace(0.1, 0.01, 376)]
    values, _ = lanczos.leading(diagonal(exact, dtype), 12, dtype, 8, 1000)
    assert_close(values, exact[:12], rtol=1e-6)


def test_narrow_blocks_take_fewer_products():
    narrow, wide = [], []
    for width, products in ((8, narrow), (64, wide)):
        operator = diagonal(np.arange(1, 3001) ** -0.5, "float32", products=products)
        assert lanczos.leading(operator, 50, "float32", width, 1000)
    assert sum(narrow) < sum(wide) / 2


def test_a_hopeless_budget_is_not_spent():
    products = []
    operator = diagonal(np.linspace(1, 0.9, 3000), "float32", products=products)
    assert lanczos.leading(operator, 10, "float32", 16, 20) is None
    assert len(products) < 8


@pytest.mark.cpu_only
def test_a_few_components_of_a_wide_table_need_no_whole_eigensolve(dtype):
    x = (low(400, 5000, 5, noise=0.1) + 50).astype(dtype)
    fit, (values, vectors) = pcr.PCA(5).fit(x), truth(x)
    assert fit.spectrum_.solver == "iterative"
    assert_close(fit.explained_variance_, values[:5], rtol=2e-6 if dtype == "float32" else 1e-12)
    assert_close(fit.components_, vectors[:5], atol=1e-5 if dtype == "float32" else 1e-11)


@pytest.mark.parametrize("mean", [0, 3, 1e4])
@pytest.mark.parametrize("scale", [False, True])
def test_rows_are_centred_before_or_after_their_products(lib, dtype, mean, scale):
    x = (low(9000, 150, 20, noise=1) + mean).astype(dtype)
    fit = pcr.PCA(20, scale=scale, solver="iterative").fit(lib(x))
    assert fit.spectrum_.solver == "iterative"
    tolerance = 2e-6 if dtype == "float32" else 1e-12
    assert_close(fit.explained_variance_, truth(x, scale)[0][:20], rtol=tolerance)
