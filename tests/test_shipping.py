"""From a fit to production: one matrix, a small copy, another library, and ONNX."""

import pickle

import faiss
import numpy as np
import pytest
import torch
from onnx.checker import check_model
from onnxruntime import InferenceSession
from sklearn import decomposition
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pcr_backend as pcr

from .support import assert_close, low, to_numpy

X = low(400, 12, 3) * np.geomspace(1, 20, 12)
Y = X[:, :2] @ [[1, 0.5], [-1, 2]] + np.random.default_rng(1).normal(size=(400, 2))
OPTIONS = [{}, {"scale": True, "whiten": True}, {"center": False}, {"whiten": "zca"}]
both_means = pytest.mark.parametrize("mean", [0.1, 300])


def run(model, x):
    check_model(model, full_check=True)
    return InferenceSession(model.SerializeToString()).run(None, {"X": x})[0]


@both_means
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_to_linear_is_the_whole_map(lib, dtype, options, mean):
    x = lib(X + mean, dtype)
    model = pcr.PCA(3, **options).fit(x)
    weight, bias = model.to_linear()
    assert lib.holds(weight, dtype) and lib.holds(bias, dtype)
    scores = to_numpy(model.transform(x))
    assert_close(x @ weight.T + bias, scores, atol=5e-4 if dtype == "float32" else 1e-10)
    weight[...] = 0
    assert_close(model.transform(x), scores)


def test_to_linear_of_a_stack(lib):
    x = lib(X.reshape(2, 200, 12) + 300)
    model = pcr.PCA(3).fit(x)
    weight, bias = model.to_linear()
    assert_close(x @ weight.mT + bias[:, None, :], model.transform(x), atol=1e-9)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_compact_pca_maps_rows_and_holds_no_covariance(lib, tmp_path, options):
    x = lib(low(700, 300, 4) + 3, "float32")
    model = pcr.PCA(4, **options).fit(x)
    small, scores = model.compact(), model.transform(x)
    pcr.save(small, tmp_path / "small")
    assert len(pickle.dumps(small)) < 25_000 > (tmp_path / "small").stat().st_size
    for each in (small, pcr.load(tmp_path / "small", like=x), pickle.loads(pickle.dumps(small))):
        assert_close(each.transform(x), scores, atol=1e-5)
        assert_close(each.inverse_transform(scores), model.inverse_transform(scores), atol=1e-5)
        assert_close(each.explained_variance_ratio_, model.explained_variance_ratio_)
    with pytest.raises(ValueError, match="compact"):
        small.partial_fit(x)
    with pytest.raises(ValueError, match="cannot find more"):
        small.set_n_components(5)
    assert small.set_n_components(2).n_components_ == 2
    assert model.set_n_components(5).partial_fit(x).n_samples_ == 1400


def test_a_compact_model_drops_the_vectors_of_a_careful_route_and_still_fills_gaps():
    x = np.c_[low(500, 200, 3), np.zeros(500)] * np.geomspace(1e6, 1e-6, 201)
    model = pcr.PCA(3, solver="svd").fit(x).set_params(missing="impute")
    x[0, 5] = np.nan
    assert_close(model.compact().transform(x), model.transform(x))
    assert len(pickle.dumps(model.compact())) < 40_000


def test_a_compact_regression_keeps_only_its_coefficients(lib, tmp_path):
    x = low(700, 150, 150)
    model, x = pcr.PCR().fit(lib(x), lib(x.sum(axis=1))), lib(x)
    pcr.save(model.compact(), tmp_path / "small")
    assert model.n_components_ == 150 and (tmp_path / "small").stat().st_size < 30_000
    for small in (model.compact(), pcr.load(tmp_path / "small", like=x)):
        assert_close(small.predict(x), model.predict(x), atol=1e-12)
        for name in ("coef_", "intercept_", "cv_rmse_", "train_r2_", "n_components_"):
            assert_close(getattr(small, name), getattr(model, name), atol=1e-12)
        assert not hasattr(small, "components_")
        with pytest.raises(ValueError, match="compact"):
            small.predict(x, n_components=3)
        with pytest.raises(ValueError, match="compact"):
            small.set_n_components(3)
        with pytest.raises(ValueError, match="compact"):
            small.partial_fit(x, x[:, 0])


@pytest.mark.parametrize("midway", [False, True])
def test_a_model_moves_there_and_back(lib, midway):
    x = X.astype("float32")
    pca, model = pcr.PCA(scale=True).partial_fit(x), pcr.PCR().partial_fit(x, Y)
    if not midway:
        assert pca.n_components_ == 3 <= model.n_components_
    there = pca.to(lib([0.0])), model.to(lib([0.0]))
    assert lib.holds(there[0].components_, "float32") and lib.holds(there[1].predict(lib(x)))
    assert_close(there[0].transform(lib(x)), pca.transform(x), atol=1e-4)
    assert_close(there[1].to(x).predict(x), model.predict(x), atol=1e-4)
    assert there[0].partial_fit(lib(x)).n_samples_ == 2 * pca.n_samples_


