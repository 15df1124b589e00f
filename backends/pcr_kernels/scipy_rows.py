"""Compressed rows on the host, multiplied by SciPy or, if they are many, by Numba."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from importlib import import_module
from typing import Any, Self

import numpy as np
import scipy  # its submodules load on first use

from .blocks import Array, spans
from .compressed import Compressed, canonical, check_two_axes

# From here, one fit saves about the half second that loading Numba and its cached code takes.
_WORTH_NUMBA = 1 << 22


@cache
def _numba() -> Any:
    """The compiled products, or None without a Numba that loads and has somewhere to cache."""
    try:
        return import_module(".numba_products", __package__)
    except (ImportError, RuntimeError):
        return None


@lru_cache(64)
def _empty(kind: Any, shape: tuple[int, ...]) -> Any:
    """A matrix to copy, with no arrays. Making one takes as long as a small product."""
    empty = kind(shape)
    empty.indptr = None
    return empty


@dataclass(frozen=True, eq=False)
class ScipyRows(Compressed):
    #: Whether the whole matrix, of which these rows may be a part, is worth Numba.
    large: bool = False

    xp = np

    @classmethod
    def of(cls, x: Any) -> "ScipyRows":
        """Read any of SciPy's formats: in place, if it is compressed rows in canonical form."""
        check_two_axes(x.shape)
        rows = canonical(x.tocsr())
        return cls.over(rows.data, rows.indices, rows.indptr, rows.shape[1])

    @classmethod
    def over(cls, values: Array, columns: Array, starts: Array, width: int) -> "ScipyRows":
        """Read a whole matrix from its three NumPy arrays."""
        return cls(values, columns, starts, width, large=len(values) >= _WORTH_NUMBA)

    @cached_property
    def matrix(self) -> Any:
        """SciPy's view of these rows."""
        return self._view(scipy.sparse.csr_array, self.shape)

    @cached_property
    def _transposed(self) -> Any:
        return self._view(scipy.sparse.csc_array, self.shape[::-1])

    def _view(self, kind: Any, shape: tuple[int, ...]) -> Any:
        view = copy(_empty(kind, shape))  # given the arrays, SciPy would copy any that are views
        view.data, view.indices, view.indptr = self.values, self.columns, self.starts
        return view

    def _is_compiled(self, operand: Array) -> bool:
        # Numba's product costs as much for one vector as for sixteen.
        return self.large and operand.shape[1:] > (2,) and _numba() is not None

    def strips(self, columns: int) -> list[slice]:
        # One vector of each row of a wider matrix would use only a part of the cache's sets.
        return spans(columns, _numba().LANES if self.large and _numba() else columns)

    def operand(self, matrix: Array) -> Array:
        if not self._is_compiled(matrix):
            return np.ascontiguousarray(matrix)
        padded = _numba().zeros(*matrix.shape, matrix.dtype)
        padded[:, : matrix.shape[1]] = matrix
        return padded

    def times(self, operand: Array) -> Array:
        if not self._is_compiled(operand):
            return self.matrix @ operand
        return self._compiled(_numba().gather, operand, self.shape[0])

    def transposed_times(self, operand: Array) -> Array:
        if not self._is_compiled(operand):
            return self._transposed @ operand
        return self._compiled(_numba().scatter, operand, self.width)

    def _compiled(self, kernel: Any, operand: Array, rows: int) -> Array:
        out = _numba().zeros(rows, operand.shape[1], operand.dtype)
        kernel(self.values, self.columns, self.starts, operand, out)
        return out

    def toarray(self) -> Array:
        return self.matrix.toarray()

    def _rows(self, rows: np.ndarray) -> Self:
        return self._like(self.matrix[rows])

    def _columns(self, columns: np.ndarray) -> Self:
        return self._like(self.matrix[:, columns])

    def _like(self, x: Any) -> Self:
        return replace(self, values=x.data, columns=x.indices, starts=x.indptr, width=x.shape[1])
