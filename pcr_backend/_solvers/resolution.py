"""Decide which computed eigenvalues can be trusted, and package them.

The eigenvalues cross to the host once, and are judged there.
"""

from collections.abc import Callable, Iterator
from math import ceil
from typing import TypeVar

import numpy as np

from pcr_kernels import Array, Stage, host

from .._data.moments import PRODUCT_ERROR, degrees_of_freedom
from .._data.scaling import Scaling
from .._data.table import EPS32, EPS64, Table
from .decomposition import Decomposition

Solution = TypeVar("Solution")

#: How many times its worst rounding error an eigenvalue must be, by the dtype of the results.
MARGIN = {"float32": 1e2, "float64": 1e6}
#: The same, by the dtype of the products, where there are no rows for a second try. The usual
#: error is a tenth of the worst, and two digits then serve better than none.
LAST_MARGIN = {"float32": 10.0, "float64": 1e2}
#: The share of the largest eigenvalue that even an SVD cannot tell from zero.
SVD_NOISE = (100 * EPS64) ** 2


def eigenvalue_noise(error: float, largest_entry: Array, largest_value: Array) -> Array:
    """How far an eigenvalue may be off, where entries are off by ``error`` of their size."""
    return error * (largest_entry * largest_value) ** 0.5 + 4 * EPS64 * largest_value


def noise_edge(scaling: Scaling) -> Array:
    """The largest sample eigenvalue of unit white noise in a table of this shape: (..., 1)."""
    return ((1 + (scaling.varies.shape[-1] / scaling.moments.rows) ** 0.5) ** 2)[..., None]


def highest_rank(scaling: Scaling) -> Array:
    xp = scaling.backend.xp
    rows = xp.astype(scaling.moments.rows, xp.int64)
    return xp.minimum(scaling.n_varying, degrees_of_freedom(rows, scaling.moments.is_centred))


def trusted(scaling: Scaling, values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Count the values that stand clear of both ``noise`` and the input's own rounding."""
    xp, scaling = host.xp, scaling.on_host
    floor = xp.max(scaling.rounding * scaling.variances, axis=-1, keepdims=True)
    level = xp.maximum(
        MARGIN[scaling.moments.output.dtype] * noise, 2 * noise_edge(scaling) * floor
    )
    return xp.count_nonzero(values > level, axis=-1)


def roughly_resolved(eig: Decomposition) -> np.ndarray:
    """Count the eigenvalues that have two digits as a rule, which is enough to judge a shape by."""
    local = eig.on_host
    if local.solver != "covariance" or local.scaling is None or local.output.dtype != "float32":
        return local.resolved
    top, entry = local.values[..., :1], local.scaling.variances.max(axis=-1, keepdims=True)
    noise = eigenvalue_noise(local.scaling.moments.error, entry, top) + EPS32 * top
    rough = trusted(local.scaling, local.values, noise * LAST_MARGIN["float32"] / MARGIN["float32"])
    return np.maximum(rough, local.resolved)


def eigensolves(
    scaling: Scaling, matrix: Array, error: float
) -> Iterator[tuple[np.ndarray, Callable[[int], Array], np.ndarray]]:
    """Yield eigenvalues, basis and trusted count: first roughly, if the matrix is rough itself."""
    backend, xp = scaling.backend, scaling.backend.xp
    largest = xp.max(xp.linalg.diagonal(matrix), axis=-1, keepdims=True)
    if error >= PRODUCT_ERROR["float32"] and (rough := _solved(backend.rough_eigh, matrix)):
        top = rough[0][..., :1]
        yield (
            *rough,
            trusted(scaling, rough[0], eigenvalue_noise(error, largest, top) + EPS32 * top),
        )
        del rough
    values, basis = _solved(backend.eigh, matrix)
    values, largest = backend.fetch(values, largest)
    yield values, basis, trusted(scaling, values, eigenvalue_noise(error, largest, values[..., :1]))


def _solved(solve: Callable[[Array], Solution], matrix: Array) -> Solution:
    with Stage("Decomposing", 1, "matrix") as stage:
        solution = solve(matrix)
        stage.advance()
    return solution


def package(
    scaling: Scaling,
    table: Table | None,
    solver: str,
    values: Array,
    basis: Callable[[int], Array],
    resolved: Array,
    *,
    rest_is_zero: bool = False,
    reread: bool = False,
    notes: tuple[str, ...] = (),
) -> Decomposition:
    """Return a decomposition of which ``resolved`` values are trusted, with min(n, p) in all."""
    local, values = scaling.on_host, host.put(values)
    backend, xp, moments = local.backend, host.xp, local.moments
    highest = highest_rank(local)
    resolved = xp.minimum(host.put(resolved, "int64"), highest)
    rank = resolved if rest_is_zero else highest
    p = local.varies.shape[-1]
    whole = bool(xp.all(resolved == p))  # the usual case, which needs no trimming
    size = p if whole else min(p, ceil(float(xp.max(xp.maximum(moments.rows, moments.n)))))
    values = backend.padded(values, size)
    if not whole:
        places = xp.arange(size, device=backend.device)
        values = xp.where((places < rank[..., None]) & (values > 0), values, 0.0)
    decomposition = Decomposition(
        backend=backend,
        output=moments.output,
        values=values,
        total=xp.sum(local.variances, axis=-1),
        n=moments.n,
        p=xp.astype(local.n_varying, xp.float64),
        rank=rank,
        resolved=resolved,
        complete=whole or rest_is_zero or bool(xp.all(resolved == highest)),
        n_features=p,
        matrix=scaling.matrix_name,
        solver=solver,
        basis=basis,
        scaling=local,
        table=table,
        reread=reread,
        notes=notes,
    )
    return decomposition if local is scaling else decomposition.uploaded(scaling)
