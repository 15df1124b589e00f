"""Tests and questionnaires: groups of items on correlated factors, with a model that never fits."""

import numpy as np

from .draws import Case, Rng, between, chance, count, normal_rows, pick, unit_draws


def questionnaire(rng: Rng) -> Case:
    """Factors of any strength, down to those that no number of rows would show."""
    k = count(rng, 32)
    major = _major_factors(rng, k, between(rng, 2.8, 16))
    # Many scales are only ever published together if each one holds up.
    while k > 6 and _strengths(major)[k - 1] < rng.uniform(0.3, 0.9):
        major = _major_factors(rng, k, between(rng, 2.8, 16))
    return _answered(rng, _with_minor_factors(rng, major, 0.3) if chance(rng, 0.5) else major, k)


def inventory(rng: Rng) -> Case:
    """A published instrument: each scale is a clear factor, and the minor ones are many.

    Which is which is a convention. Here a scale has at least 2.5% of the items' unique variance, a
    minor factor at most 6%, and a step lies between them.
    """
    k = int(rng.integers(1, pick(rng, 7, 11, 11)))
    while True:
        major = _major_factors(rng, k, max(between(rng, 28, 170) / k, 4))
        p = len(major)
        if not 0.02 * p < _strengths(major)[k - 1] < between(rng, 0.05, 1 / k + 0.05) * p:
            continue  # an instrument is usually stretched to as many scales as it will bear
        loadings = _with_minor_factors(rng, major, 0.6)
        last, after = _strengths(loadings)[k - 1 : k + 1]
        if last > 0.025 * p and after < min(between(rng, 0.035, 0.06) * p, 0.85 * last):
            return _answered(rng, loadings, k)


def faceted(rng: Rng) -> Case:
    """Broad domains that each split into narrow facets, as long personality inventories do.

    The count is the facets' if a step follows the last of them, and otherwise the domains'.
    """
    domains = int(rng.integers(3, 7))
    k = domains * int(rng.integers(2, 7))
    above = np.eye(domains)[np.arange(k) % domains] * rng.uniform(0.4, 0.85, (k, 1))
    above = _bounded(above + rng.normal(0, rng.uniform(0.05, 0.25), above.shape), 0.85)
    loadings = _with_overlaps(rng, _nested(rng, above, rng.uniform(3, 9)))
    strengths = _strengths(loadings)
    for size, step in ((k, 1.4), (domains, 1.25)):
        if strengths[size - 1] > max(step * strengths[size], 1):
            return _answered(rng, loadings, size)
    return faceted(rng)


def battery(rng: Rng) -> Case:
    """Ability tests: a strong general factor over several broad ones, and pairs of like tests."""
    k = int(rng.integers(3, 11))
    general = rng.uniform(0.6, 0.92, (k, 1))
    above = _bounded(np.c_[general, rng.normal(0, rng.uniform(0, 0.2), (k, 2))], 0.88)
    loadings = _with_overlaps(rng, _nested(rng, above, rng.uniform(3, 8)))
    last, after = _strengths(loadings)[k - 1 : k + 1]
    return _answered(rng, loadings, k) if last > max(1.2 * after, 0.6) else battery(rng)


def _nested(rng: Rng, above: np.ndarray, items: float) -> np.ndarray:
    """The loadings on factors that load on higher ones, with items that are not weak."""
    pattern = _pattern(rng, len(above), items)
    pattern *= max(rng.uniform(0.55, 0.8) / np.mean(pattern.max(axis=1)), 1)
    pattern *= 1 + pick(rng, 0, 0.2, 0.3) * rng.uniform(-1, 1, len(above))
    correlations = above @ above.T + np.diag(1 - np.sum(above**2, axis=1))
    return _bounded(pattern @ np.linalg.cholesky(correlations), 0.88)


