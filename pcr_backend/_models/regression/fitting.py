"""Fit a regression: the path of all the rows, its cross-validation, and the choice of a model."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from pcr_kernels import Array

from ..._data.moments import Moments, degrees_of_freedom, measure
from ..._data.rows import CentredRows
from ..._data.scaling import Scaling
from ..._data.table import EPS64
from ..._solvers.decomposition import too_many
from ..._solvers.stored import stored
from ..._solvers.strategy import enough
from ..selection import Selection, choose, fixed_count
from .cautions import cautions
from .curve import Curve, importance_of
from .errors import Errors, Flips, Keeper
from .evidence import Evidence
from .fold_moments import FoldMoments
from .folds import Fold, forward_edges, is_partition, looks_forward
from .imputation import imputed_errors
from .inputs import CheckedInput, check_target_sizes
from .memory import check_fold_memory
from .model import Regression
from .path import PathFitter, PrincipalComponents, RegressionPath, Training, clear_rank
from .plan import Plan
from .pls import MOST_COMPONENTS, PartialLeastSquares
from .problem import Problem
from .stacks import totals
from .validation import KEPT_FOLDS, Validation

_UNRESOLVED = (
    "The fit is so nearly perfect that a stream's moments cannot resolve its smallest errors. Fit "
    "the whole table to see them."
)


@dataclass(frozen=True, eq=False)
class _Whole:
    """The fit of all the rows, which tells how the folds are best solved."""

    path: RegressionPath
    selection: Selection | None
    k: int  # the count that the plan gives without the folds
    fitter: PathFitter
    moments_sufficed: bool


def fit_rows(
    given: CheckedInput, folds: list[Fold], plan: Plan, grouped: bool
) -> tuple[Regression, list[Moments | None] | None]:
    """Fit a whole table. Also return its moments by fold, if later batches could add to them."""
    problem, held, runs, joint = given.problem, None, None, None
    backend, (n, p) = problem.x.backend, problem.x.shape
    if not problem.wide:
        few = 0 < len(folds) <= KEPT_FOLDS and given.unfilled is None
        kept = few and is_partition(folds, n)
        parts = [fold.test for fold in folds] if kept else [slice(n)]
        in_runs = few and plan.scheme == "forward" and not grouped  # as a stream would keep them
        parts = [slice(*edge) for edge in pairwise(forward_edges(n).tolist())] if in_runs else parts
        check_fold_memory(backend, problem.width, max(len(folds), 1), len(parts))
        measured = problem.moments(parts)
        held = measured if kept or not folds else None
        runs = measured if in_runs else None
        joint = totals([[each for each in measured if each]])[0]

    def evidence(whole: _Whole, flipping: Flips | None) -> Evidence:
        scaling, fitter = whole.path.scaling, whole.fitter
        rows, back = (problem, None) if given.unfilled else _narrowed(problem, whole)
        if back is not None:
            scaling = Scaling(measure(rows.x, diagonal=True), False)

        def validate(keep: Keeper | None) -> Errors:
            if given.unfilled is not None:
                unfilled = Problem(given.unfilled, problem.y)
                return imputed_errors(unfilled, folds, plan.scale, fitter, flipping, keep)
            by_fold = None if held is None else [[each] if each else [] for each in held]
            options = rows, folds, flipping, whole.moments_sufficed, keep, False, joint
            return Validation(
                backend, rows.x.shape[1], plan.scale, fitter, by_fold, *options
            ).errors()

        return Evidence(validate, scaling, whole.path.targets, rows, folds, given.kept, back)

    # Groups keep neighbours together, and folds that look forward are not misled by them.
    guarded = grouped or looks_forward(folds)
    return _fit(Training.of(joint, problem, p, plan.scale), plan, evidence, guarded), held or runs


def fit_moments(fold_moments: FoldMoments, plan: Plan) -> Regression:
    """Fit a stream's joint moments by fold."""
    by_fold, forward = fold_moments.by_fold(), plan.scheme == "forward"
    if not fold_moments.parts:
        raise ValueError("A regression needs at least 2 rows, but there are 0 samples.")
    backend, xp, p = fold_moments.backend, fold_moments.backend.xp, fold_moments.p
    joint = totals([fold_moments.parts])[0]
    training = Training.of(joint, None, p, plan.scale)
    spread = xp.where(training.targets.varies, training.targets.deviation, 0.0)
    check_target_sizes(backend.to_numpy(xp.maximum(xp.abs(training.targets.mean), spread)))

    def evidence(whole: _Whole, flipping: Flips | None) -> Evidence:
        def validate(keep: Keeper | None) -> Errors:
            return Validation(
                backend,
                p,
                plan.scale,
                whole.fitter,
                by_fold,
                keep=keep,
                forward=forward,
                whole=joint,
            ).errors()

        return Evidence(validate, training.scaling, training.targets, held=by_fold, forward=forward)

    # Fold ids that the user gave may be groups, whose rows are expected to have much in common.
    return _fit(training, plan, evidence, forward or not fold_moments.blocks)


