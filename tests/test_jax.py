"""JAX arrays go in, and JAX arrays come out."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pcr_backend as pcr

from .support import assert_close, centred, low, truth


def is_jax(x, dtype="float32"):
    return isinstance(x, jax.Array) and x.dtype == dtype


@pytest.mark.parametrize("shape", [(5000, 40), (30, 200)], ids=["tall", "wide"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32"])
def test_a_fit(shape, dtype):
    x = jnp.asarray(10 * low(*shape, 3), dtype)
    values, vectors = truth(np.asarray(x, float))
    fit = pcr.PCA().fit(x)
    scores = fit.transform(x)
    assert fit.n_components_ == 3
    for result in (scores, fit.components_, fit.mean_, fit.inverse_transform(scores)):
        assert is_jax(result)
    assert_close(fit.explained_variance_, values[:3], rtol=1e-5)
    assert_close(scores, centred(np.asarray(x, float)) @ vectors[:3].T, atol=1e-3)
    assert fit.score(x) == pytest.approx(
        pcr.PCA(3).fit(np.asarray(x, float)).score(np.asarray(x, float)), rel=1e-4
    )


def test_float64_where_jax_allows_it():
    with jax.enable_x64():
        x = jnp.asarray(low(200, 8, 2) + 1e9)
        eigenvalues = pcr.spectrum(x).eigenvalues
        assert is_jax(eigenvalues, "float64")
        assert_close(eigenvalues, truth(np.asarray(x))[0], rtol=1e-10)


def test_reports_stacks_and_streams():
    values = np.stack([low(300, 12, k, seed=k) for k in (2, 3)]).astype("float32")
    report = pcr.retain(jnp.asarray(values))
    assert is_jax(report.n_components, "int32") and report.n_components.tolist() == [2, 3]
    assert is_jax(report["parallel"].threshold) and "Recommended: 2 to 3" in str(report)
    streamed = pcr.PCA(2).fit(iter(jnp.split(jnp.asarray(values[0]), 10)))
    assert is_jax(streamed.components_)
    assert_close(streamed.components_, truth(values[0])[1][:2], atol=1e-5)


def test_a_regression_with_weights_and_missing_values():
    x = low(200, 8, 3).astype("float32")
    y, weights = x[:, 0] - x[:, 1] + low(200, 1, 1)[:, 0] / 9, np.arange(200) % 3
    x[7, 2] = np.nan
    fit = pcr.PCR(missing="drop").fit(*map(jnp.asarray, (x, y, weights)))
    expected = pcr.PCR(missing="drop").fit(x, y, weights).predict(x)
    predictions = fit.predict(jnp.asarray(x))
    assert is_jax(predictions) and is_jax(fit.coef_) and is_jax(fit.intercept_)
    np.testing.assert_allclose(predictions, expected, atol=1e-4)
    assert is_jax(pcr.PCA(3, missing="impute").fit_transform(jnp.asarray(x)))


def test_saving_and_pickling(tmp_path):
    x = jnp.asarray(low(100, 6, 2), "float32")
    fit = pcr.PCA(2).fit(x)
    pcr.save(fit, tmp_path / "model")
    for again in (pcr.load(tmp_path / "model", like=x), pickle.loads(pickle.dumps(fit))):
        assert is_jax(again.components_)
        assert_close(again.transform(x), fit.transform(x), atol=1e-6)


def test_a_traced_array_is_refused():
    x = jnp.asarray(low(100, 6, 2), "float32")
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(pcr.PCA(2).fit(x).transform)(x)
