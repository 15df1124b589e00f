"""Tallies of rows that are not in one table: streams, Dask arrays and process groups."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from math import isnan
from typing import Any

import numpy as np

from ..chunked import fold_blocks
from ..streams import EMPTY, batches, check_streamable
from ..table import check_like, read_table
from .folds import consecutive_edges, stream_folds
from .problem import read_problem
from .tally import Tally


@dataclass(frozen=True)
class Reader:
    """How batches become tallies."""

    folds: int  # 1 where nothing is cross-validated
    missing: str
    device: Any

    def extend(
        self, tally: Tally | None, x: Any, y: Any, ids: Any = None, weights: Any = None
    ) -> Tally:
        """Return ``tally`` with a batch added. ``ids`` are its rows' folds."""
        check_streamable(self.missing)
        table = read_table(x, weights, device=self.device)
        if tally is not None:
            check_like(table, tally.home, (tally.p,), "PCR.partial_fit")
        with table.backend.guard():
            given = read_problem(table, y, self.missing)
            seen = 0 if tally is None else tally.seen
            folds = stream_folds(ids if self.folds > 1 else None, given.kept, seen, self.folds)
            held = [given.problem.moments(rows) for rows in folds]
        n, p = given.problem.x.shape
        batch = Tally(table.backend, table.home, p, given.flat, n, held)
        return batch if tally is None else tally.join(batch, "PCR.partial_fit")

    def stream(self, stream: Iterable[Any], progress: bool) -> Tally | None:
        tally = None
        for batch in batches(stream, progress):
            if len(batch) not in (2, 3):
                raise ValueError("Each batch must be (x, y) or (x, y, fold_ids).")
            tally = self.extend(tally, *batch)
        return tally

    def chunks(self, x: Any, y: Any, weights: Any) -> Tally:
        """Tally a Dask array on the consecutive folds that the same table in memory would get."""
        if y is None or x.ndim != 2 or isnan(x.shape[0]):
            raise ValueError(
                "PCR needs y, and a Dask array of a known shape (n, p): call compute_chunk_sizes()."
            )
        y = y if hasattr(y, "ndim") else np.asarray(y)
        targets = [y] if y.ndim == 1 else [y[:, index] for index in range(y.shape[1])]
        edges = consecutive_edges(x.shape[0], self.folds)
        leaf = partial(self._chunk, edges, None if y.ndim == 1 else len(targets))
        others = targets if weights is None else [*targets, weights]
        return fold_blocks(leaf, partial(Tally.join, caller="PCR.fit"), x, *others)

    def _chunk(
        self, edges: np.ndarray, targets: int | None, start: int, x: Any, *rest: Any
    ) -> Tally:
        y = rest[0] if targets is None else np.stack(rest[:targets], axis=1)
        ids = np.searchsorted(edges, start + np.arange(x.shape[0]), side="right") - 1
        return self.extend(None, x, y, ids, *rest[targets or 1 :])


def pooled(read: Callable[[], Tally | None], group: Any) -> Tally:
    """Merge the tallies that the ranks of a process group read, fold by fold."""
    from ..distributed import from_all, pool, together

    own = together(group, read)
    outline = own and (own.p, own.flat, own.seen, [each is not None for each in own.held or []])
    outlines = [each for each in from_all(outline, group) if each and each[2]]
    if not outlines:
        raise ValueError(EMPTY)
    if len({(p, len(filled)) for p, _, _, filled in outlines}) > 1:
        raise ValueError("All ranks need the same number of features, and the same cv.")
    p, flat, _, filled = outlines[0]
    held = [
        pool(own.held[index] if own and own.held else None, group)
        if any(each[3][index] for each in outlines)
        else None
        for index in range(len(filled))
    ]
    some = next(each for each in held if each is not None)
    seen = sum(each[2] for each in outlines)
    if own is None:
        return Tally(some.backend, some.home, p, flat, seen, held)
    placed = [
        each and each.on(own.backend, replace(own.home, dtype=some.home.dtype)) for each in held
    ]
    return replace(own, seen=seen, held=placed)
