"""What a regressor says of its own predictions: folds, intervals, the summary and its cautions."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, RepeatedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pcr_backend as pcr
from pcr_backend._models.regression import evidence

from .support import assert_close, low, to_numpy
from .test_pls import problem

BOTH = pytest.mark.parametrize("estimator", [pcr.PCR, pcr.PLS])


def pipeline(k, scale=True):
    return make_pipeline(
        StandardScaler(with_std=scale), PCA(k, svd_solver="full"), LinearRegression()
    )


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(90, 8), (24, 70)], ids=["tall", "wide"])
def test_the_folds_results_are_those_of_refits(lib, shape, scale):
    x, y = problem(*shape, 2)
    model = pcr.PCR(cv=6, scale=scale).fit(lib(x), lib(y)).set_n_components(3)
    expected = cross_val_predict(pipeline(3, scale), x, y, cv=KFold(6))
    assert_close(model.cv_predictions_, expected, atol=1e-8)
    assert lib.holds(model.cv_predictions_)
    refits = [pcr.PCR(3, scale=scale).fit(x[own], y[own]).coef_ for own, _ in KFold(6).split(x)]
    assert_close(model.summary().coef_se, np.sqrt(5 * np.var(refits, axis=0)), rtol=1e-4)


@BOTH
def test_paths_too_large_to_keep_are_fitted_again(estimator, monkeypatch):
    x, y = problem(80, 6)
    expected = estimator().fit(x, y)
    monkeypatch.setattr(evidence.Evidence, "errors", lambda self, length: self.validate(None))
    assert_close(estimator().fit(x, y).cv_predictions_, expected.cv_predictions_, atol=1e-10)


@pytest.mark.parametrize("kind", ["drop", "impute", "sparse", "loo", "randomization", "far"])
def test_the_predictions_have_the_curves_error(kind):
    x, y = problem(60, 6)
    options = {"loo": {"cv": "loo"}, "randomization": {"n_components": kind}}.get(kind, {})
    if kind in ("drop", "impute"):
        x[5, 2], y[9], options = np.nan, np.nan, {"missing": kind}
    x = sparse.csr_array(x) if kind == "sparse" else x + 1e9 * (kind == "far")
    model = pcr.PCR(**options).fit(x, y)
    errors = model.cv_predictions_ - y
    assert np.sqrt(np.nanmean(errors**2)) == pytest.approx(model.cv_rmse_[model.n_components_])
    assert np.flatnonzero(np.isnan(errors)).tolist() == {"drop": [5, 9], "impute": [9]}.get(
        kind, []
    )
    model.predict(np.ones((1, 6)))  # a NaN in a fitted array is no write to it


def test_repeated_folds_average_their_predictions():
    x, y = problem(60, 6)
    folds = list(RepeatedKFold(n_splits=3, n_repeats=2, random_state=0).split(x))
    each = [cross_val_predict(pipeline(2), x, y, cv=part) for part in (folds[:3], folds[3:])]
    model = pcr.PCR(cv=folds).fit(x, y).set_n_components(2)
    assert_close(model.cv_predictions_, np.mean(each, 0), atol=1e-9)


@pytest.mark.cpu_only
@pytest.mark.parametrize("cv", [10, "forward", "shuffle", None])
def test_a_standard_error_is_the_spread_over_new_samples(cv):
    coefficients, variances = [], []
    for seed in range(120):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(150, 3))
        y = x @ [5, 4, 3] + rng.normal(size=150)
        summary = (pcr.PCR(3) if cv is None else pcr.PLS(3, cv=cv)).fit(x, y).summary()
        coefficients.append(summary.coef)
        variances.append(summary.coef_se**2)
    assert np.mean(variances) / np.var(coefficients, axis=0).mean() == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("kind", ["table", "stream", "count", "no sample"])
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_intervals_hold_their_level(kind, level):
    x, rng = low(6000, 10, 3), np.random.default_rng(1)
    y = x[:, 0] + (rng.normal(size=6000) if kind == "no sample" else rng.standard_t(3, 6000))
    model = pcr.PCR(3 if kind == "count" else "average")
    if kind == "no sample":
        model = pickle.loads(pickle.dumps(model.partial_fit(x[:1000], y[:1000])))
        model.partial_fit(x[1000:2000], y[1000:2000])
    else:
        model.fit(*([iter([(x[:2000], y[:2000])])] if kind == "stream" else (x[:2000], y[:2000])))
    low_end, high_end = model.predict_interval(x[2000:], level)
    assert np.mean((low_end < y[2000:]) & (y[2000:] < high_end)) == pytest.approx(level, abs=0.025)


@BOTH
def test_intervals_widen_with_leverage_and_survive_saving(lib, estimator, tmp_path):
    x, y = problem(50, 5, 2)
    model, rows = estimator().fit(lib(x), lib(y)), lib([x.mean(0), x.mean(0) + 10 * x.std(0)])
    low_end, high_end = model.predict_interval(rows)
    assert lib.holds(low_end)
    assert_close((low_end + high_end) / 2, model.predict(rows), rtol=1e-6)
    widths = to_numpy(high_end - low_end)
    assert widths.shape == (2, 2) and (widths[1] > 1.3 * widths[0]).all()
    pcr.save(model, tmp_path / "model")
    loaded = pcr.load(tmp_path / "model", like=rows)
    assert_close(loaded.predict_interval(rows)[0], low_end, rtol=1e-12)
    assert_close(loaded.cv_predictions_, model.cv_predictions_)
    assert repr(loaded.summary()) == repr(model.summary())


def test_a_saved_regression_holds_none_of_the_targets():
    x, y = problem(300, 5)
    contents = pickle.dumps(pcr.PCR().fit(x, y))
    assert sum(value.tobytes() in contents for value in y) < 3  # a moment's origin may be one


def test_an_exact_fit_has_no_interval():
    x, y = problem(6, 20)
    with pytest.raises(ValueError, match="nothing to measure the error by"):
        pcr.PCR(5).fit(x, y).predict_interval(x)


@BOTH
def test_the_average_mixes_the_paths_predictions(lib, estimator):
    x, y = problem(70, 9)
    model = estimator("average").fit(lib(x), lib(y))
    counts = np.arange(model.cv_rmse_.shape[0])
    weights = to_numpy(model.cv_rmse_).astype(float) ** (-70 / 8)
    weights /= counts + 1 if estimator is pcr.PLS else 1
    weights /= weights.sum()
    each = np.array([to_numpy(model.predict(lib(x), int(k))) for k in counts])
    assert_close(model.predict(lib(x)), weights @ each, atol=1e-8)
    assert_close(model.compact().predict(lib(x)), weights @ each, atol=1e-8)
    assert model.n_components_ == round(weights @ counts)
    moved = estimator().fit(lib(x), lib(y)).set_n_components("average")
    assert_close(moved.coef_, model.coef_, atol=1e-10)
    assert_close(moved.cv_predictions_, model.cv_predictions_, atol=1e-10)


def test_the_scores_are_those_of_pca(lib):
    x, y = problem(80, 7)
    expected = pcr.PCA(3, scale=True).fit_transform(x)
    assert_close(pcr.PCR(3).fit_transform(lib(x), lib(y)), expected, atol=1e-9)


def walks(seed, n=300):
    steps = np.random.default_rng(seed).normal(size=(n, 21)).cumsum(0)
    return steps[:, 1:], steps[:, 0]


@pytest.mark.parametrize("route", ["table", "shuffle", "stream"])
def test_unrelated_random_walks_are_reported(route):
    for seed in range(5):
        x, y = walks(seed)
        with pytest.warns(UserWarning, match="order of the rows"):
            model = pcr.PCR(cv="shuffle" if route == "shuffle" else 10)
            model.fit(*([iter([(x, y)])] if route == "stream" else (x, y)))
        assert "cv='forward'" in model.summary().notes[0]


@BOTH
@pytest.mark.filterwarnings("error")
def test_forward_folds_see_only_the_past(estimator):
    x, y = walks(0, 320)
    model = estimator(cv="forward").fit(x, y).set_n_components(2)
    assert np.isnan(model.cv_predictions_[:96]).all()
    assert_close(
        model.cv_predictions_[288:],
        estimator(2, cv="forward").fit(x[:288], y[:288]).predict(x[288:]),
        atol=1e-8,
    )
    # The blocks of 320 rows line up with the table's folds.
    streamed = estimator(cv="forward").fit(
        (x[at : at + 50], y[at : at + 50]) for at in range(0, 320, 50)
    )
    assert_close(streamed.cv_rmse_, model.cv_rmse_, rtol=1e-7)


def test_shuffled_folds_are_seeded_and_the_same_in_a_stream():
    x, y = problem(205, 6)
    model, stepped = pcr.PCR(cv="shuffle").fit(x, y), pcr.PCR(cv="shuffle").fit(x[:33], y[:33])
    for rows in np.array_split(np.arange(33, 205), 5):
        stepped.partial_fit(x[rows], y[rows])
    assert_close(stepped.cv_rmse_, model.cv_rmse_, rtol=1e-9)
    assert pcr.PCR(cv="shuffle", random_state=1).fit(x, y).cv_rmse_[1] != model.cv_rmse_[1]


@pytest.mark.parametrize("cv", ["forward", "shuffle"])
def test_named_folds_keep_groups_whole(cv):
    rng, groups = np.random.default_rng(0), np.arange(300) // 10
    x, y = (
        rng.normal(size=(30, 40))[groups] + 0.01 * rng.normal(size=(300, 40)),
        rng.normal(size=30)[groups],
    )
    assert pcr.PCR(cv=cv).fit(x, y, groups=groups).cv_r2_.max() < 0.4


@BOTH
def test_a_mistyped_target_is_named(estimator):
    x, y = load_diabetes(return_X_y=True, as_frame=True)
    x.loc[3, "age"], y[40] = np.nan, y[40] * 100
    with pytest.warns(UserWarning, match="Row 40 makes"):
        summary = estimator(missing="drop").fit(x, y).summary()
    assert summary.worst_rows[0] == 40 and summary.worst_shares[0] > 0.9
    assert "Row 40" in repr(summary) and "bmi" in repr(summary)


def test_ordinary_tables_get_no_caution():
    with warnings.catch_warnings(action="error"):
        notes = [pcr.PCR().fit(*problem(n, 5, seed=n)).summary().notes for n in range(12, 112, 2)]
    assert set(notes) == {()}


def test_the_summary_names_columns_and_targets_and_a_constant_model():
    rng = np.random.default_rng(0)
    x, y = pd.DataFrame(rng.normal(size=(80, 2)), columns=["a", "b"]), rng.normal(size=80)
    summary = pcr.PCR("one_sigma").fit(x, pd.Series(y, name="yield")).summary()
    assert (summary.features, summary.targets) == (("a", "b"), ("yield",))
    assert "constant" in summary.notes[0]
    assert summary.train_rmse[0] == pytest.approx(y.std())


@BOTH
@pytest.mark.cpu_only
def test_each_plot_shows_the_models_own_numbers(estimator):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("Agg")
    x, y = problem(60, 6)
    model = estimator(3).fit(x, y) if estimator is pcr.PLS else estimator().fit(x, y)
    drawn = model.plot(kind="predictions", y=y).lines[0].get_xydata()
    assert_close(drawn, np.c_[y, model.cv_predictions_])
    drawn = model.plot(kind="scores", X=x).lines[-1].get_xydata()
    assert_close(drawn, model.transform(x)[:, :2])
    bars = [bar.get_width() for bar in model.plot(kind="coefficients").patches]
    assert_close(bars, model.summary().standardized_coef[0], rtol=1e-12)
    shaded = model.plot(kind="loadings").images[0].get_array()
    assert_close(
        np.asarray(shaded[:, 0]), np.corrcoef(model.transform(x)[:, 0], x.T)[0, 1:], atol=1e-9
    )
    with pytest.raises(ValueError, match="pass X"):
        model.plot(kind="biplot")
    pyplot.close("all")


def test_a_count_past_the_folds_rank_keeps_an_honest_interval():
    x, y = problem(530, 90)
    model = pcr.PLS(12, cv="forward").fit(x[:30], y[:30])
    low_end, high_end = model.predict_interval(x[30:])
    assert np.mean((low_end < y[30:]) & (y[30:] < high_end)) > 0.85
    assert any("too few rows" in note for note in model.summary().notes)


def test_a_path_that_was_cut_at_a_count_chooses_no_other():
    x, y = problem(60, 6)
    with pytest.raises(ValueError, match="needs a new fit"):
        pcr.PLS(1).fit(x, y).set_n_components("min_cv")
    assert pcr.PLS().fit(x, y).set_n_components(1).set_n_components("min_cv").n_components_ > 1


def test_targets_in_another_order_are_refused():
    x, y = problem(60, 6, 2)
    y = pd.DataFrame(y, columns=["u", "v"])
    model = pcr.PCR().fit(x, y)
    for method in (model.diagnose, model.partial_fit, model.score):
        with pytest.raises(ValueError, match="but the fit had"):
            method(x, y[["v", "u"]])


def test_a_time_series_goes_on_from_a_table():
    x, y = walks(0, 320)
    model = pcr.PCR(cv="forward").fit(x[:160], y[:160]).partial_fit(x[160:], y[160:])
    assert_close(model.cv_rmse_, pcr.PCR(cv="forward").fit(x, y).cv_rmse_, rtol=1e-7)


@pytest.mark.parametrize("kind", ["large", "uneven"])
def test_weights_do_not_narrow_the_limits(kind):
    shares = []
    for seed in range(12):
        x, y = problem(800, 15, seed=seed)
        uneven = np.random.default_rng(seed).lognormal(0, 2, 200)
        model = pcr.PCR(8).fit(x[:200], y[:200], uneven if kind == "uneven" else np.full(200, 100))
        found, (low_end, high_end) = model.diagnose(x[200:]), model.predict_interval(x[200:])
        held = (low_end < y[200:]) & (y[200:] < high_end)
        shares.append(np.mean([found.t2 <= found.t2_limit, found.q <= found.q_limit, held], 1))
    assert_close(np.mean(shares, 0), [0.95] * 3, atol=0.035)


def test_replicates_are_left_out_together():
    x, y = problem(540, 100)
    noisy = x[:40].repeat(3, 0) + 0.02 * np.random.default_rng(0).normal(size=(120, 100))
    model = pcr.PCR(20).fit(noisy, y[:40].repeat(3), groups=np.arange(120) // 3)
    found = model.diagnose(x[40:])
    assert np.mean(found.q <= found.q_limit) > 0.88


@pytest.mark.cpu_only
@pytest.mark.parametrize("place", ["last", "first", "in a union"])
def test_a_pipeline_in_onnx_uses_the_scores_or_the_predictions(place):
    from onnxruntime import InferenceSession
    from skl2onnx import to_onnx
    from sklearn.pipeline import make_union

    x, y = problem(80, 6)
    steps = {
        "last": [StandardScaler(), pcr.PLS(3)],
        "first": [pcr.PLS(3), LinearRegression()],
        "in a union": [make_union(pcr.PCR(2), StandardScaler()), pcr.PLS(2)],
    }
    model, rows = make_pipeline(*steps[place]).fit(x, y), x.astype("float32")
    session = InferenceSession(to_onnx(model, rows[:1]).SerializeToString())
    assert_close(session.run(None, {"X": rows})[0].ravel(), model.predict(x), atol=1e-3)
