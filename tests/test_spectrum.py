import pickle

import numpy as np
import pytest

import pcr_backend as pcr
from pcr_kernels import host

from .support import ANSWERED, assert_close, centred, low, reference, to_numpy, truth, with_spectrum

VALUE = {"float32": 1e-5, "float64": 1e-12}
VECTOR = {"float32": 1e-4, "float64": 1e-10}


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "svd", "iterative"])
@pytest.mark.parametrize("shape", [(300, 40), (40, 300), (500, 180), (150, 700)])
@pytest.mark.parametrize("scale", [False, True])
def test_every_solver_gives_the_svd(lib, dtype, solver, shape, scale):
    x = (low(*shape, 3) + 50).astype(dtype)
    k = 3 if solver == "iterative" else None
    found = pcr.spectrum(lib(x), scale=scale, solver=solver, n_components=k)
    values, vectors = truth(x, scale)
    assert lib.holds(found.eigenvalues, dtype)
    assert lib.holds(found.components(3), dtype)
    assert solver in ("auto", found.solver)
    assert_close(found.eigenvalues, values[:k], atol=VALUE[dtype] * values[0])
    assert_close(found.components(3), vectors[:3], atol=VECTOR[dtype])
    assert_close(found.total_variance, values.sum(), rtol=VALUE[dtype])
    assert found.rank == (None if k else min(shape[0] - 1, shape[1]))


@pytest.mark.parametrize("solver", ["auto", "gram", "svd", "iterative"])
@pytest.mark.parametrize("shape", [(60, 20), (20, 60)])
def test_leading_axes_are_independent_problems(lib, solver, shape):
    x = np.stack([low(*shape, 2, seed=seed) * 10.0**seed for seed in range(6)])
    found = pcr.spectrum(lib(x.reshape(2, 3, *shape)), solver=solver, n_components=2)
    values, vectors = map(np.stack, zip(*map(truth, x), strict=True))
    assert_close(found.eigenvalues[..., :2], values[:, :2].reshape(2, 3, 2), rtol=1e-11)
    assert_close(found.components(2), vectors[:, :2].reshape(2, 3, 2, -1), atol=1e-10)


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "svd"])
@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
def test_weights_count_repeated_rows(lib, solver, shape):
    x, weights = low(*shape, 2), np.arange(shape[0]) % 4
    found = pcr.spectrum(lib(x), sample_weight=lib(weights), scale=True, solver=solver)
    values, vectors = truth(np.repeat(x, weights, axis=0), scale=True)
    assert found.n_samples == weights.sum()
    assert_close(found.eigenvalues, values, atol=1e-12 * values[0])
    assert_close(found.components(2), vectors[:2], atol=1e-10)


@pytest.mark.parametrize("solver", ["auto", "svd"])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(500, 10), (10, 500), (3000, 80), (80, 3000)])
def test_directions_past_the_rank_are_exactly_zero(lib, dtype, shape, scale, solver):
    found = pcr.spectrum(lib(low(*shape, 3, noise=0) + 5, dtype), scale=scale, solver=solver)
    assert found.rank == 3
    assert not to_numpy(found.eigenvalues)[3:].any()
    vectors = to_numpy(found.components())
    assert_close(vectors @ vectors.T, np.eye(min(shape)), atol=10 * VALUE[dtype])


@pytest.mark.parametrize("shape", [(4000, 60), (60, 4000)])
@pytest.mark.parametrize(("dtype", "least"), [("float32", 1e-9), ("float64", 1e-20)])
def test_small_eigenvalues_are_right(lib, shape, dtype, least):
    x = with_spectrum(np.geomspace(1, least, 40), *shape).astype(dtype)
    found, (values, vectors) = pcr.spectrum(lib(x)), truth(x)
    assert found.rank == 40
    assert_close(found.eigenvalues[:40], values[:40], rtol=1e-3 if dtype == "float32" else 1e-4)
    assert_close(np.abs((to_numpy(found.components(40)) * vectors[:40]).sum(1)), 1, atol=1e-4)


@pytest.mark.parametrize("n", [200, 20_000])
def test_a_column_in_tiny_units_is_not_noise(lib, dtype, n):
    units = np.geomspace(1e6, 1e-6, 30)
    x = (low(n, 30, 3, noise=1) * units).astype(dtype)
    order = np.random.default_rng(0).permutation(30)
    found = pcr.spectrum(lib(x[:, order]))
    # With the columns in falling order, LAPACK's values-only SVD keeps its relative accuracy.
    values = np.linalg.svd(centred(x), compute_uv=False) ** 2 / (n - 1)
    assert found.rank == 30
    assert_close(found.eigenvalues, values, rtol=1e-4 if dtype == "float32" else 1e-9)


