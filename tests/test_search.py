"""Shortening vectors for search: the `Neighbors` rule, judged by faiss, and whitening."""

import pickle

import dask.array as da
import faiss
import numpy as np
import pytest
from sklearn.base import clone

import pcr_backend as pcr
from benchmarks.workloads import embeddings
from pcr_backend.rules import Neighbors, NotApplicableError

from .support import assert_close, low, to_numpy

VECTORS = embeddings(2600, 48, power=1.4) + np.float32(0.05)
ROWS, QUERIES = VECTORS[:2000], VECTORS[2000:]
METRICS = ["cosine", "inner_product", "euclidean"]


def nearest(rows, queries, metric):
    rows, queries = (np.array(to_numpy(each), "float32") for each in (rows, queries))
    if metric == "cosine":
        faiss.normalize_L2(rows)
    index = (faiss.IndexFlatL2 if metric == "euclidean" else faiss.IndexFlatIP)(rows.shape[1])
    index.add(rows)
    return index.search(queries, 10)[1]


def recall(model, metric, lib=np.asarray, queries=QUERIES):
    found = nearest(model.transform(lib(ROWS)), model.transform(lib(queries)), metric)
    return np.sum(found[:, :, None] == nearest(ROWS, queries, metric)[:, None, :]) / found.size


@pytest.mark.parametrize("metric", METRICS)
def test_unseen_queries_get_the_recall(lib, metric):
    model = pcr.PCA(Neighbors(0.85, metric=metric), center=False).fit(lib(ROWS))
    assert recall(model, metric, lib) == pytest.approx(0.85, abs=0.03)


@pytest.mark.parametrize(
    "extra", [np.repeat(ROWS[:20], 50, axis=0), np.zeros((1000, 48), "float32")]
)
def test_copies_and_zeros_are_not_free_hits(extra):
    rule = Neighbors(0.85, metric="cosine")
    model = pcr.PCA(rule, center=False).fit(np.r_[ROWS, extra])
    assert recall(model, "cosine") == pytest.approx(0.85, abs=0.03)
    assert rule(np.repeat(ROWS[:200], 12, axis=0), center=False).n_components > 10


def test_a_small_sample_speaks_for_all_the_rows():
    model = pcr.PCA(Neighbors(0.75, metric="cosine", max_rows=320), center=False).fit(ROWS)
    assert recall(model, "cosine") == pytest.approx(0.75, abs=0.03)


@pytest.mark.filterwarnings("ignore:No number")
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "options",
    [{}, {"scale": True}, {"whiten": True}, {"whiten": "zca", "whiten_eps": 3, "center": False}],
    ids=str,
)
def test_the_measured_recall_is_that_of_the_transform(lib, metric, options):
    queries = QUERIES[:80] * np.linspace(0.5, 2, 48, dtype="float32")
    model = pcr.PCA(Neighbors(0.7, metric=metric, queries=lib(queries)), **options).fit(lib(ROWS))
    claimed = float(model.retention_.observed[model.n_components_ - 1])
    assert claimed == pytest.approx(recall(model, metric, lib, queries), abs=0.004)


@pytest.mark.parametrize(
    ("options", "metric", "cause"),
    [
        ({}, "cosine", "by centring .use center=False.\\.$"),
        ({"whiten": True}, None, "by whitening"),
        ({"scale": True}, "euclidean", "by scaling"),
    ],
)
def test_a_recall_out_of_reach_is_reported_with_its_cause(lib, options, metric, cause):
    with pytest.warns(UserWarning, match=f"No number of components keeps 99% .* {cause}"):
        model = pcr.PCA(Neighbors(0.99, metric=metric), **options).fit(lib(ROWS))
    curve = to_numpy(model.retention_.observed)
    assert curve[model.n_components_ - 1] == curve.max() < 0.99
    assert "which none keeps" in model.retention_.reason


def test_a_stream_is_judged_on_the_sample_that_the_table_gives(lib):
    rule = Neighbors(0.8, n_queries=100, max_rows=300, metric="cosine")
    whole = rule(lib(ROWS), center=False)
    batches = [lib(part) for part in np.array_split(ROWS, 17)]
    piecewise = pcr.PCA(rule, center=False)
    for batch in batches:
        piecewise.partial_fit(batch)
    results = [piecewise.retention_, pcr.PCA(rule, center=False).fit(iter(batches)).retention_]
    results += [rule(iter(batches), center=False)]
    results += [pcr.retain(iter(batches), rules=[rule], center=False)["neighbors"]]
    for result in results:
        assert result.n_components == whole.n_components
        assert_close(result.observed, whole.observed, atol=0.002)


