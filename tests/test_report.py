import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import load_wine

import pcr_backend as pcr
from pcr_backend import rules

from .support import assert_close, low, to_numpy, with_spectrum


def words(report):
    return " ".join(str(report).split())


def test_the_default_report_runs_every_rule_and_reads_well(lib, dtype):
    report = pcr.retain(lib(load_wine().data, dtype), scale=True)
    assert list(report) == list(rules.RULES)
    assert report.n_components == report["auto"].n_components == 3
    assert lib.holds(report.kmo.per_feature, dtype)
    for phrase in (
        "The correlation matrix of 178 rows and 13 columns, rank 13.",
        "(KMO) 0.78; sphericity chi-square 1,317.2 on 78 degrees of freedom, p < 0.0001.",
        "1 4.7059 36.2% 36.2%",
        "kaiser 3 67%",
        "The rules disagree, from 1 to 12",
        "Recommended: 3 components, with 67% of the variance (auto:",
    ):
        assert phrase in words(report)
    assert max(map(len, str(report).splitlines())) <= 100
    assert str(report).isascii()
    assert not report.warnings


def test_the_answer_leads_with_its_confidence_and_the_runner_up():
    report = pcr.retain(low(80, 14, 3, noise=1.7))
    chances = report["auto"].probabilities
    second, first = np.argsort(chances)[-2:]
    text = words(report)
    assert text.startswith(f"Recommended: {first} component")
    assert f"Confidence: {chances[first]:.0%}. Runner-up: {second} ({chances[second]:.0%})." in text
    assert "What would change it" not in text
    order = ["To detect", " parallel ", "rule of thumb", " kaiser ", "To denoise", " gcv "]
    assert sorted(order, key=text.index) == order


def test_a_report_says_when_pca_keeps_more_than_the_count():
    x = np.c_[low(300, 10, 2), np.random.default_rng(1).normal(0, 100, 300)]
    assert "PCA keeps 3, to carry them." in words(pcr.retain(x))


def with_gross_row():
    x = low(300, 20, 3)
    x[17] += np.random.default_rng(1).normal(0, 30, 20)
    return x


@pytest.mark.parametrize("scale", [False, True])
def test_a_row_that_owns_a_component_is_named(lib, scale):
    report = pcr.retain(lib(with_gross_row()), scale=scale, rules="auto")
    assert report.owning_rows == {1: [17]}
    assert "What would change it: Row 17 holds" in words(report)
    assert pcr.retain(lib(low(300, 20, 3)), scale=scale, rules="auto").owning_rows == {}


def test_rows_keep_their_names_when_others_are_dropped():
    x, names = with_gross_row(), [f"s{row}" for row in range(300)]
    x[[3, 299], 0] = np.nan
    assert pcr.retain(x, missing="drop").owning_rows == {1: [17]}
    assert pcr.retain(pd.DataFrame(x, names), missing="drop").owning_rows == {1: ["s17"]}
    assert pcr.retain(x, missing="drop", row_names=names).owning_rows == {1: ["s17"]}
    with pytest.raises(ValueError, match="each row needs one name"):
        pcr.retain(with_gross_row(), row_names=names[1:])


def test_a_row_of_no_weight_owns_nothing():
    assert pcr.retain(with_gross_row(), sample_weight=np.arange(300) != 17).caveats == ()


def test_rows_that_are_gone_or_changed_are_not_examined():
    x = with_gross_row()
    assert pcr.retain(iter([x[:100], x[100:]])).owning_rows == {}
    report = pcr.retain(x)
    x[40] = 1000
    assert report.owning_rows == {}


def test_drifting_rows_are_pointed_out(lib):
    x = low(60_000, 20, 2)  # more than one block
    x[:, :5] += np.linspace(0, 40, len(x))[:, None]
    (caveat,) = pcr.retain(lib(x), rules="auto").caveats
    assert (
        "alike on component 1 (autocorrelation up to 1.00), and trend along component 1" in caveat
    )
    assert not pcr.retain(lib(np.random.default_rng(0).permutation(x)), rules="auto").caveats


def test_agreement_is_grouped_by_count(lib):
    x = lib(low(200, 10, 3))
    assert "All 2 rules agree." in words(pcr.retain(x, rules=["kaiser", "mle"]))
    report = pcr.retain(x, rules=["kaiser", "elbow", "mle"])
    assert "from 3 to 4: keeps rules 3 kaiser, mle 4 elbow" in words(report)


def test_rules_that_do_not_apply_or_are_slow_are_marked(lib):
    report = pcr.retain(lib(low(220, 400, 20)))
    assert "more rows than columns" in report.skipped["bartlett"]
    assert "slow" in report.skipped["parallel"]
    assert "bartlett" not in report
    assert "bartlett - - not run: it needs more rows" in words(report)
    assert report.kmo is report.sphericity is None
    with pytest.raises(KeyError, match="was not run"):
        report["bartlett"]
    shown = [line.split()[0] for line in str(report).split("\n\n")[2].splitlines()[1:]]
    assert shown == [*"12345678", "...", "19", "20", "21", "22", "..."]


def test_bare_eigenvalues_skip_the_rules_that_need_more(lib):
    values = pcr.spectrum(low(100, 8, 2)).eigenvalues
    report = pcr.retain(pcr.Spectrum.from_eigenvalues(lib(values), n_samples=100))
    assert set(report.skipped) == {"deterministic_parallel", "map", "neighbors"}
    assert "The given eigenvalues of 100 rows" in words(report)


