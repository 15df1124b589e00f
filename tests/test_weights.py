"""What `sample_weight` means, on every route."""

import numpy as np
import pytest

import pcr_backend as pcr

from .support import assert_close, low, needs_float64, truth


def in_batches(model, x, weights, lib):
    for rows in np.array_split(np.arange(len(x)), 3):
        model.partial_fit(lib(x[rows]), sample_weight=weights[rows])
    return model


@pytest.mark.parametrize("shape", [(20, 3), (49, 8), (12, 40)])
@pytest.mark.parametrize("weight", ["1 / n", 0.3, 1e-9])
def test_equal_weights_of_1_or_less_give_the_unweighted_fit(lib, shape, weight):
    x = low(*shape, 2) + 5
    weights = np.full(len(x), 1 / len(x) if weight == "1 / n" else weight)
    plain = pcr.PCA(2).fit(x)
    whole = pcr.PCA(2).fit(lib(x), sample_weight=weights)
    for fit in (whole, in_batches(pcr.PCA(2), x, weights, lib)):
        assert fit.n_samples_ == len(x) and isinstance(fit.n_samples_, int)
        assert_close(fit.explained_variance_, plain.explained_variance_, rtol=1e-11)
        assert_close(fit.singular_values_, plain.singular_values_, rtol=1e-11)
    assert pcr.retain(lib(x), sample_weight=weights, rules="mle").counts == {"mle": 2}


def test_shares_are_reliability_weights(lib):
    x, weights = low(60, 5, 2), np.random.default_rng(0).dirichlet(np.ones(60))
    expected = np.linalg.eigvalsh(np.cov(x.T, aweights=weights))[::-1]
    whole = pcr.PCA(None).fit(lib(x), sample_weight=weights)
    for fit in (whole, in_batches(pcr.PCA(None), x, weights, lib)):
        assert_close(fit.explained_variance_, expected, rtol=1e-11)
        assert_close(fit.n_samples_, 1 / (weights @ weights), rtol=1e-11)


def test_weights_merge_with_rows_that_have_none(lib):
    x, weights = low(40, 5, 2), np.where(np.arange(40) < 10, 1.0, 0.1)
    fit = pcr.PCA(2).fit(lib(x[:10])).partial_fit(lib(x[10:]), sample_weight=weights[10:])
    expected = np.linalg.eigvalsh(np.cov(x.T, aweights=weights))[:-3:-1]
    assert_close(fit.explained_variance_, expected, rtol=1e-11)


@pytest.mark.parametrize("weights", [[0, 0, 0, 0], [0, 0.5, 0, 0], [0, 1, 0, 0]])
def test_a_variance_needs_two_rows_with_weight(lib, weights):
    with pytest.raises(ValueError, match="at least 2 rows"):
        pcr.PCA(1).fit(lib(low(4, 3, 1)), sample_weight=weights)


@pytest.mark.parametrize("shape", [(30, 60), (90, 8)])
@pytest.mark.parametrize("rest", [0, 1e-30, pytest.param(1e-200, marks=needs_float64)])
@pytest.mark.parametrize("value", [16, 1e30])
def test_a_row_with_no_weight_has_no_effect(lib, shape, rest, value):
    x, weights = low(*shape, 2), (np.arange(shape[0]) != 3) * 1.0
    x[:, 5] *= rest
    x[3, 5] = value
    others = np.delete(x, 3, axis=0)
    others[:, 5] /= rest or 1
    expected = truth(others if rest else np.delete(others, 5, axis=1), scale=True)[0][:2]
    whole = pcr.PCA(2, scale=True).fit(lib(x), sample_weight=weights)
    for fit in (whole, in_batches(pcr.PCA(2, scale=True), x, weights, lib)):
        assert_close(fit.explained_variance_, expected, rtol=1e-10)
        assert np.isfinite(float(fit.components_[0, 5]))


@pytest.mark.parametrize("shape", [(30, 60), (90, 8)])
def test_a_column_that_is_zero_but_in_a_held_out_row(lib, shape):
    x = low(*shape, 2)
    y = x[:, 0] + x[:, 1]
    x[:, 5] = 0
    without = pcr.PCR(scale=True, cv=[(np.arange(10, shape[0]), np.arange(10))])
    expected = without.fit(x, y).cv_rmse_
    x[3, 5] = 16
    assert_close(without.fit(lib(x), y).cv_rmse_, expected, rtol=1e-8, atol=1e-12)
    assert pcr.PCR(scale=True).fit(lib(x), y).n_components_ >= 2


@pytest.mark.parametrize("size", [1e-320, 1e200])
def test_weights_out_of_range_are_refused(size):
    with pytest.raises(ValueError, match="1e-300 to 1e100"):
        pcr.PCA(1).fit(np.eye(4), sample_weight=np.full(4, size))


@needs_float64
@pytest.mark.parametrize("size", [1e30, 1e100])
def test_heavy_weights_leave_the_shares_of_variance(lib, size):
    x = (np.random.default_rng(0).normal(size=(300, 400)) * 1e6 / np.arange(1, 401)).astype("f")
    heavy = pcr.PCA(2, solver="iterative").fit(lib(x), sample_weight=np.full(300, size))
    shares = pcr.PCA(2).fit(x).explained_variance_ratio_
    assert_close(heavy.explained_variance_ratio_, shares, rtol=1e-3)
