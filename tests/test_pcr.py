from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    train_test_split,
)

import pcr_backend as pcr

from .support import assert_close, low, needs_float64, present, reference, to_numpy


def problem(n=120, p=8, targets=None, noise=0.5, seed=0):
    rng = np.random.default_rng(seed + 100)
    x = low(n, p, 3, seed=seed) * rng.uniform(0.5, 2, p) + 5
    y = x @ rng.standard_normal((p, targets or 1)) + noise * rng.standard_normal((n, targets or 1))
    return x, y if targets else y[:, 0]


def residuals(x, y, splits, most, scale=False):
    """Held-out residuals of shape (rows, most + 1, targets), by one SVD and k fits a fold."""
    y, found = y.reshape(len(y), -1), []
    for train, test in splits:
        mean, spread = x[train].mean(0), x[train].std(0) if scale else np.ones(x.shape[1])
        z = (x - mean) / np.where(spread > 1e-12, spread, np.inf)
        scores = z @ np.linalg.svd(z[train], full_matrices=False)[2].T
        centred = y - y[train].mean(0)
        fits = [np.linalg.lstsq(scores[train, :k], centred[train])[0] for k in range(most + 1)]
        found.append(np.stack([centred[test] - scores[test, : len(b)] @ b for b in fits], axis=1))
    return np.concat(found)


def curve(*args, **options):
    return np.sqrt((residuals(*args, **options) ** 2).mean((0, 2)))


def test_folds_taken_off_the_total_equal_refits():
    """Many columns, so that the folds are solved one by one."""
    x, y = problem(1200, 330)
    splits = list(KFold(6).split(x))
    found = pcr.PCR(cv=6, max_components=4).fit(x + 1e6, y).cv_rmse_
    assert_close(found, curve(x, y, splits, 4, scale=True), rtol=1e-8)


def test_the_diabetes_table(lib):
    x, x_test, y, y_test = train_test_split(
        *load_diabetes(return_X_y=True), test_size=0.3, random_state=42
    )
    model = pcr.PCR().fit(lib(x), lib(y))
    found = [r2_score(y_test, to_numpy(model.predict(lib(x_test), k))) for k in range(1, 11)]
    paper = [0.3340, 0.3474, 0.3576, 0.4795, 0.4793, 0.4644, 0.4792, 0.4754, 0.4745, 0.4773]
    assert_close(found, paper, atol=0.01)
    assert np.argmax(found) + 1 == 4


def test_scaled_diabetes_counts(lib, dtype):
    x, y = load_diabetes(return_X_y=True)
    model = pcr.PCR(scale=True).fit(lib(x, dtype), lib(y, dtype))
    assert model.cv_choices_ == {"min_cv": 7, "one_sigma": 4}
    assert model.n_components_ == 7
    slope = 2 * to_numpy(model.cv_rmse_) / y.var()  # of R² against the error
    assert_close(model.cv_r2_se_, slope * to_numpy(model.cv_rmse_se_), rtol=1e-5)
    results = [model.coef_, model.intercept_, model.cv_rmse_, model.predict(lib(x, dtype))]
    assert all(lib.holds(each, dtype) for each in results)


@pytest.mark.parametrize(
    "name",
    present(
        "diabetes_raw", "diabetes_scaled", "spectra", "trends", "gasoline", "longley", "mtcars"
    ),
)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("cv", [10, "loo"])
def test_agrees_with_pls(lib, name, scale, cv):
    x, y, expected = reference(name)
    if cv == "loo" and len(x) > 100 and lib.name != "numpy":
        x, y, expected = reference("trends")
    most, theirs = expected["pcr"]["ncomp"], expected["pcr"]["scaled" if scale else "unscaled"]
    model = pcr.PCR("one_sigma", cv=cv, scale=scale, max_components=most).fit(lib(x), lib(y))
    validated, first = theirs["loo" if cv == "loo" else "cv10"], int(cv != "loo")
    assert_close(model.cv_rmse_[first:], validated["rmsep_from_k0"][first:], rtol=1e-8)
    assert model.cv_choices_["min_cv"] == validated["k_minimum"]
    assert model.n_components_ == validated["k_onesigma"]
    assert_close(model.train_r2_, theirs["train_r2_from_k0"], atol=1e-8)
    floor = 1e-9 if name == "spectra" else 1e-12  # its coefficients, of order 1, pass through 0
    for each in theirs["coefficients"]:
        coef, intercept = model.coefficients(each["k"])
        assert_close(coef, each["coef_original_units"], rtol=1e-8, atol=floor)
        assert_close(intercept, each["intercept"], rtol=1e-8)
        assert_close(model.predict(lib(x[:5]), each["k"]), each["fitted_first_5"], rtol=1e-8)


