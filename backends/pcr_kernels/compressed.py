"""A sparse matrix in compressed rows, as three arrays of any library."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from .blocks import Array, even_count


def check_two_axes(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(f"Sparse input must have rows and columns, but its shape is {shape}.")


def canonical(rows: Any) -> Any:
    """Return SciPy's or CuPy's compressed rows with no repeated cell, and leave these alone."""
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


@dataclass(frozen=True, eq=False)
class Compressed(ABC):
    """Rows with no repeated cell. Each library's subclass adds its two products.

    It is sliced as an array is, and `Backend.put` makes any part of it dense.
    """

    values: Array  # (cells,)
    columns: Array  # (cells,), integer
    starts: np.ndarray  # (n + 1,), from 0. On the host, so that cutting rows waits for no device.
    width: int

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def device(self) -> Any:
        return self.values.device

    @property
    def cells(self) -> int:
        """How many values are stored."""
        return int(self.starts[-1])

    @property
    @abstractmethod
    def xp(self) -> Any:
        """The namespace of ``values`` and ``columns``."""

    @abstractmethod
    def times(self, operand: Array) -> Array:
        """Return ``self @ operand``, for an `operand` in the dtype of the values."""

    @abstractmethod
    def transposed_times(self, operand: Array) -> Array:
        """Return ``self.T @ operand``, likewise."""

    def strips(self, columns: int) -> list[slice]:
        """Cut a matrix's columns into the groups that are best multiplied together."""
        return [slice(0, columns)]

    def operand(self, matrix: Array) -> Array:
        """Lay a matrix out as the products read it best. That may add columns of zeros."""
        return matrix

    def holding(self, values: Array) -> Self:
        """Return the matrix with other values in the same cells."""
        return replace(self, values=values)

    def toarray(self) -> Array:
        xp, (n, p), device = self.xp, self.shape, self.device
        ends = self._indices(self.starts[1:])
        rows = xp.searchsorted(ends, xp.arange(self.cells, device=device), side="right")
        dense = xp.zeros((n, p), dtype=self.dtype, device=device)
        dense[rows, self.columns] = self.values
        return dense

    def runs(self, cells: int) -> list[slice]:
        """Cut the rows into runs that each store about ``cells`` values, or fewer."""
        count = even_count(self.cells, cells)
        edges = np.searchsorted(self.starts, np.arange(1, count) * self.cells // count)
        return [slice(*pair) for pair in pairwise(sorted({0, *edges.tolist(), self.shape[0]}))]

    def __getitem__(self, key: Any) -> Self:
        """Select rows and columns, each by a slice or by a NumPy array of indices."""
        parts = key if isinstance(key, tuple) else (key,)
        rows, columns = (*(part for part in parts if part is not ...), slice(None))[:2]
        if isinstance(rows, slice) and rows.step is None:
            first, last, _ = rows.indices(self.shape[0])
            starts = self.starts[first : max(first, last) + 1]
            part = self._part(slice(int(starts[0]), int(starts[-1])), starts - starts[0])
        else:
            part = self._rows(np.arange(self.shape[0])[rows] if isinstance(rows, slice) else rows)
        if isinstance(columns, slice):
            if columns.indices(self.width) == (0, self.width, 1):
                return part
            columns = np.arange(self.width)[columns]
        return part._columns(columns)

    def _part(self, cells: Any, starts: np.ndarray) -> Self:
        return replace(self, values=self.values[cells], columns=self.columns[cells], starts=starts)

    def _rows(self, rows: np.ndarray) -> Self:
        lengths = self.starts[1:][rows] - self.starts[:-1][rows]
        starts = np.cumulative_sum(lengths, include_initial=True)
        cells = np.repeat(self.starts[:-1][rows] - starts[:-1], lengths) + np.arange(starts[-1])
        return self._part(self._indices(cells), starts)

    def _columns(self, columns: np.ndarray) -> Self:
        """Keep some columns, which ascend."""
        xp, places = self.xp, np.full(self.width, -1)
        places[columns] = np.arange(len(columns))
        moved = self._indices(places)[self.columns]
        (cells,) = xp.nonzero(moved >= 0)
        starts = np.array(xp.searchsorted(cells, self._indices(self.starts)).tolist())
        return replace(
            self, values=self.values[cells], columns=moved[cells], starts=starts, width=len(columns)
        )

    def _indices(self, indices: np.ndarray) -> Array:
        return self.xp.asarray(indices.astype(np.int64), device=self.device)
