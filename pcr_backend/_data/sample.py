"""A seeded sample of rows, which is the same however the rows are cut into batches.

Each row has a random key from the seed and its place. The sample is the rows of the least keys.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from pcr_kernels import Array, host

from .lazy import LazyArray
from .table import Table

# The sample that calibrates a model's limits: rows enough to place a quantile to half a percent,
# and cells few enough that no fit notices the copy.
_REFERENCE_ROWS, _REFERENCE_CELLS = 1536, 1 << 20
_FEWEST_ROWS = 32  # a smaller part of the rows says less than normal theory does


class Rows(NamedTuple):
    """Copies of some rows. They stay on the rows' device until they are read."""

    keys: np.ndarray  # (m,)
    x: Array  # (..., m, p)
    weights: Array | None  # (..., m, 1)
    y: Array | None  # (m, targets)
    groups: np.ndarray | None = None  # (m,), if these are all the rows of a table that has groups

    @property
    def row_weights(self) -> np.ndarray:
        """Shape (..., m), for rows on the host: 1 each, if they were given none."""
        return np.ones(self.x.shape[:-1]) if self.weights is None else self.weights[..., 0]


@dataclass(frozen=True, eq=False)
class RowSample:
    """Every method leaves this sample as it is."""

    size: int
    seed: int
    seen: int = 0
    parts: tuple[Rows, ...] = ()
    bar: float = 1.0  # no row with a larger key can be chosen

    def plus(self, batch: Table, y: Array | None = None) -> "RowSample":
        n, start = batch.shape[-2], batch.first_row or self.seen
        places, keys = _least_keys(self.seed, self.size, start, n, self.bar)
        if not len(places):
            return replace(self, seen=self.seen + n)
        weights = None if batch.weights is None else batch.weights[..., None]
        beside = (
            None if each is None else batch.backend.take(each, places, -2, "float64")
            for each in (weights, y)
        )
        x = batch.rows(places).data
        x = np.asarray(x) if isinstance(x, LazyArray) else x
        added = RowSample(self.size, self.seed, n, (Rows(keys, x, *beside),))
        return self.join(added) if self.seen else added

    def grouped(self, groups: np.ndarray) -> "RowSample":
        """Give the rows of one table their groups, if the sample has them all."""
        whole = len(self.keys) == len(groups)
        return replace(self, parts=(self.parts[0]._replace(groups=groups),)) if whole else self

    def join(self, other: "RowSample") -> "RowSample":
        joined = replace(self, seen=self.seen + other.seen, parts=self.parts + other.parts)
        # Sorting out the rows after each batch would copy them all each time.
        if len(joined.keys) < 1.5 * self.size:
            return joined
        least = joined.gathered()
        return replace(joined, parts=(least,), bar=float(least.keys[-1]))

    @property
    def keys(self) -> np.ndarray:
        return np.concat([np.empty(0), *(part.keys for part in self.parts)])

    @property
    def rows(self) -> np.ndarray:
        """Shape (..., m, p), in random order."""
        return self.gathered().x

    def gathered(self, bar: float = 1.0) -> Rows:
        """Return the sample on the host, in random order, as far as the key ``bar``."""
        keys = self.keys
        order = np.argsort(keys, kind="stable")[: min(self.size, np.count_nonzero(keys <= bar))]

        def chosen(arrays: list[Any]) -> np.ndarray:
            return np.concat([host.to_numpy(each) for each in arrays], axis=-2)[..., order, :]

        x, weights, y = chosen([part.x for part in self.parts]), None, None
        if any(part.weights is not None for part in self.parts):
            ones = (np.ones((*part.x.shape[:-1], 1)) for part in self.parts)
            given = (part.weights for part in self.parts)
            weights = chosen([a if b is None else b for a, b in zip(ones, given, strict=True)])
        if self.parts[0].y is not None:
            y = chosen([part.y for part in self.parts])
        groups = self.parts[0].groups if len(self.parts) == 1 else None
        return Rows(keys[order], x, weights, y, None if groups is None else groups[order])

    def __getstate__(self) -> dict[str, Any]:
        """Travel between a cluster's workers on the host, whatever devices they have."""
        return {**vars(self), "parts": (self.gathered(),) if self.parts else ()}


def empty_reference(shape: tuple[int, ...], *, is_whole: bool = True) -> RowSample:
    """Start the sample that calibrates a model's limits, for a table or a first batch."""
    *stack, n, p = shape
    most = _REFERENCE_CELLS // prod(stack, start=p)
    # Very long rows get more room, where that is still a small part of the table.
    more = min(16 * most, n // 16 if is_whole else 256, 256)
    return RowSample(min(max(most, more), _REFERENCE_ROWS), seed=0)


def extended(reference: RowSample | None, batch: Table, y: Array | None = None) -> RowSample | None:
    """Add a batch to that sample. Rows on disk would be read twice, and very long ones not fit."""
    if reference is None or isinstance(batch.data, LazyArray):
        return None
    if reference.size < min(_FEWEST_ROWS, reference.seen + batch.shape[-2] + 1):
        return None
    return reference.plus(batch, y)


def joined(first: RowSample | None, second: RowSample | None) -> RowSample | None:
    """Return the sample of two sets of rows. One of only some of the rows would mislead."""
    return first and second and first.join(second)


@lru_cache(16)
def _least_keys(
    seed: int, size: int, start: int, n: int, bar: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return which of the n rows from ``start`` on may be chosen, in order, and their keys."""
    places, keys = _small_keys(seed, size, (max(start + n - 1, 0) // size).bit_length())
    cut = slice(*np.searchsorted(places, [start, start + n]))
    places, keys = places[cut], keys[cut]
    if len(keys) > size:
        bar = min(bar, np.partition(keys, size - 1)[size - 1])
    chosen, narrowest = keys <= bar, "int32" if n < 2**31 else "int64"  # a device is sent these
    return (places[chosen] - start).astype(narrowest), keys[chosen]


@lru_cache(64)
def _small_keys(seed: int, size: int, doublings: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the places, in order, and keys of all that could be chosen of the first rows.

    Those are ``size * 2 ** doublings``. Each doubling has about ``size`` keys that are small enough
    to count, so only its least are drawn, and the cost does not grow with the number of rows.
    """
    generator = np.random.default_rng([seed, doublings])
    if not doublings:
        return np.arange(size), generator.random(size)
    length = size << (doublings - 1)
    count = min(2 * size, length)
    # The gaps between the ordered values of an exponential sample are exponential (Rényi, 1953).
    gaps = generator.standard_exponential(count) / (length - np.arange(count))
    places = length + np.sort(generator.choice(length, count, replace=False))
    keys = generator.permutation(-np.expm1(-np.cumsum(gaps)))
    earlier_places, earlier_keys = _small_keys(seed, size, doublings - 1)
    return np.concat([earlier_places, places]), np.concat([earlier_keys, keys])
