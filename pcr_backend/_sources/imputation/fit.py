"""Regularised iterative PCA (Josse and Husson): refit to the table as last filled, and refill."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pcr_kernels import Array, Stage

from ..._data.scaling import Scaling
from ..._data.table import EPS64, Table
from ..._solvers import strategy
from .model import Imputer

_STEPS = 2  # of conjugate gradients in one round: the model will have moved by the next


@dataclass(frozen=True, eq=False)
class Fill:
    imputer: Imputer
    values: Array  # one for each gap, in row-major order
    change: float  # their root mean square change in the last round


def row_weights(table: Table) -> Array:
    return table.backend.full(table.shape[:-1], 1) if table.weights is None else table.weights


def standardised(table: Table, scaling: Scaling) -> Table:
    """Copy the rows that have weight, as z-scores. A constant column becomes 0, gaps and all."""
    backend, xp = table.backend, table.backend.xp
    if table.weights is not None:
        table = table.rows(backend.to_numpy(table.weights > 0).nonzero()[0])
    dtype = "float64" if backend.has_float64 else table.output.dtype
    data = (backend.put(table.data) - scaling.mean) / scaling.deviation
    data = backend.put(xp.where(scaling.varies, data, 0.0), dtype)
    output = replace(table.output, dtype=dtype)
    return replace(table, data=data, output=output, eps=max(table.eps, EPS64))


def with_values(table: Table, values: Array) -> Table:
    """Return a copy of a `standardised` table, with these values in its gaps."""
    backend, data = table.backend, table.backend.copy(table.data)
    data[backend.xp.isnan(data)] = backend.put(values, table.output.dtype)
    return replace(table, data=data)


def settle(table: Table, k: int, tolerance: float, rounds: int, start: Array | None = None) -> Fill:
    """Refit and fill a `standardised` table by turns, from the gaps' values ``start``, or 0."""
    backend, xp, put = table.backend, table.backend.xp, table.backend.put
    gaps, weights = xp.isnan(table.data), row_weights(table)
    n_gaps = int(xp.count_nonzero(gaps))
    per_row = float(xp.sum(weights @ put(gaps)) / xp.sum(weights))

    def refit(values: Array) -> Fill:
        filled = with_values(table, values)
        imputer = Imputer.of(next(strategy.enough(strategy.routes(filled, True), k)), k, per_row)
        improved = put(imputer.improve(table, filled.data, _STEPS).data[gaps])
        change = float(xp.linalg.vector_norm(improved - values)) / max(n_gaps, 1) ** 0.5
        return Fill(imputer, improved, change)

    fills = _extrapolated(xp, refit, backend.full((n_gaps,), 0) if start is None else start)
    with Stage("Imputing", unit="round") as stage:
        numbered = enumerate(stage.each(fills), 1)
        return next(fill for done, fill in numbered if fill.change <= tolerance or done >= rounds)


def _extrapolated(xp: Any, refit: Callable[[Array], Fill], values: Array) -> Iterator[Fill]:
    """Yield each round's fill, with a leap before every third (Varadhan and Roland's SQUAREM).

    Steps that shrink at one rate end at values + 2 a step + a² bend, where a = |step| / |bend|.
    """
    longest = 4.0
    while True:
        yield (first := refit(values))
        yield (second := refit(first.values))
        step, bend = first.values - values, second.values - 2 * first.values + values
        stride, curvature = (float(xp.linalg.vector_norm(each)) for each in (step, bend))
        leap = longest if stride >= longest * curvature else max(stride / curvature, 1)
        longest *= 2 if leap == longest else 1
        yield (landed := refit(values + 2 * leap * step + leap * leap * bend))
        values = landed.values
