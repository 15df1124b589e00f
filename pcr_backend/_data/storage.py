"""How a table's cells are stored: dense or sparse, behind one interface.

The backend says where arithmetic runs, and the storage what it is run on. Any rows can also be read
as dense blocks, by `Backend.put`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from pcr_kernels import Array, Backend, host, is_sparse, on_gpu, scipy_sparse, spans

from .lazy import LazyArray

#: From a namespace and some cells to a mark for each. It must be false for 0.
CellTest = Callable[[Any, Array], Array]


@dataclass(frozen=True, eq=False)
class Storage:
    """Dense rows, and the interface that `SparseStorage` shares."""

    data: Array  # (..., n, p)
    backend: Backend
    dtype: str  # the floating dtype that holds the values

    is_dense = True

    @property
    def _owner(self) -> Backend:
        """Where copies and scans are made. Host data stays there, since it may not fit a card."""
        return host if self.backend.card and not on_gpu(self.data) else self.backend

    def blocks(self) -> list[slice]:
        """Cut the rows into dense blocks of the backend's size."""
        *batch, n, p = self.data.shape
        return spans(n, self.backend.block_rows(prod(batch) * p, "float64"))

    def product_dtype(self, weighted: bool = False) -> str:
        if self.backend.dtype_name(self.data).endswith(("int32", "int64")):
            return "float64"  # even where the device has none, and its results are float32
        return self.backend.product_dtype(tuple(self.data.shape), self.dtype, weighted)

    def centred_gram(
        self, weights: Array | None, dtype: str, diagonal: bool
    ) -> tuple[Array, Array, Array]:
        """See `Backend.centred_gram`."""
        return self.backend.centred_gram(self.data, weights, dtype, diagonal=diagonal)

    def project(
        self, shift: Array | None, matrix: Array, bias: Array, dtype: str
    ) -> tuple[Array, bool]:
        """See `Backend.project`."""
        return self.backend.project(self.data, shift, matrix, bias, dtype)

    def take(self, rows: np.ndarray) -> Array:
        """Return a copy of some rows."""
        return self._owner.take(self.data, rows, -2, self.dtype)

    def rows_with(self, test: CellTest) -> np.ndarray:
        """Mark the rows (..., n), on the host, in which some cell passes the test."""
        backend, marks = self._owner, np.zeros(self.data.shape[:-1], bool)
        for cut in self.blocks():
            cells = test(backend.xp, backend.put(self.data[..., cut, :], self.dtype))
            marks[..., cut] = backend.to_numpy(backend.xp.any(cells, axis=-1))
        return marks

    def without_nan(self) -> Array:
        """Return a copy of the data with 0 in the place of NaN."""
        exact = self.backend.dtype_name(self.data) == "float128"  # which `put` would round
        backend = host if exact else self._owner
        data = backend.put(self.data, "longdouble" if exact else self.dtype)
        return backend.xp.where(backend.xp.isnan(data), 0.0, data)

    def is_zero(self, columns: np.ndarray, weights: Array | None) -> bool:
        """Whether the marked columns (..., p) are zero in every row that has weight."""
        backend, xp = self._owner, self._owner.xp
        places = np.flatnonzero(columns.reshape(-1, columns.shape[-1]).any(axis=0))
        marks = backend.put(columns[..., None, places], "bool", backend.data_device)
        *batch, n, _ = self.data.shape
        nonzero: Array = False
        for cut in spans(n, backend.block_rows(prod(batch) * len(places), "float64")):
            cells = marks & (backend.take(self.data[..., cut, :], places, -1, self.dtype) != 0)
            if weights is not None:
                cells &= backend.put(weights[..., cut, None] > 0, "bool", backend.data_device)
            nonzero = xp.any(cells) | nonzero
        return not nonzero

    def weighed(self, cut: slice, weights: Array | None) -> Array:
        """Return a float64 block, with zeros for the rows of no weight, whatever they hold."""
        block = self.backend.put(self.data[..., cut, :])
        if weights is None:
            return block
        return self.backend.xp.where(weights[..., cut, None] > 0, block, 0.0)

    def magnitudes(self, weights: Array | None) -> Array:
        """Return each column's largest magnitude, among the rows that have weight."""
        xp, (*batch, _, p) = self.backend.xp, self.data.shape
        largest = self.backend.full((*batch, p), 0)
        for cut in self.blocks():
            largest = xp.maximum(largest, xp.max(xp.abs(self.weighed(cut, weights)), axis=-2))
        return largest

    def affordable_passes(self, width: int) -> int:
        """How many products with ``width`` vectors cost as much as an exact solve; 0 if few."""
        side, length = sorted(self.data.shape[-2:])
        # Forming the square matrix costs about side / 8 products with a vector, as it runs faster.
        passes = (side // 8 + side * side // (2 * length)) // width
        if self.backend.on_gpu:
            # There a pass is bound by memory, and costs as much as 512 columns of that matrix.
            # Host data would also cross the bus each time.
            passes = min(passes, side // 512) if on_gpu(self.data) else 0
        return passes if passes >= 10 else 0


class SparseStorage(Storage):
    """Compressed rows. Absent cells are zeros, and products never fill them in."""

    is_dense = False

    def product_dtype(self, weighted: bool = False) -> str:
        return "float64"

    def centred_gram(
        self, weights: Array | None, dtype: str, diagonal: bool
    ) -> tuple[Array, Array, Array]:
        return scipy_sparse.centred_gram(self.data, weights, diagonal)

    def project(
        self, shift: Array | None, matrix: Array, bias: Array, dtype: str
    ) -> tuple[Array, bool]:
        return scipy_sparse.project(self.data, shift, matrix, bias, dtype)

    def take(self, rows: np.ndarray) -> Array:
        return self.data[rows]

    def rows_with(self, test: CellTest) -> np.ndarray:
        marks = np.zeros(self.data.shape[0], bool)
        marks[scipy_sparse.rows_with(self.data, partial(test, np))] = True
        return marks

    def without_nan(self) -> Array:
        return scipy_sparse.without_nan(self.data)

    def is_zero(self, columns: np.ndarray, weights: Array | None) -> bool:
        return not self.magnitudes(weights)[columns].any()

    def magnitudes(self, weights: Array | None) -> Array:
        return scipy_sparse.column_magnitudes(self.data, weights)

    def affordable_passes(self, width: int) -> int:
        passes = scipy_sparse.affordable_products(self.data, width)
        return passes if passes >= 25 else 0


class LazyStorage(Storage):
    """Dense rows on disk."""

    def take(self, rows: np.ndarray) -> Array:
        return self.data[..., rows, :]  # still unread: they may be nearly all the rows


def storage_of(data: Array, backend: Backend, dtype: str) -> Storage:
    if isinstance(data, LazyArray):
        return LazyStorage(data, backend, dtype)
    return (SparseStorage if is_sparse(data) else Storage)(data, backend, dtype)
