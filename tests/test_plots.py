from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import pcr_backend as pcr
from pcr_backend import _plots as plots

from .answers.tables import spectra, survey
from .support import assert_close, centred, low, needs_float64, to_numpy, truth


@pytest.fixture(autouse=True)
def figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def keys(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def notes(ax):
    return [text.get_text() for text in ax.texts if text.get_text()]


def assert_tidy(ax):
    """Everything is inside the figure, and no legend is on a panel, where lines may cross it."""
    figure = ax.figure
    figure.canvas.draw()
    box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert 0 <= box.x0 < box.x1 <= width
    assert 0 <= box.y0 < box.y1 <= height
    for legend in filter(None, (each.get_legend() for each in figure.axes)):
        assert not any(legend.get_window_extent().overlaps(each.bbox) for each in figure.axes)


def test_the_scree_plot_has_each_threshold_and_count(lib):
    x = low(80, 7, 2)
    report = pcr.retain(lib(x), rules=["auto", "kaiser", "broken_stick", "elbow"])
    given = pyplot.subplots(1, 2)[1][1]
    assert report.plot(ax=given) is given
    assert_close(given.lines[0].get_ydata(), truth(x)[0], rtol=1e-10)
    for name in ("kaiser", "broken_stick"):
        assert_close(lines(given)[name].get_ydata(), to_numpy(report[name].threshold))
    assert lines(given)["auto keeps 2"].get_xdata()[0] == 2.5
    strip = given.figure.axes[-1]
    names = [label.get_text() for label in strip.get_yticklabels()]
    assert (
        dict(zip(names, (bar.get_xdata()[1] for bar in strip.lines), strict=True)) == report.counts
    )


def test_a_crowded_scree_plot_draws_the_best_known_thresholds_unless_told():
    report = pcr.retain(low(80, 7, 2))
    assert {"broken_stick", "parallel"} < set(lines(report.plot()))
    assert "jolliffe" not in lines(report.plot())
    assert "jolliffe" in lines(report.plot(rules=list(report)))


@needs_float64
def test_the_cumulative_plot_marks_the_recommendation(lib):
    x = low(80, 7, 2)
    curve, cut = pcr.retain(lib(x), rules=["auto"]).plot("cumulative").lines
    shares = np.cumsum([0, *truth(x)[0]]) / x.var(0, ddof=1).sum()
    assert_close(curve.get_ydata(), shares, atol=1e-12)
    assert_close(cut.get_xydata()[1], [2, shares[2]], rtol=1e-12)


def test_loadings_are_correlations_under_the_names_of_the_columns():
    x = low(80, 7, 2)
    names = ["$ paid in $^", *"bcdefg"]
    ax = pcr.retain(pd.DataFrame(x, columns=names), rules=["auto"]).plot("loadings")
    ax.figure.canvas.draw()
    scores = centred(x) @ truth(x)[1][:2].T
    assert_close(ax.images[0].get_array().data, np.corrcoef(x.T, scores.T)[:7, 7:], atol=1e-10)
    assert [label.get_text() for label in ax.get_yticklabels()] == names


@pytest.mark.parametrize("kind", ["scree", "cumulative", "loadings"])
@pytest.mark.parametrize("shape", [(30, 1, 1), (80, 7, 0), (300, 768, 40)])
def test_everything_fits_in_the_figure(kind, shape):
    assert_tidy(pcr.retain(low(*shape)).plot(kind))


def test_what_cannot_be_drawn_is_refused():
    x = low(30, 4, 1)
    for data, kind, message in [
        (x, "biplot", "The plots are scree"),
        (np.stack([x, x]), "scree", "stack"),
        (0 * x, "scree", "no column varies"),
    ]:
        with pytest.raises(ValueError, match=message):
            pcr.retain(data, rules=["kaiser"]).plot(kind)


AWKWARD = ["_hidden", "$ paid in $^"]  # a legend would drop the first, and fail to parse the second
POINTS = np.random.default_rng(0).standard_normal((60, 3))


def test_scores_are_drawn_by_group_with_their_shares():
    ax = plots.plot_scores(
        POINTS, [0.5, 0.3, 0.1], [*AWKWARD, None, np.nan] * 15, components=(2, 0)
    )
    assert_tidy(ax)
    assert keys(ax) == [*sorted(AWKWARD), "missing"]
    assert_close(ax.lines[2].get_xydata(), POINTS[1::4, [2, 0]])
    assert len(ax.lines[-1].get_xdata()) == 30
    assert ax.get_xlabel() == "Component 3 (10.0% of the variance)"


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (np.tile([10.0, 2, np.nan], 20), ["2", "10", "missing"]),
        (pd.Series(["b10", "b9", pd.NA] * 20, dtype="string"), ["b9", "b10", "missing"]),
        (pd.Series([True, False] * 30, index=range(100, 160)), ["False", "True"]),
        (np.array(["2020-01-02", "NaT"] * 30, "M8[ns]"), ["2020-01-02", "missing"]),
        ([None] * 60, ["missing"]),
    ],
)
def test_any_kind_of_label_makes_groups(groups, expected):
    assert keys(plots.plot_scores(POINTS, groups=groups)) == expected


