"""Watch what PyTorch or CuPy does on a CUDA device: a real one, or the simulated card."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch.profiler import ProfilerActivity, profile


class Instruments:
    def __init__(self, lib):
        self.lib, self.backend = lib, lib.backend
        self.cupy = lib.module if lib.name == "cupy" else None

    def view(self, tensor):
        """Return the library's array on a tensor's memory."""
        return self.cupy.from_dlpack(tensor) if self.cupy else tensor

    def release(self):
        """Give back cached memory, which the other library could not use."""
        torch.cuda.empty_cache()
        if self.cupy:
            self.cupy.get_default_memory_pool().free_all_blocks()

    def copies_to_host(self, work):
        """Return the size in bytes of each copy, and so of each wait, whoever made it."""
        copies = [event for event in _events(work) if event.get("cat") == "gpu_memcpy"]
        return [event["args"]["bytes"] for event in copies if "DtoH" in event["name"]]

    def peak_bytes(self, work):
        """Return the most device memory that ``work`` held at once."""
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        if not self.cupy:
            work()
            return torch.cuda.max_memory_allocated() - before
        pool = self.cupy.cuda.MemoryPool()  # it never shrinks, so its size bounds the peak
        with self.cupy.cuda.using_allocator(pool.malloc):
            work()
        return pool.total_bytes() + torch.cuda.max_memory_allocated() - before

    @contextmanager
    def busy_side_stream(self):
        """Queue work behind a long delay, which anything put on another stream would overtake."""
        torch.cuda.synchronize()
        stream = torch.cuda.Stream()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(500_000_000)
        with (
            self.cupy.cuda.Stream.from_external(stream) if self.cupy else torch.cuda.stream(stream)
        ):
            yield
        stream.synchronize()

    @contextmanager
    def fast_arithmetic(self):
        """Switch on TF32, and autocast where there is one."""
        if not self.cupy:
            with (
                torch.backends.flags(fp32_precision="tf32"),
                torch.autocast("cuda", torch.bfloat16),
            ):
                yield
            return
        from cupy._core import _routines_linalg as products

        before = products.get_compute_type("float32")
        products.set_compute_type("float32", products.COMPUTE_TYPE_TF32)
        try:
            yield
        finally:
            products.set_compute_type("float32", before)


class Ledgers(Instruments):
    """The same readings, from the simulated card."""

    def counted(self, work):
        from tests.devices import strict_device

        with strict_device.counted() as ledger:
            work()
        return ledger

    def copies_to_host(self, work):
        calls = self.counted(work).calls
        return [call.nbytes if call.kind == "to_host" else 8 for call in calls if call.waits]

    def peak_bytes(self, work):
        return self.counted(work).peak

    def busy_side_stream(self):
        pytest.skip("a simulated card has no streams")


def _events(work):
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]) as profiler:
        work()
        torch.cuda.synchronize()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        profiler.export_chrome_trace(str(trace))
        return json.loads(trace.read_text())["traceEvents"]