def test_rules_can_be_picked_repeated_and_named(lib):
    x = lib(low(200, 10, 3))
    report = pcr.retain(x, rules=[rules.Variance(0.3), rules.Variance(0.999)])
    assert report.counts == {"variance": 1, "variance_2": 10}
    assert (report.n_components, report.recommendation.rule) == (3, "auto")
    assert pcr.retain(x, rules={"mine": rules.Kaiser()}).counts == {"mine": 3}
    assert pcr.retain(x, rules="kaiser").counts == {"kaiser": 3}


@pytest.mark.parametrize(
    ("given", "message"),
    [([], "empty"), (["kaizer"], "The rules are auto, parallel"), ([rules.Kaiser], "is a class")],
)
def test_bad_rules_are_refused(given, message):
    with pytest.raises(ValueError, match=message):
        pcr.retain(low(20, 4, 1), rules=given)


def test_options_cannot_change_a_spectrum():
    with pytest.raises(TypeError, match="scale cannot be set"):
        pcr.retain(pcr.spectrum(low(20, 4, 1)), scale=True)


def test_a_partial_spectrum_is_completed_or_refused(lib):
    x, names = lib(low(400, 60, 3)), ["auto", "minka", "scree"]
    partial = pcr.spectrum(x, n_components=3, solver="iterative")
    assert not partial.complete
    assert pcr.retain(partial, rules=names).counts == pcr.retain(x, rules=names).counts
    fitted = pcr.PCA(3, solver="iterative").fit(lib(low(60, 400, 3)))
    with pytest.raises(ValueError, match="only the leading eigenvalues"):
        pcr.retain(fitted.spectrum_)


def test_the_spectrum_of_a_wide_fit_gets_the_rules_that_need_no_rows(lib):
    report = pcr.retain(pcr.PCA(2).fit(lib(low(30, 80, 3))).spectrum_)
    assert {"auto", "map", "deterministic_parallel", "neighbors"} <= set(report.skipped)
    assert report["minka"].n_components == report.n_components == 3


def test_dominant_units_are_pointed_out_even_with_nothing_shared(lib):
    x = np.random.default_rng(0).standard_normal((200, 6))
    assert not pcr.retain(lib(x), rules=["kaiser"]).warnings
    report = pcr.retain(lib(x * [1, 1, 1, 50, 1, 1]), rules=["kaiser"])
    assert "The covariance matrix" in words(report)
    assert "Warning: A few columns hold most of the variance" in words(report)


def test_adequacy_of_equal_correlations_and_of_none(lib):
    matrices = [np.full((4, 4), 0.5) + np.eye(4) / 2, np.eye(4)]
    report = pcr.retain(pcr.Spectrum.from_covariance(lib(matrices), 101), rules=["kaiser"])
    assert_close(report.kmo.overall, [0.25 / (0.25 + 0.25**2), 0], atol=1e-12)
    assert_close(report.sphericity.statistic, [-(100 - 13 / 6) * np.log(2.5 / 8), 0], atol=1e-10)
    assert to_numpy(report.sphericity.p_value)[1] == 1
    assert pcr.retain(lib(with_spectrum([2, 1], 50, 4)), rules=["kaiser"]).kmo is None


def test_a_stack_prints_ranges_and_has_a_row_for_each_problem(lib):
    report = pcr.retain(lib([low(80, 8, 1), low(80, 8, 3)]), rules=["auto", "elbow"])
    assert "of 2 tables with 80 rows" in words(report)
    assert "Recommended: 1 to 3 components" in words(report)
    assert "disagree on 2 of the 2 tables" in words(report)
    frame = report.to_frame()[["rule", "problem", "n_components"]]
    assert frame.to_numpy().tolist()[:2] == [["auto", 0, 1], ["auto", 1, 3]]


@pytest.mark.parametrize("library", [pd, pl])
def test_the_data_frame_is_of_the_input_library(library):
    x = low(40, 5, 2)
    frame = pcr.retain(library.DataFrame(dict(zip("abcde", x.T, strict=True)))).to_frame()
    assert isinstance(frame, library.DataFrame)
    assert list(frame.columns) == ["rule", "n_components", "variance_kept", "reason"]
    assert (frame["rule"][0], frame["n_components"][0]) == ("auto", 2)
    assert frame["variance_kept"][0] == pytest.approx(
        pcr.PCA(2).fit(x).explained_variance_ratio_.sum()
    )
    assert list(frame["rule"])[-1] == "onatski"
    assert pd.isna(list(frame["n_components"])[-1])


def test_the_notebook_form_is_well_formed_and_escaped():
    x = pd.DataFrame(low(200, 6, 2) * [100, 1, 1, 1, 1, 1], columns=["<b>&", *"bcdef"])
    page = ElementTree.fromstring(pcr.retain(x, rules={"<i>": "kaiser"})._repr_html_())
    assert [cell.text for cell in page.findall("table")[1].findall("tbody/tr/td")][:2] == [
        "<i>",
        "1",
    ]
    assert any("column '<b>&'" in paragraph.text for paragraph in page.findall("p"))


def test_printing_a_report_loads_nothing_heavy():
    code = (
        "import sys, pcr_backend as pcr; str(pcr.retain([[1, 2], [2, 1], [4, 4], [0, 1]]));"
        "assert not {'sklearn', 'pandas', 'matplotlib', 'torch', 'scipy.stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
