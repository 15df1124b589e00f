"""Float32 products of a NumPy block as it is stored, with its few awkward columns done again.

A column is awkward if it is far from zero, if its squares underflow, or if a common value would
bias its sums.
"""

import numpy as np

from .gram import LEAST_FLOAT32_VARIANCE, MOST_MOVED, Columns
from .standard import Backend

_RUN = 64  # rows in one float32 sum, since a long one of equal terms is biased
_FAR = 0.75  # of a column's squares. A mean that holds more would cost its products over two bits.


def sums_and_products(
    backend: Backend, x: np.ndarray, shift: np.ndarray, biased: Columns
) -> tuple[np.ndarray, np.ndarray]:
    """As `Backend.sums_and_products`, for float32 with no weights."""
    n, p = x.shape[-2:]
    biased, moved = np.broadcast_to(biased, p), _in_any(shift != 0)
    stored = isinstance(x, np.ndarray) and x.dtype == np.float32 and x.itemsize in x.strides[-2:]
    if not stored or moved.sum() > MOST_MOVED * p:
        x, shift, moved = backend.shifted(x, shift, "float32"), 0 * shift, np.zeros(p, bool)
    if biased.sum() > 2 * p / 3:
        return _in_float64(backend, x - shift)
    products = backend.gram(x)
    squares = products.diagonal(0, -2, -1)
    faint = _in_any(squares < LEAST_FLOAT32_VARIANCE * n)
    places = np.flatnonzero(moved | faint | biased)
    narrow = np.subtract(np.take(x, places, axis=-1).mT, shift[..., places].mT, order="C")
    # A column of zeros is faint too, and has nothing to mend.
    crossing = moved[places] | (faint[places] & _in_any(narrow.any(axis=-1)))
    sums, cross = _crossed(backend, x, narrow[..., crossing, :])
    far = sums * sums > squares * np.float64(_FAR * n)
    if far[..., ~(moved | faint)].any():  # the sample that chose the shift was not like the rest
        return _in_float64(backend, x - shift)
    if (mended := crossing | biased[places]).any():
        products = backend.put(products) if (faint[places] & mended).any() else products
        redone, places = places[crossing], places[mended]
        products[..., redone, :], products[..., redone] = cross, cross.mT
        sums[..., places], corner = _in_float64(backend, narrow[..., mended, :].mT)
        products[..., places[:, None], places] = corner
    return sums, products


def _in_float64(backend: Backend, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    block = backend.put(block)
    return backend.column_sums(block), backend.gram(block)


def _crossed(backend: Backend, x: np.ndarray, narrow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of x, and its products with a few columns (..., c, n), in one pass."""
    *batch, n, p = x.shape
    if not narrow.size:
        return backend.column_sums(x), np.empty((*batch, 0, p))
    # Brought to a size near 1, they have products with the others that float32 can hold.
    sizes = np.ldexp(1.0, np.frexp(np.abs(narrow).max(axis=-1, keepdims=True))[1])
    left = np.concat([np.ones((*batch, 1, n)), narrow / sizes], axis=-2, dtype=np.float32)
    whole = n - n % _RUN
    runs = left[..., :whole].reshape(*left.shape[:-1], n // _RUN, _RUN).swapaxes(-2, -3)
    parts = runs @ x[..., :whole, :].reshape(*batch, n // _RUN, _RUN, p)
    total = parts.sum(axis=-3, dtype=np.float64) + left[..., whole:] @ x[..., whole:, :]
    return total[..., 0, :], total[..., 1:, :] * sizes


def _in_any(marks: np.ndarray) -> np.ndarray:
    """Mark the columns that are marked in any row of any problem."""
    return np.asarray(marks.any(axis=tuple(range(marks.ndim - 1))))


def column_squares(backend: Backend, block: np.ndarray) -> np.ndarray:
    """Return the float64 sums of squares over the rows."""
    squares = backend.column_sums(block * block)
    faint = np.flatnonzero(_in_any(squares < LEAST_FLOAT32_VARIANCE * block.shape[-2]))
    if len(faint):
        squares[..., faint] = backend.column_squares(backend.put(np.take(block, faint, axis=-1)))
    return squares
