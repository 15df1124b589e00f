"""A few leading eigenpairs by block Lanczos iteration, accepted only on their measured residuals.

Narrow blocks need far fewer products than one block of all k vectors, since the polynomial's degree
rises sooner. The long vectors stay on the operator's device. The small matrices are on the host.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from math import ceil, inf, log, prod
from operator import iadd

import numpy as np

from pcr_kernels import Array, Backend, Stage, even_spans, host

#: The residual to reach: over the geometric mean of the eigenvalue and the largest one, and over
#: the eigenvalue itself. The second binds where one column in large units dwarfs the rest.
TOLERANCE = {"float32": (2e-6, 2e-5), "float64": (2e-13, 1e-9)}
_AIM = 0.7  # of the tolerance. The rest is for rounding, which the recurrence cannot see.
# Rounding in a step is relative to the largest eigenvalue. Those this many times the wanted ones
# are found first, to the products' full precision, and then projected out.
_DOMINANT = 1e4
_EQUAL = 30  # eigenvalues within this many tolerances may be copies of one


@dataclass(frozen=True)
class Operator:
    """A positive semidefinite matrix, or a stack of them, known by its products."""

    backend: Backend
    shape: tuple[int, ...]  # the leading axes, and the order
    apply: Callable[[Array], Array]  # row vectors times the matrix
    dtype: str  # of those products
    trace: np.ndarray  # (...)
    #: The same matrix in float64, to judge this one's results, and take over if they fall short.
    precise: "Operator | None" = None

    def without(self, locked: Array) -> "Operator":
        """Return P A P, where P projects out the orthonormal rows ``locked``."""
        put, rounded = self.backend.put, self.backend.put(locked, self.dtype)

        def outside(rows: Array) -> Array:
            rows = put(rows, self.dtype)
            for _ in range(2):  # once leaves a rounding of what it removed
                rows = rows - (rows @ rounded.mT) @ rounded
            return rows

        return replace(
            self,
            apply=lambda rows: outside(self.apply(outside(rows))),
            precise=self.precise and self.precise.without(locked),
        )


def capacity(k: int, width: int) -> int:
    """The vectors in the basis before a restart."""
    return 3 * k + 3 * width + 24 * min(width, 16)


def least_steps(k: int, width: int) -> int:
    """About how many steps an easy spectrum takes. With fewer to spend, do not start."""
    return 3 * ceil(k / width) + 7


def leading(
    operator: Operator, k: int, dtype: str, width: int, steps: int
) -> tuple[np.ndarray, Array] | None:
    """Return the k largest eigenvalues, to the tolerance of ``dtype``, and their float64 vectors.

    The answer is None as soon as it is plain that ``steps`` products with blocks of ``width``
    vectors will not be enough.
    """
    backend, xp = operator.backend, operator.backend.xp
    values = np.empty((*operator.shape[:-1], 0))
    locked = backend.full((*operator.shape[:-1], 0, operator.shape[-1]), 0)
    with backend.sharing(), Stage("Iterating", unit="step") as stage:
        while (wanted := k - values.shape[-1]) > 0:
            rest = operator.without(locked) if wanted < k else operator
            rough, steps = _iterate(_Space(rest, wanted, width), wanted, dtype, steps, stage)
            if rough is None:
                return None
            rough = backend.put(rough)
            if wanted < k:
                rough = rough - (rough @ locked.mT) @ locked
            new, vectors = _verified(rest.precise or rest, rough, dtype)
            dominated = rough.shape[-2] < wanted
            if operator.precise and (dominated or not new.size):
                operator = operator.precise
            elif not new.size:
                return None
            elif _may_lack_copies(new, width, wanted, dtype):
                width, steps = min(4 * width, wanted), steps * width // min(4 * width, wanted)
            else:
                values = np.concat([values, new], axis=-1)
                locked = xp.concat([locked, vectors], axis=-2)
    if np.any(np.diff(values) > 0):  # near ties, found in different rounds
        order = np.argsort(-values)
        values = np.take_along_axis(values, order, axis=-1)
        locked = xp.take_along_axis(locked, backend.put(order[..., None], "int64"), axis=-2)
    return values, locked


def ritz_pairs(
    operator: Operator, k: int, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Callable[[int], Array]]:
    """Fill the basis for k vectors of one problem once, with no test of convergence.

    Return all the Ritz values, each one's part in the random first block, its residual's length,
    and a function for the leading vectors.
    """
    with operator.backend.sharing(), Stage("Iterating", unit="step") as stage:
        space = _Space(operator, k, width)
        while not space.is_full and space.extend():
            stage.advance()
    values, turns = host.eigh(space.small)
    turn = turns(space.size)
    return (
        values * operator.trace,
        np.sum(turn[:, :width] ** 2, axis=-1),
        space.residuals(turn) * operator.trace,
        lambda count: operator.backend.put(space.vectors(turn[:count])),
    )


def _allowed(values: np.ndarray, dtype: str) -> np.ndarray:
    of_mean, of_own = TOLERANCE[dtype]
    return np.minimum(of_mean * np.sqrt(values[..., :1]) * np.sqrt(values), of_own * values)


def _may_lack_copies(values: np.ndarray, width: int, k: int, dtype: str) -> bool:
    """Whether a run of equal values fills a block, which can find no more copies than that.

    More copies of the k-th value would change nothing.
    """
    first, last = values[..., : max(values.shape[-1] - width + 1, 0)], values[..., width - 1 :]
    allowed = _allowed(values, dtype)[..., : first.shape[-1]]
    above_kth = values.shape[-1] < k or first - values[..., -1:] > allowed
    return width < k and bool(np.any((first - last <= _EQUAL * allowed) & above_kth))


def _verified(operator: Operator, rough: Array, dtype: str) -> tuple[np.ndarray, Array]:
    """Return the best eigenpairs in the span of ``rough``, up to the first that is not accurate."""
    backend, xp = operator.backend, operator.backend.xp
    images = backend.put(operator.apply(rough))
    small, gram = backend.fetch(images @ rough.mT, rough @ rough.mT)
    # Vectors far from orthonormal were mostly along directions that are already locked.
    if not (np.isfinite(small).all() and np.all(np.linalg.eigvalsh(gram) > 0.5)):
        return small[..., 0, :0], rough[..., :0, :]
    straighten = np.linalg.inv(np.linalg.cholesky(gram))
    values, turns = host.eigh(straighten @ _symmetric(small) @ straighten.mT)
    turn = backend.put(turns(values.shape[-1]) @ straighten)
    vectors, stretch = turn @ rough, backend.put(host.copy(values[..., None]))

    def squares(strips: Iterable[slice]) -> Array:
        parts = (turn @ images[..., strip] - stretch * vectors[..., strip] for strip in strips)
        return reduce(iadd, (xp.vecdot(part, part) for part in parts))

    strips = even_spans(rough.shape[-1], backend.block_rows(prod(values.shape), "float64"))
    lengths = np.sqrt(backend.to_numpy(reduce(iadd, backend.share(squares, strips))))
    count = int(np.min(np.cumprod(lengths <= _allowed(values, dtype), axis=-1).sum(axis=-1)))
    return values[..., :count], vectors[..., :count, :]


def _symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.mT) / 2


def _iterate(
    space: "_Space", k: int, dtype: str, steps: int, stage: Stage
) -> tuple[Array | None, int]:
    """Return k vectors that seem to have converged, or only dominant ones, and the steps left."""
    blocks, misses = ceil(k / space.width), []
    test_at = 2.0 * blocks + 1
    for step in stage.each(range(1, steps + 1)):
        if not space.extend():
            break
        if step < min(test_at, steps) and not space.is_full:
            continue
        if space.size < k:
            break
        values, turns = host.eigh(space.small)
        values, turn = values[..., :k], turns(min(space.kept, space.size) if space.is_full else k)
        lengths = space.residuals(turn[..., :k, :])
        top = int(np.min(np.sum(values * _DOMINANT > values[..., :1], axis=-1)))
        exact = lengths <= _allowed(values, space.operator.dtype)
        if 0 < top < k and exact[..., :top].all():
            return space.vectors(turn[..., :top, :]), steps - step
        miss = float(np.max(lengths / _allowed(values, dtype))) / _AIM
        stage.note(f"residual {miss:,.0f} times its goal")
        if miss <= 1:
            return space.vectors(turn[..., :k, :]), steps - step
        if space.is_whole or not top:
            break
        misses.append((step, miss))
        needed = _steps_needed(misses)
        # The rate rises once the first blocks have converged, and early on it says little.
        if step > 2 * blocks + 1 and steps - step < min(needed / min(blocks + 1, 4), 8 * step):
            break
        test_at = step + min(0.7 * needed, step / 3)  # a test can cost more than a step
        if space.is_full:
            space.restart(turn)
    return None, 0


def _steps_needed(misses: list[tuple[int, float]]) -> float:
    """How many more steps it would take at the latest rate. Lanczos iteration only speeds up."""
    if len(misses) < 2:
        return inf
    (then, before), (now, miss) = misses[-2:]
    return log(miss) * (now - then) / log(before / miss) if miss < before < inf else inf


class _Space:
    """An orthonormal basis of a Krylov space, and the operator within it, over its trace."""

    def __init__(self, operator: Operator, k: int, width: int) -> None:
        self.operator, self.backend, self.width = operator, operator.backend, width
        *batch, side = operator.shape
        most = min(capacity(k, width), side)
        #: The vectors that a restart keeps.
        self.kept = k + (most - k) // 3
        self.size = 0
        self._basis = self.backend.buffer((*batch, most, side), operator.dtype)
        self._small = np.zeros((*batch, most, most))
        self._scale = self._put(1 / operator.trace[..., None, None])
        self._generator = np.random.default_rng(0)
        self._last = slice(0, 0)  # the vectors that the next block is coupled to
        self._remainder = self._random(min(width, side))  # of the last block's image
        (self._gram,) = self._fetch(self._remainder @ self._remainder.mT)

    @property
    def small(self) -> np.ndarray:
        return self._small[..., : self.size, : self.size]

    @property
    def is_whole(self) -> bool:
        """Whether the basis spans everything."""
        return self.size == self.operator.shape[-1]

    @property
    def is_full(self) -> bool:
        """Whether the basis can take no further block."""
        most, side = self._basis.shape[-2:]
        return self.is_whole or min(self.size + self.width, side) > most

    def extend(self) -> bool:
        """Add a block. Return whether its products are finite."""
        fresh = self._fresh()
        own = slice(self.size, self.size + fresh.shape[-2])
        self._basis[..., own, :] = fresh
        coupled = slice(self._last.start, own.stop)
        recent = self._basis[..., coupled, :]
        # The products come as columns, and are slow to transpose.
        image = self._put(self.operator.apply(fresh)).mT * self._scale
        along = recent @ image
        image -= recent.mT @ along
        self._remainder = image.mT
        along, self._gram = self._fetch(along.mT, image.mT @ image)
        along[..., -fresh.shape[-2] :] = _symmetric(along[..., -fresh.shape[-2] :])
        self._small[..., own, coupled], self._small[..., coupled, own] = along, along.mT
        self._last, self.size = own, own.stop
        return bool(np.isfinite(self._gram).all())

    def residuals(self, turn: np.ndarray) -> np.ndarray:
        """The lengths that these Ritz vectors' residuals would have without rounding."""
        if self.is_whole:
            return np.zeros(turn.shape[:-1])
        ends = turn[..., self._last]
        return np.sqrt(np.abs(np.sum((ends @ self._gram) * ends, axis=-1)))

    def vectors(self, turn: np.ndarray) -> Array:
        weights, basis = self._put(turn), self._basis[..., : self.size, :]
        out = self.backend.buffer((*turn.shape[:-1], basis.shape[-1]), self.operator.dtype)

        def work(strips: Iterable[slice]) -> None:
            for strip in strips:
                out[..., strip] = weights @ basis[..., strip]

        self.backend.share(work, self._strips())
        return out

    def restart(self, turn: np.ndarray) -> None:
        """Keep only these Ritz vectors, whose residuals the next block spans."""
        small = turn @ self.small @ turn.mT
        self._remainder = self._fresh()
        (self._gram,) = self._fetch(self._remainder @ self._remainder.mT)
        self._basis[..., : self.kept, :] = self.vectors(turn)
        self._small[...] = 0
        self._small[..., : self.kept, : self.kept] = small
        self._last, self.size = slice(0, self.kept), self.kept

    def _fresh(self) -> Array:
        """Return the remainder as orthonormal rows outside the basis."""
        room = min(self._remainder.shape[-2], self.operator.shape[-1] - self.size)
        rows, _ = self._straightened(self._remainder, self._gram, room)
        while True:
            rows = self._outside(rows)
            rows, squares = self._straightened(rows, self._fetch(rows @ rows.mT)[0], room)
            if squares.min() > 0.5:  # little was cancelled, so little of what is left is rounding
                return rows
            lost = squares < np.finfo(self.operator.dtype).eps
            if lost.any():  # the operator leads nowhere new from there
                rows = rows + self._put(lost) * self._random(room)

    def _straightened(self, rows: Array, gram: np.ndarray, count: int) -> tuple[Array, np.ndarray]:
        """Return the largest directions of some rows at unit length, and their squared lengths."""
        squares, columns = np.linalg.eigh(gram)
        squares, turn = squares[..., -count:, None], columns[..., -count:].mT
        limits = np.finfo(self.operator.dtype)
        visible = np.maximum(limits.eps * squares[..., -1:, :], limits.tiny)
        return self._put(turn / np.sqrt(np.maximum(squares, visible))) @ rows, squares

    def _outside(self, rows: Array) -> Array:
        """Take the whole basis out of some rows, in place."""
        basis, strips = self._basis[..., : self.size, :], self._strips()

        def measure(strips: Iterable[slice]) -> Array:
            return reduce(iadd, (basis[..., strip] @ rows[..., strip].mT for strip in strips))

        def remove(strips: Iterable[slice]) -> None:
            for strip in strips:
                rows[..., strip] -= along @ basis[..., strip]

        if self.size:
            along = reduce(iadd, self.backend.share(measure, strips)).mT
            self.backend.share(remove, strips)
        return rows

    def _strips(self) -> list[slice]:
        *batch, side = self.operator.shape
        rows = self.backend.block_rows(prod(batch) * self.size, self.operator.dtype)
        return even_spans(side, rows)

    def _random(self, count: int) -> Array:
        *batch, side = self.operator.shape
        return self._put(self._generator.random((*batch, count, side), np.float32) - 0.5)

    def _put(self, x: Array) -> Array:
        return self.backend.put(x, self.operator.dtype)

    def _fetch(self, *arrays: Array) -> list[np.ndarray]:
        return list(self.backend.fetch(*map(self.backend.put, arrays)))
