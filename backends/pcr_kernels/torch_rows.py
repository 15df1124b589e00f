"""Compressed rows of PyTorch tensors."""

from functools import cached_property
from typing import Any

import array_api_compat.torch as xp
import torch

from .blocks import Array
from .compressed import Compressed, check_two_axes


class TorchRows(Compressed):
    xp = xp

    @classmethod
    def of(cls, x: torch.Tensor) -> "TorchRows":
        """Read a tensor of any sparse layout: in place, if it is compressed rows."""
        check_two_axes(tuple(x.shape))
        if x.dense_dim():
            raise ValueError("A sparse tensor must be sparse along both axes. Make this one dense.")
        if x.layout != torch.sparse_csr:
            x = x.to_sparse_coo().coalesce().to_sparse_csr()
        values = x.values()
        if values.is_floating_point() and values.itemsize < 4:  # which sparse products do not take
            values = values.float()
        return cls(values, x.col_indices(), x.crow_indices().numpy(force=True), x.shape[1])

    @cached_property
    def _matrix(self) -> Any:
        starts = torch.tensor(self.starts, dtype=self.columns.dtype).to(self.device)
        return torch.sparse_csr_tensor(
            starts, self.columns, self.values, self.shape, check_invariants=False
        )

    def operand(self, matrix: Array) -> Array:
        return matrix.contiguous()

    def times(self, operand: Array) -> Array:
        return self._matrix @ operand

    def transposed_times(self, operand: Array) -> Array:
        # Not every device multiplies compressed columns by a vector.
        product = self._matrix.t() @ operand.reshape(len(operand), -1)
        return product.reshape(self.width, *operand.shape[1:])
