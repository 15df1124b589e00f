"""The upper quantiles of a statistic, as its values at fixed levels. All is on the host."""

from numbers import Real

import numpy as np
from scipy.special import expit, logit

# Evenly spaced log odds, between which an exponential tail is a straight line.
_ODDS = np.linspace(-7, 14, 169)
LEVELS = expit(_ODDS)
_FEWEST_IN_TAIL = 8
# The chances of a largest value: that at which it is gross, and that of what then stands for it.
_GROSS, _HIGH = 1e-4, 0.05


def check_level(level: float) -> None:
    if not isinstance(level, Real) or not 0 < level < 1:
        raise ValueError(f"level={level!r} must be a share between 0 and 1, such as 0.95.")


def tail_of(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the values that one more draw stays under, with each of the chances `LEVELS`.

    The i-th least of m draws has the chance i / (m + 1), whatever their distribution. Past the
    largest, the tail goes on as an exponential one that is fitted to the largest few.
    """
    if weights is None:
        values, ranks = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.flatnonzero(weights > 0)
        order = order[np.argsort(values[order])]
        values, weights = values[order], weights[order] / weights.max()
        weights *= weights.sum() / (weights @ weights)  # so that they add up to Kish's size
        ranks = np.cumsum(weights) - (weights - 1) / 2
    m = len(values) if weights is None else weights.sum()
    largest = values[-max(int(m**0.5), _FEWEST_IN_TAIL) - 1 :]
    # A gross outlier among few rows would set the limit at itself, so it is drawn in.
    typical = np.median(largest - largest[0]) / np.log(2)
    gross, high = largest[0] + typical * np.log(len(largest) / np.array([_GROSS, _HIGH]))
    if typical and largest[-1] > gross:
        np.minimum(largest, high, out=largest)
    slope = (largest - largest[0]).sum() / max(len(largest) - 1, 1)
    beyond = np.log((1 - ranks[-1] / (m + 1)) / (1 - LEVELS)).clip(min=0)
    return np.interp(LEVELS * (m + 1), ranks, values) + slope * beyond


def at_level(tails: np.ndarray, level: float) -> np.ndarray:
    """Read tails of shape (..., levels) at one level."""
    place = max((logit(level) - _ODDS[0]) / (_ODDS[1] - _ODDS[0]), 0)
    below = min(int(place), len(_ODDS) - 2)
    return tails[..., below] + (place - below) * (tails[..., below + 1] - tails[..., below])
