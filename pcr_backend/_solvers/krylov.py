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
# Rounding in a step is relative to the largest eigenvalue. Those this many times the wanted ones
# are found first, to the products' full precision, and then projected out.
_DOMINANT = 1e4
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
    precision: float | None = None,
) -> tuple[Array, Array] | None:
    """Return the k largest eigenvalues of a positive semidefinite operator, and their vectors.

    ``apply`` multiplies row vectors by the operator, whose leading axes and order are ``shape``.
    The answer is None as soon as it is plain that ``steps`` products will not be enough.
    With the ``precision`` that a residual can reach, dominant eigenvectors are deflated.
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
        lengths = xp.linalg.vector_norm(residuals[..., :k, :], axis=-1)
        lengths, allowed, means, local = backend.fetch(lengths, allowed, means, wanted)
        miss = float(np.max(lengths / allowed))
        if miss <= 1:
            return wanted, vectors[..., :k, :]
        top = int(np.min(np.sum(local * _DOMINANT > local[..., :1], axis=-1)))
        if precision and 0 < top < k and np.all((lengths <= precision * means)[..., :top]):
            locked = vectors[..., :top, :]
            rest = leading(
                backend,
                _deflated(apply, locked),
                shape,
                k - top,
                tolerance,
                steps - step,
                precision,
            )
            return rest and (
                xp.concat([wanted[..., :top], rest[0]], axis=-1),
                xp.concat([locked, rest[1] - (rest[1] @ locked.mT) @ locked], axis=-2),
            )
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


def _deflated(apply: Callable[[Array], Array], locked: Array) -> Callable[[Array], Array]:
    """Return the operator P A P, where P projects out the orthonormal rows ``locked``."""

    def outside(rows: Array) -> Array:
        for _ in range(2):  # once leaves a rounding of what it removed
            rows = rows - (rows @ locked.mT) @ locked
        return rows

    return lambda rows: outside(apply(outside(rows)))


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
    pairs = leading(rows.backend, rows.apply, shape, k, tolerance, steps, TOLERANCE[rows.dtype][0])
    if pairs is None:
        return None
    values, error = host.put(pairs[0]), PRODUCT_ERROR[rows.dtype]
    basis = _first_rows(rows.backend, pairs[1])
    if rows.wide:
        all_of_them = np.full(values.shape[:-1], k)
        basis = _first_rows(rows.backend, right_vectors(rows, values, basis, all_of_them)(k))
    # The rows are not squared before they are multiplied, so errors go as singular values do.
    noise = error * np.sqrt(values[..., :1] * values)
    return _package(rows.scaling, rows.table, values, basis, noise)


def on_matrix(scaling: Scaling, table: Table | None, k: int, steps: int) -> Decomposition | None:
    """Iterate on the p x p matrix."""
    backend, matrix = scaling.backend, scaling.matrix()
    tolerance, shape = TOLERANCE[scaling.moments.output.dtype], tuple(matrix.shape[:-1])
    pairs = leading(backend, lambda vectors: vectors @ matrix, shape, k, tolerance, steps)
    if pairs is None:
        return None
    values = host.put(pairs[0])
    noise = resolution.eigenvalue_noise(scaling.moments.error, values[..., :1], values[..., :1])
    return _package(scaling, table, values, _first_rows(backend, pairs[1]), noise)


def _first_rows(backend: Backend, vectors: Array) -> Callable[[int], Array]:
    return lambda k: backend.copy(vectors[..., :k, :])


def _package(
    scaling: Scaling,
    table: Table | None,
    values: np.ndarray,
    basis: Callable[[int], Array],
    noise: np.ndarray,
) -> Decomposition | None:
    """Return the decomposition if all its values, and the variance after them, are resolved."""
    local, k = scaling.on_host, values.shape[-1]
    squares = scaling.backend.put(basis(k)) ** 2
    # The input's rounding along each component. That of a large-unit column is not in the others.
    floor = host.put(squares @ (scaling.rounding * scaling.variances)[..., None])[..., 0]
    floor = 2 * resolution.noise_edge(local) * floor
    margin = resolution.MARGIN[local.moments.output.dtype]
    # The variance that is left comes from a subtraction, of sums that have the moments' error.
    total = local.variances.sum(axis=-1)
    rest = total - values.sum(axis=-1)
    least = np.maximum(
        resolution.MARGIN["float32"] * local.moments.error * values[..., 0], floor[..., -1]
    )
    if np.any(values <= np.maximum(margin * noise, floor)) or np.any(rest <= least):
        return None
    resolved = np.full(values.shape[:-1], k)
    return resolution.package(scaling, table, "iterative", values, basis, resolved)
