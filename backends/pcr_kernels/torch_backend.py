"""PyTorch. CPU tensors go through NumPy views, since its BLAS has a one-triangle product."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch

from .accelerator import Accelerator, Card
from .blocks import Array
from .dispatch import host
from .settings import Held
from .standard import Backend


def _full_float32(settings: Any) -> Callable[[], None]:
    # Only `fp32_precision` is safe to read: the older switches raise once a user has set it.
    before = settings.fp32_precision
    if before in ("none", "ieee"):
        return lambda: None
    settings.fp32_precision = "ieee"

    def restore() -> None:
        settings.fp32_precision = "none"  # which inherits, if that is where the value came from
        if settings.fp32_precision != before:
            settings.fp32_precision = before

    return restore


_FULL_FLOAT32 = {
    "cuda": Held(partial(_full_float32, torch.backends.cuda.matmul)),
    "cpu": Held(partial(_full_float32, torch.backends.mkldnn.matmul)),  # type: ignore[attr-defined]
}


class TorchBackend(Accelerator):
    #: Turned off by the tests, to run the code for accelerators on CPU tensors.
    numpy_views = True

    def __init__(self, device: torch.device) -> None:
        self.xp = xp
        self.data_device = device
        self.has_float64 = "float64" in xp.__array_namespace_info__().dtypes(device=device)
        self.device = device if self.has_float64 else torch.device("cpu")
        self.on_gpu = device.type != "cpu"
        self._cuda = device.type == "cuda"
        #: Before 2.12, PyTorch gives cuSOLVER a stack's matrices one by one, above order 32.
        self.solves_one_by_one = self._cuda and torch.__version__ < "2.12.0.dev0"
        if self._cuda:
            card = torch.cuda.get_device_properties(device)
            self._use(Card((card.major, card.minor), card.multi_processor_count, card.total_memory))
        elif self.on_gpu:
            self.block_bytes = 1 << 27

    def reader(self, x: Array, *, graph: bool = False) -> tuple[Backend, Array]:
        if x.layout != torch.strided:
            raise TypeError(f"A {x.layout} tensor cannot be read. Make it dense, or SciPy sparse.")
        if graph and x.requires_grad and torch.is_grad_enabled():
            return self, x
        x = x.detach()
        if self.on_gpu or not self.numpy_views:
            return self, x
        # PyTorch widens half precision far faster than NumPy, which lacks bfloat16 anyway.
        return host, x if x.is_floating_point() and x.itemsize < 4 else x.numpy(force=True)

    def owns(self, x: Array) -> bool:
        return isinstance(x, torch.Tensor)

    def holds(self, x: Array) -> bool:
        return self.owns(x) and x.device == self.data_device

    def to_numpy(self, x: Array) -> np.ndarray:
        x = x.detach().cpu()
        return (x.float() if x.is_floating_point() and x.itemsize < 4 else x).numpy(force=True)

    def put(self, x: Array, dtype: str = "float64", device: Any = None) -> Array:
        if device is None:
            device = self.data_device if dtype == "float32" else self.device
        # An upload would cut a tensor from its graph.
        tensor = self.owns(x) and (self.holds(x) or not x.is_cpu or x.requires_grad)
        if self.card and not tensor:
            return self.upload(x, dtype)
        if not self.owns(x):
            x = torch.from_numpy(np.require(host.put(x, dtype), None, ["C", "W"]))
        kind = getattr(torch, dtype)
        # Float64 may exist on only one of the two devices.
        return x.to(device).to(kind) if dtype == "float64" else x.to(kind).to(device)

    def _pinned(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, np.ndarray]:
        # PyTorch keeps these for reuse, and not before the copies that read them are done.
        buffer = torch.empty(
            shape, dtype=getattr(torch, dtype), device="cpu", pin_memory=self._cuda
        )
        return buffer, buffer.numpy()

    def _send(self, pinned: Any, target: Array) -> Any:
        target.copy_(pinned, non_blocking=True)
        return torch.cuda.current_stream(target.device).record_event() if self._cuda else None

    def project(
        self, x: Array, shift: Array | None, matrix: Array, bias: Array, dtype: str
    ) -> tuple[Array, bool]:
        if self.owns(x) and x.requires_grad:  # the result must stay in the graph
            x = x.to(self.data_device)
        return super().project(x, shift, matrix, bias, dtype)

    @contextmanager
    def guard(self) -> Iterator[None]:
        kind = self.data_device.type
        with ExitStack() as stack:
            if kind in _FULL_FLOAT32:
                stack.enter_context(_FULL_FLOAT32[kind])
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
            if self._cuda:  # Triton launches on the current device, not on its arguments'
                stack.enter_context(torch.cuda.device(self.data_device))
            yield

    def _fused(self, x: Array, split: bool, multiprocessors: int) -> tuple[Array, Array, Array]:
        from .triton_gram import fused_centred_gram

        return fused_centred_gram(x, split=split, multiprocessors=multiprocessors)

    def eigvalsh(self, matrix: Array) -> Array:
        if not self._host_solves_faster(matrix):
            return super().eigvalsh(matrix)
        return self.put(host.eigvalsh(self._host_stack(matrix))).reshape(matrix.shape[:-1])

    def eigh(self, matrix: Array) -> tuple[Array, Callable[[int], Array]]:
        if not self._host_solves_faster(matrix):
            return super().eigh(matrix)
        *batch, p = matrix.shape[:-1]
        values, leading = host.eigh(self._host_stack(matrix))
        return self.put(values).reshape(*batch, p), lambda k: self.put(leading(k)).view(
            *batch, k, p
        )

    def _host_solves_faster(self, matrix: Array) -> bool:
        """One small solve takes a GPU milliseconds, and LAPACK can do one on every core."""
        *batch, p = matrix.shape[:-1]
        return self.solves_one_by_one and prod(batch) > 1 and 32 < p <= 512

    def _host_stack(self, matrix: Array) -> np.ndarray:
        return self.to_numpy(matrix).reshape(-1, *matrix.shape[-2:])
