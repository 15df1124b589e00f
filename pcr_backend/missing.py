"""Tables with gaps: leave out the incomplete rows, or fill the gaps from a low-rank model.

The fill is regularised iterative PCA (Josse and Husson). Each gap gets its expected value, given
the rest of its row, under the probabilistic PCA model of the table as it was last filled. That
model is of the correlation matrix, whichever matrix is analysed afterwards: in a model of the
covariances, the columns in small units are lost in the noise of the others.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from pcr_kernels import Array

from . import solvers
from .choice import Choice, check_count
from .decomposition import Decomposition
from .moments import Moments
from .rules import DEFAULT, resolve
from .table import Table

MISSING = ("error", "drop", "impute")
#: The fill has settled when its root mean square change, in standard deviations, is this small.
_SETTLED = {"float32": 1e-4, "float64": 1e-7}
_ROUNDS = 500
# The rank of the fill is chosen by hiding a tenth of the cells at a time, in a sample of rows.
_FOLDS, _TRIAL_ROWS, _TRIAL_CELLS = 10, 4000, 30_000


def check_missing(missing: Any) -> None:
    if missing not in MISSING:
        raise ValueError(f"missing={missing!r} is unknown. Use 'error', 'drop' or 'impute'.")


@dataclass(frozen=True, eq=False)
class Imputer:
    """The model that fills gaps, in float64."""

    mean: Array  # (p,)
    deviation: Array  # (p,)
    vectors: Array  # (k, p)
    penalty: Array  # (k,): each component's noise over its signal

    @classmethod
    def of(cls, found: Decomposition, k: int) -> "Imputer":
        xp, columns = found.xp, found.columns
        assert columns is not None
        # With no direction left over, any values at all would fit.
        k = max(min(k, int(found.p) - 1, int(found.n) - 2, int(found.rank)), 0)
        noise = found.remaining[k] / max(int(found.p) - k, 1)
        signal = xp.maximum(found.values[:k] - noise, 1e-12 * found.values[:k])
        vectors = found.backend.put(found.vectors(max(k, 1)))[:k, :]
        return cls(columns.mean, columns.deviation, vectors, xp.clip(noise / signal, min=1e-12))

    def fill(self, table: Table) -> Table:
        """Return the table with each gap filled. The table's own array is left as it is."""
        xp, put = table.backend.xp, table.backend.put
        mean, deviation, vectors = put(self.mean), put(self.deviation), put(self.vectors)
        data = xp.reshape(put(table.data, table.home.dtype), (-1, table.shape[-1]))
        parts = []
        for cut in replace(table, data=data).blocks():
            block = put(data[cut, :])
            gaps = xp.isnan(block)
            rows = xp.where(gaps, 0.0, block - mean) / deviation
            scores = _ridge(xp, rows, xp.astype(~gaps, xp.float64), vectors, put(self.penalty))
            block = xp.where(gaps, scores @ vectors * deviation + mean, block)
            parts.append(put(block, table.home.dtype))
        return replace(table, data=xp.reshape(xp.concat(parts), table.shape))


def for_fit(table: Table, missing: str, choice: Choice) -> tuple[Table, Imputer | None]:
    """Return a table with no gaps, and under "impute" the model that fills those of new rows.

    An integer ``choice`` is the rank of the fill. For any other, it is cross-validated.
    """
    check_missing(missing)
    if missing == "error":
        return table, None
    with table.backend.guard():
        if missing == "drop":
            return _dropped(table), None
        return _impute(table, choice if isinstance(choice, int) else None)


def imputer_from_moments(moments: Moments, rank: int | None) -> Imputer:
    """Return the model that fills the gaps of new rows, for a fit whose own rows are gone."""
    if not moments.full:
        raise ValueError(
            "This fit kept neither its rows nor a p x p matrix, so it cannot start to fill gaps. "
            "Fit again with missing='impute'."
        )
    with moments.backend.guard():
        correlation = solvers.complete(solvers.routes(moments, True))
        if rank is None:
            rank = int(resolve(DEFAULT).decide(correlation).count)
        return Imputer.of(correlation, rank)


