"""The library-call route for GPUs: its products, its eigensolves and its transfers."""

import numpy as np
import pytest
import torch

import pcr_backend as pcr
from pcr_kernels import backend_for, run_products
from pcr_kernels.accelerator import KERNEL_SWITCH
from tests.devices import KIND, SIMULATED
from tests.support import assert_close, centred, low, to_numpy, truth


def assert_accurate(card, x, values, weights=None):
    """Each covariance entry is within its promised share of the two standard deviations."""
    dtype = card.product_dtype(values.shape, values.dtype.name, weights is not None)
    with card.guard():
        given = None if weights is None else card.put(weights)
        scatter = to_numpy(card.centred_gram(x, given, dtype)[2])
    rows = centred(values if weights is None else np.repeat(values, weights, axis=0))
    # Short products, since the host's long float64 sums have the same bias.
    exact = sum(run.T @ run for run in np.array_split(rows, len(rows) // 200 + 1))
    norms = np.sqrt(np.diag(exact))
    share = 5e-6 if values.dtype == np.float32 else 1e-13
    assert np.all(np.abs(scatter - exact) <= share * np.outer(norms, norms))


def awkward_columns(n, dtype="float32"):
    rng = np.random.default_rng(0)
    flags = rng.random((n, 24)) < np.geomspace(0.001, 0.5, 24)
    two_valued = flags * rng.uniform(0.1, 10, 24)
    relu = np.maximum(rng.standard_normal((n, 4)), 0)
    trend = np.arange(n)[:, None] * 0.1 + 1e6
    return np.hstack([two_valued, np.sort(two_valued, axis=0), flags, relu, trend]).astype(dtype)


def rare_values(n, dtype):
    """Values too rare to call for short runs, in one stretch of the rows or with a period."""
    rng, row = np.random.default_rng(0), np.arange(n)[:, None]
    stretches = row < n * rng.uniform(0.05, 0.12, 160)
    periodic = row % np.resize([10, 12, 14, 24, 28, 30, 31, 32], 64) == 0
    return (np.hstack([stretches, periodic]) * rng.uniform(1, 2, 224)).astype(dtype)


@pytest.mark.parametrize("shape", [(70_001, 13), (2051, 129), (700, 300)])
def test_ragged_blocks_runs_and_panels(lib, card, dtype, shape, monkeypatch):
    monkeypatch.setattr(run_products, "_WORTH_PANELS", 0)
    values = (low(*shape, 3) + 1000).astype(dtype)
    assert_accurate(card, lib(values), values)


def test_equal_terms_added_one_by_one(lib, card, dtype, monkeypatch):
    """The order of cuBLAS's additions, which is the worst for rounding."""

    def one_by_one(runs, panel):
        total = 0
        for row in range(runs.shape[-2]):
            total = total + runs[..., row, panel, None] * runs[..., row, None, panel.start :]
        return total

    monkeypatch.setattr(card, "block_bytes", 1 << 25)
    for values in (awkward_columns(20_011, dtype), rare_values(29 * 448, dtype)):
        assert_accurate(card, lib(values), values)
        with monkeypatch.context() as patch:
            patch.setattr(card, "_panel_products", one_by_one)
            assert_accurate(card, lib(values), values)


def test_weights(lib, card):
    values = awkward_columns(9001)
    assert_accurate(card, lib(values), values, np.random.default_rng(1).integers(0, 4, 9001))


def test_views_are_read_in_place(lib, card):
    values = low(9000, 140, 3).astype("float32")
    assert_accurate(card, lib(values.T).T, values)
    assert_accurate(card, lib(values)[::2, 5:], values[::2, 5:])


def test_only_one_triangle_is_multiplied(lib, card, monkeypatch):
    multiply, cells = card._panel_products, []

    def counted(runs, panel):
        products = multiply(runs, panel)
        cells.append(products.shape[-2] * products.shape[-1])
        return products

    monkeypatch.setattr(card, "_panel_products", counted)
    monkeypatch.setattr(run_products, "_WORTH_PANELS", 0)
    with card.guard():
        card.gram(lib(np.ones((8, 1024)), "float32"))
    assert sum(cells) == 1024 * 1024 * 36 // 64


@pytest.mark.skipif(KIND not in SIMULATED, reason="the card is not known")
def test_float64_products_only_where_they_are_fast(card):
    fast = KIND == "h100"
    assert card.product_dtype((10**6, 512), "float32", False) == ("float64" if fast else "float32")


@pytest.mark.parametrize("shape", [(30_000, 40), (90, 4000)], ids=["tall", "wide"])
def test_a_fit(lib, card, shape):
    values = (low(*shape, 3, noise=0.05) + 100).astype("float32")
    fit = pcr.PCA(3).fit(lib(values))
    eigenvalues, components = truth(values)
    assert lib.holds(fit.components_, "float32")
    assert_close(fit.explained_variance_, eigenvalues[:3], atol=1e-5 * eigenvalues[0])
    assert_close(fit.transform(lib(values)), centred(values) @ components[:3].T, atol=1e-3)


@pytest.mark.parametrize("p", [8, 40])
@pytest.mark.parametrize("version", [torch.__version__, type(torch.__version__)("2.11.0")])
def test_a_stack(lib, card, p, version, monkeypatch):
    monkeypatch.setattr(torch, "__version__", version)
    values = np.stack([low(1500, p, 3, seed=seed) for seed in range(6)]).astype("float32")
    found = pcr.spectrum(lib(values.reshape(2, 3, 1500, p)))
    eigenvalues, components = map(np.array, zip(*map(truth, values), strict=True))
    assert_close(found.eigenvalues, eigenvalues.reshape(2, 3, p), atol=1e-5 * eigenvalues.max())
    assert_close(found.components(3), components[:, :3].reshape(2, 3, 3, p), atol=1e-4)
    with card.guard():
        matrices = card.put(
            np.stack([np.diag(row[::-1]) for row in eigenvalues]).reshape(2, 3, p, p)
        )
        assert_close(card.eigvalsh(matrices), eigenvalues.reshape(2, 3, p), rtol=1e-12)


def test_more_matrices_than_one_call_can_solve(lib):
    backend, sizes = lib.backend, np.arange(1.0, 40_001).reshape(200, 200, 1)
    with backend.guard():
        matrices = backend.put(sizes[..., None] * np.array([[2.0, 1], [1, 2]]))
        values, vectors = backend.eigh(matrices)
        assert_close(backend.eigvalsh(matrices), sizes * [3, 1], rtol=1e-12)
        assert_close(values, sizes * [3, 1], rtol=1e-12)
        assert_close(abs(to_numpy(vectors(1)).sum(-1)), np.full(sizes.shape, 2**0.5), rtol=1e-12)


@pytest.mark.parametrize("layout", ["memory map", "reversed", "fortran", "swapped", "int16"])
def test_host_data_is_streamed(card, cuda, tmp_path, monkeypatch, layout):
    values = np.round(100 * low(20_000, 40, 3)).astype("float32")
    np.save(tmp_path / "x.npy", values)
    x = {
        "memory map": np.load(tmp_path / "x.npy", mmap_mode="r"),
        "reversed": values[::-1].copy()[::-1],
        "fortran": np.asfortranarray(values),
        "swapped": values.astype(">f4"),
        "int16": values.astype("int16"),
    }[layout]
    send, sent = card._send, []
    monkeypatch.setattr(card, "_send", lambda *pair: sent.append(pair[0].nbytes) or send(*pair))

    fit = pcr.PCA(3, device="cuda").fit(x)
    assert x.nbytes <= sum(sent) < 1.1 * x.nbytes  # once, in its own dtype
    assert max(sent) <= card.staging_bytes
    eigenvalues, components = truth(values)
    scores = fit.transform(x)
    for result in (fit.components_, scores, fit.inverse_transform(scores)):
        assert type(result) is np.ndarray and result.dtype == np.float32
    assert_close(fit.explained_variance_, eigenvalues[:3], atol=1e-5 * eigenvalues[0])
    assert_close(scores, centred(values) @ components[:3].T, atol=0.02)


def test_a_projection_is_the_backends_own_array_wherever_the_rows_are(lib, card):
    x, matrix = np.ones((50_000, 16), "float32"), card.put(np.ones((16, 2)), "float32")
    with card.guard():
        for rows in (x, lib(x)):
            out, finite = card.project(rows, None, matrix, matrix[:1], "float32")
            assert finite and lib.holds(out) and np.all(to_numpy(out) == 17)
        x[-1, 0] = np.nan
        assert not card.project(x, None, matrix, matrix[:1], "float32")[1]


def test_cpu_tensors_come_back_as_cpu_tensors(card, cuda):
    x = torch.from_numpy(low(5000, 20, 3)).bfloat16()
    fit = pcr.PCA(3, device="cuda").fit(x)
    scores = fit.transform(x)
    assert scores.is_cpu and scores.dtype == fit.components_.dtype == torch.float32
    assert_close(scores, pcr.PCA(3).fit_transform(x), atol=1e-4)


def test_two_copies_travel_at_most(card, cuda, monkeypatch):
    class Copy:
        def synchronize(self):
            travelling.remove(self)

    def late(pinned, target):
        travelling.append(Copy())
        most.append(len(travelling))
        return travelling[-1]

    travelling, most = [], []
    monkeypatch.setattr(card, "_send", late)
    card.upload(np.zeros((5, card.staging_bytes // 4), "float32"), "float32")
    assert most == [1, 2, 2, 2, 2]


@pytest.mark.parametrize(("switch", "calls"), [("", []), ("float64", [False]), ("split", [True])])
def test_the_kernel_runs_only_on_request(lib, card, cuda, monkeypatch, switch, calls):
    def fused(x, split, multiprocessors):
        made.append(split)
        return [
            card.put(part) for part in backend_for(values).centred_gram(values, None, "float64")
        ]

    values, made = low(6000, 40, 3).astype("float32"), []
    monkeypatch.setenv(KERNEL_SWITCH, switch)
    monkeypatch.setattr(card, "_fused", fused)
    pcr.spectrum(lib(values))
    # Neither of these suits it.
    pcr.spectrum(lib(values), sample_weight=np.ones(6000))
    pcr.spectrum(values, device="cuda")
    assert made == calls


def test_an_unknown_kernel_is_refused(lib, cuda, monkeypatch):
    monkeypatch.setenv(KERNEL_SWITCH, "fast")
    with pytest.raises(ValueError, match="PCR_GRAM_KERNEL='fast' is unknown"):
        pcr.spectrum(lib(low(50, 4, 2)))