def test_rounding_in_loud_columns_does_not_outrank_a_quiet_one(lib):
    a, b, c = np.random.default_rng(0).standard_normal((3, 1000))
    x = np.c_[a * 1e6, b * 1e6, (a + b) * 1e6 / 3, c * 1e-6].astype("float32")
    found = pcr.spectrum(lib(x))
    assert found.rank == 3
    assert_close(found.eigenvalues[2], 1e-12 * c.var(), rtol=0.02)


@pytest.mark.parametrize("shape", [(200, 6), (5, 30)])
def test_a_constant_column_adds_nothing(lib, dtype, shape):
    x = low(*shape, 2).astype(dtype)
    found = pcr.spectrum(lib(np.c_[x, np.full(len(x), 14.1)], dtype), scale=True)
    values, _ = truth(x, scale=True)
    assert_close(found.eigenvalues[: len(values)], values, atol=VALUE[dtype] * values[0])
    assert found.rank == min(shape[0] - 1, shape[1])
    assert not to_numpy(found.components(found.rank))[:, -1].any()


def test_mostly_zero_columns(lib):
    x = low(2560, 256, 3).astype("float32") * (np.arange(256) % 10 == 0)
    found, (values, _) = pcr.spectrum(lib(x)), truth(x)
    assert found.rank == 26
    assert_close(found.eigenvalues, values, atol=1e-5 * values[0])


@pytest.mark.parametrize("shape", [(3000, 60), (60, 3000), (40, 5)])
@pytest.mark.parametrize(
    ("dtype", "factor"),
    [("float32", 1e-30), ("float32", 1e30), ("float64", 1e-290), ("float64", 1e290)],
)
def test_values_near_the_ends_of_the_range(lib, shape, dtype, factor):
    x = low(*shape, 3) + 2
    for scale in (False, True):
        found, (values, vectors) = (
            pcr.spectrum(lib(x * factor, dtype), scale=scale),
            truth(x, scale),
        )
        assert_close(found.explained_variance_ratio, values / values.sum(), atol=VALUE[dtype])
        assert_close(found.components(3), vectors[:3], atol=VECTOR[dtype])
        first = np.sqrt(values[0] * (len(x) - 1)) * (1 if scale else factor)
        assert_close(found.singular_values[0], first, rtol=VALUE[dtype])


def test_iteration_is_exact_and_repeatable_on_a_slowly_decaying_spectrum(lib, dtype):
    x = np.random.default_rng(0).standard_normal((600, 200)) * np.arange(1, 201) ** -0.1
    x = x.astype(dtype)
    first, second = (pcr.spectrum(lib(x), solver="iterative", n_components=10) for _ in range(2))
    assert first.solver == "iterative"
    assert_close(first.components(), truth(x)[1][:10], atol=10 * VECTOR[dtype])
    assert_close(first.components(), second.components())
    with pytest.raises(ValueError, match="only 10 were computed"):
        first.components(11)


def test_iteration_hands_over_where_it_cannot_resolve(lib):
    found = pcr.spectrum(lib(low(200, 50, 3, noise=0)), solver="iterative", n_components=5)
    assert (found.solver, found.rank) == ("covariance", 3)


def test_loadings_as_correlations(lib):
    x = low(100, 6, 2) * np.arange(1, 7)
    scores = centred(x) @ truth(x)[1][:2].T
    expected = np.corrcoef(x.T, scores.T)[:6, 6:]
    assert_close(pcr.spectrum(lib(x)).loadings(2, kind="correlations"), expected, atol=1e-12)


@pytest.mark.parametrize("name", ANSWERED)
@pytest.mark.parametrize("matrix", ["correlation", "covariance"])
def test_agrees_with_r(lib, name, matrix):
    x, _, expected = reference(name)
    if expected["kind"] == "observations":
        found = pcr.spectrum(lib(x), scale=matrix == "correlation")
    else:
        found, matrix = pcr.Spectrum.from_covariance(lib(x), expected["n"]), "correlation"
    vectors = expected["eigenvectors"][matrix]
    assert (found.rank, found.matrix) == (expected["rank"], matrix)
    assert_close(found.eigenvalues[: found.rank], expected["eigenvalues"][matrix], rtol=1e-8)
    assert_close(found.components(len(vectors)), vectors, atol=1e-8)


def test_from_eigenvalues(lib, dtype):
    found = pcr.Spectrum.from_eigenvalues(lib([1, 4, -1e-17, 2], dtype), n_samples=5)
    assert lib.holds(found.eigenvalues, dtype)
    assert_close(found.eigenvalues, [4, 2, 1, 0])
    assert_close(found.singular_values, np.sqrt([16, 8, 4, 0]), rtol=1e-6)
    assert found.rank == 3
    with pytest.raises(ValueError, match="no components"):
        found.components(1)


