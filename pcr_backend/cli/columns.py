"""Which columns are measurements, and why each of the others is set aside."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from .cells import Numbers
from .header import Head
from .options import Options

_ID_NAME = re.compile(
    r"(?i:^(id|uid|uuid|idx|rowid|rownames?|unnamed: \d+|__index_level_\d+__)$|[ _.-]id$|^id[ _.-])"
    r"|[a-z](Id|ID)$"
)
# These may also name a measurement, so they mark an id only when no value repeats.
_LIKELY_ID_NAME = re.compile(
    r"(?i)^(#|no|nr|index|key|code|obs|observation|serial|s\.? ?no|"
    r"(row|case|record|sample|subject|patient|participant|respondent|customer|user|student|item)"
    r"[ _.-]?(id|no|nr|num|number|code|#)?)\.?$"
)
_DATE_NAME = re.compile(r"(?i)(^|[ _.-])(date|datetime|timestamp)($|[ _.-])")
_DATE = re.compile(r"\s*(\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}|\d{4}-\d\d$|\d\d?:\d\d)")
_LABELS = ("id", "text", "date")


@dataclass(frozen=True)
class ColumnRoles:
    """The part each column plays, by its position in the file."""

    features: list[int]
    target: int | None
    groups: int | None
    #: Why each other column is not analysed: id, text, date, empty or excluded.
    aside: dict[int, str]
    #: The columns that name the rows in the scores.
    labels: list[int]

    @property
    def numeric(self) -> list[int]:
        """The features, then the target."""
        return self.features + ([] if self.target is None else [self.target])


def choose_columns(head: Head, options: Options, features: Sequence[str] | None) -> ColumnRoles:
    """Give each column its part. `features` are the columns that a saved model needs."""
    names = head.names
    ids = select(names, options.id, "--id")
    target, groups = (
        None if name is None else find(names, name, flag)
        for name, flag in ((options.target, "--target"), (options.groups, "--groups"))
    )
    aside = _not_measurements(head, look_for_ids=not options.no_id) | dict.fromkeys(ids, "id")
    if groups is not None:
        aside[groups] = "id"
    labels = ids or [index for index in sorted(aside) if aside[index] in _LABELS]

    if features is not None:
        places = {name: index for index, name in enumerate(names)}
        chosen = [places[n] if n in places else find(names, n, "the model") for n in features]
    elif options.columns:
        chosen = select(names, options.columns, "--columns")
    else:
        chosen = [index for index in range(len(names)) if index not in aside]
    taken = {*select(names, options.exclude, "--exclude"), *ids, target, groups}
    chosen = [index for index in chosen if features is not None or index not in taken]
    if not chosen:
        raise ValueError(
            f"no column of numbers is left among {listing(names)}. If the columns or numbers "
            "were split wrongly, give --delimiter or --decimal."
        )
    by_choice = features is not None or bool(options.columns)
    reasons = {}
    for index in sorted(set(range(len(names))) - {*chosen, target}):
        reason = aside.get(index, "excluded")
        reasons[index] = (
            "excluded" if reason == "empty" and (by_choice or index in taken) else reason
        )
    return ColumnRoles(
        chosen, target, groups, reasons, [index for index in labels if index in reasons]
    )


def find(names: Sequence[str], wanted: str, who: str) -> int:
    """Return the position of a column, forgiving letter case and spaces for underscores."""
    if wanted in names:
        return names.index(wanted)
    matches = [index for index, name in enumerate(names) if _plain(name) == _plain(wanted)]
    if len(matches) == 1:
        return matches[0]
    close = difflib.get_close_matches(wanted, names, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"It has {listing(names)}."
    raise ValueError(f"{who} needs a column {wanted!r}, which the table lacks. {hint}")


def select(names: Sequence[str], lists: Sequence[str], who: str) -> list[int]:
    """Resolve comma-separated names, FIRST:LAST ranges and patterns such as nm*."""
    chosen: list[int] = []
    for text in lists:
        for item in [text] if text in names else [item.strip() for item in text.split(",")]:
            if item not in names and item.count(":") == 1:
                first, last = sorted(find(names, end, who) for end in item.split(":"))
                chosen += range(first, last + 1)
            elif item not in names and "*" in item and any(fnmatchcase(n, item) for n in names):
                chosen += [index for index, name in enumerate(names) if fnmatchcase(name, item)]
            else:
                chosen.append(find(names, item, who))
    return list(dict.fromkeys(chosen))


def listing(names: Sequence[str], limit: int = 8) -> str:
    """Join names, the first few only when there are many."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _not_measurements(head: Head, *, look_for_ids: bool) -> dict[int, str]:
    """Sort out text, dates, ids and empty columns. A mostly numeric column is a measurement."""
    n_numbers, n_text = head.is_number.sum(axis=0), head.is_text.sum(axis=0)
    known = np.isfinite(head.values)
    whole = np.all(head.values == np.floor(head.values), axis=0, where=known) & known.any(axis=0)
    # Days since 1900, seconds since 1970 and 20260301 are all large.
    large = np.all(head.values > 10_000, axis=0, where=known)
    filled = np.flatnonzero(n_numbers + n_text).tolist()
    aside = dict.fromkeys(sorted(set(range(len(head.names))).difference(filled)), "empty")
    for index in filled:
        name = head.names[index]
        if n_text[index] > n_numbers[index] or (n_text[index] and _ID_NAME.search(name)):
            words = head.cells[head.is_text[:, index], index]
            aside[index] = "date" if all(map(_DATE.match, words[:20])) else "text"
        elif large[index] and _DATE_NAME.search(name):
            aside[index] = "date"
        elif look_for_ids and whole[index] and _is_id(head, index, filled[:2]):
            aside[index] = "id"
    return aside


def _is_id(head: Head, index: int, leading: list[int]) -> bool:
    """Judge a column of whole numbers. Being sorted or evenly spaced is not enough."""
    name = head.names[index]
    if _ID_NAME.search(name):
        return True
    if index != leading[0] and not _LIKELY_ID_NAME.match(name):
        return False
    values = _sorted_values(head, index)
    if np.any(np.diff(values) == 0):
        return False
    # A blank heading among named ones is how pandas and R write their index.
    if _LIKELY_ID_NAME.match(name) or (head.unnamed[index] and not head.unnamed.all()):
        return True
    # The first column counts the rows, unless it holds years, or ranks like its neighbour.
    start = values[0]
    return bool(
        len(values) >= 5
        and np.all(np.diff(values) == 1)
        and (start in (0, 1) or (start >= 100 and not 1500 <= start <= 2200))
        and not any(np.array_equal(values, _sorted_values(head, other)) for other in leading[1:])
    )


def _sorted_values(head: Head, index: int) -> Numbers:
    column = head.values[:, index]
    return np.sort(column[np.isfinite(column)])
