"""Batches as PyTorch programs make them: tensors of any layout, tuples and dicts, with masks."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pcr_kernels import backend_for

from .._data.reading import is_stream, read_table
from .._data.table import Table

#: Where sentence-transformers and transformers put the features, most pooled first.
_USUAL_KEYS = ("sentence_embedding", "last_hidden_state", "token_embeddings")
_MASK_KEY = "attention_mask"
_SAY_WHICH = (
    "Leave labels out: (batch[0] for batch in loader). Give a mask as the sample_weight of "
    f"partial_fit, or as a dict's {_MASK_KEY!r}."
)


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
            key = self.key_in(batch)
            x, mask = batch[key], batch.get(_MASK_KEY)
            if _is_packed(x):
                raise ValueError(f"The batch's {key!r} is several tensors. Pick one.")
            pooled = getattr(x, "ndim", 0) < 3 and not self._has_one_a_sample(x, mask)
            return x, None if pooled else mask
        if not _is_packed(batch):
            return batch, None
        x, mask = self.unpacked(batch[0])
        if mask is None and self._may_mask(x, batch) and _is_binary(batch[1]):
            mask = batch[1].reshape(self._samples(x))
            of_tokens = self.axis(x.ndim) == x.ndim - 1 or x.ndim == 3
            if not (of_tokens and _is_padding(mask)):
                raise ValueError(
                    "A batch's second item has a 0 or 1 for each sample, but not as padding does, "
                    f"so it may be a mask or labels. {_SAY_WHICH}"
                )
        return x, mask

    def rows(self, batch: Any, weights: Any) -> tuple[Any, Any]:
        """Return a batch's samples as rows (n, p), with their weights. Masked ones are left out."""
        x, mask = self.unpacked(batch)
        weights, ndim = mask if weights is None else weights, len(getattr(x, "shape", ()))
        if ndim < 2:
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
        if ndim > 2:
            x = x.reshape(prod(x.shape[:-1]), x.shape[-1])
        if isinstance(x, Tensor) and getattr(weights, "shape", None) == x.shape[:1]:
            on_host = backend_for(weights).to_numpy(weights)
            if _is_binary(on_host):
                return read_table(x).rows(np.flatnonzero(on_host)), None
        return x, weights

    def tables(self, stream: Iterable[Any]) -> Iterator[Table]:
        """Read each batch. Labels that happen to be all 0 or 1 in some must not pass for masks."""
        masked = set()
        for batch in stream:
            x, mask = self.unpacked(batch)
            if _is_packed(batch) and self._may_mask(x, batch):
                masked.add(mask is not None)
            if len(masked) > 1:
                raise ValueError(
                    "The batches' second item is a mask of 0 and 1 in only some of them. "
                    + _SAY_WHICH
                )
            yield read_table(*self.rows(x, mask))

    def _samples(self, x: Any) -> tuple[int, ...]:
        axis = self.axis(len(x.shape))
        return (*x.shape[:axis], *x.shape[axis + 1 :])

    def _has_one_a_sample(self, x: Any, values: Any) -> bool:
        """Whether ``values`` has the shape of x, with no axis of features or one of length 1."""
        if not (hasattr(values, "shape") and hasattr(x, "shape")):
            return False
        axis, shape = self.axis(len(x.shape)), self._samples(x)
        return tuple(values.shape) in (shape, (*shape[:axis], 1, *shape[axis:]))

    def _may_mask(self, x: Any, batch: Any) -> bool:
        """Whether a tuple's second item has a value for each token or pixel."""
        return len(batch) > 1 and len(x.shape) > 2 and self._has_one_a_sample(x, batch[1])

    def is_many(self, x: Any) -> bool:
        """Whether ``x`` is several batches. A list or a tuple is, unless it is one with a mask."""
        if not isinstance(x, list | tuple):
            return is_stream(x)
        if _is_packed(x):
            return not self._may_mask(self.unpacked(x[0])[0], x)
        return bool(x) and _is_packed(x[0])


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
    """Whether a mask is Boolean, or has all its zeros at one end of the sequences."""
    before, after = mask[..., :-1], mask[..., 1:]
    return "bool" in str(mask.dtype) or bool((before >= after).all() or (before <= after).all())
