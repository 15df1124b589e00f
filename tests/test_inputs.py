"""Arrays stay where they are and as they are, and bad ones get a clear error."""

import gc
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import pcr_backend as pcr
from pcr_kernels import host, machine

from .devices import HAS_BACKWARD
from .support import assert_close, low, to_numpy, truth


def test_importing_loads_nothing_heavy():
    heavy = "{'torch', 'cupy', 'sklearn', 'pandas', 'matplotlib'}"
    code = (
        "import sys, pcr_backend as pcr; pcr.spectrum([[1, 2], [3, 5]]);"
        f"sys.exit(len({heavy} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("given", "result"),
    [("bool", "float32"), ("uint8", "float32"), ("int16", "float32"), ("int64", "float64")],
)
def test_integers(lib, given, result):
    x = np.random.default_rng(0).integers(0, 200, (60_000, 14)) % (2 if given == "bool" else 200)
    pca = pcr.PCA(3).fit(lib(x, given))
    assert lib.holds(pca.transform(lib(x, given)), result)
    assert_close(pca.explained_variance_, truth(x)[0][:3], rtol=1e-6)


@pytest.mark.parametrize("half", ["float16", "bfloat16"])
@pytest.mark.parametrize("shape", [(60_000, 14), (40, 9000)])
def test_half_precision_gives_float32(lib, half, shape):
    if lib.name != "torch" and (half == "bfloat16" or lib.name == "array_api_strict"):
        pytest.skip(f"{lib.name} has no {half}")
    x = lib(low(*shape, 3) + 3, "float32")
    x = x.to(getattr(lib.module, half)) if lib.name == "torch" else x.astype(half)
    pca, values = pcr.PCA(4).fit(x), truth(to_numpy(x))[0]
    assert lib.holds(pca.transform(x), "float32")
    assert_close(pca.explained_variance_, values[:4], atol=1e-6 * values[0])


def layouts(x, folder):
    np.save(folder / "x.npy", x)
    yield np.load(folder / "x.npy", mmap_mode="r")
    yield x[::-1, ::-1].copy()[::-1, ::-1]
    yield np.asfortranarray(x)
    yield x.astype(x.dtype.newbyteorder())
    yield np.repeat(x, 2, axis=1)[:, ::2]


