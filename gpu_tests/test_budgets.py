"""What a call may ask of a card, counted on the simulated ones. docs/contributing.md lists it."""

import numpy as np
import pytest

import pcr_backend as pcr
from benchmarks.workloads import embeddings
from tests.devices import DEVICE, KIND, SIMULATED
from tests.support import assert_close, low

if KIND not in SIMULATED or DEVICE != "cuda":
    pytest.skip("only a simulated CUDA card keeps a ledger", allow_module_level=True)

from tests.devices.strict_device import busy, counted

TABLES = {
    "a clear gap": lambda: low(100_000, 256, 10).astype("float32") + 100,
    "a smooth spectrum": lambda: embeddings(100_000, 256),
}


@pytest.fixture(scope="module", params=TABLES)
def values(request):
    return TABLES[request.param]()


@pytest.fixture
def x(lib, values):
    return lib(values)


def test_a_fit(x):
    with counted() as ledger:
        pcr.PCA(10).fit(x)
    assert ledger.ops <= 80 and ledger.syncs <= 4
    assert ledger.traffic <= {"h100": 10, "rtx4090": 7}[KIND] * x.nbytes
    assert ledger.peak <= 2 * x.nbytes
    assert ledger.to_host + ledger.to_device < 20_000


def test_a_card_does_not_iterate_where_one_eigensolve_is_quicker(lib):
    x = lib(embeddings(20_000, 768))
    with counted() as ledger:
        pcr.PCA(10).fit(x)
    assert ledger.syncs <= 6


@pytest.mark.parametrize("shape", [(12_000, 1536), (300, 2000)], ids=["tall", "wide"])
@pytest.mark.parametrize("weighted", [False, True])
def test_host_data_is_uploaded_once(lib, shape, weighted):
    x = embeddings(*shape)
    x[:, 5] = 0
    with counted() as ledger:
        pcr.PCA(10, device="cuda").fit(x, sample_weight=np.ones(len(x)) if weighted else None)
    assert x.nbytes <= ledger.to_device < 1.05 * x.nbytes


def test_retain(x):
    with counted() as ledger:
        report = pcr.retain(x)
    assert len(report) >= 23
    assert ledger.ops <= 3000 and ledger.syncs <= 20


@pytest.mark.parametrize("null", ["gaussian", "sign_flip", "permutation"])
def test_parallel_analysis_draws_on_the_device(lib, null):
    values = embeddings(*((10_000, 256) if null == "gaussian" else (1000, 32)))
    rule, spectrum = pcr.rules.Parallel(null=null), pcr.spectrum(lib(values))
    with counted() as ledger:
        result = rule(spectrum)
    assert ledger.to_device < 500_000  # a table of normal quantiles, and each draw's diagonal
    assert_close(result.threshold, rule(values).threshold, rtol=1e-4)


@pytest.mark.parametrize("where", ["card", "host"])
def test_a_busy_card_takes_smaller_blocks(x, values, where):
    expected = pcr.PCA(10).fit(x)
    with busy(free=x.nbytes // 4):
        fit = pcr.PCA(10, device="cuda").fit(x if where == "card" else values)
        scores = fit.transform(x if where == "card" else values)
    assert_close(fit.explained_variance_, expected.explained_variance_, rtol=1e-5)
    assert_close(scores, expected.transform(x), atol=1e-2)


def test_a_card_too_full_for_the_matrix_says_so(lib):
    x = lib(np.ones((3000, 2000)), "float32")
    with busy(free=10_000_000), pytest.raises(MemoryError, match="2,000 x 2,000 matrices"):
        pcr.PCA().fit(x)


def test_partial_fit_on_average(lib):
    batches, model = lib(embeddings(256 * 48, 768)).split(256), pcr.PCA(10)
    with counted() as ledger:
        for batch in 5 * batches:
            model.partial_fit(batch)
        assert model.n_samples_ == 240 * 256  # so that no row is left waiting
    assert ledger.ops <= 20 * 240 and ledger.traffic <= 10e6 * 240


@pytest.mark.parametrize("noise", [1, 0], ids=["noisy", "so exact that each fold reads its rows"])
def test_a_regression(lib, x, noise):
    y = x[:, :5].sum(1) + lib(np.random.default_rng(0).normal(0, noise, len(x)), "float32")
    with counted() as ledger:
        pcr.PCR().fit(x, y)
    assert ledger.ops <= 700 and ledger.syncs <= 15


def test_partial_least_squares(x):
    y = x[:, :5].sum(1) + x[:, 7] ** 2
    with counted() as ledger:
        pcr.PLS(max_components=20).fit(x, y)
    assert ledger.ops <= 2500 and ledger.syncs <= 20


def test_a_diagnosis_leaves_the_rows_on_the_card(x):
    model = pcr.PCA(10).fit(x)
    model.diagnose(x[:1])  # which measures the limits, on the host
    with counted() as ledger:
        model.diagnose(x)
    assert ledger.ops <= 150 and ledger.syncs <= 2 and ledger.to_host < 100


@pytest.mark.parametrize("kind", ["rows that sum to 0", "mixed units"])
def test_ill_conditioned_folds_are_still_solved_together(lib, kind):
    values = low(20_000, 64, 5)
    y = values[:, 0] + np.random.default_rng(1).normal(size=20_000)
    if kind == "mixed units":
        values *= np.geomspace(1e3, 1e-2, 64)
    else:
        values -= values.mean(1, keepdims=True)
    x = lib(values, "float32")
    with counted() as ledger:
        pcr.PCR().fit(x, y)
    assert sum(call.name == "_linalg_eigh" for call in ledger.calls) < 10


def test_a_busy_card_is_not_sent_a_whole_table_with_missing_values(values, lib):
    gappy = values.copy()
    gappy[7, 7] = np.nan
    with busy(free=values.nbytes // 4):
        fit = pcr.PCA(3, missing="drop", device="cuda").fit(gappy)
        assert np.isnan(fit.transform(gappy)[:, 0]).sum() == 1
    assert fit.n_samples_ == len(values) - 1
