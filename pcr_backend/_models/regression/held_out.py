"""What the folds tell about one model: held-out predictions, and how its coefficients vary.

A model is a mixture of the path's counts, given as how much of each component's slope it keeps.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from pcr_kernels import Array, Backend

from ..._data.scaling import Scaling
from ..._data.table import Table
from ..diagnosis.tails import tail_of
from .errors import FoldFits
from .folds import Fold
from .problem import Problem, Which

_WORST = 5  # rows that are kept by name
_RUNS = 64  # of consecutive rows, about as many as a stream has blocks
_WORTH_SHARING = 1 << 20  # cells
_NEAR = 1000  # standard deviations. A mean within that costs a float64 product three digits.
_MOST_SORTED = 1 << 16  # residuals, of which the quantiles are taken


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One model's results. A stream has no rows, so it has only the first three."""

    coefficient_se: Array  # (p, targets)
    folds: int
    persistence: float  # see the function
    predictions: Array | None = None  # (rows of the input, targets), NaN if never held out
    rmse: Array | None = None  # (targets,)
    errors: Array | None = None  # (targets, levels), the tails of the absolute residuals
    worst: Array | None = None  # (a few,): rows of the input, by their share of the error
    worst_shares: Array | None = None
    worst_residuals: Array | None = None  # (a few, targets)


