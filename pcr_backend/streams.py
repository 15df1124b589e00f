"""Turn whatever the user passes into a source: one table, or the merged moments of a stream."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from .choice import Choice
from .chunked import chunked_moments, is_dask
from .missing import Imputer, for_fit
from .moments import Moments
from .running import RunningMoments
from .table import Table, is_stream, read_table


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
        check_streamable(missing)
        return chunked_moments(x, sample_weight, partial(_read_block, device, missing))
    if not is_stream(x):
        return read_table(x, sample_weight, device=device)
    if sample_weight is not None:
        raise ValueError("To weight a stream, call partial_fit with each batch and its weights.")
    running, seen = RunningMoments(), 0
    for batch, *_ in batches(x, progress):
        table = replace(read_table(batch, device=device), first_row=seen)
        running = running.plus(without_gaps(table, missing), "PCA.fit")
        seen += table.shape[-2]
    return running.moments


def _read_block(device: Any, missing: str, block: Any, weights: Any) -> Table:
    return without_gaps(read_table(block, weights, device=device), missing)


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
