import pickle

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.decomposition import PCA as TheirPCA

import pcr_backend as pcr
from pcr_backend._data.reading import read_table

from .support import assert_close, centred, low, needs_float64, to_numpy, truth

ARRAYS = [
    *("components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"),
    *("mean_", "noise_variance_"),
]


@pytest.mark.parametrize("n_components", [2, 0.9, None])
@pytest.mark.parametrize("whiten", [False, True])
def test_means_what_scikit_learn_means(lib, dtype, n_components, whiten):
    x = (low(200, 8, 3) + 10).astype(dtype)
    ours = pcr.PCA(n_components, whiten=whiten).fit(lib(x))
    theirs = TheirPCA(n_components, whiten=whiten, svd_solver="full").fit(x.astype(float))
    tolerance = 2e-5 if dtype == "float32" else 1e-9
    assert (ours.n_components_, ours.n_samples_) == (theirs.n_components_, 200)
    for name in ARRAYS:
        assert lib.holds(getattr(ours, name), dtype)
        assert_close(getattr(ours, name), getattr(theirs, name), atol=tolerance)
    scores = ours.transform(lib(x))
    assert lib.holds(scores, dtype)
    assert_close(scores, theirs.transform(x.astype(float)), atol=tolerance)
    restored = theirs.inverse_transform(theirs.transform(x.astype(float)))
    assert_close(ours.inverse_transform(scores), restored, atol=tolerance)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("k", [2, 6])
def test_the_gaussian_model(lib, scale, k):
    x = low(200, 6, 2) * np.arange(1, 7) + 3
    pca = pcr.PCA(k, scale=scale, whiten=True).fit(lib(x))
    spread = x.std(0, ddof=1) if scale else np.ones(6)
    covariance = TheirPCA(k).fit(x / spread).get_covariance() * np.outer(spread, spread)
    density = multivariate_normal(x.mean(0), covariance).logpdf(x)
    assert_close(pca.get_covariance(), covariance, atol=1e-10)
    assert_close(pca.get_precision(), np.linalg.inv(covariance), atol=1e-10)
    assert_close(pca.score_samples(lib(x)), density, atol=1e-10)
    assert pca.score(lib(x)) == pytest.approx(density.mean())


@needs_float64
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(100, 10), (10, 100)])
def test_whitening_round_trips(lib, scale, shape):
    x = low(*shape, 3) * np.geomspace(0.01, 100, shape[1]) + 7
    pca = pcr.PCA(None, scale=scale, whiten=True)
    scores = pca.fit_transform(lib(x))
    rank = min(shape[0] - 1, shape[1])
    assert_close(np.cov(to_numpy(scores).T), np.diag(np.arange(10) < rank), atol=1e-8)
    assert_close(pca.inverse_transform(scores), x, atol=1e-10)


@pytest.mark.parametrize("n", [500, 200_000])
def test_null_directions_score_zero(lib, dtype, n):
    x = low(n, 10, 3, noise=0)
    pca = pcr.PCA(10, whiten=True).fit(lib(x, dtype))
    scores = to_numpy(pca.transform(lib(x[:50] + 1e-3, dtype)))
    assert pca.spectrum_.rank == 3
    assert not scores[:, 3:].any()
    assert np.abs(scores).max() < 6
    assert np.isfinite(pca.score(lib(x[:50], dtype)))


def test_a_large_mean_in_float32(lib):
    x = (low(2000, 10, 3) + 1000).astype("float32")
    pca, (values, vectors) = pcr.PCA("kaiser").fit(lib(x)), truth(x)
    assert pca.n_components_ == pca.retention_.n_components == 3
    assert_close(pca.spectrum_.eigenvalues, values, rtol=1e-6)
    assert_close(pca.transform(lib(x)), centred(x) @ vectors[:3].T, atol=5e-6)


def test_noise_variance_is_over_all_remaining_directions(lib):
    x = low(30, 300, 3, noise=1)
    assert_close(pcr.PCA(3).fit(lib(x)).noise_variance_, truth(x)[0][3:].sum() / 297, rtol=1e-12)


def test_transform_takes_any_leading_axes(lib):
    x = low(60, 5, 2) + 100
    pca = pcr.PCA(2).fit(lib(x))
    scores = to_numpy(pca.transform(lib(x)))
    assert_close(pca.transform(lib(x.reshape(3, 4, 5, 5))), scores.reshape(3, 4, 5, 2), atol=1e-12)
    assert_close(pca.transform(lib(x[:1])), scores[:1], atol=1e-12)
    assert tuple(pca.transform(lib(x[:0])).shape) == (0, 2)


