"""The moments by fold of rows that are not in one table."""

from dataclasses import dataclass, replace
from math import isnan
from typing import Any

import numpy as np

from ..._data.batched import is_batched
from ..._data.reading import read_array
from ..._data.sample import empty_reference, extended
from ..._data.table import Table, check_like
from ..._sources.chunked import is_dask
from ..._sources.intake import Intake
from .blocks import Block, cut_batch, most_blocks
from .fold_moments import FoldMoments
from .folds import consecutive_edges, rows_by_id, shuffled_ids
from .inputs import read_problem
from .memory import check_fold_memory
from .plan import Plan


@dataclass(frozen=True, eq=False)
class ToFoldMoments:
    """The `Reduction` of rows and their targets to their joint moments by fold."""

    plan: Plan
    n_folds: int  # 1 where nothing is cross-validated
    missing: str
    edges: np.ndarray | None = None  # where each fold starts, if the number of rows is known

    def read(self, intake: Intake, x: Any, y: Any, sample_weight: Any) -> FoldMoments:
        """Reduce a source. One of known length gets the folds that it would in memory."""
        if is_batched(x) and y is not None and intake.process_group is None:
            y = read_array(y, "y").data
            n = y.shape[0] if y.ndim else 0  # which is checked against the rows as they come
        elif is_batched(x) or not is_dask(x):
            return intake.reduce(self, x, sample_weight, y)
        elif y is None or x.ndim != 2 or isnan(n := x.shape[0]):
            raise ValueError(
                "A regression needs y, and a Dask array of a known shape (n, p): call "
                "compute_chunk_sizes()."
            )
        if self.plan.scheme == "shuffle":
            return intake.reduce(self, x, sample_weight, y)
        edges = consecutive_edges(n, self.n_folds)
        total = intake.reduce(replace(self, edges=edges), x, sample_weight, y)
        in_order = self.n_folds > 1 and intake.process_group is None
        return total.in_order(np.diff(edges).tolist()) if in_order else total

    def add(self, fold_moments: FoldMoments | None, table: Table, *labels: Any) -> FoldMoments:
        """Add a batch, whose ``labels`` are its targets and perhaps its rows' folds."""
        if len(labels) not in (1, 2):
            raise ValueError("Each batch must be (x, y) or (x, y, fold_ids).")
        y, ids = (*labels, None)[:2]
        if self.edges is not None:
            rows = table.first_row + np.arange(table.shape[0])
            ids = np.searchsorted(self.edges, rows, side="right") - 1
        if fold_moments is not None:
            fold_moments.check_extendable(f"{self.plan.name}.partial_fit")
            check_like(
                table, fold_moments.output, (fold_moments.p,), f"{self.plan.name}.partial_fit"
            )
        self.plan.check_streamable(table.shape[-1])
        backend, n_folds = table.backend, self.n_folds
        with backend.guard():
            given = read_problem(table, y, self.missing, whole=False)
            problem, held = given.problem, 0 if fold_moments is None else len(fold_moments.parts)
            n, p = problem.x.shape
            batch = FoldMoments(
                backend,
                table.output,
                p,
                given.y_is_1d,
                given.y_dtype,
                n,
                [None] * n_folds,
                y_names=given.y_names,
            )
            if ids is None and self.plan.scheme == "shuffle":
                start = fold_moments.seen if fold_moments else table.first_row
                ids = np.zeros(len(given.kept), int)
                ids[given.kept] = shuffled_ids(start, n, self.plan.seed)
            # The tally so far stays whole until the batch is accepted, so both must fit at once.
            if ids is not None and n_folds > 1:
                parts = rows_by_id(ids, given.kept, n_folds)
                check_fold_memory(backend, problem.width, n_folds, 3 * n_folds, held)
                batch = replace(batch, assigned=problem.moments(parts))
            else:
                most = most_blocks(n_folds, problem.width)
                cuts = cut_batch(() if fold_moments is None else fold_moments.blocks, n, most)
                peak = max(most + most // 2, held + len(cuts))
                check_fold_memory(backend, problem.width, n_folds, peak, held)
                pairs = zip(cuts, problem.moments(cuts), strict=True)
                blocks = [Block(cut.stop - cut.start, each) for cut, each in pairs if each]
                batch = replace(batch, blocks=blocks)
            if fold_moments is not None:
                batch = fold_moments.join(batch, f"{self.plan.name}.partial_fit")
            before = (
                fold_moments.reference
                if fold_moments
                else empty_reference(table.shape, is_whole=False)
            )
            given_rows = replace(problem.x, output=table.output)
            return replace(batch, reference=extended(before, given_rows, problem.y))

    def join(self, first: FoldMoments, second: FoldMoments) -> FoldMoments:
        return first.join(second, f"{self.plan.name}.fit")

    def pool(self, state: FoldMoments | None, group: Any) -> FoldMoments:
        from .ranks import pooled

        return pooled(state, group)
