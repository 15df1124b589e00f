"""The primitives that the array API standard lacks or does slowly, for each array library."""

from .blocks import Array, even_spans, spans, tiles
from .compressed import Compressed
from .convert import gather, is_sparse, on_gpu
from .dispatch import backend_for, backend_on
from .numpy_backend import host
from .progress import Stage, shown
from .random_cells import RandomCells
from .standard import Backend

__all__ = [
    "Array",
    "Backend",
    "Compressed",
    "RandomCells",
    "Stage",
    "backend_for",
    "backend_on",
    "even_spans",
    "gather",
    "host",
    "is_sparse",
    "on_gpu",
    "shown",
    "spans",
    "tiles",
]