@pytest.mark.cpu_only
def test_dask_and_merged_fits_sample_all_their_parts():
    x, rule = np.r_[ROWS[:1000], ROWS[1000:, ::-1]], Neighbors(0.8, max_rows=600)
    whole = pcr.PCA(rule).fit(x).n_components_
    assert pcr.PCA(rule).fit(da.from_array(x, (300, 48))).n_components_ == whole
    merged = pcr.PCA(rule).partial_fit(x[:1000]).merge(pcr.PCA(rule).partial_fit(x[1000:]))
    assert abs(merged.n_components_ - whole) <= 2


def test_the_sample_is_never_saved(tmp_path):
    model = pcr.PCA(Neighbors(0.8)).partial_fit(ROWS)
    pcr.save(model, tmp_path / "model")
    for stored in (pickle.dumps(model), pickle.dumps(model.spectrum_)):
        assert len(stored) < ROWS.nbytes / 4
    again = pcr.load(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < ROWS.nbytes / 4
    assert again.n_components_ == model.n_components_
    with pytest.raises(NotApplicableError, match="a saved model keeps none"):
        again.partial_fit(ROWS)


def test_a_weighted_batch_is_refused_and_changes_nothing():
    model = pcr.PCA(Neighbors(0.8)).partial_fit(ROWS)
    with pytest.raises(NotApplicableError, match="no weights"):
        model.partial_fit(QUERIES, sample_weight=np.arange(600))
    assert model.n_samples_ == 2000


def test_queries_are_a_parameter_like_any_other(tmp_path):
    rule = Neighbors(0.8, n_queries=50, queries=QUERIES)
    model = clone(pcr.PCA(rule)).fit(ROWS)
    pcr.save(model, tmp_path / "model")
    assert pcr.load(tmp_path / "model").n_components == rule
    assert rule != Neighbors(0.8, n_queries=50, queries=ROWS) and rule.queries.shape == (50, 48)
    assert model.compact().n_components == model.n_components_
    with pytest.raises(ValueError, match="queries has 48 features, but X has 47"):
        rule(ROWS[:, 1:])
    names = [f"x{index}" for index in range(48)]
    with pytest.raises(ValueError, match="order"):
        Neighbors(queries=pcr.with_names(QUERIES, names[::-1]))(pcr.with_names(ROWS, names))
    with pytest.raises(ValueError, match="queries contains NaN"):
        Neighbors(queries=[[1.0, np.nan]])
    with pytest.raises(ValueError, match="metric='dot'"):
        Neighbors(metric="dot")


def test_each_problem_of_a_stack_gets_its_own_count(lib):
    tables = [ROWS[:300], ROWS[:300] * np.geomspace(1, 1e-3, 48, dtype="float32")]
    rule = Neighbors(metric="cosine")
    counts = to_numpy(rule(lib(np.stack(tables)), center=False).n_components).tolist()
    assert counts == [rule(x, center=False).n_components for x in tables] != counts[::-1]


@pytest.mark.parametrize("eps", [0, 0.1])
@pytest.mark.parametrize("scale", [False, True])
def test_zca_is_the_inverse_root_of_the_covariance(lib, scale, eps):
    x = low(400, 6, 3) * np.arange(1, 7) + 10
    rows = (x - x.mean(0)) / (x.std(0, ddof=1) if scale else 1)
    values, vectors = np.linalg.eigh(np.cov(rows.T))
    model = pcr.PCA(None, whiten="zca", whiten_eps=eps, scale=scale).fit(lib(x))
    scores = model.transform(lib(x))
    assert_close(
        scores, rows @ vectors / np.sqrt(values + eps * values.mean()) @ vectors.T, atol=1e-9
    )
    assert_close(model.inverse_transform(scores), x, atol=1e-9)


def test_zca_of_a_few_components_keeps_the_axes_and_their_names(tmp_path):
    x, names = low(400, 6, 3), list("abcdef")
    model = pcr.PCA(2).fit(pcr.with_names(x, names))
    scores = model.set_params(whiten=True, whiten_eps=0.5).transform(x)
    pcr.save(model.set_params(whiten="zca"), tmp_path / "model")
    for each in (model, pcr.load(tmp_path / "model"), model.compact()):
        assert_close(each.transform(x), scores @ model.components_, atol=1e-12)
        assert each.get_feature_names_out().tolist() == names


@pytest.mark.parametrize("options", [{"whiten": "pca"}, {"whiten_eps": -1}, {"whiten_eps": "1"}])
def test_bad_whitening_is_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        pcr.PCA(2, **options).fit(ROWS)
