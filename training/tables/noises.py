"""Noise that is not white: correlated along the rows or the columns, or uneven over either."""

import numpy as np
from scipy.signal import lfilter

from .draws import Rng, between, chance, pick, unit_draws


def noise(rng: Rng, n: int, p: int) -> tuple[np.ndarray, bool]:
    """Return noise of unit variance in each column, and whether it is white."""
    kinds = [_serial, _neighbouring, _uneven_rows, _uneven_cells]
    chosen = [kind for kind, share in zip(kinds, _SHARES, strict=True) if chance(rng, share)]
    e = unit_draws(rng, (n, p))
    for kind in chosen:
        e = kind(rng, e)
    return e / np.maximum(e.std(axis=0), 1e-9) if chosen else e, not chosen


_SHARES = (0.17, 0.17, 0.15, 0.07)


def column_levels(rng: Rng, p: int) -> np.ndarray:
    """Return each column's noise deviation, with a mean square of 1."""
    kind = pick(rng, "equal", "equal", "log-normal", "uniform", "two levels")
    if kind == "equal":
        return np.ones(p)
    if kind == "log-normal":
        levels = rng.lognormal(0, rng.uniform(0.1, 0.9), p)
    elif kind == "uniform":
        levels = rng.uniform(between(rng, 0.05, 0.7), 1, p) ** pick(rng, 0.5, 1)
    else:
        levels = np.where(rng.random(p) < rng.uniform(0.03, 0.6), between(rng, 1.3, 6), 1.0)
    return levels / np.sqrt(np.mean(levels**2))


def autoregressive(x: np.ndarray, rho: float, axis: int = 0) -> np.ndarray:
    """Filter unit draws into a stationary AR(1) process of unit variance."""
    start = np.take(x, [0], axis) * (1 - np.sqrt(1 - rho**2))
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], x, axis, start)[0]


def _serial(rng: Rng, e: np.ndarray) -> np.ndarray:
    rho = rng.uniform(0.1, 0.85 if len(e) > 60 else 0.6)
    if chance(rng, 0.75):
        return autoregressive(e, rho)
    return np.where(
        rng.random(e.shape[1]) < 0.5, autoregressive(e, rho), autoregressive(e, rho / 3)
    )


def _neighbouring(rng: Rng, e: np.ndarray) -> np.ndarray:
    """Correlate each column with a few others, so that no direction spans many of them."""
    n, p = e.shape
    kind = pick(rng, "autoregressive", "band", "band", "smoothed", "blocks")
    if p < 20 or kind == "autoregressive":
        return autoregressive(e, rng.uniform(0.05, 0.25 if p < 20 else 0.75), axis=1)
    if kind == "blocks":
        size, rho = rng.integers(2, min(p // 10, 8) + 1), rng.uniform(0.05, 0.9 / np.sqrt(8))
        shared = np.repeat(rng.standard_normal((n, p // size + 1)), size, axis=1)[:, :p]
        return np.sqrt(1 - rho) * e + np.sqrt(rho) * shared
    if kind == "band":
        side = np.full(int(between(rng, 1, min(p // 5, 20) + 1)), between(rng, 0.05, 0.5))
        taps = np.r_[side, 1, side]
    else:
        width = rng.integers(2, min(p // 8, 11) + 1)
        taps = pick(rng, np.ones(width), np.hanning(width + 3)[1:-1])
    lead = rng.standard_normal((n, len(taps)))
    return lfilter(taps, 1, np.c_[lead, e], axis=1)[:, -p:]


def _uneven_rows(rng: Rng, e: np.ndarray) -> np.ndarray:
    n = len(e)
    if chance(rng, 0.6):
        return e * rng.lognormal(0, rng.uniform(0.1, 0.7), (n, 1))
    return e * np.where(rng.random((n, 1)) < rng.uniform(0.05, 0.6), between(rng, 1.3, 3.5), 1)


def _uneven_cells(rng: Rng, e: np.ndarray) -> np.ndarray:
    (n, p), groups = e.shape, rng.integers(2, 6)
    levels = rng.lognormal(0, rng.uniform(0.2, 0.8), (groups, groups))
    return e * levels[rng.integers(groups, size=(n, 1)), rng.integers(groups, size=p)]
