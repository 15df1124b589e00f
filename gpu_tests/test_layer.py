"""The PyTorch layer on a card, alone and under NCCL."""

import torch.distributed as dist

from pcr_backend.torch import PCA
from tests import test_torch_module
from tests.support import assert_close
from tests.test_torch_module import rows  # noqa: F401

from .instruments import require_gpu

require_gpu()

# Not `import *`, which would bring that module's CPU `device` fixture along.
globals().update({name: test for name, test in vars(test_torch_module).items() if "test_" in name})


def test_a_group_of_one(rows, device, tmp_path, monkeypatch):  # noqa: F811
    """NCCL wants a card for each rank, so one card can show only that the tensors suit it."""
    for library in ("NCCL", "GLOO"):
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", "lo")
    store = (tmp_path / "store").as_uri()
    dist.init_process_group("nccl" if device == "cuda" else "gloo", store, world_size=1, rank=0)
    try:
        x = rows(1000)
        assert_close(PCA(3).fit(x, process_group=dist.group.WORLD)(x), PCA(3).fit(x)(x), atol=1e-5)
    finally:
        dist.destroy_process_group()
