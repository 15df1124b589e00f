import numpy as np
import pytest
from scipy import sparse

import pcr_backend as pcr
from pcr_backend.torch import PCA as Layer

from .support import low

tqdm = pytest.importorskip("tqdm.auto")
pytestmark = pytest.mark.cpu_only

TALL, SMALL = low(40_000, 64, 3), low(60, 8, 2)
GAPPY = np.where(np.random.default_rng(0).random(SMALL.shape) < 0.1, np.nan, SMALL)
THIN = sparse.random_array((900, 300), density=0.02, rng=0)
FITS = {
    "tall": (lambda **k: pcr.PCA(3).fit(TALL, **k), ["Measuring", "Decomposing"]),
    "wide": (lambda **k: pcr.spectrum(TALL.T, **k), ["Multiplying", "Decomposing"]),
    "stack": (lambda **k: pcr.PCA(3).fit(TALL.reshape(40, -1, 64), **k), ["Measuring"]),
    "sparse": (lambda **k: pcr.retain(THIN, rules="kaiser", **k), ["Measuring"]),
    "iterative": (lambda **k: pcr.PCA(3, solver="iterative").fit(THIN, **k), ["Iterating"]),
    "gaps": (lambda **k: pcr.PCA(2, missing="impute").fit(GAPPY, **k), ["Imputing"]),
    "folds": (lambda **k: pcr.PCR().fit(SMALL[:, 1:], SMALL[:, 0], **k), ["Cross-validating"]),
    "layer": (lambda **k: Layer(3).fit(TALL, **k), ["Measuring"]),
}


@pytest.fixture
def bars(monkeypatch):
    """Every bar that was opened, none of them while another was open."""

    class Recorded(tqdm.tqdm):
        def __init__(self, *arguments, **options):
            assert all(bar.disable for bar in opened)  # which closing a bar sets
            super().__init__(*arguments, **options)
            opened.append(self)

    opened = []
    monkeypatch.setattr(tqdm, "tqdm", Recorded)
    return opened


@pytest.mark.parametrize("name", FITS)
def test_each_long_stage_has_a_bar_if_asked(bars, name):
    fit, stages = FITS[name]
    fit()
    assert not bars
    fit(progress=True)
    assert {bar.desc for bar in bars} >= set(stages)
    assert all(bar.disable and bar.n == (bar.total or max(bar.n, 1)) for bar in bars)


def test_a_stream_has_one_bar_for_its_batches(bars, capsys):
    pcr.PCA(1).fit(tuple(np.split(TALL, 2)), progress=True)
    assert "2/2" in capsys.readouterr().err
    assert "Measuring" not in {bar.desc for bar in bars}


def test_an_error_closes_its_bar_and_turns_the_next_off(bars, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pcr_kernels.gram._products", lambda *arguments: 1 / 0)
        pcr.PCA(3).fit(TALL, progress=True)
    pcr.PCA(3).fit(TALL)
    assert [bar.disable for bar in bars] == [True]
