"""Regression, rotation, applied models and the page, as the command gives them."""

import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_diabetes

import pcr_backend

from ..support import ROOT, assert_close
from .conftest import NAMES, VALUES, WINE, records, write

X, Y = load_diabetes(return_X_y=True)
MEATS = ROOT / "examples" / "meats.csv"


def diabetes(name="diabetes.csv", rows=slice(None), y=Y):
    pl.DataFrame(X[rows]).with_columns(target=y[rows]).write_csv(name)
    return name


@pytest.mark.parametrize("options", [[], ["--rule", "kaiser"], ["-k", 2], ["--pls"]])
def test_a_regression_has_one_recommendation(pcr, options):
    text = pcr.text(diabetes(), "--target", "target", *options)
    assert text.count("To predict target: ") == 1 and "Recommended" not in text


@pytest.mark.parametrize("cv", ["forward", "shuffle"])
@pytest.mark.parametrize("method", ["PCR", "PLS"])
def test_the_fit_is_the_librarys(pcr, method, cv):
    options = ["--cv", cv, "--rule", "average", *["--pls"] * (method == "PLS")]
    outputs = ["--coefficients", "c.csv", "--scores", "s.csv", "--loadings", "l.csv"]
    fields = pcr(diabetes(), "--target", "target", *options, *outputs)
    model = getattr(pcr_backend, method)("average", cv=cv).fit(X, Y)
    assert (fields["method"], fields["rule"]) == (method, "average")
    assert_close(fields["cv_rmse"], model.cv_rmse_, rtol=1e-9)
    written = pl.read_csv("c.csv")
    assert_close(written["coefficient"].to_numpy(), [model.intercept_, *model.coef_], rtol=1e-8)
    assert_close(written["std_error"].to_numpy()[1:], model.summary().coef_se[0], rtol=1e-8)
    expected = np.c_[model.transform(X), model.predict(X)]
    assert_close(pl.read_csv("s.csv").to_numpy()[:, 1:], expected, atol=1e-8)


def test_a_mistyped_target_is_named_by_its_row_in_the_file(pcr):
    rows = records()
    rows[3][1], rows[41][4] = "", str(10 * VALUES[40, 3])
    fields = pcr(write(rows), "--target", "delta")
    assert fields["worst_rows"][0]["row"] == 42
    assert [note[:12] for note in fields["notes"] if "mistyped" in note] == ["Row 42 makes"]


def test_a_time_series_is_advised_in_the_commands_terms(pcr):
    walks = np.random.default_rng(0).normal(size=(300, 4)).cumsum(0)
    path = write(records(walks))
    assert "--cv forward for a time" in pcr.text(path, "--target", "delta")
    assert "order of the rows" not in pcr.text(path, "--target", "delta", "--cv", "forward")


def test_a_rotation_is_printed_and_written(pcr):
    options = [WINE, "--rotate", "oblimin", "--loadings", "l.csv", "--scores", "s.csv"]
    fields, x = pcr(*options, "--save", "m"), pl.read_csv(WINE).drop("cultivar").to_numpy()
    pca = pcr_backend.PCA(3, scale=True).fit(x)
    rotation = pca.rotate("oblimin")
    assert_close(fields["rotation"]["loadings"], rotation.loadings, atol=1e-7)
    assert_close(pl.read_csv("l.csv")["communality"].to_numpy(), rotation.communalities, atol=1e-9)
    pcr(WINE, "--model", "m", "--rotate", "oblimin", "--scores", "again.csv")
    for name in ("s.csv", "again.csv"):
        scores = pl.read_csv(name).select("^RC.*$").to_numpy()
        assert_close(scores, pca.transform(x) @ rotation.score_matrix, atol=1e-6)
    assert re.search(r"communality\n +flavanoids +0\.93 +0\.87\n", pcr.text(*options))


def test_a_model_writes_intervals_and_flags_and_reports_its_error(pcr):
    pcr(diabetes(rows=slice(300)), "--target", "target", "--save", "m")
    new = pl.read_csv(diabetes("new.csv", slice(300, None)), infer_schema=False)
    new[0, "target"], new[1, "target"], new[2, "column_2"] = "pending", None, "5"
    new.write_csv("new.csv")
    fields = pcr("new.csv", "--model", "m", "--scores", "s.csv", "--level", 0.9)
    written, model = pl.read_csv("s.csv"), pcr_backend.PCR().fit(X[:300], Y[:300])
    bounds = np.transpose(model.predict_interval(X[303:], 0.9))
    assert_close(written.select("lower", "upper").to_numpy()[3:], bounds, rtol=1e-9)
    assert written["predicted"].null_count() == 0 and written["outside"][2] == 1
    assert (fields["n_measured"], fields["n_outside"]) == (140, written["outside"].sum())
    assert fields["rmse"] == pytest.approx((written["residual"] ** 2).mean() ** 0.5)
    assert fields["interval_coverage"] == pytest.approx(0.9, abs=0.06)
    new.drop("target").write_csv("new.csv")
    assert "rmse" not in pcr("new.csv", "--model", "m", "--scores", "s.csv")


