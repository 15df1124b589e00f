"""Compressed rows of CuPy arrays."""

from functools import cached_property
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx.scipy.sparse

from .blocks import Array
from .compressed import Compressed, canonical, check_two_axes


class CupyRows(Compressed):
    xp = xp

    @classmethod
    def of(cls, x: Any) -> "CupyRows":
        """Read any of CuPy's formats: in place, if it is compressed rows in canonical form."""
        check_two_axes(x.shape)
        rows = canonical(x.tocsr())
        return cls(rows.data, rows.indices, cupy.asnumpy(rows.indptr), rows.shape[1])

    @cached_property
    def _matrix(self) -> Any:
        parts = self.values, self.columns, cupy.asarray(self.starts, self.columns.dtype)
        matrix = cupyx.scipy.sparse.csr_matrix(parts, shape=self.shape)
        matrix.has_canonical_format = True  # or each product would check, and wait for the answer
        return matrix

    def times(self, operand: Array) -> Array:
        return self._matrix @ operand

    def transposed_times(self, operand: Array) -> Array:
        return self._matrix.T @ operand
