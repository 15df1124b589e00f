"""Ways to cut an array into blocks."""

from itertools import product
from math import ceil, prod
from typing import Any, TypeAlias

Array: TypeAlias = Any  # the standard has no static type that NumPy, PyTorch and CuPy all satisfy


def spans(length: int, step: int) -> list[slice]:
    """Cover ``range(length)`` with slices of at most ``step``, none of them past the end."""
    step = max(step, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def even_count(length: int, step: int) -> int:
    """Into how many parts of at most ``step`` to cut: one, or an even number, which shares best."""
    return 1 if length <= step else 2 * ceil(length / step / 2)


def even_spans(length: int, step: int) -> list[slice]:
    """As `spans`, with `even_count` slices of about one length."""
    return spans(length, ceil(length / even_count(length, step)))


def tiles(shape: tuple[int, ...], most: int) -> list[tuple[slice, ...]]:
    """Cover ``shape`` with boxes of at most ``most`` cells, cutting the first axes first."""
    steps = [most // max(prod(shape[axis + 1 :]), 1) for axis in range(len(shape))]
    return list(product(*map(spans, shape, steps)))


def row_bytes(width: int, dtype: str) -> int:
    """The size of a row of ``width`` float32 or float64 cells."""
    return max(width, 1) * (4 if dtype == "float32" else 8)
