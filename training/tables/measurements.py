"""Measurements: factors that load on many columns, clusters, mixtures, counts and plain noise."""

import numpy as np
from scipy.special import expit

from .draws import Case, Rng, between, chance, count, normal_rows, pick, shape, unit_draws
from .flaws import weighted
from .noises import autoregressive, column_levels, noise


def only_noise(rng: Rng) -> Case:
    n, p = _tiny(rng) if chance(rng, 0.04) else shape(rng, 2)
    if chance(rng, 0.12):
        return Case(autoregressive(unit_draws(rng, (n, p)), rng.uniform(0.3, 0.85)), 0, n)
    if chance(rng, 0.1) and p < 200:
        n = int(between(rng, 2000, 1e6))
        return Case(normal_rows(rng, np.eye(p), n), 0, n)
    if chance(rng, 0.12):
        return Case(rng.poisson(between(rng, 0.1, 5) * column_levels(rng, p), (n, p)), 0, n)
    return Case(noise(rng, n, p)[0], 0, n)


def small_noise(rng: Rng) -> Case:
    """Independent columns in a small table. Their large share is what keeps false alarms rare."""
    rows, columns = pick(rng, (500, 32), *4 * [(120, 10)], (60, 150))
    n, p = int(between(rng, 8, rows)), int(between(rng, 2 if chance(rng, 0.3) else 3, columns))
    return Case(unit_draws(rng, (n, p), 0.8), 0, n)


def factors(rng: Rng) -> Case:
    """Factors from just past the limit of detection to thousands of times the noise."""
    n, p = _tiny(rng) if chance(rng, 0.015) else shape(rng, 3)
    k = count(rng, int(min(n, p) * pick(rng, 0.25, 0.25, 0.5)))
    e, white = noise(rng, n, p)
    return _planted(rng, e, white, k)