def apply(
    function: Callable[[Table], Array], table: Table, missing: str, imputer: Imputer | None
) -> Array:
    """Map rows that may have gaps. Under "drop", such rows keep their place and give NaN."""
    check_missing(missing)
    if missing == "error":
        return function(table)
    with table.backend.guard():
        incomplete = incomplete_rows(table)
        if not incomplete.any():
            return function(table)
        zeroed = _zeroed(table)
        if imputer is not None:
            _check_fillable(table)
            return function(imputer.fill(table))
        home = table.home.backend
        return home.xp.where(
            table.home.give(incomplete[..., None], "bool"), np.nan, function(zeroed)
        )


def incomplete_rows(table: Table) -> np.ndarray:
    """Tell, on the host, which rows have a gap: shape (..., n)."""
    backend, xp = table.backend, table.backend.xp
    incomplete = np.zeros(table.shape[:-1], dtype=bool)
    if backend.implicit:
        incomplete[backend.rows_with(table.data, np.isnan)] = True
        return incomplete
    for cut in table.blocks():
        block = backend.put(table.data[..., cut, :], table.home.dtype)
        incomplete[..., cut] = backend.to_numpy(xp.any(xp.isnan(block), axis=-1))
    return incomplete


def _dropped(table: Table) -> Table:
    """Leave rows out. The problems of a stack must stay equally long, so there they weigh 0."""
    incomplete = incomplete_rows(table)
    if not incomplete.any():
        return table
    table = _zeroed(table)
    if incomplete.ndim == 1:
        return table.rows(np.flatnonzero(~incomplete))
    return replace(table, weights=table.backend.put(~incomplete) * _weights(table))


def _zeroed(table: Table) -> Table:
    """Put 0 in the gaps, and refuse infinity, which is not a gap, while rows have their numbers."""
    backend, xp = table.backend, table.backend.xp
    if backend.implicit:
        data = backend.without_nan(table.data)
    else:
        data = backend.put(table.data, table.home.dtype)
        data = xp.where(xp.isnan(data), 0.0, data)
    table = replace(table, data=data)
    table.check_finite()
    return table


def _check_fillable(table: Table) -> None:
    if table.backend.implicit:
        raise ValueError(
            "missing='impute' cannot fill sparse input, whose absent cells are zeros and not "
            "gaps. Use missing='drop', or pass a dense array."
        )


def _impute(table: Table, k: int | None) -> tuple[Table, Imputer]:
    if len(table.shape) > 2:
        raise ValueError("missing='impute' takes one table, not a stack. Use missing='drop'.")
    has_gaps = incomplete_rows(table).any()
    found = solvers.complete(solvers.routes(_mean_filled(table) if has_gaps else table, True))
    if k is None:
        k = int(resolve(DEFAULT).decide(found).count)
        k = _validated_rank(table, found, k) if has_gaps else k
    else:
        check_count(k, found)
    if not has_gaps:
        return table, Imputer.of(found, k)
    filled, imputer, change = _settle(table, k, _SETTLED[table.home.dtype], _ROUNDS)
    if change > _SETTLED[table.home.dtype]:
        warnings.warn(
            f"After {_ROUNDS} rounds, the fill of rank {k} still moves by {change:.0e} standard "
            "deviations a round. The table may have too many gaps for so many components.",
            stacklevel=2,
        )
    return filled, imputer


def _mean_filled(table: Table) -> Table:
    _check_fillable(table)
    backend, xp, zeroed = table.backend, table.backend.xp, _zeroed(table)
    gaps = xp.isnan(backend.put(table.data, table.home.dtype))
    weights = _weights(table)
    counts = weights @ backend.put(~gaps)
    for column in np.flatnonzero(backend.to_numpy(counts == 0))[:1]:
        raise ValueError(f"X has no value at all in {table.home.column(column)}. Drop it first.")
    mean = backend.put(weights @ backend.put(zeroed.data) / counts, table.home.dtype)
    return replace(table, data=xp.where(gaps, mean, zeroed.data))


def _weights(table: Table) -> Array:
    return table.backend.full(table.shape[:-1], 1) if table.weights is None else table.weights


