import csv
import json
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from pcr_backend.cli import main

from ..support import ROOT, assert_close, low, truth

WINE = ROOT / "examples" / "wine.csv"
NAMES = ["alpha", "beta", "gamma", "delta"]
#: Sixty rows, with one decimal and some values in the thousands.
VALUES = np.round(low(60, 4, 2) * [1, 10, 400, 3] + [0, 50, 3000, 20], 1)


def records(values=VALUES):
    """The clean table as rows of text, with a column of labels."""
    rows = [[f"site {index}", *map(repr, row)] for index, row in enumerate(values.tolist())]
    return [["site", *NAMES], *rows]


def write(rows, name="table.csv", **dialect):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return name


def read(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def assert_clean(fields, values=VALUES, names=NAMES):
    assert fields["n_samples"] == len(values)
    assert fields["features"] == names
    assert_close(fields["eigenvalues"], truth(values, scale=True)[0], atol=1e-12)


def save(text, encoding="utf-8"):
    Path("table.csv").write_bytes(text.encode(encoding))
    return "table.csv"


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("table.xlsx")
    return "table.xlsx"


class Command:
    """Runs the command in this process."""

    def __init__(self, capsys):
        self._capsys = capsys

    def text(self, *arguments):
        status = main(list(map(str, arguments)))
        output = self._capsys.readouterr()
        assert (status, output.err) == (0, "")
        return output.out

    def __call__(self, *arguments):
        return json.loads(self.text(*arguments, "--json"))

    def error(self, *arguments):
        """Return the one line that a failed run prints."""
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as refusal:
            status = refusal.code
        output = self._capsys.readouterr()
        assert status in (1, 2)
        assert output.out == ""
        assert output.err.startswith("pcr: ")
        assert output.err.count("\n") == 1
        return output.err


@pytest.fixture
def pcr(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capsys)


@pytest.fixture
def tiny_blocks(monkeypatch):
    """Make a small file go the way of a huge one: in many blocks, and as a stream."""
    monkeypatch.setattr("pcr_backend.cli.reading.delimited._HEAD_BYTES", 1)
    monkeypatch.setattr("pcr_backend.cli.reading.delimited._BLOCK_BYTES", 150)
    monkeypatch.setattr("pcr_backend.cli.reading.source._BLOCK_CELLS", 1)
    monkeypatch.setattr("pcr_backend.cli.gather._HELD_CELLS", 1)


@pytest.fixture(params=["whole", "in blocks"])
def either_size(request):
    if request.param == "in blocks":
        request.getfixturevalue("tiny_blocks")
