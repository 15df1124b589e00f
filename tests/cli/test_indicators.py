"""With --target, text columns of few values enter as indicators."""

import numpy as np
import polars as pl
import pytest

import pcr_backend

from ..support import assert_close
from .conftest import NAMES, VALUES, read, write

pytestmark = pytest.mark.usefixtures("either_size")
SOILS = np.array(["clay", "sand", "a=b"])[np.arange(60) % 3]
YIELDS = VALUES[:, 0] + 20 * (SOILS == "sand") + np.random.default_rng(1).standard_normal(60)


def rows(soils=SOILS):
    body = zip(range(60), soils, VALUES.tolist(), YIELDS, strict=True)
    return [["site", "soil", *NAMES, "crop"], *([f"s{n}", s, *x, y] for n, s, x, y in body)]


def test_indicators_give_the_fit_of_a_table_encoded_by_hand(pcr):
    fields = pcr(write(rows()), "--target", "crop")
    levels = ["a=b", "clay", "sand"]
    assert fields["features"] == [*NAMES, *(f"soil={level}" for level in levels)]
    assert (fields["indicators"], fields["set_aside"]) == ({"soil": levels}, {"site": "text"})
    x = np.hstack([VALUES, SOILS[:, None] == levels])
    assert_close(fields["cv_r2"], pcr_backend.PCR(scale=True).fit(x, YIELDS).cv_r2_, atol=1e-9)
    assert max(fields["cv_r2"]) > 0.95


def test_the_options_choose_among_text_columns_too(pcr):
    table = write(rows())
    assert pcr(table)["features"] == [*NAMES, "crop"]
    for option in (["--exclude", "soil"], ["--id", "soil"], ["--columns", "alpha:delta"]):
        assert pcr(table, "--target", "crop", *option)["features"] == NAMES
    assert len(pcr(table, "--target", "crop", "--columns", "soil")["features"]) == 3
    assert "'site' has too many" in pcr.error(table, "--target", "crop", "--columns", "site,beta")


def test_a_blank_and_a_late_value_are_levels_and_cost_no_row(pcr):
    fields = pcr(write(rows([*SOILS[:56], "", " clay ", "peat", "peat"])), "--target", "crop")
    assert fields["indicators"] == {"soil": ["(blank)", "a=b", "clay", "peat", "sand"]}
    assert fields["n_samples"] == 60


def test_a_saved_model_encodes_another_table_alike(pcr):
    pcr(write(rows()), "--target", "crop", "--save", "fit.model", "--scores", "first.csv")
    new = [row[-2::-1] for row in rows() if row[1] in ("soil", "a=b")]
    apply = ["new.csv", "--model", "fit.model", "--scores", "second.csv"]
    write(new, "new.csv")
    pcr(*apply)
    expected = [float(row[-1]) for row in read("first.csv")[3::3]]
    assert_close(pl.read_csv("second.csv")["predicted"].to_list(), expected, rtol=1e-9)
    new[4][4] = "peat"
    write(new, "new.csv")
    assert "row 5, column 'soil' holds 'peat', which the model has not seen" in pcr.error(*apply)
    write([row[:4] for row in new], "new.csv")
    assert "needs a column 'soil'" in pcr.error(*apply)


def test_a_model_scores_its_own_table_whatever_its_incomplete_rows_hold(pcr):
    table = rows()
    table[5][1:3] = "peat", ""
    pcr(write(table), "--target", "crop", "--save", "fit.model")
    apply = ["table.csv", "--model", "fit.model", "--scores", "scores.csv"]
    assert pcr(*apply)["n_dropped"] == 1
    pcr("table.csv", "--target", "crop", "--save", "fit.model", "--missing", "impute")
    table[5][1] = "loam"
    write(table)
    assert "'loam', which the model has not seen" in pcr.error(*apply)
