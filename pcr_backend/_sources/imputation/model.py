"""The model that fills gaps: a probabilistic PCA of the correlation matrix.

It is of the correlation matrix whichever matrix is analysed afterwards: in a model of the
covariances, the columns in small units are lost in the noise of the others.
"""

from dataclasses import dataclass, replace
from math import exp, log
from typing import Any

import numpy as np

from pcr_kernels import Array

from ..._data.table import EPS64, Table
from ..._solvers.decomposition import Decomposition


@dataclass(frozen=True, eq=False)
class Imputer:
    """The model that fills gaps, in float64."""

    mean: Array  # (p,)
    deviation: Array  # (p,)
    vectors: Array  # (k, p)
    penalty: Array  # (k,): each component's noise over its signal

    @classmethod
    def of(cls, correlation: Decomposition, k: int, gaps_per_row: float = 0) -> "Imputer":
        """Return the model of rank ``k``, of a table whose gaps, if any, have been filled."""
        backend, xp, scaling = correlation.backend, correlation.xp, correlation.scaling
        assert scaling is not None
        dof, p = float(correlation.dof), int(correlation.p)
        # With no direction left over, any values at all would fit.
        k = max(min(k, p - 1, int(dof) - 1, int(correlation.rank)), 0)
        # The mean of the remaining eigenvalues: in a wide table, fewer than p hold all the noise.
        noise = float(correlation.remaining[k]) / max(min(p, dof) - k, 1)
        signal = xp.maximum(correlation.values[:k] - noise, 1e-12 * correlation.values[:k])
        if gaps_per_row and k:
            n_filled = float(correlation.n) * gaps_per_row
            noise = _noise_of_known_cells(noise, backend.to_numpy(signal), dof, p, n_filled)
        vectors = backend.put(correlation.vectors(max(k, 1)))[:k, :]
        return cls(scaling.mean, scaling.deviation, vectors, xp.clip(noise / signal, min=1e-12))

    def fill(self, table: Table) -> Table:
        """Give each gap its expected value, given the rest of its row, in a new table."""
        return self.improve(table, None, 2 * self.vectors.shape[0] + 10)

    def improve(self, table: Table, guess: Array | None, steps: int) -> Table:
        """Take some steps toward `fill`, from ``guess``: the same rows, filled less well."""
        xp, put = table.backend.xp, table.backend.put
        mean, deviation = put(self.mean), put(self.deviation)
        vectors, penalty = put(self.vectors), put(self.penalty)
        data = xp.reshape(put(table.data, table.output.dtype), (-1, table.shape[-1]))
        parts = []
        for cut in replace(table, data=data).blocks():
            block = put(data[cut, :])
            gaps = xp.isnan(block)
            rows = (xp.where(gaps, mean, block) if guess is None else put(guess[cut, :])) - mean
            known = xp.astype(~gaps, xp.float64)
            scores = _ridge(xp, rows / deviation, known, vectors, penalty, steps)
            block = xp.where(gaps, scores @ vectors * deviation + mean, block)
            parts.append(put(block, table.output.dtype))
        data = xp.reshape(xp.concat(parts), table.shape)
        return replace(table, data=data, eps=max(table.eps, EPS64))


def _noise_of_known_cells(
    seen: float, signal: np.ndarray, dof: float, p: int, n_filled: float
) -> float:
    """Return the noise variance, given the one ``seen`` in a table whose filled cells have none.

    Left as it is seen, the noise would shrink with each refit until the model interpolated the
    known cells. A model with d effective components leaves (dof - d)(p - d) degrees of freedom,
    and each gap takes one of them: solve noise * (1 - gaps / degrees) = seen.
    """
    from scipy.optimize import brentq

    def excess(logarithm: float) -> float:
        noise = exp(logarithm)
        d = np.sum(signal / (signal + noise))
        return 1 - n_filled / ((dof - d) * (p - d)) - seen / noise

    # The noise of a standardised column cannot exceed its variance, nor an eigenvalue p.
    least, most = log(max(seen, 1e-30)), log(p)
    if excess(most) <= 0:
        return p
    return seen if excess(least) >= 0 else exp(brentq(excess, least, most))


def _ridge(xp: Any, rows: Array, known: Array, vectors: Array, penalty: Array, steps: int) -> Array:
    """Regress each row's known cells on the components, by conjugate gradients on all at once.

    Every row has its own k x k system. Forming them would cost k times as much as one step. The
    scores start as those of the whole row, with whatever stands in its gaps.
    """

    def dot(a: Array, b: Array) -> Array:
        return xp.vecdot(a, b)[:, None]

    diagonal = known @ (vectors * vectors).mT + penalty
    scores = rows @ vectors.mT / (1 + penalty)
    residual = ((rows - scores @ vectors) * known) @ vectors.mT - scores * penalty
    direction = residual / diagonal
    size = dot(residual, direction)
    enough = 1e-22 * dot(scores, scores * diagonal)
    for _ in range(steps):
        going = size > enough
        if not xp.any(going):
            break
        image = (direction @ vectors * known) @ vectors.mT + direction * penalty
        step = xp.where(going, size, 0.0) / xp.where(going, dot(direction, image), 1.0)
        scores, residual = scores + step * direction, residual - step * image
        scaled = residual / diagonal
        before, size = size, dot(residual, scaled)
        direction = scaled + direction * (size / xp.where(going, before, xp.inf))
    return scores
