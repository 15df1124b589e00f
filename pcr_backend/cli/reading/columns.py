"""Which columns are measurements, and why each of the others is set aside."""

from __future__ import annotations

import difflib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from ..options import Options
from ..wording import listing
from . import indicators
from .cells import Numbers
from .header import Head

_ID_NAME = re.compile(
    r"(?i:^(id|uid|uuid|idx|rowid|rownames?)$|[ _.-]id$|^id[ _.-])|[a-z](Id|ID)$"
    # What pandas and R call an index that was saved without a name, and read again.
    r"|(?i:^(unnamed: [\d.]+|__index_level_\d+__|\.\.\.1)$)"
)
# These may also name a measurement, so they mark an id only when no value repeats.
_LIKELY_ID_NAME = re.compile(
    r"(?i)^(#|no|nr|index|key|code|obs|observation|serial|s\.? ?no|"
    r"(row|case|record|sample|subject|patient|participant|respondent|customer|user|student|item)"
    r"[ _.-]?(id|no|nr|num|number|code|#)?)\.?$"
)
_DATE_NAME = re.compile(r"(?i)(^|[ _.-])(date|datetime|timestamp)($|[ _.-])|^day$")
_DATE = re.compile(r"\s*(\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}|\d{4}-\d\d$|\d\d?:\d\d)")
_MONTH_OR_DAY = re.compile(r"(18|19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?")
_PADDED = re.compile(r"0[0-9]{3,}")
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
    #: The text columns that enter as indicators, with their values once those are known.
    levels: dict[int, list[str]]

    @property
    def numeric(self) -> list[int]:
        """The features, then the target."""
        return self.features + ([] if self.target is None else [self.target])

    @property
    def textual(self) -> list[int]:
        """The columns whose text is needed."""
        return [*self.labels, *self.levels, *([] if self.groups is None else [self.groups])]

    def with_levels(self, levels: dict[int, list[str]]) -> ColumnRoles:
        aside = {index: why for index, why in self.aside.items() if index not in levels}
        return replace(self, levels=levels, aside=aside)


def choose_columns(
    head: Head, kinds: Mapping[int, str], options: Options, features: Sequence[str] | None
) -> ColumnRoles:
    """Give each column its part. `features` are the columns that a saved model needs."""
    names = head.names
    ids = select(names, options.id, "--id")
    target, groups = (
        None if name is None else find(names, name, flag)
        for name, flag in ((options.target, "--target"), (options.groups, "--groups"))
    )
    if target is not None and _is_words(head, target):
        example = head.cells[np.argmax(head.is_text[:, target]), target][:40]
        raise ValueError(
            f"--target {names[target]!r} holds text, and {example!r} is not a number. Regression "
            "predicts a measurement: pick another column, or code two classes as 0 and 1."
        )
    aside = {index: kind for index, kind in kinds.items() if kind != "number"}
    aside |= dict.fromkeys([*ids, *([] if groups is None else [groups])], "id")
    labels = ids or [index for index in sorted(aside) if aside[index] in _LABELS]
    taken = {*select(names, options.exclude, "--exclude"), *ids, target, groups}

    if features is not None:
        chosen, levels = _for_model(names, features)
    else:
        asked = select(names, options.columns, "--columns")
        free = [index for index in asked or range(len(names)) if index not in taken]
        words = [j for j in free if aside.get(j) == "text" and (not asked or _is_words(head, j))]
        levels = {index: [] for index in words if target is not None}
        chosen = [j for j in free if j not in levels and (asked or j not in aside)]
    by_choice = features is not None or bool(options.columns)
    reasons = {}
    for index in sorted(set(range(len(names))) - {*chosen, target}):
        reason = aside.get(index, "excluded")
        reasons[index] = (
            "excluded" if reason == "empty" and (by_choice or index in taken) else reason
        )
    labels = [index for index in labels if index in reasons]
    roles = ColumnRoles(chosen, target, groups, reasons, labels, levels)
    return roles if features is None else roles.with_levels(levels)


