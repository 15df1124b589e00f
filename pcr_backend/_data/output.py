"""Where results go: the library, device, dtype and column names of the user's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcr_kernels import Array, Backend, backend_for


@dataclass(frozen=True, eq=False)
class OutputSpec:
    backend: Backend
    dtype: str  # "float32" or "float64"
    names: tuple[str, ...] | None = None
    frames: str | None = None  # the data frame library that the names came from

    def joined(self, other: "OutputSpec") -> "OutputSpec":
        """The home of both sets of rows: the wider dtype, and the names of either."""
        if self.dtype >= other.dtype and (self.names or not other.names):
            return self
        named = self if self.names else other
        return OutputSpec(self.backend, max(self.dtype, other.dtype), named.names, named.frames)

    def array(self, x: Array, dtype: str | None = None) -> Array:
        """Return a computed array as the user should get it. It may share memory with ``x``."""
        with np.errstate(over="ignore"):  # an eigenvalue may be beyond float32
            return self.backend.put(x, dtype or self.dtype, self.backend.data_device)

    def count(self, x: Array) -> Array:
        """Return a count: an ``int`` for one problem, an integer array for a stack of them."""
        if x.ndim == 0:
            return int(x)
        return self.array(x, "int64" if self.backend.has_float64 else "int32")

    def samples(self, n: Array) -> Array:
        """Return a sum of weights: for one problem a number, and an ``int`` if it is whole."""
        if n.ndim:
            return self.array(n + 0)
        return int(n) if float(n).is_integer() else float(n)

    def table(self, x: Array, columns: Sequence[str]) -> Any:
        """Return an array with a row for each feature, as a data frame if the input was one."""
        if self.frames is None or self.names is None or x.ndim != 2:
            return self.array(x)
        from .frames import labelled

        return labelled(backend_for(x).to_numpy(x), self.names, columns, self.frames, self.dtype)

    def column(self, index: int) -> str:
        """Name a column in a message."""
        return f"column {self.names[index]!r}" if self.names else f"column {index}"
