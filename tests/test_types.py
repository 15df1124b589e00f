"""A type checker accepts the README's usage, and refuses the mistakes that types can catch."""

import re

import pytest

from .support import ROOT

MISTAKES = """
pcr.PCAA()  # attr-defined
pcr.PCA(n_components=[1])  # arg-type
pcr.PCA(solver="nope")  # arg-type
pcr.PCR(missing="skip")  # arg-type
pcr.retain(x, scaled=True)  # call-arg
pcr.rules.Kaiser()(x, solver="nope")  # arg-type
pcr.PCA()._state.model.chosn  # attr-defined
pcr.PCR()._state.source.sean  # attr-defined
pcr.load("model.pcr").spectrum_.eigenvalue  # attr-defined
"""
ACCEPTED = """
import numpy as np
pcr.PCA(2), pcr.PCA(0.9), pcr.PCA("kaiser"), pcr.PCA(None), pcr.PCA(np.int64(2))
pcr.PCA(pcr.rules.Kaiser()), pcr.PCA(lambda s: s.rank), pcr.PCA()._state.model.selection
"""


def test_mypy_refuses_the_mistakes_and_nothing_else(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    readme = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    code, script = readme + ACCEPTED + MISTAKES, tmp_path / "usage.py"
    script.write_text(code)
    monkeypatch.chdir(ROOT)  # for the project's settings, and the cache of its own run of mypy
    output, errors, _ = api.run([str(script)])
    reported = re.findall(r":(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)
    lines = code.splitlines()
    expected = {(line, line.rpartition("# ")[2]) for line in MISTAKES.strip().splitlines()}
    assert {(lines[int(number) - 1], kind) for number, kind in reported} == expected, errors
