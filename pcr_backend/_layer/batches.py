"""Batches as PyTorch programs make them: tensors of any layout, tuples and dicts, with masks."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor

from .._data.reading import is_stream, read_table
from .._data.table import Table

#: Where sentence-transformers and transformers put the features, most pooled first.
_USUAL_KEYS = ("sentence_embedding", "last_hidden_state", "token_embeddings")
_MASK_KEY = "attention_mask"


@dataclass(frozen=True)
class Layout:
    """Where a batch holds its features: on which axis, and in a dict under which key."""

    dim: int
    key: str | None

    def axis(self, ndim: int) -> int:
        if not -ndim <= self.dim < ndim:
            raise ValueError(f"dim={self.dim} is not an axis of an input that has {ndim}.")
        return self.dim % ndim

    def key_in(self, batch: Mapping[str, Any]) -> str:
        if self.key is not None:
            found = [self.key] if self.key in batch else []
        else:
            floats = [key for key, x in batch.items() if key != _MASK_KEY and _may_be_features(x)]
            found = [key for key in _USUAL_KEYS if key in batch][:1] or floats
        if len(found) != 1:
            lacks = f", and not {self.key!r}" if self.key else ""
            raise ValueError(
                f"A batch is a dict with the keys {list(batch)}{lacks}. "
                "Give the layer key= the one that holds the features."
            )
        return found[0]

    def unpacked(self, batch: Any) -> tuple[Any, Any]:
        """Return a batch's features, and its mask if it has one."""
        if isinstance(batch, Mapping):
            x = batch[self.key_in(batch)]
            if _is_packed(x):
                raise ValueError(
                    f"The batch's {self.key_in(batch)!r} is several tensors. Pick one."
                )
            return x, batch.get(_MASK_KEY) if getattr(x, "ndim", 0) > 2 else None
        if not _is_packed(batch):
            return batch, None
        x, second = batch[0], batch[1] if len(batch) > 1 else None
        if isinstance(x, Mapping):
            return self.unpacked(x)
        is_mask = len(x.shape) > 2 and self._has_one_a_sample(x, second) and _is_binary(second)
        if is_mask and not _is_padding(second):
            warnings.warn(
                "A batch's second item has a 0 or 1 for each sample, so it is taken for a mask. "
                "If those are labels, leave them out: (batch[0] for batch in loader).",
                stacklevel=2,
            )
        return x, second if is_mask else None

    def rows(self, x: Any, weights: Any) -> tuple[Any, Any]:
        """Return the samples as rows (n, p), with their weights."""
        ndim = len(getattr(x, "shape", ()))
        if ndim < 2 or (ndim == 2 and self.axis(2) == 1):
            return x, weights
        if self._has_one_a_sample(x, weights):
            weights = weights.reshape(-1)
        elif getattr(weights, "ndim", 0) > 1:
            raise ValueError(
                f"The mask or sample_weight has shape {tuple(weights.shape)}, but features of "
                f"shape {tuple(x.shape)} need one value for each sample: {self._samples(x)}."
            )
        if self.axis(ndim) != ndim - 1:
            x = torch.as_tensor(x).detach().movedim(self.dim, -1)
        return x.reshape(prod(x.shape[:-1]), x.shape[-1]), weights

    def table(self, batch: Any, sample_weight: Any = None) -> Table:
        """Read one batch of a stream. Masked rows are left out, so they cost nothing."""
        x, mask = self.unpacked(batch)
        x, weights = self.rows(x, mask if sample_weight is None else sample_weight)
        if (
            isinstance(x, Tensor)
            and getattr(weights, "shape", None) == x.shape[:1]
            and _is_binary(weights)
        ):
            x, weights = x.detach()[torch.as_tensor(weights, device=x.device) != 0], None
        return read_table(x, weights)

    def tables(self, stream: Iterable[Any]) -> Iterator[Table]:
        """Read each batch. Labels that happen to be all 0 or 1 in some must not pass for masks."""
        masked = set()
        for batch in stream:
            x, mask = self.unpacked(batch)
            if _is_packed(batch) and len(batch) > 1 and self._has_one_a_sample(x, batch[1]):
                masked.add(mask is not None)
            if len(masked) > 1:
                raise ValueError(
                    "The batches' second item is a mask of 0 and 1 in only some of them. If those "
                    "are labels, leave them out: (batch[0] for batch in loader)."
                )
            yield self.table(x, mask)

    def _samples(self, x: Any) -> tuple[int, ...]:
        axis = self.axis(len(x.shape))
        return (*x.shape[:axis], *x.shape[axis + 1 :])

    def _has_one_a_sample(self, x: Any, values: Any) -> bool:
        return hasattr(values, "shape") and tuple(values.shape) == self._samples(x)


def is_many(x: Any) -> bool:
    """Whether ``x`` is several batches. A list or a tuple is, unless it holds bare rows."""
    if not isinstance(x, list | tuple):
        return is_stream(x)
    return bool(x) and (_is_packed(x) or _is_packed(x[0]))


def _is_packed(batch: Any) -> bool:
    """Whether this is a tuple or list whose first item holds the features."""
    if not (isinstance(batch, list | tuple) and batch):
        return False
    return isinstance(batch[0], Mapping) or is_stream((batch[0],))


def _may_be_features(x: Any) -> bool:
    return getattr(x, "ndim", 0) >= 2 and "float" in str(x.dtype)


def _is_binary(values: Any) -> bool:
    return "bool" in str(values.dtype) or bool(((values == 0) | (values == 1)).all())


def _is_padding(mask: Any) -> bool:
    """Whether a mask is Boolean, or marks at most one run in each sequence."""
    if "bool" in str(mask.dtype):
        return True
    return bool((mask[..., 0] + (mask[..., 1:] > mask[..., :-1]).sum(-1) <= 1).all())
