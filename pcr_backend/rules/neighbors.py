"""A rule for search: keep the components that preserve nearest neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log2, prod

import numpy as np

from pcr_kernels import Array, spans

from .._data.rows import CentredRows
from .._noise.verdict import NotApplicableError, Verdict, rows_of
from .._solvers.decomposition import Decomposition
from .base import Rule, check_share, check_whole


@dataclass(frozen=True)
class Neighbors(Rule):
    """Keep the fewest components that preserve a share of each row's nearest neighbours.

    The rule is this library's own. Distances are Euclidean, between the analysed rows and between
    their unwhitened scores. Recall rises with the count, which is located by doubling and then
    bisection; ``observed`` is interpolated between the counts that were tried. A row that ties
    with the last neighbour is a neighbour, and a recall that ties with ``recall`` reaches it. The
    count is 0 only where nothing varies.

    Parameters
    ----------
    recall : float
        The mean share of the true neighbours to be recovered.
    n_neighbors : int
    n_queries : int
        How many rows are sampled to have their neighbours looked up.
    max_rows : int
        How many rows are sampled to be searched. Among more rows, recall is lower.
    random_state : int, numpy.random.Generator or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pcr.rules.Neighbors(recall=0.8)(load_wine().data, scale=True).n_components
    8
    """

    recall: float = 0.9
    n_neighbors: int = 10
    n_queries: int = 500
    max_rows: int = 20_000
    random_state: int | np.random.Generator | None = 0
    name = "neighbors"
    needs_rows = True

    def __post_init__(self) -> None:
        check_share("recall", self.recall)
        check_whole("n_neighbors", self.n_neighbors)
        check_whole("n_queries", self.n_queries)
        check_whole("max_rows", self.max_rows, self.n_neighbors + 2)

    def cost(self, eig: Decomposition, /) -> float:
        rows, m = min(rows_of(eig)[0].shape[-2], self.max_rows), eig.values.shape[-1]
        return rows * (min(rows, self.n_queries) * (m + 1000) * log2(2 * m) + eig.n_features * m)

    def decide(self, eig: Decomposition, /) -> Verdict:
        backend, xp, (table, scaling) = eig.backend, eig.xp, rows_of(eig)
        n, size = table.shape[-2], max(int(xp.max(eig.rank)), 1)
        if n < self.n_neighbors + 2:
            raise NotApplicableError(f"it needs at least {self.n_neighbors + 2} rows")
        generator = np.random.default_rng(self.random_state)
        sample = table.rows(generator.choice(n, min(n, self.max_rows), replace=False))
        scores = CentredRows(sample, scaling, wide=False).across(eig.vectors(size))
        scores = xp.where(eig.within_rank[..., :size, None], backend.put(scores), 0.0)
        true, k = list(self._nearest(eig, scores)), eig.positions[:size]
        # `low` components fall short and `high` suffice. The curve joins the points tried.
        high = xp.astype(eig.rank, xp.float64)[..., None]
        low, at_low, at_high = xp.zeros_like(high), xp.zeros_like(high), xp.ones_like(high)
        curve = xp.clip(k / xp.clip(high, min=1.0), max=1.0)
        while xp.any(searching := high - low > 1):
            middle = xp.minimum(xp.floor((low + high) / 2), 2 * low + 1)
            widest = int(xp.max(middle))
            kept = xp.where((k[:widest] <= middle)[..., None], scores[..., :widest, :], 0.0)
            recall = self._recall(eig, kept, true)
            rising = at_low + (recall - at_low) * (k - low) / (middle - low)
            beyond = recall + (at_high - recall) * (k - middle) / (high - middle)
            curve = xp.where((low < k) & (k < high), xp.where(k < middle, rising, beyond), curve)
            short = eig.exceeds(xp.full_like(recall, self.recall), recall)
            up, down = searching & short, searching & ~short
            low, at_low = xp.where(up, middle, low), xp.where(up, recall, at_low)
            high, at_high = xp.where(down, middle, high), xp.where(down, recall, at_high)
        return Verdict(
            count=xp.astype(high[..., 0], eig.rank.dtype),
            observed=curve,
            threshold=backend.full((1,), self.recall),
            measure="recall",
            reason=f"the fewest that keep {100 * self.recall:g}% of each row's "
            f"{self.n_neighbors} neighbours",
        )

    def _nearest(self, eig: Decomposition, scores: Array) -> Iterator[Array]:
        """Mark the neighbours of the queries, a block at a time. ``scores`` is (..., k, rows)."""
        xp, (*batch, _, n) = eig.xp, scores.shape
        squares, rows = eig.backend.column_squares(scores), eig.backend.arange(0, n)
        for cut in spans(min(n, self.n_queries), (1 << 20) // (prod(batch) * n)):
            own = squares[..., cut, None]
            distances = own + squares[..., None, :] - 2 * (scores[..., cut].mT @ scores)
            distances = xp.where(rows == rows[cut, None], xp.inf, distances)
            last = xp.sort(distances, axis=-1, stable=False)[..., self.n_neighbors - 1]
            # These distances are rounded relative to the rows' lengths, not to their own size.
            slack = eig.tie * xp.abs(last) + 1e-13 * own[..., 0]
            yield distances <= (last + slack)[..., None]

    def _recall(self, eig: Decomposition, scores: Array, true: list[Array]) -> Array:
        xp = eig.xp
        shares = [
            xp.sum(xp.astype(near & right, xp.float64), axis=-1)
            / xp.astype(xp.count_nonzero(near, axis=-1), xp.float64)
            for near, right in zip(self._nearest(eig, scores), true, strict=True)
        ]
        return xp.mean(xp.concat(shares, axis=-1), axis=-1, keepdims=True)
