"""Data frames, in and out, through narwhals."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from itertools import chain
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np

from . import vectors

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")


class Label(str):
    """The text of a column label that is no string, which scikit-learn takes for no name."""


def unpack(frame: Any, first_row: int = 0) -> tuple[np.ndarray, tuple[str, ...] | None, str]:
    """Return a frame's values, its column names, and its library's name.

    A column ``v`` of vectors gives the columns ``v[0]``, ``v[1]`` and so on.
    """
    table = _features(frame)
    labels: list[Any] = table.columns  # pandas numbers unnamed columns from 0
    names = None if labels == list(range(len(labels))) else tuple(map(_name, labels))
    values = _all_at_once(table)
    if values is None:
        columns = [_column(table.get_column(label), first_row) for label in labels]
        values = _side_by_side(columns, len(table))
        if any(column.ndim == 2 for column in columns):
            names = tuple(chain.from_iterable(map(_names, labels, columns)))
    return values, names, table.implementation.value


def _column(column: nw.Series[Any], first_row: int) -> np.ndarray:
    """Return a column of numbers as shape (n,), and one of vectors as (n, length)."""
    kind, name = column.dtype, f"Column {column.name!r}"
    if kind in (nw.Array, nw.List):
        if column.implementation.is_polars():
            return vectors.from_polars(column.to_native(), name, first_row)
        return vectors.from_arrow(column.to_arrow(), name, first_row)
    if kind == nw.Object and vectors.holds_vectors(cells := column.to_numpy()):
        return vectors.from_objects(cells, name, first_row)
    return _numbers(column, kind)


def _side_by_side(columns: list[np.ndarray], n: int) -> np.ndarray:
    if len(columns) == 1 and columns[0].ndim == 2:
        return columns[0]
    panels = [column if column.ndim == 2 else column[:, None] for column in columns]
    values = np.empty((n, sum(each.shape[1] for each in panels)), _common_dtype(columns), order="F")
    return np.concatenate(panels, axis=1, out=values, casting="unsafe") if panels else values


def _names(label: Any, column: np.ndarray) -> list[str]:
    if column.ndim == 1:
        return [_name(label)]
    return [f"{label}[{index}]" for index in range(column.shape[1])]


def _all_at_once(table: nw.DataFrame[Any]) -> np.ndarray | None:
    """Convert with one call to the frame's library, unless that would round an integer or fail."""
    frame, pandas = table.to_native(), table.implementation.is_pandas()
    dtypes: list[Any] = list(frame.dtypes) if pandas else [None]
    if all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in set(dtypes)):
        values, whole = frame.to_numpy(), [kind.kind != "f" for kind in dtypes]
    else:  # asking narwhals for the schema costs time for each column
        kinds = table.schema.dtypes()
        whole = [kind.is_integer() or kind == nw.Boolean for kind in kinds]
        if not all(kind.is_numeric() or kind == nw.Boolean for kind in set(kinds)) or all(whole):
            return None
        common = nw.Float32 if set(kinds) == {nw.Float32} else nw.Float64
        if pandas:
            values = frame.to_numpy(dtype=common.__name__.lower(), na_value=np.nan)
        elif any(whole) and table.implementation.is_pyarrow():  # whose cast refuses long integers
            return None
        else:
            values = table.select(nw.all().cast(common)).to_numpy()
    if values.dtype.kind == "f" and any(whole) and (all(whole) or _is_long(values[:, whole])):
        return None
    return values


def _is_long(integers: np.ndarray) -> bool:
    """Whether float64 may round some, as it does timestamps in nanoseconds to 256 of them."""
    return bool(((integers >= 2**53) | (integers <= -(2**53))).any())


def _features(frame: Any) -> nw.DataFrame[Any]:
    """Return the frame, less the columns in which Arrow has stored a pandas index."""
    arrow = nw.dependencies.get_pyarrow()
    if arrow is not None and isinstance(frame, arrow.RecordBatch):
        frame = arrow.Table.from_batches([frame])
    table = nw.from_native(frame)
    if isinstance(table, nw.LazyFrame):
        raise TypeError(
            f"X is a lazy {type(frame).__name__}. Collect it, or pass an Arrow reader of its rows."
        )
    if table.implementation.is_pandas():
        return table
    metadata = frame.schema.pandas_metadata if table.implementation.is_pyarrow() else None
    listed = (metadata or {}).get("index_columns", [])
    # Other libraries lose the metadata, but keep the name that Arrow gives an unnamed index.
    index = [name for name in table.columns if name in listed or _UNNAMED_INDEX.fullmatch(name)]
    # An index that was selected on its own is wanted, as targets or weights.
    return table.drop(index) if 0 < len(index) < len(table.columns) else table


def _numbers(column: nw.Series[Any], kind: Any) -> np.ndarray:
    """Return a column as exact integers, or else as floats with NaN for its nulls."""
    nulls = column.null_count()
    if kind.is_integer() or kind == nw.Boolean:
        known = column.drop_nulls()
        wide = kind in (nw.Int128, nw.UInt128)  # which NumPy lacks
        integers = _of_objects(known.to_list()) if wide else known.to_numpy()
        if not nulls:
            return integers
        values: np.ndarray = np.full(len(column), np.nan, _floats_for([integers]))
        values[~column.is_null().to_numpy()] = integers
        return values
    if kind.is_numeric():
        floats = nw.Float32 if kind == nw.Float32 else nw.Float64
        if column.implementation.is_pandas():
            return column.to_native().to_numpy(floats.__name__.lower(), na_value=np.nan)
        return column.cast(floats).to_numpy()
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
    if columns and all(column.dtype.kind == "f" for column in columns):
        return np.result_type(*{column.dtype for column in columns}).type
    if any(column.dtype.kind == "f" for column in columns):
        return _floats_for(columns)
    least = min((int(column.min(initial=0)) for column in columns), default=0)
    return _holding(least, max((int(column.max(initial=0)) for column in columns), default=0))


def _floats_for(columns: list[np.ndarray]) -> type:
    """Float64, or for long integers NumPy's long double, which holds them on Linux."""
    long = any(
        _is_long(column) if column.dtype.kind in "iu" else column.itemsize > 8 for column in columns
    )
    return np.longdouble if long else np.float64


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
