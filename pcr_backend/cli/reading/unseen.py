"""What an .xlsx sheet's values do not show: hidden rows, and formulas that were never computed."""

from __future__ import annotations

import re
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZipFile

from ..options import Options
from ..wording import listing, rows_named

_HIDDEN_ROW = re.compile(rb'<row\b(?=[^>]*\bhidden="(?:1|true)")[^>]*\br="(\d+)"')
# A formula that gives empty text has the type "str".
_FORMULA = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^<]*+(?:</f>)?(?:<v>([^<]*))?')


def unseen_in_sheet(path: Path, sheet: str, options: Options) -> list[str]:
    """Return notes on a sheet. Refuse one with formulas that have no value in most rows."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return []
    xml, notes = _sheet_xml(path, sheet), []
    hidden = [int(row) for row in _HIDDEN_ROW.findall(xml)]
    if hidden := [row for row in hidden if not any(row in span for span in options.skip_rows)]:
        notes.append(
            f"The sheet hides {rows_named(hidden)}. Hidden rows are read like the others: "
            "leave them out with --skip-rows."
        )
    if cells := _uncomputed(xml):
        notes.append(
            f"The formulas in {listing(cells, 4)} have no stored values, and read as missing or 0. "
            "Open the workbook in a spreadsheet program and save it, to compute them."
        )
        n_rows = len({re.sub(r"\D", "", cell) for cell in cells})
        if 2 * n_rows > xml.count(b"<row ") and not (options.columns or options.exclude):
            raise ValueError(f"{notes[-1]} Or leave their columns out with --exclude.")
    return notes


def _uncomputed(xml: bytes) -> list[str]:
    """Return the cells whose formulas have no value. Some programs store 0 for all of them."""
    formulas = _FORMULA.findall(xml)
    all_zero = all(value == b"0" for _, value in formulas)
    return [cell.decode() for cell, value in formulas if all_zero or not value]


def _sheet_xml(path: Path, sheet: str) -> bytes:
    with ZipFile(path) as book:
        sheets, links = (
            ElementTree.fromstring(book.read(f"xl/{part}"))
            for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        entry = next(each for each in sheets.iterfind(".//{*}sheet") if each.get("name") == sheet)
        key = next(value for name, value in entry.items() if name.endswith("}id"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        return book.read(target[1:] if target.startswith("/") else f"xl/{target}")
