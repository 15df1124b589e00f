"""Seeded hard tables, and what exact arithmetic says of them."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

SHAPES = [
    *((12, 5), (40, 8), (300, 24), (2500, 60), (9000, 33), (3000, 280)),
    *((60, 60), (20, 70), (45, 400), (150, 700)),
]
CHOICES = [1, 3, 8, None, 0.9, 0.999, "kaiser", "broken_stick", "mle", "gavish_donoho", "auto"]


def _some(rng, size, share=0.2):
    return rng.choice(size, rng.integers(1, int(share * size) + 2), replace=False)


def mixed_units(rng, x):
    x *= 10 ** rng.uniform(-4, 4, x.shape[1])


def one_large_unit(rng, x):
    x[:, rng.integers(x.shape[1])] = rng.normal(0, 10 ** rng.uniform(2, 6), len(x))


def large_means(rng, x):
    x += x.std(0) * rng.normal(0, 10 ** rng.uniform(0, 3), x.shape[1])


def rare_columns(rng, x):
    for column in _some(rng, x.shape[1]):
        x[:, column] = 0
        x[_some(rng, len(x), 0.005), column] = rng.uniform(1, 20)


def near_dead_columns(rng, x):
    for column in _some(rng, x.shape[1], 0.1):
        x[:, column] *= rng.choice([0, 1e-7, 1e-12, 1e-25])


def near_copies(rng, x):
    for column in _some(rng, x.shape[1], 0.1):
        source = x[:, column - 1]
        x[:, column] = source + source.std() * rng.normal(0, rng.choice([0, 1e-2, 1e-4]), len(x))


def outliers(rng, x):
    rows = _some(rng, len(x), 0.001)
    x[rows] += x.std(0) * rng.normal(0, 10 ** rng.uniform(1, 4), x[rows].shape)


def drift(rng, x):
    trend = np.linspace(0, 10 ** rng.uniform(0, 3.5), len(x))
    x += x.std(0) * np.outer(trend, rng.normal(size=x.shape[1]))


def repeated_rows(rng, x):
    x[:] = x[np.sort(rng.integers(len(x) // 2, size=len(x)))]


def mostly_zeros(rng, x):
    x *= rng.random(x.shape) < 0.15


# In the order that they are applied.
TRAITS = [
    *(mostly_zeros, rare_columns, outliers, drift, large_means, mixed_units, one_large_unit),
    *(near_copies, near_dead_columns, repeated_rows),
]


@dataclass
class Case:
    name: str
    x: np.ndarray
    weights: np.ndarray | None
    options: dict


def draw(seed, dtypes=("float32", "float64")):
    rng = np.random.default_rng(seed)
    n, p = SHAPES[rng.integers(len(SHAPES))]
    rank = rng.integers(1, min(n, p, 30) // 2)
    x = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, p))
    x += rng.normal(0, rng.choice([0.03, 0.3, 2]), (n, p))
    traits = [trait for trait in TRAITS if rng.random() < 0.22]
    for trait in traits:
        trait(rng, x)
    x = x.astype(rng.choice(dtypes))

    choice = CHOICES[rng.integers(len(CHOICES))]
    choice = min(choice, p) if isinstance(choice, int) else choice
    options = {"n_components": choice, "scale": bool(rng.integers(2))}
    weights = {
        "": lambda: None,
        "counts": lambda: np.concat([np.ones(8), rng.integers(0, 4, n - 8)]),
        "shares": lambda: rng.dirichlet(np.full(n, 3)),
    }[weighting := rng.choice(["", "", "counts", "shares"])]()
    if rng.random() < 0.2:
        rows = 10 + _some(rng, n - 10, 0.05)
        x[rows, rng.integers(p, size=len(rows))] = np.nan
        options["missing"] = "drop"
    words = [f"seed {seed}: {n} x {p} {x.dtype}", *(each.__name__ for each in traits), weighting]
    return Case(f"{', '.join(filter(None, words))}, {options}", x, weights, options)


@dataclass
class Reference:
    values: np.ndarray  # (m,)
    vectors: np.ndarray  # (m, p)
    sizes: np.ndarray  # (m,): the variance of each component if its columns were uncorrelated
    rounding: np.ndarray  # (m,): what one unit in the input's last place would add to each


def reference(case):
    """A one-sided Jacobi SVD of the centred rows, which keeps the digits of small values."""
    weights = np.ones(len(case.x)) if case.weights is None else case.weights
    kept = (weights > 0) & ~np.isnan(case.x).any(axis=1)
    x, weights = case.x[kept].astype(np.longdouble), weights[kept]
    total = weights.sum()
    samples = max(total, total**2 / (weights @ weights))
    rows = x - x[0]
    rows -= weights @ rows / total
    rows *= np.sqrt(weights / total * samples / (samples - 1))[:, None]
    deviations = np.sqrt((rows**2).sum(0))
    scales = np.where(case.options["scale"] & (deviations > 0), deviations, 1)
    rows = (rows / scales).astype(np.float64)

    tall = len(rows) >= rows.shape[1]
    singular, left, right, work, _, status = lapack.dgejsv(
        rows if tall else rows.T, joba=2, jobu=0, jobv=0, jobr=0, jobt=0, jobp=0
    )
    assert status == 0
    vectors = (right if tall else left).T
    magnitudes = np.sqrt(weights @ x**2 / total) / scales * (deviations > 0)
    return Reference(
        (singular * work[0] / work[1]) ** 2,
        vectors,
        vectors**2 @ (rows**2).sum(0),
        vectors**2 @ (np.finfo(case.x.dtype).eps * magnitudes).astype(np.float64) ** 2,
    )