def test_from_covariance(lib, dtype):
    x = low(50, 6, 2) * np.arange(1, 7)
    for scale in (False, True):
        found = pcr.Spectrum.from_covariance(lib(np.cov(x.T), dtype), n_samples=50, scale=scale)
        values, vectors = truth(x, scale)
        assert_close(found.eigenvalues, values, atol=VALUE[dtype] * values[0])
        assert_close(found.components(2), vectors[:2], atol=VECTOR[dtype])
    assert pcr.Spectrum.from_covariance(lib(np.cov(x[:4].T), dtype), n_samples=4).rank == 3


@pytest.mark.parametrize(
    ("make", "given", "n", "message"),
    [
        ("from_eigenvalues", [2, -1], 9, "negative"),
        ("from_eigenvalues", [2, np.nan], 9, "NaN"),
        ("from_eigenvalues", [], 9, "shape"),
        ("from_eigenvalues", [3, 2, 1], 3, "at least 4 rows"),
        ("from_eigenvalues", [3], 1, "must exceed 1"),
        ("from_covariance", [[1, 0, 0], [0, 1, 0]], 9, "square"),
        ("from_covariance", [[1, 0.5], [0.2, 1]], 9, "symmetric"),
        ("from_covariance", [[1, 2], [2, 1]], 9, "semidefinite"),
        ("from_covariance", [[1e12, 2], [2, 1e-12]], 9, "semidefinite"),
        ("from_covariance", [[-1, 0], [0, 1]], 9, "negative variance"),
        ("from_covariance", np.eye(3), 2, "at least 4 rows"),
    ],
)
def test_refuses_what_cannot_be_a_spectrum(lib, make, given, n, message):
    with pytest.raises(ValueError, match=message):
        getattr(pcr.Spectrum, make)(lib(given, "float64"), n_samples=n)


def test_tiny_values_that_sum_to_zero_are_not_taken_for_zeros(lib):
    x = low(60_000, 14, 2).astype("float32")
    x[:, 3], x[:, 4], x[:, 5] = 0, 0, 0
    x[[5, 9], 3], x[[5, 9], 4] = [1e-30, -1e-30], [-1e-30, 1e-30]
    assert_close(pcr.spectrum(lib(x), scale=True).total_variance, 13, rtol=1e-6)


def test_a_coarse_column_is_not_taken_for_a_constant():
    rng = np.random.default_rng(0)
    x = np.c_[rng.standard_normal(500), 2020 + (rng.random(500) < 0.3)].astype("float16")
    assert_close(pcr.spectrum(x).eigenvalues, truth(x)[0], rtol=1e-6)


@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_spectra_and_reports_pickle(lib, shape):
    report = pcr.retain(lib(low(*shape, 2)))
    again = pickle.loads(pickle.dumps(report))
    assert str(again) == str(report)
    assert_close(again.spectrum.components(3), report.spectrum.components(3), atol=1e-12)


@pytest.mark.parametrize("k", [7, 40, 200])
@pytest.mark.parametrize(
    "values",
    [
        np.ones(400),
        np.repeat([5.0, 2, 1, 0], 100),
        np.r_[3, 3, 3, np.zeros(397)],
        0.9 ** np.arange(400),
    ],
    ids=["equal", "four levels", "rank 3", "geometric"],
)
@pytest.mark.parametrize("rotated", [False, True])
def test_the_partial_eigensolve_on_ties_and_zeros(values, k, rotated):
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((400, 400)))[0]
    matrix = (turn * values) @ turn.T if rotated else np.diag(values)
    found, basis = host.eigh(matrix)
    vectors = basis(k)
    assert_close(found, values, atol=1e-13)
    assert_close(vectors @ vectors.T, np.eye(k), atol=1e-12)
    assert_close(vectors @ matrix, values[:k, None] * vectors, atol=1e-12)


@pytest.mark.parametrize("shape", [(2500, 1000), (1000, 2500)])
@pytest.mark.parametrize("noise", [0.3, 0.002])
def test_a_large_float32_matrix(shape, noise):
    x = low(*shape, 5, noise).astype("float32")
    found, (values, vectors) = pcr.spectrum(x), truth(x)
    assert_close(found.eigenvalues, values, atol=1e-6 * values[0])
    assert_close(found.eigenvalues[:999], values[:999], rtol=1e-3)
    assert_close(found.components(5), vectors[:5], atol=1e-5)


@pytest.mark.parametrize("last", [1e-3, -1e-3])
def test_the_symmetric_inverse(last):
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((520, 520)))[0]
    matrix = (turn * np.r_[np.linspace(1, 5, 519), last]) @ turn.T
    assert_close(host.symmetric_inverse(matrix) @ matrix, np.eye(520), atol=1e-10)
