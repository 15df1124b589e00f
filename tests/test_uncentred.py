"""``center=False``: the truncated SVD, on every route."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.decomposition import TruncatedSVD

import pcr_backend as pcr

from .support import assert_close, low, to_numpy


def svd(x, k):
    _, singular, vectors = np.linalg.svd(np.asarray(x, float), full_matrices=False)
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(1)[:, None], 1)
    return singular[:k], (vectors * np.sign(largest))[:k]


def table(n, p):
    x = low(n, p, 3) + np.linspace(-1, 2, p)
    x[:, 1], x[:, 2] = 1.5, 0  # a constant column counts, and one of zeros does not
    return x


def assert_is_the_svd(model, x, atol):
    singular, vectors = svd(x, 4)
    assert_close(model.singular_values_, singular, rtol=atol)
    assert_close(model.components_, vectors, atol=10 * atol)
    assert_close(model.explained_variance_, singular**2 / len(x), rtol=atol)
    assert_close(model.explained_variance_ratio_, singular**2 / np.sum(x**2), rtol=atol)
    assert not to_numpy(model.mean_).any()


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "svd", "iterative"])
@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
def test_every_solver(lib, dtype, shape, solver):
    x, atol = table(*shape), 1e-5 if dtype == "float32" else 1e-10
    model = pcr.PCA(4, center=False, solver=solver).fit(lib(x, dtype))
    assert_is_the_svd(model, x, atol)
    vectors, scores = svd(x, 4)[1], model.transform(lib(x, dtype))
    assert_close(scores, x @ vectors.T, atol=300 * atol)
    assert_close(model.inverse_transform(scores), x @ vectors.T @ vectors, atol=300 * atol)


def test_streams_merges_and_later_batches(lib):
    x = table(300, 12)
    first, second = lib(x[:100]), lib(x[100:])

    def new():
        return pcr.PCA(4, center=False)

    models = [new().fit(iter([first, second])), new().partial_fit(first).partial_fit(second)]
    models += [new().fit(first).partial_fit(second), new().fit(first).merge(pcr.PCA(1).fit(second))]
    for model in models:
        assert_is_the_svd(model, x, 1e-9)


@pytest.mark.cpu_only
def test_dask():
    x = table(300, 12)
    assert_is_the_svd(pcr.PCA(4, center=False).fit(da.from_array(x, (70, 12))), x, 1e-9)


@pytest.mark.cpu_only
@pytest.mark.parametrize("solver", ["auto", "iterative"])
@pytest.mark.parametrize("shape", [(900, 200), (200, 900)])
def test_sparse_rows_match_scikit_learn(shape, solver):
    x = sparse.random_array(shape, density=0.03, format="csr", rng=0)
    model = pcr.PCA(4, center=False, solver=solver).fit(x)
    assert_is_the_svd(model, x.toarray(), 1e-9)
    assert_close(
        model.transform(x), TruncatedSVD(4, algorithm="arpack").fit_transform(x), atol=1e-8
    )


def test_a_wide_table_has_a_component_for_every_row(lib):
    x = table(6, 20)
    found = pcr.spectrum(lib(x), center=False)
    assert (found.rank, found.matrix) == (6, "uncentred covariance")
    assert_close(found.singular_values, svd(x, 6)[0], rtol=1e-9)


def test_a_large_mean_hides_no_small_component(lib, dtype):
    x = (low(2000, 10, 3) + 3000).astype(dtype)
    assert_close(pcr.spectrum(lib(x), center=False).singular_values, svd(x, 10)[0], rtol=1e-4)


def test_weights_scaling_whitening_and_stacks(lib):
    x, weights = table(120, 8)[:, 3:], np.arange(120) % 3
    repeated = np.repeat(x, weights, axis=0)
    model = pcr.PCA(3, center=False, scale=True, whiten=True)
    scores = to_numpy(
        model.fit(lib(np.stack([x, 2 * x])), sample_weight=weights).transform(
            lib(np.stack([repeated, 2 * repeated]))
        )
    )
    assert_close(model.scale_[0, :], np.sqrt(np.mean(repeated**2, axis=0)), rtol=1e-9)
    assert_close(scores.mT @ scores / len(repeated), np.stack([np.eye(3)] * 2), atol=1e-9)


def test_it_survives_saving_and_goes_on(lib, tmp_path):
    x = table(300, 12)
    model = pcr.PCA(4, center=False).fit(lib(x[:100]))
    pcr.save(model, tmp_path / "model")
    for again in (pcr.load(tmp_path / "model", like=lib(x)), pickle.loads(pickle.dumps(model))):
        assert_is_the_svd(again, x[:100], 1e-9)
        assert_is_the_svd(again.partial_fit(lib(x[100:])), x, 1e-9)


def test_gaps_are_filled_about_the_mean(lib):
    x = low(300, 12, 2, noise=0.01) + 5
    gappy = np.where(np.random.default_rng(0).random(x.shape) < 0.05, np.nan, x)
    model = pcr.PCA(3, center=False, missing="impute").fit(lib(gappy))
    assert_close(model.transform(lib(gappy)), x @ svd(x, 3)[1].T, atol=0.1)


def test_each_rule_works_or_says_why_not(lib):
    x = lib(low(500, 30, 3) + np.random.default_rng(1).normal(0, 1, 30))
    report = pcr.retain(x, center=False)
    assert set(report.skipped) == {"parallel", "deterministic_parallel", "empirical_kaiser", "map"}
    for name in ("auto", "tracy_widom", "minka", "gavish_donoho", "onatski", "bai_ng"):
        assert report[name].n_components == 4  # the mean is one more direction
    assert report.caveats == ()
    assert report.kmo is None and "uncentred covariance" in str(report)
    with pytest.raises(pcr.rules.NotApplicableError, match="center=True"):
        pcr.PCA("parallel", center=False).fit(x)


def test_a_change_of_center_needs_a_new_fit():
    model = pcr.PCA(2).fit(table(50, 5)).set_params(center=False)
    with pytest.raises(ValueError, match="center=True"):
        model.transform(table(50, 5))
    with pytest.raises(ValueError, match="center='no'"):
        pcr.PCA(2, center="no").fit(table(50, 5))
