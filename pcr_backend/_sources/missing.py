"""Tables with gaps: leave out the incomplete rows, or fill the gaps from a low-rank model."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pcr_kernels import Array

from .._data.moments import Moments
from .._data.table import EPS64, Table
from .._noise.shared import shared_directions
from .._solvers import strategy
from .imputation.fit import row_weights, settle, standardised
from .imputation.model import Imputer
from .imputation.rank import validated_rank

MISSING = ("error", "drop", "impute")
#: The fill has settled when its root mean square change, in standard deviations, is this small.
_SETTLED = {"float32": 1e-4, "float64": 1e-7}
_ROUNDS = 500
_STILL_MOVING = 1e-4  # a smaller change than this in the last round is worth no warning


def check_missing(missing: Any) -> None:
    if missing not in MISSING:
        raise ValueError(f"missing={missing!r} is unknown. Use 'error', 'drop' or 'impute'.")


def for_fit(table: Table, missing: str, rank: int | None) -> tuple[Table, Imputer | None]:
    """Return a table with no gaps, and under "impute" the model that fills those of new rows.

    ``rank`` is that of the fill. If it is None, it is cross-validated.
    """
    check_missing(missing)
    if missing == "error":
        return table, None
    with table.backend.guard():
        if missing == "drop":
            return _dropped(table), None
        return _impute(table, rank)


def imputer_from_moments(moments: Moments, rank: int | None) -> Imputer:
    """Return the model that fills the gaps of new rows, for a fit whose own rows are gone."""
    if not moments.full:
        raise ValueError(
            "This fit kept neither its rows nor a p x p matrix, so it cannot start to impute. "
            "Fit again with missing='impute'."
        )
    with moments.backend.guard():
        correlation = strategy.complete(strategy.routes(moments.centred, True))
        if rank is None:
            rank = int(shared_directions(correlation).count)
        return Imputer.of(correlation, rank)


def apply(
    function: Callable[[Table], Array], table: Table, missing: str, imputer: Imputer | None
) -> Array:
    """Map rows that may have gaps. Under "drop", such rows keep their place and give NaN."""
    check_missing(missing)
    if missing == "error":
        return function(table)
    with table.backend.guard():
        incomplete = table.incomplete_rows()
        if not incomplete.any():
            return function(table)
        if imputer is not None:
            table.check_bounded()
            _check_fillable(table)
            return function(imputer.fill(table))
        output, zeroed = table.output.backend, _zeroed(table)
        return output.xp.where(
            table.output.array(incomplete[..., None], "bool"), np.nan, function(zeroed)
        )


def _dropped(table: Table) -> Table:
    """Leave rows out. The problems of a stack must stay equally long, so there they weigh 0."""
    incomplete = table.incomplete_rows()
    if not incomplete.any():
        return table
    if incomplete.ndim == 1:
        table.check_bounded()
        complete = np.flatnonzero(~incomplete)
        return replace(table.rows(complete), places=complete)
    table = _zeroed(table)
    return replace(table, weights=table.backend.put(~incomplete) * row_weights(table))


def _zeroed(table: Table) -> Table:
    """Put 0 in the gaps, and refuse infinity, which is not a gap, while rows have their numbers."""
    table.check_bounded()
    return replace(table, data=table.storage.without_nan())


def _check_fillable(table: Table) -> None:
    if not table.storage.is_dense:
        raise ValueError(
            "missing='impute' cannot fill sparse input, whose absent cells are zeros and not "
            "missing values. Use missing='drop', or pass a dense array."
        )


def _impute(table: Table, k: int | None) -> tuple[Table, Imputer]:
    if len(table.shape) > 2:
        raise ValueError("missing='impute' takes one table, not a stack. Use missing='drop'.")
    has_gaps = table.incomplete_rows().any()
    if has_gaps:
        table.check_bounded()
        table.check_float64_suffices("X", "missing='impute'")
    first = strategy.complete(strategy.routes(_mean_filled(table) if has_gaps else table, True))
    if k is not None:
        first.check_count(k)
    rank = int(shared_directions(first).count) if k is None else k
    if not has_gaps:
        return table, Imputer.of(first, rank)
    scaling = first.scaling
    assert scaling is not None
    standard, tolerance = standardised(table, scaling), _SETTLED[table.output.dtype]
    if k is None:
        rank = validated_rank(standard, rank, int(first.p) - 1)
    fill = settle(standard, rank, tolerance, _ROUNDS)
    if fill.change > _STILL_MOVING:
        warnings.warn(
            f"After {_ROUNDS} rounds, the fill of rank {rank} still moves by {fill.change:.0e} "
            "standard deviations a round. The table may be too incomplete for so many components.",
            stacklevel=2,
        )
    imputer = replace(
        fill.imputer,
        mean=scaling.mean + fill.imputer.mean * scaling.deviation,
        deviation=fill.imputer.deviation * scaling.deviation,
    )
    return imputer.fill(table), imputer


def _mean_filled(table: Table) -> Table:
    _check_fillable(table)
    backend, xp, zeroed = table.backend, table.backend.xp, table.storage.without_nan()
    gaps = xp.isnan(backend.put(table.data, table.output.dtype))
    weights = row_weights(table)
    counts = weights @ backend.put(~gaps)
    for column in np.flatnonzero(backend.to_numpy(counts == 0))[:1]:
        raise ValueError(f"X has no value at all in {table.output.column(column)}. Drop it first.")
    mean = backend.put(weights @ backend.put(zeroed) / counts, table.output.dtype)
    data = xp.where(gaps, mean, backend.put(zeroed, table.output.dtype))
    return replace(table, data=data, eps=max(table.eps, EPS64))