def exact_least_squares(x, y):
    """Intercept and slopes in rational arithmetic."""
    both = np.vectorize(Fraction, otypes=[object])(np.c_[np.ones(len(x)), x, y])
    system = both[:, :-1].T @ both
    for pivot in range(len(system)):
        system[pivot] /= system[pivot, pivot]
        for row in set(range(len(system))) - {pivot}:
            system[row] -= system[row, pivot] * system[pivot]
    return system[:, -1].astype(float)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("table", [*present("trends", "longley"), 1, 10, 100])
@needs_float64
def test_every_component_gives_least_squares(lib, scale, table):
    if isinstance(table, str):
        x, y, _ = reference(table)
    else:
        t = np.linspace(0, 1, 60)
        x = (t * table)[:, None] ** np.arange(1, 9)
        y = np.sin(9 * t) + 0.01 * np.random.default_rng(0).standard_normal(60)
    model, exact = pcr.PCR(x.shape[1], scale=scale).fit(lib(x), lib(y)), exact_least_squares(x, y)
    assert_close(model.coef_, exact[1:], rtol=1e-8)
    assert_close(model.intercept_, exact[0], rtol=1e-7)


SPLITTERS = [
    KFold(4, shuffle=True, random_state=0),
    KFold(40),
    TimeSeriesSplit(3),
    ShuffleSplit(3, random_state=0),
    RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
]


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
@pytest.mark.parametrize(("p", "scale"), [(8, True), (150, True), (150, False)])
def test_any_splitter_equals_refitting(lib, cv, p, scale):
    x, y = problem(60, p, targets=2)
    splits = list(cv.split(x))
    most = min(p, *(len(train) - 1 for train, _ in splits))
    model = pcr.PCR(cv=cv, scale=scale).fit(lib(x), lib(y))
    errors = residuals(x, y, splits, most, scale)
    held = np.concat([y[test] for _, test in splits])
    assert_close(model.cv_rmse_, np.sqrt((errors**2).mean((0, 2))), rtol=1e-8)
    assert_close(model.cv_target_rmse_, np.sqrt((errors**2).mean(0)), rtol=1e-8)
    assert_close(model.cv_rmse_se_, np.sqrt(errors.var(0, ddof=1).mean(1) / len(held)), rtol=1e-8)
    assert_close(model.cv_r2_[2], r2_score(held, held - errors[:, 2]), rtol=1e-8)
    assert tuple(model.coef_.shape) == (2, p)
    assert_close(
        model.predict(lib(x)), x @ to_numpy(model.coef_).T + to_numpy(model.intercept_), 1e-9
    )


def test_a_bootstrap_fold_counts_its_repeats():
    x, y = problem()
    train = np.random.default_rng(0).integers(0, 120, 120)
    splits = [(train, np.setdiff1d(np.arange(120), train))]
    assert_close(
        pcr.PCR(cv=splits, scale=False).fit(x, y).cv_rmse_, curve(x, y, splits, 8), rtol=1e-9
    )


def test_k_stops_at_what_every_fold_supports(lib):
    x, y = problem(90, 30)
    model = pcr.PCR(cv=TimeSeriesSplit(5), max_components=25).fit(lib(x), lib(y))
    assert tuple(model.cv_rmse_.shape) == (15,)


