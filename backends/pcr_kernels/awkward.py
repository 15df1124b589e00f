"""Float32 products of a NumPy block, with its few awkward columns done again in float64.

A column is awkward if a common value would bias its sums, or if its squares underflow.
"""

import numpy as np

from .blocks import spans
from .gram import LEAST_FLOAT32_VARIANCE, Columns
from .standard import Backend

_UNPACKED = 10**6  # up to this many multiply-adds, OpenBLAS does not first copy its operands


def gram(backend: Backend, block: np.ndarray, biased: Columns) -> np.ndarray:
    """Return ``block.mT @ block``, in float64 if any column was awkward."""
    p = block.shape[-1]
    biased = np.broadcast_to(biased, p)
    if np.count_nonzero(biased) > 2 * p / 3:
        return backend.precise_gram(block)
    products = backend.gram(block)
    tiny, narrow = _tiny(block, products.diagonal(0, -2, -1))
    both = np.union1d(tiny, np.flatnonzero(biased))
    if not len(both):
        return products
    products = backend.put(products)
    if len(tiny):
        # Brought to a size near 1, they have products with the others that float32 can hold.
        sizes = np.ldexp(1.0, np.frexp(np.abs(narrow).max(axis=-2, keepdims=True))[1])
        scaled = (narrow / sizes).astype(np.float32)
        runs = spans(block.shape[-2], max(_UNPACKED // (len(tiny) * p), 256))
        cross = sum(scaled[..., run, :].mT @ block[..., run, :] for run in runs) * sizes.mT
        products[..., tiny, :], products[..., tiny] = cross, cross.mT
    products[..., both[:, None], both] = backend.precise_gram(block[..., both])
    return products


def column_squares(backend: Backend, block: np.ndarray) -> np.ndarray:
    """Return the float64 sums of squares over the rows."""
    squares = backend.column_sums(block * block)
    tiny, narrow = _tiny(block, squares)
    if len(tiny):
        squares[..., tiny] = backend.column_squares(backend.put(narrow))
    return squares


def _tiny(block: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the columns that are not zero, but whose sums of ``squares`` may have underflowed."""
    faint = squares < LEAST_FLOAT32_VARIANCE * block.shape[-2]
    places = np.flatnonzero(faint.reshape(-1, block.shape[-1]).any(axis=0))
    narrow = block[..., places]
    filled = narrow.any(axis=tuple(range(block.ndim - 1)))
    return places[filled], narrow[..., filled]
