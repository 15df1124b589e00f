"""How a table's cells are stored: dense or sparse, behind one interface.

The backend says where arithmetic runs, and the storage what it is run on. Any rows can also be read
as dense blocks, by `Backend.put`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from pcr_kernels import Array, Backend, Compressed, host, on_gpu, scipy_gram, spans, sparse_products

from .lazy import LazyArray

#: From a namespace and some cells to a mark for each. It must be false for 0.
CellTest = Callable[[Any, Array], Array]
_THIN = 1 / 20  # past this share of the cells, BLAS multiplies a table faster, zeros and all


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

    def iteration_dtype(self) -> str:
        """The dtype to multiply the rows by a few vectors in."""
        return self.product_dtype()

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

    def block_width(self) -> int:
        """How many vectors to multiply in a pass: as many as cost little more than one."""
        if self.backend.on_gpu:
            return 64
        return 16 if prod(self.data.shape) > 1 << 20 else 8  # from the cache, each has its own cost

    def affordable_passes(self) -> int:
        """How many such passes cost as much as an exact solve."""
        side, length = sorted(self.data.shape[-2:])
        if self.backend.on_gpu:
            # There a pass is bound by memory, and costs as much as 512 columns of the square
            # matrix. Host data would also cross the bus each time.
            return side // 512 if on_gpu(self.data) else 0
        # Once that matrix is formed, it can be reduced, or take the same steps at its own size.
        forming = side / 160
        reducing = side * side / (32 * length)
        return int(min(forming + reducing, forming * length / max(length - side, 1)))


class SparseStorage(Storage):
    """Compressed rows. Absent cells are zeros, and only a block at a time is ever filled in."""

    is_dense = False

    @property
    def is_thin(self) -> bool:
        """Whether a square product is quicker on the stored cells than on dense blocks."""
        n, p = self.data.shape
        # Each block of columns takes a scan of all the cells, and a very wide table has many.
        return self.backend.is_host and (self.data.cells < _THIN * n * p or p > 32 * n)

    def product_dtype(self, weighted: bool = False) -> str:
        return "float64" if self.is_thin else super().product_dtype(weighted)

    def iteration_dtype(self) -> str:
        return self.dtype

    def centred_gram(
        self, weights: Array | None, dtype: str, diagonal: bool
    ) -> tuple[Array, Array, Array]:
        if diagonal:
            return sparse_products.column_moments(self.backend, self.data, weights)
        if self.is_thin:
            return scipy_gram.centred_gram(self.data.matrix, weights)
        return super().centred_gram(weights, dtype, diagonal)

    def project(
        self, shift: Array | None, matrix: Array, bias: Array, dtype: str
    ) -> tuple[Array, bool]:
        return sparse_products.project(self.backend, self.data, shift, matrix, bias)

    def take(self, rows: np.ndarray) -> Array:
        return self.data[rows]

    def rows_with(self, test: CellTest) -> np.ndarray:
        xp, marks = self.backend.xp, np.zeros(self.data.shape[0], bool)
        cells = self.backend.to_numpy(xp.nonzero(test(xp, self.data.values))[0])
        marks[np.searchsorted(self.data.starts, cells, side="right") - 1] = True
        return marks

    def without_nan(self) -> Array:
        xp, values = self.backend.xp, self.data.values
        return self.data.holding(xp.where(xp.isnan(values), xp.zeros_like(values), values))

    def is_zero(self, columns: np.ndarray, weights: Array | None) -> bool:
        backend = self.backend
        filled = sparse_products.column_sums(
            backend, self.data, weights, lambda rows: backend.put(rows.values != 0)
        )
        return not backend.to_numpy(filled)[columns].any()

    def block_width(self) -> int:
        # With few cells, keeping the vectors orthogonal is most of the work, so fewer are better.
        return 16 if self.data.cells > 50 * min(self.data.shape) else 8

    def affordable_passes(self) -> int:
        side, length = sorted(self.data.shape)
        cells, size = self.data.cells, 1 if self.dtype == "float32" else 2
        # In nanoseconds on two cores. Only the ratio matters.
        square = 3 * cells**2 / length if self.is_thin else size * length * side * (1 + side / 400)
        one_pass = size * self.block_width() * (cells / 4 + 20 * side) + 1e6
        return int((40 * side**2 + square) / one_pass)


class LazyStorage(Storage):
    """Dense rows on disk."""

    def take(self, rows: np.ndarray) -> Array:
        return self.data[..., rows, :]  # still unread: they may be nearly all the rows


def storage_of(data: Array, backend: Backend, dtype: str) -> Storage:
    if isinstance(data, LazyArray):
        return LazyStorage(data, backend, dtype)
    return (SparseStorage if isinstance(data, Compressed) else Storage)(data, backend, dtype)