def test_an_outlier_in_one_fold_does_not_touch_its_training_rows(lib):
    x, y = problem()
    x[0, 2] = 1e10
    splits = [(np.arange(12, 120), np.arange(1, 12))]
    assert_close(
        pcr.PCR(cv=splits, scale=False).fit(lib(x), y).cv_rmse_, curve(x, y, splits, 8), rtol=1e-9
    )
    assert_close(
        pcr.PCR(scale=False).fit(lib(x), y).cv_rmse_, curve(x, y, KFold(10).split(x), 8), rtol=1e-5
    )


def test_a_column_that_is_constant_outside_one_fold(lib):
    x, y = problem()
    x[12:, 3] = 0.1
    found = pcr.PCR(scale=True).fit(lib(x), lib(y)).cv_rmse_
    assert_close(found, curve(x, y, KFold(10).split(x), 7, scale=True), rtol=1e-9)


@needs_float64
def test_a_nearly_perfect_fit_reports_its_small_error(lib):
    x, y = problem(noise=1e-9)
    found = pcr.PCR(scale=False).fit(lib(x), lib(y)).cv_rmse_
    assert_close(found, curve(x, y, KFold(10).split(x), 8), rtol=1e-4)


@pytest.mark.parametrize("p", [6, 70])
def test_weights_count_repeated_rows(lib, p):
    x, y = problem(40, p)
    weights, ids = np.arange(40) % 3, np.arange(40) // 10
    weighted = pcr.PCR(cv=4, scale=True).fit(lib(x), lib(y), sample_weight=lib(weights))
    x2, y2, ids2 = (np.repeat(each, weights, axis=0) for each in (x, y, ids))
    repeated = pcr.PCR(cv=PredefinedSplit(ids2), scale=True).fit(x2, y2)
    for name in ("cv_rmse_", "cv_rmse_se_", "cv_r2_", "coef_", "intercept_"):
        assert_close(getattr(weighted, name), getattr(repeated, name), rtol=1e-8)
    assert weighted.score(lib(x), y, weights) == pytest.approx(r2_score(y2, repeated.predict(x2)))


def test_groups_are_kept_whole(lib):
    x, y = problem()
    groups = np.array(list("abcdefgh"))[np.arange(120) % 8]
    for cv, count in [(5, 5), ("loo", 8), (GroupKFold(3), 3)]:
        expected = curve(x, y, GroupKFold(count).split(x, groups=groups), 8)
        assert_close(
            pcr.PCR(cv=cv, scale=False).fit(lib(x), y, groups=groups).cv_rmse_, expected, rtol=1e-9
        )


def test_randomization_matches_a_direct_test(lib):
    x, y = load_diabetes(return_X_y=True)
    squares = residuals(x, y, KFold(10).split(x), 10)[..., 0] ** 2
    gaps = squares - squares[:, [squares.mean(0).argmin()]]
    flipped = np.random.default_rng(1).choice([-1, 1], (20_000, 442)) @ gaps
    p_values = (flipped >= gaps.sum(0)).mean(0)
    assert pcr.PCR("randomization").fit(lib(x), y).n_components_ == np.argmax(p_values > 0.01) == 4


@pytest.mark.parametrize("n_components", [2, 0.9, "kaiser", pcr.rules.Jolliffe(0.1)])
def test_counts_from_x_alone(lib, n_components):
    x, y = problem()
    model, pca = (
        pcr.PCR(n_components, scale=False).fit(lib(x), lib(y)),
        pcr.PCA(n_components).fit(x),
    )
    assert model.n_components_ == pca.n_components_
    slopes = np.linalg.lstsq(pca.transform(x), y - y.mean())[0]
    assert_close(model.coef_, slopes @ pca.components_, atol=1e-11)
    assert_close(model.components_, pca.components_, atol=1e-11)
    assert (model.retention_ is None) == (n_components == 2)
    assert not hasattr(model, "cv_rmse_")


@pytest.mark.parametrize("shape", [(50, 6), (12, 40)])
def test_a_constant_target(lib, dtype, shape):
    x, y = lib(problem(*shape)[0], dtype), np.full(shape[0], 14.1)
    model = pcr.PCR().fit(x, y)
    assert model.n_components_ == 0
    assert_close(model.coef_, 0)
    assert_close(model.predict(x), y.astype(dtype), rtol=1e-15)
    assert model.score(x, y) == 1


