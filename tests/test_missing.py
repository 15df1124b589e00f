import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer

import pcr_backend as pcr
from pcr_backend._data.reading import read_table
from pcr_backend._sources.missing import Imputer, for_fit

from .support import assert_close, low, to_numpy, truth, with_spectrum


def punched(x, share=0.1, seed=1):
    return np.where(np.random.default_rng(seed).random(x.shape) < share, np.nan, x)


def complete(x):
    return ~np.isnan(x).any(axis=-1)


def test_a_gap_is_an_error_by_default(lib):
    x = low(30, 5, 2)
    fit = pcr.PCA(2).fit(lib(x))
    x[7, 3] = np.nan
    for call in (pcr.PCA(2).fit, fit.transform, pcr.spectrum, pcr.retain):
        with pytest.raises(ValueError, match=r"NaN in column 3 \(row 7\).*missing='drop'"):
            call(lib(x))


def test_drop_fits_the_complete_rows_and_keeps_the_others_in_place(lib, dtype):
    x = punched(low(200, 6, 2) + 5).astype(dtype)
    fit = pcr.PCA(2, missing="drop").fit(lib(x))
    kept = complete(x)
    assert fit.n_samples_ == kept.sum()
    assert_close(fit.explained_variance_, truth(x[kept])[0][:2], rtol=1e-5)
    scores = fit.transform(lib(x))
    assert lib.holds(scores, dtype)
    assert np.isnan(to_numpy(scores)[~kept]).all()
    assert_close(to_numpy(scores)[kept], fit.transform(lib(x[kept])), atol=1e-5)


def test_drop_serves_weights_streams_stacks_and_sparse_input():
    x = punched(low(200, 6, 2))
    weights, kept = np.arange(200) % 3, complete(x)
    weighted = pcr.spectrum(x, sample_weight=weights, missing="drop")
    assert_close(weighted.eigenvalues, truth(np.repeat(x[kept], weights[kept], 0))[0], rtol=1e-11)
    for given in (iter(np.split(x, 100)), sparse.csr_array(x)):
        assert_close(pcr.spectrum(given, missing="drop").eigenvalues, truth(x[kept])[0], rtol=1e-11)
    stack = x.reshape(2, 100, 6)
    expected = [truth(each[complete(each)])[0] for each in stack]
    assert_close(pcr.spectrum(stack, missing="drop").eigenvalues, expected, rtol=1e-11)
    fit = pcr.PCA(2, missing="drop").fit(x)
    np.testing.assert_allclose(fit.transform(sparse.csr_array(x)), fit.transform(x), atol=1e-12)


@pytest.mark.parametrize("shape", [(150, 12), (30, 80)])
def test_impute_recovers_a_table_of_exactly_low_rank(lib, dtype, shape):
    x = (low(*shape, 3, noise=0) + 2) * np.logspace(-2, 2, shape[1])
    given = lib(punched(x), dtype)
    fit = pcr.PCA(3, scale=True, missing="impute").fit(given)
    restored = fit.inverse_transform(fit.transform(given))
    assert lib.holds(restored, dtype)
    assert_close((to_numpy(restored) - x) / x.std(0), 0, atol=1e-5 if dtype == "float64" else 1e-2)
    np.testing.assert_array_equal(to_numpy(given), punched(x).astype(dtype))


def test_new_rows_get_their_conditional_expectation():
    x = low(400, 8, 2) * np.arange(1, 9) + 10
    covariance = pcr.PCA(2, scale=True).fit(x).get_covariance()
    fit = pcr.PCA(2, missing="impute").fit(x)
    new = punched(low(20, 8, 2, seed=5) + 10, 0.4)
    new[0] = np.nan
    expected = new.copy()
    for row, gaps in zip(expected, np.isnan(new), strict=True):
        known = np.linalg.solve(covariance[~gaps][:, ~gaps], (row - x.mean(0))[~gaps])
        row[gaps] = x.mean(0)[gaps] + covariance[gaps][:, ~gaps] @ known
    assert_close(fit.transform(new), fit.transform(expected), atol=1e-8)
    assert_close(
        fit.transform(new.reshape(4, 5, 8)), fit.transform(new).reshape(4, 5, 2), atol=1e-9
    )


@pytest.mark.parametrize("share", [0.05, 0.2, 0.4])
@pytest.mark.parametrize(("n", "p", "k"), [(300, 20, 3), (60, 100, 2), (1000, 10, 0)])
def test_filling_invents_no_components(share, n, p, k):
    x = low(n, p, k) if k else np.random.default_rng(0).standard_normal((n, p))
    assert pcr.retain(punched(x, share), scale=True, missing="impute").n_components == k


def test_impute_is_far_closer_than_the_column_mean(lib, dtype):
    x = low(500, 20, 3)
    gappy, exact = punched(x, 0.2), truth(x)[0][:3]
    assert_close(
        pcr.PCA(missing="impute").fit(lib(gappy, dtype)).explained_variance_, exact, rtol=0.03
    )
    assert (truth(np.where(np.isnan(gappy), np.nanmean(gappy, 0), x))[0][:3] < 0.8 * exact).all()


