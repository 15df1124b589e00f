"""From ``cv`` and ``groups`` to the rows that each fold trains on and holds out."""

from collections.abc import Iterable, Sequence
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


#: The schemes that have a name, each of this many folds.
SCHEMES, _FOLDS = ("forward", "shuffle"), 10


def scheme_of(cv: Any) -> str | None:
    return cv if isinstance(cv, str) and cv in SCHEMES else None


def fold_count(cv: Any) -> int:
    if scheme_of(cv):
        return _FOLDS
    if not isinstance(cv, Integral) or int(cv) < 2:
        raise ValueError(
            f"cv={cv!r} is not a number of folds, which starts at 2, nor 'forward' or 'shuffle'. "
            "A whole table also takes 'loo', a scikit-learn splitter, or a list of (train, test) "
            "indices."
        )
    return int(cv)


def consecutive_edges(n: int, count: int) -> np.ndarray:
    """Where each of ``count`` consecutive folds starts, and the last ends. Longer ones go first."""
    steps = np.arange(count + 1)
    return steps * (n // count) + np.minimum(steps, n % count)


def forward_tests(count: int) -> range:
    """Which of ``count`` consecutive runs are predicted from the earlier ones.

    The first three tenths only train: a fit of fewer rows says little about a fit of them all.
    """
    if count < 2:
        raise ValueError("cv='forward' needs at least 2 rows or groups.")
    return range(max(3 * count // 10, 1), count)


def forward_edges(n: int) -> np.ndarray:
    """The edges of the runs that `forward_tests` chooses among."""
    return consecutive_edges(n, min(_FOLDS, n))


def group_numbers(groups: Any, kept: np.ndarray) -> np.ndarray:
    """Number the groups of the ``kept`` rows from 0, in the order of their first rows."""
    _, first, labels = np.unique(_on_host(groups)[kept], return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[labels]


def shuffled_ids(start: int, n: int, seed: int) -> np.ndarray:
    """Deal the n rows from ``start`` on to folds: each ten in turn, in an order of their own.

    That balances the folds, and gives a row the same one however a stream is batched.
    """
    skipped = start % _FOLDS
    generator = np.random.Generator(np.random.PCG64(seed).advance(start - skipped))
    orders = generator.random(((skipped + n - 1) // _FOLDS + 1, _FOLDS)).argsort(axis=1)
    return orders.ravel()[skipped : skipped + n]


def _by_scheme(scheme: str, units: np.ndarray, seed: int) -> list[Fold]:
    """``units`` numbers each row's group, or the row itself, in the order of their first rows."""
    count = int(units.max()) + 1
    if scheme == "shuffle":
        ids = shuffled_ids(0, count, seed)[units]
        return [Fold(np.flatnonzero(ids == each)) for each in np.unique(ids)]
    edges = forward_edges(count)
    ids = (np.searchsorted(edges, np.arange(count), side="right") - 1)[units]
    tests = forward_tests(len(edges) - 1)
    return [Fold(np.flatnonzero(ids == each), np.flatnonzero(ids < each)) for each in tests]


def read_folds(cv: Any, kept: np.ndarray, y: Any, groups: Any, seed: int = 0) -> list[Fold]:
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
    if scheme := scheme_of(cv):
        numbers = np.arange(n) if groups is None else group_numbers(groups, kept)
        return _by_scheme(scheme, numbers, seed)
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


def looks_forward(folds: Sequence[Fold]) -> bool:
    """Whether every fold trains only on rows that come before those it holds out."""
    return all(
        fold.train is not None and fold.train.max(initial=-1) < np.min(fold.test)  # type: ignore[arg-type]
        for fold in folds
    )


def jackknife_share(folds: Sequence[Fold], n: int) -> float:
    """The variance of a fit of all n rows, over the expected sum of its folds' squared gaps.

    Two fits vary together as far as they share rows. For F folds that partition the rows, this is
    Tukey's (F - 1) / F. It is NaN if the folds all train on the same rows.
    """
    if is_partition(list(folds), n):
        return 1 - 1 / len(folds)
    own, together = 0.0, np.zeros(n)
    for counts in (fold.counts(n) for fold in folds):
        shares = counts / counts.sum()
        own, together = own + shares @ shares, together + shares
    expected = n * (own - together @ together / len(folds))
    return float(1 / expected) if expected > 1e-9 else np.nan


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