@pytest.mark.parametrize(("n", "p"), [(2, 1), (2, 5), (3, 2), (7, 3)])
def test_few_rows_mean_fewer_folds(lib, n, p):
    x, y = problem(n, 5)
    expected = curve(x[:, :p], y, KFold(n).split(x), min(n - 2, p))
    assert_close(pcr.PCR(scale=False).fit(lib(x[:, :p]), y).cv_rmse_, expected, rtol=1e-9)


@pytest.mark.parametrize("p", [8, 150])
def test_sparse_rows(p):
    x, y = problem(60, p)
    x *= np.random.default_rng(0).random(x.shape) < 0.3
    model = pcr.PCR().fit(sparse.csr_array(x), y)
    assert_close(model.cv_rmse_, pcr.PCR().fit(x, y).cv_rmse_, rtol=1e-8)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
@needs_float64
def test_extreme_units(lib, factor):
    x, y = problem()
    model, plain = pcr.PCR().fit(lib(x * factor), y), pcr.PCR().fit(x, y)
    assert_close(model.cv_rmse_, plain.cv_rmse_, rtol=1e-9)
    assert_close(model.predict(lib(x * factor)), plain.predict(x), rtol=1e-9)


X, Y = problem(30, 4)


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, {"y": np.where(np.arange(30) == 7, np.nan, Y)}, r"y contains NaN.*row 7"),
        (
            {},
            {"X": np.where(np.arange(120).reshape(30, 4) == 102, np.inf, X)},
            r"column 2 \(row 25",
        ),
        ({}, {"y": Y[:-1]}, "30 rows"),
        ({}, {"y": Y * 1e150}, "Rescale"),
        ({}, {"X": np.stack([X, X])}, "one table"),
        ({}, {"groups": np.arange(30) % 4}, "10 groups, but there are 4"),
        ({}, {"groups": np.arange(9)}, "groups has shape"),
        ({"cv": list(KFold(3).split(X))}, {"groups": np.arange(30) % 4}, "both sides"),
        ({"scale": "yes"}, {}, "True or False"),
        ({"cv": 1}, {}, "starts at 2"),
        ({"cv": [([0, 1, 2], [99])]}, {}, "Fold 0"),
        ({"cv": [([], [1])]}, {}, "no rows"),
        ({"n_components": 5}, {}, "too many"),
        ({"n_components": "best"}, {}, "kaiser.*min_cv"),
        ({"n_components": 3, "max_components": 2}, {}, "more than max_components"),
    ],
)
def test_bad_input_is_refused(options, given, message):
    with pytest.raises(ValueError, match=message):
        pcr.PCR(**options).fit(**{"X": X, "y": Y, **given})


def test_the_plot_shows_the_curve_and_the_choice():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    model = pcr.PCR(scale=True).fit(*load_diabetes(return_X_y=True))
    ax = model.plot(figure.subplots())
    assert_close(ax.lines[0].get_ydata(), model.cv_rmse_)
    assert {"chosen: 7", "one_sigma: 4"} <= set(ax.get_legend_handles_labels()[1])


@pytest.mark.parametrize("p", [6, 90])
def test_small_weights_in_a_fold_are_no_error(lib, p):
    x, y = problem(60, p)
    weights = np.exp(-np.arange(60) / 3)
    small, large = (pcr.PCR().fit(lib(x), y, weights * factor) for factor in (1, 1e6))
    assert_close(small.cv_rmse_[:6], large.cv_rmse_[:6], rtol=1e-7)


@needs_float64
def test_padding_of_any_size_is_ignored(lib):
    x, y = problem(30, 90)
    padded, weights = np.where(np.arange(30)[:, None] == 4, 1e300, x), np.arange(30) != 4
    found, plain = (pcr.PCR().fit(lib(each), y, weights).cv_rmse_ for each in (padded, x))
    assert_close(found, plain, rtol=1e-9)


