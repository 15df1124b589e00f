"""The three rotations, with the conventions of R's stats and GPArotation packages.

Each takes (p, k) loadings of rank k with no row of zeros. It returns the matrix that multiplies
them, and whether the search for it converged.
"""

from collections.abc import Callable
from typing import Literal

from pcr_kernels import Array

from .criteria import Quartimin, Varimax, with_unit_variances, xp
from .search import minimise

Method = Literal["varimax", "promax", "oblimin"]


def varimax(loadings: Array, /) -> tuple[Array, bool]:
    """Varimax with Kaiser's normalisation, which gives every column an equal say."""
    return minimise(Varimax(), loadings / xp.linalg.vector_norm(loadings, axis=-1, keepdims=True))


def promax(loadings: Array, /) -> tuple[Array, bool]:
    """The least-squares fit to varimax's loadings at the power 4 (Hendrickson and White, 1964)."""
    matrix, converged = varimax(loadings)
    simple = loadings @ matrix
    target = simple * xp.abs(simple) ** 3
    q, r = xp.linalg.qr(loadings)
    fit = xp.linalg.solve(r, q.mT @ (target / xp.max(xp.abs(target), axis=0)))
    return with_unit_variances(fit), converged


def oblimin(loadings: Array, /) -> tuple[Array, bool]:
    """Direct oblimin at 0, without Kaiser's normalisation."""
    return minimise(Quartimin(), loadings)


METHODS: dict[str, Callable[[Array], tuple[Array, bool]]] = {
    each.__name__: each for each in (varimax, promax, oblimin)
}
