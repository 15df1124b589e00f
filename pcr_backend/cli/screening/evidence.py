"""What tells a row that is not data from an outlier. Labels play no part, so any language will do.

Size alone cannot tell: an elephant among mammals is as far out as a total. Each function takes
values of shape (rows, columns), with NaN in the gaps.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..reading.cells import Mask, Numbers

_ROUNDING = 2e-3  # of printed figures, relative to their sum
_MOST_COLUMNS = 24
_PATIENCE = 300  # suspects, before the runs must cover half of the rows so far
_STARTS = 20  # of each kind, from which a run is tried


def narrowed(values: Numbers) -> Numbers:
    """Return evenly spaced columns, few enough to be quick and enough to rule out chance."""
    return values[:, :: -(-values.shape[1] // _MOST_COLUMNS)]


def adds_up(row: Numbers, sums: Numbers, tolerance: float = _ROUNDING) -> Mask:
    """Tell whether a row equals each row of `sums`. Some columns may hold rates, which do not."""
    telling = np.abs(row) > 0
    equal = np.count_nonzero(telling & (np.abs(row - sums) <= tolerance * np.abs(row)), axis=-1)
    return np.asarray(equal >= max(2, np.count_nonzero(telling) / 2))


def subtotals(values: Numbers, suspects: Sequence[int]) -> list[int]:
    """Return the suspects that add up the run of rows above them, if the runs cover the table.

    Small whole numbers add up here and there by chance, but not all the way down.
    """
    values = narrowed(values)
    above = np.cumulative_sum(np.nan_to_num(values), axis=0, dtype=float, include_initial=True)
    runs: list[range] = []  # each ends with its subtotal
    for count, place in enumerate(suspects):
        if count == _PATIENCE and _covered(runs) < place / 2:
            return []
        # A run starts after a subtotal, or after a suspect that failed to be one.
        after = [run[-1] for run in runs[-_STARTS:]] + [*suspects[max(count - _STARTS, 0) : count]]
        starts = np.array([-1, *after]) + 1
        starts = starts[adds_up(values[place], above[place] - above[starts])]
        if len(starts):
            run = range(starts.min(), place + 1)
            while runs and runs[-1].stop > run.start:  # what it spans added up by chance
                runs.pop()
            runs.append(run)
    # A run that touches no other is chance, and so is a copy that follows no subtotal.
    stops, begins = {0, *(run.stop for run in runs)}, {run.start for run in runs if len(run) > 2}
    runs = [run for run in runs if run.start in stops or (len(run) > 2 and run.stop in begins)]
    found = len(runs) > 1 and _covered(runs) > 0.7 * len(values)
    return [run[-1] for run in runs] if found else []


def _covered(runs: list[range]) -> int:
    """Count the rows in runs, but for a row and its copy, which prove nothing."""
    return sum(len(run) for run in runs if len(run) > 2)


def is_mean(row: Numbers, means: Numbers, ranges: Numbers) -> bool:
    """Tell whether a row is the mean, and not the round centre point of a designed experiment."""
    varies = ranges > 0
    close = np.abs(row - means)[varies] <= 0.005 * ranges[varies]
    return bool(close.all() and np.count_nonzero(row[varies] % 0.5) >= 3)


def are_statistics(rows: Numbers, others: Numbers) -> bool:
    """Tell whether every row is a statistic of the others, such as their deviation or maximum."""
    known = np.ma.masked_invalid(others)
    mean, count, deviation = known.mean(axis=0), known.count(axis=0), known.std(axis=0, ddof=1)
    statistics = [mean, count, deviation, deviation**2, deviation / np.sqrt(count)]
    statistics += [each(known, axis=0) for each in (np.ma.std, np.ma.sum, np.ma.min, np.ma.max)]
    statistics += [np.ma.median(known, axis=0)]
    # A cell may be blank, or rounded.
    exact = np.ma.stack(statistics).filled(np.nan)
    tolerance = 0.05 * np.minimum(deviation.filled(0), np.abs(exact) + 0.1) + 1e-9
    differs = np.abs(rows[:, None] - exact) > tolerance
    return bool((~differs.any(axis=2)).any(axis=1).all())


def is_heading(row: Numbers, others: Numbers, *, at_edge: bool, is_far: bool) -> bool:
    """Tell whether a row holds years, codes or the like, by how little it resembles the others.

    `at_edge` says that it is at the top or the bottom, where such rows usually stand, and
    `is_far` that chance would hardly put a row so far out in the fit.
    """
    usable = ~np.isnan(row) & (np.fmax.reduce(others) > np.fmin.reduce(others))
    row, others = row[usable], others[:, usable]
    if np.count_nonzero(row) < 2:
        return False
    apart = _apart(row, others) if is_far else 0
    steps = np.diff(row)
    if at_edge and apart > 1.5 and len(row) > 3 and np.allclose(steps, steps[0], rtol=0.05, atol=0):
        return True  # evenly spaced, like wavelengths or doses
    if np.any(row % 1):
        return False
    # Years are close to each other, and codes are few and small.
    close = np.ptp(row) <= 0.05 * np.abs(row).max()
    alike = close or np.abs(row).max() <= max(9, len(row))
    among_fractions = np.mean(np.mean(others % 1 > 0, axis=0) > 0.7) >= 0.5
    # Price indices, which all start at 100, are data.
    if at_edge and np.ptp(row) > 0:
        usual = np.nanmedian(others, axis=0)
        if close and is_far and len(row) > 2 and np.ptp(usual) > np.abs(usual).max() / 2:
            return True  # although the columns are of different sizes
        if among_fractions:
            return bool(alike or apart > 1.5)
    return bool(alike and apart > (0.25 if at_edge else 0.5 if among_fractions else 1.5))


def _apart(row: Numbers, others: Numbers) -> float:
    """Return how far a row lies outside the others in half of the columns, in units of their range.

    The scale is logarithmic, on which the largest of a heavy tail is close to the next.
    """
    sizes = np.where(others == 0, np.nan, np.abs(others))
    lowest, least = np.fmin.reduce(others), np.nanmin(sizes, axis=0)
    # The scale is linear below this unit, so that it has room for zeros and negative values.
    unit = np.select([lowest > 0, lowest == 0], [least / 10, least], np.nanmedian(sizes, axis=0))
    row, low, high = (np.arcsinh(each / unit) for each in (row, lowest, np.fmax.reduce(others)))
    gaps = np.sort(np.maximum(row - high, low - row) / (high - low))
    return float(gaps[min(len(gaps) // 2, len(gaps) - 2)])
