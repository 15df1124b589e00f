"""The fused kernels on a card: the interpreter's tests, and whole fits through each kernel."""

from functools import partial

import pytest

from pcr_kernels.accelerator import KERNEL_SWITCH
from tests import triton_interpreter
from tests.devices import KIND
from tests.test_triton_gram import *  # noqa: F403

from .test_device import (  # noqa: F401
    test_a_side_stream,
    test_agreement_with_the_cpu,
    test_more_elements_than_32_bits_count,
    test_no_copy_of_the_data_is_made,
)

pytestmark = pytest.mark.skipif(KIND != "cuda", reason="only a real CUDA device runs a kernel")


@pytest.fixture
def fused(device):
    return partial(triton_interpreter.fused, device=device)


@pytest.fixture(params=["float64", "split"])
def kernel(request, monkeypatch):
    monkeypatch.setenv(KERNEL_SWITCH, request.param)


@pytest.fixture
def gpu(gpu, kernel):
    return gpu
