"""Whole fits on a CUDA device. test_kernel runs these again with each fused kernel."""

import numpy as np
import pytest
import torch

import pcr_backend as pcr
from benchmarks.gpu import exact_eigenvalues, table
from pcr_kernels.accelerator import KERNEL_SWITCH
from tests.devices import DEVICE, KIND, SIMULATED
from tests.support import assert_close, low, to_numpy

#: A simulated card computes on the CPU, so its tables and its blocks are this many times smaller.
SHRINK = 32 if KIND in SIMULATED else 1


@pytest.fixture(autouse=True)
def kernel(monkeypatch):
    monkeypatch.delenv(KERNEL_SWITCH, raising=False)


def rows(n):
    return n // SHRINK


def assert_exact(values, x):
    exact = to_numpy(exact_eigenvalues(x))
    assert_close(values, exact[: values.shape[0]], atol=1e-5 * exact[0])


@pytest.mark.parametrize("shape", [(200_003, 150), (300, 20_000)], ids=["tall", "wide"])
def test_agreement_with_the_cpu(gpu, shape):
    values = (low(rows(shape[0]) if shape[0] > 300 else 300, shape[1], 4) + 100).astype("float32")
    x = gpu.lib(values)
    ours, cpu = pcr.PCA(4, scale=True).fit(x), pcr.PCA(4, scale=True).fit(values)
    assert gpu.lib.holds(ours.components_, "float32")
    assert_close(ours.explained_variance_, cpu.explained_variance_, rtol=2e-5)
    assert_close(ours.components_, cpu.components_, atol=1e-3)
    assert np.array_equal(to_numpy(x), values)


def test_tf32_and_autocast_change_nothing(gpu):
    x = gpu.view(table(20_000, 128, DEVICE))
    plain = pcr.PCA(8).fit_transform(x)
    with gpu.fast_arithmetic():
        assert_close(pcr.PCA(8).fit_transform(x), plain, atol=1e-5)  # TF32 would give 1e-3


def test_a_side_stream(gpu):
    source = table(rows(100_000), 128, DEVICE)
    x, target = gpu.view(source), gpu.view(torch.zeros_like(source))
    target[...] = x
    expected = pcr.PCA(8).fit_transform(
        target
    )  # compiles everything, which would outlast the delay
    target[...] = 0
    with gpu.busy_side_stream():
        target[...] = x
        scores = pcr.PCA(8).fit_transform(target)
    assert_close(scores, expected, atol=1e-4)


def test_only_a_fixed_few_numbers_reach_the_host(gpu, monkeypatch):
    monkeypatch.setattr(gpu.backend, "block_bytes", (1 << 22) // SHRINK)
    x = gpu.view(table(rows(2_000_000), 128, DEVICE))
    short, long = (
        gpu.copies_to_host(lambda part=part: pcr.PCA(8).fit_transform(part))
        for part in (x[: len(x) // 16], x)
    )
    assert short, "the profiler saw nothing"
    # There are many more blocks, and cuSOLVER's own reads depend a little on the matrix.
    assert len(long) <= len(short) + (0 if KIND in SIMULATED else 20)
    assert sum(long) < 4 * 8 * 128**2


def test_no_copy_of_the_data_is_made(gpu, monkeypatch):
    monkeypatch.setattr(gpu.backend, "block_bytes", (1 << 25) // SHRINK)
    x = gpu.view(table(rows(4_000_000), 256, DEVICE))
    peak = gpu.peak_bytes(lambda: pcr.PCA(8).fit(x))
    assert 0 < peak < x.nbytes / 8


def test_host_data_larger_than_the_memory_that_it_uses(gpu, cuda, monkeypatch, tmp_path):
    monkeypatch.setattr(gpu.backend, "block_bytes", (1 << 23) // SHRINK)
    on_device = table(rows(2_000_000), 128, DEVICE)
    np.save(tmp_path / "x.npy", to_numpy(on_device))
    x, fit, scores = np.load(tmp_path / "x.npy", mmap_mode="r"), pcr.PCA(8, device="auto"), []
    pcr.PCA(8).fit_transform(gpu.view(on_device[:2000]))  # cuBLAS takes its workspace once
    peak = gpu.peak_bytes(lambda: scores.append(fit.fit_transform(x)))
    assert 0 < peak < x.nbytes / 4
    assert type(scores[0]) is type(fit.components_) is np.ndarray
    assert_exact(fit.explained_variance_, on_device)
    assert_close(scores[0].var(0, ddof=1, dtype="float64"), fit.explained_variance_, rtol=1e-4)


@pytest.mark.skipif(KIND in SIMULATED, reason="only a real card's indices could overflow")
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_more_elements_than_32_bits_count(gpu, half):
    if gpu.cupy and half == torch.bfloat16:
        pytest.skip("CuPy has bfloat16 only in part")
    x = table(2**31 // 96 + 50_000, 96, DEVICE, half)
    x[-1000:, 5] += 3000  # which sets the first eigenvalue apart, if these rows are read
    fit = pcr.PCA(8).fit(gpu.view(x))
    assert_exact(fit.explained_variance_, x)
    assert_close(
        fit.transform(gpu.view(x))[-9:], fit.transform(gpu.view(x[-9:])), rtol=1e-4, atol=1e-2
    )


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there is no second GPU")
def test_data_on_a_card_that_is_not_the_current_one(gpu):
    x = table(rows(100_000), 128, "cuda:1")
    with torch.cuda.device(1):
        view = gpu.view(x)
    fit = pcr.PCA(8).fit(view)
    assert fit.components_.device == view.device
    assert_exact(fit.explained_variance_, x)


def test_a_dask_array_of_cupy_blocks(lib):
    if lib.name != "cupy":
        pytest.skip("Dask's blocks cannot be tensors")
    da, values = pytest.importorskip("dask.array"), low(9000, 64, 8).astype("float32")
    chunked = da.from_array(lib(values), (3000, 64), asarray=False, name=False)
    fit, cpu = pcr.PCA(8).fit(chunked), pcr.PCA(8).fit(values)
    assert lib.holds(fit.components_, "float32")
    assert_close(fit.explained_variance_, cpu.explained_variance_, rtol=1e-5)
    assert_close(
        fit.transform(chunked).blocks[0].compute(), cpu.transform(values[:3000]), atol=1e-2
    )
