"""Arrays on disk, or anything else that slices as NumPy does, read only as far as is asked."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from math import ceil, prod
from numbers import Integral
from threading import Lock
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from pcr_kernels import host, is_sparse, machine

Index: TypeAlias = range | np.ndarray  # the chosen places along one axis
Box: TypeAlias = tuple[tuple[int, int], ...]  # a start and a stop along each axis

_TILE_BYTES = 1 << 18  # enough to outweigh the cost of one call to the storage library
_SPARSE_TILE_BYTES = 1 << 22  # once dense: most of it was never stored
_CACHE_BYTES = 1 << 28


def is_sliceable(x: Any) -> bool:
    """Whether ``x`` offers rows of numbers by slicing, as h5py, zarr, xarray and AnnData do."""
    dtype = getattr(x, "dtype", None)
    if not (isinstance(dtype, np.dtype) and dtype.kind in "biuf" and hasattr(x, "__getitem__")):
        return False
    has_own_route = hasattr(x, "__dlpack__") or is_sparse(x) or hasattr(type(x), "to_delayed")
    return not has_own_route and len(getattr(x, "shape", None) or ()) >= 2


class TileReader:
    """A sliceable array, read in tiles of whole chunks.

    A compressed chunk is decoded whole for any one of its cells, and blocks of rows do not end
    where chunks do. So the last few tiles are kept, and a pass decodes each chunk about once.
    """

    def __init__(self, source: Any) -> None:
        self.source, self.shape = source, tuple(map(int, source.shape))
        self.dtype = source.dtype.newbyteorder("=")
        self.on_read: Callable[[int], object] | None = None  # told each read's size in bytes
        self._lock = Lock()  # not every library can be called from two threads
        chunks, least = getattr(source, "chunks", None), _TILE_BYTES
        layout = getattr(source, "format", None)
        if layout == "csc":
            raise TypeError(
                f"X is a {type(source).__name__} stored by columns, so each block of rows would "
                "read all of it. Store it as CSR, or pass X.to_memory()."
            )
        self._load = partial(_load, source)
        if layout == "csr" and hasattr(source, "group"):
            self._load = partial(_load_compressed_rows, source.group, self.shape)
            chunks, least = (1, self.shape[1]), _SPARSE_TILE_BYTES
        self.chunked = chunks is not None
        # Dask lists the size of every chunk along each axis.
        unit = [int(np.max(sizes)) for sizes in chunks or (1,) * len(self.shape)]
        self.tile = _grown(unit, self.shape, least // self.dtype.itemsize)
        self._cached = lru_cache(self._tiles_to_keep())(self._load)

    def __reduce__(self) -> tuple[Any, ...]:
        return TileReader, (self.source,)

    def _tiles_to_keep(self) -> int:
        """Enough for a band across the table for each thread: of rows, or of columns if wide."""
        *_, down, across = (ceil(n / step) for n, step in zip(self.shape, self.tile, strict=True))
        band = max(down, across) if self.shape[-1] > self.shape[-2] else across
        most = _CACHE_BYTES // (prod(self.tile) * self.dtype.itemsize)
        return max(min(band * (machine.threads() + 1), most), 1)

    def read(self, index: tuple[Index, ...]) -> np.ndarray:
        """Return the chosen cells. Indices may be in any order, and may repeat."""
        out = np.empty(tuple(map(len, index)), self.dtype)
        if not out.size:
            return out
        # Without chunks there is nothing to gain by cutting a run of cells.
        steps = (
            step if self.chunked or isinstance(places, np.ndarray) else n
            for places, step, n in zip(index, self.tile, self.shape, strict=True)
        )
        with self._lock:
            for pieces in product(*map(partial(_pieces, whole=self.chunked), index, steps)):
                box, inside, target = zip(*pieces, strict=True)
                cells = (self._cached if self.chunked else self._load)(box)
                out[target] = cells[inside]
            if self.on_read:
                self.on_read(out.nbytes)
        return out


def _load(source: Any, box: Box) -> np.ndarray:
    cells = source[tuple(slice(a, min(b, n)) for (a, b), n in zip(box, source.shape, strict=True))]
    return host.to_numpy(cells)


def _load_compressed_rows(group: Any, shape: tuple[int, ...], box: Box) -> np.ndarray:
    """Read whole rows of AnnData's format, whose own slicing breaks with new releases of SciPy."""
    from scipy import sparse

    starts = group["indptr"][box[0][0] : min(box[0][1], shape[0]) + 1]
    values, columns = (group[name][starts[0] : starts[-1]] for name in ("data", "indices"))
    rows = sparse.csr_array((values, columns, starts - starts[0]), (len(starts) - 1, shape[1]))
    return rows.toarray()


