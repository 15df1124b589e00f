"""A matrix that is known by its products, and the Krylov space that they span."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from operator import iadd

import numpy as np

from pcr_kernels import Array, Backend, even_spans

_EVEN = 1e-2  # the least ratio of a block's squared lengths at which one pass makes it orthonormal
_OVERLAP = 1.0  # of the root of the rounding error: the most that a waiting block may have
_MOST_WAITING = 48  # vectors, past which a product with the basis is no longer bound by memory


@dataclass(frozen=True)
class Operator:
    """A positive semidefinite matrix, or a stack of them, known by its products."""

    backend: Backend
    shape: tuple[int, ...]  # the leading axes, and the order
    apply: Callable[[Array], Array]  # row vectors times the matrix, as a new array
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


def symmetric(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.mT) / 2


class Space:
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
        self._clean = 0  # the vectors that are orthogonal to all before them, to within rounding
        self._overlap = 0.0  # a bound on how far the others are from that
        self._norm = np.zeros(batch)  # of the operator, as far as it has shown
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
        own = slice(self.size, self.size + min(self.width, self.operator.shape[-1] - self.size))
        if (fresh := self._quickly_fresh(own)) is None:
            self._basis[..., own, :] = fresh = self._fresh()
            self._clean, self._overlap = own.stop, 0.0
        coupled = slice(self._last.start, own.stop)
        recent = self._basis[..., coupled, :]
        # The products come as columns, and are slow to transpose.
        image = self._put(self.operator.apply(fresh)).mT
        image *= self._scale
        along = recent @ image
        image -= recent.mT @ along
        self._remainder = image.mT
        along, self._gram = self._fetch(along.mT, image.mT @ image)
        along[..., -fresh.shape[-2] :] = symmetric(along[..., -fresh.shape[-2] :])
        self._small[..., own, coupled], self._small[..., coupled, own] = along, along.mT
        self._last, self.size = own, own.stop
        self._norm = np.maximum(self._norm, 2 * np.sqrt(np.sum(along**2, axis=-1).max(axis=-1)))
        return bool(np.isfinite(self._gram).all())

    def residuals(self, turn: np.ndarray) -> np.ndarray:
        """The lengths that these Ritz vectors' residuals would have without rounding."""
        if self.is_whole:
            return np.zeros(turn.shape[:-1])
        ends = turn[..., self._last]
        return np.sqrt(np.abs(np.sum((ends @ self._gram) * ends, axis=-1)))

    def vectors(self, turn: np.ndarray) -> Array:
        self._catch_up(self.size)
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
        self._clean, self._overlap = self.kept, 0.0

    def _quickly_fresh(self, own: slice) -> Array | None:
        """Add the remainder as the rows ``own``, unless it needs the care of `_fresh`.

        A pass over the basis costs little more for several blocks than for one, so blocks wait for
        it together. The small matrix stays right to within rounding while the square of their
        overlap with the basis does (Simon, 1984).
        """
        eps, rows = float(np.finfo(self.operator.dtype).eps), own.stop - own.start
        squares, columns = np.linalg.eigh(self._gram)
        if rows < self.width or not np.all(squares[..., 0] > _EVEN * squares[..., -1]):
            return None
        growth = float(np.max(self._norm / np.sqrt(squares[..., 0])))
        overlap = (self._overlap + eps) * max(growth, 2)
        if not overlap < _OVERLAP * eps**0.5:
            return None
        fresh = self._put((columns / np.sqrt(squares[..., None, :])).mT) @ self._remainder
        self._basis[..., own, :], self._overlap = fresh, overlap
        if (overlap * growth > _OVERLAP * eps**0.5) or own.stop - self._clean >= _MOST_WAITING:
            self._catch_up(own.stop)
        return self._basis[..., own, :]

    def _catch_up(self, stop: int) -> None:
        """Make the waiting vectors, up to ``stop``, orthonormal to all before them."""
        if self._clean < stop:
            waiting, places = self._basis[..., self._clean : stop, :], np.arange(stop)
            # To first order, a vector's own square is mended by half of its excess.
            own = places[self._clean :, None] == places
            shares = (places[self._clean :, None] > places) + own / 2
            self._outside(waiting, stop, lambda along: (along - self._put(own)) * self._put(shares))
        self._clean, self._overlap = stop, 0.0

    def _fresh(self) -> Array:
        """Return the remainder as orthonormal rows outside the basis."""
        self._catch_up(self.size)
        room = min(self._remainder.shape[-2], self.operator.shape[-1] - self.size)
        rows, _ = self._straightened(self._remainder, self._gram, room)
        while True:
            rows = self._outside(rows, self.size)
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

    def _outside(
        self, rows: Array, size: int, part: Callable[[Array], Array] = lambda x: x
    ) -> Array:
        """Take the basis's first vectors, or a ``part`` of each, out of some rows, in place."""
        basis, strips = self._basis[..., :size, :], self._strips()

        def measure(strips: Iterable[slice]) -> Array:
            return reduce(iadd, (basis[..., strip] @ rows[..., strip].mT for strip in strips))

        def remove(strips: Iterable[slice]) -> None:
            for strip in strips:
                rows[..., strip] -= along @ basis[..., strip]

        if size:
            along = part(reduce(iadd, self.backend.share(measure, strips)).mT)
            self.backend.share(remove, strips)
        return rows

    def _strips(self) -> list[slice]:
        *batch, side = self.operator.shape
        rows = self.backend.block_rows(
            prod(batch) * max(self.size, self.width), self.operator.dtype
        )
        return even_spans(side, rows)

    def _random(self, count: int) -> Array:
        *batch, side = self.operator.shape
        return self._put(self._generator.random((*batch, count, side), np.float32) - 0.5)

    def _put(self, x: Array) -> Array:
        return self.backend.put(x, self.operator.dtype)

    def _fetch(self, *arrays: Array) -> list[np.ndarray]:
        return list(self.backend.fetch(*map(self.backend.put, arrays)))