def _settle(table: Table, k: int, tolerance: float, rounds: int) -> tuple[Table, Imputer, float]:
    """Refit and fill by turns. Also return how far the fill moved in the last round."""
    backend, xp = table.backend, table.backend.xp
    n_gaps = int(xp.count_nonzero(xp.isnan(backend.put(table.data, table.home.dtype))))
    filled = _mean_filled(table)
    for _ in range(rounds):
        found = next(each for each in solvers.routes(filled, True) if each.supports(k))
        imputer = Imputer.of(found, k)
        before, filled = filled, imputer.fill(table)
        moved = backend.put(filled.data - before.data) / imputer.deviation
        change = float(xp.linalg.vector_norm(moved)) / max(n_gaps, 1) ** 0.5
        if change <= tolerance:
            break
    return filled, imputer, change


def _validated_rank(table: Table, found: Decomposition, start: int) -> int:
    """Search from ``start`` for the rank that best predicts known cells while they are hidden.

    A retention rule cannot settle this on the filled table, where every rank confirms itself.
    """
    backend, xp, put = table.backend, table.backend.xp, table.backend.put
    assert found.columns is not None
    deviation, (n, p) = found.columns.deviation, table.shape
    known = backend.to_numpy(~xp.isnan(put(table.data, table.home.dtype)))
    if table.weights is not None:
        known = known & backend.to_numpy(table.weights > 0)[:, None]
    # Some thousands of rows tell the rank. Each column's first value stays, so that it has one.
    rng, anchors = np.random.default_rng(0), known.argmax(axis=0)
    rows = np.union1d(rng.permutation(n)[: max(_TRIAL_ROWS, 10 * p)], anchors)
    folds = np.where(known[rows], rng.integers(_FOLDS, size=(len(rows), p)), -1)
    folds[np.searchsorted(rows, anchors), np.arange(p)] = -1
    trial = table.rows(rows)
    weights = _weights(trial)
    masks = [
        put(folds == fold, "bool", backend.data_device)
        for fold in range(min(-(-_TRIAL_CELLS // folds.size), _FOLDS))
    ]

    @cache
    def errors(k: int) -> float:
        """The mean squared error of the hidden cells, in the columns' variances."""
        total = backend.full((len(rows),), 0)
        for hidden in masks:
            filled = _settle(
                replace(trial, data=xp.where(hidden, xp.nan, trial.data)), k, 1e-3, 40
            )[0]
            misses = put(xp.where(hidden, filled.data - trial.data, 0.0)) / deviation
            total += xp.sum(misses * misses, axis=1) * (_FOLDS / len(masks) / p)
        return float(weights @ total / xp.sum(weights))

    def pays(fewer: int, more: int) -> bool:
        return errors(more) < 0.998 * errors(fewer) - 1e-5

    most = max(min(int(found.p) - 1, len(rows) - 2), 0)
    k = min(start, most)
    step, tried = max(k // 4, 1), {k}
    while step:
        if k - step >= 0 and k - step not in tried and not pays(k - step, k):
            k -= step
        elif k + step <= most and k + step not in tried and pays(k, k + step):
            k += step
        else:
            step //= 2
        tried.add(k)
    return k


def _ridge(xp: Any, rows: Array, known: Array, vectors: Array, penalty: Array) -> Array:
    """Regress each row's known cells on the components, by conjugate gradients on all at once.

    Every row has its own k x k system. Forming them would cost k times as much as one step.
    """

    def dot(a: Array, b: Array) -> Array:
        return xp.sum(a * b, axis=-1, keepdims=True)

    diagonal = known @ (vectors * vectors).mT + penalty
    residual = rows @ vectors.mT
    scores, direction = xp.zeros_like(residual), residual / diagonal
    size = dot(residual, direction)
    enough = 1e-22 * size
    for _ in range(2 * vectors.shape[0] + 10):
        going = size > enough
        if not xp.any(going):
            break
        image = (direction @ vectors * known) @ vectors.mT + direction * penalty
        step = xp.where(going, size, 0.0) / xp.where(going, dot(direction, image), 1.0)
        scores, residual = scores + step * direction, residual - step * image
        before, size = size, dot(residual, residual / diagonal)
        direction = residual / diagonal + direction * (size / xp.where(going, before, xp.inf))
    return scores