def _with_overlaps(rng: Rng, loadings: np.ndarray) -> np.ndarray:
    """Give some of each item's unique variance to wording or method that a few others share."""
    p = len(loadings)
    shared = rng.standard_normal((p, p)) * (rng.random((p, p)) < between(rng, 1.5, 8) / p)
    shared += np.eye(p)[:, np.cumsum(rng.random(p) < 0.6) % p].T * rng.uniform(0, 2, p)
    shares = between(rng, 0.15, 0.7) * rng.uniform(0.3, 1.2, (p, 1))
    shared *= np.sqrt(shares / np.maximum(np.sum(shared**2, axis=1, keepdims=True), 1e-9))
    return np.c_[loadings, shared * _unique_deviations(loadings)]


def _strengths(loadings: np.ndarray) -> np.ndarray:
    """The shared variance of each component, over one item's unique variance. Largest first."""
    correlations = loadings @ loadings.T + np.diag(_unique_deviations(loadings)[:, 0] ** 2)
    roots = np.sqrt(np.diag(np.linalg.inv(correlations)))
    return np.linalg.eigvalsh(correlations * roots * roots[:, None])[::-1] - 1


def _unique_deviations(loadings: np.ndarray) -> np.ndarray:
    return np.sqrt(1 - np.sum(loadings**2, axis=1, keepdims=True))


def _major_factors(rng: Rng, k: int, items: float) -> np.ndarray:
    major = _pattern(rng, k, items) @ np.linalg.cholesky(_factor_correlations(rng, k))
    return _bounded(major, rng.uniform(0.8, 0.95))


def _answered(rng: Rng, loadings: np.ndarray, k: int) -> Case:
    p, unique = len(loadings), 1 - np.sum(loadings**2, axis=1)
    if chance(rng, 0.15 + 0.002 * p):
        n = int(between(rng, max(1000, 2 * p), pick(rng, 1e4, 1e6)))
        return Case(normal_rows(rng, loadings @ loadings.T + np.diag(unique), n), k, n)
    fewest = max(25, pick(rng, 1, 3, 3, 5) * p)
    n = int(between(rng, fewest, max(min(5000, 1.5e5 / p), 1.5 * fewest)))
    x = unit_draws(rng, (n, loadings.shape[1]), 0.8) @ loadings.T
    x += unit_draws(rng, (n, p), 0.85) * np.sqrt(unique)
    return Case(_answers(rng, x) if chance(rng, 0.55) else x, k, n)


