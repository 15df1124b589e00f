"""Cross-validation, with the centring, the scaling and the components refitted inside every fold.

Folds are solved as stacks, from their moments. A fold is solved alone where its matrix is large
or its table wide, and where it needs its rows: to resolve small eigenvalues or to refine slopes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice
from operator import add

import numpy as np

from pcr_kernels import Array, Backend, Stage, spans

from ..._data.moments import Moments
from ..._data.table import EPS64
from .errors import Errors, Flips, Keeper, from_moments, from_rows
from .folds import Fold, forward_tests, is_partition
from .path import PathFitter, RegressionPath, Training
from .problem import Problem, Which
from .stacks import merge, stack, totals, unions

#: Up to this many folds keep their moments. More, as in leave-one-out, are measured as needed.
KEPT_FOLDS = 32
_RESOLVED = 1e-9  # the share of a squared error that rounding may be, where rows could do better

#: Some folds, and the joint moments of all the rows that are in none of them.
_Group = tuple[list[int], Moments | None]


@dataclass(frozen=True, eq=False)
class Validation:
    """One cross-validation: of rows and their folds, or of a stream's moments by fold."""

    backend: Backend
    p: int
    scale: bool
    fitter: PathFitter
    #: The parts that each fold holds out, if they are kept and the folds partition the rows.
    held: Sequence[Sequence[Moments]] | None
    problem: Problem | None = None
    folds: Sequence[Fold] = ()
    flipping: Flips | None = None  # set for the randomization test
    stackable: bool = True  # False where it is known that the folds will need their rows
    keep: Keeper | None = None
    forward: bool = False  # whether each of the `held` parts is predicted from the earlier alone
    whole: Moments | None = None  # of all the `held` parts, if that is at hand

    def errors(self) -> Errors:
        def work(share: Iterable[_Group]) -> list[Errors]:
            return [errors for group in share for errors in self._solve(*group)]

        pooled: list[Errors] = []
        groups = self._groups()
        # Small eigensolves run side by side; large ones take all cores, and much memory, each.
        with Stage("Cross-validating", len(self.held or self.folds), "fold") as stage:
            while some := list(islice(groups, KEPT_FOLDS if self.p <= 256 else 1)):
                shares = self.backend.share(work, some, side=self.p)
                pooled = [reduce(add, pooled + [errors for share in shares for errors in share])]
                stage.advance(sum(len(numbers) for numbers, _ in some))
        return pooled[0] if self._partition else with_weight(pooled[0])

    @cached_property
    def _partition(self) -> bool:
        """Whether each fold trains on the merged moments of all the others."""
        if self.held is not None:
            return True
        assert self.problem is not None
        return not self.problem.wide and is_partition(list(self.folds), self.problem.x.shape[0])

    def _groups(self) -> Iterator[_Group]:
        """Yield the folds in groups whose matrices together are no larger than a block."""
        size, held = 1, self.held
        if self.problem is not None and self.problem.wide:
            if self.stackable and self.fitter.stacks_rows and self.problem.x.eps >= EPS64:
                n = self.problem.x.shape[0]  # whose rows float64 holds, once they are dense
                size = min(max(self.backend.block_rows(n * self.p, "float64"), 1), KEPT_FOLDS)
        elif self.stackable:
            size = min(
                self.backend.block_rows(self.fitter.matrices * self.p**2, "float64"), KEPT_FOLDS
            )
        numbers = [i for i, fold in enumerate(self.folds if held is None else held) if fold]
        if self.forward:
            tests = forward_tests(len(numbers))
            return (([numbers[at]], self._together(numbers[:at])) for at in tests)
        groups = [numbers[cut] for cut in spans(len(numbers), size)]
        if not self._partition:
            return ((group, None) for group in groups)
        # On a device, the look at each part would be a wait.
        whole = self.whole if held and len(groups) > 2 and self.backend.is_host else None
        parts = ([part for i in group for part in (held or ())[i]] for group in groups)
        if whole is not None and all(map(whole.can_spare, parts)):
            return ((group, whole.without(self._together(group))) for group in groups)
        return _leave_out(None, groups, self._together)

    def _together(self, numbers: list[int]) -> Moments | None:
        """The moments of all the rows that these folds hold out."""
        if self.held is not None:
            return totals([[part for number in numbers for part in self.held[number]]])[0]
        assert self.problem is not None
        rows = np.arange(self.problem.x.shape[0])
        return self.problem.moments([np.concat([rows[self.folds[i].test] for i in numbers])])[0]

    def _apart(self, numbers: list[int]) -> Sequence[Moments]:
        """The moments of each of these folds' held-out rows."""
        if self.held is not None:
            return totals([self.held[number] for number in numbers])
        assert self.problem is not None
        return [
            each for each in self.problem.moments([self.folds[i].test for i in numbers]) if each
        ]

    def _trained_on(self, numbers: list[int]) -> list[Moments | None]:
        """The moments of each fold's training rows, measured afresh. None for a wide table."""
        assert self.problem is not None
        if self.problem.wide:
            return [None] * len(numbers)
        n = self.problem.x.shape[0]
        counts = (self.folds[number].counts(n).astype(int) for number in numbers)
        rows: list[Which] = [np.repeat(np.arange(n), each) for each in counts]
        return self.problem.moments(rows)

    def _solve(self, numbers: list[int], outside: Moments | None) -> list[Errors]:
        if len(numbers) == 1:
            joint = outside if self._partition else self._trained_on(numbers)[0]
            test = None if self.held is None else self._apart(numbers)[0]
            return [self._alone(numbers[0], joint, test)]
        if self.problem is not None and self.problem.wide:
            return self._stacked_rows(numbers, self.problem)
        tests = stack(self._apart(numbers))
        if self._partition:
            joints = unions(tests, 1 - np.eye(len(numbers)))
            return self._stacked(
                numbers, joints if outside is None else joints.merge(outside), tests
            )
        measured = self._trained_on(numbers)
        if None in measured:
            raise _nothing_to_train_on(numbers[measured.index(None)])
        return self._stacked(numbers, stack([each for each in measured if each]), tests)

    def _stacked(self, numbers: list[int], joints: Moments, tests: Moments) -> list[Errors]:
        """Solve several folds at once, and learn in one read which of them need more."""
        xp = self.backend.xp
        try:
            training = Training.of(joints, None, self.p, self.scale)
        except ValueError:  # some fold has too little weight, which `fold_path` mends or reports
            return [
                self._alone(n, joints.member(i), tests.member(i)) for i, n in enumerate(numbers)
            ]
        paths, extent = self.fitter.fit_stack(training, self.problem is not None)
        errors = from_moments(paths, tests)
        clear = errors.doubt <= _RESOLVED * xp.mean(errors.squares, axis=0)
        flags = [extent.accurate == extent.wanted, xp.all(clear, axis=(1, 2))]
        report = xp.stack([extent.resolved, *(xp.astype(f, extent.resolved.dtype) for f in flags)])
        lengths, accurate, clear = self.backend.to_numpy(report).tolist()
        if self.problem is None or (self.flipping is None and all(accurate + clear)):
            return [errors.up_to(min(lengths)).pooled(xp).keeping(self.keep, numbers, paths)]

        def member(i: int) -> Errors:
            if not accurate[i]:
                return self._alone(numbers[i], joints.member(i), tests.member(i))
            path = paths.member(i, lengths[i])
            own = errors.member(i).up_to(lengths[i]) if clear[i] and self.flipping is None else None
            own = own or self._from_rows(numbers[i], path)
            return own if all(accurate) else own.keeping(self.keep, [numbers[i]], path)

        members = list(map(member, range(len(numbers))))
        if not all(accurate):
            return members
        together = Errors.stacked(xp, [each.up_to(min(lengths)) for each in members])
        return [together.pooled(xp).keeping(self.keep, numbers, paths)]

    def _stacked_rows(self, numbers: list[int], problem: Problem) -> list[Errors]:
        """Solve several folds of a small wide table at once, as one table under several weights."""
        xp, counts = self.backend.xp, [self.folds[i].counts(problem.x.shape[0]) for i in numbers]
        weighted = problem.reweighted(np.array(counts)).x
        x, y = (self.backend.put(each) for each in (problem.x.data, problem.y))
        x, y = (xp.broadcast_to(each, (len(numbers), *each.shape)) for each in (x, y))
        try:
            training = Training.of(None, Problem(replace(weighted, data=x), y), self.p, self.scale)
        except ValueError:  # as in `_stacked`
            return [self._alone(number, None, None) for number in numbers]
        paths, extent = self.fitter.fit_stack(training, True)
        lengths, accurate = self.backend.to_numpy(xp.stack([extent.wanted, extent.accurate]))
        if (lengths != accurate).any():
            return [self._alone(number, None, None) for number in numbers]
        length = int(lengths.min())
        members = [self._from_rows(n, paths.member(i, length)) for i, n in enumerate(numbers)]
        return [Errors.stacked(xp, members).pooled(xp).keeping(self.keep, numbers, paths)]

    def _alone(self, number: int, joint: Moments | None, test: Moments | None) -> Errors:
        problem = self.problem
        train = problem and problem.reweighted(self.folds[number].counts(problem.x.shape[0]))
        path = fold_path(number, joint, train, self.p, self.scale, self.fitter)
        if test is not None and self.flipping is None:
            errors = from_moments(path, test)
            if problem is None or self.backend.xp.all(errors.doubt <= _RESOLVED * errors.squares):
                return errors.keeping(self.keep, [number], path)
        return self._from_rows(number, path).keeping(self.keep, [number], path)

    def _from_rows(self, number: int, path: RegressionPath) -> Errors:
        assert self.problem is not None
        return from_rows(path, self.problem, self.folds[number].test, self.flipping, number)


