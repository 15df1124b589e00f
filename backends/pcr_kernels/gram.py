"""The centred Gram product, a block of rows at a time, for any backend.

Each block is shifted to near its own mean, multiplied in the working dtype, and corrected in
float64. In float32 the shift is a sampled median, not the mean: a float32 sum of K equal terms
is biased by up to K * 1.5e-8, and the median turns the commonest value of a one-hot or ReLU
column into exact zeros. Columns in which another value is common too are marked as ``precise``.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import islice
from math import ceil
from operator import add
from typing import Any, Protocol, TypeAlias

import numpy as np

from .blocks import Array, even_count, spans, tiles
from .progress import Stage

#: A mark for each column, or one for them all.
Columns: TypeAlias = np.ndarray | bool


class Primitives(Protocol):
    """What this module needs of a `standard.Backend`."""

    xp: Any
    on_gpu: bool
    is_host: bool
    planned_blocks: int
    sample_rows: int

    def put(self, x: Array, dtype: str = ...) -> Array: ...
    def take(self, x: Array, indices: np.ndarray, axis: int, dtype: str) -> Array: ...
    def to_numpy(self, x: Array) -> np.ndarray: ...
    def copy(self, x: Array) -> Array: ...
    def full(self, shape: tuple[int, ...], value: float) -> Array: ...
    def block_rows(self, width: int, dtype: str) -> int: ...
    def product_rows(self, width: int, dtype: str) -> int: ...
    def share(self, work: Any, items: Sequence[Any], *, side: int = ...) -> list[Any]: ...
    def outruns_float64(self, x: Array, shift: Array) -> bool: ...
    def shifted(self, x: Array, shift: Array, dtype: str) -> Array: ...
    def column_sums(self, block: Array) -> Array: ...
    def column_squares(self, block: Array) -> Array: ...
    def plus_outer(self, matrix: Array, left: Array, right: Array) -> Array: ...
    def sums_and_products(
        self, x: Array, shift: Array, roots: Array | None, dtype: str, precise: Columns
    ) -> tuple[Array, Array]: ...
    def centred_gram(
        self, x: Array, weights: Array | None, dtype: str, *, diagonal: bool = ...
    ) -> tuple[Array, Array, Array]: ...


LEAST_FLOAT32_VARIANCE = 1e-28  # below it, squares that matter may underflow
FLOAT32_ROWS = 3072  # the fewest in a block of float32 products
MOST_MOVED = 1 / 16  # of the columns. If more need a shift, it is quicker to shift them all.


def centred_gram(
    backend: Primitives, x: Array, weights: Array | None, dtype: str, diagonal: bool
) -> tuple[Array, Array, Array]:
    """See `Backend.centred_gram`."""
    *batch, n, p = x.shape
    rows = backend.block_rows(p, dtype) if diagonal else backend.product_rows(p, dtype)
    if not batch and diagonal and rows < min(n, 256):
        return _by_columns(backend, x, weights, dtype)
    if batch and rows < n * np.prod(batch):
        return _by_problems(backend, x, weights, dtype, diagonal, rows // n)
    # A block's exact mean costs little while the block is in a CPU's cache. A GPU would read it
    # twice more, so there a sample chooses the shift.
    sampled = dtype == "float32" or (backend.on_gpu and n > 8 * backend.sample_rows)
    if n <= rows and (diagonal or weights is not None or not sampled):
        return _one_block(backend, x, weights, dtype, diagonal)
    return _by_rows(backend, x, weights, dtype, diagonal, rows)


def _one_block(
    backend: Primitives, x: Array, weights: Array | None, dtype: str, diagonal: bool
) -> tuple[Array, Array, Array]:
    count = x.shape[-2] if weights is None else _nonzero(backend, weights)
    x, shift = _with_mean(backend, x, weights, dtype)
    sums, products = _products(backend, x, shift, weights, dtype, diagonal, dtype == "float32")
    return _centred(backend, shift, sums, products, count)


def _centred(
    backend: Primitives, shift: Array, sums: Array, products: Array, count: Array
) -> tuple[Array, Array, Array]:
    """Move the products about one shift to the mean: subtract ``sums sums' / count``."""
    offset = sums / count
    if products.ndim == sums.ndim:
        return backend.put(shift[..., 0, :]), offset, products - sums * offset
    return backend.put(shift[..., 0, :]), offset, backend.plus_outer(products, sums, -offset)


