"""What a run has to tell, gathered both as text and as the fields of --json."""

from __future__ import annotations

from typing import Any

from .columns import listing
from .gather import Gathered
from .options import in_command_terms
from .table import InputTable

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
        self._lines: list[str] = []

    def say(self, *lines: str) -> None:
        """Add lines whose facts are in the fields already."""
        self._lines += lines

    def note(self, message: str) -> None:
        """Add a remark to the text and to the field ``notes``, unless it was made already."""
        message = in_command_terms(message)
        if message in self.fields["notes"]:
            return
        if message not in " ".join("\n".join(self._lines).split()):
            self.say(message)
        self.fields["notes"].append(message)

    def text(self) -> str:
        return "\n".join(self._lines).strip("\n")

    def add_table(self, table: InputTable) -> None:
        """Tell how the file was read, and which columns were set aside."""
        for message in table.head.notes:
            self.note(message)
        for row in table.totals:
            self.note(f"Left out row {row}, the total of the rows above it.")
        # An empty column with no name is only a margin, or a delimiter at the end of each line.
        aside = {
            table.head.names[index]: reason
            for index, reason in table.columns.aside.items()
            if not (reason == "empty" and table.head.unnamed[index])
        }
        self.fields |= {"features": table.features, "set_aside": aside}
        for reason, title in _ASIDE.items():
            if names := [name for name in aside if aside[name] == reason]:
                self.say(f"{title}: {listing(names)}.")

    def add_gaps(self, gathered: Gathered, fate: str = "Dropped") -> None:
        """Tell how many rows were dropped, and how many cells filled."""
        dropped, filled, gaps = gathered.n_dropped, gathered.n_filled, gathered.gaps()
        self.fields |= {"n_dropped": dropped, "n_imputed": filled, "gaps": gaps}
        if dropped:
            total = dropped + gathered.n_kept
            self.say(f"{fate} {plural(dropped, 'incomplete row')} of {total:,}.")
        if filled:
            self.say(f"Filled {plural(filled, 'gap')} from a low-rank model.")
        if gaps:
            self.say(f"Gaps by column: {gathered.describe_gaps()}.")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
