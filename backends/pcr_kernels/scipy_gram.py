"""The square products of thinly filled SciPy matrices, centred implicitly, in float64.

Taking the mean off after a product cancels digits only in a column that is mostly filled: a
column that is at least half zeros has a mean no larger than its standard deviation. So the
mostly filled columns are centred outright, which at most doubles what they store, and the others
keep their zeros.
"""

from collections.abc import Iterable

import numpy as np
import scipy  # its submodules load on first use

from .blocks import Array, spans
from .numpy_backend import host
from .progress import Stage

_BLOCK_ROWS = 8192
# Past this share of a block, BLAS multiplies a column faster, zeros and all. It also bounds the
# length of the sparse product's running sums, and so their rounding.
_CROWDED = 1 / 8


def centred_gram(x: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """As `Backend.centred_gram`."""
    weights = np.ones(x.shape[0]) if weights is None else weights
    count = weights.sum() or 1.0
    present = scipy.sparse.csr_array((np.ones(x.nnz), x.indices, x.indptr), shape=x.shape)
    origin = np.where(weights @ present > count / 2, weights @ x / count, 0.0)
    sums, scatter = _products(x, origin, np.sqrt(weights))
    offset = sums / count
    scatter -= np.outer(sums / count**0.5, sums / count**0.5)
    return origin, offset, scatter


def row_gram(x: Array, mean: Array, factor: Array) -> Array:
    """Return ``z @ z.T`` for ``z = (x - mean) * factor``."""
    x, rest = _partly_centred(x, mean)
    columns, rest = scipy.sparse.csr_array(x.T), (rest * factor)[0]
    n = x.shape[0]
    _, gram = _products(columns, np.zeros(n), factor[0])
    cross_term = x @ (rest * factor[0]) - rest @ rest / 2
    gram -= cross_term + cross_term[:, None]
    return gram


def _products(x: Array, origin: Array, roots: Array) -> tuple[Array, Array]:
    """Return the sums and products of ``x - origin``, each row weighted by ``roots ** 2``."""
    p = x.shape[1]
    sums, products = np.zeros(p), np.zeros((p, p))
    blocks = spans(x.shape[0], _BLOCK_ROWS)
    with Stage("Measuring", len(blocks)) as stage:
        for cut in stage.each(blocks):
            thin, own = x[cut].astype(np.float64), roots[cut]
            counts = np.bincount(thin.indices, minlength=p)
            is_dense = (counts > max(_CROWDED * len(own), 1)) | (origin != 0)
            where = np.flatnonzero(is_dense)
            dense = thin[:, where].toarray() if len(where) else np.empty((len(own), 0))
            dense -= origin[where]
            dense *= own[:, None]
            thin.data *= np.repeat(own, np.diff(thin.indptr))
            if len(where):
                thin.data[is_dense[thin.indices]] = 0
                thin.eliminate_zeros()
            sums += own @ thin
            sums[where] += own @ dense
            _add_upper_triangle(thin, products)
            cross = thin.T @ dense
            products[:, where] += cross
            cross[where] = host.gram(dense)
            products[where] += cross.T
    np.copyto(products, products.T, where=np.tri(p, k=-1, dtype=bool))
    return sums, products


def _add_upper_triangle(x: Array, total: Array) -> None:
    """Add ``x.T @ x`` to ``total``, skipping most of what lies below the diagonal."""
    columns = scipy.sparse.csr_array(x.T)

    def work(strips: Iterable[slice]) -> None:
        for strip in strips:
            part, corner = columns[strip] @ x[:, strip.start :], total[strip, strip.start :]
            if part.nnz > corner.size / 8:
                corner += part.toarray()
            else:
                corner[part.tocoo().coords] += part.data

    strips = spans(x.shape[1], 256)
    # Strips get shorter down the triangle. Long and short by turns make even shares.
    turns = [strip for pair in zip(strips, reversed(strips), strict=True) for strip in pair]
    host.share(work, turns[: len(strips)])


def _partly_centred(x: Array, mean: Array) -> tuple[Array, Array]:
    """Return ``y`` and ``rest`` with ``x - mean == y - rest``. ``mean`` has shape (1, p)."""
    n, p = x.shape
    crowded = np.bincount(x.indices, minlength=p) > n / 2
    if not crowded.any():
        return x, mean
    taken = scipy.sparse.csr_array(np.where(crowded, mean, 0), dtype=np.float64)
    return x - scipy.sparse.csr_array(np.ones((n, 1))) @ taken, np.where(crowded, 0, mean)
