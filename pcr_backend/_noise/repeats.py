"""Repeated or heavy rows of a wide table, whose own noise would otherwise pass for components."""

from dataclasses import replace

import numpy as np

from .._data.linear import Linear
from .._data.moments import degrees_of_freedom
from .._solvers.decomposition import Decomposition
from .._solvers.strategy import routes

_FAINT = 0.02  # of the mean weight. A row under this is meant to be left out, so it fades.


def each_row_once(eig: Decomposition) -> Decomposition:
    """Decompose the distinct rows, unweighted, where there are no more of them than columns.

    Each such row has an eigenvalue to itself, so uneven weights would pass for a smooth decline. A
    table with more rows is returned as it is: there they only widen the noise, as the scorer knows.
    """
    table, scaling = eig.table, eig.scaling
    if table is None or scaling is None or table.shape[-2] > 8 * table.shape[-1]:
        return eig
    highest = min(degrees_of_freedom(table.shape[-2], eig.is_centred), table.shape[-1])
    if table.weights is None and np.all(eig.on_host.resolved == highest):
        return eig
    backend, p = eig.backend, eig.n_features
    # Two rows agree along a random direction only if they are the same.
    direction = backend.normal(np.random.default_rng(0), (p, 1)) / scaling.deviation[..., None]
    mapped = Linear.centred(scaling, direction, "float64")
    along = table.storage.project(mapped.shift, mapped.matrix, mapped.bias, "float64")[0]
    given = np.ones(table.shape[:-1]) if table.weights is None else backend.to_numpy(table.weights)
    places = np.where(given > 0, backend.to_numpy(along)[..., 0], np.inf)
    order = np.argsort(places, axis=-1)
    with np.errstate(invalid="ignore"):
        gaps = np.diff(np.take_along_axis(places, order, -1), prepend=-np.inf)
    first = np.take_along_axis(gaps > 1e-11 * p**0.5, np.argsort(order), -1) & (given > 0)
    distinct = first.sum(axis=-1, keepdims=True)
    full = np.minimum(_FAINT * given.mean(axis=-1, keepdims=True), 1)
    weights = np.where((distinct <= p) & (distinct > 1), first * np.minimum(given / full, 1), given)
    if (weights == given).all():
        return eig
    return next(routes(replace(table, weights=backend.put(weights)), scaling.scale))
