"""From ``cv`` and ``groups`` to the rows that each fold trains on and holds out."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from pcr_kernels import backend_for

from .problem import Which


@dataclass(frozen=True, eq=False)
class Fold:
    test: Which
    train: np.ndarray | None = None  # None for all the other rows

    def counts(self, n: int) -> np.ndarray:
        """How many times each row is trained on."""
        if self.train is not None:
            return np.bincount(self.train, minlength=n)
        counts = np.ones(n)
        counts[self.test] = 0
        return counts


def fold_count(cv: Any) -> int:
    if not isinstance(cv, Integral) or int(cv) < 2:
        raise ValueError(
            f"cv={cv!r} is not a number of folds, which starts at 2. A whole table also takes "
            "'loo', a scikit-learn splitter, or a list of (train, test) indices."
        )
    return int(cv)


def consecutive_edges(n: int, count: int) -> np.ndarray:
    """Where each of ``count`` consecutive folds starts, and the last ends. Longer ones go first."""
    steps = np.arange(count + 1)
    return steps * (n // count) + np.minimum(steps, n % count)


def read_folds(cv: Any, kept: np.ndarray, y: Any, groups: Any) -> list[Fold]:
    """Return folds of the ``kept`` rows. Splitters and indices speak of all the input's rows."""
    if groups is not None:
        groups = _on_host(groups)
        if groups.shape != kept.shape:
            raise ValueError(f"groups has shape {groups.shape}, but X has {len(kept)} rows.")
    if not isinstance(cv, str):
        if hasattr(cv, "split"):
            return _given(cv.split(np.empty((len(kept), 0)), _on_host(y), groups), kept, groups)
        if isinstance(cv, Iterable):
            return _given(cv, kept, groups)
    n = int(kept.sum())
    if groups is None:
        edges = consecutive_edges(n, n if cv == "loo" else min(fold_count(cv), n))
        return [Fold(slice(*edge)) for edge in pairwise(edges.tolist())]
    labels, groups = np.unique(groups[kept], return_inverse=True)
    units = len(labels)
    count = units if cv == "loo" else fold_count(cv)
    if not 2 <= count <= units:
        raise ValueError(
            f"cv={cv!r} needs at least {max(count, 2)} groups, but there are {units}. "
            "Use fewer folds, or cv='loo' to leave one group out."
        )
    from sklearn.model_selection import GroupKFold

    return _given(GroupKFold(count).split(groups, groups=groups), np.ones(n, bool), None)


def _given(pairs: Iterable[Any], kept: np.ndarray, groups: np.ndarray | None) -> list[Fold]:
    folds: list[Fold] = []
    n, rows, places = len(kept), np.arange(len(kept)), np.cumsum(kept) - 1
    for pair in pairs:
        try:
            train, test = (rows[_on_host(side)] if len(side) else rows[:0] for side in pair)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"Fold {len(folds)} of cv is not a (train, test) pair of indices into {n} rows."
            ) from error
        if groups is not None and np.isin(groups[test], groups[train]).any():
            raise ValueError(
                f"Fold {len(folds)} of cv has a group on both sides, which flatters the error. "
                "Use an integer cv, or a splitter that keeps groups whole, such as GroupKFold."
            )
        others = (np.bincount(np.concat([train, test]), minlength=n) == 1).all()
        train, test = places[train[kept[train]]], places[test[kept[test]]]
        if len(test):
            folds.append(Fold(test, None if others else train))
    if not folds:
        raise ValueError("cv gave no folds. A generator can be read only once: pass a list.")
    return folds


def is_partition(folds: list[Fold], n: int) -> bool:
    """Whether every row is held out once, and each fold trains on all the others."""
    held = np.zeros(n, int)
    for fold in folds:
        held[fold.test] += 1
    return all(fold.train is None for fold in folds) and bool((held == 1).all())


def consecutive_lengths(folds: list[Fold], n: int) -> list[int] | None:
    """Return the lengths of folds that hold out all n rows in order, and None for any others."""
    lengths, start = [], 0
    for test in (fold.test for fold in folds):
        if isinstance(test, slice):
            first, length = test.start, test.stop - test.start
        else:
            first, length = test[0] if (np.diff(test) == 1).all() else None, len(test)
        if first != start:
            return None
        lengths.append(length)
        start += length
    return lengths if start == n else None


def rows_by_id(ids: Any, kept: np.ndarray, count: int) -> list[Which]:
    """Return the ``kept`` rows of a batch that have each of ``count`` fold ids."""
    ids, n = _on_host(ids), len(kept)
    if ids.shape != (n,) or ids.dtype.kind not in "iu" or ((ids < 0) | (ids >= count)).any():
        raise ValueError(
            f"Fold ids must be {n} integers, one a row, from 0 to cv - 1 = {count - 1}."
        )
    return [np.flatnonzero(ids[kept] == index) for index in range(count)]


def _on_host(values: Any) -> np.ndarray:
    if hasattr(values, "__dlpack__"):
        return backend_for(values).to_numpy(values)
    return np.asarray(values)
