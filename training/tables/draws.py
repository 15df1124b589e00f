"""What the families of simulated tables share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Rng = np.random.Generator
#: The label of a table that has no natural count.
DECLINE = -1


@dataclass(frozen=True)
class Case:
    """A table and its true count. ``n`` is the number of rows that the rule is told of."""

    x: np.ndarray
    count: int
    n: float


def pick(rng: Rng, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def chance(rng: Rng, share: float) -> bool:
    return rng.random() < share


def between(rng: Rng, low: float, high: float) -> float:
    """Draw uniformly on a logarithmic scale."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def shape(rng: Rng, fewest: int = 5, large: float = 0.02) -> tuple[int, int]:
    """Draw rows and columns. Only a share ``large`` are the size that is slow to decompose."""
    if chance(rng, large):
        p = int(between(rng, 200, 900))
        return int(between(rng, 250, 1500)), p
    while True:
        n, p = int(between(rng, 15, 4000)), int(between(rng, fewest, 2000))
        if n * p < 1.2e5 and fewest <= min(n, p) <= 210:
            return n, p


def count(rng: Rng, most: int) -> int:
    """Draw a count from 1 to ``most``: usually a few, and now and then any."""
    limit = rng.choice([6, 12, most], p=[0.66, 0.24, 0.1])
    return int(rng.integers(1, max(min(limit, most), 1) + 1))


def orthonormal(rng: Rng, rows: int, columns: int) -> np.ndarray:
    return np.linalg.qr(rng.standard_normal((rows, columns)))[0]


def normal_rows(rng: Rng, covariance: np.ndarray, n: int) -> np.ndarray:
    """Return 2p rows with the scatter of n normal ones, by Bartlett's decomposition."""
    p = len(covariance)
    root = np.triu(rng.standard_normal((p, p)), 1)
    root += np.diag(np.sqrt(rng.chisquare(n - 1 - np.arange(p))))
    rows = root @ np.linalg.cholesky(covariance).T
    return np.concat([rows, -rows])


def unit_draws(rng: Rng, size: Sequence[int], plain: float = 0.6) -> np.ndarray:
    """Independent values of unit variance: normal, or else heavy-tailed, skewed or bounded."""
    if chance(rng, plain):
        return rng.standard_normal(size)
    kind = pick(rng, "t", "t", "gamma", "log-normal", "uniform")
    if kind == "t":
        x = rng.standard_t(between(rng, 3, 10), size)
    elif kind == "gamma":
        x = rng.gamma(between(rng, 0.4, 4), size=size)
    elif kind == "log-normal":
        x = rng.lognormal(0, rng.uniform(0.3, 1), size)
    else:
        x = rng.random(size)
    return (x - x.mean()) / x.std()
