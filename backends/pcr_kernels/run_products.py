"""Gram products for a GPU: short runs of rows multiplied apart, and added up in float64.

cuBLAS adds a product's terms one after another, and equal terms all round the same way. A sum
with K equal terms is off by up to K * 1.5e-8 of itself in float32, and K * 3e-17 in float64. So
no product spans more than a run of rows. Runs also give a narrow table enough products to keep
every multiprocessor busy.
"""

from abc import ABC, abstractmethod
from functools import reduce
from itertools import count
from math import ceil, isqrt, prod
from operator import iadd

import numpy as np

from .blocks import Array, spans
from .gram import Columns
from .standard import Backend

NARROW_FLOATS = ("float16", "bfloat16", "float32")
# The rows of a run in which every term may be equal. The first is for `Backend.precise_gram`.
_PRECISE_RUN, _RUN = 64, {"float32": 128, "float64": 512}
# A run that takes every r-th row sees each value only as often as the whole block does, however
# the rows are sorted. A block that needs no `precise_gram` has no value in over 40% of them.
_PRECISE_INTERLEAVED_RUN, _INTERLEAVED_RUN = 192, 448
_LEAST_STRIDE = 29  # r is a prime from here up, so that no usual period of the rows matches it
# Under this many multiply-adds, skipping the lower triangle saves less than its launches cost.
_WORTH_PANELS = 1 << 33


class RunProducts(Backend, ABC):
    """The products of `Backend`, from stacked matrix products alone."""

    @abstractmethod
    def holds(self, x: Array) -> bool:
        """Whether operations can take ``x`` as it is."""

    @abstractmethod
    def _subtract(self, x: Array, shift: Array, out: Array) -> None:
        """Write ``x - shift`` to ``out`` in one pass, widening ``x`` on the way."""

    def _loaded(self, x: Array, dtype: str) -> Array:
        """Return ``x`` on the device, left narrow if a subtraction can widen it to ``dtype``."""
        narrow = self.dtype_name(x) in NARROW_FLOATS
        if not (narrow and (self.has_float64 or dtype == "float32")):
            return self.put(x, dtype)
        return x if self.holds(x) else self.put(x, "float32")

    def _difference(self, x: Array, shift: Array, dtype: str) -> Array:
        return self._loaded(x, dtype) - shift

    def sums_and_products(
        self, x: Array, shift: Array, roots: Array | None, dtype: str, precise: Columns
    ) -> tuple[Array, Array]:
        xp, (*batch, n, p) = self.xp, x.shape
        if self.outruns_float64(x, shift):
            x, shift = self.shifted(x, shift, dtype), xp.zeros_like(shift)
        x = self._loaded(x, dtype)
        runs, interleaved = self._plan_runs(x, dtype, bool(np.any(precise)))
        length = ceil(n / runs)
        # Columns of ones make the same product give the sums, and align each row to 16 bytes.
        # Rows of zeros fill the last run.
        width = p + 4 - p % 4
        block = xp.empty((*batch, runs * length, width), dtype=shift.dtype, device=shift.device)
        self._subtract(x, shift, block[..., :n, :p])
        block[..., :n, p:] = 1
        if n < runs * length:
            block[..., n:, :] = 0
        if roots is not None:
            rows = block[..., :n, :]
            rows *= roots
        if interleaved:
            stack = xp.permute_dims(xp.reshape(block, (length, runs, width)), (1, 0, 2))
        else:
            stack = xp.reshape(block, (*batch, runs, length, width))
        products = self._summed_products(stack, p)
        return self.copy(products[..., p]), products[..., :p]

    def _plan_runs(self, x: Array, dtype: str, precise: bool) -> tuple[int, bool]:
        """Return how many runs to deal the rows to, and whether to deal them in turn.

        Each run writes a p x p product, so where accuracy allows, more columns get longer runs.
        """
        n, p = x.shape[-2:]
        run = _PRECISE_RUN if precise else _RUN[dtype]
        if dtype == "float64" and self.dtype_name(x) in NARROW_FLOATS:
            run = min(max(8 * p, run), 4096)  # a bias of 1e-13 is still under the data's rounding
        elif dtype == "float32" and x.ndim == 2 and n > _LEAST_STRIDE * run:
            longest = _PRECISE_INTERLEAVED_RUN if precise else _INTERLEAVED_RUN
            least = ceil(n / min(max(2 * p, run), longest))
            return _next_prime(max(least, _LEAST_STRIDE)), True
        return ceil(n / run), False

    def gram(self, block: Array) -> Array:
        return self._gram_in_runs(block, _RUN[self.dtype_name(block)])

    def precise_gram(self, block: Array) -> Array:
        return self._gram_in_runs(block, _PRECISE_RUN)

    def _gram_in_runs(self, block: Array, run: int) -> Array:
        *batch, n, p = block.shape
        whole = n - n % run
        parts = [(block[..., :whole, :], run), (block[..., whole:, :], n - whole)]
        stacks = (
            self.xp.reshape(rows, (*batch, -1, length, p))
            for rows, length in parts
            if rows.shape[-2]
        )
        return reduce(iadd, (self._summed_products(stack, p) for stack in stacks))

    def _summed_products(self, runs: Array, p: int) -> Array:
        """Return the float64 sum of ``run[:, :p].T @ run`` over a stack (..., runs, rows, width).

        A large product is taken in at most eight panels on and above the diagonal, which skip up
        to 44% of the work.
        """
        *batch, _, _, width = runs.shape
        if p <= 128 or prod(runs.shape[:-1]) * p * p < _WORTH_PANELS:
            return self._summed_panel(runs, slice(0, p))
        out = self.xp.empty((*batch, p, width), dtype=self.xp.float64, device=self.device)
        for panel in spans(p, 128 * ceil(p / 1024)):
            out[..., panel, panel.start :] = self._summed_panel(runs, panel)
            out[..., panel.stop :, panel] = out[..., panel, panel.stop : p].mT
        return out

    def _summed_panel(self, runs: Array, panel: slice) -> Array:
        xp, (*batch, number, _, width) = self.xp, runs.shape
        shape = (*batch, panel.stop - panel.start, width - panel.start)

        def summed(cut: slice) -> Array:
            products = self._panel_products(runs[..., cut, :, :], panel)
            if products.shape[-3] == 1:
                return self.put(products[..., 0, :, :])
            flat = xp.reshape(products, (*products.shape[:-2], -1))
            return xp.reshape(self.column_sums(flat), shape)

        # As many runs at a time as keep their products within the size of a block.
        together = self.block_rows(prod(shape), self.dtype_name(runs))
        return reduce(iadd, map(summed, spans(number, together)))

    def _panel_products(self, runs: Array, panel: slice) -> Array:
        """Return each run's products of the panel's columns with those from its first on."""
        return runs[..., panel].mT @ runs[..., panel.start :]

    def column_sums(self, block: Array) -> Array:
        # Folding keeps float32 sums short and reads in long lines, with no float64 copy.
        xp = self.xp
        while block.shape[-2] > (fold := 32 if self.dtype_name(block) == "float32" else 256):
            *batch, n, p = block.shape
            whole = n - n % fold
            folded = xp.sum(xp.reshape(block[..., :whole, :], (*batch, fold, -1, p)), axis=-3)
            if whole < n:
                first = folded[..., 0, :]
                first += xp.sum(block[..., whole:, :], axis=-2)
            block = self.put(folded) if self.has_float64 else folded
        return self.put(xp.sum(block, axis=-2))


def _next_prime(least: int) -> int:
    return next(q for q in count(least) if all(q % d for d in range(2, isqrt(q) + 1)))
