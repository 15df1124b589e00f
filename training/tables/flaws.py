"""What happens to real tables, and must not change their count."""

from dataclasses import replace

import numpy as np

from .draws import Case, Rng, between, chance, pick


def flawed(rng: Rng, case: Case) -> Case:
    """Return the case with, now and then, one flaw in its rows and one in its columns."""
    case = replace(case, x=case.x.astype(float))
    if len(case.x) == case.n and chance(rng, 0.24):
        flaw = pick(
            rng, _gross_cells, _filled_gaps, _weights, *2 * [_elliptical], _repeats, _copied_out
        )
        changed = flaw(rng, case)
        # From its moments, a table of a few rows much repeated is one with no noise, and more
        # likely so if no components set a floor apart.
        if min(changed.n, case.x.shape[1]) < (12 if case.count > 0 else 3) * case.n:
            case = changed
    if case.x.shape[1] >= max(8, 3 * case.count) and chance(rng, 0.1):
        case = replace(case, x=_redundant_columns(rng, case.x))
    return case


def _gross_cells(rng: Rng, case: Case) -> Case:
    x = case.x
    gross = x.std(axis=0) * rng.normal(0, between(rng, 4, 20), x.shape)
    return replace(case, x=x + gross * (rng.random(x.shape) < between(rng, 2e-4, 1e-2)))


def _filled_gaps(rng: Rng, case: Case) -> Case:
    gaps = rng.random(case.x.shape) < between(rng, 0.01, 0.25)
    return replace(case, x=np.where(gaps, case.x.mean(axis=0), case.x))


def _elliptical(rng: Rng, case: Case) -> Case:
    """Give each row a scale of its own, as a multivariate t or a changing volatility does."""
    x, freedom = case.x - case.x.mean(axis=0), between(rng, 3, 12)
    return replace(case, x=x / np.sqrt(rng.chisquare(freedom, (len(x), 1))))


def _weights(rng: Rng, case: Case) -> Case:
    """Sampling weights, with which the rule counts each row once."""
    weights = rng.lognormal(0, rng.uniform(0.3, 1.3), len(case.x))
    return weighted(case, weights, case.n)


def _repeats(rng: Rng, case: Case) -> Case:
    """A few rows repeated many times, or a resample of them all."""
    n = len(case.x)
    few = 1 + (rng.random(n) < between(rng, 0.01, 0.25)) * rng.integers(1, 16)
    rounded = np.ceil(rng.lognormal(rng.uniform(0, 4), rng.uniform(0.3, 1), n))
    weights = pick(rng, few, few, rng.poisson(between(rng, 1, 3), n) + (np.arange(n) < 8), rounded)
    return weighted(case, weights, weights.sum())


def _copied_out(rng: Rng, case: Case) -> Case:
    """Every row repeated, so that n overstates the evidence."""
    return replace(case, n=case.n * round(between(rng, 2, pick(rng, 12, 1000))))


def weighted(case: Case, weights: np.ndarray, n: float) -> Case:
    """Scale the centred rows, and reflect them so that they stay centred."""
    kept = weights > 0
    x, roots = case.x[kept], np.sqrt(weights[kept] / weights.sum())
    x = (x - roots**2 @ x) * roots[:, None]
    mirror = roots - len(x) ** -0.5
    x -= 2 * np.outer(mirror, mirror @ x) / max(mirror @ mirror, 1e-30)
    return replace(case, x=x, n=n)


def _redundant_columns(rng: Rng, x: np.ndarray) -> np.ndarray:
    n, p = x.shape
    kind = pick(rng, "copies", "totals", "centred", "one-hot", "all copied")
    if kind == "centred":
        x = x / np.maximum(x.std(axis=0), 1e-9) if chance(rng, 0.5) else x
        return x - x.mean(axis=1, keepdims=True)
    if kind == "all copied":
        return np.c_[x, x] if p < 200 else x
    if kind == "one-hot":
        levels = int(rng.integers(2, 7))
        return np.c_[x, np.eye(levels)[rng.integers(levels, size=n)]]
    derived = rng.integers(1, min(p // 8, 5) + 1)
    size = 1 if kind == "copies" else rng.integers(2, p // derived + 1)
    extra = x[:, : derived * size].reshape(n, derived, size).sum(axis=-1)
    return np.c_[
        x, extra + rng.normal(0, pick(rng, 0, 1e-3, 1e-2), extra.shape) * extra.std(axis=0)
    ]
