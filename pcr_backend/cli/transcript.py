"""What a run has to tell, gathered both as text and as the fields of --json."""

from __future__ import annotations

import re
from dataclasses import asdict
from typing import Any

from ..report import Grid
from .gather import Gathered
from .options import in_command_terms
from .reading.table import InputTable
from .screening.rows import DESCRIPTIONS, FlaggedRow
from .wording import listing, plural, rows_named

_ASIDE = {
    "id": "Set aside as row ids",
    "text": "Set aside as text",
    "date": "Set aside as dates",
    "empty": "Set aside as empty",
    "excluded": "Not chosen",
}


class Transcript:
    def __init__(self) -> None:
        self.fields: dict[str, Any] = {"notes": []}
        #: The parts that a page lays out anew: the answer, single sentences, and titled tables.
        self.headline, self.remarks, self.tables = "", list[str](), list[tuple[str, Grid]]()
        self._lines: list[str] = []

    def say(self, line: str) -> None:
        """Add a sentence whose facts are in the fields already."""
        self._lines.append(line)
        self.remarks.append(line)

    def answer(self, sentence: str, text: str | None = None) -> None:
        """Add the answer, or a longer `text` that holds it."""
        self.headline = sentence
        self._lines += ["", text or sentence]

    def table(self, title: str, grid: Grid) -> None:
        self._lines += ["", f"{title}:", "", grid.text(), ""]
        self.tables.append((title, grid))

    def note(self, message: str) -> None:
        """Add a remark to the text and to the field ``notes``, unless it was made already."""
        message = in_command_terms(message)
        if message in self.fields["notes"]:
            return
        if message not in " ".join("\n".join(self._lines).split()):
            self._lines.append(message)
        self.fields["notes"].append(message)
        self.remarks.append(message)

    def text(self) -> str:
        return re.sub("\n\n+", "\n\n", "\n".join(self._lines)).strip("\n")

    def add_table(self, table: InputTable) -> None:
        """Tell how the file was read, and which columns were set aside."""
        for message in table.head.notes:
            self.note(message)
        if table.blank_rows:
            self.note(f"Skipped as blank: {rows_named(table.blank_rows)}.")
        # An empty column with no name is only a margin, or a delimiter at the end of each line.
        aside = {
            table.head.names[index]: reason
            for index, reason in table.columns.aside.items()
            if not (reason == "empty" and not table.head.headings[index])
        }
        self.fields |= {"features": table.features, "set_aside": aside}
        for reason, title in _ASIDE.items():
            if names := [name for name in aside if aside[name] == reason]:
                self.say(f"{title}: {listing(names)}.")
        if flagged := table.flagged_columns():
            self.note(
                f"The numbers in {listing(flagged)} have flags, units or labels after them. "
                "If they are measurements, give --strip-flags."
            )
        if stripped := table.stripped_columns():
            self.note(f"Ignored what follows the numbers in {listing(stripped)}.")
        levels = {table.head.names[index]: each for index, each in table.columns.levels.items()}
        self.fields["indicators"] = levels
        if levels:
            counts = [f"{name} ({len(each)} values)" for name, each in levels.items()]
            self.say(f"Entered as indicators, one for each value: {listing(counts)}.")

    def add_flagged(self, flagged: list[FlaggedRow]) -> None:
        """Name the rows that were left out as not data, and those that stand out but were kept."""
        self.fields["flagged_rows"] = [asdict(each) for each in flagged]
        for kind, left_out in dict.fromkeys((each.kind, each.left_out) for each in flagged):
            rows = [each for each in flagged if (each.kind, each.left_out) == (kind, left_out)]
            fate = "Left out" if left_out else "Kept"
            self.note(f"{fate} {rows_named(rows)}: {DESCRIPTIONS[kind]}.")

    def add_gaps(self, gathered: Gathered, fate: str = "Dropped") -> None:
        """Tell how many rows were dropped, and how many cells filled."""
        dropped, filled, gaps = gathered.n_dropped, gathered.n_filled, gathered.gaps()
        self.fields |= {"n_dropped": dropped, "n_imputed": filled, "gaps": gaps}
        if dropped:
            total = dropped + gathered.n_kept
            self.say(f"{fate} {plural(dropped, 'incomplete row')} of {total:,}.")
        if filled:
            self.say(f"Filled {plural(filled, 'missing value')} from a low-rank model.")
        if gaps:
            self.say(f"Missing values by column: {gathered.describe_gaps()}.")
