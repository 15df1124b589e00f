"""What PyTorch and CuPy share: memory, transfers and eigensolves shaped for a GPU."""

import os
import sys
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from .blocks import Array, row_bytes, spans, tiles
from .convert import is_sparse
from .numpy_backend import host
from .run_products import NARROW_FLOATS, RunProducts
from .standard import WIDER_THAN_FLOAT64

KERNEL_SWITCH = "PCR_GRAM_KERNEL"
# The data-centre cards, whose float64 is at least half as fast as their float32.
_FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}
# A step holds a few blocks at once, and the card may be serving other work.
_BLOCKS_IN_FREE_MEMORY = 8
# cuSOLVER is reported to fail on stacks of about 32,000 matrices, and it counts its workspace,
# a few times the size of the stack, in 32 bits.
_MOST_MATRICES = 1 << 14


class Accelerator(RunProducts):
    """A backend that queues large operations, and does not wait for their results."""

    block_bytes = 1 << 27
    planned_blocks = sys.maxsize  # each plan waits for the device
    sample_rows = 63
    staging_bytes = 1 << 26

    # Memory

    def _affordable(self, wanted: int) -> int:
        """Return ``wanted`` bytes, or fewer if a few blocks of that size would not fit now."""
        if self.card is None or _BLOCKS_IN_FREE_MEMORY * wanted <= self._unclaimed_bytes():
            return wanted
        # A power of two, so that a small change in what is free seldom changes the rounding.
        room = max(self.free_bytes() // _BLOCKS_IN_FREE_MEMORY, 1)
        return min(wanted, 1 << room.bit_length() - 1)

    def free_bytes(self) -> int:
        if self.card is None:
            return super().free_bytes()
        return self._unclaimed_bytes() + self._cached_bytes()

    @abstractmethod
    def _unclaimed_bytes(self) -> int:
        """The memory that the driver has not handed out."""

    @abstractmethod
    def _cached_bytes(self) -> int:
        """The memory that the library's allocator holds, and is not using."""

    def block_rows(self, width: int, dtype: str) -> int:
        return max(self._affordable(self.block_bytes) // row_bytes(width, dtype), 1)

    def product_rows(self, width: int, dtype: str) -> int:
        # Many columns take many launches a block, which 32,768 rows are enough to outlast.
        row = row_bytes(width, dtype)
        wanted = min(max(self.block_bytes, row << 15), 8 * self.block_bytes)
        return max(self._affordable(wanted) // row, 128)

    # Transfers

    @abstractmethod
    def _pinned(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, np.ndarray]:
        """Return a host buffer that the device can read by itself, and a NumPy view of it."""

    @abstractmethod
    def _send(self, pinned: Any, target: Array) -> Any:
        """Start a copy. Return something whose ``synchronize`` waits for it."""

    def upload(self, x: Array, dtype: str) -> Array:
        """Copy a host array to the device, filling one pinned buffer while another travels."""
        x = self.to_numpy(x)
        if x.size == 1:  # which travels as the argument of one launch
            value, kind = x.astype(dtype).item(), getattr(self.xp, dtype)
            return self.xp.full(x.shape, value, dtype=kind, device=self.data_device)
        # Widening waits for the device, so that the fewest bytes cross the bus.
        narrow = x.dtype.name in ("bool", "int8", "uint8", "int16", "float16", "float32")
        sent = x.dtype.name if narrow else dtype
        out = self.xp.empty(x.shape, dtype=getattr(self.xp, sent), device=self.data_device)
        travelling: deque[tuple[Any, Any]] = deque()
        for box in tiles(x.shape, self.staging_bytes // np.dtype(sent).itemsize):
            if len(travelling) == 2:
                travelling.popleft()[0].synchronize()
            cells = (*box, ...)
            pinned, view = self._pinned(x[cells].shape, sent)
            _copy_in_threads(x[cells], view)
            travelling.append((self._send(pinned, out[cells]), pinned))
        return self.xp.astype(out, getattr(self.xp, dtype), copy=False)

    def resident(self, x: Array) -> Array:
        kind = self.dtype_name(x)
        if self.card is None or self.holds(x) or is_sparse(x) or kind in WIDER_THAN_FLOAT64:
            return x
        dtype = "float32" if kind in NARROW_FLOATS else "float64"
        if 4 * row_bytes(prod(x.shape), dtype) > self.free_bytes():
            return x
        return self.put(x, dtype)

    # Products

    def product_dtype(self, shape: tuple[int, ...], dtype: str, weighted: bool) -> str:
        if self.card and self.card.capability in _FAST_FLOAT64:
            tall = len(shape) == 2 and shape[0] >= shape[1]
            if not (tall and _chosen_kernel() == "split"):
                return "float64"
        return super().product_dtype(shape, dtype, weighted)

    def centred_gram(
        self, x: Array, weights: Array | None, dtype: str, *, diagonal: bool = False
    ) -> tuple[Array, Array, Array]:
        plain = weights is None and not diagonal and x.ndim == 2
        if self.card and plain and (kernel := _chosen_kernel()) and self._fuses(x):
            split = kernel == "split" and dtype == "float32"
            return self._fused(x, split, self.card.multiprocessors)
        return super().centred_gram(x, weights, dtype, diagonal=diagonal)

    def _fuses(self, x: Array) -> bool:
        return self.holds(x) and self.dtype_name(x) in NARROW_FLOATS

    @abstractmethod
    def _fused(self, x: Array, split: bool, multiprocessors: int) -> tuple[Array, Array, Array]:
        """Hand ``x`` to `triton_gram.fused_centred_gram`."""

    # Decompositions

    def eigvalsh(self, matrix: Array) -> Array:
        parts = [self.xp.linalg.eigvalsh(part) for part in self._solvable(matrix)]
        return self.xp.flip(self._joined(parts, matrix.shape[:-1]), axis=-1)

    def eigh(self, matrix: Array) -> tuple[Array, Callable[[int], Array]]:
        values, vectors = zip(*map(self.xp.linalg.eigh, self._solvable(matrix)), strict=True)
        return self._largest_first(
            self._joined(values, matrix.shape[:-1]), self._joined(vectors, matrix.shape)
        )

    def _solvable(self, matrix: Array) -> list[Array]:
        """Cut a stack of matrices, by count and by bytes, into what one call can solve."""
        if matrix.ndim == 2:
            return [matrix]
        p = matrix.shape[-1]
        stack = self.xp.reshape(matrix, (-1, p, p))
        most = min(self.block_rows(p * p, "float64"), _MOST_MATRICES)
        return [stack[cut, ...] for cut in spans(len(stack), most)]

    def _joined(self, parts: Sequence[Array], shape: tuple[int, ...]) -> Array:
        return self.xp.reshape(parts[0] if len(parts) == 1 else self.xp.concat(parts), shape)


def _chosen_kernel() -> str:
    kernel = os.environ.get(KERNEL_SWITCH, "")
    if kernel not in ("", "float64", "split"):
        raise ValueError(
            f"{KERNEL_SWITCH}={kernel!r} is unknown. Use float64 or split, or unset it."
        )
    return kernel


def _copy_in_threads(source: np.ndarray, target: np.ndarray) -> None:
    """One core cannot copy as fast as the bus can carry."""

    def work(boxes: Iterable[tuple[slice, ...]]) -> None:
        for box in boxes:
            target[box] = source[box]

    host.share(work, tiles(source.shape, (1 << 23) // target.itemsize))
