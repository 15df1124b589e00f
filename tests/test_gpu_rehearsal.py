"""The GPU command's own code, on the CPU, so that it still works when a GPU is to be had."""

import subprocess
import sys

import pytest

from .support import ROOT

pytest.importorskip("triton", reason="Triton is published for Linux only")


@pytest.mark.parametrize(("step", "sign"), [("device", " passed"), ("benchmark", "torch, split")])
def test_a_rehearsal_passes(step, sign):
    command = [sys.executable, "-m", "gpu_tests", "--rehearse", "--only", step]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert sign in run.stdout.partition("Rehearsal")[0] and "Error" not in run.stdout
