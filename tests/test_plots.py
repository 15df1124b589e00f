import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import pcr_backend as pcr

from .support import assert_close, centred, low, needs_float64, to_numpy, truth


@pytest.fixture(autouse=True)
def figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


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
    figure = pcr.retain(low(*shape)).plot(kind).figure
    figure.canvas.draw()
    box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert 0 <= box.x0 < box.x1 <= width
    assert 0 <= box.y0 < box.y1 <= height


def test_what_cannot_be_drawn_is_refused():
    x = low(30, 4, 1)
    for data, kind, message in [
        (x, "biplot", "The plots are scree"),
        (np.stack([x, x]), "scree", "stack"),
        (0 * x, "scree", "no column varies"),
    ]:
        with pytest.raises(ValueError, match=message):
            pcr.retain(data, rules=["kaiser"]).plot(kind)
