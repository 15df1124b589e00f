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


def test_embeddings(run, tmp_path):
    pytest.importorskip("transformers")
    printed = run("embeddings.py")
    assert 30 < int(re.search(r"in_features=384, out_features=(\d+)", printed)[1]) < 192
    assert int(re.search(r"first three: (\d+)%", printed)[1]) >= 90
    assert (tmp_path / "embedding_pca.pt").exists()


def test_gpu_or_cpu(run):
    printed = run("gpu_or_cpu.py")
    assert printed.startswith("5 components") and "ndarray of shape (200000, 5), float32" in printed


def test_cluster(run):
    count, variances, eigenvalues = run("cluster.py").splitlines()
    assert count == "4 components from 400,000 rows"
    assert variances.partition("[")[2] == eigenvalues.partition("[")[2] != ""
