"""A seeded sample of rows, which is the same however the rows are cut into batches.

Each row gets a random key from the seed and its place. The sample is the rows of the least keys.
"""

from dataclasses import dataclass, replace

import numpy as np

from pcr_kernels import host

from .table import Table


@dataclass(frozen=True, eq=False)
class RowSample:
    """Copies on the host. Every method leaves this sample as it is."""

    size: int
    seed: int
    seen: int = 0
    parts: tuple[tuple[np.ndarray, np.ndarray], ...] = ()  # keys (m,), and rows (..., m, p)
    bar: float = 1.0  # no row with a larger key can be chosen

    def plus(self, batch: Table) -> "RowSample":
        n, start = batch.shape[-2], batch.first_row or self.seen
        keys = np.random.Generator(np.random.PCG64(self.seed).advance(start)).random(n)
        places = np.flatnonzero(keys < self.bar)
        places = np.sort(places[np.argsort(keys[places])[: self.size]])
        rows = host.put(batch.storage.take(places), batch.output.dtype)
        return self.join(replace(self, seen=n, parts=((keys[places], rows),)))

    def join(self, other: "RowSample") -> "RowSample":
        joined = replace(self, seen=self.seen + other.seen, parts=self.parts + other.parts)
        # Sorting out the rows after each batch would copy them all each time.
        if sum(len(keys) for keys, _ in joined.parts) < 1.5 * self.size:
            return joined
        keys, rows = joined._least()
        return replace(joined, parts=((keys, rows),), bar=float(keys[-1]))

    @property
    def rows(self) -> np.ndarray:
        """Shape (..., m, p), in random order."""
        return self._least()[1]

    def _least(self) -> tuple[np.ndarray, np.ndarray]:
        keys, rows = zip(*self.parts, strict=True)
        order = np.argsort(np.concat(keys), kind="stable")[: self.size]
        return np.concat(keys)[order], np.concat(rows, axis=-2)[..., order, :]