def _for_model(names: list[str], features: Sequence[str]) -> tuple[list[int], dict[int, list[str]]]:
    """Find a model's measurements, and the text columns behind the indicators that follow them."""
    places = {name: index for index, name in enumerate(names)}
    chosen, levels = [], dict[int, list[str]]()
    for feature in features:
        column, level = indicators.split_name(feature, places)
        index = places[column] if column in places else find(names, column, "the model")
        if level is not None:
            levels.setdefault(index, []).append(level)
        elif levels:
            raise ValueError(f"the model has {feature!r} after its indicators, which must be last.")
        else:
            chosen.append(index)
    return chosen, levels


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


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _is_words(head: Head, index: int) -> bool:
    return bool(head.is_text[:, index].sum() > head.is_number[:, index].sum())


def kinds_of(head: Head, declared: Mapping[int, str], *, look_for_ids: bool) -> dict[int, str]:
    """Call each column a number, text, a date, an id or empty. Mostly numbers is a number."""
    n_numbers, n_text = head.is_number.sum(axis=0), head.is_text.sum(axis=0)
    known = np.isfinite(head.values)
    whole = np.all(head.values == np.floor(head.values), axis=0, where=known) & known.any(axis=0)
    # Days since 1900, seconds since 1970 and 20260301 are all large.
    large = np.all(head.values > 10_000, axis=0, where=known)
    filled = np.flatnonzero(n_numbers + n_text).tolist()
    kinds = dict.fromkeys(range(len(head.names)), "empty") | dict.fromkeys(filled, "number")
    for index in filled:
        name = head.names[index]
        if n_text[index] > n_numbers[index] or (n_text[index] and _ID_NAME.search(name)):
            words = head.cells[head.is_text[:, index], index]
            kinds[index] = "date" if all(map(_DATE.match, words[:20])) else "text"
        elif large[index] and (_DATE_NAME.search(name) or _is_calendar(head, index)):
            kinds[index] = "date"
        elif look_for_ids and whole[index] and _is_id(head, index, filled[:2]):
            kinds[index] = "id"
    return kinds | {j: kind for j, kind in declared.items() if look_for_ids or kind != "id"}


def _is_calendar(head: Head, index: int) -> bool:
    """Tell whether all values, and five or more, are months such as 200001 or days of them."""
    values = np.unique(_sorted_values(head, index))
    return len(values) >= 5 and all(_MONTH_OR_DAY.fullmatch(f"{each:.15g}") for each in values)


def _is_id(head: Head, index: int, leading: list[int]) -> bool:
    """Judge a column of whole numbers. Being sorted or evenly spaced is not enough."""
    name = head.names[index]
    # Blank headings before named ones are how pandas and R write their index, of one level or more.
    if _ID_NAME.search(name) or index < head.n_index_columns:
        return True
    if _is_padded(head, index):
        return True
    # R renames its index X when it reads it, and then writes a new one before it.
    likely = _LIKELY_ID_NAME.match(name) or (head.is_margin(0) and (index, name) == (1, "X"))
    if index != leading[0] and not likely:
        return False
    values = _sorted_values(head, index)
    if np.any(np.diff(values) == 0):
        return False
    if likely or head.is_margin(index):
        return True
    # The first column counts the rows, unless it holds years, or ranks like its neighbour.
    start = values[0]
    return bool(
        len(values) >= 5
        and np.all(np.diff(values) == 1)
        and (start in (0, 1) or (start >= 100 and not 1500 <= start <= 2200))
        and not any(np.array_equal(values, _sorted_values(head, other)) for other in leading[1:])
    )


def _is_padded(head: Head, index: int) -> bool:
    """Tell whether zeros pad all values to one length, as in postal codes such as 02134."""
    cells = head.cells[head.is_number[:, index], index].tolist()
    return any(map(_PADDED.fullmatch, cells)) and len(set(map(len, cells))) == 1


def _sorted_values(head: Head, index: int) -> Numbers:
    column = head.values[:, index]
    return np.sort(column[np.isfinite(column)])
