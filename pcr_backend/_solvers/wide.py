"""Routes through the n x n Gram matrix, from the fastest to the most careful."""

from collections.abc import Callable, Iterator

import numpy as np

from pcr_kernels import Array, host

from .._data.moments import PRODUCT_ERROR
from .._data.rows import CentredRows
from .._data.scaling import Scaling
from .._data.table import Table
from . import resolution
from .decomposition import Decomposition


def routes(rows: CentredRows, gram: Array) -> Iterator[Decomposition]:
    """Yield the eigensolves of these rows' Gram matrix."""
    scaling = rows.scaling
    for values, left, resolved in resolution.eigensolves(scaling, gram, PRODUCT_ERROR[rows.dtype]):
        basis = right_vectors(rows, values, left, resolved)
        yield resolution.package(scaling, rows.table, "gram", values, basis, resolved)


def by_svd(scaling: Scaling, table: Table) -> Decomposition:
    """Decompose the rows themselves, which resolves twice the digits that their products do."""
    xp = scaling.backend.xp
    rows = CentredRows(table, scaling, wide=True)
    # With every column scaled so that its rounding has one variance, noise has a known edge.
    variance = xp.min(scaling.rounding, axis=-1, keepdims=True)
    evened = rows.but(factor=scaling.standardising * xp.sqrt(variance / scaling.rounding))
    singular, span = scaling.backend.svd(evened.triangle())
    edge = variance * resolution.noise_edge(scaling)
    real = singular**2 > edge + resolution.SVD_NOISE * singular[..., :1] ** 2
    root = rows.triangle() @ (span * xp.astype(real, xp.float64)[..., None]).mT
    singular, turn = scaling.backend.svd(root)
    values, left = singular**2, turn @ span
    rank = xp.count_nonzero(real & (values > resolution.SVD_NOISE * values[..., :1]), axis=-1)
    basis = right_vectors(rows, values, lambda k: left[..., :k, :], rank)
    return resolution.package(scaling, table, "svd", values, basis, rank, rest_is_zero=True)


def right_vectors(
    rows: CentredRows, values: Array, left: Callable[[int], Array], resolved: Array
) -> Callable[[int], Array]:
    """Return the function that turns the Gram matrix's eigenvectors into components."""
    backend, xp, local = rows.backend, rows.backend.xp, rows.scaling.on_host
    values, resolved = host.put(values), host.put(resolved, "int64")

    def basis(k: int) -> Array:
        known = min(k, values.shape[-1], int(resolved.max()))
        real = np.arange(known) < resolved[..., None]
        kept = np.where(real, values[..., :known], 1.0)
        lengths = np.where(real, 1 / np.sqrt(kept * local.divisor), 0.0)
        vectors = rows.across(left(known) * backend.put(lengths)[..., None])
        # Rounding of the Gram matrix's entries, over a small eigenvalue, tilts its component.
        entry = local.variances.sum(axis=-1, keepdims=True) / rows.side
        tilt = PRODUCT_ERROR[rows.dtype] * np.sqrt(entry) * np.sqrt(values[..., :1]) / kept
        if known == k and np.all(real & (tilt < (1e-4 if rows.dtype == "float32" else 1e-11))):
            return vectors
        # Past the rank, any directions that complete the basis will do.
        filled = backend.normal(np.random.default_rng(0), (*real.shape[:-1], k, rows.length))
        filled[..., :known, :] = xp.where(
            backend.put(real, "bool")[..., None], backend.put(vectors), filled[..., :known, :]
        )
        return backend.copy(backend.put(xp.linalg.qr(filled.mT)[0].mT, rows.dtype))

    return basis
