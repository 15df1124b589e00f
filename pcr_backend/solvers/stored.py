"""What a fitted model keeps of a decomposition: no rows, and no solver's workspace."""

from dataclasses import dataclass

from pcr_kernels import Array

from ..columns import Columns
from ..decomposition import Decomposition
from . import enough, routes_for


@dataclass(frozen=True, eq=False)
class StoredBasis:
    """These vectors while they suffice, and past them the moments decomposed again."""

    vectors: Array  # (..., k, p)
    columns: Columns

    def __call__(self, k: int) -> Array:
        if k <= self.vectors.shape[-2]:
            return self.columns.backend.copy(self.vectors[..., :k, :])
        return next(enough(routes_for(self.columns, None), k)).vectors(k)


def stored(found: Decomposition, vectors: Array) -> Decomposition:
    """Return ``found`` with the leading ``vectors``, or with all if the moments lack the rest."""
    assert found.columns is not None
    if found.reread and not isinstance(found.basis, StoredBasis):
        vectors = found.vectors(found.values.shape[-1])
    elif isinstance(found.basis, StoredBasis) and found.basis.vectors.shape[-2] > vectors.shape[-2]:
        return found
    return found.without_rows(StoredBasis(vectors, found.columns))
