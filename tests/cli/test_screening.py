"""Rows that are not data stop the run. Honest outliers are only named."""

import numpy as np
import pytest

from .conftest import NAMES, VALUES, assert_clean, records, write

pytestmark = pytest.mark.usefixtures("either_size")


def with_rows(places, rows, values=VALUES):
    return np.insert(values, places, rows, axis=0)


def subtotalled(size, *, below=True):
    ends = np.arange(size, 61, size)
    return with_rows(ends if below else ends - size, VALUES.reshape(-1, size, 4).sum(axis=1))


def flagged(fields):
    return [(each["row"], each["kind"], each["left_out"]) for each in fields["flagged_rows"]]


NOT_DATA = {
    "years": (with_rows(0, [2022, 2023, 2022, 2023]), [2]),
    "years on each page": (with_rows([0, 30], [2022, 2023, 2022, 2023]), [2, 33]),
    "codes": (with_rows(0, [5, 5, 2, 1]), [2]),
    "years and codes": (with_rows([0, 0], [[2020, 2021, 2022, 2023], [5, 5, 2, 1]]), [2, 3]),
    "a total on top": (with_rows(0, VALUES.sum(axis=0)), [2]),
    "a mean": (with_rows(60, VALUES.mean(axis=0).round(2)), [62]),
    "a mean and a deviation": (
        np.vstack([VALUES, VALUES.mean(axis=0).round(2), VALUES.std(axis=0, ddof=1).round(2)]),
        [62, 63],
    ),
    "a mean between the extremes": (
        np.vstack([VALUES, VALUES.min(axis=0), VALUES.mean(axis=0), VALUES.max(axis=0)]),
        [62, 63, 64],
    ),
    "subtotals": (subtotalled(20), [22, 43, 64]),
    "subtotals above their rows": (subtotalled(20, below=False), [2, 23, 44]),
    "subtotals of small groups": (subtotalled(3), list(range(5, 82, 4))),
    "subtotals and a total": (with_rows(62, VALUES.sum(axis=0), subtotalled(30)), [32, 63, 64]),
}


@pytest.mark.parametrize("kind", NOT_DATA)
def test_rows_that_are_not_data_stop_the_run_and_can_be_dropped_or_kept(pcr, kind):
    values, rows = NOT_DATA[kind]
    table = write(records(values))
    message = pcr.error(table)
    assert f"{rows[0]} (site {rows[0] - 2})" in message
    assert f"--odd-rows drop or --skip-rows {','.join(map(str, rows))}," in message
    fields = pcr(table, "--odd-rows", "drop")
    assert_clean(fields)
    assert [row for row, _, left_out in flagged(fields) if left_out] == rows
    assert_clean(pcr(table, "--odd-rows", "keep"), values)


@pytest.mark.parametrize("kind", ["subtotals of small groups", "subtotals and a total"])
def test_subtotals_are_found_below_the_rows_that_are_sampled(pcr, monkeypatch, kind):
    monkeypatch.setattr("pcr_backend.cli.screening.sample._FIRST_CELLS", 0)
    monkeypatch.setattr("pcr_backend.cli.screening.sample._FIRST_ROWS", 62)
    assert_clean(pcr(write(records(NOT_DATA[kind][0])), "--odd-rows", "drop"))


def test_far_rows_are_found_below_the_rows_that_are_sampled(pcr, monkeypatch):
    monkeypatch.setattr("pcr_backend.cli.screening.sample._FIRST_CELLS", 0)
    monkeypatch.setattr("pcr_backend.cli.screening.sample._FIRST_ROWS", 10)
    monkeypatch.setattr("pcr_backend.cli.screening.sample._FARTHEST", 3)
    values = with_rows(40, VALUES[0] * 9)
    fields = pcr(write(records(with_rows(61, values.sum(axis=0), values))))
    assert flagged(fields) == [(63, "total", True), (42, "outlier", False)]


def test_an_exact_total_at_the_bottom_is_left_out_in_any_language(pcr):
    values = VALUES.copy()
    values[4, 1] = np.nan
    table = write([*records(values), ["Yhteensä", *np.nansum(values, axis=0)], ["Source: us"]])
    assert "Left out row 62 (Yhteensä): the total of the rows above it." in pcr.text(table)
    assert_clean(pcr(table), np.delete(VALUES, 4, axis=0))
    assert pcr(table, "--keep-totals")["n_samples"] == 60


@pytest.mark.parametrize("place", [0, 30, 60])
def test_an_honest_outlier_is_named_and_kept(pcr, place):
    values = with_rows(place, VALUES[3] * 10.1)
    fields = pcr(write(records(values)))
    assert_clean(fields, values)
    assert flagged(fields) == [(place + 2, "outlier", False)]
    assert fields["flagged_rows"][0]["share"] > 0.5
    assert f"Kept row {place + 2} (site {place}): far from" in pcr.text("table.csv")


@pytest.mark.parametrize("seed", range(5))
def test_heavy_tails_and_small_counts_do_not_stop_the_run(pcr, seed):
    rng = np.random.default_rng(seed)
    sizes = np.sort(rng.lognormal(5, 3, (60, 1)), axis=0)[::-1] * rng.lognormal(0, 0.5, (60, 4))
    for values in (np.ceil(sizes), rng.poisson(1.5, (60, 4))):
        assert_clean(pcr(write(records(values))), values)


def test_the_base_period_of_an_index_is_data(pcr):
    steps = np.random.default_rng(0).normal(0.02, 0.03, (60, 4))
    values = np.round(100 * np.exp(steps.cumsum(axis=0) - steps[0]), 2)
    values[1:] += 12
    assert_clean(pcr(write(records(values))), values)


def test_a_label_alone_makes_no_total(pcr):
    rows = records()
    rows[9][0], rows[60][0] = "Total", "Average"
    assert_clean(pcr(write(rows)))


def test_undeclared_codes_are_named(pcr):
    values = np.random.default_rng(0).integers(1, 7, (60, 4))
    values[[4, 20], [1, 3]] = 99
    table = write([NAMES, *values.tolist()])
    assert "99 in 2 cells, such as row 6 of 'beta', row 22 of 'delta'" in pcr.error(table)
    assert_clean(pcr(table, "--na=99"), np.delete(values, [4, 20], axis=0))
    assert_clean(pcr(table, "--odd-rows", "keep"), values)
    values[:, [1, 3]] = np.linspace(40, 99, 60)[:, None].round()
    assert pcr(write([NAMES, *values.tolist()]))["n_samples"] == 60


@pytest.mark.parametrize("missing", ["drop", "impute"])
def test_a_triangle_of_correlations_is_not_rows_with_gaps(pcr, missing):
    def triangle(k):
        cells = np.where(np.tri(4, k=k), np.corrcoef(VALUES.T).astype(str), "-")
        return write([["", *NAMES], *np.column_stack([NAMES, cells])])

    assert "--n-samples N" in pcr.error(triangle(0), "--missing", missing)
    assert_clean(pcr(triangle(0), "--n-samples", 60))
    assert "no diagonal" in pcr.error(triangle(-1), "--n-samples", 60)