def _by_columns(
    backend: Primitives, x: Array, weights: Array | None, dtype: str
) -> tuple[Array, Array, Array]:
    def work(strips: Iterable[slice]) -> list[tuple[Array, Array, Array]]:
        return [
            backend.centred_gram(x[:, cut], weights, dtype, diagonal=True)
            for cut in stage.each(strips)
        ]

    strips = spans(x.shape[1], backend.block_rows(256, dtype))
    with Stage("Measuring", len(strips)) as stage:
        parts = [part for share in backend.share(work, strips) for part in share]
    origin, offset, squares = (backend.xp.concat(each) for each in zip(*parts, strict=True))
    return origin, offset, squares


def _by_problems(
    backend: Primitives, x: Array, weights: Array | None, dtype: str, diagonal: bool, most: int
) -> tuple[Array, Array, Array]:
    *batch, _, p = x.shape
    origin, offset = backend.full((*batch, p), 0), backend.full((*batch, p), 0)
    scatter = backend.full((*batch, p) if diagonal else (*batch, p, p), 0)

    def work(boxes: Iterable[tuple[slice, ...]]) -> None:
        for box in stage.each(boxes):
            own = (*(box if most else (axis.start for axis in box)), ...)
            origin[own], offset[own], scatter[own] = backend.centred_gram(
                x[own], None if weights is None else weights[own], dtype, diagonal=diagonal
            )

    groups = tiles(tuple(batch), max(most, 1))
    with Stage("Measuring", len(groups)) as stage:
        backend.share(work, groups, side=p)
    return origin, offset, scatter


def _by_rows(
    backend: Primitives, x: Array, weights: Array | None, dtype: str, diagonal: bool, rows: int
) -> tuple[Array, Array, Array]:
    xp = backend.xp
    # Squares alone are added up in short runs, and need no median. On a CPU, sorting a sample of
    # their short blocks would cost more than the mean does.
    exact = weights is not None or (diagonal and dtype == "float32" and not backend.on_gpu)

    def work(blocks: Iterable[slice]) -> tuple[Array, list[tuple[Array, Array, slice]]]:
        total, parts = None, []
        for cut, block, shift, precise in _shifts(backend, x, weights, dtype, exact, iter(blocks)):
            own = None if weights is None else weights[..., cut]
            sums, products = _products(backend, block, shift, own, dtype, diagonal, precise)
            parts.append((shift, sums, cut))
            stage.advance()
            if total is None:
                total = backend.put(products)
            else:
                total += products
        return total, parts

    # An even number of equal blocks shares out best.
    n = x.shape[-2]
    if n > rows >= 1024:
        rows = 128 * ceil(n / even_count(n, rows) / 128)
    with Stage("Measuring", ceil(n / rows)) as stage:
        shares = backend.share(work, spans(n, rows), side=0 if diagonal else x.shape[-1])
    scatter = shares[0][0]
    for products, _ in shares[1:]:
        scatter += products
    each_shift, each_sum, cuts = zip(*(part for _, parts in shares for part in parts), strict=True)
    if weights is None and all(shift is each_shift[0] for shift in each_shift):
        return _centred(backend, each_shift[0], reduce(add, each_sum), scatter, n)
    shifts, sums = backend.put(xp.concat(each_shift, axis=-2)), xp.stack(each_sum, axis=-2)
    if weights is None:
        counts = backend.put(np.array([[cut.stop - cut.start] for cut in cuts]))
    else:
        counts = xp.stack([xp.sum(weights[..., cut], axis=-1) for cut in cuts], axis=-1)[..., None]
    parts = counts / _nonzero(backend, counts[..., 0])[..., None]
    origin = xp.sum(shifts * parts, axis=-2, keepdims=True)
    block_offsets = sums / xp.where(counts > 0, counts, 1.0)
    means = (shifts - origin) + block_offsets
    offset = xp.sum(means * parts, axis=-2, keepdims=True)
    means -= offset
    # scatter = sum over blocks of [products - sums sums' / count + count (mean - total mean)²]
    left = xp.concat([means * counts, -sums], axis=-2)
    right = xp.concat([means, block_offsets], axis=-2)
    scatter += xp.sum(left * right, axis=-2) if diagonal else left.mT @ right
    return origin[..., 0, :], offset[..., 0, :], scatter


