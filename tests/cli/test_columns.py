"""Which columns are analysed."""

import numpy as np
import pytest

from ..support import ANSWERED, REFERENCE, assert_close, reference
from .conftest import NAMES, VALUES, read, records, write

SHUFFLED = np.random.default_rng(0).permutation(60)


def with_column(name, column, place=0):
    rows = [row[1:] for row in records()]
    for row, cell in zip(rows, [name, *column], strict=True):
        row.insert(place, cell)
    return write(rows)


@pytest.mark.parametrize(
    ("name", "column", "place"),
    [
        ("n", range(1, 61), 0),
        ("Probe", range(1001, 1061), 0),
        ("x", SHUFFLED, 0),
        ("", SHUFFLED * 7, 0),
        ("Sample", SHUFFLED * 7, 2),
        ("PassengerId", SHUFFLED * 7, 4),
        ("county", [f"{code:05}" for code in SHUFFLED // 3 * 700], 2),
        ("subject_id", SHUFFLED // 3, 1),
    ],
)
def test_a_row_id_is_set_aside_and_named(pcr, name, column, place):
    table = with_column(name, column, place)
    assert pcr(table)["features"] == NAMES
    assert f"Set aside as row ids: {name or 'column 1'}." in pcr.text(table)
    assert len(pcr(table, "--no-id")["features"]) == 5


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("Year", range(1947, 2007)),
        ("age", range(20, 80)),
        ("height", np.sort(SHUFFLED**2) + 100),
        ("dose", range(0, 600, 10)),
        ("acid", SHUFFLED * 7),
        ("index", SHUFFLED / 7),
        ("sample", SHUFFLED // 3),
        ("up_to_date", SHUFFLED % 2),
    ],
)
def test_years_and_sorted_measurements_are_not_ids(pcr, name, column):
    assert pcr(with_column(name, column))["features"] == [name, *NAMES]


@pytest.mark.parametrize(
    ("name", "cell", "reason"),
    [
        ("when", "2026-03-01 10:00", "date"),
        ("when", "01.03.2026", "date"),
        ("visit_date", "20260301", "date"),
        ("colour", "red", "text"),
        ("comment", "", "empty"),
    ],
)
def test_other_columns_are_set_aside_with_a_reason(pcr, name, cell, reason):
    fields = pcr(with_column(name, [cell] * 60, 2))
    assert (fields["features"], fields["set_aside"]) == (NAMES, {name: reason})


@pytest.mark.usefixtures("tiny_blocks")
def test_a_column_that_starts_late_is_not_lost(pcr):
    table = with_column("late", [""] * 45 + [1.5, 2, 4] * 5)
    fields = pcr(table)
    assert (fields["features"], fields["gaps"]) == (["late", *NAMES], {"late": 45})
    assert pcr(table, "--exclude", "late")["n_samples"] == 60
    assert "empty until row 47" in pcr.error(with_column("", [""] * 45 + [1.5, 2, 4] * 5))


@pytest.mark.parametrize("name", ["X1", "Month"])
def test_months_written_as_numbers_are_dates(pcr, name):
    months = [200001 + 100 * (index // 12) + index % 12 for index in range(60)]
    assert pcr(with_column(name, months))["set_aside"] == {name: "date"}


@pytest.mark.usefixtures("either_size")
@pytest.mark.parametrize(
    ("options", "places"),
    [
        (["--columns", "delta,alpha", "--columns", "Gamma"], [3, 0, 2]),
        (["--columns", "beta:delta"], [1, 2, 3]),
        (["--columns", "*ta"], [1, 3]),
        (["--exclude", "beta"], [0, 2, 3]),
        (["--id", "alpha"], [1, 2, 3]),
    ],
)
def test_choosing_columns(pcr, options, places):
    fields = pcr(write(records()), *options, "-k", 1, "--loadings", "loadings.csv")
    assert fields["features"] == [NAMES[place] for place in places]
    vector = np.linalg.eigh(np.corrcoef(VALUES[:, places].T))[1][:, -1]
    assert_close([abs(float(row[1])) for row in read("loadings.csv")[1:]], abs(vector), atol=1e-12)


def test_an_unknown_column_gets_a_suggestion(pcr):
    assert "Did you mean 'gamma'?" in pcr.error(write(records()), "--target", "gama")


def test_repeated_names_and_constant_columns_are_told_apart(pcr):
    fields = pcr(with_column("beta", [14.1] * 60))
    assert fields["features"][:3] == ["beta (column 1)", "alpha", "beta (column 3)"]
    assert "Constant" in fields["notes"][0]
    assert sum(fields["eigenvalues"]) == pytest.approx(4)


@pytest.mark.parametrize("name", ANSWERED)
def test_tables_give_the_eigenvalues_of_r(pcr, name):
    x, _, expected = reference(name)
    if "file" in expected:
        path = REFERENCE / expected["file"]
    else:
        names = [f"item_{index}" for index in range(expected["p"])]
        path, expected = write([names, *x.tolist()]), expected | {"features": names, "target": None}
    options = ["--exclude", expected["target"]] if expected["target"] else []
    if expected["kind"] == "correlation_matrix":
        assert "--n-samples" in pcr.error(path)
        options = ["--n-samples", expected["n"]]
    fields = pcr(path, *options)
    assert (fields["features"], fields["n_samples"]) == (expected["features"], expected["n"])
    values = expected["eigenvalues"]["correlation"]
    assert_close(fields["eigenvalues"][: len(values)], values, atol=1e-11 * values[0])


@pytest.mark.parametrize(
    ("names", "index"),
    [
        ([""], [SHUFFLED % 30]),
        (["", ""], [SHUFFLED // 10 + 2020, SHUFFLED % 10]),
        (["", "X"], [range(1, 61), SHUFFLED * 7]),
        (["...1"], [SHUFFLED * 7]),
        (["Unnamed: 0.1", "Unnamed: 0"], [SHUFFLED * 7, SHUFFLED * 3]),
    ],
)
def test_an_index_that_pandas_or_r_wrote_is_no_measurement(pcr, names, index):
    table = write([[*names, *NAMES], *np.column_stack([*index, VALUES]).tolist()])
    assert pcr(table)["features"] == NAMES
