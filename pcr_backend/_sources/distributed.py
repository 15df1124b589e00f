"""One fit from the shards of a `torch.distributed` group. Only moments, and a sample if a rule asks
for one, leave a rank.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

from pcr_kernels import Array, Backend, backend_for, host

from .._data.moments import Moments, join
from .._data.output import OutputSpec

Result = TypeVar("Result")


@dataclass(frozen=True)
class _Shard:
    """What the other ranks must know of a rank's moments before its arrays can travel."""

    shape: tuple[int, ...]  # the leading axes and the width
    names: tuple[str, ...] | None
    frames: str | None
    tensors: str | None  # the type of device, if the rows were tensors
    dtype: str
    error: float
    eps: float
    has_unit: bool
    has_weight: bool


def together(group: Any, work: Callable[[], Result]) -> Result:
    """Do this rank's ``work``. If any rank's fails, all raise, so that none is left waiting."""
    if dist.get_rank(group) < 0:
        raise ValueError("This process is not in process_group. Only its members may fit.")
    try:
        result = work()
    except Exception as error:
        from_all((isinstance(error, ValueError), f"{type(error).__name__}: {error}"), group)
        raise
    for rank, failure in enumerate(from_all(None, group)):
        if failure is not None:
            bad_input, message = failure
            raise (ValueError if bad_input else RuntimeError)(f"Rank {rank} failed. {message}")
    return result


def pool(moments: Moments | None, group: Any) -> Moments:
    """Merge every rank's moments up a fixed tree, and give the same bits back to all."""
    shards = from_all(None if moments is None else _describe(moments), group)
    common = _common(shards)
    if moments is not None:
        backend, results = moments.backend, moments.output.backend
    elif common.tensors:
        results = backend_for(torch.empty(0, device=common.tensors))
        backend, _ = results.reader(torch.empty(0, device=common.tensors))
    else:
        backend = results = host
    wire = _Wire(
        common, backend, OutputSpec(results, common.dtype, common.names, common.frames), group
    )

    holders, rank = [rank for rank, shard in enumerate(shards) if shard], dist.get_rank(group)
    with backend.guard():
        while len(holders) > 1:
            for receiver, sender in zip(holders[::2], holders[1::2], strict=False):
                if rank == sender:
                    dist.send(wire.pack(moments), group=group, group_dst=receiver)
                elif rank == receiver and moments is not None:
                    theirs = wire.pack(None)
                    dist.recv(theirs, group=group, group_src=sender)
                    moments = join(moments, wire.unpack(theirs), "fit")
            holders = holders[::2]
        total = wire.pack(moments if rank == holders[0] else None)
        dist.broadcast(total, group=group, group_src=holders[0])
        return wire.unpack(total)


def from_first(x: Array, backend: Backend, group: Any) -> Array:
    """Return rank 0's array in the place of this rank's, which must have the same shape."""
    sent = _tensor(x, group).clone(memory_format=torch.contiguous_format)
    dist.broadcast(sent, group=group, group_src=0)
    return backend.put(sent, backend.dtype_name(x), x.device)


def _describe(moments: Moments) -> _Shard:
    output, device = moments.output, moments.output.backend.data_device
    return _Shard(
        tuple(moments.origin.shape),
        output.names,
        output.frames,
        device.type if isinstance(device, torch.device) else None,
        output.dtype,
        moments.error,
        moments.eps,
        moments.unit is not None,
        moments.weight is not None,
    )


def _common(shards: list[_Shard | None]) -> _Shard:
    """Describe the merged moments. Every rank sees the same list, and so the same error."""
    present = {rank: shard for rank, shard in enumerate(shards) if shard}
    if not present:
        raise ValueError("No rank has any rows.")
    first, *_ = each = present.values()
    if any(shard.shape != first.shape for shard in each):
        shapes = ", ".join(f"{shard.shape} on rank {rank}" for rank, shard in present.items())
        raise ValueError(f"All ranks need the same leading axes and width, but there are {shapes}.")
    if len({shard.names for shard in each} - {None}) > 1:
        raise ValueError("The ranks' columns differ in their names or their order.")
    return replace(
        first,
        dtype=max(shard.dtype for shard in each),
        error=max(shard.error for shard in each),
        eps=min(shard.eps for shard in each),
        has_unit=any(shard.has_unit for shard in each),
        has_weight=any(shard.has_weight for shard in each),
    )


class _Wire:
    """Moments as one contiguous float64 tensor, since collectives ignore strides."""

    def __init__(self, shard: _Shard, backend: Backend, output: OutputSpec, group: Any) -> None:
        self.shard, self.backend, self.output, self.group = shard, backend, output, group
        columns, problems = shard.shape, shard.shape[:-1]
        self.shapes = {"count": problems, "rows": problems, "origin": columns, "offset": columns}
        self.shapes["scatter"] = (*columns, columns[-1])
        if shard.has_unit:
            self.shapes["unit"] = columns
        if shard.has_weight:
            self.shapes["weight"] = problems
        self.sizes = [prod(shape) for shape in self.shapes.values()]

    def pack(self, moments: Moments | None) -> torch.Tensor:
        """Return the tensor that carries these moments, or for None one to receive into."""
        # Ones, which is what a missing unit or weight stands for.
        packed = torch.ones(sum(self.sizes), dtype=torch.float64, device=_device(self.group))
        for name, part in zip(self.shapes, packed.split(self.sizes), strict=True):
            if (values := getattr(moments, name, None)) is not None:
                part.copy_(_tensor(values, self.group).reshape(-1))
        return packed

    def unpack(self, packed: torch.Tensor) -> Moments:
        parts = zip(self.shapes.items(), packed.split(self.sizes), strict=True)
        arrays = {name: self.backend.put(part.reshape(shape)) for (name, shape), part in parts}
        return Moments(
            self.backend, self.output, error=self.shard.error, eps=self.shard.eps, **arrays
        )


def from_all(value: Any, group: Any) -> list[Any]:
    """Return every rank's small, picklable value."""
    values = [None] * dist.get_world_size(group)
    dist.all_gather_object(values, value, group)
    return values


def _device(group: Any) -> torch.device:
    """Where the group's tensors must be: on the host, unless it has only NCCL or the like."""
    kinds = [pair.partition(":")[0] for pair in dist.get_backend_config(group).split(",")]
    return torch.device("cpu" if "cpu" in kinds else kinds[0])


def _tensor(x: Array, group: Any) -> torch.Tensor:
    if not isinstance(x, torch.Tensor):
        x = torch.from_numpy(np.require(backend_for(x).to_numpy(x), None, ["C", "W"]))
    return x.to(_device(group))
