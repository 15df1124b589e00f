"""Watch what PyTorch or CuPy does on the device. A rehearsal measures what a CPU can."""

import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

REHEARSAL = bool(os.getenv("GPU_REHEARSAL"))
DEVICE = "cpu" if REHEARSAL else "cuda"


def require_gpu():
    __tracebackhide__ = True
    if not (REHEARSAL or torch.cuda.is_available()):
        pytest.skip("PyTorch sees no CUDA GPU", allow_module_level=True)


class Instruments:
    def __init__(self, lib, monkeypatch):
        self.lib, self.backend, self.monkeypatch = lib, lib.backend, monkeypatch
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
        if REHEARSAL:
            sizes, read = [8], self.backend.to_numpy
            with self.monkeypatch.context() as patch:
                patch.setattr(self.backend, "to_numpy", lambda x: sizes.append(x.nbytes) or read(x))
                _events(work)
            return sizes
        copies = [event for event in _events(work) if event.get("cat") == "gpu_memcpy"]
        return [event["args"]["bytes"] for event in copies if "DtoH" in event["name"]]

    def peak_bytes(self, work):
        """Return the most device memory that ``work`` held at once, or None in a rehearsal."""
        if REHEARSAL:
            work()
            return None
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
        if REHEARSAL:
            yield
            return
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
                torch.autocast(DEVICE, torch.bfloat16),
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


def _events(work):
    activities = [ProfilerActivity.CPU] + [ProfilerActivity.CUDA] * (not REHEARSAL)
    with profile(activities=activities) as profiler:
        work()
        torch.get_device_module(DEVICE).synchronize()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder) / "trace.json"
        profiler.export_chrome_trace(str(trace))
        return json.loads(trace.read_text())["traceEvents"]
