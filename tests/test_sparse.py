import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import pcr_backend as pcr
from pcr_kernels import scipy_gram, scipy_rows

from .support import assert_close, centred, truth


def counts(n, p, density=0.1, seed=0):
    """Sparse counts whose columns are filled from rarely to always, with a few empty ones."""
    rng = np.random.default_rng(seed)
    filled = rng.random((n, p)) < np.minimum(density * rng.pareto(1.5, p), 1)
    filled[:, ::11] = False
    return filled * rng.poisson(3 + 2 * np.sin(np.outer(np.arange(n), np.arange(p) % 3))) * 1.0


@pytest.fixture
def small_blocks(monkeypatch):
    """Take square products on the stored cells, a few rows at a time."""
    monkeypatch.setattr("pcr_backend._data.storage._THIN", 1.0)
    monkeypatch.setattr(scipy_gram, "_BLOCK_ROWS", 64)


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(params=["scipy", "numba"])
def kernels(request, monkeypatch):
    """Each way to multiply, in several runs of rows."""
    monkeypatch.setattr("pcr_kernels.sparse_products._run_cells", lambda backend, x: 1000)
    if request.param == "numba":
        pytest.importorskip("numba")
        assert scipy_rows._numba()
        monkeypatch.setattr(scipy_rows, "_WORTH_NUMBA", 0)


@pytest.mark.usefixtures("small_blocks", "kernels")
@pytest.mark.parametrize("shape", [(700, 300), (60, 400)])
@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "svd", "iterative"])
@pytest.mark.parametrize("scale", [False, True])
def test_every_solver_gives_the_dense_answer(shape, solver, scale):
    x = counts(*shape)
    dense = pcr.PCA(4, scale=scale).fit(x)
    fit = pcr.PCA(4, scale=scale, solver=solver).fit(sparse.csr_array(x))
    assert_close(fit.explained_variance_, dense.explained_variance_, rtol=1e-12)
    assert_close(fit.explained_variance_ratio_, dense.explained_variance_ratio_, rtol=1e-12)
    assert_close(fit.components_, dense.components_, atol=1e-9)
    assert_close(fit.transform(sparse.csr_array(x)), dense.transform(x), atol=1e-8)
    assert_close(fit.transform(x), dense.transform(sparse.csr_array(x)), atol=1e-8)


@pytest.mark.usefixtures("kernels")
@pytest.mark.parametrize("shape", [(900, 300), (300, 900)])
@pytest.mark.parametrize("indices", ["int32", "int64"])
def test_float32_products_reach_the_promised_residual(shape, indices):
    x = np.log1p(counts(*shape)).astype("float32")
    x[:, 1] += 1000
    rows, weights = sparse.csr_array(x), np.arange(len(x)) % 3
    rows.indices, rows.indptr = rows.indices.astype(indices), rows.indptr.astype(indices)
    fit = pcr.PCA(37, solver="iterative").fit(rows, sample_weight=weights)
    assert fit.spectrum_.solver == "iterative"
    covariance, vectors = np.cov(x.T, fweights=weights), fit.components_.astype(float)
    values = np.linalg.eigvalsh(covariance)[:-38:-1]
    assert_close(fit.explained_variance_, values, rtol=2e-7)
    residuals = np.linalg.norm(vectors @ covariance - values[:, None] * vectors, axis=1)
    assert residuals.max() < 3e-6 * values[0]
    assert_close(fit.transform(rows), (x - np.average(x, 0, weights)) @ vectors.T, atol=2e-5)


def test_float64_takes_over_where_float32_sums_are_biased():
    sizes = np.r_[60_000, 30_000, 9000, np.arange(300) % 50 + 1]
    n = sizes.sum()
    cells = np.full(n, 0.1, "float32"), np.repeat(np.arange(len(sizes)), sizes), np.arange(n + 1)
    fit = pcr.PCA(3, solver="iterative").fit(sparse.csr_array(cells))
    exact = (np.diag(sizes) - np.outer(sizes, sizes) / n) * float(cells[0][0]) ** 2 / (n - 1)
    assert not fit._model.scaling.moments.full  # so no square matrix came to the rescue
    assert_close(fit.explained_variance_, np.linalg.eigvalsh(exact)[:-4:-1], rtol=2e-7)


@pytest.mark.parametrize("shape", [(9000, 60), (300, 2000)])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("thin", [False, True])
def test_square_products_of_stored_cells_and_of_dense_blocks(
    monkeypatch, dtype, shape, scale, thin
):
    monkeypatch.setattr("pcr_backend._data.storage._THIN", float(thin))
    x = np.log1p(counts(*shape, density=0.4)).astype(dtype)
    x = x[:, x.any(axis=0)]
    fit = pcr.PCA(5, scale=scale, solver="covariance" if len(x) > x.shape[1] else "gram")
    fit, (values, vectors) = fit.fit(sparse.csr_array(x)), truth(x, scale)
    assert_close(fit.explained_variance_, values[:5], rtol=1e-6 if dtype == "float32" else 1e-12)
    assert_close(fit.components_, vectors[:5], atol=1e-4)


