"""A small network that turns described eigenvalues into the chance of each count.

The same few products are applied at every cut of the spectrum, so it reads one of any length.
``python -m training`` fits its weights to simulated tables, by differentiating `scores` itself.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np

from pcr_kernels import Array, host, spans

Weights = Mapping[str, Array]
_EIGENVALUES = 2048  # scored at a time, which bounds the memory for a large stack


@cache
def fitted_weights() -> Weights:
    with (files(__package__) / "scorer.npz").open("rb") as file:
        return {name: x.astype(np.float64) for name, x in np.load(file).items()}


def chances(features: np.ndarray, within_rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the chance that each count is natural (..., m + 1), and that none is (..., 1)."""
    *stack, m, width = features.shape
    rows, exists = features.reshape(-1, m, width), within_rank.reshape(-1, m, 1).astype(float)
    cuts = spans(len(rows), max(_EIGENVALUES // m, 1))
    parts = [scores(host.xp, fitted_weights(), rows[cut], exists[cut]) for cut in cuts]
    counts, odds = (np.concat(each).reshape(*stack, -1) for each in zip(*parts, strict=True))
    decline = np.where(within_rank[..., :1], (1 + np.tanh(odds / 2)) / 2, 0.0)
    natural = np.exp(counts - counts.max(axis=-1, keepdims=True))
    return natural * ((1 - decline) / natural.sum(axis=-1, keepdims=True)), decline


def scores(
    xp: Any, weights: Weights, features: Array, exists: Array, steps: Array = 1.0
) -> tuple[Array, Array]:
    """Score each count from 0 to m, and a smooth decline against them all.

    Parameters
    ----------
    xp : array namespace
    weights : dict of arrays
    features : array of shape (..., m, f)
    exists : array of shape (..., m, 1)
        1 for each eigenvalue within the rank, and then 0.
    steps : array of shape (..., m + 1, 1), optional
        How many cuts each stands for, where a long spectrum is thinned to fit the weights.

    Returns
    -------
    counts : array of shape (..., m + 1)
        The log of each count's chance, up to a constant, given that there is a natural count.
    decline : array of shape (...)
        The log odds that there is none.
    """

    def layer(name: str, x: Array) -> Array:
        return x @ weights[name] + weights[f"{name}_bias"]

    def active(x: Array) -> Array:
        return xp.clip(x, min=0.0)

    def padded(x: Array, before: int, after: int) -> Array:
        zero = [xp.zeros_like(x[..., :1, :])]
        return xp.concat(before * zero + [x] + after * zero, axis=-2)

    # Cut k sees the last eigenvalue that it keeps, the next two, and the three after them.
    cuts = features.shape[-2] + 1
    each = padded(active(layer("each", features)) * exists, 1, 5)
    at = [each[..., step : step + cuts, :] for step in range(6)]
    possible = xp.concat([xp.ones_like(exists[..., :1, :]), exists], axis=-2)
    near = active(layer("near", xp.concat([*at[:3], at[3] + at[4] + at[5]], axis=-1))) * possible
    # Then it sees the strongest evidence at any cut, and a mean that favours the early ones.
    places = xp.cumulative_sum(possible * steps, axis=-2)
    early = possible * steps / places
    mean = xp.sum(near * early, axis=-2, keepdims=True) / xp.sum(early, axis=-2, keepdims=True)
    whole = active(layer("whole", xp.concat([xp.max(near, axis=-2, keepdims=True), mean], axis=-1)))
    cut = active(layer("cut", near) + whole @ weights["context"])
    out = layer("out", active(layer("deep", cut)) + cut)
    # A count scores for its own cut, and for each component that it keeps. The later ones weigh
    # less, or their sum would swamp the cut in a spectrum longer than any that was fitted.
    weight = (8 * early * places / (places + 7))[..., 0]
    counts = out[..., 0] + xp.cumulative_sum(out[..., 1] * weight, axis=-1)
    return counts - 1e9 * (1 - possible[..., 0]), layer("decline", whole)[..., 0, 0]
