"""Tables with no natural count: embeddings, activations, images and curves."""

import numpy as np

from .draws import DECLINE, Case, Rng, between, chance, normal_rows, orthonormal, pick, shape
from .noises import autoregressive


def embeddings(rng: Rng) -> Case:
    """Eigenvalues that fall as a power, an exponential or both, under a few far larger ones."""
    n, p = _shape(rng)
    j = np.arange(p)
    power = pick(rng, 0, *5 * [between(rng, 0.42 if p > 100 else 0.85, 2.5)])
    fade = rng.uniform(4, 14) if not power else pick(rng, 0, rng.uniform(0, 6))
    offset = pick(rng, 1, between(rng, 1, p / 10)) if power + fade / 4 > 0.9 else 1
    values = (j + offset) ** -power * np.exp(-fade * (j / p) ** pick(rng, 1, 1, 2))
    values *= rng.lognormal(0, pick(rng, 0, 0.1, 0.25), p)
    if chance(rng, 0.55):
        top = rng.integers(1, 7)
        values[:top] *= between(rng, 1.5, pick(rng, 8, 1000)) ** rng.random(top) ** 2
    mixing = orthonormal(rng, p, p) if p <= 300 else rng.standard_normal((p, p)) / np.sqrt(p)
    mixing = np.sqrt(values)[:, None] * mixing
    if p <= 300 and chance(rng, 0.3):
        n = int(between(rng, 5 * p, 1e6))
        return Case(_as_a_network_gives(rng, normal_rows(rng, mixing.T @ mixing, n)), DECLINE, n)
    return Case(_as_a_network_gives(rng, rng.standard_normal((n, p)) @ mixing), DECLINE, n)


def activations(rng: Rng) -> Case:
    """Random networks of a few layers, on inputs that are clustered or drawn by Zipf's law."""
    n, p = _shape(rng)
    p = max(p, 64)
    width = int(between(rng, max(12, p // 5), 2 * min(p, 300)))
    sizes = np.arange(1, width + 1) ** -rng.uniform(0.35, 0.8)
    x = rng.standard_normal((n, width)) * sizes
    if chance(rng, 0.5):
        kinds = rng.zipf(rng.uniform(1.1, 1.4), n) % n if chance(rng, 0.5) else np.arange(n) % 10
        x += (
            between(rng, 0.5, 1.2 if kinds.max() < 10 else 4)
            * (rng.standard_normal((n, width)) * sizes)[kinds]
        )
    for _ in range(rng.integers(1, 4)):
        x = x @ rng.standard_normal((x.shape[1], min(2 * p, 400)))
        x = np.maximum(x / x.std() + rng.normal(0, 0.3, x.shape[1]), 0)
        x -= x.mean(axis=0)
    x = x @ rng.standard_normal((x.shape[1], p))
    if chance(rng, 0.3):
        x = np.maximum(x / x.std() + rng.normal(0, 0.5, p), 0)
    return Case(_as_a_network_gives(rng, x), DECLINE, n)


def tokens(rng: Rng) -> Case:
    """A language model's states: a word, its place and its context, and a massive first token."""
    n, p = int(between(rng, 80, 2500)), int(between(rng, 96, 800))
    n, j = min(n, 300_000 // p), np.arange(1, p + 1)

    def declining(rows: int) -> np.ndarray:
        sizes = (j + pick(rng, 0, between(rng, 1, 10))) ** -rng.uniform(0.3, 0.65)
        return rng.standard_normal((rows, p)) * sizes / np.linalg.norm(sizes)

    length = int(between(rng, 8, 130))
    words, places = rng.zipf(rng.uniform(1.1, 1.4), n) % n, np.arange(n) % length
    x = declining(n)[words] + between(rng, 0.2, 1.5) * declining(n)
    x[:, :4] += between(rng, 0.03, 0.6) * np.cos(np.pi * j[:4] * places[:, None] / length) / j[:4]
    x = x @ rng.standard_normal((p, p))
    x[:, :6] *= between(rng, 1, 30) ** rng.random(6)
    if chance(rng, 0.7):
        x[places == 0] += rng.standard_t(2, p) * between(rng, 0.5, 15)
    return Case(x, DECLINE, n)


def fields(rng: Rng) -> Case:
    """Images and curves whose power falls with frequency, and series that wander."""
    n, p = _shape(rng)
    kind = pick(rng, "images", "images", "curves", "walks")
    if kind == "walks":
        x = np.cumsum(rng.standard_normal((n, p)), axis=0)
    elif kind == "curves":
        x = autoregressive(rng.standard_normal((n, p)), 1 - between(rng, 0.3, 4) / p, axis=1)
    else:
        side = round(min(p, 600) ** 0.5)
        cells = np.stack(np.divmod(np.arange(side * side), side), axis=1)
        apart = np.linalg.norm(cells - cells[:, None], axis=-1) / (side * between(rng, 0.2, 10))
        kernel = np.exp(-(apart ** rng.uniform(0.2, 1.7)))
        x = rng.standard_normal((n, len(cells))) @ np.linalg.cholesky(kernel).T
        if chance(rng, 0.4):  # ink on a background
            centre = 1 - np.linalg.norm(cells - side / 2, axis=1) / side * rng.uniform(0, 4)
            x = np.clip((x - x.mean(axis=1, keepdims=True)) / x.std() + centre - 0.5, 0, 1.5)
        elif chance(rng, 0.5):
            brightness = between(rng, 1, 10) * rng.standard_normal((n, 1))
            x = x * rng.lognormal(0, rng.uniform(0.3, 1), (n, 1)) + brightness
    return Case(x, DECLINE, n)


def _shape(rng: Rng) -> tuple[int, int]:
    return shape(rng, pick(rng, 36, 56, 56), large=0.08)


def _as_a_network_gives(rng: Rng, x: np.ndarray) -> np.ndarray:
    """Add loud and near-dead columns, massive rows, and a normalisation of each row."""
    (n, p), x = x.shape, x / x.std()
    if chance(rng, 0.2):
        x *= rng.lognormal(0, rng.uniform(0.1, 0.5), (n, 1))
    if chance(rng, 0.15):
        x[rng.random(n) < between(rng, 0.005, 0.12)] += rng.standard_t(3, p) * between(rng, 1, 30)
    if chance(rng, 0.3):
        x -= x.mean(axis=1, keepdims=True)
        x /= x.std(axis=1, keepdims=True)
    if chance(rng, 0.2):
        dead = rng.integers(1, 5)
        x[:, :dead] = rng.standard_normal((n, dead)) + pick(rng, 0, 10) * rng.standard_normal(
            (n, 1)
        )
    return x
