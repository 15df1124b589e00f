"""The primitives that the array API standard lacks or does slowly, for each array library."""

from .blocks import Array, spans, tiles
from .dispatch import backend_for, backend_on, host, is_sparse
from .random_cells import RandomCells
from .standard import Backend

__all__ = [
    "Array",
    "Backend",
    "RandomCells",
    "backend_for",
    "backend_on",
    "host",
    "is_sparse",
    "spans",
    "tiles",
]
