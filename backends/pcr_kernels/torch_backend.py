"""PyTorch. CPU tensors go through NumPy views, since its BLAS has a one-triangle product."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch

from . import convert
from .accelerator import Accelerator
from .blocks import Array
from .numpy_backend import host
from .scipy_rows import ScipyRows
from .settings import Held
from .standard import Backend, Card
from .torch_rows import TorchRows

_SWITCHES: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]


def _is_reduced() -> bool:
    return any(switch.fp32_precision not in ("none", "ieee") for switch in _SWITCHES)


def _full_float32() -> None:
    """Switch off TF32 and bfloat16 products."""
    if _is_reduced():
        torch.set_float32_matmul_precision("highest")


def _saved_precision() -> Callable[[], None]:
    if not _is_reduced():
        return lambda: None
    before = [switch.fp32_precision for switch in _SWITCHES]
    # PyTorch has an older setting too. Reading either raises, in any thread, while the two
    # disagree, so they must move together.
    try:
        level = torch.get_float32_matmul_precision()
    except RuntimeError:  # they disagree already: only the newer ones were set
        level = "highest"

    def restore() -> None:
        torch.set_float32_matmul_precision(level)
        for switch, value in zip(_SWITCHES, before, strict=True):
            if level == "highest" or switch.fp32_precision != value:
                switch.fp32_precision = "none"  # which inherits, as the value may have done
            if switch.fp32_precision != value:
                switch.fp32_precision = value

    return restore


_FULL_FLOAT32 = Held(_saved_precision, _full_float32)


class TorchBackend(Accelerator):
    def __init__(self, device: torch.device) -> None:
        self.xp = xp
        self.data_device = device
        self.has_float64 = "float64" in xp.__array_namespace_info__().dtypes(device=device)
        self.device = device if self.has_float64 else torch.device("cpu")
        self.on_gpu = device.type != "cpu"
        if device.type == "cuda":
            card = torch.cuda.get_device_properties(device)
            self.card = Card((card.major, card.minor), card.multi_processor_count)
        elif not self.on_gpu:
            self.block_bytes = Backend.block_bytes

    def reader(self, x: Array, *, graph: bool = False) -> tuple[Backend, Array]:
        if convert.is_sparse(x):
            return self._sparse_reader(x, graph)
        if graph and x.requires_grad and torch.is_grad_enabled():
            return self, x
        x = x.detach()
        if self.on_gpu:
            return self, x
        # PyTorch widens half precision far faster than NumPy, which lacks bfloat16 anyway.
        return host, x if x.is_floating_point() and x.itemsize < 4 else x.numpy(force=True)

    def _sparse_reader(self, x: Array, graph: bool) -> tuple[Backend, Array]:
        if isinstance(x, TorchRows):
            return self, x
        if graph and x.requires_grad and torch.is_grad_enabled():
            raise TypeError(
                "Gradients do not flow to a sparse tensor. Detach it, or make it dense."
            )
        if self.card:
            return self, TorchRows.of(x.detach())
        rows = TorchRows.of(x.detach().cpu())  # other devices lack float64, or sparse products
        return host, ScipyRows.over(
            rows.values.numpy(), rows.columns.numpy(), rows.starts, rows.width
        )

    def owns(self, x: Array) -> bool:
        return isinstance(x, torch.Tensor)

    def holds(self, x: Array) -> bool:
        return self.owns(x) and x.device == self.data_device

    def put(self, x: Array, dtype: str = "float64", device: Any = None) -> Array:
        if device is None:
            device = self.data_device if dtype == "float32" else self.device
        x = convert.dense(x)
        # An upload would cut a tensor from its graph.
        tensor = self.owns(x) and (self.holds(x) or not x.is_cpu or x.requires_grad)
        if self.card and not tensor:
            return self.upload(x, dtype)
        if not self.owns(x):
            x = torch.from_numpy(np.require(host.put(x, dtype), None, ["C", "W"]))
        kind = getattr(torch, dtype)
        # Float64 may exist on only one of the two devices.
        return x.to(device).to(kind) if dtype == "float64" else x.to(kind).to(device)

    def take(self, x: Array, indices: np.ndarray, axis: int, dtype: str) -> Array:
        if not self.holds(x):
            return super().take(x, indices, axis, dtype)
        kind = "int32" if indices.dtype == np.int32 else "int64"
        return self.put(x.index_select(axis, self.put(indices, kind, x.device)), dtype)

    def buffer(self, shape: tuple[int, ...], dtype: str) -> Array:
        with torch.inference_mode(False):  # or a call outside that mode could not write to it
            return super().buffer(shape, dtype)

    def _unclaimed_bytes(self) -> int:
        return torch.cuda.mem_get_info(self.data_device)[0]

    def _cached_bytes(self) -> int:
        device = self.data_device
        return torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)

    def _pinned(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, np.ndarray]:
        # PyTorch keeps these for reuse, and not before the copies that read them are done.
        buffer = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu", pin_memory=True)
        return buffer, buffer.numpy()

    def _send(self, pinned: Any, target: Array) -> Any:
        target.copy_(pinned, non_blocking=True)
        return torch.cuda.current_stream(target.device).record_event()

    def _subtract(self, x: Array, shift: Array, out: Array) -> None:
        torch.sub(x, shift, out=out)

    def plus_outer(self, matrix: Array, left: Array, right: Array) -> Array:
        return torch.addcmul(matrix, left[..., :, None], right[..., None, :])

    def project(
        self, x: Array, shift: Array | None, matrix: Array, bias: Array, dtype: str
    ) -> tuple[Array, bool]:
        if self.owns(x) and x.requires_grad:  # the result must stay in the graph
            x = x.to(self.data_device)
        return super().project(x, shift, matrix, bias, dtype)

    @contextmanager
    def guard(self) -> Iterator[None]:
        kind = self.data_device.type
        with super().guard(), _FULL_FLOAT32.hold(), ExitStack() as stack:
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
            if self.card:  # Triton launches on the current device, not on its arguments'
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
        """Before 2.12, PyTorch gives cuSOLVER a stack's matrices one by one, above order 32.

        One small solve takes a GPU milliseconds, and LAPACK can do one on every core.
        """
        *batch, p = matrix.shape[:-1]
        if self.card is None or prod(batch) == 1 or not 32 < p <= 512:
            return False
        return torch.__version__ < "2.12.0.dev0"

    def _host_stack(self, matrix: Array) -> np.ndarray:
        return self.to_numpy(matrix).reshape(-1, *matrix.shape[-2:])
