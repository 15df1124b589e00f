"""Cross-validation, with the centring, the scaling and the PCA refitted inside every fold."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from operator import add

import numpy as np

from pcr_kernels import Backend

from ..moments import Moments
from ..solvers import enough
from .errors import Errors, from_moments, from_rows
from .folds import Fold, is_partition
from .path import Path, Training
from .problem import Problem, merge

#: Up to this many folds keep their moments. More, as in leave-one-out, are measured as needed.
KEPT_FOLDS = 32


@dataclass(frozen=True, eq=False)
class Validation:
    """One cross-validation: of rows and their folds, or of a stream's moments by fold."""

    backend: Backend
    p: int
    scale: bool
    most: int | None
    held: Sequence[Moments | None] | None  # each fold's held-out rows, if the folds partition them
    problem: Problem | None = None
    folds: Sequence[Fold] = ()
    seed: int | None = None  # set to draw the randomization test's flips

    def errors(self) -> Errors:
        def work(share: Iterable[tuple[int, Moments | None]]) -> list[Errors | None]:
            return [self._fold(*each) for each in share]

        found, trainings = [], self._trainings()
        # Small eigensolves run side by side; large ones take all cores, and much memory, each.
        while group := list(islice(trainings, KEPT_FOLDS if self.p <= 256 else 1)):
            shares = self.backend.share(work, group, side=self.p)
            found += [errors for share in shares for errors in share if errors is not None]
            found[:] = [reduce(add, found)] if found else []
        if not found or not found[0].count > 0:
            raise ValueError("No fold holds out a row that has any weight.")
        return found[0]

    def _trainings(self) -> Iterator[tuple[int, Moments | None]]:
        """Yield each fold's number, with the joint moments of its training rows if it is tall."""
        held, problem, folds = self.held, self.problem, self.folds
        if held is not None:
            return _leave_out(
                None, range(len(held)), lambda some: reduce(merge, [held[i] for i in some])
            )
        assert problem is not None
        n = problem.x.shape[0]
        if problem.wide:
            return ((index, None) for index in range(len(folds)))
        rows = np.arange(n)
        if is_partition(list(folds), n):
            return _leave_out(
                None,
                range(len(folds)),
                lambda some: problem.moments(np.concat([rows[folds[i].test] for i in some])),
            )
        return enumerate(problem.moments(np.repeat(rows, f.counts(n).astype(int))) for f in folds)

    def _fold(self, index: int, joint: Moments | None) -> Errors | None:
        problem, test = self.problem, None if self.held is None else self.held[index]
        if self.held is not None and test is None:
            return None
        train = problem and problem.reweighted(self.folds[index].counts(problem.x.shape[0]))
        path = self._path(index, joint, train)
        if test is not None and self.seed is None:
            errors = from_moments(path, test)
            if problem is None or self.backend.xp.all(errors.doubt <= 1e-9 * errors.squares):
                return errors
        assert problem is not None
        signs = None if self.seed is None else np.random.default_rng([self.seed, index])
        return from_rows(path, problem, self.folds[index].test, signs)

    def _path(self, index: int, joint: Moments | None, train: Problem | None) -> Path:
        xp, weights = self.backend.xp, None if train is None else train.x.weights
        if joint is not None:
            rows, count = int(joint.rows), float(joint.count)
        else:
            rows = 0 if weights is None else int(xp.count_nonzero(weights))
            count = rows and float(xp.sum(weights))
        if not rows:
            raise ValueError(f"Fold {index} has no rows with any weight to train on.")
        if count < 2:  # too little for a variance, but no slope depends on the weights' total
            more = 2 / count
            joint = joint and replace(joint, count=joint.count * more, scatter=joint.scatter * more)
            if train is not None and weights is not None:
                train = Problem(replace(train.x, weights=weights * more), train.y)
        training = Training.of(joint, train, self.p, self.scale)
        return training.path(next(enough(training.routes(self.most), self.most)), self.most)


def _leave_out(
    outside: Moments | None, folds: range, total: Callable[[range], Moments | None]
) -> Iterator[tuple[int, Moments | None]]:
    """Yield each fold with the merged moments of all the others.

    Nothing is subtracted from a grand total: an outlier in the fold would leave only rounding.
    """
    if len(folds) == 1:
        yield folds[0], outside
        return
    first, second = folds[: len(folds) // 2], folds[len(folds) // 2 :]
    yield from _leave_out(merge(outside, total(second)), first, total)
    yield from _leave_out(merge(outside, total(first)), second, total)
