"""Dask arrays: each block is read once, where it is, and only its moments travel."""

from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from inspect import unwrap
from itertools import accumulate, repeat
from math import isnan
from typing import Any, TypeVar

import numpy as np

from .._data.reading import read_table

Method = TypeVar("Method", bound=Callable[..., Any])


def is_dask(x: Any) -> bool:
    return type(x).__module__.startswith("dask.array")


def fold_blocks(
    leaf: Callable[..., Any], merge: Callable[[Any, Any], Any], x: Any, *others: Any
) -> Any:
    """Merge ``leaf(first_row, block, *other_blocks)`` over the blocks of whole rows of ``x``.

    Each of ``others`` is None, or has one entry a row. The tree of merges is fixed, so a given
    chunking always gives the same bits.
    """
    import dask
    import dask.array as da

    if x.ndim < 2:
        read_table(np.broadcast_to(0.0, x.shape))  # which explains what is wrong
    x = _whole_rows(x, x.ndim - 2)
    sizes = x.chunks[-2]
    columns = [x.to_delayed().ravel()]
    for other in others:
        if other is None:
            columns.append(repeat(None))
            continue
        other = da.asarray(other)
        if not other.ndim or not (other.chunks[0] == sizes or other.shape[0] == x.shape[-2]):
            raise ValueError(
                f"One value a row is needed for X of shape {x.shape}, but shape {other.shape} was "
                "given. If the sizes are unknown, call compute_chunk_sizes() on both."
            )
        columns.append(other.rechunk((sizes, *other.shape[1:])).to_delayed().ravel())
    starts = accumulate(sizes, initial=0)
    parts = [dask.delayed(leaf)(*task) for task in zip(starts, *columns, strict=False)]
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=False)
        parts = [dask.delayed(merge)(*pair) for pair in pairs] + parts[len(parts) // 2 * 2 :]
    return parts[0].compute()


def lazy_on_dask(method: Method) -> Method:
    """Make an estimator's row-by-row method return a Dask array for a Dask array."""

    @wraps(method)
    def apply(estimator: Any, X: Any, *arguments: Any, **options: Any) -> Any:
        if not is_dask(X):
            return method(estimator, X, *arguments, **options)
        import dask
        import dask.array as da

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
