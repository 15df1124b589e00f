"""Other people's data, and the columns and rows that such data have, give the CPU's answers."""

import runpy

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits

import pcr_backend as pcr
from pcr_backend._files import replacing
from tests.support import ROOT, assert_close, low, to_numpy

pytestmark = pytest.mark.filterwarnings("ignore:The noise of column")


@pytest.fixture(scope="session")
def embeddings(request, tmp_path_factory):
    """Sentences through all-MiniLM-L6-v2: unit rows, with three columns that are nearly dead."""
    pytest.importorskip("sentence_transformers")
    pytest.importorskip("faiss")
    kept = request.config.cache.mkdir("embeddings") / "minilm.npy"  # for the other devices' runs
    if not kept.exists():
        with pytest.MonkeyPatch.context() as patch, replacing(kept) as draft:
            patch.setattr("torch.cuda.is_available", lambda: False)
            patch.chdir(tmp_path_factory.mktemp("search"))
            example = runpy.run_path(str(ROOT / "examples" / "search.py"))
            np.save(draft, np.concat([example["vectors"], example["queries"]]))
    return np.load(kept)


def layer_normalised():
    x = low(3000, 64, 4)
    return (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)


TABLES = {
    "digits": lambda: load_digits().data,
    "breast cancer": lambda: load_breast_cancer().data,
    "a zero column": lambda: low(9000, 40, 3) * (np.arange(40) != 7),
    "layer-normalised": layer_normalised,
    "layer-normalised, few rows": lambda: layer_normalised()[:200],
    "repeated rows": lambda: np.tile(low(40, 100, 3), (3, 1)),
}


@pytest.fixture(params=[*TABLES, "embeddings"])
def x(request):
    if request.param == "embeddings":
        return request.getfixturevalue("embeddings")
    return TABLES[request.param]().astype("float32")


def assert_same_fit(fit, scores, x):
    cpu = pcr.PCA().fit(x)
    assert fit.n_components_ == cpu.n_components_
    assert_close(fit.explained_variance_, cpu.explained_variance_, rtol=1e-3)
    # Near-equal eigenvalues leave single components free, but not the rows' lengths in them all.
    lengths = np.linalg.norm(cpu.transform(x), axis=1)
    assert_close(np.linalg.norm(to_numpy(scores), axis=1), lengths, atol=1e-3 * lengths.max())
    assert_close(to_numpy(scores)[:, 0], cpu.transform(x)[:, 0], atol=1e-3 * lengths.max())


def test_host_data_goes_down_the_cuda_route(lib, cuda, x):
    fit = pcr.PCA(device="auto").fit(x)
    scores = fit.transform(x)
    assert fit.spectrum_._decomposition.backend is lib.backend
    assert type(scores) is np.ndarray and scores.dtype == np.float32
    assert_same_fit(fit, scores, x)


def test_data_on_the_device(lib, x):
    fit = pcr.PCA().fit(lib(x))
    scores = fit.transform(lib(x))
    assert lib.holds(scores, "float32")
    assert_same_fit(fit, scores, x)


def test_every_rule_counts_as_on_the_cpu(lib):
    x = load_digits().data.astype("float32")
    assert pcr.retain(lib(x)).counts == pcr.retain(x).counts


def test_a_large_stack_is_judged_on_the_device(lib):
    """With 200 draws for each of 200 tables, parallel analysis solves 40,000 matrices."""
    x = np.stack([low(60, 12, 2, seed=seed) for seed in range(200)]).astype("float32")
    on_device, cpu = pcr.retain(lib(x)).counts, pcr.retain(x).counts
    assert "parallel" in cpu and list(on_device) == list(cpu)
    for name, counts in cpu.items():
        assert lib.holds(on_device[name])
        assert_close(on_device[name], counts)
