"""The machine code that a launch would run, compiled here without a GPU."""

import re
import subprocess
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

triton = pytest.importorskip("triton", reason="Triton is published for Linux only")
pytestmark = pytest.mark.cpu_only


@pytest.fixture
def compile_launches(monkeypatch):
    """Follow a real call up to each launch, and keep what Triton compiles for it."""
    from triton.backends.compiler import GPUTarget

    from pcr_kernels import triton_gram

    def compile_for(x, capability=90):
        driver = SimpleNamespace(
            get_current_device=lambda: f"sm_{capability}",
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
        )
        monkeypatch.setattr(triton.runtime.driver, "_active", driver)
        compiled = {}
        run = triton.JITFunction.run

        def compile_only(kernel, *arguments, warmup, **options):
            compiled[kernel.__name__] = run(kernel, *arguments, warmup=True, **options)

        with monkeypatch.context() as patch:
            patch.setattr(triton.JITFunction, "run", compile_only)
            triton_gram.fused_centred_gram(x, split=True, multiprocessors=132)
        return compiled

    return compile_for


def inner_loops(kernel, folder):
    """Count the instructions in each innermost loop that uses the tensor cores."""
    cubin = folder / "kernel.cubin"
    cubin.write_bytes(kernel.asm["cubin"])
    listing = subprocess.check_output(
        [triton.knobs.nvidia.cuobjdump.path, "-sass", cubin], text=True
    )
    lines = re.findall(r"/\*([0-9a-f]{4,5})\*/\s+(?:@\S+\s+)?(\w+)(.*?);", listing)
    code = [(int(address, 16), name, rest) for address, name, rest in lines]
    jumps = [(int(rest.split("0x")[-1], 16), at) for at, name, rest in code if name == "BRA"]
    loops = [(top, end) for top, end in jumps if top < end]
    bodies = [
        Counter(name for at, name, _ in code if top <= at <= end)
        for top, end in loops
        if not any(top <= other_top and other_end < end for other_top, other_end in loops)
    ]
    return [body for body in bodies if body["HGMMA"] or body["DMMA"]]


@pytest.mark.parametrize(
    ("dtype", "p"), [("float32", 1024), ("bfloat16", 1024), ("float32", 64), ("float16", 64)]
)
def test_hopper_code_has_the_intended_instructions(compile_launches, tmp_path, dtype, p):
    from pcr_kernels.triton_gram import TILINGS

    compiled = compile_launches(torch.zeros(16, p, dtype=getattr(torch, dtype)))
    split = inner_loops(compiled["split_gram"], tmp_path)
    exact = inner_loops(compiled["float64_gram"], tmp_path)
    assert len(split) == len(exact) == 2  # One for diagonal tiles, one for the others.
    for body in split + exact:
        assert body["LDGSTS"], "the loads are not pipelined"
        assert not body["LDL"] + body["STL"], "registers spill"
    assert all(body["DMMA"] for body in exact)

    tiling = TILINGS[True, p > 64]
    threads = 32 * tiling.warps
    for body in split:
        assert body["HGMMA"] == 3 * tiling.step // 16
        # Subtracting the origin takes one addition for each value loaded, and splitting
        # takes one more or an FFMA. The running sum must add one for each tile entry.
        operands = 2 if body is max(split, key=lambda other: other["F2FP"]) else 1
        loaded = operands * tiling.step * tiling.tile // threads
        assert body["FADD"] + body["FFMA"] >= 2 * loaded + tiling.tile**2 // threads


@pytest.mark.parametrize("capability", [80, 89])
def test_older_cards_have_room_for_the_kernels(compile_launches, capability):
    compiled = compile_launches(torch.zeros(16, 1024), capability)
    assert sorted(compiled) == ["float64_gram", "split_gram"]
    assert all(kernel.metadata.shared <= 99 * 1024 for kernel in compiled.values())


def test_sizes_of_one_compile(compile_launches):
    # Triton turns an argument that equals 1 into a constant, which has fewer methods.
    assert len(compile_launches(torch.zeros(1, 1))) == 2