def test_a_small_matrix_does_not_load_numba():
    script = """
import sys, scipy.sparse, pcr_backend as pcr
x = scipy.sparse.random_array((3000, 2000), density=0.01, rng=0)
pcr.PCA(3, solver="iterative").fit_transform(x)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_large_matrix_does_without_a_numba_that_cannot_load(monkeypatch):
    monkeypatch.setitem(sys.modules, "pcr_kernels.numba_products", None)
    monkeypatch.setattr(scipy_rows, "_numba", scipy_rows._numba.__wrapped__)
    monkeypatch.setattr(scipy_rows, "_WORTH_NUMBA", 0)
    x = counts(50, 12)
    fit = pcr.PCA(2).fit(x)
    assert_close(fit.transform(sparse.csr_array(x)), fit.transform(x), atol=1e-12)


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("family", ["array", "matrix"])
def test_every_format_is_accepted(kind, family):
    x = counts(50, 12)
    found = pcr.spectrum(getattr(sparse, f"{kind}_{family}")(x))
    assert type(found.eigenvalues) is np.ndarray
    assert_close(found.eigenvalues, truth(x)[0], atol=1e-12 * truth(x)[0][0])


@pytest.mark.parametrize(
    ("given", "result"),
    [("bool", "float32"), ("int8", "float32"), ("int64", "float64"), ("float32", "float32")],
)
def test_results_have_the_floating_dtype_of_the_input(given, result):
    x = (counts(200, 20) * 9).clip(max=127).astype(given)
    fit = pcr.PCA(3).fit(sparse.csr_array(x))
    scores = fit.transform(sparse.csr_array(x))
    assert scores.dtype == fit.components_.dtype == result
    assert_close(fit.explained_variance_, truth(x)[0][:3], rtol=1e-6)
    assert_close(scores, centred(x) @ truth(x)[1][:3].T, atol=1e-5 * np.abs(scores).max())


def test_repeated_entries_add_up_and_the_input_is_untouched():
    x = sparse.csr_array(([1.0, 2, 4, 5, 7], [1, 0, 1, 0, 1], [0, 3, 4, 5]), shape=(3, 2))
    before = [each.copy() for each in (x.data, x.indices, x.indptr)]
    assert_close(pcr.spectrum(x).eigenvalues, truth([[2, 5], [5, 0], [0, 7]])[0], rtol=1e-12)
    for now, then in zip((x.data, x.indices, x.indptr), before, strict=True):
        assert_close(now, then)


@pytest.mark.parametrize("thin", [False, True])
@pytest.mark.parametrize("shape", [(400, 30), (25, 90)])
@pytest.mark.parametrize("solver", ["auto", "iterative"])
def test_a_filled_column_with_a_huge_mean_loses_no_digits(monkeypatch, shape, solver, thin):
    monkeypatch.setattr("pcr_backend._data.storage._THIN", float(thin))
    x = counts(*shape)
    x[:, 1] = 1.7e9 + 5 * np.random.default_rng(1).standard_normal(len(x))
    x[:, 2] = 14.1
    values, vectors = truth(x)
    fit = pcr.PCA(3, solver=solver).fit(sparse.csr_array(x))
    assert_close(fit.explained_variance_, values[:3], atol=1e-12 * values[0])
    assert_close(fit.transform(sparse.csr_array(x)), centred(x) @ vectors[:3].T, atol=1e-6)


@pytest.mark.parametrize("thin", [False, True])
def test_sorted_one_hot_columns_keep_full_accuracy(monkeypatch, thin):
    monkeypatch.setattr("pcr_backend._data.storage._THIN", float(thin))
    sizes = np.array([20_011, 9_001, 6_007, 1_009, 503])
    n = sizes.sum()
    x = sparse.csr_array((np.full(n, 0.1), np.repeat(np.arange(5), sizes), np.arange(n + 1)))
    exact = (np.diag(sizes) - np.outer(sizes, sizes) / n) * 0.1**2 / (n - 1)
    deviations = np.sqrt(np.diag(exact))
    found = pcr.PCA(None).fit(x)
    assert found.spectrum_.rank == 4
    assert np.abs((found.get_covariance() - exact) / np.outer(deviations, deviations)).max() < 1e-13


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("shape", [(300, 25), (20, 150)])
@pytest.mark.parametrize("solver", ["auto", "iterative"])
def test_weights_count_repeated_rows(shape, solver):
    x = counts(*shape)
    weights = np.random.default_rng(2).integers(0, 4, len(x))
    fit = pcr.PCA(3, solver=solver).fit(sparse.csr_array(x), sample_weight=weights)
    values, vectors = truth(np.repeat(x, weights, axis=0))
    assert_close(fit.explained_variance_, values[:3], rtol=1e-11)
    assert_close(fit.components_, vectors[:3], atol=1e-9)


def test_sparse_and_dense_batches_merge():
    x = counts(300, 20)
    fit = pcr.PCA(5).fit(iter([sparse.csr_array(x[:1]), x[1:100], sparse.coo_array(x[100:])]))
    assert_close(fit.explained_variance_, truth(x)[0][:5], rtol=1e-12)
    assert_close(pickle.loads(pickle.dumps(fit)).transform(x), fit.transform(x))


@pytest.mark.parametrize("shape", [(200, 15), (20, 60)])
def test_rules_count_as_on_dense_input(shape):
    x = counts(*shape, density=0.3)
    dense, report = (pcr.retain(each, scale=True) for each in (x, sparse.csr_array(x)))
    assert {name: each.n_components for name, each in report.items()} == {
        name: each.n_components for name, each in dense.items()
    }


def test_a_matrix_with_no_entries_has_no_variance():
    assert_close(pcr.spectrum(sparse.csr_array((9, 4))).eigenvalues, np.zeros(4))


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_extreme_values_give_the_same_correlations(size):
    x = counts(80, 10, density=0.5)
    found = pcr.spectrum(sparse.csr_array(x * size), scale=True)
    assert_close(found.eigenvalues, pcr.spectrum(x, scale=True).eigenvalues, atol=1e-12)


def planted(n, p, seed=0):
    """Ten entries a row, and three groups of rows that share five heavy columns each."""
    rng = np.random.default_rng(seed)
    columns = rng.integers(15, p // 2, (n, 10))
    groups = rng.choice(4, n, p=[0.4, 0.3, 0.2, 0.1])[:, None]
    columns[:, :5] = np.where(groups < 3, 5 * groups + np.arange(5), columns[:, :5])
    rows = np.repeat(np.arange(n), 10)
    return sparse.csr_array((1 + rng.random(10 * n), (rows, columns.ravel())), shape=(n, p))


def test_too_many_columns_for_a_square_matrix_go_to_the_iterative_solver(monkeypatch):
    monkeypatch.setattr("pcr_kernels.machine.memory_limit", lambda: 1 << 30)
    x = planted(30_000, 20_000)
    fit, peak = peak_bytes(lambda: pcr.PCA(3).fit(x))
    assert fit.spectrum_.solver == "iterative"
    assert peak < 100e6  # dense, the table takes 4.8 GB
    mean, vectors = x.mean(axis=0), fit.components_.T
    images = x.T @ (x @ vectors - mean @ vectors) / (x.shape[0] - 1)
    assert_close(images, vectors * fit.explained_variance_, atol=1e-11)
    assert fit.explained_variance_.sum() > 0.99 * truth(x[:, :15].toarray())[0][:3].sum()
    with pytest.raises(MemoryError, match="integer n_components"):
        pcr.PCA(0.9).fit(x)


@pytest.mark.parametrize("shape", [(100_000, 400), (200, 200_000)])
def test_the_table_is_never_dense(shape):
    x = planted(*shape)
    _, peak = peak_bytes(lambda: pcr.PCA(3).fit_transform(x))
    assert peak < shape[0] * shape[1] * 8 / 4


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_value_is_located(value, word):
    x = counts(40, 9)
    fit = pcr.PCA(2).fit(x)
    x[17, 5] = value
    for call in (pcr.PCA(2).fit, fit.transform):
        with pytest.raises(ValueError, match=rf"{word} in column 5 \(row 17\)"):
            call(sparse.csc_array(x))


def test_bad_shapes_and_types_are_refused():
    with pytest.raises(ValueError, match="rows and columns"):
        pcr.spectrum(sparse.coo_array(np.ones(5)))
    with pytest.raises(ValueError, match="Complex"):
        pcr.spectrum(sparse.csr_array(np.eye(3) * 1j))


@pytest.mark.parametrize("shape", [(300, 20), (40, 120)])
@pytest.mark.parametrize("scale", [False, True])
def test_regression_gives_the_dense_answer(shape, scale):
    x = counts(*shape, density=0.3)
    y = x[:, :10].sum(axis=1) + np.random.default_rng(3).standard_normal(len(x))
    groups = np.arange(len(x)) % 5
    dense, fit = (
        pcr.PCR(cv=5, scale=scale).fit(each, y, groups=groups) for each in (x, sparse.csr_array(x))
    )
    assert_close(fit.cv_rmse_, dense.cv_rmse_, rtol=1e-8)
    assert_close(fit.predict(sparse.csr_array(x)), dense.predict(x), atol=1e-8)


def test_a_few_components_of_many_sparse_columns_form_no_square_matrix():
    rng = np.random.default_rng(0)
    x = sparse.random_array((9000, 6000), density=0.002, rng=rng, format="csr")
    x = x @ sparse.diags_array(1 / np.arange(1, 6001) ** 0.5)
    pca = pcr.PCA(3).fit(x)
    assert pca.spectrum_.solver == "iterative"
    assert_close(np.cov(pca.transform(x).T), np.diag(pca.explained_variance_), atol=1e-14)
