"""Sparse tensors and CuPy's sparse matrices give the dense answer, where they are."""

import numpy as np
import pytest
import torch
from scipy import sparse

import pcr_backend as pcr
from pcr_backend.torch import PCA as Layer
from pcr_kernels.torch_backend import TorchBackend
from pcr_kernels.torch_rows import TorchRows

from .devices import KIND, SIMULATED
from .support import assert_close, centred, truth
from .test_sparse import counts

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* tensor support is in beta")


@pytest.fixture
def compress(lib, monkeypatch):
    """Turn a NumPy array into a sparse matrix that this library's own products multiply."""
    if lib.name not in ("torch", "cupy") or KIND == "apple":
        pytest.skip("this library has no sparse matrix of its own here")
    if lib.name == "torch" and KIND is None:  # the CPU's tensors would be handed to SciPy
        monkeypatch.setattr(
            TorchBackend, "_sparse_reader", lambda self, x, graph: (self, TorchRows.of(x))
        )

    def compressed(x):
        rows = sparse.csr_array(x)
        values, columns, starts = map(lib, (rows.data, rows.indices, rows.indptr))
        if lib.name == "cupy":
            from cupyx.scipy.sparse import csr_matrix

            return csr_matrix((values, columns, starts), shape=x.shape)
        if KIND in SIMULATED:  # which has the products of sparse tensors, but not their type
            return TorchRows(values, columns, rows.indptr, x.shape[1])
        return torch.sparse_csr_tensor(starts, columns, values, x.shape, check_invariants=True)

    return compressed


@pytest.mark.parametrize("shape", [(500, 120), (60, 300)])
@pytest.mark.parametrize("solver", ["auto", "svd", "iterative"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_fit_stays_in_its_library(lib, compress, dtype, shape, solver, weighted):
    x = counts(*shape)
    x[:, 1] = 1000 + 5 * np.random.default_rng(1).standard_normal(len(x))
    x, weights = x.astype(dtype), np.arange(len(x)) % 3 if weighted else np.ones(len(x), int)
    fit = pcr.PCA(4, solver=solver).fit(compress(x), None, lib(weights) if weighted else None)
    values, vectors = truth(np.repeat(x, weights, axis=0))
    scores, tolerance = fit.transform(compress(x)), 2e-6 if dtype == "float32" else 1e-12
    assert solver in ("auto", fit.spectrum_.solver)
    assert lib.holds(fit.components_, dtype) and lib.holds(scores, dtype)
    assert_close(fit.explained_variance_, values[:4], rtol=tolerance)
    assert_close(scores, (x - np.average(x, 0, weights)) @ vectors[:4].T, atol=1e3 * tolerance)


def test_rules_streams_and_regression(lib, compress):
    x = counts(300, 20, density=0.3)
    y = x[:, :10].sum(axis=1) + np.random.default_rng(3).standard_normal(len(x))
    assert pcr.retain(compress(x), scale=True).counts == pcr.retain(x, scale=True).counts
    stream = pcr.PCA(3).fit(compress(part) for part in np.split(x, [1, 100]))
    assert_close(stream.explained_variance_, truth(x)[0][:3], rtol=1e-12)
    groups = np.arange(len(x)) % 5
    fit, dense = (
        pcr.PCR(cv=5).fit(*pair, groups=groups) for pair in ((compress(x), lib(y)), (x, y))
    )
    assert_close(fit.predict(compress(x)), dense.predict(x), atol=1e-8)


def test_gaps_are_located_or_dropped(lib, compress):
    x = counts(40, 9, density=0.3)
    x[17, 5] = np.nan
    with pytest.raises(ValueError, match=r"NaN in column 5 \(row 17\)"):
        pcr.PCA(2, solver="iterative").fit(compress(x))
    fit, dense = (pcr.PCA(2, missing="drop").fit(each) for each in (compress(x), x))
    assert_close(fit.components_, dense.components_, atol=1e-12)
    assert_close(fit.transform(compress(x))[18:], dense.transform(x)[18:], atol=1e-12)


LAYOUTS = {
    "coo": torch.Tensor.to_sparse_coo,
    "csr": torch.Tensor.to_sparse_csr,
    "csc": torch.Tensor.to_sparse_csc,
    "bsr": lambda x: x.to_sparse_bsr((2, 2)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("given", ["bfloat16", "float32", "int64"])
def test_every_layout_of_a_cpu_tensor(layout, given):
    x = counts(50, 12)
    tensor = LAYOUTS[layout](torch.from_numpy(x).to(getattr(torch, given)))
    scores = pcr.PCA(3).fit_transform(tensor)
    assert scores.dtype == (torch.float64 if given == "int64" else torch.float32)
    assert_close(scores, centred(x) @ truth(x)[1][:3].T, atol=1e-5)
    assert_close(Layer(3).fit(tensor).explained_variance_, truth(x)[0][:3], rtol=1e-6)


def test_repeated_entries_of_a_tensor_add_up():
    places, values = [[0, 0, 0, 1, 2], [1, 0, 1, 0, 1]], torch.tensor([1.0, 2, 4, 5, 7])
    x = torch.sparse_coo_tensor(places, values, check_invariants=True)
    assert_close(pcr.spectrum(x).eigenvalues, truth([[2, 5], [5, 0], [0, 7]])[0], rtol=1e-6)
    assert not x.is_coalesced()


def test_what_a_sparse_tensor_cannot_do_is_refused():
    x = torch.from_numpy(counts(50, 12))
    with pytest.raises(ValueError, match="rows and columns"):
        pcr.spectrum(x.reshape(2, 25, 12).to_sparse())
    with pytest.raises(ValueError, match="sparse along both axes"):
        pcr.spectrum(x.to_sparse(1))
    with pytest.raises(TypeError, match="Gradients do not flow"):
        pcr.PCA(2).fit_transform(x.to_sparse().requires_grad_())
