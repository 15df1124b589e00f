"""Files as people save them give the clean file's result, or a message that names the cause."""

import csv
import gzip
import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from ..support import assert_close, truth
from .conftest import NAMES, VALUES, read, records, write

pytestmark = pytest.mark.usefixtures("either_size")
CLEAN = "".join(",".join(row) + "\n" for row in records())
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def assert_clean(fields, values=VALUES, names=NAMES):
    assert fields["n_samples"] == len(values)
    assert fields["features"] == names
    assert_close(fields["eigenvalues"], truth(values, scale=True)[0], atol=1e-12)


def save(text, encoding="utf-8"):
    Path("table.csv").write_bytes(text.encode(encoding))
    return "table.csv"


def respelled(text, spell):
    return re.sub(r"-?\d+\.\d", lambda match: spell(float(match[0])), text)


def european(number, group):
    return f"{number:_}".replace(".", ",").replace("_", group)


def with_line(line, at=50, text=CLEAN):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[: at - 1], line + "\n", *lines[at - 1 :]])


def with_cell(cell, row=50, column=2):
    rows = records()
    rows[row - 1][column] = cell
    return write(rows)


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "aligned with spaces": CLEAN.replace("site ", "site").replace(",", "   "),
    "decimal commas": EUROPEAN,
    "decimal commas and no labels": re.sub(r"site.*?;", "", EUROPEAN),
    "decimal commas under a title": "Survey, second wave\n\n" + EUROPEAN,
    "quoted decimal commas": respelled(CLEAN, lambda x: f'"{european(x, "")}"'),
    "thousands commas": respelled(CLEAN, lambda x: f'"{x:,}"'),
    "thousands points": respelled(CLEAN.replace(",", ";"), lambda x: european(x, ".")),
    "thousands spaces": respelled(CLEAN.replace(",", ";"), lambda x: european(x, "\u202f")),
    "money": respelled(CLEAN, lambda x: f"{'-' * (x < 0)}${abs(x)}"),
    "percentages": respelled(CLEAN, lambda x: f"{100 * x:.0f}%"),
    "exponents": respelled(CLEAN, lambda x: f"{x:E}"),
    "typeset minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "quoted numbers": respelled(CLEAN, lambda x: f'"{x}"'),
    "padded": CLEAN.replace(",", " , "),
    "byte-order mark": "\ufeff" + re.sub(r"site.*?,", "", CLEAN),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("5\n", "5\r\n").replace("7\n", "7\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Field survey\n\n" + CLEAN,
    "title padded with delimiters": "Field survey,,,,\nExported,2026,,,\n,,,,\n" + CLEAN,
    "a long preamble": "".join(f"# setting {n} of the run\n" for n in range(30)) + CLEAN,
    "labels with points among decimal commas": EUROPEAN.replace("site ", "no. "),
    "delimiter hint": "sep=;\n" + EUROPEAN,
    "blank rows": with_line("", 3, with_line("  ", 45, with_line(",,,,"))) + "\n\n",
    "delimiter ends each line": CLEAN.replace("\n", ",\n"),
    "delimiter ends each row of data": re.sub(r"(\d)\n", r"\1,\n", CLEAN),
    "row names without a heading": CLEAN.removeprefix("site,"),
    "line breaks in labels": re.sub(r"site (\d+)", r'"site\n\n\1"', CLEAN),
    "inch marks in labels": re.sub(r"site (\d*[37]),", r'site \1",', CLEAN),
    "totals": CLEAN + "Total," + ",".join(f"{x:.1f}" for x in VALUES.sum(axis=0)) + "\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_text_file_gives_the_clean_result(pcr, form):
    fields = pcr(save(FORMS[form]), "--covariance")
    assert (fields["n_samples"], fields["n_dropped"], fields["features"]) == (60, 0, NAMES)
    assert_close(fields["eigenvalues"], truth(VALUES)[0], rtol=1e-9)


def test_gzip_and_odd_file_names(pcr):
    Path("données [1]*.CSV.GZ").write_bytes(gzip.compress(EUROPEAN.encode()))
    assert_clean(pcr("données [1]*.CSV.GZ"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_by_an_option(pcr, encoding):
    name = save(CLEAN.replace("site 55", "Zürich"), encoding)
    assert "--encoding" in pcr.error(name)
    assert_clean(pcr(name, "--encoding", encoding, "--scores", "scores.csv"))
    assert read("scores.csv")[56][0] == "Zürich"


@pytest.mark.parametrize("word", ["", " ", "NA", "na", "N/A", "NaN", "null", "?", ".", "#DIV/0!"])
def test_usual_spellings_of_a_gap_drop_the_row(pcr, word):
    fields = pcr(with_cell(word))
    assert_clean(fields, np.delete(VALUES, 48, axis=0))
    assert (fields["n_dropped"], fields["gaps"]) == (1, {"beta": 1})


@pytest.mark.parametrize(("cell", "word"), [("-999.0", "-999"), ("n.d.", "n.d."), ("inf", "inf")])
def test_further_spellings_of_a_gap(pcr, cell, word):
    assert_clean(pcr(with_cell(cell), f"--na={word}"), np.delete(VALUES, 48, axis=0))


@pytest.mark.parametrize("row", [2, 50])
@pytest.mark.parametrize("cell", ["about 3", "<0.5", "1,5", "1.2.3", "inf"])
def test_one_odd_cell_is_located_and_never_hides_its_column(pcr, cell, row):
    name = with_cell(cell, row)
    assert f"row {row}, column 'beta'" in pcr.error(name)
    assert_clean(pcr(name, "--skip-rows", row), np.delete(VALUES, row - 2, axis=0))


def test_the_other_decimal_mark_is_refused_in_a_cell_or_a_whole_column(pcr):
    assert "--decimal" in pcr.error(save(re.sub(r",(\d)\n", r".\1\n", EUROPEAN)))
    assert "row 50, column 'beta'" in pcr.error(save(with_line("x;1,5;2.5;3,5;4", text=EUROPEAN)))


def test_decimal_commas_between_commas_are_refused(pcr):
    assert "more cells" in pcr.error(save(re.sub(r"site.*?,", "", CLEAN).replace(".", ",")))


def test_a_late_comma_among_whole_numbers_is_not_guessed(pcr):
    rows = [["a", "b"], *np.random.default_rng(0).integers(0, 99, (2100, 2)).tolist(), ["1,234", 5]]
    assert "row 2102, column 'a'" in pcr.error(write(rows, delimiter="\t"))


@pytest.mark.parametrize(("mark", "other"), [(",", "."), (".", ",")])
def test_a_mark_before_three_digits_is_not_guessed(pcr, mark, other):
    values = np.random.default_rng(0).integers(1000, 9999, (50, 2))
    rows = [[f"{number:_}".replace("_", mark) for number in row] for row in values.tolist()]
    name = write([["a", "b"], *rows], delimiter=";")
    assert "--decimal" in pcr.error(name)
    for decimal, size in ((mark, 1e-3), (other, 1)):
        fields = pcr(name, "--decimal", decimal, "--covariance")
        assert_close(fields["eigenvalues"], truth(values * size)[0], rtol=1e-12)


def test_a_row_of_units_asks_which_row_to_skip(pcr):
    name = save(with_line(",mm,kg,s,ppm", 2))
    assert "--skip-rows 2" in pcr.error(name)
    assert_clean(pcr(name, "--skip-rows", 2))
    name = save("place,size,size,rate,rate\n" + CLEAN)
    assert "--skip-rows 1-1" in pcr.error(name)
    assert_clean(pcr(name, "--skip-rows", "1-1"))


@pytest.mark.parametrize("row", [5, 50])
def test_an_extra_cell_or_an_open_quote_is_located(pcr, row):
    assert f"row {row} has more cells" in pcr.error(save(with_line("Bonn, 3,1,2,3,4", row)))
    assert f"row {row} has a quotation" in pcr.error(save(with_line('"Bonn,1,2,3,4', row)))


def test_a_row_that_may_be_a_summary_is_not_taken_for_data(pcr):
    for label, row in (("All", VALUES.sum(axis=0)), ("Average", VALUES.mean(axis=0))):
        name = write([*records(), [label, *row]])
        assert "--skip-rows 62" in pcr.error(name)
        assert_clean(pcr(name, "--skip-rows", 62))
        assert_clean(pcr(name, "--keep-totals"), np.vstack([VALUES, row]))


def test_average_as_a_grade_is_data(pcr):
    rows = records()
    for index, row in enumerate(rows[1:]):
        row[0] = ["Good", "Average", "Poor"][index % 3]
    assert_clean(pcr(write(rows)))


def test_a_table_without_a_header_keeps_its_first_row(pcr):
    np.savetxt("table.txt", VALUES)
    assert_clean(pcr("table.txt"), names=[f"column {index}" for index in (1, 2, 3, 4)])
    np.savetxt("table.txt", VALUES, header=" ".join(NAMES))
    assert_clean(pcr("table.txt"))


@pytest.mark.parametrize("names", [["0", "1", "2", "3"], ["1990", "1995", "2000", "2003"]])
def test_columns_may_be_named_by_numbers(pcr, names):
    assert_clean(pcr(write([["site", *names], *records()[1:]])), names=names)


def test_a_first_row_that_could_be_either_is_not_guessed(pcr):
    values = np.random.default_rng(0).integers(0, 9, (50, 3))
    name = write([[1, 2, 3], *values.tolist()])
    assert "--no-header" in pcr.error(name)
    assert_clean(pcr(name, "--header"), values, ["1", "2", "3"])
    assert pcr(name, "--no-header")["n_samples"] == 51


def test_labels_that_spell_a_gap_or_a_number_are_kept_as_typed(pcr):
    rows = records()
    rows[50][0], rows[51][0], rows[52][0], rows[52][1] = "NA", "007", "", "NA"
    pcr(write(rows, quoting=csv.QUOTE_ALL), "--scores", "scores.csv")
    assert [row[0] for row in read("scores.csv")] == [row[0] for row in rows]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("\n \n", "no rows"),
        ("\ufeff", "no rows"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n", "2 complete rows"),
        ("a,b\n1,\n,2\n3,\n", r"b \(2\), a \(1\)"),
        ("a,b\nx,y\nz,w\n", "no column of numbers"),
    ],
)
def test_a_table_with_nothing_to_analyse_says_why(pcr, text, cause):
    assert re.search(cause, pcr.error(save(text)))


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("table.xlsx")
    return "table.xlsx"


def test_a_workbook_with_a_margin_a_title_notes_and_numbers_as_text(pcr):
    rows = [[None, i + 1, date(2026, 1, 1 + i % 28), *row] for i, row in enumerate(VALUES.tolist())]
    rows[3][3] = european(rows[3][3], "")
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
