"""The rank of a fill. A retention rule cannot settle it alone: every rank confirms itself."""

from dataclasses import replace
from math import ceil

import numpy as np

from pcr_kernels import Array

from ..._data.table import Table
from ..._noise.counting import following, leading_run
from ..._noise.laws import tail_means, tracy_widom_edge
from ..._solvers import strategy
from .fit import row_weights, settle, with_values

# A tenth of the cells is hidden at a time, in a sample of rows, until so many have had their turn.
_FOLDS, _ROWS, _HIDDEN_CELLS = 10, 4000, 10_000
_TOLERANCE, _ROUNDS = 3e-3, 20  # a rough fill tells two ranks apart


def validated_rank(table: Table, start: int, most: int) -> int:
    """Search from ``start`` for the rank that best predicts known cells while they are hidden.

    ``table`` is `standardised`. Components that are real, but too weak to show in that test, are
    then added.
    """
    trial = _Trial(table)
    most = max(min(most, trial.table.shape[0] - 2), 0)
    k = min(start, most)
    step, visited = max(k // 2, 1), {k}
    # Steps double while they pay, and halve until they are small beside the rank.
    while step > k // 8:
        up, down = min(k + step, most), max(k - step, 0)
        if up not in visited and trial.pays(k, up):
            k, step = up, min(2 * step, up)
        elif down not in visited and not trial.pays(down, k):
            k = down
        else:
            step //= 2
        visited.add(k)
    more = min(k + _weak_components(trial.table, k), most)
    return k if more == k or trial.pays(more, k) else more


class _Trial:
    """A sample of the rows, in which known cells are hidden and then filled."""

    def __init__(self, table: Table) -> None:
        backend, xp, (n, p) = table.backend, table.backend.xp, table.shape
        varies = xp.any(table.data != 0, axis=0)
        known = backend.to_numpy(~xp.isnan(table.data) & varies)
        # Each column's first value stays, so that it has one.
        rng, anchors = np.random.default_rng(0), known.argmax(axis=0)
        rows = np.union1d(rng.permutation(n)[: max(_ROWS, 10 * p)], anchors)
        folds = np.where(known[rows], rng.integers(_FOLDS, size=(len(rows), p)), -1)
        folds[np.searchsorted(rows, anchors), np.arange(p)] = -1
        used = range(min(ceil(_FOLDS * _HIDDEN_CELLS / folds.size), _FOLDS))
        self.table = table.rows(rows)
        self._masks = [backend.put(folds == fold, "bool", backend.data_device) for fold in used]
        self._fills: dict[int, list[Array]] = {}
        self._errors: dict[int, Array] = {}

    def pays(self, old: int, new: int) -> bool:
        """Whether the new rank lowers the error by 0.5%, and by two standard errors."""
        xp, weights = self.table.backend.xp, row_weights(self.table)
        shares, gains = weights / xp.sum(weights), self.errors(old) - self.errors(new)
        gain = shares @ gains
        doubt = 2 * xp.linalg.vector_norm(shares * (gains - gain))
        return bool(gain > xp.maximum(doubt, 0.005 * (shares @ self.errors(old)) + 1e-5))

    def errors(self, k: int) -> Array:
        """Each row's mean squared error in its hidden cells."""
        if k in self._errors:
            return self._errors[k]
        table, backend, xp = self.table, self.table.backend, self.table.backend.xp
        nearest = min(self._fills, key=lambda other: abs(other - k), default=None)
        starts = [None] * len(self._masks) if nearest is None else self._fills[nearest]
        total, self._fills[k] = backend.full(table.shape[:1], 0), []
        for hidden, start in zip(self._masks, starts, strict=True):
            gappy = replace(table, data=xp.where(hidden, xp.nan, table.data))
            values = settle(gappy, k, _TOLERANCE, _ROUNDS, start).values
            self._fills[k].append(values)
            misses = xp.where(hidden, with_values(gappy, values).data - table.data, 0.0)
            total += backend.put(xp.vecdot(misses, misses))
        self._errors[k] = total * (_FOLDS / len(self._masks) / table.shape[1])
        return self._errors[k]


def _weak_components(table: Table, k: int) -> int:
    """Count the components that a fill of rank k leaves out, and so weakens, though they are real.

    Left out, a component keeps only the known cells' share of its strength over the noise, and a
    rule may then miss it. This counts those that pass the Tracy-Widom test and were as strong as
    the noise before that loss, with each column's noise made equal.
    """
    backend, xp = table.backend, table.backend.xp
    values = settle(table, k, _TOLERANCE, _ROUNDS).values
    filled = with_values(table, values)
    fit = strategy.complete(strategy.routes(filled, True))
    assert fit.scaling is not None
    if k >= int(fit.rank) - 2:
        return 0
    # A column's residual variance, over the share of its noise that the components leave to it.
    squares = backend.put(fit.vectors(max(k, 1)))[:k, :] ** 2
    residual, left = 1 - fit.values[:k] @ squares, 1 - xp.sum(squares, axis=0)
    noise = xp.clip(residual, min=1e-6) / xp.clip(left, min=1e-6)
    evened = fit.scaling.reweighted(backend.to_numpy(noise**-0.5))
    even = strategy.complete(strategy.routes_for(evened, filled))
    known_share = max(1 - values.shape[0] / table.shape[0] / (int(fit.p) - k), 0)
    # In a wide table, the noise of p columns is packed into n - 1 eigenvalues.
    means, packing = tail_means(even), min(float((even.dof) / even.p), 1)
    strong = even.values > (1 + known_share) * packing * following(even, means)
    real = even.values > tracy_widom_edge(even, 0.001) * means
    return max(int(leading_run(even, (strong & real) | (even.positions <= k))) - k, 0)
