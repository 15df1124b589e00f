"""Partial least squares, against scikit-learn, R's pls and least squares."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn.cross_decomposition import PLSRegression
from sklearn.model_selection import KFold, cross_val_predict

import pcr_backend as pcr

from .answers.tables import three_targets
from .support import assert_close, low, reference


def problem(n, p, targets=None, seed=0):
    rng = np.random.default_rng(seed)
    x = low(n, p, 4, seed=seed) * rng.uniform(0.5, 2, p) + 3
    shape = (p,) if targets is None else (p, targets)
    y = x @ rng.normal(size=shape) + rng.normal(size=(n, *shape[1:]))
    return x, y * (1 if targets is None else np.arange(1, targets + 1))


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("targets", [None, 3])
@pytest.mark.parametrize("shape", [(120, 15), (30, 80)], ids=["tall", "wide"])
def test_it_is_scikit_learns(lib, shape, targets, scale):
    x, y = problem(*shape, targets)
    theirs = PLSRegression(5, scale=scale, tol=1e-26, max_iter=10_000)
    held_out = cross_val_predict(theirs, x, y, cv=KFold(4))
    theirs.fit(x, y)
    ours = pcr.PLS(5, scale=scale, cv=4).fit(lib(x), lib(y))
    assert_close(ours.predict(lib(x)), theirs.predict(x), atol=1e-8)
    assert_close(ours.transform(lib(x)), theirs.transform(x), atol=1e-8)
    assert_close(ours.loadings_, theirs.x_loadings_.T, atol=1e-8)
    assert_close(ours.cv_predictions_, held_out, atol=1e-8)
    assert_close(ours.cv_rmse_[5], np.sqrt(np.mean((held_out - y) ** 2)), rtol=1e-8)


@pytest.mark.parametrize("name", ["diabetes_raw", "diabetes_scaled", "spectra", "trends"])
@pytest.mark.parametrize("case", ["unscaled", "scaled", "unscaled_3_targets"])
def test_it_is_rs(name, case):
    x, y, answers = reference(name)
    y, expected = three_targets(x, y) if "3" in case else y[:, None], answers["pls"][case]
    last = answers["pls"]["ncomp"]
    model = pcr.PLS(scale=case == "scaled", max_components=last).fit(x, y)
    assert_close(model.cv_target_rmse_[1:], expected["cv10_rmsep_from_k1"], rtol=1e-8)
    for k, coef in enumerate(np.array(expected["coef_from_k1"]), 1):
        assert_close(model.coefficients(k)[0], coef, atol=1e-8 * np.abs(coef).max())


@pytest.mark.parametrize("kind", ["mixed units", "near copies", "collinear", "constant"])
@pytest.mark.parametrize("scale", [False, True])
def test_the_whole_path_is_least_squares(kind, scale):
    x, y = problem(200, 8)
    if kind == "mixed units":
        x = x * np.geomspace(1e3, 1e-3, 8)
    else:
        x[:, 7] = {"near copies": x[:, 0] + 1e-5 * x[:, 7], "collinear": x[:, 0] - x[:, 1]}.get(
            kind, 2
        )
    z = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1)
    fitted = y.mean() + z @ np.linalg.lstsq(z, y - y.mean(), rcond=1e-10)[0]
    assert_close(pcr.PLS(None, scale=scale).fit(x, y).predict(x), fitted, atol=1e-6)


def test_a_large_wide_table_goes_through_its_principal_components(lib):
    x, y = problem(40, 30_000, 2)
    theirs = PLSRegression(12, tol=1e-26, max_iter=10_000).fit(x, y)
    assert_close(
        pcr.PLS(12, cv=2).fit(lib(x), lib(y)).transform(lib(x)), theirs.transform(x), atol=5e-7
    )


def test_a_path_that_reaches_least_squares_early_stays_there():
    x = np.linalg.qr(np.c_[np.ones(60), low(60, 40, 3)])[0][:, 1:]
    y = x[:, 0] + x[:, 1] + 4
    assert_close(pcr.PLS(30, scale=False).fit(x, y).coef_, np.arange(40) < 2, atol=1e-10)
    assert_close(pcr.PLS(3).fit(x, np.full(60, 4.0)).predict(x), 4, atol=1e-12)


def test_every_source_gives_the_fit_of_the_table(tmp_path):
    x, y = problem(400, 12)
    x = x.clip(min=3) - 3
    folds, expected = np.arange(400) // 40, pcr.PLS().fit(x, y)
    halves = [pcr.PLS().partial_fit(x[at::2], y[at::2], fold_ids=folds[at::2]) for at in (0, 1)]
    pcr.save(expected, tmp_path / "model")
    for model in (
        halves[0].merge(halves[1]),
        pcr.PLS().fit(iter([(x, y, folds)])),
        pcr.PLS().fit(sparse.csr_array(x), y),
        pcr.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(expected)),
        expected.compact(),
    ):
        assert type(model) is pcr.PLS
        assert_close(model.cv_rmse_, expected.cv_rmse_, rtol=1e-8)
        assert_close(model.predict(x), expected.predict(x), atol=1e-8)


@pytest.mark.parametrize("shape", [(60, 8), (20, 90)], ids=["tall", "wide"])
def test_a_weight_repeats_its_row(shape):
    x, y = problem(*shape)
    weights = np.arange(len(x)) % 3
    repeated = pcr.PLS(4).fit(x.repeat(weights, 0), y.repeat(weights))
    assert_close(pcr.PLS(4).fit(x, y, weights).coef_, repeated.coef_, atol=1e-9)


def test_what_does_not_apply_is_refused():
    x, y = problem(30, 4)
    with pytest.raises(ValueError, match="retention rules count principal components"):
        pcr.PLS("kaiser").fit(x, y)
    with pytest.raises(ValueError, match="at most 4"):
        pcr.PLS(5).fit(x, y)
    with pytest.raises(TypeError, match="takes another PLS"):
        pcr.PLS().fit(x, y).merge(pcr.PCR().fit(x, y))
