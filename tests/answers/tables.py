"""The tables that the stored answers are about. Each function returns features and target."""

from functools import partial

import numpy as np


def scikit_learn(name, **options):
    from sklearn import datasets  # not at the top, which every run and worker imports

    x, y = getattr(datasets, f"load_{name}")(return_X_y=True, **options)
    return x, None if name == "wine" else y


def spectra(n=40, p=100):
    """Wide and smooth: mixtures of overlapping peaks, on a baseline that tilts."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, p)
    peaks = np.exp(-(((grid - rng.random((8, 1))) / rng.uniform(0.03, 0.2, (8, 1))) ** 2))
    amounts = 1 + rng.standard_normal((n, 8)) * np.geomspace(0.2, 0.02, 8)
    x = amounts @ peaks + rng.normal(0, 0.05, (n, 1)) * grid + rng.normal(0, 0.002, (n, p))
    y = 80 + amounts @ rng.normal(0, 10, 8) + rng.normal(0, 0.2, n)
    return x.round(6), y.round(2)


def abundances(n=24, p=45):
    """Wide and skewed: counts of common and rare species along two gradients, many of them 0."""
    rng = np.random.default_rng(1)
    logs = rng.normal(0.5, 1.2, p) + rng.standard_normal((n, 2)) @ rng.normal(0, 0.7, (2, p))
    return rng.poisson(np.exp(logs)).astype(float), None


def trends(n=18):
    """Short and collinear: series that rise together, in very different units."""
    rng, years = np.random.default_rng(2), np.arange(n)
    wobble = rng.standard_normal((n, 6)) * [0.4, 0.1, 5, 8, 0.2, 0]
    x = (years[:, None] + wobble) * [2, 20, 10, 5, 1.5, 1] + [80, 250, 200, 150, 100, 1990]
    y = x @ [0.02, 0.03, -0.02, -0.01, -0.05, 0.5] - 940 + rng.normal(0, 0.3, n)
    return x.round(3), y.round(3)


def survey(n=600, factors=4, items=5, seed=3):
    """Five-point items on correlated factors, every third one worded in reverse."""
    rng, p = np.random.default_rng(seed), factors * items
    traits = 0.5 * rng.standard_normal((n, 1)) + 0.75**0.5 * rng.standard_normal((n, factors))
    loadings = rng.uniform(0.5, 0.8, p) * np.where(np.arange(p) % 3, 1, -1)
    noise = rng.standard_normal((n, p)) * np.sqrt(1 - loadings**2)
    leaning = np.repeat(traits, items, 1) * loadings + noise
    return 1.0 + np.digitize(leaning, [-1.3, -0.5, 0.4, 1.2]), None


def battery():
    """The rows behind `battery_matrix`."""
    return survey(n=150, factors=3, items=4, seed=4)


def battery_matrix():
    """Correlations with no rows, as a paper would give them."""
    return np.corrcoef(battery()[0].T), None


def three_targets(x, y):
    """``y`` and two more targets of about its spread, each a noisy mix of the columns."""
    rng, z = np.random.default_rng(5), (x - x.mean(0)) / x.std(0)
    mixes = z @ rng.standard_normal((x.shape[1], 2))
    mixes = mixes / mixes.std(0) + rng.normal(0, 0.3, mixes.shape)
    return np.c_[y, (y.std() * mixes * [0.5, 1.5] + [10, -20]).round(3)]


SIMULATED = {each.__name__: each for each in (spectra, abundances, trends, survey, battery_matrix)}
SHIPPED = {
    "wine": partial(scikit_learn, "wine"),
    "diabetes_raw": partial(scikit_learn, "diabetes", scaled=False),
    "diabetes_scaled": partial(scikit_learn, "diabetes"),
    **SIMULATED,
}


def checksum(x, y):
    """A number that moves if a value does, or the order of the rows or the columns."""
    values = (x if y is None else np.c_[x, y]).ravel()
    return float(np.abs(values) @ np.sqrt(np.arange(1, values.size + 1)))
