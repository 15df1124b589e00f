"""From the user's ``X`` and ``y`` to a checked problem."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._data.reading import read_array
from ..._data.table import Table
from ..._sources.missing import Imputer, check_missing, for_fit
from .problem import Problem

# Targets of these sizes can be squared and summed, and so can their rounding errors.
_LEAST_TARGET, _LARGEST_TARGET = 1e-100, 1e100


@dataclass(frozen=True, eq=False)
class CheckedInput:
    """A problem, and how it came from the user's input."""

    problem: Problem
    y_is_1d: bool  # whether y had only one axis
    y_dtype: str  # the floating dtype that holds y as it was given
    kept: np.ndarray  # for each of the input's rows, whether it is in the problem
    imputer: Imputer | None = None
    unfilled: Table | None = None  # the problem's rows with their gaps, if the imputer filled any
    y_names: tuple[str, ...] | None = None


def read_problem(
    x: Table, y: Any, missing: str = "error", rank: int | None = None, *, whole: bool = True
) -> CheckedInput:
    """Check the targets against the rows, and treat the gaps in both.

    Unless these are the ``whole`` data, targets may be tiny: other batches may hold larger ones.
    """
    check_missing(missing)
    if len(x.shape) != 2:
        raise ValueError(f"X has shape {x.shape}, but a regression fits one table of shape (n, p).")
    if y is None:
        raise ValueError("A regression requires y to be passed, but the target y is None.")
    backend, xp, target = x.backend, x.backend.xp, read_array(y, "y")
    if len(target.shape) not in (1, 2) or target.shape[0] != x.shape[0] or 0 in target.shape[1:]:
        raise ValueError(
            f"y has shape {target.shape}, but X has {x.shape[0]} rows: the lengths are "
            "inconsistent, or y is not of shape (n,) or (n, targets)."
        )
    y_is_1d, kept = len(target.shape) == 1, np.ones(x.shape[0], bool)
    replace(target, data=target.data[:, None] if y_is_1d else target.data).check_float64_suffices(
        "y", "a regression"
    )
    values = backend.put(target.data)
    values = values[:, None] if y_is_1d else values
    targets = replace(x, data=values, output=replace(target.output, dtype="float64"))
    if missing != "error":
        kept = ~backend.to_numpy(xp.any(xp.isnan(values), axis=1))
        if missing == "drop":
            kept &= ~x.incomplete_rows()
        if not kept.all():
            x.check_bounded("X", kept)
            targets.check_bounded("y", kept)
            x, targets = x.rows(np.flatnonzero(kept)), targets.rows(np.flatnonzero(kept))
    # A row with no weight may hold any finite padding.
    values = targets.data if x.weights is None else targets.data * xp.sign(x.weights)[:, None]
    if x.shape[0]:
        sizes = backend.to_numpy(xp.max(xp.abs(values), axis=0))
        if not np.isfinite(sizes).all():
            targets.check_finite("y")
        check_target_sizes(sizes if whole else sizes[sizes > 1])
    imputer = unfilled = None
    if missing == "impute":
        unfilled = x if x.incomplete_rows().any() else None
        x, imputer = for_fit(x, missing, rank)
    name = getattr(y, "name", None)  # as a series has
    names = target.output.names or ((name,) if y_is_1d and isinstance(name, str) and name else None)
    problem, names = Problem(widened(x), values), names and tuple(map(str, names))
    return CheckedInput(problem, y_is_1d, target.output.dtype, kept, imputer, unfilled, names)


def widened(x: Table) -> Table:
    """Ask for float64 products: regression divides by the small eigenvalues."""
    return replace(x, output=replace(x.output, dtype="float64")) if x.backend.has_float64 else x


def check_target_sizes(sizes: np.ndarray) -> None:
    extreme = sizes[(sizes >= _LARGEST_TARGET) | ((sizes > 0) & (sizes < _LEAST_TARGET))]
    if len(extreme):
        raise ValueError(f"y is of size {extreme[0]:.0e}, too extreme to square. Rescale it.")