def test_impute_treats_weights_as_repeated_rows():
    x, weights = punched(low(80, 7, 2)), np.arange(80) % 3
    weighted = pcr.PCA(2, missing="impute").fit(x, sample_weight=weights)
    repeated = pcr.PCA(2, missing="impute").fit(np.repeat(x, weights, axis=0))
    assert_close(weighted.explained_variance_, repeated.explained_variance_, rtol=1e-6)


def test_a_constant_column_is_filled_with_its_value():
    x = np.column_stack([low(80, 6, 2), np.full(80, 14.1)])
    found = pcr.spectrum(punched(x), scale=True, missing="impute")
    assert found.rank == 6


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_regression_leaves_out_rows_with_no_target(missing):
    x = low(300, 8, 2)
    y = x @ np.arange(8.0)
    gappy, target = punched(x, 0.05), punched(y, 0.1, seed=2)
    model = pcr.PCR(missing=missing).fit(gappy, target)
    usable = complete(gappy) | (missing == "impute")
    assert model.n_samples_ == (usable & ~np.isnan(target)).sum()
    predicted = model.predict(gappy)
    assert (np.isnan(predicted) != usable).all()
    assert np.std((predicted - y)[usable]) < 0.1 * y.std()


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_infinity_is_not_a_gap(missing):
    x = punched(low(40, 5, 2))
    fit = pcr.PCA(2, missing=missing).fit(x)
    x[30, 1:3] = np.nan, np.inf
    for call in (fit.transform, fit.fit):
        with pytest.raises(ValueError, match=r"infinity in column 2 \(row 30\)"):
            call(x)


def test_what_cannot_be_filled_is_refused():
    x = punched(low(40, 5, 2))
    empty = np.column_stack([x, np.full(40, np.nan)])
    for given, missing, cause in [
        (empty, "impute", "no value at all in column 5"),
        (empty, "drop", "only complete rows"),
        (sparse.csr_array(x), "impute", "sparse"),
        (x.reshape(2, 20, 5), "impute", "stack"),
        (iter([x]), "impute", "whole table"),
        (x, "mean", "'drop' or 'impute'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            pcr.PCA(2, missing=missing).fit(given)


def test_a_fill_that_does_not_settle_says_so(monkeypatch):
    monkeypatch.setattr("pcr_backend._sources.missing._ROUNDS", 2)
    with pytest.warns(UserWarning, match="still moves"):
        pcr.PCA(2, missing="impute").fit(punched(low(40, 5, 2)))


def smooth(n, p):
    return with_spectrum(np.arange(1, p + 1) ** -2.0, n)


def fill_error(x, share, choice):
    """The root mean square error of the fill, in standard deviations: 1 for the column mean."""
    gappy = punched(x, share)
    filled = to_numpy(for_fit(read_table(gappy), "impute", choice)[0].data)
    return np.sqrt(np.mean(((filled - x) / x.std(0))[np.isnan(gappy)] ** 2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("x", "share", "choice", "bound"),
    [
        (low(60, 300, 4), 0.2, 40, 0.9),
        (low(400, 60, 10, noise=1), 0.2, 40, 0.8),
        (smooth(300, 60), 0.3, None, 0.4),
        (load_breast_cancer().data, 0.2, 20, 0.45),
        (load_breast_cancer().data, 0.3, None, 0.45),
    ],
)
def test_a_fill_of_high_rank_settles_and_does_not_overfit(x, share, choice, bound):
    assert fill_error(x, share, choice) < bound


def test_the_noise_is_that_of_the_known_cells():
    x = np.random.default_rng(0).standard_normal((4000, 13))
    x = x[:, :1] + x[:, 1:]  # one component of variance 12, over noise of variance 1
    imputer = for_fit(read_table(punched(x, 0.4)), "impute", 1)[1]
    assert_close(imputer.penalty, [1 / 12], rtol=0.06)


def test_the_rounds_hardly_grow_with_the_columns(monkeypatch):
    improve, ranks = Imputer.improve, []

    def counted(self, *arguments):
        ranks.append(len(self.vectors))
        return improve(self, *arguments)

    monkeypatch.setattr(Imputer, "improve", counted)
    for_fit(read_table(punched(smooth(1000, 100))), "impute", None)
    assert len(set(ranks)) < 15 and len(ranks) < 200


def test_a_weak_component_is_not_lost_to_the_gaps():
    counts = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        directions = np.linalg.qr(rng.standard_normal((40, 4)))[0]
        x = rng.standard_normal((400, 4)) * [4, 3, 2, 1.1] @ directions.T
        gappy = punched(x + rng.standard_normal((400, 40)), 0.3, seed=99 + seed)
        counts.append(pcr.PCA(missing="impute").fit(gappy).n_components_)
    assert counts.count(4) >= 7


@pytest.mark.parametrize("choice", [2, None])
def test_rows_without_weight_take_no_part_in_the_fill(choice):
    x = punched(low(100, 8, 2))
    x[80:] *= 1e12
    imputer = for_fit(read_table(x, np.arange(100) < 80), "impute", choice)[1]
    alone = for_fit(read_table(x[:80]), "impute", choice)[1]
    assert_close(imputer.vectors, alone.vectors, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_a_large_mean_in_float32_does_not_keep_the_fill_moving():
    x = low(300, 12, 3)
    fit = pcr.PCA(3, missing="impute").fit(punched(x + 1e5).astype("float32"))
    assert_close(fit.explained_variance_, truth(x)[0][:3], rtol=0.03)