@pytest.mark.cpu_only
@pytest.mark.parametrize("shape", [(400_000, 40), (100, 160_000)])
def test_any_layout_is_read_a_block_at_a_time(tmp_path, shape):
    x = np.random.default_rng(0).standard_normal(shape, "float32") + 10
    x[:, :2] *= [300, 200]
    expected = pcr.PCA(2).fit_transform(x)
    for layout in layouts(x, tmp_path):
        layout.flags.writeable = False
        tracemalloc.start()
        with threadpool_limits(2):
            found = pcr.PCA(2).fit_transform(layout)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < x.nbytes / 2
        assert_close(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("shape", [(50, 8), (8, 50)])
@pytest.mark.parametrize("make", [lambda: pcr.PCA(2, scale=True), lambda: pcr.PCR(cv=3)])
def test_the_input_is_neither_changed_nor_kept(lib, dtype, shape, make):
    values, weights = low(*shape, 2).astype(dtype), np.arange(1.0, shape[0] + 1)
    x, y, w = lib(values), lib(values[:, 0]), lib(weights)
    model = make().fit(x, y, sample_weight=w)
    model.score(x, y)
    for given, copy in [(x, values), (y, values[:, 0]), (w, weights)]:
        assert_close(given, copy)
    # A view keeps its base alive, so watch the array that owns the memory.
    watched = weakref.ref(values)
    model.fit(lib.module.asarray(values) if lib.name == "torch" else values, y)
    del values, copy
    gc.collect()
    assert watched() is None
    assert model.n_features_in_ == shape[1]


def test_gradients_pass_through_transform_but_not_into_the_fit(lib, dtype):
    if lib.name != "torch" or not HAS_BACKWARD:
        pytest.skip("there is no autograd here")
    x = lib(low(60, 8, 2) * (np.arange(8) < 5) + 50, dtype).requires_grad_()
    pca = pcr.PCA(8, whiten=True, scale=True).fit(x * 1)
    assert x.requires_grad
    assert not pca.components_.requires_grad
    pca.transform(x)[:, 0].sum().backward()
    expected = pca.components_[0] / pca.scale_ / pca.explained_variance_[0].sqrt()
    assert_close(x.grad[7], expected, atol=1e-12 if dtype == "float64" else 1e-6)


def test_no_global_generator_is_touched():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    pcr.PCA(2, solver="iterative").fit(low(100, 40, 2))
    pcr.PCA(None).fit(low(10, 40, 2))
    assert_close(np.random.get_state()[1], before)  # noqa: NPY002


def test_fits_from_several_threads_leave_blas_as_it_was():
    x = low(150_000, 20, 3).astype("float32")
    with threadpool_limits(2):
        before = [each["num_threads"] for each in threadpool_info()]
        with ThreadPoolExecutor(4) as pool:
            fits = list(pool.map(lambda _: pcr.PCA(3).fit(x), range(12)))
        assert [each["num_threads"] for each in threadpool_info()] == before
    for fit in fits:
        assert_close(fit.explained_variance_, truth(x)[0][:3], rtol=1e-6)


@pytest.mark.cpu_only
def test_an_interrupted_fit_leaves_the_model_and_blas_as_they_were(monkeypatch):
    x = low(150_000, 20, 3)
    pca = pcr.PCA(2).fit(x[:100])

    def interrupt(block):
        raise KeyboardInterrupt

    with threadpool_limits(2):
        monkeypatch.setattr(host, "gram", interrupt)
        before = machine.threads()
        with pytest.raises(KeyboardInterrupt):
            pca.fit(x)
        assert machine.threads() == before
    assert pca.n_samples_ == 100


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("shape", [(30, 8), (8, 30), (80_000, 12)])
def test_a_value_that_is_not_finite_is_located(lib, dtype, bad, shape):
    x = low(*shape, 2)
    pca = pcr.PCA(2).fit(lib(x, dtype))
    x[-2, 5] = bad
    for method in (pca.fit, pca.transform, pca.score_samples):
        with pytest.raises(ValueError, match=rf"(NaN|infinity) in column 5 \(row {len(x) - 2}\)"):
            method(lib(x, dtype))


def test_one_nan_among_stacked_problems_is_located(lib):
    x = np.random.default_rng(0).standard_normal((2000, 20, 8))
    x[1234, 3, 6] = np.nan
    with pytest.raises(ValueError, match=r"column 6 \(row 3\) of problem 1234"):
        pcr.spectrum(lib(x))


X = low(10, 30, 2)


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, {"X": X[:1]}, "at least 2 rows"),
        ({}, {"X": X[:0]}, "at least 2 rows"),
        ({}, {"X": X[0]}, "Reshape your data"),
        ({}, {"X": [X[:4], X[4:]]}, r"iter\(batches\)"),
        ({}, {"X": np.empty((0, 5, 3))}, "at least one table"),
        ({}, {"X": X + 1j}, "Complex"),
        ({}, {"X": [[1, "a"], [2, "b"]]}, "text"),
        ({}, {"X": np.ma.masked_greater(X, 1)}, "NaN"),
        ({}, {"sample_weight": np.eye(10)[0]}, "at least 2 rows"),
        ({}, {"sample_weight": -np.ones(10)}, "negative"),
        ({}, {"sample_weight": np.ones(9)}, "one weight a row"),
        ({"n_components": 20}, {}, "at most 10"),
        ({"n_components": 0}, {}, "at least 1"),
        ({"n_components": 1.0}, {}, "between 0 and 1"),
        ({"n_components": "kaizer"}, {}, "kaiser, "),
        ({"solver": "arpack"}, {}, "covariance, gram"),
        ({"solver": "iterative"}, {}, "integer n_components"),
        ({"device": "tpu"}, {}, "unknown"),
        ({"missing": "ignore"}, {}, "unknown"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(options, given, message):
    pca = pcr.PCA(2).fit(X)
    components = pca.components_
    with pytest.raises(ValueError, match=message):
        pca.set_params(**{"n_components": 0.9, **options}).fit(**{"X": X, **given})
    assert pca.components_ is components


def test_a_problem_too_large_for_memory_is_refused_before_any_work():
    x = np.broadcast_to(np.float32(1), (2_000_000, 1_000_000))
    with pytest.raises(MemoryError, match=r"40,000\.0 GB"):
        pcr.spectrum(x)
    with pytest.raises(MemoryError, match="GB"):
        pcr.PCA().partial_fit(x[:2])
    with pytest.raises(MemoryError, match="GB"):
        pcr.PCR().fit(x, np.ones(len(x)))
