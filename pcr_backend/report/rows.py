"""What the rows show that their moments hide: a few that own a component, and their order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._data.linear import Linear
from .._data.scaling import Scaling
from .._solvers.decomposition import Decomposition

_FAR = 3  # standard deviations. Normal scores that far out hold 3% of their variance.
_MOST_NAMED = 1000  # rows for each component
_ALIKE, _TRENDING = 0.3, 0.7  # correlations with the row before, and with the row's number


@dataclass(frozen=True, eq=False)
class RowFindings:
    """Each array has an entry for each of the leading components."""

    far: list[np.ndarray]  # the places of the farthest rows, farthest first
    n_far: np.ndarray
    far_share: np.ndarray  # of the component's variance
    autocorrelation: np.ndarray  # at lag 1
    trend: np.ndarray
    n_rows: int

    @property
    def owned(self) -> list[int]:
        """The components, from 0, of which far rows hold most."""
        return np.flatnonzero(self.far_share > 0.5).tolist()

    def caveats(self, names: Sequence[Any]) -> Iterator[str]:
        for index in self.owned:
            count, first = self.n_far[index], [str(names[row]) for row in self.far[index][:5]]
            more = f" and {count - len(first):,} more" if count > len(first) else ""
            who = f"Row {first[0]} holds" if count == 1 else f"Rows {', '.join(first)}{more} hold"
            yield (
                f"{who} {self.far_share[index]:.0%} of component {index + 1}, which may vanish "
                f"without {'it' if count == 1 else 'them'}."
            )
        # Independent rows give correlations within 4 / sqrt(n) of 0.
        chance = 4 / self.n_rows**0.5
        alike = self.autocorrelation > max(_ALIKE, chance)
        trending = np.abs(self.trend) > max(_TRENDING, chance)
        if alike.any():
            trend = f", and trend along {_components(trending)}" if trending.any() else ""
            yield (
                f"Neighbouring rows are alike on {_components(alike)} (autocorrelation up to "
                f"{self.autocorrelation.max():.2f}){trend}. In a time series, drift can pass for a "
                "shared direction, so check the count on the differences between rows. If the "
                "rows are only sorted, it stands."
            )


def examine(eig: Decomposition, k: int) -> RowFindings | None:
    """Score the rows on k components, a block at a time. None if they are gone, or have changed."""
    table, scaling, backend, local = eig.table, eig.scaling, eig.backend, eig.on_host
    if table is None or scaling is None or eig.n.ndim or not k:
        return None
    assert local.scaling is not None
    lengths = np.sqrt(local.values[:k])
    units = local.scaling.factor * local.scaling.spread / local.scaling.deviation
    matrix = backend.put(eig.vectors(k)).mT * backend.put(units[:, None] / lengths)
    linear = Linear.centred(scaling, matrix, table.output.dtype)
    n = table.shape[-2]
    mean = (
        0.0
        if eig.is_centred
        else backend.to_numpy(Scaling(scaling.moments.centred, False).mean @ matrix)
    )
    squares, spread, far_squares, lagged, along, n_far, before = np.zeros((7, k))
    farthest, places = np.zeros((0, k)), np.zeros((0, k), int)
    for cut in table.blocks():
        block = table.rows(cut)
        scores = block.storage.project(linear.shift, linear.matrix, linear.bias, linear.dtype)[0]
        scores, numbers = backend.to_numpy(scores).astype(float), np.arange(*cut.indices(n))
        far, varying = np.abs(scores) > _FAR, scores - mean
        if block.weights is not None:
            roots = np.sqrt(backend.to_numpy(block.weights))[:, None]
            scores, varying = (np.where(roots > 0, each * roots, 0.0) for each in (scores, varying))
            far &= roots > 0
        squares += np.sum(scores**2, axis=0)
        spread += np.sum(varying**2, axis=0)
        lagged += before * varying[0] + np.sum(varying[1:] * varying[:-1], axis=0)
        along += (numbers - (n - 1) / 2) @ varying
        before, n_far = varying[-1], n_far + far.sum(axis=0)
        some = far.any(axis=1)
        held = np.where(far[some], scores[some] ** 2, 0.0)
        far_squares += held.sum(axis=0)
        farthest = np.concat([farthest, held])
        places = np.concat([places, np.broadcast_to(numbers[some, None], held.shape)])
        order = np.argsort(-farthest, axis=0, kind="stable")[:_MOST_NAMED]
        farthest, places = (np.take_along_axis(each, order, 0) for each in (farthest, places))
    if not np.allclose(squares, local.scaling.divisor, rtol=0.01, atol=0):
        return None
    if table.places is not None:
        places = table.places[places]
    return RowFindings(
        far=[places[farthest[:, index] > 0, index] for index in range(k)],
        n_far=n_far.astype(int),
        far_share=far_squares / squares,
        autocorrelation=lagged / np.maximum(spread, 1e-8 * squares),
        trend=along / np.sqrt(np.maximum(spread, 1e-8 * squares) * (n**3 - n) / 12),
        n_rows=n,
    )


def _components(marks: np.ndarray) -> str:
    numbers = [str(index + 1) for index in np.flatnonzero(marks)]
    return f"component{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