def fold_path(
    number: int,
    joint: Moments | None,
    train: Problem | None,
    p: int,
    scale: bool,
    fitter: PathFitter,
) -> RegressionPath:
    """Fit one fold's path, on its joint moments or its weighted rows or both."""
    weights: Array = None if train is None else train.x.weights
    if joint is not None:
        count = float(joint.count)
    else:
        count = 0.0 if train is None else float(train.x.backend.xp.sum(weights))
    if not count:
        raise _nothing_to_train_on(number)
    if count < 2:  # perhaps too little for a variance, but no slope depends on the weights' total
        more = 2 / count
        joint = joint and replace(joint, count=joint.count * more, scatter=joint.scatter * more)
        train = train and Problem(replace(train.x, weights=weights * more), train.y)
    return fitter.fit(Training.of(joint, train, p, scale))


def with_weight(errors: Errors) -> Errors:
    if not errors.count > 0:
        raise ValueError("No fold holds out a row that has any weight.")
    return errors


def _nothing_to_train_on(number: int) -> ValueError:
    return ValueError(f"Fold {number} has no rows with any weight to train on.")


def _leave_out(
    outside: Moments | None, groups: list[list[int]], total: Callable[[list[int]], Moments | None]
) -> Iterator[_Group]:
    """Yield each group of folds with the merged moments of all the other groups.

    Nothing is subtracted from the total, so this serves where a fold holds most of some column.
    """
    if len(groups) == 1:
        yield groups[0], outside
        return
    halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
    for inside, other in (halves, halves[::-1]):
        numbers = [number for group in other for number in group]
        yield from _leave_out(merge(outside, total(numbers)), inside, total)
