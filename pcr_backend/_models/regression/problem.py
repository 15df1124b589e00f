"""Rows with their targets, and the joint moments of the two."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from pcr_kernels import Array, Stage, backend_for, spans

from ..._data.moments import Moments, measure
from ..._data.table import Table
from .stacks import merge

Which = slice | np.ndarray  # some of a table's rows


@dataclass(frozen=True, eq=False)
class Problem:
    x: Table  # (n, p)
    y: Array  # (n, targets), float64

    @property
    def wide(self) -> bool:
        return self.x.shape[1] > self.x.shape[0]

    @property
    def width(self) -> int:
        """The order of the joint moments."""
        return self.x.shape[1] + self.y.shape[1]

    def cuts(self, which: Which, most: int) -> list[Which]:
        """Cut the chosen rows into parts of at most ``most``."""
        if not isinstance(which, slice):
            return [which[cut] for cut in spans(len(which), most)]
        places = range(self.x.shape[0])[which]
        parts = (places[cut] for cut in spans(len(places), most))
        return [slice(part[0], part[-1] + 1, part.step) for part in parts]

    def rows(self, which: Which) -> "Problem":
        if isinstance(which, slice):
            return Problem(self.x.rows(which), self.y[which, :])
        return Problem(self.x.rows(which), self.x.backend.take(self.y, which, -2, "float64"))

    def reweighted(self, counts: np.ndarray) -> "Problem":
        """Return the problem with each row counted so many times, and nothing copied."""
        weights = self.x.backend.put(counts)
        weights = weights if self.x.weights is None else weights * self.x.weights
        return Problem(replace(self.x, weights=weights), self.y)

    def moments(self, parts: Sequence[Which]) -> list[Moments | None]:
        """Return for each part the moments of the columns of x and then y, or None for no rows."""
        backend, width = self.x.backend, self.width
        most_rows = backend.product_rows(width, self.x.output.dtype)
        most_parts = backend.block_rows(width * width, "float64")

        def work(packs: Iterable[list[Which]]) -> list[Moments | None]:
            measured: list[Moments | None] = []
            for pack in packs:
                measured += self._stacked(pack) if pack[1:] else [self._long(pack[0], most_rows)]
            return measured

        try:
            packs = list(self._packs(parts, most_rows, most_parts))
            return [each for share in backend.share(work, packs, side=width) for each in share]
        except ValueError as error:
            unlocated = error
        self.x.check_finite()  # to name the row in the table, not in the part
        raise unlocated

    def _places(self, which: Which) -> range | np.ndarray:
        return range(self.x.shape[0])[which] if isinstance(which, slice) else which

    def _packs(
        self, parts: Sequence[Which], most_rows: int, most_parts: int
    ) -> Iterator[list[Which]]:
        """Gather neighbouring parts while, padded to one length, they fit in a block."""
        pack: list[Which] = []
        longest = 0
        for part in parts:
            length = len(self._places(part)) or most_rows  # an empty part goes alone
            longest = max(longest, length)
            if pack and ((len(pack) + 1) * longest > most_rows or len(pack) == most_parts):
                yield pack
                pack, longest = [], length
            pack.append(part)
        if pack:
            yield pack

    def _long(self, which: Which, most_rows: int) -> Moments | None:
        """Measure one part, a block of rows at a time."""

        def work(cuts: Iterable[Which]) -> Moments | None:
            return reduce(merge, (self.rows(cut)._joint(()) for cut in stage.each(cuts)), None)

        cuts = self.cuts(which, most_rows)
        with Stage("Measuring", len(cuts)) as stage:
            return reduce(merge, self.x.backend.share(work, cuts, side=self.width))

    def _stacked(self, pack: list[Which]) -> list[Moments]:
        """Measure several parts as one stack. Short ones repeat their last row, with no weight."""
        places = [self._places(part) for part in pack]
        lengths = np.array([len(each) for each in places])
        steps = np.arange(lengths.max())
        padded = [_as_array(each)[np.minimum(steps, len(each) - 1)] for each in places]
        rows = np.concat(padded)
        in_order = (np.diff(rows) == 1).all()  # then a view serves, and nothing is gathered
        problem = self.rows(slice(int(rows[0]), int(rows[-1]) + 1) if in_order else rows)
        if lengths.min() < len(steps):
            problem = problem.reweighted((steps < lengths[:, None]).ravel())
        stacked = problem._joint((len(pack),))
        return [stacked.member(index) for index in range(len(pack))]

    def _joint(self, batch: tuple[int, ...]) -> Moments:
        """Measure all the rows, as equal consecutive parts along the leading axes ``batch``."""
        backend, xp, dtype = self.x.backend, self.x.backend.xp, self.x.output.dtype
        weights = None if self.x.weights is None else xp.reshape(self.x.weights, (*batch, -1))
        x = xp.reshape(backend.put(self.x.data, dtype), (*batch, -1, self.x.shape[1]))
        y = xp.reshape(self.y, (*batch, -1, self.y.shape[1]))
        if dtype == "float64" and not self.x.outruns_float64:
            x = xp.concat([x, y], axis=-1)
            return measure(replace(self.x, data=x, weights=weights))
        # Whatever the products' dtype would round must lose its mean first, and y its size too.
        x_mean, y_mean = backend.full((*batch, self.x.shape[1]), 0), _mean(xp, y, weights)
        if dtype == "float64":
            x_mean = _mean(xp, x, weights)
            exact = backend_for(self.x.data).xp.reshape(self.x.data, x.shape)
            x = backend.shifted(exact, x_mean[..., None, :], dtype)
        y = y - y_mean[..., None, :]
        size = xp.max(xp.abs(y), axis=-2)
        size = xp.where(size > 0, size, 1.0)
        x = xp.concat([x, backend.put(y / size[..., None, :], dtype)], axis=-1)
        joint = measure(replace(self.x, data=x, weights=weights))
        factor = xp.concat([xp.ones_like(x_mean), size], axis=-1)
        return _transformed(joint, factor, xp.concat([x_mean, y_mean], axis=-1))


def _transformed(moments: Moments, factor: Array, shift: Array) -> Moments:
    """Return the moments of ``rows * factor + shift``."""
    shift = shift if moments.unit is None else shift / moments.unit
    scaled = moments.origin * factor
    origin = scaled + shift
    offset = moments.offset * factor + (shift - origin + scaled)  # with what that sum rounded away
    scatter = moments.scatter * factor[..., :, None] * factor[..., None, :]
    return replace(moments, origin=origin, offset=offset, scatter=scatter)


def _as_array(places: range | np.ndarray) -> np.ndarray:
    if isinstance(places, range):  # `np.asarray` would visit each number in Python
        return np.arange(places.start, places.stop, places.step)
    return places


def _mean(xp: Array, y: Array, weights: Array | None) -> Array:
    if weights is None:
        return xp.mean(y, axis=-2)
    total = xp.sum(weights, axis=-1, keepdims=True)
    return xp.sum(y * weights[..., None], axis=-2) / xp.where(total > 0, total, 1.0)


def split(joint: Moments, p: int) -> tuple[Moments, Moments, Array]:
    """Return the moments of x and of y, and their cross products with y in its own units."""

    def part(cut: slice) -> Moments:
        return replace(
            joint,
            origin=joint.origin[..., cut],
            offset=joint.offset[..., cut],
            scatter=joint.scatter[..., cut, cut],
            unit=None if joint.unit is None else joint.unit[..., cut],
        )

    cross = joint.scatter[..., :p, p:]
    cross = cross if joint.unit is None else cross * joint.unit[..., None, p:]
    return part(slice(p)), part(slice(p, None)), cross
