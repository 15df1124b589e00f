"""Decompositions that need LAPACK routines which NumPy does not expose."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from functools import partial

import numpy as np
from scipy.linalg import eigh, eigh_tridiagonal, lapack, qr, svd

from .machine import single_threaded_blas

Arrays = tuple[np.ndarray, ...]
_EPS = 2.0**-52


def lazy_eigh(
    matrix: np.ndarray, dtype: str = "float64"
) -> tuple[np.ndarray, Callable[[int], np.ndarray]]:
    """Reduce to tridiagonal form once: all eigenvalues now, and k eigenvectors when asked.

    Only the reduction is in ``dtype``. A float32 tridiagonal solve would lose two more digits.
    """
    # The solvers square their input, and their tolerances assume a norm near 1.
    p, norm = len(matrix), np.abs(matrix.diagonal()).max() or 1.0
    scaled = np.divide(matrix, norm, out=np.empty((p, p), dtype), casting="same_kind")
    reduce, reflect = lapack.get_lapack_funcs(("sytrd", "ormqr"), (scaled,))
    # NumPy and SciPy each have a pool of BLAS threads, which spin for a while after their work.
    # A small matrix gains less from SciPy's than the two pools then lose to each other.
    threads = single_threaded_blas if p <= 1200 else nullcontext
    with threads():
        reflectors, *bands, factors, _ = reduce(scaled.T, lower=1, lwork=32 * p, overwrite_a=1)
    diagonal, beside = (band.astype(np.float64) for band in bands)
    if not all(np.isfinite(each).all() for each in (diagonal, beside, factors)):
        values, columns = _dense_eigh(matrix)
        return values[::-1], lambda k: np.array(columns[:, ::-1][:, :k].T, order="C")

    def eigenvalues(driver: str) -> Arrays:
        return (eigh_tridiagonal(diagonal, beside, eigvals_only=True, lapack_driver=driver),)

    (values,) = _first_to_succeed(partial(eigenvalues, driver) for driver in ("sterf", "stebz"))

    def vectors(k: int) -> np.ndarray:
        if not k:
            return np.empty((0, p))
        with threads():
            columns = _tridiagonal_vectors(diagonal, beside, values[p - k :])
            rows = np.array(columns[:, ::-1].T, order="C")
            # These vectors decay to subnormal numbers, which many processors multiply very slowly.
            rows[np.abs(rows) < 1e-22] = 0
            rest, *_ = reflect("L", "N", reflectors[1:, :-1], factors, rows.T[1:], 64 * k + 4160)
        rows[:, 1:] = rest.T
        return rows

    return values[::-1] * norm, vectors


def _tridiagonal_vectors(diagonal: np.ndarray, beside: np.ndarray, top: np.ndarray) -> np.ndarray:
    """Return, as columns, the eigenvectors of the largest eigenvalues ``top``, which ascend."""
    p, k = len(diagonal), len(top)

    def by_inverse_iteration() -> Arrays:
        one_block = np.ones(p, np.int32), np.full(p, p, np.int32)
        columns, status = lapack.dstein(diagonal, beside, top, *one_block)
        # Among equal eigenvalues it can also return wrong vectors, with a status of 0.
        residual = (diagonal[:, None] - top) * columns
        residual[1:] += beside[:, None] * columns[:-1]
        residual[:-1] += beside[:, None] * columns[1:]
        tolerance = 10 * p * _EPS
        wrong = np.abs(residual).max() > tolerance * max(np.abs(top).max(), 1.0)
        _check(status or wrong or np.abs(columns.T @ columns - np.eye(k)).max() > tolerance)
        return (columns,)

    def from_all(driver: str) -> Arrays:
        return (eigh_tridiagonal(diagonal, beside, lapack_driver=driver)[1][:, p - k :],)

    # Inverse iteration is quadratic in k where eigenvalues cluster.
    few = k <= max(p // 8, min(p // 4, 64))
    methods: list[Callable[[], Arrays]] = [by_inverse_iteration] if few else []
    methods += [partial(from_all, driver) for driver in ("stevd", "stemr", "stev")]
    return _first_to_succeed(methods)[0]


def _dense_eigh(matrix: np.ndarray) -> Arrays:
    return _first_to_succeed(
        partial(eigh, matrix, driver=driver, check_finite=False) for driver in ("evd", "evr", "ev")
    )


def cholesky_inverse(matrix: np.ndarray) -> np.ndarray:
    """Invert with a third of the general method's work, if the matrix is positive definite."""

    def by_cholesky() -> Arrays:
        factor, status = lapack.dpotrf(matrix.T, lower=1)
        _check(status)
        lower, status = lapack.dpotri(factor, lower=1, overwrite_c=1)
        _check(status)
        return (np.where(np.tri(len(matrix), dtype=bool), lower, lower.T),)

    def of_nearest_invertible() -> Arrays:
        values, columns = _dense_eigh(matrix)
        return (columns / np.maximum(values, _EPS * (values[-1] or 1.0)) @ columns.T,)

    methods = [by_cholesky, lambda: (np.linalg.inv(matrix),), of_nearest_invertible]
    return _first_to_succeed(methods)[0]


def jacobi_svd(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Singular values and right vectors by preconditioned one-sided Jacobi rotations."""
    values, vectors = np.empty(matrices.shape[:-1]), np.empty(matrices.shape)
    for index in np.ndindex(matrices.shape[:-2]):
        others = (partial(_by_pivoted_qr, matrices[index], driver) for driver in ("gesvd", "gesdd"))
        methods = [partial(_by_jacobi, matrices[index]), *others]
        values[index], vectors[index] = _first_to_succeed(methods)
    return values, vectors


def _by_jacobi(matrix: np.ndarray) -> Arrays:
    # joba=2: both rows and columns may be graded. jobr=0: drop no small column.
    scaled, _, right, work, _, status = lapack.dgejsv(
        matrix, joba=2, jobu=0, jobv=0, jobr=0, jobt=0, jobp=0
    )
    _check(status)
    return scaled * (work[0] / work[1]), right.T


def _by_pivoted_qr(matrix: np.ndarray, driver: str) -> Arrays:
    """Sorted rows and pivoted columns grade the triangle, so its small values keep their digits."""
    rows = np.argsort(-np.abs(matrix).max(axis=1))
    triangle, order = qr(matrix[rows], mode="r", pivoting=True, check_finite=False)
    left, values, _ = svd(triangle.T, lapack_driver=driver, check_finite=False)
    return values, left[np.argsort(order)].T


def _first_to_succeed(methods: Iterable[Callable[[], Arrays]]) -> Arrays:
    """Try methods in turn. LAPACK's fail on rare inputs, some with NaN and a status of 0."""
    for method in methods:
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            arrays = method()
            if all(np.isfinite(each).all() for each in arrays):
                return arrays
    raise np.linalg.LinAlgError("No LAPACK routine could decompose the matrix. Is it finite?")


def _check(failed: object) -> None:
    if failed:
        raise np.linalg.LinAlgError
