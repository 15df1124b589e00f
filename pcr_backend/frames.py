"""Data frames, in and out, through narwhals."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np


class Label(str):
    """The text of a column label that is no string, which scikit-learn takes for no name."""


def unpack(frame: Any) -> tuple[np.ndarray, tuple[str, ...] | None, str]:
    """Return a frame's values, its column names, and its library's name."""
    table = nw.from_native(frame)
    if isinstance(table, nw.LazyFrame):
        raise TypeError("X is a lazy frame. Collect it, or pass an iterator over its batches.")
    labels: list[Any] = table.columns  # pandas numbers unnamed columns from 0
    names = None if labels == list(range(len(labels))) else tuple(map(_name, labels))
    library = table.implementation.value
    kinds = set(frame.dtypes) if library == "pandas" else {None}
    if all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in kinds):
        return frame.to_numpy(), names, library  # asking narwhals costs time for each column
    schema = table.schema
    for name, kind in schema.items():
        if not (kind.is_numeric() or kind == nw.Boolean):
            raise ValueError(
                f"Column {name!r} holds {kind} values, not numbers. Drop it or encode it first."
            )
    common = nw.Float32 if set(schema.values()) == {nw.Float32} else nw.Float64
    if library == "pandas":
        return frame.to_numpy(dtype=common.__name__.lower(), na_value=np.nan), names, library
    return table.select(nw.all().cast(common)).to_numpy(), names, library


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
