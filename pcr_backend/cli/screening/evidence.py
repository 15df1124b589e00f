"""What tells a row that is not data from an outlier. Labels play no part, so any language will do.

Size alone cannot tell: an elephant among mammals is as far out as a total. Each function takes
values of shape (rows, columns), with NaN in the gaps.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..reading.cells import Mask, Numbers

_ROUNDING = 2e-3  # of printed figures, relative to their sum
_MOST_COLUMNS = 24  # that are added up
_PATIENCE = 400  # suspects without a subtotal among them


def adds_up(row: Numbers, sums: Numbers, tolerance: float = _ROUNDING) -> Mask:
    """Tell whether a row equals each row of `sums`. Some columns may hold rates, which do not."""
    telling = np.abs(row) > 0
    equal = np.count_nonzero(telling & (np.abs(row - sums) <= tolerance * np.abs(row)), axis=-1)
    return np.asarray(equal >= max(2, np.count_nonzero(telling) / 2))


def subtotals(values: Numbers, suspects: Sequence[int]) -> list[int]:
    """Return the suspects that add up the run of rows above them, if the runs cover the table.

    Small whole numbers add up here and there by chance, but not all the way down.
    """
    values = values[:, :: -(-values.shape[1] // _MOST_COLUMNS)]
    above = np.cumulative_sum(np.nan_to_num(values), axis=0, dtype=float, include_initial=True)
    found, starts, covered = [], [0], 0
    for place in suspects:
        # A run starts after the last subtotal, or after a suspect that failed to be one.
        tried = np.array(starts[:1] + starts[1:][-20:])
        fitting = tried[adds_up(values[place], above[place] - above[tried]) & (tried < place)]
        if len(fitting):
            found.append(place)
            covered += (place + 1 - fitting[0]) * (place - fitting[0] > 1)
            starts = []
        elif len(starts) > _PATIENCE and not found:
            break
        starts.append(place + 1)
    return found if len(found) > 1 and covered > 0.7 * len(values) else []


def is_mean(row: Numbers, means: Numbers, deviations: Numbers) -> bool:
    """Tell whether a row is the mean, and not the round centre point of a designed experiment."""
    varies = deviations > 0
    close = np.abs(row - means)[varies] <= 0.02 * deviations[varies]
    return bool(close.all() and np.count_nonzero(row[varies] % 0.5) >= 3)


def is_heading(row: Numbers, others: Numbers, *, at_edge: bool) -> bool:
    """Tell whether a row holds years, codes or the like, by how little it resembles the others.

    `at_edge` says that it is at the top or the bottom, where such rows usually stand.
    """
    usable = ~np.isnan(row) & (np.fmax.reduce(others) > np.fmin.reduce(others))
    row, others = row[usable], others[:, usable]
    if len(row) < 2:
        return False
    apart = _apart(row, others)
    if np.any(row % 1):
        return at_edge and apart > 1.5
    # Years are close to each other, and codes are few and small.
    alike = np.ptp(row) <= 0.05 * np.abs(row).max() or np.abs(row).max() <= max(9, len(row))
    among_fractions = np.mean(np.mean(others % 1 > 0, axis=0) > 0.7) >= 0.5
    if at_edge:
        return bool((alike and (among_fractions or apart > 0.25)) or apart > 1.5)
    return bool(alike and apart > (0.5 if among_fractions else 1.5))


def _apart(row: Numbers, others: Numbers) -> float:
    """Return how far a row lies outside the others in half of the columns, in units of their range.

    The scale is logarithmic, on which the largest of a heavy tail is close to the next.
    """
    sizes = np.where(others == 0, np.nan, np.abs(others))
    unit = np.where(np.fmin.reduce(others) > 0, np.nanmin(sizes, 0) / 10, np.nanmedian(sizes, 0))
    row, low, high = (
        np.arcsinh(each / unit) for each in (row, np.fmin.reduce(others), np.fmax.reduce(others))
    )
    gaps = np.sort(np.maximum(row - high, low - row) / (high - low))
    return float(gaps[min(len(gaps) // 2, len(gaps) - 2)])