@pytest.mark.parametrize(("factor", "shift"), [(1, 1.7e9), (1e5, 1e11), (1e60, 0), (1e-60, 0)])
def test_predictions_that_float32_would_spoil_are_float64(lib, factor, shift):
    x, y = problem(noise=0.01)
    x, target = x.astype("float32"), y * factor + shift
    plain = pcr.PCR().fit(x.astype(float), y)
    model = pcr.PCR().fit(lib(x), target)
    if not lib.backend.has_float64:
        with pytest.warns(UserWarning, match="too coarse"):
            model.coefficients()
        assert_close(model.cv_r2_, plain.cv_r2_, atol=1e-5)
        return
    assert lib.holds(model.predict(lib(x)), "float64") and lib.holds(model.components_, "float32")
    assert_close((to_numpy(model.predict(lib(x))) - shift) / factor, plain.predict(x), atol=1e-4)
    assert (float(model.intercept_) - shift) / factor == pytest.approx(plain.intercept_, abs=1e-4)
    assert_close(model.cv_rmse_, plain.cv_rmse_ * factor, rtol=1e-4)
    assert model.score(lib(x), target) == pytest.approx(plain.score(x, y), abs=1e-8)


def test_predictions_stay_float32_where_that_loses_nothing(lib):
    x, y = problem(noise=0)
    for target in (y, y + 100, (y + 1e6).astype("float32")):
        model = pcr.PCR().fit(lib(x, "float32"), target)
        assert lib.holds(model.predict(lib(x, "float32")), "float32")


