"""No failure of a LAPACK routine, loud or silent, reaches the user."""

import numpy as np
import pytest
from scipy.linalg import lapack as routines

import pcr_backend as pcr
from pcr_kernels import lapack

from .support import assert_close, low

P = 264
MATRIX = np.cov(low(400, P, 3).T)


def assert_eigenpairs(matrix, k):
    values, leading = lapack.lazy_eigh(matrix)
    vectors, tolerance = leading(k), 1e-12 * np.abs(matrix).max() * len(matrix)
    assert_close(values, np.linalg.eigvalsh(matrix)[::-1], atol=tolerance)
    assert_close(vectors @ vectors.T, np.eye(k), atol=1e-12)
    assert_close(vectors @ matrix, values[:k, None] * vectors, atol=tolerance)


@pytest.mark.parametrize("shape", [(1000, 257), (300, 1000)])
def test_a_constant_table_has_orthonormal_components(lib, dtype, shape):
    pca = pcr.PCA(2).fit(lib(np.ones(shape), dtype))
    assert_close(pca.components_ @ pca.components_.mT, np.eye(2), atol=1e-6)
    assert_close(pca.explained_variance_, 0)


@pytest.mark.parametrize("k", [1, 5, 33, P])
@pytest.mark.parametrize(
    "matrix",
    [
        np.zeros((P, P)),
        np.eye(P),
        np.ones((P, P)),
        np.diag(np.arange(P) == 7) * 1.0,
        np.diag(np.geomspace(1e-300, 1, P)),
        np.kron(np.eye(P // 4), np.ones((4, 4))),
        MATRIX * 1e-300,
    ],
)
def test_degenerate_matrices(matrix, k):
    assert_eigenpairs(matrix, k)


@pytest.fixture(params=["status", "nan"])
def sabotage(request, monkeypatch):
    """Make routines fail: with a status and a wrong result, or with NaN and a status of 0."""

    def spoil(name):
        routine = getattr(routines, name)

        def failing(*arguments, **options):
            first, *rest, _ = routine(*arguments, **options)
            if request.param == "nan":
                return first * np.nan, *rest, 0
            return first * 2, *rest, 1

        monkeypatch.setattr(routines, name, failing)

    return spoil


def test_a_failed_inverse_iteration(sabotage):
    sabotage("dstein")
    assert_eigenpairs(MATRIX, 3)


@pytest.mark.parametrize("columns", [np.eye(P, 3), np.zeros((P, 3))])
def test_wrong_vectors_with_a_status_of_zero(monkeypatch, columns):
    monkeypatch.setattr(routines, "dstein", lambda *_: (columns, 0))
    assert_eigenpairs(MATRIX, 3)


@pytest.mark.parametrize("drivers", [["sterf"], ["stevd"], ["stevd", "stemr"]])
def test_failed_tridiagonal_solvers(monkeypatch, drivers):
    solve = lapack.eigh_tridiagonal

    def failing(*bands, **options):
        if options["lapack_driver"] in drivers:
            raise np.linalg.LinAlgError
        return solve(*bands, **options)

    monkeypatch.setattr(lapack, "eigh_tridiagonal", failing)
    assert_eigenpairs(MATRIX, 100)


@pytest.mark.parametrize("name", ["dpotrf", "dpotri"])
def test_a_failed_cholesky_inverse(sabotage, name):
    sabotage(name)
    assert_close(lapack.cholesky_inverse(MATRIX) @ MATRIX, np.eye(P), atol=1e-10)


def test_a_singular_matrix_is_inverted_within_rounding():
    inverse = lapack.cholesky_inverse(np.diag([4.0, 2.0, 0.0]))
    assert_close(inverse, np.diag([0.25, 0.5, 2.0**50]), rtol=1e-15)


def test_a_failed_jacobi_svd_keeps_the_small_values(sabotage):
    rng = np.random.default_rng(0)
    graded = rng.standard_normal((40, 40)) * rng.permutation(np.geomspace(1, 1e-30, 40))
    expected, directions = lapack.jacobi_svd(graded)
    sabotage("dgejsv")
    values, vectors = lapack.jacobi_svd(graded)
    assert_close(values, expected, rtol=1e-10)
    assert_close(np.abs(np.sum(vectors * directions, axis=1)), 1, atol=1e-10)
