"""The rows that stand out in a fit, and which of them are not data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import betaincinv

from ... import Spectrum
from ..reading.cells import Numbers
from ..reading.table import InputTable
from . import evidence
from .sample import RowSample

Kind = Literal["total", "sum", "mean", "heading", "outlier"]
DESCRIPTIONS: dict[Kind, str] = {
    "total": "the total of the rows above it",
    "sum": "the sum of other rows",
    "mean": "the mean of the other rows",
    "heading": "years, codes or other numbers unlike the rest",
    "outlier": "far from the other rows",
}
_MOST_COMPONENTS = 50
_MOST_NAMED = 20
_FEWEST_ROWS = 4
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
    values, sums = batch.values[:, measured].astype(np.float64), sample.sums[measured]
    # Many subtotals own the first component together, while none of them stands out.
    large = np.flatnonzero((leverage > limit) | (shares[:, 0] > np.median(shares[:, 0])))
    kinds = _sums(values, sums, large, ranked[:3], sample) or _headings(
        values, [place for place in ranked if leverage[place] > limit]
    )
    last = np.flatnonzero(~np.isnan(scores[:, 0]))[-1:]
    if not kinds and len(last) and _is_mean(values, last[0], sums, sample.n_rows):
        kinds = {last[0]: "mean"}
    kinds = kinds or {place: "outlier" for place in ranked if leverage[place] > far}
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


def _sums(
    values: Numbers, sums: Numbers, large: np.ndarray, farthest: np.ndarray, sample: RowSample
) -> dict[int, Kind]:
    """Find subtotals below or above their rows, or else one total of all the others."""
    first, n = values[: sample.n_first], sample.n_first
    suspects = large[large < n]
    below = evidence.subtotals(first, suspects.tolist())
    above = evidence.subtotals(first[::-1], (n - 1 - suspects[::-1]).tolist())
    if below or above:
        return dict.fromkeys(below or [n - 1 - place for place in above], "sum")
    for place in farthest:
        if evidence.adds_up(values[place], sums - values[place]):
            return {place: "total" if np.isnan(values[place + 1 :]).all() else "sum"}
    return {}


def _headings(values: Numbers, suspects: list[int]) -> dict[int, Kind]:
    """Judge each suspect against the rows that are none, since two such rows hide each other."""
    known = np.flatnonzero(~np.isnan(values).all(axis=1))
    edges = {*known[:_EDGE], *known[-_EDGE:]}
    found: dict[int, Kind] = {}
    for place in suspects:
        whole = not np.any(values[place] % 1 > 0)
        if whole or place in edges:
            like = [each for each in suspects if np.array_equal(values[each], values[place], True)]
            others = np.delete(values, [*like, *(edges.intersection(suspects))], axis=0)
            if len(others) >= _FEWEST_ROWS and evidence.is_heading(
                values[place], others, at_edge=place in edges
            ):
                found[place] = "heading"
    return found


def _is_mean(values: Numbers, place: int, sums: Numbers, n_rows: int) -> bool:
    counts = n_rows - np.isnan(values).sum(axis=0)
    deviations = np.ma.masked_invalid(values).std(axis=0).filled(0)
    return evidence.is_mean(values[place], sums / np.maximum(counts, 1), deviations)
