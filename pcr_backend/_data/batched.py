"""Frames that are read in order, a batch at a time: Arrow's streams and datasets, and lazy ones."""

from collections.abc import Iterator
from typing import Any

BATCH_ROWS = 8192  # the libraries' defaults take gigabytes where a row holds an embedding
_READERS = ("collect_batches", "read_row_group", "to_batches", "__arrow_c_stream__")


def is_dask_frame(x: Any) -> bool:
    return hasattr(type(x), "__dask_graph__") and hasattr(type(x), "columns")


def is_batched(x: Any) -> bool:
    """Whether ``x`` is one frame whose rows are not in memory."""
    kind = type(x)  # asking the object itself could start a query
    if hasattr(kind, "shape") or hasattr(kind, "__array__"):
        return is_dask_frame(x)
    return any(hasattr(kind, name) for name in _READERS)


def frames_of(x: Any) -> Iterator[Any]:
    """Yield the rows in order, as frames in memory. None is empty, as it would have no width."""
    return (frame for frame in _frames(x) if len(frame))


def _frames(x: Any) -> Iterator[Any]:
    if is_dask_frame(x):
        return (part.compute() for part in x.to_delayed())
    if hasattr(x, "collect_batches"):  # polars
        return x.collect_batches(chunk_size=BATCH_ROWS)
    if hasattr(x, "read_row_group"):  # one Parquet file
        groups = range(x.num_row_groups)  # asked for together, they would all stay in memory
        return (batch for group in groups for batch in x.iter_batches(BATCH_ROWS, [group]))
    if hasattr(x, "get_fragments"):
        return _by_row_groups(x)
    if hasattr(x, "to_batches"):
        return x.to_batches()
    import pyarrow

    return pyarrow.RecordBatchReader.from_stream(x)


def _by_row_groups(dataset: Any) -> Iterator[Any]:
    """Scan an Arrow dataset in parts: one scan of it all runs far ahead of a slow consumer."""
    try:
        files = dataset.get_fragments()
    except ValueError:  # a filtered dataset does not list them
        yield from dataset.to_batches(batch_size=BATCH_ROWS, use_threads=False)
        return
    for file in files:
        for part in file.split_by_row_group() if hasattr(file, "row_groups") else [file]:
            yield from part.to_batches(schema=dataset.schema, batch_size=BATCH_ROWS)