def _shifts(
    backend: Primitives,
    x: Array,
    weights: Array | None,
    dtype: str,
    exact: bool,
    blocks: Iterator[slice],
) -> Iterator[tuple[slice, Array, Array, Columns]]:
    """Yield each block's place, its rows, its shift, and the columns that need `precise_gram`."""
    xp, size = backend.xp, backend.sample_rows
    if exact:
        for cut in blocks:
            own = None if weights is None else weights[..., cut]
            block, mean = _with_mean(backend, x[..., cut, :], own, dtype)
            yield cut, block, mean, dtype == "float32"
        return
    # Where in a block to sample: evenly spread, but with no period that data could share.
    spread = np.sort(np.arange(1, size + 1) * (5**0.5 - 1) / 2 % 1)
    while group := list(islice(blocks, backend.planned_blocks)):
        ranges = group if dtype == "float32" else [slice(group[0].start, group[-1].stop)]
        places = np.concat([cut.start + spread * (cut.stop - cut.start) for cut in ranges])
        sample = backend.take(x, places.astype(np.int64), -2, dtype)
        sample = xp.reshape(sample, (*x.shape[:-2], len(ranges), size, x.shape[-1]))
        sample = xp.sort(sample, axis=-2, stable=False)
        medians = backend.copy(sample[..., size // 2, :])
        if dtype == "float64":
            yield from ((cut, x[..., cut, :], medians, False) for cut in group)
            continue
        if backend.is_host:
            medians = _only_needed(medians, sample)
        biased = _biased(backend, sample - medians[..., None, :])
        for index, cut in enumerate(group):
            yield cut, x[..., cut, :], medians[..., index : index + 1, :], biased[index]


def _only_needed(medians: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """Leave the columns that straddle zero as they are, if then a block need not be copied."""
    middle, tail = sample.shape[-2] // 2, sample.shape[-2] // 10
    straddles = (sample[..., tail, :] < 0) & (sample[..., -1 - tail, :] > 0)
    is_common = (sample[..., middle - 2, :] == medians) | (sample[..., middle + 2, :] == medians)
    needed = np.where(straddles & ~is_common, 0, medians)
    return np.where(np.mean(needed != 0, axis=-1, keepdims=True) <= MOST_MOVED, needed, medians)


def _biased(backend: Primitives, sample: Array) -> np.ndarray:
    """Mark, for each block, the columns whose second commonest value could bias a sum.

    A sum has many equal terms only where both of its columns are marked.
    """
    xp, reach = backend.xp, sample.shape[-2] // 4
    repeated = xp.where(
        sample[..., reach:, :] == sample[..., :-reach, :], sample[..., reach:, :], 0
    )
    values = xp.stack([xp.min(repeated, axis=-2), xp.max(repeated, axis=-2)])
    # Values of at most 6 significant bits, small integers among them, add up exactly.
    split = values * float(2**18 + 1)
    inexact = xp.any(split - (split - values) != values, axis=(0, -1))
    marks = inexact[..., None]
    if backend.is_host:  # the others treat all of a block's columns alike
        marks = marks & xp.any(values != 0, axis=0)
    return np.asarray(backend.to_numpy(marks).reshape(-1, *marks.shape[-2:]).any(axis=0))


def _nonzero(backend: Primitives, weights: Array) -> Array:
    total = backend.xp.sum(weights, axis=-1, keepdims=True)
    return backend.xp.where(total > 0, total, 1.0)


def _with_mean(
    backend: Primitives, x: Array, weights: Array | None, dtype: str
) -> tuple[Array, Array]:
    """Return a block, loaded only once for both of its uses, and its mean in ``dtype``."""
    loaded = backend.put(x, dtype)
    mean = _mean(backend, loaded, weights, dtype)
    if not backend.outruns_float64(x, mean):
        return loaded, mean
    return x, mean + _mean(backend, backend.shifted(x, mean, dtype), weights, dtype)


def _mean(backend: Primitives, x: Array, weights: Array | None, dtype: str) -> Array:
    if weights is None:
        return backend.put(backend.column_sums(x)[..., None, :] / x.shape[-2], dtype)
    return backend.put(weights / _nonzero(backend, weights), dtype)[..., None, :] @ x


def _products(
    backend: Primitives,
    x: Array,
    shift: Array,
    weights: Array | None,
    dtype: str,
    diagonal: bool,
    precise: Columns,
) -> tuple[Array, Array]:
    """Return the sums and products of one block about ``shift``."""
    roots = None if weights is None else backend.put(backend.xp.sqrt(weights), dtype)[..., None]
    if not diagonal:
        return backend.sums_and_products(x, shift, roots, dtype, precise)
    block, sums = weighted_block(backend, x, shift, roots, dtype)
    return sums, backend.column_squares(block)


def weighted_block(
    backend: Primitives, x: Array, shift: Array, roots: Array | None, dtype: str
) -> tuple[Array, Array]:
    """Return ``(x - shift) * roots``, and the float64 sums of ``(x - shift) * roots ** 2``."""
    block = backend.shifted(x, shift, dtype)
    if roots is None:
        return block, backend.column_sums(block)
    block *= roots
    return block, backend.column_sums(block * roots)
