"""CuPy."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx
import numpy as np
from cupy._core import _routines_linalg as products
from cupy.cuda import cublas

from . import convert
from .accelerator import Accelerator
from .blocks import Array
from .compressed import Compressed
from .settings import Held
from .standard import Backend, Card


def _saved_precision() -> Callable[[], None]:
    # CUPY_TF32 is read once into this setting, which has no public name.
    before = products.get_compute_type(np.float32)
    return lambda: products.set_compute_type(np.float32, before)


_FULL_FLOAT32 = Held(
    _saved_precision, lambda: products.set_compute_type(np.float32, products.COMPUTE_TYPE_DEFAULT)
)


class CupyBackend(Accelerator):
    on_gpu = True

    def __init__(self, index: int) -> None:
        self.xp = xp
        self.data_device = self.device = device = cupy.cuda.Device(index)
        self.has_float64 = True
        capability = divmod(int(device.compute_capability), 10)
        self.card = Card(capability, device.attributes["MultiProcessorCount"])

    def _unclaimed_bytes(self) -> int:
        return int(self.device.mem_info[0])

    def _cached_bytes(self) -> int:
        with cupy.cuda.Device(self.device.id):
            return int(cupy.get_default_memory_pool().free_bytes())

    def reader(self, x: Array, *, graph: bool = False) -> tuple[Backend, Array]:
        if isinstance(x, Compressed) or not convert.is_sparse(x):
            return self, x
        from .cupy_rows import CupyRows

        with cupy.cuda.Device(self.device.id):
            return self, CupyRows.of(x)

    def owns(self, x: Array) -> bool:
        return isinstance(x, cupy.ndarray)

    def holds(self, x: Array) -> bool:
        return self.owns(x) and x.device.id == self.device.id

    def put(self, x: Array, dtype: str = "float64", device: Any = None) -> Array:
        with cupy.cuda.Device(self.device.id):
            x = convert.dense(x)
            return cupy.asarray(x, dtype) if self.owns(x) else self.upload(x, dtype)

    def _pinned(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, np.ndarray]:
        buffer = cupyx.empty_pinned(shape, dtype)
        return buffer, buffer

    def _send(self, pinned: Any, target: Array) -> Any:
        target.set(pinned)
        done = cupy.cuda.get_current_stream().record()
        # The pool would otherwise hand the buffer out again while the copy still reads it.
        cupy.cuda.pinned_memory._add_to_watch_list(done, pinned)
        return done

    @contextmanager
    def guard(self) -> Iterator[None]:
        # CuPy works on the current device, not the array's, and ignores a solver's failure.
        device, raising = cupy.cuda.Device(self.device.id), cupyx.errstate(linalg="raise")
        with super().guard(), device, raising, _FULL_FLOAT32.hold():
            yield

    def _subtract(self, x: Array, shift: Array, out: Array) -> None:
        cupy.subtract(x, shift, out=out)

    def _gram_in_runs(self, block: Array, run: int) -> Array:
        return super()._gram_in_runs(cupy.ascontiguousarray(block), run)

    def _panel_products(self, runs: Array, panel: slice) -> Array:
        # CuPy's stacked product would copy both operands, where cuBLAS can read them in place:
        # it needs only contiguous rows, and one stride from each run to the next.
        if runs.ndim > 3:
            runs = cupy.ascontiguousarray(runs)
        *stack, length, p = runs.shape
        rows, columns = panel.stop - panel.start, p - panel.start
        out = cupy.empty((*stack, rows, columns), runs.dtype)
        gemm = cublas.dgemmStridedBatched if runs.itemsize == 8 else cublas.sgemmStridedBatched
        one, zero = np.ones((), runs.dtype), np.zeros((), runs.dtype)
        run_step, row_step = (stride // runs.itemsize for stride in runs.strides[-3:-1])
        if runs.flags.c_contiguous:  # in which an axis of length 1 may have any stride
            run_step, row_step = length * p, p
        operand = runs.data.ptr + panel.start * runs.itemsize, row_step, run_step
        # cuBLAS is column-major, so it sees each run, and writes each product, transposed.
        gemm(
            cupy.cuda.device.get_cublas_handle(),
            *(cublas.CUBLAS_OP_N, cublas.CUBLAS_OP_T, columns, rows, length),
            *(one.ctypes.data, *operand, *operand),
            *(zero.ctypes.data, out.data.ptr, columns, rows * columns),
            prod(stack),
        )
        return out

    def _fuses(self, x: Array) -> bool:
        return super()._fuses(x) and min(x.strides) >= 0  # a tensor cannot run backwards

    def _fused(self, x: Array, split: bool, multiprocessors: int) -> tuple[Array, Array, Array]:
        # Triton launches through PyTorch. DLPack copies nothing, and orders the two streams.
        import torch

        from .triton_gram import fused_centred_gram

        parts = fused_centred_gram(
            torch.from_dlpack(x), split=split, multiprocessors=multiprocessors
        )
        origin, offset, scatter = (cupy.from_dlpack(part).copy() for part in parts)
        # PyTorch may reuse their memory as soon as they are dropped, so the copies must be done.
        cupy.cuda.get_current_stream().synchronize()
        return origin, offset, scatter

    def _solvable(self, matrix: Array) -> list[Array]:
        # CuPy sends every stack to a Jacobi solver, which suits only small matrices. A lone matrix
        # gets divide and conquer.
        p = matrix.shape[-1]
        if p > 256 or matrix.size == p * p:
            return list(matrix.reshape(-1, p, p))
        return super()._solvable(matrix)
