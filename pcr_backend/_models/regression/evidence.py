"""From the folds' paths to the held-out results of the models that may be asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from pcr_kernels import Array, host

from ..._data.moments import Moments
from ..._data.scaling import Scaling
from ..._data.table import Table
from .curve import Curve, importance_of
from .errors import Errors, FoldFits, Keeper
from .folds import Fold, forward_tests, jackknife_share
from .held_out import Candidates, FoldModels, by_row, persistence, predictions_of, standard_errors
from .path import RegressionPath
from .problem import Problem

_KEPT_BYTES = 1 << 28  # of the folds' paths. Past that, the folds are fitted again once k is known.
_EVERY_COUNT = 1 << 18  # cells. While its results are fewer, every count on the path has them.


class Validate(Protocol):
    def __call__(self, keep: Keeper | None, /) -> Errors:
        """Run the cross-validation, and keep of each fold's path what ``keep`` returns."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one cross-validation runs on: rows and their folds, or a stream's moments by fold."""

    validate: Validate
    scaling: Scaling  # of the columns that the folds are fitted to
    targets: Scaling
    problem: Problem | None = None
    folds: Sequence[Fold] = ()
    kept: np.ndarray | None = None  # see `Candidates`
    back: Array | None = None  # (columns, p), if those columns are scores that stand for the rows
    held: Sequence[Sequence[Moments]] = ()
    forward: bool = False

    def errors(self, length: int) -> Errors:
        """Return the errors along a path of this length, with the folds' paths if they fit."""
        size = 8 * len(self.folds or self.held) * length * self.scaling.varies.shape[0]
        affordable = size < 1 << 24 or size < min(
            _KEPT_BYTES, self.scaling.backend.free_bytes() / 8
        )
        return self.validate(self._fits if affordable else None)

    def candidates(self, errors: Errors, curve: Curve, k: int) -> Candidates:
        backend, xp = self.scaling.backend, self.scaling.backend.xp
        targets, mixtures = self.targets.on_host, self._mixtures(curve, k)

        def mix(fits: FoldFits) -> FoldModels:
            return FoldModels.of(backend, fits, mixtures)

        models = [mix(fits) for fits in errors.kept]
        models = models or list(self.validate(lambda *fold: mix(self._fits(*fold))).kept)
        coefficients = xp.concat([model.coefficients for model in models])
        coefficients = coefficients if self.back is None else self.back.mT @ coefficients
        shape, problem = (len(mixtures), len(targets.varies)), self.problem
        se = standard_errors(backend, coefficients, self._share())

        def result(se: np.ndarray, **fields: Any) -> Candidates:
            by_model = se.reshape(-1, *shape).swapaxes(0, 1)
            return Candidates(
                mixtures, by_model, coefficients.shape[0], importance_of(targets), **fields
            )

        if problem is None:
            return result(host.put(se), persistence=self._persistence(models, curve, mixtures))
        rows, predictions = predictions_of(models, problem, self.folds, self.scaling)
        given = [problem.y] if problem.x.weights is None else [problem.y, problem.x.weights]
        se, predictions, y, *weights = backend.fetch(se, predictions, *given)
        predictions = by_row(rows, predictions, len(y)).reshape(-1, *shape) + targets.mean
        own_weights = weights[0].copy() if weights else None
        return result(se, predictions=predictions, y=y.copy(), weights=own_weights, kept=self.kept)

    def _fits(self, numbers: list[int], path: RegressionPath, filled: Table | None) -> FoldFits:
        return FoldFits.of(numbers, path, filled, self.scaling, self.targets)

    def _mixtures(self, curve: Curve, k: int) -> np.ndarray:
        rows = 0 if self.problem is None else self.problem.x.shape[0]
        p = (self.scaling.varies if self.back is None else self.back).shape[-1]
        length, folds = curve.rmse.shape[0], len(self.folds or self.held)
        small = (rows + p * folds // 8) * length * self.targets.varies.shape[0] <= _EVERY_COUNT
        counts = range(length) if small and rows * p <= 1 << 20 else {k, *curve.choices.values()}
        return np.stack([curve.mixture(each) for each in (*counts, "average")])

    def _share(self) -> float:
        if self.problem is not None:
            return jackknife_share(self.folds, self.problem.x.shape[0])
        # Each of a stream's folds stands for one row, as they are about equal.
        count = sum(map(bool, self.held))
        tests = forward_tests(count) if self.forward else range(count)
        units = [Fold(slice(at, at + 1), np.arange(at) if self.forward else None) for at in tests]
        return jackknife_share(units, count)

    def _persistence(
        self, models: list[FoldModels], curve: Curve, mixtures: np.ndarray
    ) -> np.ndarray:
        """Each model's `persistence`, over the blocks of consecutive rows that a stream keeps."""
        backend, xp, p = self.scaling.backend, self.scaling.backend.xp, self.scaling.varies.shape[0]
        numbers = [number for model in models for number in model.numbers]
        blocks = [part for number in numbers for part in self.held[number]]
        folds = np.repeat(np.arange(len(numbers)), [len(self.held[each]) for each in numbers])
        each_mean = ((x.origin + x.offset) * (1 if x.unit is None else x.unit) for x in blocks)
        means, counts, rows, coefficients, intercepts = backend.fetch(
            xp.stack(list(each_mean)),
            xp.stack([block.count for block in blocks]),
            xp.stack([block.rows for block in blocks]),
            xp.concat([model.coefficients for model in models]),
            xp.concat([model.intercepts for model in models]),
        )
        targets, importance = self.targets.on_host, importance_of(self.targets.on_host)
        x, y = means[:, :p] - self.scaling.on_host.mean, means[:, p:] - targets.mean
        predicted = np.concat([x[folds == at] @ coefficients[at] for at in range(len(numbers))])
        predicted = (predicted + intercepts[folds, 0]).reshape(len(y), len(mixtures), -1)
        common = counts @ ((y[:, None] - predicted) ** 2 @ importance) / counts.sum()
        errors = host.put(curve.target_rmse) ** 2 @ importance
        whole = errors[mixtures.sum(axis=1).round().astype(int)]
        return persistence(common / (whole + 1e-300), rows.mean())