@dataclass(frozen=True, eq=False)
class Candidates:
    """The same for several models, until one is asked for. It holds the targets: never save it."""

    mixtures: np.ndarray  # (M, K)
    coefficient_se: np.ndarray  # (M, p, targets)
    folds: int
    importance: np.ndarray  # (targets,)
    persistence: np.ndarray | None = None  # (M,), for a stream
    predictions: np.ndarray | None = None  # (n, M, targets), of the problem's rows
    y: np.ndarray | None = field(default=None, repr=False)
    weights: np.ndarray | None = None
    kept: np.ndarray | None = None  # for each of the input's rows, whether it is in the problem
    guarded: bool = False  # whether the folds allow for like neighbours, so that none is reported

    def of(self, mixture: np.ndarray) -> HeldOut | None:
        for at in np.flatnonzero((self.mixtures == mixture).all(axis=1))[:1]:
            if self.persistence is not None:
                return HeldOut(
                    self.coefficient_se[at],
                    self.folds,
                    0.0 if self.guarded else float(self.persistence[at]),
                )
            return self._with_rows(at)
        return None

    def _with_rows(self, at: int) -> HeldOut:
        assert self.predictions is not None and self.y is not None and self.kept is not None
        own, places = self.predictions[:, at], np.flatnonzero(self.kept)
        predictions = np.full((len(self.kept), own.shape[1]), np.nan)
        predictions[places] = own
        residuals, weights = self.y - own, self.weights
        used = ~np.isnan(own[:, 0]) & (weights is None or weights > 0)
        if not used.all():
            residuals, places = residuals[used], places[used]
            weights = None if weights is None else weights[used]
        standard = residuals * np.sqrt(self.importance)
        losses = np.vecdot(standard, standard) * (1 if weights is None else weights)
        worst = np.argpartition(losses, -min(_WORST, len(losses)))[-_WORST:]
        worst = worst[np.argsort(-losses[worst])]
        some = slice(None, None, len(losses) // _MOST_SORTED * 2 + 1)
        tails = [
            tail_of(each, weights if weights is None else weights[some])
            for each in np.abs(residuals[some]).T
        ]
        length = max(len(standard) // _RUNS, 2)
        runs = np.add.reduceat(standard, np.arange(0, len(standard), length))
        common = np.vdot(runs, runs) / length / (np.vdot(standard, standard) + 1e-300)
        return HeldOut(
            self.coefficient_se[at],
            self.folds,
            0.0 if self.guarded else float(persistence(common, length)),
            predictions,
            np.sqrt(np.average(residuals**2, axis=0, weights=weights)),
            np.array(tails),
            places[worst],
            losses[worst] / (losses.sum() + 1e-300),
            residuals[worst],
        )


@dataclass(frozen=True, eq=False)
class FoldModels:
    """The M mixtures of some folds' paths, as maps of rows less the mean of all the rows."""

    numbers: list[int]
    coefficients: Array  # (folds, p, M * targets)
    intercepts: Array  # (folds, 1, M * targets), less the mean of all the targets
    filled: Table | None

    @classmethod
    def of(cls, backend: Backend, fits: FoldFits, mixtures: np.ndarray) -> "FoldModels":
        xp, (folds, k, targets) = backend.xp, fits.slopes.shape
        k = min(k, mixtures.shape[1])
        slopes = fits.slopes[:, :k, None, :] * backend.put(mixtures.T[:k, :, None])
        slopes = xp.reshape(slopes, (folds, k, len(mixtures) * targets))
        coefficients = fits.directions[:, :k, :].mT @ slopes
        means = xp.tile(fits.y_gap[:, None, :], (1, 1, len(mixtures)))
        return cls(
            fits.numbers, coefficients, means - fits.x_gap[:, None, :] @ coefficients, fits.filled
        )


def persistence(common: Array, length: float) -> Array:
    """Return the intraclass correlation of the held-out errors within runs of consecutive rows.

    ``common`` is the share of the squared error that is in the runs' means, and chance alone puts
    one part in ``length`` there. Independent errors give about 0, and a random walk nearly 1.
    """
    return (common * length - 1) / (length - 1) if length >= 1.5 else 0 * common


def predictions_of(
    models: Sequence[FoldModels], problem: Problem, folds: Sequence[Fold], scaling: Scaling
) -> tuple[np.ndarray, Array]:
    """Return the rows that the folds hold out, and their predictions less the targets' mean."""
    backend, (n, p) = problem.x.backend, problem.x.shape
    nearest, rest = (each[None, :] for each in scaling.centring("float64"))
    # Where the mean is near zero, it comes off after the product, which saves a copy of the rows.
    local = scaling.on_host
    near = bool(np.all(np.abs(local.mean) <= _NEAR * local.deviation) and local.all_vary)
    rest = nearest + rest if near else rest
    pieces: list[tuple[Which, Table | None, Array, Array]] = []
    for model in models:
        biases = model.intercepts - rest @ model.coefficients
        for at, number in enumerate(model.numbers):
            test, own = folds[number].test, (model.coefficients[at, ...], biases[at, ...])
            cuts = (
                [test]
                if model.filled
                else problem.cuts(test, max(backend.block_rows(p, "float64"), 256))
            )
            pieces += [(cut, model.filled, *own) for cut in cuts]

    def predict(cut: Which, filled: Table | None, coefficients: Array, bias: Array) -> Array:
        rows = filled or problem.x.rows(cut)
        if not rows.storage.is_dense:
            return rows.storage.project(None if near else nearest, coefficients, bias, "float64")[0]
        # The rows were checked, and to check the result would wait for the device.
        block = backend.put(rows.data) if near else backend.shifted(rows.data, nearest, "float64")
        return block @ coefficients + bias

    def work(share: Iterable[tuple[Which, Table | None, Array, Array]]) -> list[Array]:
        return [predict(*piece) for piece in share]

    shares = backend.share(work, pieces) if n * p > _WORTH_SHARING else [work(pieces)]
    places = (np.arange(*at.indices(n)) if isinstance(at, slice) else at for at, *_ in pieces)
    return np.concat(list(places)), backend.xp.concat(list(chain(*shares)))


def by_row(rows: np.ndarray, predictions: np.ndarray, n: int) -> np.ndarray:
    """Give each of n rows the mean of its held-out predictions, or NaN if it has none."""
    if len(rows) == n and (np.diff(rows) == 1).all():
        return predictions
    totals, times = np.zeros((n, predictions.shape[1])), np.bincount(rows, minlength=n)
    if times.max() == 1:
        totals[rows] = predictions
    else:
        np.add.at(totals, rows, predictions)
    return totals / np.where(times, times, np.nan)[:, None]


def standard_errors(backend: Backend, coefficients: Array, share: float) -> Array:
    """Return the jackknife's standard errors, from the folds' coefficients (folds, p, ...).

    ``share`` is the variance of the whole fit over the expected sum of the folds' squared gaps.
    """
    xp = backend.xp
    gaps = coefficients - xp.mean(coefficients, axis=0)
    size = xp.max(xp.abs(gaps), axis=0) + 1e-300  # their squares may be past float64
    return size * xp.sqrt(share * xp.sum((gaps / size) ** 2, axis=0))
