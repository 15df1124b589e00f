"""Workbooks, Parquet, .npy, the files of statistics packages, and tables on their side."""

import uuid
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from pyarrow import parquet

import pcr_backend

from ..support import assert_close, low, truth
from .conftest import NAMES, VALUES, assert_clean, read, records, workbook, write
from .test_command import process

pytestmark = pytest.mark.usefixtures("either_size")


def test_a_workbook_with_a_margin_a_title_notes_and_numbers_as_text(pcr):
    rows = [[None, i + 1, date(2026, 1, 1 + i % 28), *row] for i, row in enumerate(VALUES.tolist())]
    rows[3][3] = str(rows[3][3]).replace(".", ",")
    table = [["Field survey"], [], [None, "n", "day", *NAMES], *rows]
    fields = pcr(workbook(Notes=[["Collected in", 2026]], Data=table, Blank=[]))
    assert_clean(fields)
    assert fields["set_aside"] == {"n": "id", "day": "date"}


def test_two_sheets_of_numbers_need_a_choice(pcr):
    name = workbook(first=records(VALUES[:30]), second=records())
    assert "--sheet" in pcr.error(name)
    assert "['first', 'second']" in pcr.error(name, "--sheet", "third")
    assert_clean(pcr(name, "--sheet", "second"))


def test_parquet_with_every_kind_of_column(pcr):
    values = np.tile(VALUES, (5, 1))
    frame = pl.DataFrame(values, schema=NAMES).with_columns(
        pl.col("alpha").cast(pl.String),
        pl.Series("beta", [Decimal(str(x)) for x in values[:, 1]]),
        day=date(2026, 1, 1),
        tags=[1, 2],
        flag=True,
    )
    frame.write_parquet("t[1].parquet")
    fields = pcr("t[1].parquet")
    assert_clean(fields, values)
    assert fields["set_aside"] == {"day": "date", "tags": "text", "flag": "text"}


def test_the_index_that_pandas_writes_is_an_id(pcr):
    frame = pd.DataFrame(VALUES, columns=NAMES, index=np.arange(60) ** 2)
    frame.to_parquet("table.parquet")
    frame.to_csv("table.csv")
    frame.to_excel("table.xlsx")
    for name in ("table.parquet", "table.csv", "table.xlsx"):
        fields = pcr(name)
        assert_clean(fields)
        assert list(fields["set_aside"].values()) == ["id"]


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", "<i4"])
def test_npy(pcr, dtype):
    values = np.asfortranarray(np.tile(VALUES, (5, 1)).astype(dtype))
    np.save("table.npy", values)
    assert_close(pcr("table.npy")["eigenvalues"], truth(values, scale=True)[0], atol=1e-5)


def test_files_that_are_not_what_their_names_say(pcr):
    for name in ("table.npy", "table.parquet", "table.xlsx"):
        assert f"{name} is not" in pcr.error(write(records(), name))
    np.save("table.npy", np.array([[{}]], dtype=object))
    assert "not a .npy file of numbers" in pcr.error("table.npy")
    np.save("table.npy", np.ones((2, 3, 4)))
    assert "(2, 3, 4)" in pcr.error("table.npy")


def edited(rows, edit):
    book = openpyxl.load_workbook(workbook(Data=rows))
    edit(book.active)
    book.save("table.xlsx")
    return "table.xlsx"


def test_a_merged_header_over_years_is_one_header(pcr):
    header = [["site", "Sales", None, "Costs", None], [None, 2022, 2023, 2022, 2023]]
    body = [[f"s{index}", *row] for index, row in enumerate(VALUES.tolist())]
    spans = ["A1:A2", "B1:C1", "D1:E1", "A4:A5"]
    name = edited(header + body, lambda sheet: list(map(sheet.merge_cells, spans)))
    names = ["Sales 2022", "Sales 2023", "Costs 2022", "Costs 2023"]
    assert_clean(pcr(name, "--scores", "scores.csv"), names=names)
    assert [row[0] for row in read("scores.csv")[:5]] == ["site", "s0", "s1", "s1", "s3"]


def test_hidden_rows_are_named(pcr):
    name = edited(records(), lambda sheet: setattr(sheet.row_dimensions[7], "hidden", True))
    assert "hides row 7." in pcr(name)["notes"][0]
    assert not any("hides" in note for note in pcr(name, "--skip-rows", 7)["notes"])


def test_formulas_without_values_are_named(pcr):
    rows = records()
    rows[4][2] = "=B5*2"
    assert "formulas in C5 have no stored values" in pcr(workbook(Data=rows))["notes"][0]
    name = workbook(Data=[[*NAMES, "sum"], *([*row, "=A2+B2"] for row in VALUES.tolist())])
    assert "formulas in E2, E3" in pcr.error(name)
    assert_clean(pcr(name, "--exclude", "sum"))
    frame = pd.DataFrame(VALUES, columns=NAMES).assign(sum="=A2+B2")
    frame.to_excel("zeros.xlsx", index=False, engine="xlsxwriter")
    assert "formulas in E2, E3" in pcr.error("zeros.xlsx")


def test_a_named_index_in_parquet_is_an_id(pcr):
    pd.DataFrame(VALUES, columns=NAMES).set_index(
        pd.Index(np.linspace(0, 1, 60), name="depth")
    ).to_parquet("table.parquet")
    assert_clean(pcr("table.parquet"))


