"""Files as people save them give the clean file's result, or a message that names the cause."""

import csv
import gzip
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from ..support import assert_close, truth
from .conftest import NAMES, VALUES, assert_clean, read, records, save, write

pytestmark = pytest.mark.usefixtures("either_size")
CLEAN = "".join(",".join(row) + "\n" for row in records())
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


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
    "one inch mark": CLEAN.replace("site 50", 'pipe 2"'),
    "quoted labels after padding": re.sub(r"(?m)^(site.*?),(.*)", r'\2, "\1, north"', CLEAN),
    "a label that starts with a quotation": CLEAN.replace("site 50", '"Old" mill'),
    "aligned, with quoted labels": re.sub(r"(site \d+)", r' "\1"', CLEAN).replace(",", "  "),
    "a first cell like a zlib header": CLEAN.replace("site", "x^2"),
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


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("label", ["Zürich", "°C ± 5 €", "é"])
def test_the_encodings_of_excel_need_no_option(pcr, encoding, label):
    name = save(CLEAN.replace("site 55", label).replace("\n", "\r\n"), encoding)
    assert_clean(pcr(name, "--scores", "scores.csv"))
    assert read("scores.csv")[56][0] == label
    short = save(f"{label}\tb\n1\t2\n3\t1\n", encoding)
    assert pcr(short)["features"] == [label, "b"]


def test_an_accent_far_down_a_file_decides_its_encoding(pcr):
    name = save(CLEAN.replace("site 54", "x" * 200_000).replace("site 55", "Zürich"), "cp1252")
    assert_clean(pcr(name, "--scores", "scores.parquet"))
    assert pl.read_parquet("scores.parquet")["site"][54:56].to_list() == ["x" * 200_000, "Zürich"]


def test_another_encoding_is_named_by_an_option(pcr):
    name = save(CLEAN.replace("beta", "вес"), "cp1251")
    assert "--encoding" in pcr(name)["notes"][0]
    assert pcr(name, "--encoding", "cp1251")["features"][1] == "вес"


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


@pytest.mark.parametrize("row", [5, 50])
def test_one_very_long_row_is_named(pcr, row):
    assert f"row {row} has more cells" in pcr.error(save(with_line("," * 3000 + "7", row)))
    fields = pcr(save(with_line("," * 3000, row)))
    assert_clean(fields)
    assert f"Skipped as blank: row {row}." in fields["notes"]


def test_ditto_marks_do_not_join_rows(pcr):
    name = save(CLEAN.replace("site 48,", '",').replace("site 50,", '",'))
    assert "row 50 has a quotation mark that joins" in pcr.error(name)
    assert pcr(name, "--odd-rows", "keep")["n_samples"] == 58


def test_a_row_of_gaps_is_counted_and_scored_blank(pcr):
    name = save(with_line("NA,NA,NA,NA", text=re.sub(r"site.*?,", "", CLEAN)))
    assert pcr(name, "--scores", "scores.csv")["n_dropped"] == 1
    assert read("scores.csv")[49][:2] == ["50", ""]


def test_a_row_of_numbers_is_not_taken_for_names_without_a_word(pcr):
    name = write([["n.d.", *VALUES[0, 1:]], *VALUES[1:].tolist()])
    assert "--no-header" in pcr(name)["notes"][0]


def test_points_beside_bare_hundreds_are_not_guessed(pcr):
    values = np.random.default_rng(0).integers(800, 1300, (50, 2))
    rows = [[european(number, ".") for number in row] for row in values.tolist()]
    name = write([["a", "b"], *rows], delimiter="\t")
    assert "--decimal" in pcr.error(name)
    assert_clean(pcr(name, "--decimal", ","), values, ["a", "b"])
    rows = [[f"{number / 1000:.3f}" for number in row] for row in (values + 1000).tolist()]
    assert_clean(pcr(write([["a", "b"], *rows], delimiter="\t")), values, ["a", "b"])


def test_padding_does_not_split_a_group(pcr):
    rows = [[*row[1:], f"s{index // 6}"] for index, row in enumerate(records()[1:])]
    options = ["--target", "delta", "--groups", "g", "--cv", 5]
    expected = pcr(write([[*NAMES, "g"], *rows]), *options)["cv_r2"]
    padded = save(Path("table.csv").read_text().replace(",", ", ").replace("s9", "s9 ", 2))
    assert pcr(padded, *options)["cv_r2"] == expected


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
        ("a,b\nAgree,Agree\nNeutral,Agree\n", "words, such as 'Agree'"),
        ("PK\x03\x04" + "\0\0\0\x01\x02" * 50, "is not text"),
    ],
)
def test_a_table_with_nothing_to_analyse_says_why(pcr, text, cause):
    assert re.search(cause, pcr.error(save(text)))


@pytest.mark.parametrize("flag", [" p", " kg", "**", " - Always"])
def test_flags_after_numbers_are_named_and_can_be_stripped(pcr, flag):
    rows = records()
    rows[50][2] += flag
    assert "--strip-flags" in pcr.error(write(rows))
    assert_clean(pcr("table.csv", "--strip-flags"))
    for row in rows[1:50]:
        row[2] += flag
    assert "The numbers in beta have flags" in pcr.text(write(rows), "--exclude", "site")
    fields = pcr("table.csv", "--strip-flags")
    assert_clean(fields)
    assert "Ignored what follows the numbers in beta." in fields["notes"]


def test_a_colon_is_a_missing_value_with_or_without_a_flag(pcr):
    rows = records()
    rows[3][1] = ": "
    assert_clean(pcr(write(rows)), np.delete(VALUES, 2, axis=0))
    rows[3][1] = ": c"
    assert_clean(pcr(write(rows), "--strip-flags"), np.delete(VALUES, 2, axis=0))


def test_several_rows_of_headings_are_named_at_once(pcr):
    rows = records()
    rows[1:1] = [["Where?", *["How much?"] * 4], ['{"ImportId":"Q"}'] * 5]
    assert "Leave them out with --skip-rows 2-3" in pcr.error(write(rows))
    assert_clean(pcr("table.csv", "--skip-rows", "2-3"))


def test_a_download_that_was_cut_short_is_named(pcr):
    Path("table.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-40])
    assert "table.csv.gz is not a whole gzip file" in pcr.error("table.csv.gz")
