"""Rows with their targets, and the joint moments of the two."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from pcr_kernels import Array, spans

from ..choice import Choice
from ..missing import Imputer, check_missing, for_fit, incomplete_rows
from ..moments import Moments, check_memory, measure
from ..table import Table, read_array

Which = slice | np.ndarray


@dataclass(frozen=True, eq=False)
class Problem:
    x: Table  # (n, p)
    y: Array  # (n, targets), float64

    @property
    def wide(self) -> bool:
        return self.x.shape[1] > self.x.shape[0]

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

    def moments(self, which: Which) -> Moments | None:
        """Return the moments of the columns of x and then y, or None for no rows."""
        backend, dtype = self.x.backend, self.x.home.dtype
        width = self.x.shape[1] + self.y.shape[1]
        check_memory(self.x, width)

        def joint(part: Problem) -> Moments:
            # Without float64 on the device, y must lose its mean before it loses its digits.
            shift = backend.xp.mean(part.y, axis=0) if dtype == "float32" else None
            y = backend.put(part.y if shift is None else part.y - shift, dtype)
            found = measure(
                replace(
                    part.x, data=backend.xp.concat([backend.put(part.x.data, dtype), y], axis=1)
                )
            )
            if shift is None:
                return found
            shift = backend.xp.concat([backend.full(self.x.shape[1:], 0), shift])
            shift = shift if found.unit is None else shift / found.unit
            origin = found.origin + shift
            return replace(
                found, origin=origin, offset=found.offset + (shift - origin + found.origin)
            )

        def work(cuts: Iterable[Which]) -> Moments | None:
            return reduce(merge, (joint(self.rows(cut)) for cut in cuts), None)

        rows = max(backend.block_rows(width, dtype), min(6 * width, 4096))
        try:
            return reduce(merge, backend.share(work, self.cuts(which, rows), side=width))
        except ValueError as error:
            unlocated = error
        self.x.check_finite()  # to name the row in the table, not in the part
        raise unlocated


def merge(first: Moments | None, second: Moments | None) -> Moments | None:
    return first or second if first is None or second is None else first.merge(second)


def split(joint: Moments, p: int) -> tuple[Moments, Moments, Array]:
    """Return the moments of x and of y, and their cross products with y in its own units."""

    def part(cut: slice) -> Moments:
        return replace(
            joint,
            origin=joint.origin[cut],
            offset=joint.offset[cut],
            scatter=joint.scatter[cut, cut],
            unit=None if joint.unit is None else joint.unit[cut],
        )

    cross = joint.scatter[:p, p:]
    return (
        part(slice(p)),
        part(slice(p, None)),
        cross * (1 if joint.unit is None else joint.unit[p:]),
    )


@dataclass(frozen=True, eq=False)
class Given:
    """A problem, and how it came from the user's input."""

    problem: Problem
    flat: bool  # whether y had only one axis
    kept: np.ndarray  # for each of the input's rows, whether it is in the problem
    imputer: Imputer | None


def read_problem(x: Table, y: Any, missing: str = "error", choice: Choice = None) -> Given:
    """Check the targets against the rows, and treat the gaps in both."""
    check_missing(missing)
    if len(x.shape) != 2:
        raise ValueError(f"X has shape {x.shape}, but PCR fits one table of shape (n, p).")
    if y is None:
        raise ValueError("PCR requires y to be passed, but the target y is None.")
    backend, xp, target = x.backend, x.backend.xp, read_array(y, "y")
    if len(target.shape) not in (1, 2) or target.shape[0] != x.shape[0] or 0 in target.shape[1:]:
        raise ValueError(
            f"y has shape {target.shape}, but X has {x.shape[0]} rows: the lengths are "
            "inconsistent, or y is not of shape (n,) or (n, targets)."
        )
    flat, kept, imputer = len(target.shape) == 1, np.ones(x.shape[0], bool), None
    values = backend.put(target.data)
    values = values[:, None] if flat else values
    if missing != "error":
        kept = ~backend.to_numpy(xp.any(xp.isnan(values), axis=1))
        if missing == "drop":
            kept &= ~incomplete_rows(x)
        if not kept.all():
            rows = np.flatnonzero(kept)
            x, values = x.rows(rows), backend.take(values, rows, -2, "float64")
        if missing == "impute":
            x, imputer = for_fit(x, missing, choice)
    largest = float(xp.max(xp.abs(values))) if x.shape[0] else 0.0
    if not largest < 1e100 or 0 < largest < 1e-100:
        Table(values, backend, replace(target.home, dtype="float64"), x.eps).check_finite("y")
        raise ValueError(f"y is of size {largest:.0e}, too extreme to square. Rescale it.")
    if backend.has_float64:  # regression divides by the small eigenvalues, so it wants all digits
        x = replace(x, home=replace(x.home, dtype="float64"))
    return Given(Problem(x, values), flat, kept, imputer)
