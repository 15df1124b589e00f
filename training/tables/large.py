"""Tables too large to simulate, as their eigenvalues alone: a small table's spectrum, stretched.

A bulk of noise has the same shape at any size with the same rows for each column, and a component
moves its eigenvalue past the bulk's edge by a known amount (Baik, Ben Arous and Péché, 2005).
"""

from dataclasses import dataclass

import numpy as np

from . import declines
from .draws import DECLINE, Case, Rng, between, chance, count, normal_rows, pick
from .noises import column_levels, noise


@dataclass(frozen=True)
class Eigenvalues:
    values: np.ndarray
    count: int
    n: float
    p: int


def large(rng: Rng) -> Eigenvalues:
    m = int(between(rng, 300, 30_000))
    if chance(rng, 0.25):
        return _decline(rng, m)
    ratio = between(rng, 0.003, 30)  # columns for each row
    n, p = (m + 1, int(m * ratio) + 1) if ratio > 1 else (int(m / ratio) + 1, m)
    places = _places(rng, m)
    bulk = _white(ratio, places) if chance(rng, 0.55) else _coloured(rng, ratio, places)
    if chance(rng, 0.08):
        return Eigenvalues(bulk, 0, n, p)
    if chance(rng, 0.04):  # no noise, and a rank short of the shape
        more = between(rng, 1.1, 10)
        return Eigenvalues(bulk ** rng.uniform(0.5, 3), m, int(n * more), int(p * more))
    strengths = _strengths(rng, 100)
    past = np.sqrt(ratio) * (strengths - 1) ** 2 / strengths
    wobble = _wobble(n, p)
    past = past[strengths > 1] + wobble * rng.normal(0, 0.7, int(np.sum(strengths > 1)))
    spikes = bulk[0] * (1 + past / (1 + np.sqrt(ratio)) ** 2)
    values = np.r_[spikes, bulk[np.linspace(0, m - 1, m - len(spikes)).astype(int)]]
    return Eigenvalues(values, int(np.sum(past > 3 * wobble)), n, p)


def graded(rng: Rng) -> Case:
    """The same components in a table just small enough to simulate, so with its eigenvectors."""
    p = int(between(rng, 150, 600))
    n = int(between(rng, 100, 400)) if chance(rng, 0.3) else int(between(rng, 2 * p, 200 * p))
    p *= int(rng.integers(1, 5)) if n < p else 1
    strengths = _strengths(rng, min(n, p) // 8)
    loadings = rng.standard_normal((len(strengths), p))
    loadings *= rng.random(loadings.shape) < pick(rng, 1, between(rng, 0.05, 0.5))
    norms = np.maximum(np.sum(loadings**2, axis=1), 1e-9)
    loadings *= np.sqrt(strengths * np.sqrt(p / n) / norms)[:, None]
    if n < 2 * p:
        x = rng.standard_normal((n, len(strengths))) @ loadings + rng.standard_normal((n, p))
    else:
        x = normal_rows(rng, loadings.T @ loadings + np.eye(p), n)
    past = np.sqrt(p / n) * np.maximum(strengths - 1, 0) ** 2 / strengths
    return Case(x, int(np.sum(past > 3 * _wobble(n, p))), n)


def _strengths(rng: Rng, most: int) -> np.ndarray:
    """Strengths that often fade into the noise with no step, over the least that would show."""
    k = count(rng, most) if chance(rng, 0.4) else int(between(rng, 5, min(most, 60)))
    weakest, span = between(rng, 0.7, pick(rng, 2, 5, 300)), between(rng, 2, pick(rng, 30, 300))
    steps = pick(rng, np.linspace(0, 1, k), rng.random(k), rng.random(k) ** 2)
    return weakest * span**steps * rng.lognormal(0, pick(rng, 0, 0.15), k)


def _wobble(n: int, p: int) -> float:
    """The scale on which the largest eigenvalue of unit white noise fluctuates."""
    return (n**0.5 + p**0.5) * (n**-0.5 + p**-0.5) ** (1 / 3) / n


def _places(rng: Rng, m: int) -> np.ndarray:
    """The share of the eigenvalues that lie above each, evenly spaced or as unevenly as noise."""
    gaps = rng.rayleigh(size=m + 1) if chance(rng, 0.75) else np.ones(m + 1)
    return np.cumsum(gaps)[:-1] / gaps.sum()


def _white(ratio: float, places: np.ndarray) -> np.ndarray:
    """Quantiles of the nonzero part of the Marchenko-Pastur law."""
    angles = np.linspace(0, np.pi, 4001)[:-1]
    values = 1 + ratio + 2 * np.sqrt(ratio) * np.cos(angles)
    above = np.cumsum(np.sin(angles) ** 2 / values)
    return np.interp(places, above / above[-1], values)


def _coloured(rng: Rng, ratio: float, places: np.ndarray) -> np.ndarray:
    m = int(120 * min(ratio, 1 / ratio) ** 0.25) + 30
    n, p = (m + 1, int(m * ratio) + 1) if ratio > 1 else (int(m / ratio) + 1, m)
    e = noise(rng, n, p)[0]
    values = _eigenvalues(e / e.std(axis=0) * (column_levels(rng, p) if chance(rng, 0.4) else 1))
    # Near its edge, a bulk falls as the two-thirds power of the rank.
    known = ((np.arange(len(values)) + 0.5) / len(values)) ** (2 / 3)
    edge = values[0] + (values[0] - values[5]) * known[0] / (known[5] - known[0])
    return np.interp(places ** (2 / 3), np.r_[0, known, 1], np.r_[edge, values, 0.9 * values[-1]])


def _decline(rng: Rng, m: int) -> Eigenvalues:
    """A small decline, continued upwards at its own slope. Its few largest stay as they are."""
    case = pick(rng, declines.embeddings, declines.embeddings, declines.activations)(rng)
    values = _eigenvalues(case.x[:, case.x.std(axis=0) > 0], standardise=True)
    if not 50 <= len(values) <= m or len(values) < min(case.x.shape) - 8:
        return _decline(rng, m)
    stretch, logs = m / len(values), np.log(values)
    ranks = np.log(np.arange(1, len(values) + 1) - 0.5)
    wanted = np.log(_places(rng, m) * len(values))
    slope = np.polyfit(ranks[5:25], logs[5:25], 1)[0] * rng.uniform(0.6, 1)
    stretched = np.interp(wanted, ranks[5:], logs[5:]) + slope * np.minimum(wanted - ranks[5], 0)
    stretched[:5] += np.maximum(logs[:5] - logs[5] - slope * (ranks[:5] - ranks[5]), 0)
    n, p = case.n * stretch, case.x.shape[1] * stretch
    return Eigenvalues(np.exp(stretched), DECLINE, max(n, m + 1), max(int(p), m))


def _eigenvalues(x: np.ndarray, standardise: bool = False) -> np.ndarray:
    x = (x - x.mean(axis=0)) / (x.std(axis=0) if standardise else 1)
    values = np.linalg.eigvalsh(x.T @ x if len(x) > x.shape[1] else x @ x.T)[::-1]
    return values[values > 1e-9 * values[0]]
