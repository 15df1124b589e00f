"""Seeded tables shaped like the data that users bring, for benchmarks."""

import numpy as np
from scipy import sparse


def cells(n: int, genes: int, filled: float, types: int = 20, seed: int = 0) -> sparse.csr_array:
    """Single-cell counts, normalised and logged: a few common genes, many rare, some cell types."""
    rng = np.random.default_rng(seed)
    programs = rng.normal(size=(types, genes)) * (rng.random((types, genes)) < 0.1)
    rates = np.exp(rng.normal(0, 1.8, genes) + programs * np.geomspace(1.5, 0.4, types)[:, None])
    rates = rates.astype("float32") / rates.sum(1, keepdims=True).astype("float32")
    depths = np.geomspace(genes / 100, genes * 10, 200)
    depth = depths[np.argmin([abs((1 - np.exp(-d * rates)).mean() - filled) for d in depths])]
    blocks = []
    for start in range(0, n, 1000):
        rows = min(1000, n - start)
        sizes = depth * rng.lognormal(0, 0.3, (rows, 1))
        counts = sparse.csr_array(rng.poisson(sizes * rates[rng.integers(types, size=rows)]))
        counts = counts.multiply(depth / np.maximum(counts.sum(1), 1)[:, None])
        blocks.append(sparse.csr_array(counts, dtype="float32").log1p())
    return sparse.csr_array(sparse.vstack(blocks))


def documents(
    n: int, words: int, length: int = 120, topics: int = 50, seed: int = 0
) -> sparse.csr_array:
    """TF-IDF rows of unit length, from Zipf's law, with part of each text drawn from its topic."""
    rng = np.random.default_rng(seed)
    zipf = 1 / np.arange(1, words + 1)
    drawn = rng.choice(words, size=(n, length), p=zipf / zipf.sum())
    shifts = rng.integers(words, size=topics)[rng.integers(topics, size=n)][:, None]
    drawn = np.where(rng.random((n, length)) < 0.3, (drawn + shifts) % words, drawn)
    rows = np.repeat(np.arange(n, dtype="int32"), length)
    x = sparse.csr_array((np.ones(n * length), (rows, drawn.ravel().astype("int32"))), (n, words))
    x = x.multiply(np.log((1 + n) / (1 + np.bincount(x.indices, minlength=words))) + 1)
    return sparse.csr_array(x.multiply(1 / np.sqrt(x.multiply(x).sum(1))[:, None]), dtype="float32")


def embeddings(n: int, p: int, power: float = 0.8, seed: int = 0) -> np.ndarray:
    """Float32 rows whose eigenvalues fall as a power of their rank, with no gap and no floor."""
    rng = np.random.default_rng(seed)
    mixing = np.linalg.qr(rng.normal(size=(p, p)))[0] * np.arange(1, p + 1)[:, None] ** (-power / 2)
    x = rng.standard_normal((n, p), dtype="float32") @ mixing.astype("float32")
    x += rng.normal(0, 0.05, p).astype("float32")
    return x
