"""Measure how many nearest neighbours the leading scores keep, and find the count that suffices."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import log, prod

import numpy as np

from pcr_kernels import Array, host, spans

from .._solvers.decomposition import Decomposition

_PARTS = 8


@dataclass(frozen=True, eq=False)
class Search:
    """An exact search, with a vector in each column. The first ``n`` are the ones searched."""

    eig: Decomposition
    metric: str
    n_neighbors: int
    n: int
    population: int  # the rows that those n are a random sample of
    queries: slice  # of the columns
    #: (..., columns): equal for equal vectors, and 0 for zeros. A query that is one of the searched
    #: stands for an unseen one, so neither it nor its copies can be found.
    labels: Array
    original: Array  # (..., p, columns)
    scores: Array  # (..., rank, columns)

    def recall(self, counts: np.ndarray) -> np.ndarray:
        """Return each problem's mean share of the true neighbours that so many scores find.

        Recall falls about linearly with the logarithm of the number of rows. So where these are a
        sample, it is also measured within parts of them, and extrapolated to all the rows.
        """
        xp, widest = self.eig.xp, int(counts.max())
        scores = self.scores[..., :widest, :]
        if counts.min() < widest:
            scores = scores * self.eig.backend.put(np.arange(widest) < counts[..., None])[..., None]

        def share(near: Array, right: Array) -> Array:
            hits, marked = (xp.count_nonzero(each, axis=-1) for each in (near & right, near))
            return xp.mean(xp.astype(hits, xp.float64) / xp.astype(marked, xp.float64), axis=-1)

        blocks = zip(self._nearest(scores), self._true, strict=True)
        shares = [xp.stack(list(map(share, near, right))) for near, right in blocks]
        # A query of zeros has no direction, so every row ties for it.
        asked = (host.put(self.labels[..., self.queries]) != 0) | (self.metric == "euclidean")
        found = np.sum(host.put(xp.concat(shares, axis=-1)) * asked, axis=-1)
        whole, *in_parts = found / np.maximum(asked.sum(axis=-1), 1)
        if not in_parts:
            return whole
        further = log(self.population / self.n) / log(self._cuts[-1])
        return np.clip(whole + (whole - in_parts[0]) * further, 0, 1)

    @cached_property
    def _cuts(self) -> tuple[int, ...]:
        """Into how many parts the rows are cut for each search."""
        parts = min(_PARTS, self.n // (4 * self.n_neighbors))
        return (1, parts) if self.population > self.n and parts > 1 else (1,)

    @cached_property
    def _true(self) -> list[list[Array]]:
        return list(self._nearest(self.original))

    def _nearest(self, vectors: Array) -> Iterator[list[Array]]:
        """Mark the neighbours of the queries, a block at a time."""
        backend, xp, n = self.eig.backend, self.eig.xp, self.n
        largest = xp.max(xp.abs(vectors), axis=(-2, -1), keepdims=True)
        vectors = vectors / xp.where(largest > 0, largest, 1.0)  # so that squares stay in range
        squares = backend.column_squares(vectors)
        if self.metric == "cosine":
            vectors /= xp.sqrt(xp.where(squares > 0, squares, 1.0))[..., None, :]
            squares = xp.ones_like(squares)
        first, last = self.queries.start, self.queries.stop
        for block in spans(last - first, (1 << 21) // (prod(vectors.shape[:-2]) * n)):
            cut = slice(first + block.start, first + block.stop)
            distances, own = (-2 * vectors[..., cut].mT) @ vectors[..., :n], squares[..., cut, None]
            if self.metric != "inner_product":
                distances += own
                distances += squares[..., None, :n]
            if first < n:
                copies = self.labels[..., None, :n] == self.labels[..., cut, None]
                distances = xp.where(copies, xp.inf, distances)
            yield [self._marked(distances, own, parts) for parts in self._cuts]

    def _marked(self, distances: Array, own: Array, parts: int) -> Array:
        """Mark the least distances within each part: shape (..., queries, parts, rows)."""
        xp, length = self.eig.xp, self.n // parts
        distances = xp.reshape(distances[..., : parts * length], (*own.shape[:-1], parts, length))
        farthest = xp.sort(distances, axis=-1, stable=False)[..., self.n_neighbors - 1]
        # These distances are rounded relative to the rows' lengths, not to their own size.
        slack = self.eig.tie[..., None] * xp.abs(farthest)
        return distances <= (farthest + slack + 1e-13 * own)[..., None]


def fewest_reaching(
    measure: Callable[[np.ndarray], np.ndarray], level: np.ndarray, rank: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the least count (...) whose measure reaches ``level``, or else the best one found.

    Also return the measure for each count from 1, interpolated between those that were tried.
    """
    counts = np.arange(max(int(rank.max()), 1) + 1)
    curve = np.where(counts == 0, 0.0, np.full((*rank.shape, 1), np.nan))
    while True:
        tried, reached = ~np.isnan(curve), curve >= level
        found = reached.any(axis=-1)
        best = np.where(found, reached.argmax(axis=-1), np.nanargmax(curve, axis=-1))
        top = np.max(counts * tried, axis=-1)
        low = np.max(counts * (tried & (counts < best[..., None])), axis=-1)
        high = np.min(np.where(tried & (counts > best[..., None]), counts, top[..., None]), axis=-1)
        # Double until one suffices, and then bisect. If none does, close in on the peak.
        other = np.where(found | (best - low >= high - best), low, high)
        doubling = ~found & (top < rank)
        searching = doubling | (np.abs(other - best) > np.where(found, 1, 1 + best // 16))
        if not searching.any():
            break
        new = np.where(doubling, np.minimum(2 * top + 1, rank), (best + other) // 2)
        new = np.where(searching, new, np.maximum(best, 1))
        np.put_along_axis(curve, new[..., None], measure(new)[..., None], axis=-1)

    def joined(own: np.ndarray) -> np.ndarray:
        return np.interp(counts[1:], counts[~np.isnan(own)], own[~np.isnan(own)])

    return np.minimum(np.maximum(best, 1), rank), np.apply_along_axis(joined, -1, curve)
