"""What a fitted model keeps of a decomposition: no rows, and no solver's workspace."""

from dataclasses import dataclass

from pcr_kernels import Array

from .._data.scaling import Scaling
from .decomposition import Decomposition
from .strategy import enough, routes_for


@dataclass(frozen=True, eq=False)
class StoredBasis:
    """These vectors while they suffice, and past them the moments decomposed again."""

    vectors: Array  # (..., k, p)
    scaling: Scaling

    def __call__(self, k: int) -> Array:
        if k <= self.vectors.shape[-2]:
            return self.scaling.backend.copy(self.vectors[..., :k, :])
        return next(enough(routes_for(self.scaling, None), k)).vectors(k)


def stored(eig: Decomposition, vectors: Array) -> Decomposition:
    """Return ``eig`` with the leading ``vectors``, or with all if the moments lack the rest."""
    assert eig.scaling is not None
    if eig.reread and not isinstance(eig.basis, StoredBasis):
        vectors = eig.vectors(eig.values.shape[-1])
    elif isinstance(eig.basis, StoredBasis) and eig.basis.vectors.shape[-2] > vectors.shape[-2]:
        return eig
    return eig.without_rows(StoredBasis(vectors, eig.scaling))
