"""Fits across real gloo processes on loopback."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import numpy as np
import pytest
import torch
import torch.distributed as dist

import pcr_backend as pcr
from pcr_backend.torch import PCA

from .support import assert_close, low, truth
from .test_pcr_streams import repeats

RANKS = 3  # so that the tree of merges has two levels and an odd rank
X = low(900, 10, 3) + np.arange(900)[:, None] / 300 + 1.7e9


def join_group(store, rank):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    patience = timedelta(seconds=60)
    dist.init_process_group("gloo", store.as_uri(), patience, world_size=RANKS, rank=rank)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """Call a function on every rank, each with its own arguments, and return the futures."""
    store, spawn = tmp_path_factory.mktemp("gloo") / "store", multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in range(RANKS)]

        def run(work, *columns):
            return [pool.submit(work, *own) for pool, *own in zip(pools, *columns, strict=True)]

        results(run(join_group, [store] * RANKS, range(RANKS)))
        yield run


def results(futures):
    return [future.result() for future in futures]


def fit_estimator(shard, weights=None, n_components="broken_stick"):
    fit = pcr.PCA(n_components).fit(shard, sample_weight=weights, process_group=dist.group.WORLD)
    return fit.explained_variance_, fit.components_, fit.mean_, fit.n_samples_


def fit_layer(shard):
    batches = map(torch.from_numpy, shard)
    layer = PCA(3, whiten=True).fit(batches, process_group=dist.group.WORLD)
    return [buffer.numpy() for buffer in layer.buffers()]


def fit_for_search(shard):
    model = pcr.PCA(pcr.rules.Neighbors(0.8, n_queries=900, metric="cosine"), center=False)
    return model.fit(shard, process_group=dist.group.WORLD).singular_values_


def test_ranks_pool_their_samples_for_search(ranks):
    x = low(900, 10, 6) + 1
    whole = pcr.PCA(pcr.rules.Neighbors(0.8, n_queries=900, metric="cosine"), center=False).fit(x)
    for values in results(ranks(fit_for_search, np.split(x, (0, 400)))):
        assert_close(values, whole.singular_values_, rtol=1e-12)


def assert_identical(fits):
    for fit in fits[1:]:
        assert all(np.array_equal(*pair) for pair in zip(fit, fits[0], strict=True))


@pytest.mark.parametrize("cuts", [(1, 500), (0, 400), (900, 900)])
def test_shards_give_the_single_machine_fit(ranks, cuts):
    shards = np.split(X, cuts)
    shards[1] = np.asfortranarray(shards[1])
    fits = results(ranks(fit_estimator, shards))
    assert_identical(fits)
    whole = pcr.PCA("broken_stick").fit(X)
    values, components, mean, n = fits[0]
    assert_close(values, truth(X)[0][: whole.n_components_], rtol=1e-12)
    assert_close(components, whole.components_, atol=1e-10)
    assert_close(mean, whole.mean_, rtol=1e-15)
    assert n == 900


def test_the_layer_with_a_loader_that_is_empty_on_the_first_rank(ranks):
    fits = results(ranks(fit_layer, [[], np.split(X[:300], 3), [X[300:]]]))
    assert_identical(fits)
    for buffer, whole in zip(fits[0], PCA(3, whiten=True).fit(X).buffers(), strict=True):
        assert_close(buffer, whole, rtol=1e-10, atol=1e-6)


def test_weights_stacks_and_one_rank_of_extreme_values(ranks):
    x = low(180, 5, 2).reshape(2, 90, 5)
    x[1, 60:] *= 1e100
    weights = np.arange(90) % 4
    fits = results(ranks(fit_estimator, np.split(x, 3, 1), np.split(weights, 3), [2] * RANKS))
    assert_identical(fits)
    assert_close(fits[0][0], pcr.PCA(2).fit(x, sample_weight=weights).explained_variance_, 1e-11)


def test_ranks_that_would_choose_differently_follow_the_first(ranks):
    fits = results(ranks(fit_estimator, np.split(X, 3), [None] * RANKS, [4, 2, 6]))
    assert_identical(fits)
    assert fits[0][1].shape == (4, 10)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (np.where(np.arange(10) == 7, np.nan, X[:5]), "NaN in column 7"),
        (X[:5, :9], r"\(10,\) on rank 1, \(9,\) on rank 2"),
        (X[0], "a table of rows and columns is needed"),
    ],
    ids=["NaN", "width", "vector"],
)
def test_one_bad_shard_raises_on_every_rank(ranks, last, message):
    for rank, future in enumerate(ranks(fit_estimator, [X[:100], X[100:], last])):
        with pytest.raises(ValueError, match=message) as error:
            future.result()
        assert rank == 2 or "rank 2" in str(error.value).lower()
    assert_identical(results(ranks(fit_estimator, np.split(X, 3))))  # the group is still in step


def test_too_few_rows_in_all(ranks):
    for future in ranks(fit_layer, [[], [], []]):
        with pytest.raises(ValueError, match="No rank has any rows"):
            future.result()
    for future in ranks(fit_layer, [[], [X[:1]], []]):
        with pytest.raises(ValueError, match="at least 2 rows"):
            future.result()


def spectrum_in_a_pair(shard):
    pair = dist.new_group([1, 2])
    return pcr.spectrum(shard, process_group=pair).eigenvalues


def test_a_subgroup(ranks):
    outside, *members = ranks(spectrum_in_a_pair, np.split(X, 3))
    for values in results(members):
        assert_close(values, truth(X[300:])[0], rtol=1e-11)
    with pytest.raises(ValueError, match="not in process_group"):
        outside.result()


def fit_regression(batches):
    fit = pcr.PCR(cv=4).fit(iter(batches), process_group=dist.group.WORLD)
    return fit.coef_, fit.cv_rmse_


def test_regression_pools_each_fold(ranks):
    y = X[:, 0] - X[:, 1] + np.random.default_rng(1).standard_normal(900)
    folds = np.arange(900) // 225  # so that no rank has them all
    batches = [(X[cut], y[cut], folds[cut]) for cut in (slice(300), slice(300, 900))]
    fits = results(ranks(fit_regression, [batches[:1], [], batches[1:]]))
    assert_identical(fits)
    whole = pcr.PCR(cv=4).fit(X, y)
    assert_close(fits[0][0], whole.coef_, atol=1e-9)
    assert_close(fits[0][1], whole.cv_rmse_, rtol=1e-9)


@pytest.mark.parametrize("cuts", [(64, 320), (0, 448), (640, 640)])
def test_regression_takes_consecutive_folds_across_the_ranks(ranks, cuts):
    x, y = repeats(groups=64)
    shards = [[(x[rows], y[rows])] for rows in np.split(np.arange(640), cuts)]
    fits = results(ranks(fit_regression, shards))
    assert_identical(fits)
    assert_close(fits[0][1], pcr.PCR(cv=4).fit(x, y).cv_rmse_, rtol=1e-9)


def fit_count(shard, options):
    fit = pcr.PCR(**options).fit(shard[:, 1:], shard[:, 0], process_group=dist.group.WORLD)
    return fit.n_components_, fit.coef_, fit.components_, fit.train_r2_


@pytest.mark.parametrize("option", ["n_components", "max_components"])
def test_regressions_that_would_choose_differently_follow_the_first_rank(ranks, option):
    fits = results(ranks(fit_count, np.split(X, 3), [{option: k} for k in (4, 2, 6)]))
    assert_identical(fits)
    assert_close(fits[1][1], pcr.PCR(**{option: 4}).fit(X[:, 1:], X[:, 0]).coef_, atol=1e-9)
