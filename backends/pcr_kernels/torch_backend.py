"""PyTorch. CPU tensors are read through NumPy views, whose BLAS has a one-triangle product."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch

from .blocks import Array
from .dispatch import host
from .standard import Backend


class TorchBackend(Backend):
    #: Turned off by the tests, to run the code for accelerators on CPU tensors.
    numpy_views = True

    def __init__(self, device: torch.device) -> None:
        self.xp = xp
        self.data_device = device
        self.has_float64 = device.type != "mps"
        self.device = device if self.has_float64 else torch.device("cpu")
        self.on_gpu = device.type != "cpu"
        if self.on_gpu:
            self.block_bytes = 1 << 28

    def reader(self, x: Array, *, graph: bool = False) -> tuple[Backend, Array]:
        if graph and x.requires_grad and torch.is_grad_enabled():
            return self, x
        x = x.detach()
        if self.on_gpu or not self.numpy_views:
            return self, x
        # PyTorch widens half precision far faster than NumPy, which lacks bfloat16 anyway.
        return host, x if x.is_floating_point() and x.itemsize < 4 else x.numpy(force=True)

    def owns(self, x: Array) -> bool:
        return isinstance(x, torch.Tensor)

    def to_numpy(self, x: Array) -> np.ndarray:
        x = x.detach().cpu()
        return (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy(force=True)

    def put(self, x: Array, dtype: str = "float64", device: Any = None) -> Array:
        if device is None:
            device = self.data_device if dtype == "float32" else self.device
        if not self.owns(x):
            x = torch.from_numpy(np.require(host.put(x, dtype), None, ["C", "W"]))
        kind = getattr(torch, dtype)
        return x.to(device).to(kind) if dtype == "float64" else x.to(kind).to(device)

    @contextmanager
    def guard(self) -> Iterator[None]:
        settings = torch.backends.cuda.matmul if self.on_gpu else torch.backends.mkldnn.matmul
        before = settings.fp32_precision
        settings.fp32_precision = "ieee"
        try:
            with torch.autocast(self.data_device.type, enabled=False):
                yield
        finally:
            settings.fp32_precision = before

    def free_bytes(self) -> int:
        if self.data_device.type == "cuda":
            return torch.cuda.mem_get_info(self.data_device)[1]
        return super().free_bytes()