def _grown(chunk: Sequence[int], shape: tuple[int, ...], cells: int) -> tuple[int, ...]:
    """Join chunks, along the last axes first, until they hold about this many cells."""
    tile = list(chunk)
    for axis in reversed(range(len(shape))):
        tile[axis] = max(min(tile[axis] * max(cells // prod(tile), 1), shape[axis]), 1)
    return tuple(tile)


def _pieces(places: Index, step: int, whole: bool) -> Iterator[tuple[tuple[int, int], Any, Any]]:
    """For each tile along an axis, yield the span to read, the places in it, and where they go.

    The span is the ``whole`` tile, or else only as much as holds the places.
    """
    if isinstance(places, range):
        for edge in range(places.start // step * step, places.stop, step):
            first, stop = max(edge, places.start), min(edge + step, places.stop)
            low, high = (edge, edge + step) if whole else (first, stop)
            run = slice(first - places.start, stop - places.start)
            yield (low, high), slice(first - low, stop - low), run
        return
    order = np.argsort(places, kind="stable")
    for target in np.split(order, np.flatnonzero(np.diff(places[order] // step)) + 1):
        own = places[target]
        low = int(own[0] // step * step if whole else own[0])
        yield (low, low + step if whole else int(own[-1]) + 1), own - low, target


@dataclass(frozen=True, eq=False)
class LazyArray(NDArrayOperatorsMixin):
    """A selection of a `TileReader`'s cells. Indexing narrows it, and `numpy.asarray` loads it.

    It takes slices, integers on the leading axes, and an array of indices on one axis.
    """

    reader: TileReader
    index: tuple[Index, ...]
    hidden: int = 0  # how many leading axes an integer has removed

    @classmethod
    def of(cls, source: Any) -> "LazyArray":
        if isinstance(source, cls):
            return source
        reader = TileReader(source)
        return cls(reader, tuple(map(range, reader.shape)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.index[self.hidden :]))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.reader.dtype

    def __getitem__(self, key: Any) -> "LazyArray":
        keys = list(key) if isinstance(key, tuple) else [key]
        at = next((axis for axis, each in enumerate(keys) if each is ...), len(keys))
        keys[at : at + 1] = [slice(None)] * (self.ndim - len(keys) + (at < len(keys)))
        index = map(_narrowed, self.index[self.hidden :], keys)
        hidden = self.hidden + sum(isinstance(each, Integral) for each in keys)
        return LazyArray(self.reader, (*self.index[: self.hidden], *index), hidden)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # NumPy would pair off two arrays of indices, so any but the first is applied afterwards.
        gathered = [axis for axis, each in enumerate(self.index) if isinstance(each, np.ndarray)]
        later = {axis: self.index[axis] for axis in gathered[1:]}
        whole = map(range, self.reader.shape)
        index = (each if axis in later else self.index[axis] for axis, each in enumerate(whole))
        cells = self.reader.read(tuple(index))
        for axis, places in later.items():
            cells = cells.take(places, axis)
        return np.asarray(cells.reshape(self.shape), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        loaded = (np.asarray(x) if isinstance(x, LazyArray) else x for x in inputs)
        return getattr(ufunc, method)(*loaded, **options)

    def astype(self, dtype: Any) -> np.ndarray:
        return np.asarray(self, dtype)

    def reshape(self, shape: tuple[int, ...]) -> np.ndarray:
        return np.asarray(self).reshape(shape)


def _narrowed(places: Index, key: Any) -> Index:
    if isinstance(key, Integral):
        return range(places[int(key)], places[int(key)] + 1)
    if not isinstance(places, range):
        return places[key]
    if not isinstance(key, slice):
        return places.start + np.asarray(key)
    run = places[key]
    return run if run.step == 1 else np.arange(run.start, run.stop, run.step)
