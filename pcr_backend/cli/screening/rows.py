"""The rows that stand out in a fit, and which of them are not data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product, takewhile
from typing import Literal

import numpy as np
from scipy.special import betaincinv

from ... import Spectrum
from ..reading.cells import Mask, Numbers
from ..reading.table import InputTable
from . import evidence
from .sample import RowSample

Kind = Literal["total", "sum", "mean", "summary", "heading", "outlier"]
DESCRIPTIONS: dict[Kind, str] = {
    "total": "the total of the rows above it",
    "sum": "the sum of other rows",
    "mean": "the mean of the other rows",
    "summary": "the mean and other statistics of the rows above",
    "heading": "years, codes or other numbers unlike the rest",
    "outlier": "far from the other rows",
}
_MOST_COMPONENTS = 50
_MOST_NAMED = 20
_FEWEST_ROWS = 4
_MOST_STATISTICS = 8
_EDGE = 3  # rows at the top and at the bottom


@dataclass(frozen=True, kw_only=True)
class FlaggedRow:
    """A row that the report names. Its figures are those of the fit that included it."""

    row: int  # its number in the file, from 1
    label: str  # its ids and text, if it has any
    kind: Kind
    component: int  # the one of which it holds the most, from 1
    share: float  # of that component's variance
    left_out: bool = False

    def __str__(self) -> str:
        return f"{self.row} ({self.label[:30]})" if self.label else str(self.row)


def flag_rows(sample: RowSample, fitted: Spectrum, table: InputTable) -> list[FlaggedRow]:
    """Return the rows that are not data, or if there are none the outliers, farthest first."""
    batch, n = sample.rows(), int(fitted.n_samples)
    k = min(int(fitted.rank or 0), max(n // 4, 1), _MOST_COMPONENTS)
    if n < _FEWEST_ROWS or not k:
        return []
    scores = fitted.scores(table.named(batch.values), k, missing=table.gap_policy)
    shares = np.nan_to_num(np.square(scores / np.sqrt(fitted.eigenvalues[:k] * (n - 1.0))))
    # A row's shares add up to its leverage, which in normal data has a beta distribution.
    leverage = shares.sum(axis=1)
    limit, far = betaincinv(k / 2, (n - k - 1) / 2, [0.95, 1 - 0.001 / n]) * (n - 1) / n
    ranked = np.argsort(-leverage)[:_MOST_NAMED]

    measured = [*range(len(table.columns.features)), *([] if table.target is None else [-1])]
    values, sums = batch.values[:, measured].astype(float, copy=False), sample.sums[measured]
    # Many subtotals own the first component together, while none of them stands out.
    larger = (leverage > np.median(leverage)) | (shares[:, 0] > np.median(shares[:, 0]))
    suspects = {place: leverage[place] > far for place in ranked if leverage[place] > limit}
    kinds = (
        _subtotals(values[: sample.n_first], [leverage > far, larger])
        or _total(values, sums, ranked[:3])
        or (_summary(values) if sample.n_first == sample.n_rows else {})
        or _headings(values, suspects)
    )
    last = np.flatnonzero(~np.isnan(scores[:, 0]))[-1:]
    if not kinds and len(last) and _is_mean(values, last[0], sums, sample.n_rows):
        kinds = {last[0]: "mean"}
    kinds = kinds or {place: "outlier" for place, is_far in suspects.items() if is_far}
    labels = table.text(batch, table.columns.labels[:2])
    return [
        FlaggedRow(
            row=int(batch.rows[place]),
            label=" ".join(" ".join(labels[place]).split()),
            kind=kind,
            component=int(np.argmax(shares[place])) + 1,
            share=float(np.max(shares[place])),
        )
        for place, kind in kinds.items()
    ]


def _subtotals(values: Numbers, suspects: list[Mask]) -> dict[int, Kind]:
    """Find subtotals below or above their rows, starting from each set of suspects in turn."""
    places = np.arange(len(values))
    for marks, order in product(suspects, (places, places[::-1])):
        if found := evidence.subtotals(values[order], np.flatnonzero(marks[order]).tolist()):
            # The subtotal of a small group is no suspect, but it goes with the others.
            found = max(found, evidence.subtotals(values[order], range(len(values))), key=len)
            return dict.fromkeys(order[found].tolist(), "sum")
    return {}


def _total(values: Numbers, sums: Numbers, suspects: Iterable[int]) -> dict[int, Kind]:
    """Find the total of all other rows. Only an exact one at the bottom is beyond doubt."""
    for place in suspects:
        row = values[place]
        if evidence.adds_up(row, sums - row):
            return {place: "total" if np.isnan(values[place + 1 :]).all() else "sum"}
        # Published totals often include rows that were too small to print.
        if len(values) >= 20 and evidence.adds_up(row, sums - row, 0.03):
            return {place: "sum"}
    return {}


def _summary(values: Numbers) -> dict[int, Kind]:
    """Find several last rows that sum up the table: its mean, and other statistics."""
    values = evidence.narrowed(values)
    known = np.flatnonzero(~np.isnan(values).all(axis=1))
    values = values[known]
    for n_rows in range(min(_MOST_STATISTICS, len(known) - _FEWEST_ROWS), 1, -1):
        rows, others = values[-n_rows:], values[:-n_rows]
        means = np.nansum(others, axis=0) / np.maximum(np.isfinite(others).sum(axis=0), 1)
        ranges = np.fmax.reduce(others) - np.fmin.reduce(others)
        has_mean = any(evidence.is_mean(row, means, ranges) for row in rows)
        if has_mean and evidence.are_statistics(rows, others):
            return dict.fromkeys(known[-n_rows:].tolist(), "summary")
    return {}


def _headings(values: Numbers, suspects: dict[int, bool]) -> dict[int, Kind]:
    """Find rows of years or codes. `suspects` says of each whether it is far out."""
    known = np.flatnonzero(~np.isnan(values).all(axis=1))
    top, bottom = (
        list(takewhile(suspects.__contains__, end[:_EDGE])) for end in (known, known[::-1])
    )
    found: dict[int, Kind] = {}
    for place, is_far in suspects.items():
        edge = top if place in top else bottom if place in bottom else []
        if edge or not np.any(values[place] % 1 > 0):
            # A row that is repeated, or stands beside another such row, would hide behind it.
            like = [each for each in suspects if np.array_equal(values[each], values[place], True)]
            others = np.delete(values, like + edge, axis=0)
            if len(others) >= _FEWEST_ROWS and evidence.is_heading(
                values[place], others, at_edge=bool(edge), is_far=is_far or len(like) > 1
            ):
                found[place] = "heading"
    return found


def _is_mean(values: Numbers, place: int, sums: Numbers, n_rows: int) -> bool:
    counts = n_rows - np.isnan(values).sum(axis=0)
    spreads = np.fmax.reduce(values) - np.fmin.reduce(values)
    return evidence.is_mean(values[place], sums / np.maximum(counts, 1), spreads)
