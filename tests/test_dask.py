"""Dask arrays, on the local scheduler and on a real cluster on loopback."""

import os
import signal
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import pcr_backend as pcr

from .support import assert_close, centred, low, truth

X = low(1000, 12, 3) + np.arange(1000)[:, None] / 300 + 1.7e9
VALUES, COMPONENTS = truth(X)


def counted(x, reads):
    """Return ``x`` again, noting each block as it is computed."""

    def read(block, block_id=None):
        reads[block_id] += 1
        return block

    return x.map_blocks(read, meta=x._meta)


@pytest.mark.parametrize("chunks", [(1000, 12), (77, 12), (300, 5), ((0, 1, 0, 999), 12)], ids=str)
def test_any_chunks_are_read_once(chunks):
    reads = Counter()
    x = counted(da.from_array(X, chunks), reads)
    fit = pcr.PCA(3).fit(x)
    assert_close(fit.explained_variance_, VALUES[:3], rtol=1e-12)
    assert_close(fit.components_, COMPONENTS[:3], atol=1e-10)
    assert type(fit.components_) is np.ndarray
    assert list(reads.values()) == [1] * x.npartitions


def test_transform_is_lazy_and_keeps_the_fit_that_it_was_called_on():
    reads, fit = Counter(), pcr.PCA(3).fit(X)
    x = counted(da.from_array(X, (300, 5)), reads)
    scores, densities = fit.transform(x), fit.score_samples(x)
    restored = fit.inverse_transform(scores)
    expected = fit.inverse_transform(fit.transform(X)), fit.score_samples(X)
    with pytest.raises(ValueError, match="5 features, but PCA is expecting 12"):
        fit.transform(x[:, :5])
    fit.fit(X[:, :4])
    assert (scores.shape, restored.shape, densities.shape) == ((1000, 3), (1000, 12), (1000,))
    assert not reads
    assert_close(scores.compute(), centred(X) @ COMPONENTS[:3].T, atol=1e-9)
    assert_close(restored.compute(), expected[0], rtol=1e-15)
    assert_close(densities.compute(), expected[1], rtol=1e-9)


def test_unknown_sizes_weights_and_stacks():
    x, weights = da.from_array(X, (300, 5)), np.arange(1000) % 3
    kept = x[da.from_array(weights > 0, 300)]
    assert_close(pcr.spectrum(kept).eigenvalues, truth(X[weights > 0])[0], rtol=1e-11)
    assert pcr.PCA(2).fit_transform(kept).compute().shape == (666, 2)
    for given in (weights, da.from_array(weights, 450)):
        found = pcr.spectrum(x, sample_weight=given)
        assert_close(found.eigenvalues, truth(np.repeat(X, weights, 0))[0], rtol=1e-11)
    with pytest.raises(ValueError, match="One value a row"):
        pcr.spectrum(x, sample_weight=weights[1:])
    stack = low(800, 6, 2).astype("float32").reshape(4, 200, 6)
    scores = pcr.PCA(2).fit_transform(da.from_array(stack, (1, 70, 4)))
    assert scores.dtype == np.float32
    assert_close(scores.compute(), pcr.PCA(2).fit_transform(stack), atol=1e-4)


def test_a_bad_value_is_located():
    x = X.copy()
    x[650, 7] = np.inf
    with pytest.raises(ValueError, match=r"infinity in column 7 \(row 650\)"):
        pcr.PCA(3).fit(da.from_array(x, (300, 12)))
    with pytest.raises(ValueError, match="a table of rows and columns is needed"):
        pcr.PCA(3).fit(da.from_array(X[0]))


@pytest.mark.cpu_only  # its workers have no card
def test_a_cluster_survives_the_death_of_a_worker(tmp_path):
    def read(block, block_id=None):
        with (tmp_path / "readers").open("a") as readers:
            print(os.getpid(), file=readers)
        if len((tmp_path / "readers").read_text().split()) >= 10:
            try:
                (tmp_path / "killed").touch(exist_ok=False)
            except FileExistsError:
                return block
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    x = da.from_array(X, (50, 12))
    undisturbed = pcr.PCA(3).fit(x)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 60}
    with (
        dask.config.set({"temporary-directory": str(tmp_path)}),
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        fit = pcr.PCA(3).fit(x.map_blocks(read, meta=x._meta))
        scores = fit.transform(x).compute()
    readers = (tmp_path / "readers").read_text().split()
    assert (tmp_path / "killed").exists() and len(readers) > 20 and str(os.getpid()) not in readers
    assert np.array_equal(fit.components_, undisturbed.components_)
    assert_close(fit.explained_variance_, VALUES[:3], rtol=1e-12)
    assert_close(scores, centred(X) @ COMPONENTS[:3].T, atol=1e-9)


def test_regression_and_the_report():
    x = da.from_array(X - 1.7e9, (130, 5))
    y = X[:, 0] - X[:, 1] + np.random.default_rng(1).standard_normal(1000)
    fit, whole = pcr.PCR().fit(x, da.from_array(y, 400)), pcr.PCR().fit(x.compute(), y)
    assert_close(fit.cv_rmse_, whole.cv_rmse_, rtol=1e-9)
    predictions = fit.predict(x, n_components=2)
    assert isinstance(predictions, da.Array)
    assert_close(predictions.compute(), whole.predict(x.compute(), 2), atol=1e-9)
    assert pcr.retain(x).n_components == pcr.retain(X).n_components


def test_regression_names_a_bad_row_and_goes_on_in_order():
    x = X[:320] - 1.7e9
    y = x[:, 0] + np.random.default_rng(1).standard_normal(320)
    model = pcr.PCR(cv=4).fit(da.from_array(x[:160], (70, 12)), y[:160])
    model.partial_fit(x[160:], y[160:])
    assert_close(model.cv_rmse_, pcr.PCR(cv=4).fit(x, y).cv_rmse_, rtol=1e-9)
    x[217, 3] = np.nan
    with pytest.raises(ValueError, match=r"NaN in column 3 \(row 217\)"):
        pcr.PCR().fit(da.from_array(x, (100, 12)), y)
