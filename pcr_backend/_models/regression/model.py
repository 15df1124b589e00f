"""A fitted regression, free of any framework."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pcr_kernels import Array

from ..._data.linear import Linear
from ..._data.moments import Moments, degrees_of_freedom
from ..._data.rows import CentredRows
from ..._data.table import EPS32, EPS64
from ..._solvers.decomposition import Decomposition
from ..._solvers.stored import stored
from ..._solvers.strategy import enough
from ..selection import Selection, choose
from .curve import Curve, importance_of, r_squared
from .errors import Errors, Flips
from .fold_moments import FoldMoments
from .folds import Fold, is_partition
from .imputation import imputed_errors
from .inputs import CheckedInput, check_target_sizes
from .memory import check_fold_memory
from .path import PathFitter, PrincipalComponents, RegressionPath, Training, clear_rank
from .plan import Plan
from .problem import Problem
from .stacks import totals
from .validation import KEPT_FOLDS, Validation


@dataclass(frozen=True, eq=False)
class Regression:
    path: RegressionPath
    selection: Selection  # the decomposition of all the rows, and a retention rule's verdict if any
    k: int
    curve: Curve | None
    warnings: tuple[str, ...]
    #: (p, targets), in a compact model, whose path has no vectors.
    only_coefficients: Array | None = None
    _maps: dict[tuple[int, str], Linear] = field(default_factory=dict, repr=False)

    def coefficients(self, k: int) -> Array:
        if self.only_coefficients is not None and k == self.k:
            return self.only_coefficients
        self.check_whole(f"n_components={k}")
        return self.path.coefficients(k)

    def check_whole(self, wanted: str) -> None:
        if self.only_coefficients is not None:
            raise ValueError(f"A compact model keeps only its coefficients, so it has no {wanted}.")

    def compact(self) -> "Regression":
        backend = self.path.scaling.backend
        with backend.guard():
            none = backend.copy(self.path.vectors[:0, :])
            selection = self.selection.compact(none)
            assert selection.decomposition.scaling is not None
            path = replace(self.path, scaling=selection.decomposition.scaling, vectors=none)
            return Regression(path, selection, self.k, self.curve, (), self.coefficients(self.k))

    def predictor(self, k: int, dtype: str) -> Linear:
        if (k, dtype) not in self._maps:
            path = self.path
            with path.scaling.backend.guard():
                linear = Linear.centred(
                    path.scaling, self.coefficients(k), dtype, path.targets.mean
                )
            if k != self.k:
                return linear
            self._maps[k, dtype] = linear
        return self._maps[k, dtype]

    def train_r2(self) -> Array:
        targets = self.path.targets
        return r_squared(targets.backend, self._unexplained(), targets.variances, targets.mean**2)

    @cached_property
    def needs_float64(self) -> bool:
        """Whether float32 would spoil the predictions of some target.

        It does where their spacing is over 1% of the model's own error, and more than float32
        rows would cause anyway, or where they are beyond its range.
        """
        targets, backend = self.path.targets, self.path.targets.backend
        with backend.guard():
            xp, k = backend.xp, min(self.k, self.path.slopes.shape[0])
            spread = xp.where(targets.varies, targets.deviation, 0.0)
            error, size = xp.sqrt(self._unexplained()[k, :]), xp.abs(targets.mean) + spread
            coarse = targets.varies & (EPS32 * size > xp.maximum(0.01 * error, 1e-4 * spread))
            return bool(xp.any(coarse | (size > 1e30) | ((size < 1e-30) & (size > 0))))

    def _unexplained(self) -> Array:
        """The variance of the training residuals, for each k and target."""
        slopes, xp = self.path.slopes, self.path.targets.backend.xp
        explained = slopes**2 * self.selection.decomposition.values[: slopes.shape[0], None]
        explained = xp.cumulative_sum(explained, axis=0, include_initial=True)
        return xp.clip(self.path.targets.variances - explained, min=0.0)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_maps": {}}


def fit_rows(
    given: CheckedInput, folds: list[Fold], plan: Plan
) -> tuple[Regression, list[Moments | None] | None]:
    """Fit a whole table. Also return its moments by fold, if later batches could add to them."""
    problem, held, joint = given.problem, None, None
    backend, (n, p) = problem.x.backend, problem.x.shape
    if not problem.wide:
        few = 0 < len(folds) <= KEPT_FOLDS and given.unfilled is None
        kept = few and is_partition(folds, n)
        parts = [fold.test for fold in folds] if kept else [slice(n)]
        check_fold_memory(backend, problem.width, max(len(folds), 1), len(parts))
        measured = problem.moments(parts)
        held = measured if kept or not folds else None
        joint = totals([[each for each in measured if each]])[0]

    def validate(whole: _Whole, flipping: Flips | None) -> Errors:
        if given.unfilled is not None:
            unfilled = Problem(given.unfilled, problem.y)
            return imputed_errors(unfilled, folds, plan.scale, whole.fitter, flipping)
        rows = _narrowed(problem, whole.decomposition, whole.path)
        by_fold = None if held is None else [[each] if each else [] for each in held]
        width, stackable = rows.x.shape[1], whole.moments_sufficed
        return Validation(
            backend,
            width,
            plan.scale,
            whole.fitter,
            by_fold,
            rows,
            folds,
            flipping,
            stackable,
        ).errors()

    return _fit(Training.of(joint, problem, p, plan.scale), plan, validate), held


def fit_moments(fold_moments: FoldMoments, plan: Plan) -> Regression:
    """Fit a stream's joint moments by fold."""
    by_fold: Sequence[Sequence[Moments]] = fold_moments.by_fold()
    if not fold_moments.parts:
        raise ValueError("A regression needs at least 2 rows, but there are 0 samples.")
    backend, xp = fold_moments.backend, fold_moments.backend.xp
    training = Training.of(totals([fold_moments.parts])[0], None, fold_moments.p, plan.scale)
    spread = xp.where(training.targets.varies, training.targets.deviation, 0.0)
    check_target_sizes(backend.to_numpy(xp.maximum(xp.abs(training.targets.mean), spread)))

    def validate(whole: _Whole, flipping: Flips | None) -> Errors:
        return Validation(backend, fold_moments.p, plan.scale, whole.fitter, by_fold).errors()

    return _fit(training, plan, validate)