def test_half_precision_is_known_for_what_it_is(pcr):
    frame = pd.DataFrame(low(500, 12, 3, noise=0).astype(np.float16)).add_prefix("v")
    frame.to_parquet("table.parquet")
    np.save("table.npy", frame.to_numpy())
    expected = pcr_backend.retain(frame, scale=True)
    assert expected.n_components == 3
    for name in ("table.parquet", "table.npy"):
        assert pcr(name)["rules"].items() <= expected.counts.items()


def test_parquet_with_periods_json_uuids_and_time_zones(pcr):
    frame = pd.DataFrame(VALUES, columns=NAMES).assign(
        month=pd.period_range("2020-01", periods=60, freq="M"),
        when=pd.date_range("2020-01-01", periods=60, tz="+05:30"),
    )
    keys = pa.array([uuid.UUID(int=index).bytes for index in range(60)], pa.uuid())
    table = pa.table(frame).append_column("key", keys)
    parquet.write_table(table.append_column("extra", pa.array(["{}"] * 60, pa.json_())), "t.pq")
    fields = pcr("t.pq", "--scores", "scores.csv")
    assert_clean(fields)
    assert fields["set_aside"] == {"month": "date", "when": "date", "key": "text", "extra": "text"}
    month, when, key, extra = read("scores.csv")[2][:4]
    assert (month, when[:10], key, extra) == ("2020-02", "2020-01-02", str(uuid.UUID(int=1)), "{}")
    # Without pandas, Arrow does not know the type of a period.
    Path("pandas.py").write_text("raise ImportError")
    assert process("t.pq", "--scores", "alone.csv").stderr == b""
    assert [row[:4] for row in read("alone.csv")] == [row[:4] for row in read("scores.csv")]


def test_a_folder_as_spark_writes_it(pcr):
    for index, part in enumerate(np.split(VALUES, 2)):
        folder = Path(f"table/region={'ab'[index]}")
        folder.mkdir(parents=True)
        pl.DataFrame(part, schema=NAMES).write_parquet(folder / "part-0.snappy.parquet")
        (folder / ".part-0.snappy.parquet.crc").write_bytes(b"crc")
    Path("table/_SUCCESS").touch()
    assert_clean(pcr("table"))


@pytest.mark.parametrize(("suffix", "kind"), [("sav", "sav"), ("dta", "dta"), ("xpt", "xport")])
def test_files_of_statistics_packages(pcr, suffix, kind):
    frame = pd.DataFrame(VALUES, columns=NAMES).assign(site="here", day=date(2026, 1, 1))
    frame.loc[5, "beta"] = np.nan
    getattr(pyreadstat, f"write_{kind}")(frame, f"table.{suffix}")
    fields = pcr(f"table.{suffix}")
    assert_clean(fields, np.delete(VALUES, 5, axis=0))
    assert fields["set_aside"] == {"site": "text", "day": "date"}
    assert "not a readable" in pcr.error(write(records(), f"table.{suffix}"))


def test_a_survey_has_items_categories_and_declared_gaps(pcr):
    values = np.random.default_rng(0).integers(1, 4, (60, 4)).astype(float)
    values[7, 0] = 9
    items, scale = ["q1", "q2", "q3"], {1: "No", 2: "Unsure", 3: "Yes", 9: "Refused"}
    pyreadstat.write_sav(
        pd.DataFrame(values, columns=[*items, "region"]),
        "survey.sav",
        variable_value_labels=dict.fromkeys(items, scale) | {"region": {1: "N", 2: "S", 3: "E"}},
        variable_measure=dict.fromkeys([*items, "region"], "nominal"),
        missing_ranges={"q1": [9]},
    )
    complete = np.delete(values, 7, axis=0)
    assert_clean(pcr("survey.sav"), complete[:, :3], items)
    assert_clean(pcr("survey.sav", "--columns", "*"), complete, [*items, "region"])
    assert pcr("survey.sav", "--target", "q3")["indicators"] == {"region": ["E", "N", "S"]}


@pytest.mark.parametrize("names", [NAMES, ["400", "410", "420", "430"]])
def test_samples_in_columns(pcr, names):
    turned = [list(row) for row in zip(["site", *names], *records()[1:], strict=True)]
    frame = pd.DataFrame(VALUES.T, index=names, columns=turned[0][1:])
    frame.to_parquet("table.parquet")
    frame.to_csv("short_header.csv", index_label=False)
    titled = [["Field survey"], [], *turned]
    for name in (write(titled), workbook(Data=titled), "table.parquet", "short_header.csv"):
        assert_clean(pcr(name, "--transpose", "--scores", "scores.csv"), names=names)
        assert [row[0] for row in read("scores.csv")[1:]] == turned[0][1:]


def test_samples_in_columns_without_names(pcr):
    np.save("table.npy", VALUES.T)
    np.savetxt("table.txt", VALUES.T)
    assert_clean(pcr("table.txt", "--transpose"), names=[f"column {n}" for n in (1, 2, 3, 4)])
    assert_clean(pcr("table.npy", "--transpose"), names=[f"column {n}" for n in (2, 3, 4, 5)])


def test_merged_headings_beside_a_blank_corner_join_the_words_below(pcr):
    header = [[None, "Sales", None, "Costs", None], ["site", "mean", "max", "mean", "max"]]
    body = [[f"s{index}", *row] for index, row in enumerate(VALUES.tolist())]
    name = edited(header + body, lambda sheet: list(map(sheet.merge_cells, ["B1:C1", "D1:E1"])))
    assert_clean(pcr(name), names=["Sales mean", "Sales max", "Costs mean", "Costs max"])