@pytest.mark.parametrize("p", [6, 50])
def test_each_stacked_problem_has_its_own_count_and_projection(lib, p):
    lengths, ranks = [40, 25, 12], [1, 3, 2]
    x = np.stack([low(40, p, k, 0.05, seed=k) + k for k in ranks])
    weights = np.arange(40) < np.array(lengths)[:, None]
    x[~weights] = 1e6
    pca = pcr.PCA(0.97, whiten=True).fit(lib(x), sample_weight=lib(weights))
    scores = to_numpy(pca.transform(lib(x)))
    assert to_numpy(pca.n_components_).tolist() == ranks
    for index, (n, k) in enumerate(zip(lengths, ranks, strict=True)):
        alone = pcr.PCA(0.97, whiten=True).fit(x[index, :n])
        assert_close(scores[index, :n, :k], alone.transform(x[index, :n]), atol=1e-9)
        assert not scores[index, :, k:].any()
        assert_close(to_numpy(pca.noise_variance_)[index], alone.noise_variance_, rtol=1e-9)
        density = to_numpy(pca.score_samples(lib(x)))[index, :n]
        assert_close(density, alone.score_samples(x[index, :n]), rtol=1e-8)


def test_a_rule_that_keeps_nothing_falls_back_with_a_warning(lib):
    x = lib(np.random.default_rng(0).standard_normal((300, 10)))
    with pytest.warns(UserWarning, match="95%"):
        pca = pcr.PCA("broken_stick").fit(x)
    assert pca.retention_.n_components == 0
    assert pca.n_components_ == pcr.PCA(0.95).fit(x).n_components_


def test_equal_cells_give_finite_output(lib, dtype):
    x = lib(np.full((20, 4), 14.1), dtype)
    with pytest.warns(UserWarning, match="no component"):
        pca = pcr.PCA(scale=True, whiten=True).fit(x)
    assert_close(pca.transform(x), 0)
    assert_close(pca.explained_variance_ratio_, 0)


@pytest.mark.parametrize("solver", ["auto", "svd"])
def test_k_changes_without_the_data(lib, solver):
    x = lib(low(200, 12, 4))
    pca = pickle.loads(pickle.dumps(pcr.PCA(2, solver=solver).fit(x)))
    for n_components in (7, "kaiser", 1, 0.99):
        expected = pcr.PCA(n_components).fit(x).transform(x)
        assert_close(pca.set_n_components(n_components).transform(x), expected, atol=1e-10)
        assert pca.n_components == n_components


def test_a_wide_fit_can_only_drop_components(lib):
    x = lib(low(20, 80, 4))
    pca = pcr.PCA(4).fit(x)
    with pytest.raises(ValueError, match="Fit again"):
        pca.set_n_components(5)
    assert pca.n_components == pca.n_components_ == 4
    assert_close(pca.set_n_components(2).components_, pcr.PCA(2).fit(x).components_, atol=1e-12)


def test_a_fit_resolves_what_it_keeps_and_shows_nothing_else(lib):
    x = low(20_000, 40, 3, noise=1e-4).astype("float32")
    if read_table(lib(x)).backend.product_dtype(x.shape, "float32", False) == "float64":
        pytest.skip("this device multiplies in float64, and so resolves everything at once")
    values = truth(x)[0]
    few, many = pcr.PCA(2).fit(lib(x)), pcr.PCA(10).fit(lib(x))
    assert not few.spectrum_.complete
    assert few.spectrum_.rank is None
    assert_close(few.spectrum_.eigenvalues, values[:3], rtol=1e-5)
    assert_close(many.explained_variance_, values[:10], rtol=1e-5)


def test_components_own_their_memory():
    for shape in [(300, 200), (50, 8), (20, 300)]:
        components = pcr.PCA(3).fit(low(*shape, 3)).components_
        assert components.flags.c_contiguous
        assert components.flags.owndata


@needs_float64
@pytest.mark.parametrize("saved", [False, True])
def test_raising_k_after_a_careful_fit_keeps_its_care(lib, tmp_path, saved):
    x = lib(np.vander(np.linspace(1, 2, 200), 10)[:, :-1])
    pca = pcr.PCA(2, whiten=True).fit(x)
    if saved:
        pcr.save(pca, tmp_path / "model")
        pca = pcr.load(tmp_path / "model", like=x)
    scores = pca.set_n_components(1).set_n_components(9).transform(x)
    assert_close(np.cov(to_numpy(scores).T), np.eye(9), atol=1e-4)


@pytest.mark.filterwarnings("ignore:The noise of column")
def test_the_default_count_survives_totals_copies_and_repeats(lib):
    tall, wide = low(2000, 12, 3), low(60, 300, 3, noise=0.5)
    rng = np.random.default_rng(0)
    for x, weights in [
        (np.c_[tall, tall[:, :6].sum(1), tall[:, 6:].sum(1)], None),
        (np.c_[tall, tall, tall], None),
        (wide, np.full(60, 1.5)),
        (wide, rng.uniform(0.1, 2, 60)),
        (np.r_[wide, wide[:5]], None),
        (wide[rng.integers(0, 60, 400)], None),
    ]:
        assert pcr.PCA().fit(lib(x), sample_weight=weights).n_components_ == 3
