"""Tallies of rows that are not in one table: streams and Dask arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from math import isnan
from typing import Any

import numpy as np

from ..chunked import fold_blocks
from ..streams import batches, check_streamable
from ..table import check_like, read_table
from .blocks import Block, cut_batch, most_blocks
from .folds import consecutive_edges, rows_by_id
from .inputs import read_problem
from .memory import check_fold_memory
from .plan import Plan
from .tally import Tally


@dataclass(frozen=True)
class Reader:
    """How batches become tallies."""

    plan: Plan
    n_folds: int  # 1 where nothing is cross-validated
    missing: str
    device: Any

    def extend(
        self,
        tally: Tally | None,
        x: Any,
        y: Any,
        ids: Any = None,
        weights: Any = None,
        *,
        first_row: int = 0,
    ) -> Tally:
        """Return ``tally`` with a batch added.

        ``ids`` are its rows' folds, and ``first_row`` is its place in the stream, for messages.
        """
        check_streamable(self.missing)
        table = replace(read_table(x, weights, device=self.device), first_row=first_row)
        if tally is not None:
            tally.check_extendable("PCR.partial_fit")
            check_like(table, tally.home, (tally.p,), "PCR.partial_fit")
        self.plan.check_streamable(table.shape[-1])
        backend, n_folds = table.backend, self.n_folds
        with backend.guard():
            given = read_problem(table, y, self.missing, whole=False)
            problem, held = given.problem, 0 if tally is None else len(tally.parts)
            n, p = problem.x.shape
            batch = Tally(backend, table.home, p, given.flat, given.y_dtype, n, [None] * n_folds)
            # The tally so far stays whole until the batch is accepted, so both must fit at once.
            if ids is not None and n_folds > 1:
                rows = rows_by_id(ids, given.kept, n_folds)
                check_fold_memory(backend, problem.width, n_folds, 3 * n_folds, held)
                batch = replace(batch, assigned=problem.moments(rows))
            else:
                most = most_blocks(n_folds, problem.width)
                cuts = cut_batch(() if tally is None else tally.blocks, n, most)
                peak = max(most + most // 2, held + len(cuts))
                check_fold_memory(backend, problem.width, n_folds, peak, held)
                pairs = zip(cuts, problem.moments(cuts), strict=True)
                blocks = [Block(cut.stop - cut.start, each) for cut, each in pairs if each]
                batch = replace(batch, blocks=blocks)
        return batch if tally is None else tally.join(batch, "PCR.partial_fit")

    def stream(self, stream: Iterable[Any], progress: bool) -> Tally | None:
        tally, first_row = None, 0
        for batch in batches(stream, progress):
            if len(batch) not in (2, 3):
                raise ValueError("Each batch must be (x, y) or (x, y, fold_ids).")
            table = read_table(batch[0])
            tally = self.extend(tally, table, *batch[1:], first_row=first_row)
            first_row += table.shape[0]
        return tally

    def chunks(self, x: Any, y: Any, weights: Any) -> Tally:
        """Tally a Dask array on the consecutive folds that the same table in memory would get."""
        if y is None or x.ndim != 2 or isnan(x.shape[0]):
            raise ValueError(
                "PCR needs y, and a Dask array of a known shape (n, p): call compute_chunk_sizes()."
            )
        y = y if hasattr(y, "ndim") else np.asarray(y)
        targets = [y] if y.ndim == 1 else [y[:, index] for index in range(y.shape[1])]
        edges = consecutive_edges(x.shape[0], self.n_folds)
        leaf = partial(self._chunk, edges, None if y.ndim == 1 else len(targets))
        others = targets if weights is None else [*targets, weights]
        tally = fold_blocks(leaf, partial(Tally.join, caller="PCR.fit"), x, *others)
        return tally.in_order(np.diff(edges).tolist()) if self.n_folds > 1 else tally

    def _chunk(
        self, edges: np.ndarray, targets: int | None, start: int, x: Any, *rest: Any
    ) -> Tally:
        y = rest[0] if targets is None else np.stack(rest[:targets], axis=1)
        ids = np.searchsorted(edges, start + np.arange(x.shape[0]), side="right") - 1
        return self.extend(None, x, y, ids, *rest[targets or 1 :], first_row=start)
