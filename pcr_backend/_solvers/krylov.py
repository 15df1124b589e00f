"""A few leading eigenpairs by block Lanczos iteration, accepted only on their residuals."""

from collections.abc import Callable
from math import log

import numpy as np

from pcr_kernels import Array, Backend, host

from .._data.moments import PRODUCT_ERROR
from .._data.rows import CentredRows
from .._data.scaling import Scaling
from .._data.table import Table
from . import resolution
from .decomposition import Decomposition
from .wide import right_vectors

#: The residual to reach: over the geometric mean of the eigenvalue and the largest one, and over
#: the eigenvalue itself. The second binds where one column in large units dwarfs the rest.
TOLERANCE = {"float32": (2e-6, 2e-5), "float64": (2e-13, 1e-9)}
_STALL = 30  # steps without progress, which mean that rounding has the last word
_BLOCKS = 10  # in the basis before a restart


def block_width(k: int) -> int:
    return k + max(6, k // 4)


def leading(
    backend: Backend,
    apply: Callable[[Array], Array],
    shape: tuple[int, ...],
    k: int,
    tolerance: tuple[float, float],
    steps: int,
) -> tuple[Array, Array] | None:
    """Return the k largest eigenvalues of a positive semidefinite operator, and their vectors.

    ``apply`` multiplies row vectors by the operator, whose leading axes and order are ``shape``.
    The answer is None as soon as it is plain that ``steps`` products will not be enough.
    """
    xp, side = backend.xp, shape[-1]
    width = min(block_width(k), side)
    # The basis and its images grow in place: for a large operator, joining would cost the most.
    most = min(_BLOCKS * width, side)
    store = [backend.full((*shape[:-1], most, side), 0) for _ in range(2)]

    def place(at: int, *blocks: Array) -> list[Array]:
        end = at + blocks[0].shape[-2]
        for each, block in zip(store, blocks, strict=True):
            each[..., at:end, :] = block
        return [each[..., :end, :] for each in store]

    fresh = backend.normal(np.random.default_rng(0), (*shape[:-1], width, side))
    fresh = _orthonormal(backend, _orthonormal(backend, fresh))
    basis, images = place(0, fresh, apply(fresh))
    small = images @ basis.mT
    misses: list[float] = []
    for step in range(1, steps + 1):
        values, turns = backend.eigh(small)
        turn, wanted = turns(width), values[..., :k]
        vectors = turn @ basis
        residuals = turn @ images - values[..., :width, None] * vectors
        means = xp.sqrt(wanted[..., :1]) * xp.sqrt(wanted)
        allowed = xp.minimum(tolerance[0] * means, tolerance[1] * wanted)
        miss = float(
            xp.max(xp.linalg.vector_norm(residuals[..., :k, :] / allowed[..., None], axis=-1))
        )
        if miss <= 1:
            return wanted, vectors[..., :k, :]
        misses.append(miss)
        room = min(width, side - basis.shape[-2])
        if not room or not miss < float("inf") or _hopeless(misses, steps - step):
            return None
        if basis.shape[-2] + room > most:
            turn = turns(3 * width)
            (basis, images), small = place(0, turn @ basis, turn @ images), turn @ small @ turn.mT
        fresh = residuals[..., :room, :]
        for _ in range(2):  # once is not enough where the residuals are nearly dependent
            fresh = _orthonormal(backend, fresh - (fresh @ basis.mT) @ basis)
        image = apply(fresh)
        basis, images = place(basis.shape[-2], fresh, image)
        edge = image @ basis.mT
        small = xp.concat([xp.concat([small, edge[..., :-room].mT], axis=-1), edge], axis=-2)
    return None


def _orthonormal(backend: Backend, rows: Array) -> Array:
    """Orthonormal rows with the same span: by products where they are independent, else by QR."""
    xp = backend.xp
    gram = rows @ rows.mT
    lengths = xp.sqrt(xp.linalg.diagonal(gram))[..., None, :]
    if xp.all(lengths > 1e-140):
        values, turn = backend.eigh(gram / lengths / lengths.mT)
        if xp.all(values > 1e-8):
            return (turn(rows.shape[-2]) / xp.sqrt(values)[..., None] / lengths) @ rows
    return xp.linalg.qr(rows.mT)[0].mT


def _hopeless(misses: list[float], steps_left: int) -> bool:
    """Whether the latest rate, even doubled as Lanczos iteration speeds up, falls short."""
    if len(misses) > _STALL and min(misses[-_STALL:]) > min(misses[:-_STALL]):
        return True
    if len(misses) < 4 or steps_left > 100:
        return steps_left == 0
    return log(misses[-3] / misses[-1]) * steps_left < log(misses[-1])


def on_rows(rows: CentredRows, k: int, steps: int) -> Decomposition | None:
    """Iterate on the rows, with no square matrix at all."""
    shape, tolerance = (*rows.table.shape[:-2], rows.side), TOLERANCE[rows.table.output.dtype]
    pairs = leading(rows.backend, rows.apply, shape, k, tolerance, steps)
    return pairs and _package(rows.scaling, rows.table, *pairs, PRODUCT_ERROR[rows.dtype], rows)


def on_matrix(scaling: Scaling, table: Table | None, k: int, steps: int) -> Decomposition | None:
    """Iterate on the p x p matrix."""
    backend, matrix = scaling.backend, scaling.matrix()
    tolerance, shape = TOLERANCE[scaling.moments.output.dtype], tuple(matrix.shape[:-1])
    pairs = leading(backend, lambda vectors: vectors @ matrix, shape, k, tolerance, steps)
    return pairs and _package(scaling, table, *pairs, scaling.moments.error)


def _package(
    scaling: Scaling,
    table: Table | None,
    values: Array,
    vectors: Array,
    error: float,
    rows: CentredRows | None = None,
) -> Decomposition | None:
    backend, values = scaling.backend, host.put(values)
    noise = resolution.eigenvalue_noise(error, values[..., :1], values[..., :1])
    resolved = resolution.trusted(scaling, values, noise)
    # The variance that is left comes from a subtraction, so it must stand clear of rounding too.
    rest = (scaling.on_host.variances.sum(axis=-1) - values.sum(axis=-1))[..., None]
    if np.any((resolved < values.shape[-1]) | (resolution.trusted(scaling, rest, noise) == 0)):
        return None

    def basis(k: int) -> Array:
        return backend.copy(vectors[..., :k, :])

    if rows is not None and rows.wide:
        right = right_vectors(rows, values, basis, resolved)
        return resolution.package(scaling, table, "iterative", values, right, resolved)
    return resolution.package(scaling, table, "iterative", values, basis, resolved)
