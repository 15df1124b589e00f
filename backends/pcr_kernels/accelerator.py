"""What PyTorch and CuPy share: products and transfers shaped for a GPU, from library calls."""

import os
import sys
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from .blocks import Array, spans, tiles
from .dispatch import backend_for, host
from .standard import Backend

KERNEL_SWITCH = "PCR_GRAM_KERNEL"
_NARROW_FLOATS = ("float16", "bfloat16", "float32")
# The data-centre cards, whose float64 is at least half as fast as their float32.
_FAST_FLOAT64 = {(6, 0), (7, 0), (8, 0), (9, 0), (10, 0)}


@dataclass(frozen=True)
class Card:
    """A CUDA device."""

    capability: tuple[int, int]
    multiprocessors: int
    memory: int


class Accelerator(Backend, ABC):
    """A backend that queues large operations, and does not wait for their results."""

    planned_blocks = sys.maxsize  # each plan waits for the device
    staging_bytes = 1 << 26
    card: Card | None = None

    def _use(self, card: Card) -> None:
        self.card, self.on_gpu = card, True
        self.block_bytes = min(card.memory // 64, 1 << 30)

    def free_bytes(self) -> int:
        return self.card.memory if self.card else super().free_bytes()

    # Transfers

    @abstractmethod
    def holds(self, x: Array) -> bool:
        """Whether operations can take ``x`` as it is."""

    @abstractmethod
    def _pinned(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, np.ndarray]:
        """Return a host buffer that the device can read by itself, and a NumPy view of it."""

    @abstractmethod
    def _send(self, pinned: Any, target: Array) -> Any:
        """Start a copy. Return something whose ``synchronize`` waits for it, or None if done."""

    def upload(self, x: Array, dtype: str) -> Array:
        """Copy a host array to the device, filling one pinned buffer while another travels."""
        x = backend_for(x).to_numpy(x)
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
            if copy := self._send(pinned, out[cells]):
                travelling.append((copy, pinned))
        return self.xp.astype(out, getattr(self.xp, dtype), copy=False)

    def project(
        self, x: Array, shift: Array | None, matrix: Array, bias: Array, dtype: str
    ) -> tuple[Array, bool]:
        """As `Backend.project`. The result for host data is on the host, since it may not fit."""
        if self.holds(x) or not self.on_gpu:
            return super().project(x, shift, matrix, bias, dtype)
        out: Array = np.empty((*x.shape[:-1], matrix.shape[-1]), dtype)
        finite = True
        for box in tiles(tuple(x.shape[:-1]), self.block_rows(max(matrix.shape[-2:]), dtype)):
            own, cells = (*box[: matrix.ndim - 2], ...), (*box, ...)
            part, sound = super().project(
                x[cells], None if shift is None else shift[own], matrix[own], bias[own], dtype
            )
            out[cells], finite = self.to_numpy(part), finite and sound
        return out, finite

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
        return self.holds(x) and self.dtype_name(x) in _NARROW_FLOATS

    @abstractmethod
    def _fused(self, x: Array, split: bool, multiprocessors: int) -> tuple[Array, Array, Array]:
        """Hand ``x`` to `triton_gram.fused_centred_gram`."""

    def shifted(self, x: Array, shift: Array, dtype: str) -> Array:
        if not self.holds(x):
            x = self.put(x, dtype)
        if self.dtype_name(x) in _NARROW_FLOATS and (self.has_float64 or dtype == "float32"):
            return x - shift  # widens as it subtracts, in one pass
        return super().shifted(x, shift, dtype)

    def gram(self, block: Array) -> Array:
        # cuBLAS adds a product's terms one after another, and equal terms all round the same way:
        # by up to 2e-8 of the sum for each term in float32, and 4e-17 in float64.
        return self._triangle(block, 128 if self.dtype_name(block) == "float32" else 512)

    def precise_gram(self, block: Array) -> Array:
        return self._triangle(block, 64)

    def _triangle(self, block: Array, run: int) -> Array:
        """Multiply each run of rows apart, on and above the diagonal, and add up in float64."""
        xp = self.xp
        *batch, n, p = block.shape
        width = 128 * -(-p // 1024)  # at most eight panels, which skip 44% of the work
        # As many runs at a time as keep their products within the size of a block.
        together = self.block_rows(prod(batch) * min(width, p) * p, self.dtype_name(block))
        cuts = spans(n - n % run, together * run) + ([slice(n - n % run, n)] if n % run else [])
        out = self.full((*batch, p, p), 0)
        for cut in cuts:
            length = min(run, cut.stop - cut.start)
            runs = xp.reshape(block[..., cut, :], (*batch, -1, length, p))
            for panel in spans(p, width):
                products = self._panel_products(runs, panel)
                sums = self.column_sums(xp.reshape(products, (*runs.shape[:-2], -1)))
                out[..., panel, panel.start :] += xp.reshape(sums, (*batch, *products.shape[-2:]))
        return xp.triu(out) + xp.triu(out, k=1).mT

    def _panel_products(self, runs: Array, panel: slice) -> Array:
        """Return each run's products of the panel's columns with those from its first on."""
        return runs[..., panel].mT @ runs[..., panel.start :]

    def column_sums(self, block: Array) -> Array:
        # Folding keeps float32 sums short and reads in long lines, with no float64 copy.
        xp = self.xp
        while block.shape[-2] > (fold := 16 if self.dtype_name(block) == "float32" else 256):
            *batch, n, p = block.shape
            whole = n - n % fold
            folded = xp.sum(xp.reshape(block[..., :whole, :], (*batch, fold, -1, p)), axis=-3)
            if whole < n:
                folded[..., 0, :] += xp.sum(block[..., whole:, :], axis=-2)
            block = self.put(folded) if self.has_float64 else folded
        return self.put(xp.sum(block, axis=-2))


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
