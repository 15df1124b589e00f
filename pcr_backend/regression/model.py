"""A fitted regression, free of any framework."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from numbers import Integral
from typing import Any

from pcr_kernels import Array, Backend

from ..choice import Choice, Chosen, choose, read_choice
from ..decomposition import Decomposition
from ..linear import Linear
from ..moments import Moments
from ..rows import Rows
from ..solvers import enough
from ..solvers.stored import stored
from ..table import EPS32, EPS64
from .curve import METHODS, Curve, r_squared
from .folds import Fold, is_partition
from .path import Path, Training
from .problem import Problem, merge
from .tally import Tally
from .validation import KEPT_FOLDS, Validation


@dataclass(frozen=True)
class Plan:
    """The checked options of a fit."""

    method: str | None  # one of METHODS, or None where `choice` decides
    choice: Choice
    scale: bool
    most: int | None
    seed: int

    @classmethod
    def read(cls, n_components: Any, scale: bool, most: Any, seed: Any) -> "Plan":
        if most is not None and (not isinstance(most, Integral) or int(most) < 1):
            raise ValueError(f"max_components={most!r} must be None or a whole number from 1.")
        most = None if most is None else int(most)
        if not isinstance(seed, Integral) or int(seed) < 0:
            raise ValueError(f"random_state={seed!r} must be a whole number from 0.")
        if isinstance(n_components, str) and n_components in METHODS:
            return cls(n_components, None, scale, most, int(seed))
        try:
            choice = read_choice(n_components)
        except ValueError as error:
            raise ValueError(f"{error} PCR also takes {', '.join(METHODS)}.") from None
        if isinstance(choice, int) and most is not None and choice > most:
            raise ValueError(f"n_components={choice} is more than max_components={most}.")
        return cls(None, choice, scale, most, int(seed))


@dataclass(frozen=True, eq=False)
class Regression:
    path: Path
    chosen: Chosen  # the decomposition of all the rows, and a retention rule's verdict if any
    k: int
    curve: Curve | None
    warnings: tuple[str, ...]
    _maps: dict[tuple[int, str], Linear] = field(default_factory=dict, repr=False)

    def predictor(self, k: int, dtype: str) -> Linear:
        if (k, dtype) not in self._maps:
            path = self.path
            with path.columns.backend.guard():
                linear = Linear.centred(
                    path.columns, path.coefficients(k), dtype, path.targets.mean
                )
            if k != self.k:
                return linear
            self._maps[k, dtype] = linear
        return self._maps[k, dtype]

    def train_r2(self) -> Array:
        path, found = self.path, self.chosen.decomposition
        xp, targets = found.xp, path.targets
        explained = path.slopes**2 * found.values[: path.slopes.shape[0], None]
        left = targets.variances - xp.cumulative_sum(explained, axis=0, include_initial=True)
        return r_squared(found.backend, xp.clip(left, min=0.0), targets.variances, targets.mean**2)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_maps": {}}


def fit_rows(
    problem: Problem, folds: list[Fold], plan: Plan, dtype: str
) -> tuple[Regression, list[Moments | None] | None]:
    """Fit a whole table. Also return its moments by fold, if later batches could add to them."""
    (n, p), held, joint = problem.x.shape, None, None
    if not problem.wide:
        if not folds:
            held = [problem.moments(slice(n))]
        elif len(folds) <= KEPT_FOLDS and is_partition(folds, n):
            shares = problem.x.backend.share(
                lambda share: [problem.moments(fold.test) for fold in share], folds, side=p
            )
            held = [moments for share in shares for moments in share]
        joint = problem.moments(slice(n)) if held is None else reduce(merge, held)
    return _fit(Training.of(joint, problem, p, plan.scale), plan, held, folds, dtype), held


def fit_moments(tally: Tally, plan: Plan) -> Regression:
    """Fit a stream's joint moments by fold."""
    held, p = tally.check_extendable("PCR.fit"), tally.p
    joint = reduce(merge, held)
    if joint is None:
        raise ValueError("A regression needs at least 2 rows, but there are 0 samples.")
    return _fit(Training.of(joint, None, p, plan.scale), plan, held, [], tally.home.dtype)


def _fit(
    training: Training,
    plan: Plan,
    held: Sequence[Moments | None] | None,
    folds: list[Fold],
    dtype: str,
) -> Regression:
    backend, p = training.columns.backend, training.columns.varies.shape[0]
    choice, most = plan.choice, plan.most
    if most is not None and most >= min(p, int(training.columns.moments.rows) - 1):
        most = None
    chosen = choose(enough(training.routes(most), most), most if plan.method else choice)
    found, warnings, curve = chosen.decomposition, chosen.warnings, None
    path, targets = training.path(found, most), training.targets
    if dtype == "float32" and backend.xp.any(
        targets.varies & (EPS32 * backend.xp.abs(targets.mean) > 0.01 * targets.deviation)
    ):
        warnings += (
            "Predictions have the dtype of X, and float32 is too coarse for a y that varies so "
            "little beside its mean. Pass X as float64, or subtract a constant from y.",
        )
    if plan.method is None:
        k = int(chosen.counts) if plan.most is None else min(int(chosen.counts), plan.most)
    else:
        problem = training.problem and _narrowed(training.problem, found, path)
        seed = plan.seed if plan.method == "randomization" else None
        width = p if problem is None else problem.x.shape[1]
        errors = Validation(backend, width, plan.scale, most, held, problem, folds, seed).errors()
        errors = errors.up_to(path.slopes.shape[0])
        curve = Curve.of(backend, errors)
        k = curve.choices[plan.method]
        warnings += _too_small(backend, errors.doubt, errors.squares)
    chosen = replace(chosen, decomposition=stored(found, path.vectors))
    return Regression(path, chosen, k, curve, warnings)


def _narrowed(problem: Problem, found: Decomposition, path: Path) -> Problem:
    """Swap very wide rows for their scores, so that no fold reads the table again.

    Unscaled PCR does not change under rotation, and the scores of rows that are independent
    hold all that any subset of them has.
    """
    n, p = problem.x.shape
    if path.columns.scale or p < 2 * n or found.solver != "gram" or path.vectors.shape[0] < n - 1:
        return problem
    rows = Rows(replace(problem.x, weights=None), path.columns, wide=False)
    scores = rows.across(path.vectors).mT
    return Problem(replace(problem.x, data=scores, eps=EPS64), problem.y)


def _too_small(backend: Backend, doubt: Any, squares: Any) -> tuple[str, ...]:
    if backend.xp.all(doubt <= 0.01 * squares):
        return ()
    return (
        "The fit is so nearly perfect that a stream's moments cannot resolve its smallest errors. "
        "Fit the whole table to see them.",
    )
