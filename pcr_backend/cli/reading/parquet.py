"""A Parquet file, or a folder of them as Spark and Dask write, read a batch at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import dataset, types

from ..options import Options
from .cells import MISSING, spelling_of
from .source import Block, FileReader, block_rows, head_rows

# Pandas counts periods from 1970, as NumPy counts these units.
_PERIODS = {"Y": "Y", "A": "Y", "Q": "3M", "M": "M", "D": "D", "h": "h", "min": "m", "s": "s"}
_FORMAT = dataset.ParquetFileFormat(pre_buffer=False)
_PRECISIONS = {pa.float16(): np.float16, pa.float32(): np.float32}


def read_parquet(path: Path, options: Options) -> FileReader:
    try:
        files = dataset.dataset(path.resolve(), format=_FORMAT, partitioning="hive")
        total, fields = files.count_rows(), list(files.schema)
    except pa.ArrowException as error:
        kind = "a directory of Parquet files" if path.is_dir() else "a readable Parquet file"
        raise ValueError(f"{path} is not {kind} ({error}).") from None
    if not total:
        raise ValueError(f"the {'directory' if path.is_dir() else 'table'} has no rows.")
    index = (files.schema.pandas_metadata or {}).get("index_columns", [])
    declared = {j: "id" for j, field in enumerate(fields) if field.name in index}
    declared |= {j: "date" for j, field in enumerate(fields) if _period(field)}
    stored = [j for j, field in enumerate(fields) if _holds_numbers(field)]

    def block(rows: pa.RecordBatch | pa.Table, numeric: Sequence[int], progress: float) -> Block:
        numbers, text = np.full(rows.shape, np.nan, order="F"), {}
        typed = set(stored).intersection(numeric)
        for j, column in enumerate(rows.columns):
            if j in typed:
                numbers[:, j] = pl.Series(column).cast(pl.Float64).to_numpy()
            else:
                text[j] = _text(column, fields[j])
        return Block(numbers, text, progress)

    def blocks(width: int, numeric: Sequence[int]) -> Iterator[Block]:
        done = 0
        # Given all the files at once, Arrow reads far ahead of what has been used.
        for file in files.get_fragments():
            for group in file.split_by_row_group():
                for rows in group.to_batches(files.schema, batch_size=block_rows(width)):
                    done += len(rows)
                    yield block(rows, numeric, done / total)

    first = files.head(
        head_rows(len(fields)), batch_size=2000, batch_readahead=0, fragment_readahead=0
    )
    head = block(first, stored, 0)
    return FileReader(
        head=head,
        blocks=blocks,
        spelling=spelling_of(head.words(), options.decimal, (*MISSING, *options.na)),
        names=files.schema.names,
        declared=declared,
        precisions={j: _PRECISIONS.get(fields[j].type, np.float64) for j in stored},
    )


def _holds_numbers(field: pa.Field) -> bool:
    kinds = (types.is_integer, types.is_floating, types.is_decimal)
    return any(is_kind(field.type) for is_kind in kinds) and not _period(field)


def _period(field: pa.Field) -> str | None:
    """Return the frequency of a pandas Period, whose type Arrow knows only once pandas says."""
    described = (field.metadata or {}).get(b"ARROW:extension:metadata", b"")
    if b'"freq"' in described:
        return str(json.loads(described)["freq"])
    return getattr(field.type, "freq", None)


def _text(column: pa.Array | pa.ChunkedArray, field: pa.Field) -> pl.Series:
    if period := _period(field):
        counts = pl.Series(column.cast(pa.int64()))
        unit = _PERIODS.get(period.partition("-")[0])
        if unit is None:
            return counts.cast(pl.String)
        dates = counts.fill_null(np.iinfo(np.int64).min).to_numpy().astype(f"M8[{unit}]")
        return pl.Series(dates.astype(str))
    if field.type == pa.uuid():
        return pl.Series([each and str(each) for each in column.to_pylist()], dtype=pl.String)
    try:
        if not types.is_duration(field.type):  # whose text would be a bare count
            return pl.Series(column.cast(pa.large_string()))
    except pa.ArrowException:  # lists, images and the like
        pass
    return pl.repeat(f"<{field.type}>", len(column), eager=True)
