"""What a PCA is fitted to: one whole table, or else the moments of all the rows."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from .._data.moments import Moments, join
from .._data.sample import RowSample, empty_reference, extended, joined
from .._data.table import Table
from .imputation.model import Imputer
from .intake import Intake
from .missing import for_fit
from .running import RunningMoments


@dataclass(frozen=True)
class ToMoments:
    """The `Reduction` of rows to their moments. ``caller`` is named in errors.

    With an empty ``sample``, they also hold a sample of the rows for a rule, and with
    ``keeps_reference`` one for a model's limits. That one never leaves its rank.
    """

    missing: str
    caller: str
    sample: RowSample | None = None
    keeps_reference: bool = False

    def add(self, state: RunningMoments | None, batch: Table, *labels: Any) -> RunningMoments:
        complete, _ = for_fit(batch, self.missing, None)
        before = self.sample if state is None else state.sample
        if state is None and self.keeps_reference:
            state = RunningMoments(reference=empty_reference(batch.shape, is_whole=False))
        after = (state or RunningMoments()).plus(complete, self.caller)
        if before is not None and batch.weights is None:
            with batch.backend.guard():
                after.sample = before.plus(complete)
        return after

    def join(self, first: RunningMoments, second: RunningMoments) -> RunningMoments:
        moments = join(first.moments, second.moments, self.caller)
        return RunningMoments(
            replace(moments, sample=joined(first.sample, second.sample)),
            joined(first.reference, second.reference),
        )

    def pool(self, state: RunningMoments | None, group: Any) -> RunningMoments:
        from .distributed import from_all, pool

        moments = pool(None if state is None else state.moments, group)
        if self.sample is not None:
            samples = from_all(self.sample if state is None else state.sample, group)
            if all(samples):
                moments = replace(moments, sample=reduce(RowSample.join, samples))
        return RunningMoments(moments)


def open_source(
    intake: Intake,
    reduction: ToMoments,
    x: Any,
    sample_weight: Any,
    *,
    center: bool,
    rank: int | None = None,
) -> tuple[Table | Moments, Imputer | None, RowSample | None]:
    """Return the source with no gaps, the model of this ``rank`` that filled them, and a sample."""
    if intake.is_whole(x):
        table, imputer = for_fit(intake.table(x, sample_weight), intake.missing, rank)
        reference = empty_reference(table.shape) if reduction.keeps_reference else None
        with table.backend.guard():
            reference = extended(reference, table)
        return table if center else replace(table, center=False), imputer, reference
    state = intake.reduce(reduction, x, sample_weight)
    with state.backend.guard():
        return state.moments.about(center), None, state.reference
