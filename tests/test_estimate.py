"""The default rule on large sparse and wide tables, with no square matrix."""

import numpy as np
import pytest
from scipy import sparse

import pcr_backend as pcr
from benchmarks.workloads import documents, embeddings
from pcr_backend._data.reading import read_table
from pcr_backend._solvers import density, resolution

from .support import assert_close, low, to_numpy

TEXTS = documents(1500, 1300, 150, topics=6)


@pytest.fixture(autouse=True)
def small_tables_count_as_large(monkeypatch):
    monkeypatch.setattr(density, "_LEAST_SIDE", 1100)
    # On so small a table, an exact solve would be chosen for the components.
    monkeypatch.setattr(
        "pcr_backend._solvers.strategy._steps_on_rows", lambda t, s, k: 500 * bool(k)
    )


def assert_as_the_exact_route(x, count, **options):
    fit, exact = pcr.PCA(**options).fit(x), pcr.PCA(solver="gram", **options).fit(x)
    assert (fit.spectrum_.solver, exact.spectrum_.solver) == ("iterative", "gram")
    assert fit.retention_.n_components == exact.retention_.n_components == count
    assert fit.n_components_ == exact.n_components_
    assert_close(fit.explained_variance_, exact.explained_variance_, rtol=1e-5)
    assert fit.retention_.confidence > 0.8
    assert to_numpy(fit.retention_.probabilities).sum() == pytest.approx(1, abs=1e-5)
    return fit


@pytest.mark.cpu_only
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}], ids=str)
def test_sparse_rows(options):
    assert_as_the_exact_route(TEXTS, 5 + ("center" in options), **options)


def test_a_wide_table_with_loud_columns(lib):
    x = 3 * low(1100, 1400, 6)
    x[:, :12] += np.random.default_rng(1).normal(0, 40, (1100, 12))
    with pytest.warns(UserWarning, match="carry the 6 shared"):
        assert assert_as_the_exact_route(lib(x, "float32"), 6).n_components_ == 18


@pytest.mark.cpu_only
def test_more_components_than_the_first_run_finds():
    assert_as_the_exact_route(2 * low(1100, 1400, 250).astype("float32"), 250, scale=True)


@pytest.mark.cpu_only
def test_the_estimate_follows_the_whole_spectrum():
    estimate = density.correlations(read_table(TEXTS), 16)
    exact, known = pcr.spectrum(TEXTS, scale=True).eigenvalues, int(estimate.resolved)
    assert known >= 5
    assert_close(estimate.values[:5], exact[:5], rtol=1e-4)
    assert_close(estimate.values, exact, rtol=0.05, atol=0.05)


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:The rule 'auto' keeps no")
@pytest.mark.parametrize(
    "x",
    [embeddings(1100, 1200), sparse.random_array((1200, 1100), density=0.2, rng=0)],
    ids=["a decline", "noise"],
)
def test_a_table_that_keeps_most_of_its_variance_is_solved_whole(x):
    fit = pcr.PCA().fit(x)
    assert fit.spectrum_.solver != "iterative" and fit.explained_variance_ratio_.sum() >= 0.95


@pytest.mark.cpu_only
@pytest.mark.parametrize("rank", [1, 7])
def test_a_table_with_no_noise_keeps_its_rank(rank):
    assert pcr.PCA().fit(low(1100, 1200, rank, noise=0)).n_components_ == rank


@pytest.mark.cpu_only
@pytest.mark.parametrize("stream", [False, True])
def test_a_tall_table_of_many_columns_takes_one_whole_eigensolve(monkeypatch, stream):
    x, solves = 3 * low(2100, 2000, 6), []
    x[:, :12] += np.random.default_rng(1).normal(0, 40, (2100, 12))
    x, solve = x.astype("float32"), resolution.eigensolves
    monkeypatch.setattr(resolution, "eigensolves", lambda *each: solves.append(1) or solve(*each))
    with pytest.warns(UserWarning, match="18 components to carry the 6 shared"):
        fit = pcr.PCA().fit(iter([x]) if stream else x)
    assert len(solves) == 1
    assert fit.spectrum_.solver == "iterative"
    assert_close(fit.explained_variance_, pcr.spectrum(x).eigenvalues[:18], rtol=1e-5)
    assert fit.set_n_components("auto").n_components_ == 18
