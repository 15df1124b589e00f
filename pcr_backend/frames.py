"""Data frames, in and out, through narwhals."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class Label(str):
    """The text of a column label that is no string, which scikit-learn takes for no name."""


def unpack(frame: Any) -> tuple[np.ndarray, tuple[str, ...] | None, str]:
    """Return a frame's values, its column names, and its library's name."""
    table = _features(frame)
    labels: list[Any] = table.columns  # pandas numbers unnamed columns from 0
    names = None if labels == list(range(len(labels))) else tuple(map(_name, labels))
    library = table.implementation.value
    kinds = set(table.to_native().dtypes) if library == "pandas" else {None}
    plain = all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in kinds)
    # NumPy joins signed with unsigned 64-bit integers as floats.
    if plain and (len(kinds) == 1 or np.dtype("uint64") not in kinds):
        return table.to_native().to_numpy(), names, library  # narwhals is slow for many columns
    schema = table.schema
    if library != "pandas" and set(schema.values()) in ({nw.Float32}, {nw.Float64}):
        return table.to_numpy(), names, library
    columns = [_numbers(table.get_column(label), kind) for label, kind in schema.items()]
    values: np.ndarray = np.empty(table.shape, _common_dtype(columns), order="F")
    for index, column in enumerate(columns):
        values[:, index] = column
    return values, names, library


def _features(frame: Any) -> nw.DataFrame[Any]:
    """Return the frame, less the columns in which Arrow has stored a pandas index."""
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(frame, arrow.RecordBatch):
        frame = arrow.Table.from_batches([frame])
    table = nw.from_native(frame)
    if isinstance(table, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it, or pass an iterator over its batches.")
    if table.implementation.is_pandas():
        return table
    metadata = frame.schema.pandas_metadata if table.implementation.is_pyarrow() else None
    listed = (metadata or {}).get("index_columns", [])
    # Other libraries lose the metadata, but keep the name that Arrow gives an unnamed index.
    index = [name for name in table.columns if name in listed or _UNNAMED_INDEX.fullmatch(name)]
    # An index that was selected on its own is wanted, as targets or weights.
    return table.drop(index) if 0 < len(index) < len(table.columns) else table


def _numbers(column: nw.Series[Any], kind: Any) -> np.ndarray:
    """Return a column as floats, with NaN for its nulls, or as exact integers if it has none."""
    nulls = column.null_count()
    whole = kind.is_integer() or kind == nw.Boolean
    if whole and not nulls:
        wide = kind in (nw.Int128, nw.UInt128)  # which NumPy lacks
        return _of_objects(column.to_list()) if wide else column.to_numpy()
    if whole or kind.is_numeric():
        dtype = "float32" if kind == nw.Float32 else "float64"
        if column.implementation.is_pandas():
            return column.to_native().to_numpy(dtype, na_value=np.nan)
        return column.cast(nw.Float64).to_numpy().astype(dtype, copy=False)
    if kind in (nw.Object, nw.Unknown) or nulls == len(column):
        pairs = zip(column.to_list(), column.is_null().to_list(), strict=True)
        cells = [np.nan if null else cell for cell, null in pairs]
        kinds = set(map(type, cells))
        real = all(issubclass(each, Real | Decimal | np.bool_) for each in kinds)
        if real and np.timedelta64 not in kinds:  # which NumPy counts as an integer
            return _of_objects(cells)
    raise ValueError(
        f"Column {column.name!r} holds {kind} values, not numbers. Drop it or encode it first."
    )


def _of_objects(cells: list[Any]) -> np.ndarray:
    whole = cells and all(issubclass(each, Integral) for each in set(map(type, cells)))
    return np.array(cells, _holding(int(min(cells)), int(max(cells))) if whole else np.float64)


def _common_dtype(columns: list[np.ndarray]) -> type:
    """Integers stay integers: float64 would round a timestamp in nanoseconds to 256 of them."""
    if any(column.dtype.kind == "f" for column in columns):
        return np.float32 if all(each.dtype == np.float32 for each in columns) else np.float64
    least = min((int(column.min(initial=0)) for column in columns), default=0)
    return _holding(least, max((int(column.max(initial=0)) for column in columns), default=0))


def _holding(least: int, most: int) -> type:
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= least and most <= np.iinfo(dtype).max:
            return dtype
    return np.float64


def _name(label: Any) -> str:
    return str(label) if isinstance(label, str) else Label(label)


def labelled(
    values: np.ndarray, rows: Sequence[str], columns: Sequence[str], library: str, dtype: str
) -> Any:
    """Return a frame whose rows are named: by its index, or else by a column ``feature``."""
    data = {"feature": np.array(rows), **dict(zip(columns, values.astype(dtype).T, strict=True))}
    frame = nw.from_dict(data, backend=nw.Implementation(library).to_native_namespace())
    return nw.maybe_set_index(frame, "feature").to_native()


def describe_difference(fitted: Sequence[str], given: Sequence[str]) -> str:
    """Say how two lists of column names differ, in the words that scikit-learn's users know."""
    lines = ["The feature names should match those that were passed during fit."]
    for title, extra in [
        ("unseen at fit time", Counter(given) - Counter(fitted)),
        ("seen at fit time, yet now missing", Counter(fitted) - Counter(given)),
    ]:
        if extra:
            shown = sorted(extra)[:5] + ["..."] * (len(extra) > 5)
            lines += [f"Feature names {title}:", *(f"- {name}" for name in shown)]
    if len(lines) == 1:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join(lines) + "\n"