def repeated_rows(rng: Rng) -> Case:
    """Clear factors, in a table where the noise of some rows is repeated or weighs far more."""
    n, p = shape(rng, 12, large=0.03)
    k = count(rng, min(n, p) // 8)
    weights = np.where(rng.random(n) < between(rng, 0.02, 0.2), rng.integers(3, 25), 1.0)
    told = weights.sum()
    if chance(rng, 0.65):
        weights = rng.lognormal(0, rng.uniform(0.7, 1.7), n)
        told = pick(rng, n, n, n, 10 * n)
    e = rng.standard_normal((n, p)) * column_levels(rng, p)
    edge = _top(rng, weighted(Case(e, 0, n), weights, n).x) ** 2
    strengths = _strengths(rng, k, edge * between(rng, 2, 60))
    x = (rng.standard_normal((n, k)) * np.sqrt(strengths)) @ _directions(rng, p, k).T
    return weighted(Case(x + e, k, n), weights, told)


def many_factors(rng: Rng) -> Case:
    """So many factors that they make a bulk of their own."""
    n, p = shape(rng, 6, large=0.15)
    k = max(int(min(n, p) * rng.uniform(0.08, 0.7)), 1)
    x = _scores(rng, n, k) * between(rng, 1, 10) ** (rng.random(k) * chance(rng, 0.6))
    x = x @ _directions(rng, p, k).T
    e = rng.standard_normal((n, p)) if chance(rng, 0.7) else noise(rng, n, p)[0]
    e *= column_levels(rng, p)
    return Case(x * between(rng, 1.5, pick(rng, 6, 1000)) * _top(rng, e) / _kth(x, k) + e, k, n)


def very_many_rows(rng: Rng) -> Case:
    p, n = int(between(rng, 4, 200)), int(between(rng, 2000, 1e7))
    k, levels = count(rng, int(0.4 * p)), column_levels(rng, p)
    weakest = max(between(rng, 0.25, 100), 3 * np.sqrt(p / n))
    loadings = _directions(rng, p, k) * np.sqrt(_strengths(rng, k, weakest))
    covariance = np.eye(p)
    if p >= 30 and chance(rng, 0.2):
        rho = rng.uniform(0.1, 0.7)
        covariance = rho ** np.abs(np.arange(p) - np.arange(p)[:, None])
        loadings *= np.sqrt(4 * (1 + rho) / (1 - rho))
    covariance = covariance * levels * levels[:, None] + loadings @ loadings.T
    return Case(normal_rows(rng, covariance, n), k, n)


def clusters(rng: Rng) -> Case:
    """Groups of rows, of unlike sizes or blended, as measurements or as genotypes."""
    n, p = shape(rng, 8, large=0.04)
    k = count(rng, min(min(n // 8, p // 3), 30))
    sizes = rng.dirichlet(np.full(k + 1, pick(rng, 4, 100)))
    groups = np.r_[np.tile(np.arange(k + 1), 3), rng.choice(k + 1, n, p=sizes)][:n]
    parts = np.eye(k + 1)[groups]
    if chance(rng, 0.3):
        parts = rng.dirichlet(np.full(k + 1, between(rng, 0.1, 1)), n)
    centres = rng.standard_normal((k + 1, p))
    if p > 60 and chance(rng, 0.3):
        centres *= rng.random(centres.shape) < rng.uniform(0.1, 0.4)
    signal = parts @ centres
    signal *= between(rng, 0.8, 6) * (1 + np.sqrt(p / n)) * np.sqrt(n) / _kth(signal, k)
    if p > 50 and signal.std() < 0.8 and chance(rng, 0.6):
        base, trials = rng.uniform(0.05, 0.5, p), pick(rng, 1, 2, 2)
        share = base + signal * np.sqrt(base * (1 - base) / trials)
        return Case(rng.binomial(trials, np.clip(share, 0.005, 0.995)), k, n)
    e = noise(rng, n, p)[0]
    signal *= _top(rng, e) / (np.sqrt(n) + np.sqrt(p))
    return Case(signal + e * column_levels(rng, p), k, n)


def mixtures(rng: Rng) -> Case:
    """Nonnegative amounts of a few profiles: spectra, or the rates of counts."""
    n, p = shape(rng, 10)
    k = count(rng, min(min(n, p) // 4, 15))
    closed = chance(rng, 0.25)  # amounts that sum to 1 need one more part for as many directions
    parts = k + closed
    peaks = (parts, rng.integers(1, 7), 1)
    away = (np.linspace(0, 1, p) - rng.random(peaks)) / rng.uniform(0.3, 1, peaks)
    away /= max(between(rng, 0.03, 0.2), 3 / p)
    bands = pick(rng, np.exp(-0.5 * away**2), 1 / (1 + away**2)) * rng.uniform(0.2, 1, peaks)
    rough = rng.lognormal(0, rng.uniform(0.3, 2), (parts, p))
    profiles = pick(rng, bands.sum(axis=1), bands.sum(axis=1), rough, rng.random((parts, p)))
    amounts = pick(rng, rng.random((n, parts)), rng.lognormal(0, rng.uniform(0.3, 2), (n, parts)))
    if closed:
        amounts = rng.dirichlet(np.full(parts, between(rng, 0.2, 3)), n)
    x = amounts @ profiles
    if chance(rng, 0.4):
        x *= between(rng, 2, 500) / x.mean()
        varied = x * rng.gamma(size := between(rng, 5, 100), 1 / size, x.shape)
        e = rng.poisson(varied if chance(rng, 0.25) else x) - x
    else:
        e = noise(rng, n, p)[0] * (x / x.max() + between(rng, 0.005, 0.1)) ** pick(
            rng, 0, 0, 0.5, 1
        )
        e *= x.max() * between(rng, 2e-4, 4e-2)
    return _if_visible(rng, x, e, k) or mixtures(rng)


def linked(rng: Rng) -> Case:
    """Counts and yes-or-no answers, whose means are a curved function of a few factors."""
    n, p = shape(rng, 12)
    k = count(rng, min(min(n, p) // 6, 15))
    effects = rng.standard_normal((n, k)) @ _directions(rng, p, k).T
    effects *= between(rng, 0.2, 0.6) / effects.std()
    if chance(rng, 0.4):
        means = expit(rng.uniform(1.5, 3) * effects + rng.normal(0, rng.uniform(0, 1), p))
        x = (rng.random((n, p)) < means).astype(float)
    else:
        means = np.exp(effects + rng.normal(rng.uniform(0, 3), rng.uniform(0, 1), p))
        size = between(rng, 1, 30)
        x = rng.poisson(means * rng.gamma(size, 1 / size, (n, p))).astype(float)
        link = pick(rng, np.log1p, np.log1p, np.sqrt)
        x, means = link(x), link(means)
    return _if_visible(rng, means, x - means, k) or linked(rng)


def noiseless(rng: Rng) -> Case:
    """Exact low rank, where the count is the rank."""
    n, p = _tiny(rng) if chance(rng, 0.03) else shape(rng, 2, large=0.05)
    p = int(rng.integers(4, 20)) if chance(rng, 0.2) else p
    possible = min(n - 1, p)
    k = count(rng, possible // 2) if chance(rng, 0.5) else int(possible * rng.uniform(0.05, 0.92))
    k, ratio = max(k, 1), between(rng, 1, pick(rng, 4, 1e3))
    sizes = pick(rng, np.ones(k), np.linspace(1, ratio, k), ratio ** rng.random(k))
    if chance(rng, 0.3):
        sizes = pick(rng, np.arange(1, k + 1) ** -rng.uniform(0.3, 1), _strengths(rng, k, 1) ** 0.5)
    x = (_scores(rng, n, k) * sizes) @ _directions(rng, p, k).T
    return Case(x, k, n * between(rng, 1, 1000) if n > p and chance(rng, 0.2) else n)


def _tiny(rng: Rng) -> tuple[int, int]:
    """A shape that can show next to nothing, so that the scorer learns to say so."""
    return pick(
        rng, (int(rng.integers(3, 15)), int(between(rng, 1, 200))), (50, 1 + chance(rng, 0.7))
    )


def _scores(rng: Rng, n: int, k: int) -> np.ndarray:
    """Normal scores, or now and then ones with no sampling error at all."""
    scores = rng.standard_normal((n, k))
    return np.linalg.qr(scores - scores.mean(axis=0))[0] if chance(rng, 0.2) else scores


def _planted(rng: Rng, e: np.ndarray, white: bool, k: int) -> Case:
    n, p = e.shape
    limit = np.sqrt(p / n)  # under which a factor is lost in white noise
    edge = _top(rng, e) ** 2 / n
    # A factor of strength s shows as the eigenvalue (1 + s) (1 + p / n / s).
    shown = edge * (1 + 1.5 * min(n, p) ** (-2 / 3) * min(2 * limit, 1, 2 / limit)) - 1 - p / n
    least = max((shown + np.sqrt(max(shown**2 - 4 * p / n, 0))) / 2, 1.3 * limit, 0.2)
    least = least if white else max(least, 0.9 * edge)
    strengths = _strengths(rng, k, least * between(rng, 1, pick(rng, 3, 10, 30, 1000)))
    if chance(rng, 0.15):  # and some that cannot be seen, and do not count
        strengths = np.r_[strengths, limit * rng.uniform(0.1, 0.6, rng.integers(1, 3))][:p]
    elif chance(rng, 0.15):  # or slight ones that fade into the noise, as in any real table
        largest = min(strengths.min() * rng.uniform(0.1, 0.35), 0.6 + p / 25)
        slight = largest * np.arange(1, min(p - k, 40) + 1) ** -rng.uniform(0.3, 1.2)
        strengths = np.r_[strengths, slight]
    scores = unit_draws(rng, (n, len(strengths)), 0.8)
    if chance(rng, 0.2):
        scores = autoregressive(scores, rng.uniform(0.3, 0.9))
    signal = (scores / scores.std(axis=0) * np.sqrt(strengths)) @ _directions(
        rng, p, len(strengths)
    ).T
    levels = column_levels(rng, p)
    return Case(signal / (levels * np.mean(levels**-2.0) ** 0.25) + e, k, n)


def _strengths(rng: Rng, k: int, weakest: float) -> np.ndarray:
    """Equal, evenly or geometrically graded, or with a few that dwarf the rest."""
    ratio = between(rng, 1.5, pick(rng, 10, 1000))
    dominant = rng.uniform(1, 2, k) * np.where(np.arange(k) >= k - rng.integers(1, 4), ratio, 1)
    graded = np.linspace(1, min(ratio, 2 * k), k), np.geomspace(1, ratio, k)
    sizes = pick(rng, np.ones(k), *graded, ratio ** rng.random(k), dominant)
    return weakest * sizes / sizes.min()


def _directions(rng: Rng, p: int, k: int) -> np.ndarray:
    """Return k columns of unit length: dense, sparse, mostly positive, or smooth curves."""
    a = rng.standard_normal((p, k))
    kind = pick(rng, *3 * ["orthogonal"], *3 * ["normal"], "signs", "positive", "sparse", "waves")
    if kind == "signs":
        a = np.sign(a) * rng.uniform(0.5, 1, a.shape)
    elif kind == "positive":
        a[:, : pick(rng, 1, k)] += rng.uniform(0.5, 2)
    elif kind == "sparse":
        a *= rng.permuted(np.tile(np.arange(p)[:, None], k), axis=0) < max(
            p * between(rng, 0.08, 0.6), 6
        )
    elif kind == "waves":
        a = np.cos(np.pi * (np.arange(p)[:, None] + 0.5) / p * np.arange(k))
    if kind != "normal" or 3 * k > p:
        return np.linalg.qr(a)[0]
    return a / np.linalg.norm(a, axis=0)


def _if_visible(rng: Rng, signal: np.ndarray, e: np.ndarray, k: int) -> Case | None:
    """Return the table, unless its weakest component is lost in the noise."""
    levels = np.maximum(e.std(axis=0), 0.05 * e.std())
    if _kth(signal / levels, k) < 0.75 * _top(rng, e / levels):
        return None
    return Case(signal + e, k, len(e))


def _top(rng: Rng, x: np.ndarray) -> float:
    """Roughly the largest singular value."""
    x, block = x - x.mean(axis=0), rng.standard_normal((x.shape[1], 4))
    for _ in range(5):
        block = np.linalg.qr(x.T @ (x @ block))[0]
    return 1.03 * float(np.linalg.norm(x @ block, 2))


def _kth(x: np.ndarray, k: int) -> float:
    """The k-th singular value of the centred table, whose rank is about k."""
    x = x - x.mean(axis=0)
    span = np.linalg.qr(x @ np.random.default_rng(0).standard_normal((x.shape[1], k + 3)))[0]
    return max(float(np.linalg.svd(span.T @ x, compute_uv=False)[k - 1]), 1e-12)
