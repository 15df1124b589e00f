"""Turn whatever the user passes into a source: one table, or the merged moments of a stream."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from .choice import Choice
from .chunked import chunked_moments, is_dask
from .missing import Imputer, for_fit
from .moments import Moments, measure
from .table import Table, check_like, check_names, is_stream, read_table

_SMALL = 512  # rows
EMPTY = "The stream gave no batches. A generator can be read only once."


def open_source(
    x: Any,
    sample_weight: Any = None,
    *,
    device: Any = None,
    progress: bool = False,
    process_group: Any = None,
    missing: str = "error",
) -> Table | Moments:
    """With a ``process_group``, ``x`` is this rank's shard, and the source is of all of them.

    One table in memory comes back with its gaps: `missing.for_fit` treats those.
    """
    if process_group is not None:
        from .distributed import pooled

        def read(shard: Any) -> Table | Moments:
            found = open_source(
                shard, sample_weight, device=device, progress=progress, missing=missing
            )
            return without_gaps(found, missing) if isinstance(found, Table) else found

        return pooled(x, read, process_group)
    if is_dask(x):
        if missing != "error":
            raise ValueError(
                "missing= does not apply to a Dask array. Drop its incomplete rows first."
            )
        return chunked_moments(x, sample_weight, device)
    if not is_stream(x):
        return read_table(x, sample_weight, device=device)
    if sample_weight is not None:
        raise ValueError("To weight a stream, call partial_fit with each batch and its weights.")
    tables = (
        without_gaps(read_table(batch, device=device), missing)
        for batch, *_ in batches(x, progress)
    )
    moments = None
    for table in _gathered(tables):
        moments = extend(moments, table, "PCA.fit")
    if moments is None:
        raise ValueError(EMPTY)
    return moments


def _gathered(tables: Iterator[Table]) -> Iterator[Table]:
    """Join small batches into blocks: merging p x p matrices costs more than a few rows do."""
    waiting: list[Table] = []
    seen = rows = 0

    def joined() -> Table:
        first, data = waiting[0], [table.data for table in waiting]
        waiting.clear()
        with first.backend.guard():
            return replace(first, data=first.backend.xp.concat(data))

    for table in tables:
        backend, table = table.backend, replace(table, first_row=seen)
        seen += table.shape[-2]
        small = len(table.shape) == 2 and table.shape[0] <= _SMALL and not backend.implicit
        if waiting and not (small and _kind(table) == _kind(waiting[0]) and rows < 4 * _SMALL):
            yield joined()
        if not small:
            yield table
            continue
        with backend.guard():  # a copy, since a loader may reuse its buffer
            data = backend.copy(backend.put(table.data, table.home.dtype))
        rows = table.shape[0] + (rows if waiting else 0)
        waiting.append(replace(table, data=data))
    if waiting:
        yield joined()


def _kind(table: Table) -> tuple[Any, ...]:
    home = table.home
    return table.backend, table.shape[-1], table.eps, home.backend, home.dtype, home.names


def check_streamable(missing: str) -> None:
    if missing == "impute":
        raise ValueError("missing='impute' needs the whole table. A stream takes missing='drop'.")


def without_gaps(batch: Table, missing: str) -> Table:
    check_streamable(missing)
    return for_fit(batch, missing, None)[0]


def filled(source: Table | Moments, missing: str, choice: Choice) -> tuple[Any, Imputer | None]:
    """Treat the gaps that `open_source` left in one table."""
    return for_fit(source, missing, choice) if isinstance(source, Table) else (source, None)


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


def extend(moments: Moments | None, table: Table, caller: str) -> Moments:
    """Return ``moments`` with a batch's rows added. Neither argument is changed."""
    if moments is not None:
        check_like(table, moments.home, tuple(moments.origin.shape), caller)
    with table.backend.guard(), table.backend.tuned_for(table.shape):
        batch = measure(table)
    return batch if moments is None else join(moments, batch, caller)


def join(first: Moments, second: Moments, caller: str) -> Moments:
    """Merge the moments of two sources, after checking that they describe the same columns."""
    check_extendable(first, caller)
    check_names(first.home, second.home)
    if first.origin.shape != second.origin.shape:
        raise ValueError(
            f"{caller}() needs the same leading axes and number of features on both sides, but "
            f"they are {tuple(first.origin.shape)} and {tuple(second.origin.shape)}."
        )
    with first.backend.guard():
        if second.backend is not first.backend or second.home.backend is not first.home.backend:
            second = second.on(first.backend, replace(second.home, backend=first.home.backend))
        return first.merge(second)


def check_extendable(moments: Moments, caller: str) -> None:
    if not moments.full:
        raise ValueError(
            f"{caller}() cannot add to a fit that never formed its p x p matrix. "
            "Start with partial_fit, or fit with solver='covariance'."
        )
