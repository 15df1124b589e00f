"""The one way in for rows, whatever is fitted: a table, a stream, Dask or a process group."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import isnan
from typing import Any, NoReturn, Protocol, TypeVar

import numpy as np

from pcr_kernels import shown

from .._data.batched import frames_of, is_batched
from .._data.flags import check_flags
from .._data.lazy import LazyArray
from .._data.reading import is_stream, read_array, read_table
from .._data.table import Table
from .chunked import EMPTY, fold_blocks, is_dask, is_reduced_by_dask
from .missing import check_missing

State = TypeVar("State")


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
        in_parts = is_stream(x) or is_batched(x) or is_reduced_by_dask(x)
        return self.process_group is None and not in_parts

    def table(self, x: Any, sample_weight: Any = None, first_row: int = 0) -> Table:
        """Read one table. An array on disk stays there, unless its gaps are to be filled."""
        table = read_table(x, sample_weight, device=self.device, first_row=first_row)
        if not isinstance(table.data, LazyArray):
            return table
        if self.progress:
            from tqdm.auto import tqdm

            table.data.reader.on_read = tqdm(unit="B", unit_scale=True).update
        return replace(table, data=np.asarray(table.data)) if self.missing == "impute" else table

    def batch(self, x: Any, sample_weight: Any = None, first_row: int = 0) -> Table:
        """Read rows that are only part of the data. ``first_row`` is their place, for messages."""
        if self.missing == "impute":
            raise ValueError(
                "missing='impute' needs the whole table. A stream takes missing='drop'."
            )
        return replace(self, progress=False).table(x, sample_weight, first_row)

    def extend(
        self,
        reduction: Reduction[State],
        state: State | None,
        x: Any,
        sample_weight: Any = None,
        *labels: Any,
    ) -> State:
        """Add one table to ``state``, wherever its rows are. This is ``partial_fit``."""
        if not (is_dask(x) or is_batched(x)):
            return reduction.add(state, self.batch(x, sample_weight), *labels)
        added = self.reduce(reduction, x, sample_weight, *labels)
        return added if state is None else reduction.join(state, added)

    def reduce(
        self, reduction: Reduction[State], x: Any, sample_weight: Any = None, *labels: Any
    ) -> State:
        """Read every row of ``x`` once. Each of ``labels`` has one entry for each row.

        With a process group, ``x`` is this rank's shard, and the state is that of them all.
        """

        def read() -> State | None:
            with shown(False):  # the batches have a bar of their own
                return self._own_rows(reduction, x, sample_weight, labels)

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
        if is_batched(x):
            frames = _with_progress(frames_of(x), self.progress)
            return self._in_turn(reduction, _with_values(frames, sample_weight, *labels))
        if not is_stream(x):
            return reduction.add(None, self.batch(x, sample_weight), *labels)
        if sample_weight is not None:
            raise ValueError(
                "To weight a stream, call partial_fit with each batch and its weights."
            )
        if any(label is not None for label in labels):
            raise ValueError("A stream's batches carry their own targets, as (x, y).")
        unweighted = ((rows, None, *own) for rows, *own in batches(x, self.progress))
        return self._in_turn(reduction, unweighted)

    def _in_turn(
        self, reduction: Reduction[State], stream: Iterable[tuple[Any, ...]]
    ) -> State | None:
        """Reduce batches of the form ``(x, weights, *labels)``."""
        state, seen = None, 0
        for rows, weights, *labels in stream:
            batch = self.batch(rows, weights, seen)
            state, seen = reduction.add(state, batch, *labels), seen + batch.shape[-2]
        return state

    def _block(
        self, reduction: Reduction[State], start: float, x: Any, weights: Any, *labels: Any
    ) -> State:
        """Reduce one of Dask's blocks. ``start`` is NaN where the chunk sizes are unknown."""
        if not isnan(start):
            return reduction.add(None, self.batch(x, weights, int(start)), *labels)
        try:
            return reduction.add(None, self.batch(x, weights), *labels)
        except ValueError as error:
            raise ValueError(f"In one block: {error}") from None


def _with_values(frames: Iterable[Any], *columns: Any) -> Iterator[tuple[Any, ...]]:
    """Yield each frame with its share of the ``columns``, which are None or have a value a row."""
    arrays = [None if each is None else read_array(each, "y or sample_weight") for each in columns]
    shapes, seen = [each.shape for each in arrays if each], 0

    def refuse(shape: tuple[int, ...], rows: str) -> NoReturn:
        raise ValueError(f"One value a row is needed for X's {rows}, but shape {shape} was given.")

    for frame in frames:
        cut = slice(seen, seen := seen + len(frame))
        for shape in shapes:
            if shape[:1] < (seen,):
                refuse(shape, f"{seen} or more rows")
        yield frame, *(each and each.data[cut, ...] for each in arrays)
    for shape in shapes:
        if shape[:1] != (seen,):
            refuse(shape, f"{seen} rows")


def _with_progress(stream: Iterable[Any], progress: bool) -> Iterable[Any]:
    if not progress:
        return stream
    from tqdm.auto import tqdm

    return tqdm(stream, unit="batch")


def batches(stream: Iterable[Any], progress: bool) -> Iterator[tuple[Any, ...]]:
    """Yield each batch as ``(x, ...)``, whether it came bare or with its labels."""
    for batch in _with_progress(stream, progress):
        if isinstance(batch, dict):
            raise TypeError(
                f"A batch is a dict with the keys {list(batch)}. Pick the features out of it: "
                "(batch[key] for batch in loader)."
            )
        packed = isinstance(batch, list | tuple) and is_stream(tuple(batch[:1]))
        yield tuple(batch) if packed else (batch,)
