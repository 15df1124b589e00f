"""The analysis, the files that it writes, and the command as a process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from matplotlib.image import imread
from sklearn.datasets import load_diabetes, load_wine

import pcr_backend
from pcr_kernels import backend_for

from ..support import REFERENCE, ROOT, assert_close, centred, like_crime, low, present, truth
from .conftest import NAMES, VALUES, WINE, read, records, write


def numbers(name, first=1):
    return np.array([[float(cell or "nan") for cell in row[first:]] for row in read(name)[1:]])


def gappy():
    values = VALUES.copy()
    values[[3, 50, 55], [0, 2, 2]] = np.nan
    return values


def diabetes(**others):
    data = load_diabetes(as_frame=True)
    data.frame.assign(**others).to_csv("diabetes.csv", index=False)
    return data.data.to_numpy(), data.target.to_numpy()


def process(*arguments, after="pass", **options):
    code = f"import sys; from pcr_backend.cli import main\ntry: sys.exit(main())\nfinally: {after}"
    path = os.pathsep.join([str(ROOT), str(ROOT / "backends")])
    environment = {**os.environ, "PYTHONPATH": path, **options.pop("env", {})}
    command = [sys.executable, "-c", code]
    return subprocess.run(
        [*command, *map(str, arguments)], capture_output=True, env=environment, **options
    )


def test_the_example_table_gives_the_librarys_report(pcr):
    wine = load_wine()
    fields, report = pcr(WINE), pcr_backend.retain(wine.data, scale=True)
    assert (fields["n_samples"], fields["features"]) == (178, wine.feature_names)
    assert (fields["rules"], fields["n_components"]) == (report.counts, report.n_components)
    assert_close(fields["eigenvalues"], truth(wine.data, scale=True)[0], atol=1e-12)
    assert str(report) in pcr.text(WINE)


def test_the_manuals_commands_run(pcr):
    block = (ROOT / "docs" / "command.md").read_text().split("```sh\n")[1].split("```")[0]
    for line in block.splitlines():
        pcr.text(*(WINE if word == "examples/wine.csv" else word for word in line.split()[1:]))
    assert np.corrcoef(numbers("predicted.csv")[:, 0], load_wine().data[:, 0])[0, 1] > 0.7


def test_another_device_gives_the_same_files(pcr, monkeypatch):
    import torch

    arguments = [write(records(gappy())), "--target", "delta", "--missing", "impute"]
    expected = pcr(*arguments, "--scores", "cpu.csv")
    device = backend_for(torch.empty(0))
    monkeypatch.setattr("pcr_backend._data.reading.backend_on", lambda *_: device)
    outputs = ["--scores", "other.csv", "--loadings", "l.csv", "--save", "m", "--plot", "p.svg"]
    assert pcr(*arguments, *outputs, "--device", "cuda")["rules"] == expected["rules"]
    assert_close(numbers("other.csv"), numbers("cpu.csv"), atol=1e-6)


@pytest.mark.parametrize("name", present("simulated", "crime"))
def test_the_crime_table_gives_the_published_counts_and_a_plot(pcr, name):
    path = REFERENCE / "data" / "crime.csv"
    if name == "simulated":
        path = write([list("abcdefg"), *like_crime().tolist()])
    fields = pcr(path, "--plot", "scree.png")
    published = {"broken_stick": 1, "kaiser": 2, "jolliffe": 3, "elbow": 2, "acceleration": 1}
    assert (published | {"scree": 4, "variance": 4}).items() <= fields["rules"].items()
    assert imread("scree.png").shape[1] > 1500


def test_advice_names_options_and_not_arguments(pcr):
    text = " ".join(pcr.text(WINE, "--covariance").split())
    assert "The covariance matrix" in text
    assert text.count("without --covariance") == 1
    assert "scale=True" not in text
    assert "--components 14 is too many" in pcr.error(WINE, "-k", 14)


@pytest.mark.parametrize(
    ("options", "k"), [(["--rule", "jolliffe"], 5), (["-k", 6], 6), (["-k", 0.5], 2)]
)
def test_the_count_can_be_set(pcr, options, k):
    assert pcr(WINE, *options, "--scores", "scores.csv")["n_components"] == k
    assert read("scores.csv")[0] == ["cultivar", *(f"PC{index + 1}" for index in range(k))]


def test_a_rule_that_keeps_nothing_says_what_the_scores_hold(pcr):
    np.save("noise.npy", np.random.default_rng(0).standard_normal((300, 5)))
    fields = pcr("noise.npy", "--scores", "scores.csv")
    assert fields["n_components"] == 0
    assert "95% of the variance" in fields["notes"][-1]
    assert read("scores.csv")[0] == ["row", "PC1", "PC2", "PC3", "PC4", "PC5"]


@pytest.mark.usefixtures("tiny_blocks")
def test_a_rule_that_needs_the_rows_gets_them_from_a_large_file(pcr):
    assert "neighbors" in pcr(write(records()))["skipped_rules"]
    expected = pcr_backend.retain(VALUES, scale=True)["neighbors"].n_components
    assert pcr("table.csv", "--rule", "neighbors")["n_components"] == expected


def test_seven_thousand_columns_fit_on_a_screen_or_two(pcr):
    values = low(60, 7000, 3, noise=0.03)
    pl.DataFrame(values).write_csv("wide.csv")
    lines = pcr.text("wide.csv", "-k", 3, "--covariance", "--loadings", "out.csv").splitlines()
    assert len(lines) < 90
    assert max(map(len, lines)) <= 100
    assert_close(numbers("out.csv")[:, :3], truth(values)[1][:3].T, atol=1e-10)


def test_a_wide_table_too_large_to_hold_is_mapped_from_disk(pcr, monkeypatch):
    values = low(150, 300, 3)
    np.save("wide.npy", values)
    monkeypatch.setattr("pcr_kernels.machine.memory_limit", lambda: 1 << 20)
    assert_close(pcr("wide.npy")["eigenvalues"], truth(values, scale=True)[0], atol=1e-10)


def test_half_a_published_matrix_is_enough(pcr):
    matrix = np.where(np.tri(4), np.corrcoef(VALUES.T), np.nan)
    fields = pcr(write(records(matrix)), "--n-samples", 60)
    assert_close(fields["eigenvalues"], truth(VALUES, scale=True)[0], atol=1e-12)
    assert "square" in pcr.error(write(records()), "--n-samples", 60)


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet", "xlsx"])
def test_scores_line_up_with_the_input(pcr, suffix):
    values, name = gappy(), f"scores.{suffix}"
    text = pcr.text(write(records(values)), "-k", 2, "--scores", name)
    assert "Dropped 3 incomplete rows of 60." in text
    if suffix == "xlsx":
        header, *rows = openpyxl.load_workbook(name).active.values
        scores = pl.DataFrame(rows, schema=list(header), orient="row")
    elif suffix == "parquet":
        scores = pl.read_parquet(name)
    else:
        scores = pl.read_csv(name, separator="\t" if suffix == "tsv" else ",")
    assert scores["site"].to_list() == [f"site {index}" for index in range(60)]
    assert scores["PC1"].is_null().arg_true().to_list() == [3, 50, 55]
    complete = np.delete(values, [3, 50, 55], axis=0)
    expected = centred(complete, scale=True) @ truth(complete, scale=True)[1][:2].T
    assert_close(scores.drop_nulls().drop("site").to_numpy(), expected, atol=1e-11)


def test_loadings_hold_weights_and_correlations(pcr):
    pcr(write(records()), "-k", 2, "--covariance", "--loadings", "l.csv", "--scores", "s.csv")
    assert read("l.csv")[0] == ["feature", "PC1", "PC2", "PC1_correlation", "PC2_correlation"]
    correlations = np.corrcoef(VALUES.T, numbers("s.csv").T)[:4, 4:]
    assert_close(numbers("l.csv"), np.hstack([truth(VALUES)[1][:2].T, correlations]), atol=1e-9)


@pytest.mark.usefixtures("either_size")
def test_gaps_can_be_filled_or_refused(pcr):
    table = write([*records(gappy()), ["Source: field notes"]])
    fields = pcr(table, "--missing", "impute")
    assert (fields["n_samples"], fields["n_imputed"], fields["n_dropped"]) == (60, 3, 1)
    expected = pcr_backend.spectrum(gappy(), scale=True, missing="impute").eigenvalues
    assert_close(fields["eigenvalues"], expected, atol=1e-9)
    assert "row 5, column 'alpha' has no value" in pcr.error(table, "--missing", "error")


def test_held_out_rows_take_no_part_in_the_fill(pcr):
    values = gappy()
    values = values[~np.isnan(values[:, 3])]
    summary = pcr(write(records(values)), "--target", "delta", "--missing", "impute", "--cv", 3)
    model = pcr_backend.PCR(cv=3, scale=True, missing="impute").fit(values[:, :3], values[:, 3])
    assert_close(summary["cv_rmse"], model.cv_rmse_, rtol=1e-9)


def test_a_target_shows_what_each_rule_costs(pcr):
    x, y = diabetes()
    fields = pcr("diabetes.csv", "--target", "target", "--scores", "s.csv", "--plot", "both.svg")
    model = pcr_backend.PCR(scale=True).fit(x, y)
    assert (fields["rules"]["min_cv"], fields["rules"]["one_sigma"]) == (7, 4)
    assert (fields["rule"], fields["n_components"], len(fields["features"])) == ("min_cv", 7, 10)
    assert pcr("diabetes.csv", "--target", "target", "-k", 7)["rule"] is None
    assert_close(fields["cv_rmse"], model.cv_rmse_, rtol=1e-12)
    assert fields["cv_r2_by_rule"]["kaiser"] == pytest.approx(model.cv_r2_[3])
    assert_close(x @ fields["coefficients"] + fields["intercept"], model.predict(x), rtol=1e-10)
    assert_close(numbers("s.csv")[:, -1], model.predict(x), rtol=1e-10)
    assert "Cross-validated RMSE" in Path("both.svg").read_text()
    lines = pcr.text("diabetes.csv", "--target", "target").splitlines()
    assert any(f"{model.cv_r2_[4]:.4f}  one_sigma" in line for line in lines)


@pytest.mark.usefixtures("tiny_blocks")
def test_groups_stay_whole_in_a_large_file(pcr):
    clinics = np.arange(442) % 7
    x, y = diabetes(clinic=clinics)
    fields = pcr("diabetes.csv", "--target", "target", "--groups", "clinic", "--cv", "loo")
    model = pcr_backend.PCR(scale=True, cv="loo").fit(x, y, groups=clinics)
    assert_close(fields["cv_rmse"], model.cv_rmse_, rtol=1e-10)
    assert "--cv 10 needs" in pcr.error("diabetes.csv", "--target", "target", "--groups", "clinic")


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--covariance", "--missing", "impute"],
        ["--target", "delta", "--rule", "one_sigma"],
        ["--target", "delta", "-k", 1, "--missing", "impute"],
    ],
)
def test_a_saved_model_scores_another_table_by_column_name(pcr, options):
    rows = records(gappy())
    fields = pcr(write(rows), *options, "--save", "fit.model", "--scores", "first.csv")
    other = write([[*row[::-1], "extra"] for row in rows], "other.csv")
    applied = pcr(other, "--model", "fit.model", "--id", "site", "--scores", "second.csv")
    assert (applied["n_components"], applied["n_dropped"]) == (
        fields["n_components"],
        fields["n_dropped"],
    )
    second = pl.read_csv("second.csv").select("^(PC.*|predicted)$").to_numpy()
    np.testing.assert_allclose(second, numbers("first.csv")[:, -second.shape[1] :], rtol=1e-9)
    assert list(pcr_backend.load("fit.model").feature_names_in_) == fields["features"]
    write([row[:2] for row in rows], "other.csv")
    assert "needs a column 'beta'" in pcr.error(other, "--model", "fit.model", "--scores", "x.csv")


def test_a_model_saved_from_python_applies_to_one_row(pcr):
    model = pcr_backend.PCA(2, whiten=True).fit(VALUES)
    pcr_backend.save(model, "fit.model")
    pcr(write(records(VALUES[:1])), "--model", "fit.model", "--scores", "scores.csv")
    assert_close(numbers("scores.csv")[:, :2], model.transform(VALUES[:1]), atol=1e-12)


def test_text_stays_text_in_a_spreadsheet(pcr):
    rows = records()
    rows[0][:2] = "=LABEL()", "=1+1"
    labels = ["=HYPERLINK(A1)", "@SUM(1)", "+A1", "-2+3", "{=A1}", "-12", "http://example.org"]
    for row, label in zip(rows[1:], labels, strict=False):
        row[0] = label
    pcr(write(rows), "--scores", "s.csv", "--loadings", "l.csv")
    defused = [f"'{label}" for label in ["=LABEL()", *labels[:4]]]
    assert [row[0] for row in read("s.csv")[:8]] == defused + labels[4:]
    assert read("l.csv")[1][0] == "'=1+1"
    pcr("table.csv", "--scores", "s.xlsx")
    cells = openpyxl.load_workbook("s.xlsx").active["A"][:8]
    assert [cell.value for cell in cells] == ["=LABEL()", *labels]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


def test_a_label_too_long_for_a_sheet_keeps_its_scores(pcr):
    rows = records()
    rows[1][0] = "x" * 40_000
    assert "cut to the 32,767" in pcr(write(rows), "-k", 1, "--scores", "s.xlsx")["notes"][-1]
    label, score = (cell.value for cell in openpyxl.load_workbook("s.xlsx").active[2])
    assert (len(label), type(score)) == (32_767, float)


def test_a_name_cannot_steer_the_terminal(pcr):
    assert "\x1b" not in pcr.text(write([["\x1b[2Jsite", *NAMES], *records()[1:]]))


def test_an_output_never_replaces_the_input_or_another_output(pcr):
    table = write(records())
    os.symlink(table, "soft.csv")
    os.link(table, "hard.csv")
    for name in ("./table.csv", "soft.csv", "hard.csv"):
        assert "would replace the input" in pcr.error(table, "--scores", name)
    assert "same file" in pcr.error(table, "--scores", "a.csv", "--loadings", "./a.csv")
    assert "folder" in pcr.error(table, "--scores", "absent/a.csv")
    with open(table) as piped:
        assert b"would replace" in process("-", "--scores", table, stdin=piped).stderr
    assert read(table) == records()


def test_a_failed_run_leaves_no_file_and_changes_none(pcr, monkeypatch):
    Path("old.csv").write_text("precious")
    monkeypatch.setattr("pcr_backend.cli.outputs._SHEET_ROWS", 10)
    outputs = ["--loadings", "old.csv", "--scores", "new.xlsx", "--plot", "new.pdf"]
    assert "would not fit in a sheet" in pcr.error(WINE, *outputs)
    assert os.listdir() == ["old.csv"]
    assert Path("old.csv").read_text() == "precious"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv"], "absent.csv: No such file"),
        (["."], "directory"),
        ([], "TABLE"),
        ([WINE, "--rule", "keiser"], "kaiser"),
        ([WINE, "--rule", "min_cv"], "needs --target"),
        ([WINE, "--cv", 5], "needs --target"),
        ([WINE, "-k", 0], "neither a count"),
        ([WINE, "--device", "abacus"], "--device 'abacus' is unknown"),
        ([WINE, "--plot", "scree"], ".png"),
        ([WINE, "--target", "cultivar"], "'cultivar' holds text"),
        ([WINE, "--model", WINE], "needs --scores"),
        ([WINE, "--model", WINE, "--scores", "s.csv"], "not a whole pcr_backend model"),
    ],
)
def test_a_mistake_gets_one_line(pcr, arguments, cause):
    assert cause in pcr.error(*arguments)


def test_standard_input_in_an_ascii_locale_without_heavy_imports(pcr):
    done = process(
        *("-", "--json", "--scores", "scores.csv"),
        input=WINE.read_text().replace("hue", "teinté").encode(),
        env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        after="assert not {'sklearn', 'pandas', 'matplotlib', 'torch'} & set(sys.modules)",
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert "teinté" in json.loads(done.stdout)["features"]
    assert len(read("scores.csv")) == 179


def test_help_imports_nothing_heavy():
    done = process("--help", after="assert not {'numpy', 'polars'} & set(sys.modules)")
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"--target" in done.stdout