def test_a_saved_pca_has_limits_from_its_rows(pcr, either_size):
    pcr(write(records()), "-k", 2, "--save", "m")
    assert pcr_backend.load("m").diagnose(VALUES).limits_from == "sample"


@pytest.mark.parametrize("kind", ["compact", "exact", "format 1"])
def test_a_model_that_lacks_something_still_predicts(pcr, kind):
    if kind == "format 1":
        model = pcr_backend.load(ROOT / "tests" / "saved" / "pcr-v1.pcr")
    else:
        model = pcr_backend.PCR(5).fit(X[:6], Y[:6])
    pcr_backend.save(model.compact() if kind == "compact" else model, "m")
    fields = pcr(diabetes(), "--model", "m", "--target", "target", "--scores", "s.csv")
    assert fields["r2"] == pytest.approx(model.score(X, Y))
    assert ("lower" in pl.read_csv("s.csv").columns) == (kind == "format 1")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("options", [["--rotate", "promax", "-k", 2], ["--target", "<b>&amp;$x^"]])
def test_the_page_needs_nothing_else_and_keeps_text_as_text(pcr, options):
    rows, markup = records(), "<script>alert(1)</script>"
    rows[0][1], rows[0][4] = markup, "<b>&amp;$x^"
    rows[9] = ['"><img src=x>', *map(str, VALUES[8] + [30, 300, 9000, 0])]
    pcr(write(rows, "<i>.csv"), *options, "--html", "page.html")
    page = Page("page.html")
    assert {"script", "b", "i", "a", "link"}.isdisjoint(tag for tag, _ in page.tags)
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) >= 4 and all(each.startswith("data:image/png") for each in sources)
    for expected in (markup, "<i>.csv", '"><img src=x>', "Rows outside the model", NAMES[2]):
        assert expected in page.text


@pytest.mark.parametrize("kind", ["spectra", "noise", "constant model", "matrix", "missing", "one"])
def test_any_run_has_a_page(pcr, kind):
    noise = np.random.default_rng(1).normal(size=(60, 4))
    gappy = np.where(np.eye(60, 4, dtype=bool), np.nan, VALUES)
    arguments = {
        "spectra": lambda: [MEATS, "--target", "fat", "--pls", "--covariance", "--cv", "forward"],
        "noise": lambda: [write(records(noise))],
        "constant model": lambda: [
            write(records(noise)),
            "--target",
            "beta",
            "--rule",
            "one_sigma",
        ],
        "matrix": lambda: [write(records(np.corrcoef(VALUES.T))), "--n-samples", 60],
        "missing": lambda: [write(records(gappy)), "--missing", "impute"],
        "one": lambda: [write(records(gappy)), "-k", 1],
    }
    pcr(*arguments[kind](), "--html", "page.html")
    assert re.search(r"(Recommended|To predict \w+|Kept, as asked): ", Page("page.html").text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pls"], "needs --target"),
        (["--coefficients", "c.csv"], "needs --target"),
        (["--target", "alcohol", "--pls", "--rule", "kaiser"], "--pls takes a whole -k"),
        (["--target", "alcohol", "--pls", "--rotate", "varimax"], "does not go with --pls"),
        (["--level", "95"], "between 0 and 1"),
    ],
)
def test_options_that_do_not_go_together_are_refused(pcr, options, message):
    assert message in pcr.error(WINE, *options)


def test_a_constant_target_is_refused(pcr):
    table = write(records(VALUES * [0, 1, 1, 1] + 2))
    assert "'alpha' is 2 in every complete row" in pcr.error(table, "--target", "alpha")


def test_a_level_is_not_silently_ignored(pcr):
    assert "--level needs --model" in pcr.error(WINE, "--level", 0.9, "--html", "page.html")


def test_letters_that_the_plots_lack_make_one_note(pcr):
    table = write([["温度", "湿度", "風速", "雨量"], *VALUES.tolist()])
    notes = pcr(table, "--html", "page.html")["notes"]
    assert sum("font" in note for note in notes) == 1


def test_advice_names_options_and_not_arguments(pcr):
    assert "Use cpu, cuda, cuda:N or auto." in pcr.error(WINE, "--device", "gpu")
    pcr(write(records(VALUES[:7])), "--target", "alpha", "--pls", "--save", "fit.model")
    assert "reference=" not in pcr.text("table.csv", "--model", "fit.model", "--scores", "s.csv")
