"""PCR on rows that arrive in pieces: its folds, its memory and its refusals."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import GroupKFold, PredefinedSplit

import pcr_backend as pcr
from pcr_backend._models.regression.blocks import cut_batch, folds_of
from pcr_kernels import Backend

from .support import assert_close
from .test_pcr import problem


def repeats(groups=60, length=10, p=50):
    """Runs of near-equal rows, with a target that x says nothing about."""
    rng = np.random.default_rng(0)
    both = np.repeat(rng.standard_normal((groups, p + 1)), length, axis=0)
    both += 0.05 * rng.standard_normal(both.shape)
    return both[:, :p], both[:, p]


def in_batches(model, x, y, size, lib=np.asarray):
    for start in range(0, len(y), size):
        model.partial_fit(lib(x[start : start + size]), y[start : start + size])
    return model


ROUTES = {
    "stream": lambda x, y: pcr.PCR().fit(iter([(x, y)])),
    "partial_fit": lambda x, y: in_batches(pcr.PCR(), x, y, 7),
    "merge": lambda x, y: (
        in_batches(pcr.PCR(), x[:230], y[:230], 50)
        .merge(pcr.PCR().fit(x[230:330], y[230:330]))
        .merge(pcr.PCR().partial_fit(x[330:], y[330:]))
    ),
    "table first": lambda x, y: in_batches(pcr.PCR().fit(x[:100], y[:100]), x[100:], y[100:], 50),
}


@pytest.mark.parametrize("route", ROUTES)
def test_runs_of_near_equal_rows_do_not_flatter_a_stream(route):
    x, y = repeats()
    model, table = ROUTES[route](x, y), pcr.PCR().fit(x, y)
    assert pcr.PCR(cv=PredefinedSplit(np.arange(600) % 10)).fit(x, y).cv_r2_.max() > 0.7
    assert model.cv_r2_.max() == pytest.approx(table.cv_r2_.max(), abs=0.05)
    assert model.cv_r2_[-1] < 0


@pytest.mark.parametrize("size", [1, 7, 64, 203])
def test_the_folds_do_not_depend_on_the_batches(lib, size):
    x, y = problem(203, 5, targets=2)
    # 203 rows make 26 blocks of 8, and the table's folds would start at rows 51, 102 and 153.
    ids = np.searchsorted([48, 104, 152], np.arange(203), side="right")
    model = in_batches(pcr.PCR(cv=4), x, y, size, lib)
    assert_close(model.cv_rmse_, pcr.PCR(cv=PredefinedSplit(ids)).fit(x, y).cv_rmse_, rtol=1e-10)


@pytest.mark.parametrize("n", [3, 10, 47, 80])
def test_a_short_stream_has_the_tables_own_folds(n):
    x, y = problem(n, 3)
    model = in_batches(pcr.PCR(), x, y, 4)
    assert_close(model.cv_rmse_, pcr.PCR().fit(x, y).cv_rmse_, rtol=1e-9)


@pytest.mark.parametrize("n_folds", [2, 3, 10])
def test_every_fold_has_rows_even_with_the_fewest_blocks(n_folds):
    for n in range(n_folds, 700):
        lengths = [cut.stop - cut.start for cut in cut_batch((), n, 2 * n_folds)]
        assert sum(lengths) == n and len(lengths) <= 2 * n_folds
        assert set(folds_of(lengths, n_folds)) == set(range(n_folds))


def test_dropped_rows_weights_and_sparse_batches():
    x, y = problem(60, 4)
    weights = np.arange(60) % 3
    x[[5, 41], 2], y[17] = np.nan, np.nan
    table = pcr.PCR(missing="drop").fit(x, y, weights)
    for form in (np.asarray, sparse.csr_array):
        model = pcr.PCR(missing="drop")
        for rows in np.split(np.arange(60), [0, 5, 6, 30]):
            model.partial_fit(form(x[rows]), y[rows], weights[rows])
        assert_close(model.cv_rmse_, table.cv_rmse_, rtol=1e-9)


def test_a_later_batch_widens_the_results_and_brings_its_names():
    x, y = problem(60, 3)
    frame = pd.DataFrame(x[30:], columns=list("abc"))
    model = pcr.PCR().partial_fit(x[:30].astype("float32"), y[:30]).partial_fit(frame, y[30:])
    assert model.coef_.dtype == np.float64
    assert list(model.feature_names_in_) == list("abc")


def test_a_long_stream_keeps_no_more_than_a_short_one():
    x, y = problem(640, 20)
    short = in_batches(pcr.PCR(), x, y, 320)
    long = in_batches(pcr.PCR(), np.tile(x, (16, 1)), np.tile(y, 16), 320)
    assert len(pickle.dumps(long)) < 1.05 * len(pickle.dumps(short))


@pytest.mark.parametrize("grouped", [False, True])
def test_fold_ids_add_to_the_folds_of_a_table(grouped):
    x, y = problem(150, 5)
    ids, groups = np.r_[np.arange(90) // 30, np.arange(60) % 3], None
    if grouped:
        groups = np.arange(90) % 9
        for fold, (_, test) in enumerate(GroupKFold(3).split(groups, groups=groups)):
            ids[test] = fold
    model = pcr.PCR(cv=3).fit(x[:90], y[:90], groups=groups)
    model.partial_fit(x[90:], y[90:], fold_ids=ids[90:])
    assert_close(model.cv_rmse_, pcr.PCR(cv=PredefinedSplit(ids)).fit(x, y).cv_rmse_, rtol=1e-10)


def test_a_nearly_perfect_stream_stops_at_the_first_exact_fit():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((400, 8)) * np.r_[3e4, 2e4, np.full(6, 1e-3)]
    with pytest.warns(UserWarning, match="nearly perfect"):
        assert pcr.PCR(scale=False).fit(iter([(x, x[:, 0] - x[:, 1])])).n_components_ == 2


def test_a_tiny_target_is_judged_on_the_whole_stream():
    x, y = problem(30, 3)
    y[7] = 1e-150
    assert_close(in_batches(pcr.PCR(), x, y, 1).coef_, pcr.PCR().fit(x, y).coef_, rtol=1e-10)
    with pytest.raises(ValueError, match="Rescale"):
        pcr.PCR().fit(iter([(x, y * 1e-170)]))


@pytest.mark.parametrize("missing", ["error", "drop"])
@pytest.mark.parametrize("name", ["X", "y"])
def test_a_bad_value_is_named_by_its_row_in_the_stream(lib, missing, name):
    x, y = problem(500, 4)
    if missing == "drop":
        x[[3, 402], 1], y[410] = np.nan, np.nan
    (x if name == "X" else y)[417] = np.nan if missing == "error" else np.inf
    batches = [(lib(x[at : at + 100]), y[at : at + 100]) for at in range(0, 500, 100)]
    for given in [(iter(batches),), (lib(x), y)]:
        with pytest.raises(ValueError, match=rf"{name} contains .*\(row 417\)"):
            pcr.PCR(missing=missing).fit(*given)


@pytest.mark.parametrize(("k", "message"), [(99, "too many"), ("neighbors", "needs the rows")])
def test_what_no_stream_could_give_is_refused_at_once(k, message):
    x, y = problem(30, 4)
    model = pcr.PCR(k)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(x, y)
    with pytest.raises(ValueError, match=message):
        model.merge(pcr.PCR(2).fit(x, y))
    assert not hasattr(model, "n_features_in_")


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "act",
    [
        lambda model, x, y: model.fit(x, y),
        lambda model, x, y: model.fit(iter([(x[:40], y[:40])])),
        lambda model, x, y: model.partial_fit(x[:40], y[:40]),
        lambda model, x, y: model.partial_fit(x[:40], y[:40], fold_ids=np.arange(40) % 32),
    ],
    ids=["table", "stream", "partial_fit", "fold_ids"],
)
def test_folds_that_cannot_fit_in_memory_are_refused_before_any_is_made(monkeypatch, act):
    x, y = problem(700, 600)
    monkeypatch.setattr(Backend, "free_bytes", lambda self: 120_000_000)
    model = pcr.PCR(cv=32)
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match=r"601 x 601.*fewer folds than 32"):
            act(model, x, y)
        assert tracemalloc.get_traced_memory()[1] < 8 * 601**2
    finally:
        tracemalloc.stop()
    assert not hasattr(model, "n_features_in_")
    assert pcr.PCR(cv=2).partial_fit(x[:4], y[:4]).n_features_in_ == 600
