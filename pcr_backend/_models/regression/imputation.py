"""Cross-validation of a table with gaps, where the fill too is refitted inside every fold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from pcr_kernels import Stage

from ..._data.table import Table
from ..._sources.missing import for_fit
from .errors import Errors, Flips, Keeper, from_rows
from .folds import Fold
from .inputs import widened
from .path import PathFitter
from .problem import Problem
from .validation import fold_path, with_weight


def imputed_errors(
    unfilled: Problem,
    folds: Sequence[Fold],
    scale: bool,
    fitter: PathFitter,
    flipping: Flips | None,
    keep: Keeper | None,
) -> Errors:
    """Treat each fold as `PCR.fit` of its training rows, and `predict` of the others, would."""
    backend, (n, p), weights = unfilled.x.backend, unfilled.x.shape, unfilled.x.weights
    has_weight = np.ones(n, bool) if weights is None else backend.to_numpy(weights > 0)

    def errors(number: int, fold: Fold) -> Errors:
        rows = np.repeat(np.arange(n), fold.counts(n).astype(int) * has_weight)
        train, test = unfilled.rows(rows), unfilled.rows(fold.test)
        train_x, test_x = _filled(train.x, test.x)
        train = Problem(widened(train_x), train.y).reweighted(np.ones(len(rows)))
        joint = None if train.wide else train.moments([slice(len(rows))])[0]
        path = fold_path(number, joint, train, p, scale, fitter)
        test = Problem(widened(test_x), test.y)
        found = from_rows(path, test, slice(None), flipping, number)
        return found.keeping(keep, [number], path, test.x)

    with Stage("Cross-validating", len(folds), "fold") as stage:
        return with_weight(reduce(add, (errors(*each) for each in enumerate(stage.each(folds)))))


def _filled(train: Table, test: Table) -> tuple[Table, Table]:
    """Fill both tables from a model of the first alone, whose rank is also chosen there."""
    backend, xp, dtype = train.backend, train.backend.xp, train.output.dtype
    # A column with under two training values cannot vary there, so it predicts nothing.
    known = xp.count_nonzero(~xp.isnan(backend.put(train.data, dtype)), axis=0)
    train, test = (
        replace(table, data=xp.where(known < 2, 0.0, backend.put(table.data, dtype)))
        for table in (train, test)
    )
    if train.shape[0] < 2:
        return train, test
    train, imputer = for_fit(train, "impute", None)
    assert imputer is not None
    return train, imputer.fill(test)