@dataclass(frozen=True, eq=False)
class _Whole:
    """The fit of all the rows, which tells how the folds are best solved."""

    decomposition: Decomposition
    path: RegressionPath
    fitter: PathFitter
    moments_sufficed: bool


def _fit(
    training: Training, plan: Plan, validate: Callable[[_Whole, Flips | None], Errors]
) -> Regression:
    backend, moments = training.scaling.backend, training.scaling.moments
    limit = plan.max_components
    if limit and limit >= min(moments.shape[-1], degrees_of_freedom(int(moments.rows))):
        limit = None  # the rank stops the path first
    routes = enough(training.routes(limit), limit)
    selection = choose(routes, limit if plan.method else plan.choice)
    decomposition, warnings, curve = selection.decomposition, selection.warnings, None
    path, sufficed = training.path(decomposition, limit)
    if plan.method is None:
        k = min(int(selection.counts), plan.max_components or sys.maxsize)
    else:
        flipping = None
        if plan.method == "randomization":
            flipping = Flips(plan.seed, importance_of(training.targets))
        rank = None if sufficed or training.problem is None else clear_rank(decomposition)
        sufficed = sufficed or rank is not None
        errors = validate(
            _Whole(decomposition, path, PrincipalComponents(limit, rank), sufficed), flipping
        )
        errors = errors.up_to(path.slopes.shape[0])
        curve = Curve.of(backend, errors, training.targets)
        k = curve.choices[plan.method]
        if training.problem is None and backend.xp.any(errors.doubt > 0.01 * errors.squares):
            warnings += (
                "The fit is so nearly perfect that a stream's moments cannot resolve its smallest "
                "errors. Fit the whole table to see them.",
            )
    selection = replace(selection, decomposition=stored(decomposition, path.vectors))
    return Regression(path, selection, k, curve, warnings)


def _narrowed(problem: Problem, decomposition: Decomposition, path: RegressionPath) -> Problem:
    """Swap very wide rows for their scores, so that no fold reads the table again.

    Unscaled PCR does not change under rotation, and the scores of rows that are independent
    hold all that any subset of them has.
    """
    (n, p), backend, vectors = problem.x.shape, problem.x.backend, path.vectors
    if path.scaling.scale or p < 2 * n or decomposition.solver != "gram":
        return problem
    rank = degrees_of_freedom(n)
    if vectors.shape[0] < rank:
        # A path that `max_components` cut short is completed only if that takes under a block.
        if n > backend.block_rows(p, "float64") or int(decomposition.resolved) < rank:
            return problem
        vectors = backend.put(decomposition.vectors(rank))
    rows = CentredRows(replace(problem.x, weights=None), path.scaling, wide=False)
    scores = rows.across(vectors).mT
    return Problem(replace(problem.x, data=scores, eps=EPS64), problem.y)
