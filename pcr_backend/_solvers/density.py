"""An estimate of a whole spectrum from one short Lanczos run, with no square matrix.

The leading eigenvalues converge. The other Ritz values, weighted by their part in the random first
block, are a quadrature rule for the density of the rest (stochastic Lanczos quadrature). That is
enough to judge a count by, and is never given out as eigenvalues.
"""

from dataclasses import replace

import numpy as np

from .._data.moments import measure
from .._data.rows import CentredRows
from .._data.scaling import Scaling
from .._data.table import Table
from . import krylov, lanczos, resolution
from .decomposition import Decomposition

_WIDTH = 16  # random vectors
_CONVERGED = 0.01  # a residual, over its eigenvalue
_LEAST_SIDE = 3000  # under which a square matrix takes a few seconds at most


def is_worthwhile(table: Table) -> bool:
    """Whether the table is sparse or wide, and so large that its square matrix is most of a fit."""
    if len(table.shape) > 2 or min(table.shape) < _LEAST_SIDE:
        return False
    return not table.storage.is_dense or table.shape[1] > table.shape[0]


def correlations(table: Table, k: int) -> Decomposition:
    """Estimate the correlations' eigenvalues, from a run that is long enough for about k of them.

    Only the first ``resolved`` have converged, and have vectors.
    """
    scaling, (n, p) = Scaling(measure(table, diagonal=True), True), table.shape
    rows = CentredRows(table, scaling, wide=p > n, dtype=table.storage.iteration_dtype())
    nodes, weights, residuals, vectors = lanczos.ritz_pairs(krylov.operator_of(rows), k, _WIDTH)
    nodes = np.maximum(nodes, 1e-6 * nodes[0])  # the rest is rounding
    known = int(
        np.cumprod(residuals[: len(nodes) // 2] < _CONVERGED * nodes[: len(nodes) // 2]).sum()
    )
    left = scaling.on_host.variances.sum() - nodes[:known].sum()
    rest = _quantiles(nodes[known:], weights[known:], rows.side - known, left)

    def basis(count: int) -> np.ndarray:
        return krylov.components(rows, nodes[:count], vectors(count))

    values = np.concat([nodes[:known], rest])
    eig = resolution.package(scaling, table, "iterative", values, basis, np.asarray(known))
    return replace(eig, solver="estimate", complete=False)


def _quantiles(nodes: np.ndarray, weights: np.ndarray, count: int, total: float) -> np.ndarray:
    """Return ``count`` values, largest first, spread as the weighted nodes and summing to total."""
    weights = weights / weights.sum()
    away = nodes - weights @ nodes
    # The trace is exact, so tilt the weights until their mean agrees with it.
    tilt = (total / count - weights @ nodes) / max(weights @ away**2, 1e-30)
    shares = weights * np.clip(1 + tilt * away, 0.5, 2)
    # Each node stands for at least itself.
    sizes = 1 + np.maximum(shares * count - 1, 0)
    sizes = 1 + (sizes - 1) * (count - len(nodes)) / (sizes.sum() - len(nodes))
    return np.interp(np.arange(count) + 0.5, np.cumsum(sizes) - sizes / 2, nodes)