def two_targets(n=200, p=20):
    """One target lies along the first component, and the other along a small one."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, p)) * np.r_[10, np.geomspace(3, 0.3, p - 1)]
    return x, x[:, [0, p - 6]] / [10, 0.5] + [2, 0.3] * rng.standard_normal((n, 2))


@pytest.mark.parametrize("method", ["min_cv", "one_sigma", "randomization"])
@pytest.mark.parametrize("cv", [10, TimeSeriesSplit(3)], ids=["folds", "series"])
def test_k_does_not_depend_on_the_units_of_the_targets(lib, method, cv):
    x, y = two_targets()
    plain = pcr.PCR(method, cv=cv, scale=False).fit(x, y)
    assert plain.n_components_ >= 14
    for units in ([1, 1e-3], [1e-9, 1e12]):
        model = pcr.PCR(method, cv=cv, scale=False).fit(lib(x), y * units)
        assert model.cv_choices_ == plain.cv_choices_
        assert_close(model.cv_r2_se_, plain.cv_r2_se_, rtol=1e-8)


def test_several_targets_take_the_best_mean_r2_and_a_constant_one_has_no_say():
    x, y = two_targets()
    table = pcr.PCR().fit(x, y * [1, 1e-3])
    assert table.n_components_ == table.cv_r2_.argmax()
    assert pcr.PCR().fit(x, np.c_[y, np.full(200, 1e9 / 7)]).cv_choices_ == table.cv_choices_
    streams = [pcr.PCR().partial_fit(x, y * units) for units in ([1, 1], [1, 1e-3])]
    assert streams[0].cv_choices_ == streams[1].cv_choices_
    figure = pytest.importorskip("matplotlib.figure").Figure()
    assert_close(table.plot(figure.subplots()).lines[0].get_ydata(), table.cv_r2_)


def gappy(n, p):
    x, y = problem(n, p)
    return np.where(np.random.default_rng(0).random(x.shape) < 0.15, np.nan, x), y


@pytest.mark.parametrize("shape", [(40, 5), (16, 18)])
def test_each_fold_fills_gaps_as_a_fit_of_its_training_rows_would(shape):
    x, y = gappy(*shape)
    weights, squares = 1 + np.arange(len(y)) % 2, np.zeros(4)
    options = {"cv": 2, "missing": "impute", "max_components": 3, "scale": True}
    for train, test in KFold(2).split(x):
        fold = pcr.PCR(**options).fit(x[train], y[train], weights[train])
        squares += [weights[test] @ (y[test] - fold.predict(x[test], k)) ** 2 for k in range(4)]
    model = pcr.PCR(**options).fit(x, y, weights)
    assert_close(model.cv_rmse_, np.sqrt(squares / weights.sum()), rtol=1e-8)


def test_a_column_that_is_known_only_in_the_held_out_rows(lib):
    x, y = problem(40, 4)
    x[:30, 3] = np.nan
    splits = [(np.arange(30), np.arange(30, 40))]
    model = pcr.PCR("randomization", cv=splits, missing="impute", scale=False).fit(lib(x), y)
    assert_close(model.cv_rmse_, curve(x[:, :3], y, splits, 3), rtol=1e-9)
    with pytest.raises(ValueError, match="imputed values"):
        model.merge(model)


def test_a_merge_of_imputing_fits_scores_what_it_predicts():
    x, y = gappy(120, 6)
    first, second = (pcr.PCR(3, missing="impute").fit(x[at::2], y[at::2]) for at in (0, 1))
    predictions = first.merge(second).predict(x)
    assert first.score(x, y) == pytest.approx(r2_score(y, predictions))
    assert first.score(x, y) > 0.7


def test_a_changed_parameter_stops_scores_and_coefficients():
    x, y = problem()
    model = pcr.PCR(2, scale=False).fit(x, y).set_params(scale=True)
    for use in (model.coefficients, lambda: model.score(x, y)):
        with pytest.raises(NotFittedError, match="scale=False"):
            use()


@pytest.mark.parametrize("cv", [7, 45, "loo"])
@pytest.mark.parametrize("block_bytes", [1, 8000, 1 << 22])
def test_stacks_of_any_size_give_one_curve(lib, monkeypatch, cv, block_bytes):
    x, y = problem(50, 8, targets=2)
    monkeypatch.setattr(lib.backend.reader(lib(x))[0], "block_bytes", block_bytes)
    expected = curve(x, y, KFold(50 if cv == "loo" else cv).split(x), 8, scale=True)
    assert_close(pcr.PCR(cv=cv, scale=True).fit(lib(x), y).cv_rmse_, expected, rtol=1e-9)


@needs_float64
def test_one_ill_conditioned_fold_in_a_stack_goes_back_to_its_rows(lib):
    x, y = problem()
    x[12:, 3] = x[12:, 4] + 1e-6 * np.random.default_rng(0).standard_normal(108)
    expected = curve(x, y, KFold(10).split(x), 8)
    assert_close(pcr.PCR(scale=False).fit(lib(x), y).cv_rmse_, expected, rtol=1e-6)


@pytest.mark.parametrize("weight", [1 / 120, 0.3])
def test_equal_small_weights_give_the_unweighted_choices(lib, weight):
    x, y = problem(noise=2)
    plain, weights = pcr.PCR("randomization", cv=7).fit(x, y), np.full(120, weight)
    model = pcr.PCR("randomization", cv=7).fit(lib(x), y, weights)
    assert (model.cv_choices_, model.n_samples_) == (plain.cv_choices_, 120)
    assert_close(model.cv_rmse_se_, plain.cv_rmse_se_, rtol=1e-9)
    streamed, plain = (pcr.PCR().partial_fit(lib(x), y, each) for each in (weights, None))
    assert_close(streamed.cv_rmse_se_, plain.cv_rmse_se_, rtol=1e-9)


@needs_float64
@pytest.mark.parametrize("cv", [10, 7, KFold(3, shuffle=True, random_state=0)], ids=str)
def test_nanosecond_timestamps_keep_their_digits(lib, cv):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 200, (60, 3))
    y = x @ [1, -2, 0.5] + rng.standard_normal(60)
    stamps, plain = lib(x + 17 * 10**17), pcr.PCR(cv=cv).fit(x, y)
    model = pcr.PCR(cv=cv).fit(stamps, y)
    assert_close(model.cv_rmse_, plain.cv_rmse_, rtol=1e-9)
    assert_close(model.predict(stamps), plain.predict(x), atol=1e-9)