def _fit(
    training: Training,
    plan: Plan,
    evidence_for: Callable[[_Whole, Flips | None], Evidence],
    guarded: bool,
) -> Regression:
    """``guarded`` is whether the folds allow for rows that are like their neighbours."""
    backend = training.scaling.backend
    whole = (_partial_least_squares if plan.is_pls else _principal_components)(training, plan)
    path, selection = whole.path, whole.selection
    warnings = selection.warnings if selection else ()
    if selection is not None:
        selection = replace(selection, decomposition=stored(selection.decomposition, path.vectors))
    model = Regression(path, selection, whole.k, None, warnings)
    if not plan.validates:
        return model
    randomized, length = plan.method == "randomization", path.slopes.shape[0]
    evidence = evidence_for(
        whole, Flips(plan.seed, importance_of(path.targets)) if randomized else None
    )
    errors = evidence.errors(length).up_to(length)
    curve = Curve.of(backend, errors, training.targets, plan.is_pls)
    k = curve.count(plan.method) if plan.method else whole.k
    candidates = replace(evidence.candidates(errors, curve, k), guarded=guarded)
    model = replace(model, curve=curve, candidates=candidates).at(k, plan.method == "average")
    if training.problem is None and backend.xp.any(errors.doubt > 0.01 * errors.squares):
        warnings += (_UNRESOLVED,)
    if plan.is_pls and plan.method and not plan.max_components and k == MOST_COMPONENTS:
        warnings += (f"The error is least at the path's end, k = {k}. Raise max_components.",)
    return replace(model, warnings=warnings + cautions(model))


def _principal_components(training: Training, plan: Plan) -> _Whole:
    moments, limit = training.scaling.moments, plan.max_components
    if limit and limit >= min(moments.shape[-1], degrees_of_freedom(int(moments.rows))):
        limit = None  # the rank stops the path first
    selection = choose(enough(training.routes(limit), limit), limit if plan.method else plan.choice)
    path, sufficed = training.path(selection.decomposition, limit)
    needs_rank = plan.validates and not sufficed and training.problem is not None
    rank = clear_rank(selection.decomposition) if needs_rank else None
    k = min(int(selection.counts), plan.max_components or sys.maxsize)
    return _Whole(path, selection, k, PrincipalComponents(limit, rank), sufficed or bool(rank))


def _partial_least_squares(training: Training, plan: Plan) -> _Whole:
    moments, count = training.scaling.on_host.moments, fixed_count(plan.choice)
    n, p = int(max(moments.n, moments.rows)), moments.origin.shape[0]
    if count is not None and count > min(n, p):
        raise too_many(count, min(n, p), n, p)
    most = plan.max_components or count or (MOST_COMPONENTS if plan.method else p)
    fitter = PartialLeastSquares(most)
    path, sufficed = fitter.fit_whole(training)
    return _Whole(path, None, count or path.slopes.shape[0], fitter, sufficed)


def _narrowed(problem: Problem, whole: _Whole) -> tuple[Problem, Array | None]:
    """Swap very wide rows for their scores, so that no fold reads the table again.

    Unscaled PCR does not change under rotation, and the scores of rows that are independent
    hold all that any subset of them has. Also return the scores' vectors, if they are used.
    """
    (n, p), backend, path = problem.x.shape, problem.x.backend, whole.path
    decomposition, vectors = whole.selection and whole.selection.decomposition, path.vectors
    if path.scaling.scale or p < 2 * n or not decomposition or decomposition.solver != "gram":
        return problem, None
    rank = degrees_of_freedom(n)
    if vectors.shape[0] < rank:
        # A path that `max_components` cut short is completed only if that takes under a block.
        if n > backend.block_rows(p, "float64") or int(decomposition.resolved) < rank:
            return problem, None
        vectors = backend.put(decomposition.vectors(rank))
    rows = CentredRows(replace(problem.x, weights=None), path.scaling, wide=False)
    scores = replace(problem.x, data=rows.across(vectors).mT, eps=EPS64)
    return Problem(scores, problem.y), replace(path, vectors=vectors).directions
