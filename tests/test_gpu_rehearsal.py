"""The GPU command's own code, on the simulated card, so that it works when a GPU is to be had."""

import re
import subprocess
import sys

import pytest

from .support import ROOT

pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.skipif(sys.platform != "linux", reason="the simulated card needs Linux"),
]


def run(*options):
    command = [sys.executable, "-m", "gpu_tests", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_benchmark_prints_a_row_for_each_workload(tmp_path):
    done = run("--rehearse", "--only", "benchmark", "--log", tmp_path / "log")
    log = (tmp_path / "log").read_text()
    assert done.returncode == 0, done.stdout + log
    assert len(re.findall(r"^\| .* \| torch \| [\d.]+ \|", done.stdout, re.MULTILINE)) == 5
    assert "nothing ran on a GPU" in done.stdout and len(done.stdout.splitlines()) < 20
    assert "FlashLib" in log and "Error" not in log


def test_it_says_when_there_is_no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = run()
    assert done.returncode == 2 and "PyTorch sees no CUDA GPU" in done.stderr
