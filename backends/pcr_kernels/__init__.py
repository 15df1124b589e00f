"""The primitives that the array API standard lacks or does slowly, for each array library."""

from .blocks import Array, spans
from .dispatch import backend_for, backend_on, host, is_sparse
from .standard import Backend

__all__ = ["Array", "Backend", "backend_for", "backend_on", "host", "is_sparse", "spans"]
