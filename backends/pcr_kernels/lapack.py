"""Decompositions that need LAPACK routines which NumPy does not expose."""

from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
from scipy.linalg import eigh_tridiagonal, lapack

from .machine import single_threaded_blas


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
    values = eigh_tridiagonal(diagonal, beside, eigvals_only=True, lapack_driver="sterf")

    def vectors(k: int) -> np.ndarray:
        with threads():
            return back_transformed(k) if k else np.empty((0, p))

    def back_transformed(k: int) -> np.ndarray:
        failed = k > p // 8  # inverse iteration is quadratic in k where eigenvalues cluster
        if not failed:
            one_block = np.ones(p, np.int32), np.full(p, p, np.int32)
            found, failed = lapack.dstein(diagonal, beside, values[p - k :], *one_block)
        if failed:
            found = eigh_tridiagonal(diagonal, beside, lapack_driver="stevd")[1][:, p - k :]
        rows = np.array(found[:, ::-1].T, order="C")
        rest, *_ = reflect("L", "N", reflectors[1:, :-1], factors, rows.T[1:], 64 * k + 4160)
        rows[:, 1:] = rest.T
        return rows

    return values[::-1] * norm, vectors


def cholesky_inverse(matrix: np.ndarray) -> np.ndarray:
    """Invert with a third of the general method's work, if the matrix is positive definite."""
    factor, failed = lapack.dpotrf(matrix.T, lower=1)
    if failed:
        return np.linalg.inv(matrix)
    lower = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
    return np.where(np.tri(len(matrix), dtype=bool), lower, lower.T)


def jacobi_svd(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Singular values and right vectors by preconditioned one-sided Jacobi rotations."""
    values, vectors = np.empty(matrices.shape[:-1]), np.empty(matrices.shape)
    for index in np.ndindex(matrices.shape[:-2]):
        # joba=2: both rows and columns may be graded. jobr=0: drop no small column.
        found, _, right, work, _, status = lapack.dgejsv(
            matrices[index], joba=2, jobu=0, jobv=0, jobr=0, jobt=0, jobp=0
        )
        if status:
            raise np.linalg.LinAlgError("The singular value decomposition did not converge.")
        values[index], vectors[index] = found * (work[0] / work[1]), right.T
    return values, vectors
