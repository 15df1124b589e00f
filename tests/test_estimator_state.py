"""What a fitted model shows is what it uses, whatever is done to it after the fit."""

import copy
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import pcr_backend as pcr

from .support import assert_close, low, to_numpy, truth

X = low(120, 6, 2) + 3
Y = X @ np.arange(6.0) + np.random.default_rng(2).standard_normal(120)
GAPPY = np.where(np.random.default_rng(1).random(X.shape) < 0.1, np.nan, X)


def use(model, x):
    return model.transform(x) if isinstance(model, pcr.PCA) else model.predict(x)


@pytest.mark.parametrize("value", ["yes", "False", 0.5, 2, None, [True], np.ones(2, bool)])
def test_a_flag_is_true_or_false(value):
    for call in (
        lambda: pcr.PCA(whiten=value).fit(X),
        lambda: pcr.PCA(scale=value).fit(X),
        lambda: pcr.PCA(whiten=value).partial_fit(X),
        lambda: pcr.PCA(scale=value).merge(pcr.PCA(2).fit(X)),
        lambda: pcr.PCA().fit(X, progress=value),
        lambda: pcr.PCA(2).fit(X).set_params(whiten=value).transform(X),
        lambda: pcr.spectrum(X, scale=value),
        lambda: pcr.retain(X, progress=value),
        lambda: pcr.Spectrum.from_covariance(np.eye(3), 10, scale=value),
    ):
        with pytest.raises(ValueError, match="Use True or False"):
            call()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_whiten_takes_effect_after_a_fit(lib, method):
    x = lib(X, "float32")
    pca = getattr(pcr.PCA(2), method)(x)
    plain = pca.transform(x)
    scores = pca.set_params(whiten=np.True_).transform(x)
    assert_close(np.cov(to_numpy(scores).T), np.eye(2), atol=1e-5)
    restored = pca.inverse_transform(scores)
    pca.whiten = False
    assert_close(pca.transform(x), plain)
    assert_close(pca.inverse_transform(plain), restored, atol=1e-5)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (pcr.PCA(2), "n_components", 3),
        (pcr.PCA(2), "scale", True),
        (pcr.PCA(pcr.rules.Jolliffe(0.7)), "n_components", pcr.rules.Jolliffe(0.01)),
        (pcr.PCR(2), "n_components", 3),
        (pcr.PCR(), "scale", False),
        (pcr.PCR(), "cv", 3),
    ],
)
def test_any_other_change_needs_a_new_fit(method, model, name, value):
    model = getattr(clone(model), method)(X, Y)
    before, scores = copy.deepcopy(getattr(model, name)), use(model, X)
    model.set_params(**{name: value})
    for each in (model, pickle.loads(pickle.dumps(model))):
        with pytest.raises(NotFittedError, match=f"fitted with {name}=.*Call fit again"):
            use(each, X)
    assert_close(use(model.set_params(**{name: before}), X), scores)
    model.set_params(**{name: value})
    assert_close(use(model.fit(X, Y), X), use(clone(model).fit(X, Y), X))


def test_set_n_components_follows_set_params_only_for_the_count():
    pca = pcr.PCA(2).fit(X).set_params(n_components=3)
    assert pca.set_n_components(3).transform(X).shape == (120, 3)
    with pytest.raises(NotFittedError, match="scale=False"):
        pca.set_params(scale=True).set_n_components(2)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        *((pcr.PCA(2, scale=True), name) for name in ("components_", "mean_", "scale_")),
        (pcr.PCA(2, whiten=True), "explained_variance_"),
        (pcr.PCR(2), "coef_"),
    ],
)
def test_a_write_to_a_fitted_array_is_refused_and_undone(lib, model, name):
    x = lib(X, "float32")
    model = clone(model).fit(x, lib(Y, "float32"))
    before, scores = to_numpy(getattr(model, name)).copy(), use(model, x)
    for call in (lambda: use(model, x), lambda: pickle.dumps(model)):
        getattr(model, name)[0, ...] *= -1
        with pytest.raises(ValueError, match=f"{name} changed in place"):
            call()
        assert_close(getattr(model, name), before)
        assert_close(use(model, x), scores)


def test_a_write_to_the_counts_of_a_stack_does_not_reach_the_model():
    pca = pcr.PCA(2).fit(X.reshape(2, 60, 6))
    pca.n_components_[0] = 1
    with pytest.raises(ValueError, match="n_components_ changed in place"):
        pca.get_covariance()
    assert pca.n_components_.tolist() == [2, 2]


def test_fitted_arrays_can_be_shared_with_other_libraries():
    import torch

    pca = pcr.PCA(2).fit(X)
    assert type(pca.components_) is np.ndarray
    assert not memoryview(pca.components_).readonly
    with warnings.catch_warnings(action="error"):
        weight = torch.from_numpy(pca.components_)
    assert_close(pca.transform(X), (X - pca.mean_) @ weight.numpy().T, atol=1e-12)
    weight.neg_()
    with pytest.raises(ValueError, match="changed in place"):
        pca.inverse_transform(np.ones((1, 2)))


@pytest.mark.parametrize("model", [pcr.PCA(3), pcr.PCR(3, scale=False)])
def test_threads_lose_no_rows(model):
    model, x = clone(model), low(40_000, 20, 3)

    def add(index):
        rows = x[500 * index : 500 * (index + 1)]
        if index % 3:
            return model.partial_fit(rows, rows[:, 0]).components_
        return model.merge(clone(model).partial_fit(rows, rows[:, 0]))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, range(80)))
    for each in (model, copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert each.n_samples_ == 40_000
        assert_close(each.components_, truth(x)[1][:3], atol=1e-10)


@pytest.mark.parametrize("n_components", [2, 0.9])
def test_a_merge_of_imputing_fits_fills_gaps(lib, n_components):
    x = lib(GAPPY, "float32")
    first, second, whole = (
        pcr.PCA(n_components, missing="impute").fit(x[rows, :])
        for rows in (slice(0, 60), slice(60, 120), slice(0, 120))
    )
    scores, expected = to_numpy(first.merge(second).transform(x)), to_numpy(whole.transform(x))
    assert np.std(scores - expected) < 0.05 * np.std(expected)
    with pytest.raises(ValueError, match="whole table"):
        first.partial_fit(x)
    assert first.n_samples_ == 120


@pytest.mark.parametrize("kind", [pcr.PCA, pcr.PCR])
def test_missing_takes_effect_after_a_fit(kind):
    imputing = kind(2, missing="impute").fit(X, Y)
    for model in (kind(2).fit(X, Y), kind(2).partial_fit(X, Y)):
        model.set_params(missing="impute")
        assert_close(use(model, GAPPY), use(imputing, GAPPY), atol=1e-9)
    blank = np.isnan(use(imputing.set_params(missing="drop"), GAPPY)).reshape(120, -1)[:, 0]
    assert (blank == np.isnan(GAPPY).any(axis=1)).all()
    for missing, cause in [("error", "contains NaN"), ("mean", "unknown")]:
        with pytest.raises(ValueError, match=cause):
            use(imputing.set_params(missing=missing), GAPPY)


def test_a_wide_fit_cannot_start_to_impute():
    x = low(10, 40, 2)
    with pytest.raises(ValueError, match="Fit again with missing='impute'"):
        pcr.PCA(2).fit(x).set_params(missing="impute").transform(x)
