"""The one way in for rows, whatever is fitted: a table, a stream, Dask or a process group."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import isnan
from typing import Any, Protocol, TypeVar

from .._data.flags import check_flags
from .._data.reading import is_stream, read_table
from .._data.table import Table
from .chunked import fold_blocks, is_dask
from .missing import check_missing

State = TypeVar("State")

EMPTY = "The stream gave no batches. A generator can be read only once."


class Reduction(Protocol[State]):
    """How batches of rows become one mergeable state. No method changes its arguments."""

    def add(self, state: State | None, batch: Table, *labels: Any) -> State:
        """Add a batch, with whatever came beside it, such as its targets."""

    def join(self, first: State, second: State) -> State:
        """Merge the states of two consecutive stretches of rows."""

    def pool(self, state: State | None, group: Any) -> State:
        """Merge the states of a process group's ranks, of which some may have had no rows."""


@dataclass(frozen=True)
class Intake:
    """The options that say how rows are read, checked once."""

    missing: str = "error"
    device: Any = None
    progress: bool = False
    process_group: Any = None

    def __post_init__(self) -> None:
        check_missing(self.missing)
        check_flags(progress=self.progress)

    def is_whole(self, x: Any) -> bool:
        """Whether ``x`` is one table, which can be read again. Any other source is reduced."""
        return self.process_group is None and not (is_stream(x) or is_dask(x))

    def table(self, x: Any, sample_weight: Any = None) -> Table:
        return read_table(x, sample_weight, device=self.device)

    def batch(self, x: Any, sample_weight: Any = None, first_row: int = 0) -> Table:
        """Read rows that are only part of the data. ``first_row`` is their place, for messages."""
        if self.missing == "impute":
            raise ValueError(
                "missing='impute' needs the whole table. A stream takes missing='drop'."
            )
        table = self.table(x, sample_weight)
        return replace(table, first_row=first_row) if first_row else table

    def reduce(
        self, reduction: Reduction[State], x: Any, sample_weight: Any = None, *labels: Any
    ) -> State:
        """Read every row of ``x`` once. Each of ``labels`` has one entry for each row.

        With a process group, ``x`` is this rank's shard, and the state is that of them all.
        """
        read = partial(self._own_rows, reduction, x, sample_weight, labels)
        if self.process_group is not None:
            from .distributed import together

            return reduction.pool(together(self.process_group, read), self.process_group)
        if (state := read()) is None:
            raise ValueError(EMPTY)
        return state

    def _own_rows(
        self, reduction: Reduction[State], x: Any, sample_weight: Any, labels: tuple[Any, ...]
    ) -> State | None:
        if is_dask(x):
            leaf = partial(replace(self, process_group=None)._block, reduction)
            return fold_blocks(leaf, reduction.join, x, sample_weight, *labels)
        if not is_stream(x):
            return reduction.add(None, self.batch(x, sample_weight), *labels)
        if sample_weight is not None:
            raise ValueError(
                "To weight a stream, call partial_fit with each batch and its weights."
            )
        if any(label is not None for label in labels):
            raise ValueError("A stream's batches carry their own targets, as (x, y).")
        state, seen = None, 0
        for rows, *own_labels in batches(x, self.progress):
            batch = self.batch(rows, None, seen)
            state, seen = reduction.add(state, batch, *own_labels), seen + batch.shape[-2]
        return state

    def _block(
        self, reduction: Reduction[State], start: float, x: Any, weights: Any, *labels: Any
    ) -> State:
        """Reduce one block of a Dask array. ``start`` is NaN where the chunk sizes are unknown."""
        if not isnan(start):
            return reduction.add(None, self.batch(x, weights, int(start)), *labels)
        try:
            return reduction.add(None, self.batch(x, weights), *labels)
        except ValueError as error:
            raise ValueError(f"In one block: {error}") from None


def batches(stream: Iterable[Any], progress: bool) -> Iterator[tuple[Any, ...]]:
    """Yield each batch as ``(x, ...)``, whether it came bare or with its labels."""
    if progress:
        from tqdm.auto import tqdm

        stream = tqdm(stream, unit="batch")
    for batch in stream:
        if isinstance(batch, dict):
            raise TypeError(
                f"A batch is a dict with the keys {list(batch)}. Pick the features out of it: "
                "(batch[key] for batch in loader)."
            )
        packed = isinstance(batch, list | tuple) and is_stream(tuple(batch[:1]))
        yield tuple(batch) if packed else (batch,)
