"""The iterative routes: leading components from products with the rows, or with their matrix."""

from collections.abc import Callable, Iterable
from math import prod

import numpy as np

from pcr_kernels import Array, Backend, even_spans, host

from .._data.moments import PRODUCT_ERROR
from .._data.rows import CentredRows
from .._data.scaling import Scaling
from .._data.table import Table
from . import resolution
from .decomposition import Decomposition
from .krylov_space import Operator
from .lanczos import leading
from .wide import right_vectors


def matrix_width(k: int) -> int:
    """The vectors in a block. Fewer take fewer products in all, but make each one slower."""
    return 8 if k <= 16 else 16 if k <= 128 else 32


def operator_of(rows: CentredRows, precise: Operator | None = None) -> Operator:
    shape, trace = (*rows.table.shape[:-2], rows.side), rows.scaling.on_host.variances.sum(axis=-1)
    return Operator(rows.backend, shape, rows.apply, rows.dtype, trace, precise)


def on_rows(rows: CentredRows, k: int, steps: int) -> Decomposition | None:
    """Iterate on the rows, with no square matrix at all."""
    table, first = rows.table, operator_of(rows)
    if rows.dtype == "float32" and not table.storage.is_dense:
        # A sparse product's running sums are long, so their rounding has no useful bound.
        rough, rows = rows, rows.but(dtype="float64")
        precise = operator_of(rows)
        first = operator_of(rough, precise) if _suits_float32(first.trace) else precise
    pairs = leading(first, k, table.output.dtype, table.storage.block_width(), steps)
    if pairs is None:
        return None
    # The rows are not squared before they are multiplied, so errors go as singular values do.
    values, vectors = pairs
    noise = PRODUCT_ERROR[rows.dtype] * np.sqrt(values[..., :1] * values)
    return _package(rows.scaling, table, values, components(rows, values, vectors), noise)


def on_matrix(scaling: Scaling, table: Table | None, k: int, steps: int) -> Decomposition | None:
    """Iterate on the p x p matrix."""
    if (pairs := _leading_of(scaling, scaling.matrix(), k, steps)) is None:
        return None
    values, vectors = pairs
    noise = resolution.eigenvalue_noise(scaling.moments.error, values[..., :1], values[..., :1])
    return _package(scaling, table, values, vectors, noise)


def on_gram(rows: CentredRows, gram: Array, k: int, steps: int) -> Decomposition | None:
    """Iterate on the n x n matrix of wide rows."""
    if (pairs := _leading_of(rows.scaling, gram, k, steps)) is None:
        return None
    values, vectors = pairs
    noise = resolution.eigenvalue_noise(PRODUCT_ERROR[rows.dtype], values[..., :1], values[..., :1])
    return _package(rows.scaling, rows.table, values, components(rows, values, vectors), noise)


def _leading_of(
    scaling: Scaling, matrix: Array, k: int, steps: int
) -> tuple[np.ndarray, Array] | None:
    backend, dtype = scaling.backend, scaling.moments.output.dtype
    trace = scaling.on_host.variances.sum(axis=-1)

    def operator(dtype: str, precise: Operator | None = None) -> Operator:
        apply = _times(backend, backend.put(matrix, dtype), dtype)
        return Operator(backend, tuple(matrix.shape[:-1]), apply, dtype, trace, precise)

    first = operator("float64")
    if dtype == "float32" and _suits_float32(trace):
        first = operator(dtype, first)
    return leading(first, k, dtype, matrix_width(k), steps)


def components(rows: CentredRows, values: np.ndarray, vectors: Array) -> Array:
    """Return the components that go with eigenvectors on the rows' shorter side."""
    if not rows.wide:
        return vectors
    k, left = values.shape[-1], _first_rows(rows.backend, vectors)
    with rows.backend.sharing():
        return right_vectors(rows, values, left, np.full(values.shape[:-1], k))(k)


def _suits_float32(trace: np.ndarray) -> bool:
    return bool(np.all((trace > 1e-20) & (trace < 1e20)))


def _times(backend: Backend, matrix: Array, dtype: str) -> Callable[[Array], Array]:
    """Return the product of row vectors with a symmetric matrix, a strip for each thread."""
    strips = even_spans(matrix.shape[-1], backend.block_rows(prod(matrix.shape[:-1]), dtype))

    def apply(vectors: Array) -> Array:
        def work(strips: Iterable[slice]) -> list[Array]:
            return [matrix[..., strip, :] @ vectors.mT for strip in strips]

        parts = [part for share in backend.share(work, strips) for part in share]
        return backend.xp.concat(parts, axis=-2).mT

    return apply


def _first_rows(backend: Backend, vectors: Array) -> Callable[[int], Array]:
    return lambda k: backend.copy(vectors[..., :k, :])


def _package(
    scaling: Scaling,
    table: Table | None,
    values: np.ndarray,
    vectors: Array,
    noise: np.ndarray,
) -> Decomposition | None:
    """Return the decomposition if all its values, and the variance after them, are resolved."""
    local, k = scaling.on_host, values.shape[-1]
    squares = scaling.backend.put(vectors) ** 2
    # The input's rounding along each component. That of a large-unit column is not in the others.
    floor = host.put(squares @ (scaling.rounding * scaling.variances)[..., None])[..., 0]
    floor = 2 * resolution.noise_edge(local) * floor
    margin = resolution.MARGIN[local.moments.output.dtype]
    # The variance that is left comes from a subtraction, of sums that have the moments' error.
    total = local.variances.sum(axis=-1)
    rest = total - values.sum(axis=-1)
    least = np.maximum(
        resolution.MARGIN["float32"] * local.moments.error * values[..., 0], floor[..., -1]
    )
    if np.any(values <= np.maximum(margin * noise, floor)) or np.any(rest <= least):
        return None
    basis, resolved = _first_rows(scaling.backend, vectors), np.full(values.shape[:-1], k)
    return resolution.package(scaling, table, "iterative", values, basis, resolved)
