"""Dask arrays and frames: each block is read once, where it is, and only its moments travel."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial, wraps
from inspect import unwrap
from itertools import accumulate, repeat
from math import isnan, nan
from typing import Any, TypeVar

import numpy as np

from pcr_kernels import spans

from .._data.batched import frames_of, is_batched, is_dask_frame
from .._data.lazy import LazyArray, is_sliceable
from .._data.reading import read_array, read_table

Method = TypeVar("Method", bound=Callable[..., Any])

EMPTY = "The stream gave no batches. A generator or a reader can be read only once."
_MAPPED_CELLS = 1 << 21


def is_dask(x: Any) -> bool:
    """Whether ``x`` is a Dask array or frame, or an xarray that holds a Dask array."""
    lazy = hasattr(type(x), "__dask_graph__") and x.__dask_graph__() is not None
    return lazy and hasattr(type(x), "shape")


def is_reduced_by_dask(x: Any) -> bool:
    """A wide xarray is sliced instead, as an array on disk is, and so needs no p x p matrix."""
    return is_dask(x) and not (is_sliceable(x) and x.shape[-1] > x.shape[-2])


def _bare(x: Any) -> Any:
    """Take a Dask array out of its xarray."""
    return x.data if is_dask(x) and not hasattr(type(x), "to_delayed") else x


def fold_blocks(
    leaf: Callable[..., Any], merge: Callable[[Any, Any], Any], x: Any, *others: Any
) -> Any:
    """Merge ``leaf(first_row, block, *other_blocks)`` over the blocks of whole rows of ``x``.

    Each of ``others`` is None, or has one entry a row. The tree of merges is fixed, so a given
    chunking always gives the same bits. A frame with no rows gives None.
    """
    if is_dask_frame(x):
        return _fold_partitions(partial(_unless_empty, leaf), merge, x.to_delayed(), others)
    x = _bare(x)
    if x.ndim < 2:
        read_table(np.broadcast_to(0.0, x.shape))  # which explains what is wrong
    x = _whole_rows(x, x.ndim - 2)
    return _fold(leaf, merge, x.to_delayed().ravel(), x.chunks[-2], others)


def _fold_partitions(
    leaf: Callable[..., Any], merge: Callable[[Any, Any], Any], parts: Any, others: Sequence[Any]
) -> Any:
    """Counting a frame's rows takes a pass, so it is done only to align values or name a row."""
    import dask

    if all(other is None for other in others):
        with suppress(ValueError):
            return _fold(leaf, merge, parts, (nan,) * len(parts), others)
    return _fold(leaf, merge, parts, dask.compute(*map(dask.delayed(len), parts)), others)


def _unless_empty(leaf: Callable[..., Any], start: float, frame: Any, *others: Any) -> Any:
    return leaf(start, frame, *others) if len(frame) else None


def _merge_any(merge: Callable[[Any, Any], Any], first: Any, second: Any) -> Any:
    return second if first is None else first if second is None else merge(first, second)


def _fold(
    leaf: Callable[..., Any],
    merge: Callable[[Any, Any], Any],
    blocks: Iterable[Any],
    sizes: tuple[float, ...],
    others: Sequence[Any],
) -> Any:
    import dask
    import dask.array as da

    columns, merge = [blocks], partial(_merge_any, merge)
    for other in others:
        if other is None:
            columns.append(repeat(None))
            continue
        other = da.asarray(_row_values(other))
        if not other.ndim or not (other.chunks[0] == sizes or other.shape[0] == sum(sizes)):
            raise ValueError(
                f"One value a row is needed for X's {sum(sizes)} rows, but shape {other.shape} was "
                "given. If the sizes are unknown, call compute_chunk_sizes() on both."
            )
        columns.append(other.rechunk((sizes, *other.shape[1:])).to_delayed().ravel())
    starts = accumulate(sizes, initial=0)
    parts = [dask.delayed(leaf)(*task) for task in zip(starts, *columns, strict=False)]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [dask.delayed(merge)(*pair) for pair in pairs] + parts[len(parts) // 2 * 2 :]
    return parts[0].compute()


def _row_values(values: Any) -> Any:
    """Return targets, weights or fold ids as an array. A Dask array stays where it is."""
    if is_dask(values) and not is_dask_frame(values):
        return _bare(values)
    table = read_array(values, "y or sample_weight")
    return np.asarray(table.data) if isinstance(table.data, LazyArray) else table.data


def lazy_on_dask(method: Method) -> Method:
    """Let an estimator's row-by-row method take rows that are not in memory.

    A Dask array gives a Dask array. The others are mapped now, a block at a time.
    """

    @wraps(method)
    def apply(estimator: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if type(X) is np.ndarray:
            return method(estimator, X, *arguments, **options)
        if is_batched(X) or not is_dask(X):
            return _map_now(lambda rows: method(estimator, rows, *arguments, **options), X)
        import dask
        import dask.array as da

        X = _bare(X)
        # One row of zeros raises any error now, and shows the result's library, dtype and width.
        shape = (*X.shape[:-2], 1, X.shape[-1])[-X.ndim :]
        call = partial(_apply, method.__name__, arguments, options)
        probe = call(np.zeros_like(da.utils.meta_from_array(X), shape=shape), estimator)
        X = _whole_rows(X, X.ndim - 2)
        widths = probe.shape[X.ndim - 1 :]
        return da.map_blocks(
            call,
            X,
            dask.delayed(copy(estimator), traverse=False),  # a later fit must not change the graph
            chunks=(*X.chunks[:-1], *((width,) for width in widths)),
            drop_axis=[] if widths else X.ndim - 1,
            meta=da.utils.meta_from_array(probe),
        )

    return apply  # type: ignore[return-value]


def _map_now(function: Callable[[Any], Any], x: Any) -> Any:
    if is_batched(x):
        blocks: Iterable[Any] = frames_of(x)
    elif is_sliceable(x) and len(x.shape) == 2 and x.shape[0]:
        lazy = LazyArray.of(x)
        cuts = spans(lazy.shape[0], _MAPPED_CELLS // max(lazy.shape[1], 1))
        blocks = (np.asarray(lazy[cut]) for cut in cuts)
    else:
        return function(x)
    results, seen = [], 0
    for block in blocks:
        results.append(function(read_table(block, first_row=seen)))
        seen += len(block)
    if not results:
        raise ValueError(EMPTY)
    return np.concat(results)


def _apply(name: str, arguments: Any, options: Any, block: Any, estimator: Any) -> Any:
    return unwrap(getattr(type(estimator), name))(estimator, block, *arguments, **options)


def _whole_rows(x: Any, axis: int) -> Any:
    """Leave ``x`` cut along ``axis`` only, in blocks that are not much larger than they were."""
    cut = [other for other in range(x.ndim) if other != axis and x.numblocks[other] > 1]
    if not cut:
        return x
    rows = (
        {}
        if isnan(x.shape[axis])
        else {axis: max(x.chunksize[axis] * x.numblocks[axis] // x.npartitions, 1)}
    )
    return x.rechunk(dict.fromkeys(cut, -1) | rows)