def _pattern(rng: Rng, k: int, typical: float) -> np.ndarray:
    """One main factor to an item, perhaps with cross-loadings and items that load on nothing."""
    sizes = np.round(typical * rng.lognormal(0, pick(rng, 0, 0.2, 0.45), k))
    sizes = np.maximum(sizes * min(1, 170 / sizes.sum()), 3 if chance(rng, 0.93) else 2)
    groups = np.repeat(np.arange(k), np.maximum(sizes, 4 // k).astype(int))
    p = len(groups)
    main = (
        pick(rng, rng.uniform(0.35, 0.9), rng.uniform(0.4, 0.75))
        + pick(rng, 0, 0.06, 0.14) * rng.uniform(-1, 1, k)[groups]
    )
    main = np.clip(main + pick(rng, 0, 0.1, 0.1, 0.22) * rng.uniform(-1, 1, p), 0.2, 0.95)
    pattern = np.eye(k)[groups] * main[:, None]
    others = pattern == 0
    if chance(rng, 0.55):
        pattern += others * rng.normal(0, rng.uniform(0, 0.14) / max(k / 5, 1) ** 0.5, (p, k))
    if chance(rng, 0.25):
        crossed = others & (rng.random((p, k)) < rng.uniform(0.1, 0.6) / k)
        signs = rng.choice([pick(rng, -1, 1), 1], (p, k))
        pattern += crossed * signs * rng.uniform(0.3, 0.8, (p, k)) * main[:, None]
    if chance(rng, 0.1):
        pattern = np.r_[pattern, np.zeros((rng.integers(1, p // 3 + 2), k))]
    return pattern


def _factor_correlations(rng: Rng, k: int) -> np.ndarray:
    """None, a general factor, or several broad domains over the factors."""
    if chance(rng, 0.2):
        return np.eye(k)
    general = np.sqrt(rng.uniform(0, 0.78)) * rng.uniform(pick(rng, 1, 0.8, 0.5), 1, (k, 1))
    above = general
    if k > 3 and chance(rng, 0.3 if k < 10 else 0.7):
        domains = int(rng.integers(2, max(k // 3, 2) + 1))
        broad = np.eye(domains)[np.arange(k) % domains] * rng.uniform(0.4, 0.8, (k, 1))
        above = np.c_[general * rng.uniform(0, 0.8), broad + rng.normal(0, 0.15, broad.shape)]
    elif chance(rng, 0.3):
        above = np.c_[general, rng.normal(0, rng.uniform(0.1, 0.3), (k, 2))]
    above = _bounded(above, 0.82)
    return above @ above.T + np.diag(1 - np.sum(above**2, axis=1))


def _with_minor_factors(rng: Rng, major: np.ndarray, most: float) -> np.ndarray:
    """Add real sources of correlation that nobody counts, up to ``most`` of the unique variance.

    They are many slight factors (Tucker, Koopman and Linn, 1969), and small sets of like items.
    """
    p = len(major)
    minor, unique = np.zeros((p, 1)), _unique_deviations(major)
    if chance(rng, 0.85):
        q = int(between(rng, 2 if most < 0.5 else 10, 200))
        j = np.arange(q)
        sizes = pick(rng, rng.uniform(0.8, 1) ** j, (j + 2.0) ** -rng.uniform(0.2, 0.6))
        minor = rng.standard_normal((p, q)) * sizes
        minor *= rng.random((p, q)) < pick(rng, 1, *2 * [between(rng, 2 / p, 0.6)])
        share = between(rng, most**3 / 2, max(min(0.025 * q, most), most**3 / 2))
        minor *= unique * np.sqrt(share * p / max(np.sum(minor**2), 1e-9))
    if chance(rng, 0.25 + most):
        # Neighbours, which mostly share their major factor too.
        sets = np.cumsum(rng.random(p) < pick(rng, 0.2 if most > 0.5 else 0.7, 0.4, 0.7))
        members = np.eye(sets[-1] + 1)[sets] * rng.uniform(0.5, 1.2, (p, 1))
        shares = rng.uniform(0, most + 0.1, members.shape[1]) ** pick(rng, 1, 1.5)
        shares *= (np.bincount(sets) > 1) & (rng.random(len(shares)) < rng.uniform(0.2, 1))
        minor = np.c_[minor, members * unique * np.sqrt(shares)]
    minor = unique * _bounded(minor / unique, 0.85)
    basis, sizes, _ = np.linalg.svd(major / unique, full_matrices=False)
    outside = minor / unique - basis @ (basis.T @ (minor / unique))
    limit = min(rng.uniform(0.6, 0.95) * sizes[-1], np.sqrt(between(rng, 0.018, 0.05) * p))
    minor *= min(1, limit / max(np.linalg.norm(outside, 2), 1e-9))
    return _bounded(np.c_[major, minor], 0.97)


def _answers(rng: Rng, x: np.ndarray) -> np.ndarray:
    """Cut each item into a few categories, with items of unlike difficulty, and some guessing."""
    p, levels = x.shape[1], pick(rng, 2, 2, 2, 3, 4, 5, 5, 7)
    shifts = pick(rng, rng.uniform(-1, 1, p), rng.normal(0, 0.6, p), rng.choice([-1, 1], p), 1)
    x = (x + rng.uniform(0, 1.7) * shifts) * levels / rng.uniform(2.5, 5) + levels / 2
    x = np.clip(np.floor(x), 0, levels - 1)
    if chance(rng, 0.1):
        x = np.where(rng.random(x.shape) < rng.uniform(0.02, 0.22), pick(rng, 0, levels - 1), x)
    return x


def _bounded(loadings: np.ndarray, most: float) -> np.ndarray:
    """Shrink each row whose squares sum to more than ``most``."""
    return loadings / np.sqrt(np.maximum(np.sum(loadings**2, axis=1, keepdims=True) / most, 1))
