"""CuPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat.cupy as xp
import cupy
import cupyx
import numpy as np

from .blocks import Array
from .dispatch import host
from .standard import Backend


class CupyBackend(Backend):
    block_bytes = 1 << 28
    on_gpu = True

    def __init__(self, index: int) -> None:
        self.xp = xp
        self.data_device = self.device = cupy.cuda.Device(index)
        self.has_float64 = True

    def owns(self, x: Array) -> bool:
        return isinstance(x, cupy.ndarray)

    def to_numpy(self, x: Array) -> np.ndarray:
        return cupy.asnumpy(x)

    def put(self, x: Array, dtype: str = "float64", device: Any = None) -> Array:
        with self.device:
            return cupy.asarray(x if self.owns(x) else host.put(x, dtype), dtype)

    @contextmanager
    def guard(self) -> Iterator[None]:
        with self.device, cupyx.errstate(linalg="raise"):
            yield

    def free_bytes(self) -> int:
        return int(self.device.mem_info[1])
