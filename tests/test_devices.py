"""The choice of device, PyTorch's ambient settings, and what crosses to the host."""

import threading
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
import pytest
import torch
from scipy import sparse

import pcr_backend as pcr
from pcr_kernels import Backend, backend_for, backend_on, convert, dispatch, host

from .support import Library, assert_close, low, needs_autocast, truth

pytestmark = pytest.mark.cpu_only


@pytest.fixture
def machine(monkeypatch):
    """Give each library some cards, and stand a name in for each backend."""

    def equip(**cards):
        device = lambda index: SimpleNamespace(id=index or 0)  # noqa: E731
        cupy = SimpleNamespace(ndarray=(), cuda=SimpleNamespace(Device=device))
        monkeypatch.setitem(dispatch.sys.modules, "cupy", cupy)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
        monkeypatch.setattr(dispatch, "_cards", lambda library: cards.get(library, 0))
        monkeypatch.setattr(dispatch, "_backend", lambda library, device: f"{library} {device}")

    return equip


def test_without_a_gpu_auto_is_the_cpu_and_cuda_an_error(monkeypatch):
    monkeypatch.setattr(dispatch, "_cards", lambda library: 0)
    x = low(200, 6, 2)
    assert np.array_equal(pcr.PCA(2, device="auto").fit_transform(x), pcr.PCA(2).fit_transform(x))
    with pytest.raises(RuntimeError, match=r"needs a CUDA GPU.*device='auto'"):
        pcr.PCA(2, device="cuda").fit(x)
    with pytest.raises(ValueError, match="'gpu' is unknown"):
        pcr.spectrum(x, device="gpu")


def test_the_card_and_the_library_that_are_chosen(machine):
    machine(torch=2, cupy=2)
    assert backend_on("auto", host) == backend_on("cuda", host) == "torch cuda:1"
    assert backend_on(torch.device("cuda", 0), host) == "torch cuda:0"
    with pytest.raises(RuntimeError, match="cuda:2"):
        backend_on("cuda:2", host)
    on_cupy = SimpleNamespace(xp=SimpleNamespace(__name__="cupy"), on_gpu=True, card=1)
    assert backend_on("auto", on_cupy) is backend_on("cuda", on_cupy) is on_cupy
    assert backend_on("cuda:1", on_cupy) == "cupy 1"
    assert backend_on("cpu", on_cupy) is host
    machine(cupy=1)
    assert backend_on("auto", host) == "cupy 0"


def test_sparse_input_stays_on_the_cpu(machine):
    machine(torch=2)
    x = sparse.random_array((60, 5), density=0.3, rng=0)
    assert_close(pcr.spectrum(x, device="auto").eigenvalues, truth(x.toarray())[0], rtol=1e-10)
    with pytest.raises(ValueError, match="Sparse input is computed where it is"):
        pcr.spectrum(x, device="cuda")


@pytest.mark.parametrize("device", ["device1", "no_float64"])
@pytest.mark.parametrize("shape", [(40_000, 24), (200, 3000)], ids=["tall", "wide"])
def test_no_bulk_data_reaches_the_host(monkeypatch, device, shape):
    """These devices refuse to become NumPy arrays, so only a deliberate move needs watching."""
    lib, moved = Library(f"array_api_strict:{device}"), []
    x = lib(low(*shape, 3), "float32")
    put, to_numpy = Backend.put, convert.to_numpy

    def watched_to_numpy(array):
        if getattr(array, "device", None) == x.device:
            moved.append(array.size)
        return to_numpy(array)

    def watched_put(backend, array, *rest):
        result = put(backend, array, *rest)
        if getattr(array, "device", None) == x.device != result.device:
            moved.append(array.size)
        return result

    monkeypatch.setattr(Backend, "put", watched_put)
    monkeypatch.setattr(convert, "to_numpy", watched_to_numpy)
    scores = pcr.PCA(3).fit(x).transform(x)
    assert scores.device == strict.Device(device)
    # Each column's mean and variance, and the eigenvalues, go to the host.
    # Without float64, the square matrix and the sums over runs of rows go too.
    assert sum(moved) <= (4 * shape[1] + 10 if device == "device1" else x.size / 4)


@needs_autocast
@pytest.mark.parametrize("half", [torch.bfloat16, torch.float16])
def test_autocast_and_matmul_precision_change_nothing(device, half):
    x = torch.from_numpy(low(9000, 32, 3) + 20).float().to(device)
    plain = pcr.PCA(5).fit_transform(x.requires_grad_())  # which keeps a CPU tensor in PyTorch
    with torch.backends.flags(fp32_precision="tf32"), torch.autocast(device, half):
        assert torch.equal(pcr.PCA(5).fit_transform(x), plain)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"


@pytest.fixture
def precision():
    """Return a function that reads every setting of float32 products, and reset them after."""
    switches = torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    yield lambda: [switch.fp32_precision for switch in switches]
    torch.set_float32_matmul_precision("highest")
    for switch in switches:
        switch.fp32_precision = "none"


@pytest.mark.parametrize("setting", ["high", "medium", "allow_tf32"])
def test_the_older_precision_settings_stay_readable_during_a_fit(device, precision, setting):
    def older():
        return torch.backends.cuda.matmul.allow_tf32, torch.get_float32_matmul_precision()

    if setting == "allow_tf32":
        torch.backends.cuda.matmul.allow_tf32 = True
    else:
        torch.set_float32_matmul_precision(setting)
    before = older(), precision()
    with backend_for(torch.empty(0, device=device)).guard():
        assert older() == (False, "highest")
    assert (older(), precision()) == before


def test_overlapping_threads_restore_an_inherited_precision(precision):
    backend, matmul = backend_for(torch.empty(0)), torch.backends.mkldnn.matmul
    entered, release = threading.Event(), threading.Event()

    def other():
        with backend.guard():
            entered.set()
            release.wait()

    thread = threading.Thread(target=other)
    with torch.backends.flags(fp32_precision="tf32"):
        with backend.guard():
            thread.start()
            entered.wait()
        while_other_works = matmul.fp32_precision
        release.set()
        thread.join()
        assert (while_other_works, matmul.fp32_precision) == ("ieee", "tf32")
    assert precision() == ["none"] * 3
