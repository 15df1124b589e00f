"""Columns and streams on which a fast route would be wrong without a word."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import pcr_backend as pcr
from pcr_backend.torch import PCA as Layer

from .devices import KIND, SIMULATED
from .support import assert_close, centred, low, needs_float64, to_numpy, truth

NOISE_RULES = ["mle", "bartlett", "marchenko_pastur", "gavish_donoho", "tracy_widom", "gcv"]
NOISE_RULES += ["screenot", "bai_ng", "onatski", "eigenvalue_ratio"]


@pytest.mark.parametrize("form", ["sparse", "weighted"])
@pytest.mark.parametrize("solver", ["auto", "iterative"])
@pytest.mark.parametrize("size", [1e2, 1e4, 1e7])
def test_one_column_in_large_units(dtype, form, solver, size):
    rng = np.random.default_rng(0)
    x = rng.random((1500, 500)) * (rng.random((1500, 500)) < 0.01)
    x = np.column_stack([x, rng.normal(0, size, 1500)]).astype(dtype)
    values, vectors = truth(x)
    table, weights = (sparse.csr_array(x), None) if form == "sparse" else (x, np.ones(1500))
    fit = pcr.PCA(5, solver=solver).fit(table, sample_weight=weights)
    assert_close(fit.explained_variance_, values[:5], rtol=1e-5)
    assert_close(fit.components_, vectors[:5], atol=1e-3)


@pytest.mark.parametrize("scale", [False, True])
def test_a_float32_total_gives_one_count_on_every_route(lib, scale):
    x = (low(9000, 32, 3) + 20).astype("float32")
    x[:, 5] = x[:, 1] + x[:, 2]
    for rows, weights in [(lib(x), None), (lib(x), np.ones(9000)), (iter([lib(x)]), None)]:
        assert pcr.PCA(scale=scale).fit(rows, sample_weight=weights).n_components_ == 3


DERIVED = {
    "a copy": lambda x: [x, x[:, 0]],
    "a copy in other units, first": lambda x: [-2.54 * x[:, 7], x],
    "several copies": lambda x: [x, x[:, :6], x[:, 0]],
    "a total": lambda x: [x, x.sum(1)],
    "a subtotal among its parts": lambda x: [x[:, :3], x[:, :6].sum(1), x[:, 3:]],
    "rows that sum to 0": lambda x: [x - x.mean(1, keepdims=True)],
}


@pytest.mark.filterwarnings("ignore:Some directions")
@pytest.mark.parametrize("kind", DERIVED)
def test_a_derived_column_adds_no_component(lib, dtype, kind):
    x = lib(np.column_stack(DERIVED[kind](low(1000, 20, 3))), dtype)
    assert pcr.retain(x, rules=NOISE_RULES).counts == dict.fromkeys(NOISE_RULES, 3)
    assert pcr.PCA("mle").fit(x).n_components_ == pcr.PCA("mle").partial_fit(x).n_components_ == 3


def test_a_derived_column_in_one_problem_of_a_stack(lib):
    x = np.stack([low(1000, 20, k, seed=k) for k in (3, 4)])
    x[0, :, 19] = 2 * x[0, :, 0]
    assert_close(pcr.PCA("mle").fit(lib(x)).n_components_, [3, 4])


@needs_float64
@pytest.mark.parametrize("shape", [(9000, 3), (20, 50)])
@pytest.mark.parametrize("base", [1_700_000_000_000_000_000, -(2**63), 2**63 - 300])
@pytest.mark.parametrize("spread", [2, 200])
def test_64_bit_integers_keep_their_last_digits(lib, shape, base, spread):
    small = np.random.default_rng(0).integers(0, spread, shape)
    small[:, 0] = 7
    x, (values, vectors) = lib(small + base), truth(small)
    weighted = pcr.PCA(2).fit(x, sample_weight=np.ones(shape[0]))
    streamed = pcr.PCA(2).fit(lib(each + base) for each in np.split(small, 20))
    for fit in (pcr.PCA(2).fit(x), weighted, streamed):
        assert_close(fit.explained_variance_, values[:2], rtol=1e-8)
        assert_close(fit.transform(x), centred(small) @ vectors[:2].T, atol=1e-6 * spread)
    assert pcr.spectrum(x, scale=True).rank == np.linalg.matrix_rank(centred(small))
    assert weighted.score(x) == pytest.approx(pcr.PCA(2).fit(small).score(small))


@pytest.mark.parametrize("dtype", ["uint64", "longdouble", "object"])
def test_other_dtypes_wider_than_float64(dtype):
    small = np.random.default_rng(0).integers(0, 200, (500, 3))
    x = small.astype(dtype) + np.array(2**63 + 2**40, dtype)
    assert_close(pcr.spectrum(x).eigenvalues, truth(x - x.min())[0], rtol=1e-10)


@pytest.mark.parametrize("batches", [1, 6, 300])
@pytest.mark.parametrize("start", [0, 0.8], ids=["throughout", "late"])
def test_a_float32_stream_that_drifts_far(lib, batches, start):
    trend = np.clip(np.linspace(0, 1, 60_000) - start, 0, None)
    x = (low(60_000, 20, 3) + 3e4 * trend[:, None]).astype("float32")
    spectrum = pcr.spectrum(lib(batch) for batch in np.split(x, batches))
    assert (spectrum.rank, spectrum.notes) == (20, ())
    assert_close(spectrum.eigenvalues, truth(x)[0], rtol=1e-3)


def test_a_plain_float32_stream_stays_in_float32(monkeypatch):
    from pcr_kernels import host

    dtypes, gram = [], host.centred_gram
    monkeypatch.setattr(
        host,
        "centred_gram",
        lambda x, w, dtype, **k: dtypes.append(dtype) or gram(x, w, dtype, **k),
    )
    pcr.spectrum(iter(np.split(low(40_000, 64, 3).astype("float32"), 8)), device="cpu")
    assert dtypes == ["float32"] * 8


def test_copies_of_a_stream_go_their_own_ways(lib):
    x = low(90, 6, 2)
    first = pcr.PCA(2).partial_fit(lib(x[:30]))
    second, pickled = copy.copy(first), pickle.dumps(pcr.PCA(2).partial_fit(x[:30]))
    first.partial_fit(lib(x[30:60]))
    second.partial_fit(lib(x[60:]))
    assert_close(first.explained_variance_, truth(x[:60])[0][:2], rtol=1e-10)
    assert_close(second.explained_variance_, truth(x[np.r_[:30, 60:90]])[0][:2], rtol=1e-10)
    assert x[7].tobytes() not in pickled


@pytest.mark.skipif(KIND in SIMULATED, reason="a simulated card has no inference mode")
def test_batches_inside_and_outside_inference_mode(device):
    x = torch.tensor(low(60, 6, 2), dtype=torch.float32, device=device)
    with torch.inference_mode():
        fit = pcr.PCA(2).partial_fit(x[:30])
    assert_close(fit.partial_fit(x[30:]).explained_variance_, truth(to_numpy(x))[0][:2], rtol=1e-5)


@pytest.mark.parametrize("frame_first", [True, False])
def test_column_names_outlive_a_batch_that_has_none(frame_first):
    x = low(40, 3, 1)
    frame, fit = pd.DataFrame(x.astype("float32"), columns=list("abc")), pcr.PCA(1)
    for batch in [frame, x] if frame_first else [x, frame]:
        fit.partial_fit(batch)
    assert list(fit.feature_names_in_) == list("abc")
    for method in (fit.partial_fit, fit.transform):
        with pytest.raises(ValueError, match="same order"):
            method(frame[list("cba")])


@pytest.mark.parametrize("factor", [1e-33, 1e20])
@pytest.mark.parametrize("scale", [False, True])
def test_an_extreme_column_leaves_a_float32_layer_in_float32(device, factor, scale):
    values = low(3000, 100, 5).astype("float32")
    values[:, 3] *= factor
    x = torch.tensor(values, device=device)
    layer = Layer(4, scale=scale).fit(x)
    assert {each.dtype for each in layer.buffers()} == {torch.float32}
    expected = centred(values, scale) @ truth(values, scale)[1][0]
    assert_close(layer(x)[:, 0], expected, atol=1e-5 * expected.max())


@pytest.mark.parametrize("failure", ["raises", "gives NaN"])
@pytest.mark.parametrize("shape", [(60, 8), (12, 40)])
def test_an_svd_that_fails_is_taken_another_way(monkeypatch, failure, shape):
    def failing(matrix):
        calls.append(matrix.shape)
        if failure == "raises":
            raise np.linalg.LinAlgError("SVD did not converge")
        return [part * np.nan for part in svd(matrix)]

    x, svd, calls = low(*shape, 3), np.linalg.svd, []
    values, vectors = truth(x)
    monkeypatch.setattr(np.linalg, "svd", failing)
    fit = pcr.PCA(3, solver="svd", device="cpu").fit(x)
    assert calls
    assert_close(fit.explained_variance_, values[:3], rtol=1e-12)
    assert_close(fit.components_, vectors[:3], atol=1e-10)


@needs_float64
def test_single_rows_too_large_to_square(lib):
    x = low(600, 3, 1)
    fit = pcr.PCA(3, scale=True)
    for row in x[:20]:
        fit.merge(pcr.PCA(3).partial_fit(lib(row[None] * 1e180)))
    assert_close(fit.explained_variance_, truth(x[:20], scale=True)[0], rtol=1e-10)


@pytest.mark.parametrize("shape", [(1500, 500), (500, 1500)], ids=["tall", "wide"])
@pytest.mark.parametrize("form", [sparse.csr_array, np.asarray])
@pytest.mark.parametrize("sizes", [[1e5], [1e5, 3e3, 1e2]], ids=["one", "three"])
def test_large_units_where_no_square_matrix_fits(monkeypatch, dtype, shape, form, sizes):
    rng = np.random.default_rng(0)
    x = rng.random(shape) * (rng.random(shape) < 0.02) * np.geomspace(9, 1, shape[1])
    x = np.column_stack([x, rng.normal(0, sizes, (shape[0], len(sizes)))]).astype(dtype)
    values, vectors = truth(x)
    monkeypatch.setattr("pcr_backend._solvers.strategy.fits", lambda table, side: False)
    fit = pcr.PCA(6, device="cpu").fit(form(x))
    assert fit.spectrum_.solver == "iterative"
    assert_close(fit.explained_variance_, values[:6], rtol=1e-5 if dtype == "float32" else 1e-9)
    assert_close(fit.components_, vectors[:6], atol=1e-3 if dtype == "float32" else 1e-6)
    assert_close(fit.noise_variance_, values[6:].sum() / (x.shape[1] - 6), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("n", [40, 500])
@pytest.mark.parametrize("scale", [False, True])
def test_peaks_whose_tails_underflow(lib, dtype, n, scale):
    centres = np.random.default_rng(0).normal(200, 2, (n, 1))
    values = np.exp(-0.5 * ((np.arange(400) - centres) / 4) ** 2).astype(dtype)
    x = lib(values)
    fit = pcr.PCA(3, scale=scale).fit(x)
    assert_close(to_numpy(fit.transform(x)).var(0, ddof=1), fit.explained_variance_, rtol=1e-4)
    assert_close(pcr.spectrum(x, scale=scale).components(3), fit.components_, atol=1e-3)
    if not scale:
        assert_close(fit.explained_variance_, truth(values)[0][:3], rtol=1e-4)


def test_a_subnormal_column_gives_finite_scores():
    values = low(300, 8, 2).astype("float32")
    values[:, 3] *= 1e-40
    x, expected = torch.tensor(values), centred(values, True) @ truth(values, True)[1][:2].T
    assert_close(Layer(2, scale=True).fit(x)(x), expected, atol=1e-4)
    assert_close(pcr.PCA(2, scale=True).fit_transform(values), expected, atol=1e-4)


def test_large_integers_on_any_device(lib):
    small = np.random.default_rng(0).integers(0, 200, (90_000, 12))
    x = lib(small + 10**9, "int32")
    scores = to_numpy(pcr.PCA(3).fit_transform(x))
    assert_close(scores.var(0, ddof=1, dtype=float), truth(small)[0][:3], rtol=1e-5)


def test_integers_that_float64_would_flatten_are_refused():
    small = np.random.default_rng(0).integers(0, 200, (50, 3))
    large = small + 17 * 10**17
    gappy = pd.DataFrame(large, dtype="Int64").mask(small == small[1, 1])
    for call in [
        lambda: pcr.PCR().fit(small, large[:, 0]),
        lambda: pcr.PCA(2).fit(sparse.csr_array(large)),
        lambda: pcr.PCA(2, missing="impute").fit(gappy),
    ]:
        with pytest.raises(ValueError, match="Subtract its least value"):
            call()
    assert pcr.PCR().fit(small, small[:, 0] * 10**9 + large[0, 0]).coef_[0] == pytest.approx(1e9)