def test_continuous_values_get_a_colour_bar():
    values = pd.Series(np.r_[np.nan, POINTS[1:, 2]], name=AWKWARD[1])
    ax = plots.plot_scores(POINTS[:, :1], groups=values)
    assert_tidy(ax)
    assert_close(ax.collections[0].get_array().data, POINTS[1:, 2])
    assert (ax.get_xlabel(), keys(ax)) == ("Row", ["missing"])
    assert ax.figure.axes[1].get_ylabel() == AWKWARD[1]


def test_a_crowd_in_many_groups_loses_no_point():
    points = np.random.default_rng(0).standard_normal((100_000, 2))
    ax = plots.plot_scores(points, groups=[f"g{i % 40}" for i in range(len(points))])
    assert_tidy(ax)
    assert keys(ax)[-1] == "23 other groups"
    assert sum(len(line.get_xdata()) for line in ax.lines if line.get_rasterized()) == len(points)


@pytest.mark.parametrize(("table", "arrows"), [(survey, 20), (spectra, 12)])
def test_a_biplots_arrows_follow_the_loadings_and_their_labels_stay_apart(table, arrows):
    x = table()[0]
    pca, names = pcr.PCA(2).fit(x), [f"$v{j}^$" for j in range(x.shape[1])]
    loadings = pca.loadings(kind="correlations")
    ax = plots.plot_biplot(pca.transform(x), loadings, names=names)
    assert_tidy(ax)
    labels = [text for text in ax.texts if text.get_text()]
    assert len(labels) == arrows
    stretch = np.array([text.xy / loadings[names.index(text.get_text())] for text in labels])
    assert_close(stretch, stretch[0, 0], rtol=1e-9)
    boxes = [Text.get_window_extent(text) for text in labels]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_predictions_skip_missing_rows_and_name_the_worst():
    y = POINTS[:, 0].copy()
    fit = y + 0.1 * POINTS[:, 1]
    y[3], fit[4], y[7] = np.nan, np.nan, 9
    names = pd.Series([f"row {i}" for i in range(60)], index=range(60, 0, -1))
    ax = plots.plot_predictions(y, fit, (fit - 1, fit + 1), row_names=names)
    assert_tidy(ax)
    below, kept = ax.figure.axes[1], np.isfinite(y + fit)
    assert_close(ax.lines[0].get_xydata(), np.c_[y, fit][kept])
    assert_close(below.lines[0].get_xydata(), np.c_[fit, y - fit][kept])
    assert notes(ax)[0] == notes(below)[0] == "row 7"
    assert keys(below) == ["interval, holding 98% of the rows"]
    assert f"RMSE {np.sqrt(np.nanmean((y - fit) ** 2)):.3g}" in ax.get_title("left")


def test_each_target_has_its_own_panels_within_the_given_axes():
    y = np.c_[POINTS[:, 0], np.ones(60), np.full(60, np.nan)]
    other, given = pyplot.subplots(1, 2, figsize=(16, 5), layout="constrained")[1]
    ax = plots.plot_predictions(y, POINTS, target_names=[*AWKWARD, "c"], ax=given)
    assert ax is given
    assert_tidy(ax)
    ours = ax.figure.axes[1:]
    assert [each.get_title("left").split("\n")[0] for each in ours[::2]] == [*AWKWARD, "c"]
    assert min(each.bbox.x0 for each in ours) > other.bbox.x1


@pytest.mark.parametrize(
    ("extra", "limits", "scales"),
    [
        ((1, 1), (9, 9), ("linear", "linear")),
        ((1e12, 1e9), (9, 9), ("log", "log")),
        ((0, np.inf), (1e4, 9), ("symlog", "linear")),
        ((1, 1), (np.inf, np.nan), ("linear", "linear")),
        ((1, 1), (0, 0), ("linear", "linear")),
        ((1, 1), (9, 1e-30), ("linear", "log")),
    ],
)
def test_distances_and_their_limits_are_all_in_view(extra, limits, scales):
    t2, q = np.r_[1 + POINTS[:, :2] ** 2, [extra], [(np.nan, 1)]].T
    if scales[0] == "symlog":
        t2[0] = 1e7
    ax = plots.plot_distances(t2, q, *limits)
    assert_tidy(ax)
    assert (ax.get_xscale(), ax.get_yscale()) == scales
    drawn = np.concatenate([line.get_xydata() for line in ax.lines[:2]])
    assert len(drawn) == 61
    for values, limit, (least, most) in zip(
        drawn.T, limits, (ax.get_xlim(), ax.get_ylim()), strict=True
    ):
        shown = np.append(values, limit) if np.isfinite(limit) else values
        assert least < shown.min() <= shown.max() < most
    flagged = np.flatnonzero(((t2 > limits[0]) | (q > limits[1]))[:-1])
    assert len(notes(ax)) == (len(flagged) if len(flagged) <= 15 else 10)
    assert set(map(int, notes(ax))) <= set(flagged)


