"""The PyTorch layer under NCCL, and on a device with no float64."""

import pytest
import torch
import torch.distributed as dist

from pcr_backend.torch import PCA
from tests.devices import HAS_FLOAT64, KIND
from tests.support import assert_close, low


@pytest.mark.skipif(KIND != "cuda", reason="NCCL needs a real CUDA device")
def test_a_group_of_one(device, tmp_path, monkeypatch):
    """NCCL wants a card for each rank, so one card can show only that the tensors suit it."""
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", (tmp_path / "store").as_uri(), world_size=1, rank=0)
    try:
        x = torch.tensor(low(600, 12, 3) + 1000, dtype=torch.float32, device=device)
        assert_close(PCA(3).fit(x, process_group=dist.group.WORLD)(x), PCA(3).fit(x)(x), atol=1e-5)
    finally:
        dist.destroy_process_group()


@pytest.mark.skipif(HAS_FLOAT64, reason="the device has float64")
def test_a_float64_fit_narrows_on_a_device_that_has_no_float64(device):
    x = torch.tensor(low(600, 12, 3))
    wide, on_device = PCA(3).fit(x), x.float().to(device)
    loaded = PCA().to(device)
    loaded.load_state_dict(wide.state_dict())
    for layer in (PCA(3).to(device).fit(x), loaded):
        assert_close(layer(on_device), wide(x), atol=1e-5)
    with pytest.raises(ValueError, match="beyond the range of float32"):
        loaded.fit(x * 1e100)
    assert_close(loaded(on_device), wide(x), atol=1e-5)
