"""The examples for embeddings, GPUs and clusters, run as a user would."""

import re
import subprocess
import sys

import pytest

from .support import ROOT

pytestmark = pytest.mark.cpu_only  # each runs in a process of its own


@pytest.fixture
def run(tmp_path):
    def output(name):
        command = [sys.executable, ROOT / "examples" / name]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    return output


def test_search(run, tmp_path):
    printed = run("search.py")
    assert 30 < int(re.search(r"from 384 dimensions to (\d+)", printed)[1]) < 192
    assert float(re.search(r"unseen queries: ([\d.]+)", printed)[1]) == pytest.approx(0.9, abs=0.03)
    assert (tmp_path / "search.pcr").stat().st_size < 300_000


def test_activations(run):
    printed = run("activations.py")
    assert 50 < int(re.search(r"in_features=768, out_features=64\) keeps (\d+)%", printed)[1]) < 100


def test_gpu_or_cpu(run):
    printed = run("gpu_or_cpu.py")
    assert printed.startswith("5 components") and "ndarray of shape (200000, 5), float32" in printed


def test_cluster(run):
    count, variances, eigenvalues = run("cluster.py").splitlines()
    assert count == "4 components from 400,000 rows"
    assert variances.partition("[")[2] == eigenvalues.partition("[")[2] != ""