def test_copies_have_settings_of_their_own():
    model = pcr.PCA(2).fit(X).set_output(transform="default")
    for twin in (model.to(X), model.compact()):
        assert not isinstance(twin.set_output(transform="pandas").transform(X), np.ndarray)
    assert isinstance(model.transform(X), np.ndarray)


@pytest.mark.parametrize("place", ["cuda", torch.device("cpu")])
def test_a_move_needs_an_array(place):
    with pytest.raises(TypeError, match="takes an array"):
        pcr.PCA(2).fit(X).to(place)


@both_means
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_onnxruntime_gives_our_scores(lib, dtype, options, mean):
    x = (X + 100 * mean).astype(dtype)
    model = pcr.PCA(3, **options).fit(lib(x))
    scores, expected = run(model.to_onnx(), x[:50]), to_numpy(model.transform(lib(x[:50])))
    assert scores.dtype == dtype
    assert_close(scores, expected, atol=np.abs(expected).max() * np.finfo(dtype).eps * 20)


@pytest.mark.parametrize(
    "y", [Y, Y[:, 0], Y[:, :1], Y[:, 0] + 1.7e9], ids=["2", "flat", "1", "late"]
)
def test_onnxruntime_gives_our_predictions(dtype, y):
    x = (X + 300).astype(dtype)
    model = pcr.PCR().fit(x, y)
    predictions, expected = run(model.compact().to_onnx(), x), model.predict(x)
    assert predictions.dtype == expected.dtype
    assert_close(predictions, expected, atol=1e-4)


@pytest.mark.parametrize("last", [pcr.PCA(2, whiten=True), pcr.PCR()], ids=["PCA", "PCR"])
def test_skl2onnx_converts_a_pipeline(dtype, last):
    from skl2onnx import to_onnx

    x = X.astype(dtype)
    pipeline = make_pipeline(StandardScaler(), pcr.PCA(6), last).fit(x, Y)
    expected = pipeline.predict(x) if hasattr(last, "predict") else pipeline.transform(x)
    assert_close(run(to_onnx(pipeline, x[:1]), x), expected, atol=1e-4)


def test_onnx_says_what_it_cannot_do():
    with pytest.raises(ValueError, match="stack"):
        pcr.PCA(2).fit(X.reshape(2, 200, 12)).to_onnx()
    with pytest.warns(UserWarning, match="does not impute"):
        pcr.PCA(2, missing="impute").fit(X).to_onnx()


def test_a_faiss_index_projects_as_we_do():
    x = (X + 50).astype("float32")
    model = pcr.PCA(3, whiten=True).fit(x)
    weight, bias = model.to_linear()
    projection = faiss.LinearTransform(12, 3, True)
    faiss.copy_array_to_vector(weight.ravel(), projection.A)
    faiss.copy_array_to_vector(bias, projection.b)
    projection.is_trained = True
    index, plain = faiss.IndexPreTransform(projection, faiss.IndexFlatL2(3)), faiss.IndexFlatL2(3)
    index.add(x)
    plain.add(model.transform(x))
    assert_close(index.search(x[:9], 5)[1], plain.search(model.transform(x[:9]), 5)[1])
    assert_close(projection.apply(x), model.transform(x), atol=1e-4)


@pytest.mark.cpu_only
def test_a_sentence_transformers_dense_module_projects_as_we_do():
    from sentence_transformers.base.modules import Dense

    x = torch.tensor(X + 50, dtype=torch.float32)
    model = pcr.PCA(3, scale=True).fit(x)
    weight, bias = model.to_linear()
    dense = Dense(
        12, 3, activation_function=torch.nn.Identity(), init_weight=weight, init_bias=bias
    )
    scores = dense({"sentence_embedding": x})["sentence_embedding"].detach()
    assert_close(scores, model.transform(x), atol=1e-4)


@pytest.mark.parametrize("peer", [decomposition.PCA, decomposition.IncrementalPCA])
def test_scripts_for_scikit_learn_run(peer, tmp_path):
    theirs = peer(3).fit(X[:55])
    ours = pcr.PCA(**theirs.get_params()).set_params(random_state=np.random.RandomState(0))
    ours.fit(X[:55]).set_params(svd_solver="randomized")
    pcr.save(ours, tmp_path / "model")
    assert pcr.load(tmp_path / "model").svd_solver == "randomized"
    assert_close(ours.transform(X), theirs.transform(X), atol=1e-9)
    for name in {name for name in vars(theirs) if name[0] != "_" == name[-1]} - {"batch_size_"}:
        assert_close(getattr(ours, name), getattr(theirs, name), atol=1e-9)
