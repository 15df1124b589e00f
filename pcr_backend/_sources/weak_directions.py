"""The few directions in which a stream barely varies, measured in float64 beside float32 products.

Layer-normalised rows, shares that sum to 1 and one-hot groups all have such a direction. Float32
would hide its variance, but a product with a few vectors costs far less than a float64 scatter.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd

import numpy as np

from pcr_kernels import Array, Backend

from .._data.moments import Moments
from .._data.table import Table

_MOST = 1 / 16  # of the columns. With more, float64 throughout is as quick.


@dataclass(frozen=True, eq=False)
class WeakDirections:
    """Rows W and their dual Q, with ``W @ Q.mT`` the identity. Let P be ``I - W.mT @ Q``."""

    backend: Backend
    rows: Array  # (..., c, p)
    dual: Array  # (..., c, p)

    @classmethod
    def of(
        cls, backend: Backend, correlations: Array, factor: np.ndarray, level: np.ndarray
    ) -> "WeakDirections | None":
        """Those whose eigenvalue is under ``level`` (..., 1), if they are few.

        ``factor`` (..., p) is what turned the scatter into these ``correlations``.
        """
        places, factors = backend.arange(0, factor.shape[-1]), backend.put(factor[..., None, :])
        # The solvers lead with the largest eigenvalues. A constant column is no weak direction.
        negated = backend.xp.where(places == places[:, None], -1.0, -correlations)
        values, leading = backend.eigh(negated)
        count = int(np.max(np.sum(-backend.to_numpy(values) < level, axis=-1)))
        if not 0 < count <= max(_MOST * factor.shape[-1], 1):
            return None
        vectors = leading(count)
        return cls(backend, vectors * factors, vectors / factors)

    def remeasured(self, block: Moments, table: Table) -> Moments:
        """Correct the float32 moments of unweighted rows: of their error E, ``P' E P`` is left."""
        backend, xp = self.backend, self.backend.xp
        bias = block.origin[..., None, :] @ self.rows.mT

        def products(cut: slice) -> Array:
            # The values are narrow, so float64 has digits to spare for any mean.
            rows = backend.put(table.data[..., cut, :])
            scores = rows @ self.rows.mT - bias
            return xp.concat([scores, xp.ones_like(scores[..., :1])], axis=-1).mT @ rows

        def work(cuts: Iterable[slice]) -> Array:
            return reduce(iadd, map(products, cuts))

        total = reduce(iadd, backend.share(work, table.blocks()))
        mean = total[..., -1:, :] / table.shape[-2]
        exact = total[..., :-1, :] - table.shape[-2] * (mean @ self.rows.mT - bias).mT * mean
        change = self._extended(exact - self.rows @ block.scatter)
        return replace(block, offset=mean[..., 0, :] - block.origin, scatter=block.scatter + change)

    def spared(self, diagonal: np.ndarray, factor: np.ndarray) -> Array:
        """Return ``D - P' D P``, the part of a diagonal error that `remeasured` takes away.

        Both are on the scale of columns that are multiplied by ``factor``.
        """
        put, factors = self.backend.put, self.backend.put(factor[..., None, :])
        scaled = replace(self, rows=self.rows / factors, dual=self.dual * factors)
        return scaled._extended(scaled.rows * put(diagonal[..., None, :]))

    def _extended(self, images: Array) -> Array:
        """Return the symmetric M with ``W @ M == images`` and ``P' M P == 0``."""
        half = images - (images @ self.rows.mT / 2) @ self.dual
        xp = self.backend.xp
        return xp.concat([self.dual, half], axis=-2).mT @ xp.concat([half, self.dual], axis=-2)