def test_a_model_with_no_residual_still_shows_t2():
    ax = plots.plot_distances([1, 2, 30], [0, 0, 0], 9, np.nan, row_names=["a", *AWKWARD])
    assert_tidy(ax)
    assert keys(ax) == ["inside: 2", "outside: 1", "T² limit: 9", "no Q limit"]
    assert notes(ax) == AWKWARD[1:]


ROUGH, SMOOTH = np.random.default_rng(0).standard_normal(60), np.sin(np.arange(60) / 5)


@pytest.mark.parametrize(
    ("values", "names", "expected"),
    [
        (ROUGH, [f"{900 + 2 * j} nm" for j in range(60)], True),
        (ROUGH, [f"NIR.{900 + j}" for j in range(60)], True),
        (ROUGH, [f"{1e7 / (1000 + 9 * j):.1f} cm-1" for j in range(60)], True),
        (ROUGH, list(np.linspace(-3, 3, 60).round(3)), True),
        (SMOOTH, None, True),
        (SMOOTH, [f"V{j + 1}" for j in range(60)], True),
        (ROUGH, None, False),
        (ROUGH, [f"Q{j + 1}" for j in range(60)], False),
        (ROUGH, [f"gene{j}" for j in np.sort(np.abs(1e6 * ROUGH).astype(int))], False),
        (ROUGH[:5], [f"{900 + j} nm" for j in range(5)], False),
        (np.repeat([0.7, -0.6, 0.1], 10), [a + str(j) for a in "ABC" for j in range(10)], False),
        (np.zeros(60), None, False),
    ],
)
def test_a_spectrum_is_told_by_its_names_or_its_smoothness(values, names, expected):
    assert plots.is_spectrum(values, names) is expected


@pytest.mark.parametrize("k", [2, 5])
def test_the_loadings_of_a_spectrum_are_lines_in_the_order_of_its_columns(k):
    x = pd.DataFrame(spectra()[0], columns=[f"{4000 - 4 * j} cm-1" for j in range(100)])
    report = pcr.retain(x, rules="kaiser")
    ax = report.plot("loadings", n_components=k)
    assert_tidy(ax)
    first = report.spectrum.loadings(1, kind="correlations").to_numpy()[:, 0]
    assert_close(ax.lines[0].get_xydata(), np.c_[4000 - 4 * np.arange(100), first], atol=1e-12)
    assert (ax.get_xlim(), ax.get_xlabel()) == ((4000, 3604), "Column (cm-1)")
    assert report.plot("loadings", lines=False).images


def test_coefficients_are_named_bars_with_two_standard_errors():
    ax = plots.plot_coefficients(
        [[1, -2], [3, 4]], AWKWARD, np.full((2, 2), 0.25), target_names=AWKWARD
    )
    assert_tidy(ax)
    assert [bar.get_width() for bar in ax.patches] == [1, -2, 3, 4]
    assert_close(ax.collections[0].get_segments()[1][:, 0], [-2.5, -1.5])
    assert [label.get_text() for label in ax.get_yticklabels()] == AWKWARD
    assert keys(ax) == [*AWKWARD, "± two standard errors"]


def test_many_coefficients_are_a_line_or_else_only_the_largest():
    assert_close(plots.plot_coefficients(SMOOTH, se=ROUGH**2).lines[0].get_ydata(), SMOOTH)
    widths = [abs(bar.get_width()) for bar in plots.plot_coefficients(ROUGH).patches]
    assert_close(sorted(widths), np.sort(np.abs(ROUGH))[30:])


def test_the_curve_marks_one_count_or_the_weights_of_an_average():
    values, choices = np.array([3, 2, 1, 1.5]), {"min_cv": 2, "one_sigma": 1}
    ax = plots.plot_curve("RMSE", values, values / 10, choices, 2)
    assert_tidy(ax)
    assert keys(ax) == ["± one standard error", "min_cv: 2", "one_sigma: 1", "chosen: 2"]
    given, weights = pyplot.subplots(layout="constrained")[1], [0, 0.1, 0.6, 0.3]
    assert (
        plots.plot_curve("RMSE", values, values / 10, choices, ax=given, weights=weights) is given
    )
    assert_tidy(given)
    assert [bar[1, 1] for bar in given.figure.axes[1].collections[0].get_segments()] == weights


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plots.plot_scores(POINTS[:, :0]), "no component was kept"),
        (lambda: plots.plot_scores(POINTS, components=(1, 3)), "counted from 0"),
        (lambda: plots.plot_scores(POINTS, groups="kind"), "groups is 'kind'"),
        (lambda: plots.plot_scores(POINTS, groups=[1, 2]), "2 entries, but there are 60"),
        (lambda: plots.plot_scores(POINTS[None]), "stack"),
        (lambda: plots.plot_biplot(POINTS[:, :1], POINTS[:4, :1]), "needs 2 components"),
        (lambda: plots.plot_predictions(POINTS, POINTS[:, 0]), r"y has shape \(60, 3\)"),
        (lambda: plots.plot_predictions([np.nan], [1]), "nothing to plot"),
        (lambda: plots.plot_loadings(POINTS[:, :0]), "no component was kept"),
    ],
)
def test_arrays_that_cannot_be_drawn_are_refused_before_a_figure_opens(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not pyplot.get_fignums()
