"""The spectrum of a table, fitted again without any rows that turn out not to be data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from .. import Spectrum, spectrum
from .gather import Gathered
from .options import Options
from .reading.cells import Numbers
from .reading.formats import open_reader
from .reading.table import Batch, InputTable
from .screening.codes import refuse_codes
from .screening.rows import DESCRIPTIONS, FlaggedRow, flag_rows
from .screening.sample import RowSample
from .wording import rows_named

_MOST_FITS = 8  # each finds one kind of row, or one level of subtotals
_NOT_ROWS = (
    "like one of correlations or covariances, and not rows of data. Say how many rows it was "
    "computed from, with --n-samples N."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Fit:
    table: InputTable
    gathered: Gathered
    values: Numbers | None  # the rows that were fitted, unless they were streamed
    spectrum: Spectrum
    flagged: list[FlaggedRow]
    sample: Batch  # the rows that were screened
    is_all_sampled: bool


def fit_table(options: Options, scratch: Path, *, whole: bool) -> Fit:
    """Read, fit and screen the table. `whole` asks for its rows, however many they are."""
    source = open_reader(options, scratch)
    left_out, everything = list[FlaggedRow](), False
    for attempt in range(_MOST_FITS):
        spans = [range(each.row, each.row + 1) for each in left_out]
        table = InputTable(source, replace(options, skip_rows=options.skip_rows + spans), None)
        _check_triangle(table, options)
        sample = RowSample(len(table.names), everything=everything)
        # The gaps of a published matrix are its other triangle.
        gathered = Gathered(table, "impute" if options.n_samples else options.missing or "drop")
        values = gathered.rows(scratch / f"rows{attempt}", sample, whole=whole)
        fitted = _spectrum_of(values, table, options)
        flagged = [] if options.n_samples else flag_rows(sample, fitted, table)
        odd = [each for each in flagged if each.kind != "outlier"]
        if not odd or options.odd_rows == "keep" or attempt == _MOST_FITS - 1:
            break
        if len(odd) > 1 and odd[0].kind == "sum" and sample.n_first < sample.n_rows:
            everything = True  # the subtotals go on below the sample
        else:
            left_out += [replace(each, left_out=True) for each in odd]
    left_out.sort(key=lambda each: each.row)
    if options.odd_rows == "stop" and any(each.kind != "total" for each in left_out):
        raise _refusal(left_out)
    if options.odd_rows != "keep":
        refuse_codes(sample.rows(), table.names)
    held = values if isinstance(values, np.ndarray) else None
    return Fit(
        table=table,
        gathered=gathered,
        values=held,
        spectrum=fitted,
        flagged=left_out + flagged,
        sample=sample.rows(),
        is_all_sampled=sample.n_first == sample.n_rows,
    )


def _refusal(rows: list[FlaggedRow]) -> ValueError:
    kinds = " or ".join(dict.fromkeys(DESCRIPTIONS[each.kind] for each in rows))
    worst, many = max(rows, key=lambda each: each.share), len(rows) > 1
    them, numbers = "them" if many else "it", ",".join(str(each.row) for each in rows)
    weight = f" Row {worst.row} alone holds {worst.share:.0%} of component {worst.component}."
    return ValueError(
        f"{rows_named(rows)} {'seem' if many else 'seems'} not to be data, but {kinds}."
        f"{weight if worst.share > 0.1 else ''} Leave {them} out with --odd-rows drop"
        f"{f' or --skip-rows {numbers}' if len(rows) <= 20 else ''}, or keep {them} with "
        "--odd-rows keep."
    )


def _spectrum_of(
    values: Numbers | Iterator[Numbers], table: InputTable, options: Options
) -> Spectrum:
    scale, device = not options.covariance, options.device
    if options.n_samples is not None:
        if not isinstance(values, np.ndarray) or len(values) != values.shape[1]:
            raise ValueError("--n-samples is for a square matrix of correlations or covariances.")
        matrix = np.where(np.isnan(values), values.T, values)
        return Spectrum.from_covariance(matrix, options.n_samples, scale=scale, device=device)
    if isinstance(values, Iterator):
        return spectrum((table.named(batch) for batch in values), scale=scale, device=device)
    _refuse_matrix(values)
    # Unless they are to be filled, rows with gaps were dropped as they were read.
    missing: Literal["impute", "error"] = "impute" if options.missing == "impute" else "error"
    return spectrum(table.named(values), scale=scale, missing=missing, device=device)


def _refuse_matrix(values: Numbers) -> None:
    """A matrix of correlations, taken for rows of data, gives plausible and wrong eigenvalues."""
    n, p = values.shape
    if n == p > 2 and (np.diagonal(values) > 0).all() and np.allclose(values, values.T):
        raise ValueError(f"the table is a symmetric matrix, {_NOT_ROWS}")


def _check_triangle(table: InputTable, options: Options) -> None:
    """A published matrix often lacks one triangle, and sometimes its diagonal."""
    head, columns = table.head, table.columns
    empty = [j for j, why in columns.aside.items() if why == "empty" and head.headings[j]]
    known = head.is_number[:, sorted(columns.numeric + empty)]
    n, p = known.shape
    if n < p or p < 3 or known[p:].any():
        return
    known, lower = known[:p], np.tri(p, dtype=bool)
    if options.n_samples and not np.diagonal(known).any():
        raise ValueError("the matrix has no diagonal. Fill it in: with 1, for correlations.")
    if not options.n_samples and any(np.array_equal(known, each) for each in (lower, lower.T)):
        raise ValueError(f"the table is one triangle of a matrix, {_NOT_ROWS}")
