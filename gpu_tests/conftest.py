import pytest

from tests.devices import DEVICE, KIND, SIMULATED

from .instruments import Instruments, Ledgers


@pytest.fixture
def card(lib, monkeypatch):
    """The library's backend, with blocks so small that small tables have many of them."""
    monkeypatch.setattr(lib.backend, "block_bytes", 1 << 20)
    monkeypatch.setattr(lib.backend, "staging_bytes", 1 << 18)
    return lib.backend


@pytest.fixture
def cuda(lib, monkeypatch):
    """Make ``device="cuda"`` find this library's card, or skip the test where it has none."""
    if lib.backend.card is None:
        pytest.skip("host data goes only to CUDA devices")
    monkeypatch.setattr("pcr_kernels.dispatch._cards", lambda name: int(name == lib.name))


@pytest.fixture
def gpu(lib):
    """Instruments on a CUDA device."""
    if DEVICE != "cuda":
        pytest.skip("this run's tensors are not on a CUDA device")
    instruments = (Ledgers if KIND in SIMULATED else Instruments)(lib)
    yield instruments
    instruments.release()
