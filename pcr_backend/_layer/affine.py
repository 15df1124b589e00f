"""The layer's arithmetic: one affine map along one axis, in a dtype that holds it."""

from math import prod

import torch
from torch import Tensor
from torch.nn.functional import linear

NOT_FITTED = "This PCA is not fitted yet. Call fit or load_state_dict first."


def affine(x: Tensor, axis: int, shift: Tensor | None, weight: Tensor, bias: Tensor) -> Tensor:
    """Return ``(x - shift) @ weight.T + bias`` along ``axis``. An empty shift stands for none."""
    width = weight.shape[-1]
    if x.shape[axis] != width:
        if not width:
            raise RuntimeError(NOT_FITTED)
        raise ValueError(f"The input has {x.shape[axis]} features, but PCA is expecting {width}.")
    if x.dtype != weight.dtype:
        dtype = torch.promote_types(x.dtype, weight.dtype)
        x, weight, bias = x.to(dtype), weight.to(dtype), bias.to(dtype)
    after = x.ndim - 1 - axis
    if shift is not None and shift.numel():
        x = x - (shift.view(-1, *[1] * after) if after else shift)
    kind = "cpu" if x.is_cpu else x.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        # In half precision, the rounding of the large scores would swamp the small ones.
        with torch.autocast(kind, enabled=False):
            return _inner(x, axis, weight, bias) if after else linear(x, weight, bias)
    return _inner(x, axis, weight, bias) if after else linear(x, weight, bias)


def _inner(x: Tensor, axis: int, weight: Tensor, bias: Tensor) -> Tensor:
    """Multiply from the left, so that neither the input nor the output is transposed."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    maps = x.reshape(prod(before), x.shape[axis], prod(after))
    product = torch.baddbmm(bias[:, None], weight.expand(maps.shape[0], -1, -1), maps)
    return product.view(*before, weight.shape[0], *after)


def check_range(name: str, x: Tensor, dtype: torch.dtype) -> None:
    """Refuse a dtype in which a part of the map would be infinite."""
    if x.is_meta or not x.numel() or torch.finfo(dtype).max >= torch.finfo(x.dtype).max:
        return
    if (largest := float(x.abs().max())) > torch.finfo(dtype).max:
        cure = (
            "Set whiten_eps, keep fewer components, or rescale" if name == "weight" else "Rescale"
        )
        raise ValueError(
            f"This layer's {name} reaches {largest:.2g}, beyond the range of "
            f"{str(dtype).removeprefix('torch.')}. {cure} the columns, or keep a wider dtype."
        )
