"""A column that holds a vector in each row, which is how embeddings are stored."""

from typing import Any

import numpy as np

_SEQUENCES = (np.ndarray, list, tuple)


def holds_vectors(cells: np.ndarray) -> bool:
    """Whether this is a column of Python objects that are sequences."""
    if cells.dtype != object or cells.ndim != 1:
        return False
    return isinstance(next((cell for cell in cells if _length(cell) >= 0), None), _SEQUENCES)


def from_objects(cells: np.ndarray, name: str, first_row: int) -> np.ndarray:
    """Return the matrix of a column of sequences, in which None and NaN are nulls."""
    lengths = np.array([_length(cell) for cell in cells])
    flat = np.hstack(list(cells[lengths >= 0]))
    if flat.dtype == object and not any(isinstance(cell, (str, *_SEQUENCES)) for cell in flat):
        flat = flat.astype(np.float64)  # None becomes NaN
    return _matrix(flat, lengths, name, first_row)


def _length(cell: Any) -> int:
    if isinstance(cell, _SEQUENCES):
        return len(cell)
    return -1 if cell is None or str(cell) in ("nan", "<NA>") else 1


def from_polars(column: Any, name: str, first_row: int) -> np.ndarray:
    size = getattr(column.dtype, "size", None)
    lengths = (column.arr if size else column.list).len().cast(int).fill_null(-1).to_numpy()
    flat = column.drop_nulls().explode(empty_as_null=False).to_numpy()
    return _matrix(flat, lengths, name, first_row, size)


def from_arrow(column: Any, name: str, first_row: int) -> np.ndarray:
    import pyarrow.compute as pc

    lengths = np.asarray(pc.list_value_length(column).fill_null(-1))
    flat = np.asarray(pc.list_flatten(column))
    return _matrix(flat, lengths, name, first_row, getattr(column.type, "list_size", None))


def _matrix(
    flat: np.ndarray, lengths: np.ndarray, name: str, first_row: int, width: int | None = None
) -> np.ndarray:
    """Cut the values into rows. A null, whose length is -1, becomes a row of NaN."""
    known = lengths >= 0
    if flat.dtype.kind not in "biuf" or flat.ndim != 1:
        raise ValueError(f"{name} holds lists, but not of numbers. Drop it or encode it first.")
    if width is None and not known.any():
        raise ValueError(
            f"{name} has no vector in the {len(lengths)} rows from row {first_row}, so their "
            "length is unknown. Filter out the nulls, or store it as fixed-size lists."
        )
    width = int(lengths[known][0]) if width is None else width
    for row in np.flatnonzero(known & (lengths != width))[:1]:
        raise ValueError(
            f"{name} holds a vector of length {lengths[row]} in row {first_row + row}, after ones "
            f"of length {width}. Every row needs the same length."
        )
    rows = flat.reshape(np.count_nonzero(known), width)
    if known.all():
        return rows
    matrix = np.full((len(known), width), np.nan, np.result_type(rows, np.float16))
    matrix[known] = rows
    return matrix
