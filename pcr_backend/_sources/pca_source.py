"""What a PCA is fitted to: one whole table, or else the moments of all the rows."""

from dataclasses import dataclass
from typing import Any

from .._data.moments import Moments, join
from .._data.table import Table
from .imputation.model import Imputer
from .intake import Intake
from .missing import for_fit
from .running import RunningMoments


@dataclass(frozen=True)
class ToMoments:
    """The `Reduction` of rows to their moments. ``caller`` is named in errors."""

    missing: str
    caller: str

    def add(self, state: RunningMoments | None, batch: Table, *labels: Any) -> RunningMoments:
        complete, _ = for_fit(batch, self.missing, None)
        return (state or RunningMoments()).plus(complete, self.caller)

    def join(self, first: RunningMoments, second: RunningMoments) -> RunningMoments:
        return RunningMoments(join(first.moments, second.moments, self.caller))

    def pool(self, state: RunningMoments | None, group: Any) -> RunningMoments:
        from .distributed import pool

        return RunningMoments(pool(None if state is None else state.moments, group))


def open_source(
    intake: Intake, x: Any, sample_weight: Any, rank: int | None, caller: str
) -> tuple[Table | Moments, Imputer | None]:
    """Return the source with no missing values, and the model of this ``rank`` that filled them."""
    if intake.is_whole(x):
        return for_fit(intake.table(x, sample_weight), intake.missing, rank)
    return intake.reduce(ToMoments(intake.missing, caller), x, sample_weight).moments, None
