"""The moments of several sets of rows as one stack, so that each step runs once for them all."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import reduce
from typing import Any

import numpy as np

from pcr_kernels import Array

from ..._data.moments import Moments


def arrays_of(record: Any) -> dict[str, Array]:
    """Return the fields of a dataclass that hold arrays."""
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return {name: value for name, value in values.items() if hasattr(value, "shape")}


def stack(parts: Sequence[Moments]) -> Moments:
    """Put moments side by side, along a new first axis."""
    backend = parts[0].backend
    shapes = {name: tuple(x.shape) for part in parts for name, x in arrays_of(part).items()}

    def column(name: str) -> list[Array]:
        values = [getattr(part, name) for part in parts]
        # A missing unit or weight stands for ones.
        return [backend.full(shapes[name], 1) if x is None else x for x in values]

    arrays = {name: backend.xp.stack(column(name)) for name in shapes}
    error, eps = max(part.error for part in parts), min(part.eps for part in parts)
    return replace(parts[0], error=error, eps=eps, **arrays)


def unions(parts: Moments, members: np.ndarray) -> Moments:
    """Return the stack whose i-th member merges the ``parts`` that ``members[i]`` marks.

    This is `Moments.merge` for many at once: the scatter of a union is the sum of its parts'
    scatters, plus that of their means. Nothing is subtracted from a grand total, where an outlier
    in one part would leave only rounding of the others.
    """
    backend, xp = parts.backend, parts.backend.xp
    if parts.unit is not None:  # each union needs units of its own, which only `merge` chooses
        chosen = (
            [parts.member(index) for index in np.flatnonzero(row).tolist()] for row in members
        )
        return stack([reduce(Moments.merge, each) for each in chosen])
    marks, width = backend.put(members), parts.origin.shape[-1]
    counts, count = marks * parts.count, marks @ parts.count
    origin = xp.take(parts.origin, xp.argmax(counts, axis=1), axis=0)  # of the heaviest part
    means = (parts.origin - origin[:, None, :]) + parts.offset
    shares = counts / xp.where(count > 0, count, 1.0)[:, None]
    offset = shares[:, None, :] @ means
    pulls = (means - offset) * xp.sqrt(counts)[..., None]
    scatter = xp.reshape(marks @ xp.reshape(parts.scatter, (-1, width * width)), (-1, width, width))
    scatter += pulls.mT @ pulls
    weight = None if parts.weight is None else shares @ parts.weight
    sizes = {"count": count, "rows": marks @ parts.rows, "weight": weight}
    return replace(parts, origin=origin, offset=offset[:, 0, :], scatter=scatter, **sizes)


def totals(groups: Sequence[Sequence[Moments]]) -> list[Moments]:
    """Merge each group of moments: all at once, where their stack is no larger than a block."""
    merged = [group for group in groups if len(group) > 1]
    parts = [part for group in merged for part in group]
    backend, width = groups[0][0].backend, groups[0][0].origin.shape[-1]
    if not 2 < len(parts) <= backend.block_rows(width * (width + len(merged)), "float64"):
        return [reduce(Moments.merge, group) for group in groups]
    members = np.repeat(np.eye(len(merged)), [len(group) for group in merged], axis=1)
    stacked, places = unions(stack(parts), members), iter(range(len(merged)))
    return [group[0] if len(group) == 1 else stacked.member(next(places)) for group in groups]


def merge(first: Moments | None, second: Moments | None) -> Moments | None:
    """Merge moments, where None stands for no rows."""
    if first is None or second is None:
        return second if first is None else first
    return first.merge(second)
