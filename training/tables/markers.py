"""Components that load on a few of many columns, as marker genes and topic words do."""

import numpy as np

from .draws import Case, Rng, between, chance, count, pick, shape, unit_draws
from .noises import column_levels


def markers(rng: Rng) -> Case:
    n, p = shape(rng, 60, large=0.2)
    while p < 100:
        n, p = shape(rng, 60)
    k = count(rng, min(n // 12, p // 8, 60)) if chance(rng, 0.6) else min(n // 15, p // 12, 24)
    marked = rng.random((k + 1, p)) < between(rng, 8 / p, 0.2)
    marked[np.arange(k + 1)[:, None], rng.integers(p, size=(k + 1, 4))] = True
    if chance(rng, 0.3):
        return _sparse_factors(rng, n, marked[:k])
    return _counts(rng, n, marked)


def _sparse_factors(rng: Rng, n: int, marked: np.ndarray) -> Case:
    k, p = marked.shape
    loadings = marked * rng.uniform(0.5, 1, (k, p)) * rng.choice([pick(rng, -1, 1), 1], (k, p))
    strengths = max(2.5 * np.sqrt(p / n), 2.5) * between(rng, 1.5, 20) ** rng.random((k, 1))
    loadings *= np.sqrt(strengths / np.sum(loadings**2, axis=1, keepdims=True))
    x = rng.standard_normal((n, k)) @ loadings + unit_draws(rng, (n, p)) * column_levels(rng, p)
    return Case(x, k, n)


def _counts(rng: Rng, n: int, marked: np.ndarray) -> Case:
    """Groups of rows with mostly zero counts. A contrast counts if it tops the noise."""
    kinds, p = marked.shape
    common = pick(rng, rng.lognormal(0, rng.uniform(0.5, 2), p), 1 / np.arange(1, p + 1))
    sizes = rng.uniform(0.7, 2.5) * between(rng, 0.3, 1) ** rng.random((kinds, 1))
    rates = common * np.exp(marked * sizes * pick(rng, 1, rng.standard_normal((kinds, p))))
    if chance(rng, 0.3):  # a marker may be rare everywhere else
        rates += marked * common.mean() * between(rng, 0.5, 10) * rng.exponential(size=(kinds, p))
    groups = rng.permutation(np.r_[np.arange(3 * kinds) % kinds, rng.integers(kinds, size=n)][:n])
    depths = p * between(rng, 0.05, 5) * rng.lognormal(0, rng.uniform(0, 0.4), (n, 1))
    x = rng.poisson(depths * (rates / rates.sum(axis=1, keepdims=True))[groups])
    x = pick(rng, np.log1p, np.log1p, np.sqrt, np.positive)(x * depths.mean() / depths)
    x = x[:, x.any(axis=0)]
    members = np.eye(kinds)[groups]
    means = members.T @ x / members.sum(axis=0)[:, None]
    deviations = np.maximum(x.std(axis=0), 1e-9)
    whole, within = (_eigenvalues((x - at) / deviations) for at in (x.mean(axis=0), means[groups]))
    return Case(x, int(np.sum(whole[: kinds - 1] > (1.05 + kinds / n) * within[0])), n)


def _eigenvalues(x: np.ndarray) -> np.ndarray:
    return np.linalg.eigvalsh(x.T @ x if len(x) > x.shape[1] else x @ x.T)[::-1]
