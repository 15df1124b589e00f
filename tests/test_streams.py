import pickle
from itertools import permutations

import numpy as np
import pytest
from sklearn.model_selection import PredefinedSplit

import pcr_backend as pcr
from pcr_backend._data.moments import measure
from pcr_backend._models.projection import Projection
from pcr_backend._sources import running

from .support import assert_close, low, needs_float64, truth, with_spectrum
from .test_pcr import problem


def test_any_batch_sizes_in_any_order(lib):
    x = low(204, 12, 3) + 100
    whole = pcr.PCA("kaiser", scale=True).fit(x)
    for order in permutations(np.split(x, [3, 103, 203])):
        pca = pcr.PCA("kaiser", scale=True)
        for batch in (x[:0], *order):
            pca.partial_fit(lib(batch))
        assert pca.n_samples_ == 204
        assert_close(pca.components_, whole.components_, atol=1e-12)
        assert_close(pca.explained_variance_, whole.explained_variance_, rtol=1e-12)


@needs_float64
def test_timestamps_keep_their_digits(lib):
    x = low(3000, 4, 2) + 1.7e9
    x[:, 0] += np.arange(3000) * 0.01
    found = pcr.spectrum(lib(batch) for batch in np.array_split(x, 300))
    assert_close(found.eigenvalues, truth(x)[0], atol=1e-12 * truth(x)[0][0])


def test_every_entry_point_takes_a_loader():
    torch = pytest.importorskip("torch")
    x, y = map(torch.tensor, problem())
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), batch_size=17)
    assert_close(pcr.PCA(3).fit(loader).transform(x), pcr.PCA(3).fit_transform(x), atol=1e-12)
    assert pcr.retain(loader).n_components == pcr.retain(x).n_components == 3
    whole = pcr.PCR().fit(x, y)
    assert_close(pcr.PCR().fit(loader).cv_rmse_, whole.cv_rmse_, rtol=1e-9)


def test_it_solves_only_when_asked(monkeypatch):
    solved, fit = [], Projection.fit
    monkeypatch.setattr(Projection, "fit", lambda *a, **k: solved.append(1) or fit(*a, **k))
    pca = pcr.PCA(2)
    for batch in np.split(low(100, 5, 2), 10):
        pca.partial_fit(batch)
    assert (pca.n_samples_, pca.n_features_in_, solved) == (100, 5, [])
    assert (pca.components_.shape, pca.n_components_, solved) == ((2, 5), 2, [1])


def test_fits_merge_and_continue(lib):
    x, weights = low(90, 6, 2) + 10, np.arange(90) % 3
    first = pcr.PCA(2).fit(lib(x[:30]), sample_weight=weights[:30])
    second = pickle.loads(pickle.dumps(pcr.PCA(2).partial_fit(x[30:60], None, weights[30:60])))
    first.merge(second).partial_fit(lib(x[60:]), sample_weight=weights[60:])
    whole = pcr.PCA(2).fit(x, sample_weight=weights)
    assert_close(first.transform(lib(x)), whole.transform(x), atol=1e-12)


@needs_float64
@pytest.mark.parametrize("factor", [1e-250, 1e250])
def test_extreme_batches_merge(lib, factor):
    x = low(60, 5, 2)
    x[:20] = 0
    x[40:] *= 1000
    found = pcr.spectrum((lib(batch * factor) for batch in np.split(x, 3)), scale=True)
    assert_close(found.eigenvalues, truth(x, scale=True)[0], atol=1e-12)


@needs_float64
def test_a_stream_says_what_it_could_not_resolve(lib):
    x = with_spectrum([1, 0.1, 1e-6, 1e-18], 200)
    with pytest.warns(UserWarning, match="past the rank"):
        found = pcr.spectrum(lib(batch) for batch in np.split(x, 4))
    assert (found.rank, pcr.spectrum(lib(x)).rank) == (3, 4)
    assert_close(found.eigenvalues, [1, 0.1, 1e-6, 0], rtol=1e-8)


def layer_normalised(n, p, noise):
    """Rows with one direction of no variance but ``noise``, and a constant column."""
    x = low(n, p, 5, noise=1)
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    x += noise * np.random.default_rng(1).standard_normal((n, 1))
    return np.c_[x * np.geomspace(0.1, 30, p) + 2, np.full(n, 0.7)].astype("float32")


@needs_float64
@pytest.mark.filterwarnings("ignore:Some directions")
@pytest.mark.parametrize("noise", [0, 1e-5, 1e-3])
def test_one_weak_direction_leaves_a_stream_in_float32(lib, monkeypatch, noise):
    def recorded(table, dtype):
        dtypes.append(dtype)
        return measure(table, dtype=dtype)

    x, dtypes = layer_normalised(60_000, 48, noise), []
    monkeypatch.setattr(running, "measure", recorded)
    stream = pcr.spectrum((lib(part) for part in np.split(x, 12)), scale=True)
    assert dtypes[-9:] == ["float32"] * 9 or "float32" not in dtypes  # as on a card with no need
    values = truth(x[:, :-1], scale=True)[0]
    assert stream.rank == (48 if noise else 47)
    assert_close(stream.eigenvalues[: stream.rank], values[: stream.rank], rtol=1e-4)


@needs_float64
def test_a_direction_that_weakens_later_is_still_resolved(lib):
    x = layer_normalised(60_000, 48, 1e-3)[:, :-1].astype(float)
    x[30_000:, :2] = 1e4 * np.random.default_rng(2).standard_normal((30_000, 1))
    x = x.astype("float32")
    stream = pcr.spectrum((lib(part) for part in np.split(x, 12)), scale=True)
    assert_close(stream.eigenvalues, truth(x, scale=True)[0], rtol=1e-4)


def test_a_stream_resolves_tiny_units(lib):
    x = low(300, 12, 3, noise=1) * np.geomspace(1e6, 1e-6, 12)
    found = pcr.spectrum(lib(batch) for batch in np.split(x, 3))
    assert_close(found.eigenvalues, truth(x)[0], rtol=1e-9)


@pytest.mark.parametrize("make", [lambda: pcr.PCA(2), lambda: pcr.PCR(cv=3)])
def test_a_failed_partial_fit_changes_nothing(lib, make):
    x, y = problem(60, 5)
    model = make().partial_fit(lib(x[:30]), y[:30])
    for bad, message in [(x[30:, :4], "4 features"), (np.where(x[30:] > 8, np.nan, x[30:]), "NaN")]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(lib(bad), y[30:])
    model.partial_fit(lib(x[30:]), y[30:])
    assert_close(model.components_, make().partial_fit(x, y).components_, atol=1e-10)


@pytest.mark.parametrize("method", ["min_cv", "one_sigma", 3])
@pytest.mark.parametrize("by_id", [False, True])
def test_streamed_regression_equals_one_fit_on_the_same_folds(lib, method, by_id):
    x, y = problem(targets=2)
    ids = (
        np.random.default_rng(0).integers(0, 4, 120)
        if by_id
        else np.searchsorted([28, 60, 88], np.arange(120), "right")
    )
    model, other = (pcr.PCR(method, cv=4, scale=True) for _ in range(2))
    for rows in np.split(np.arange(120), [1, 3, 50, 80]):
        half = other if rows[0] >= 80 else model
        half.partial_fit(lib(x[rows]), lib(y[rows]), fold_ids=ids[rows] if by_id else None)
    model.merge(other)
    whole = pcr.PCR(method, cv=PredefinedSplit(ids), scale=True).fit(x, y)
    assert_close(model.predict(lib(x)), whole.predict(x), rtol=1e-10)
    if method != 3:
        assert_close(model.cv_rmse_, whole.cv_rmse_, rtol=1e-9)
        assert_close(model.cv_rmse_se_, whole.cv_rmse_se_, rtol=1e-9)


def test_a_stream_says_when_its_error_is_only_rounding():
    x, y = problem(noise=1e-10)
    with pytest.warns(UserWarning, match="nearly perfect"):
        assert pcr.PCR().fit(iter([(x, y)])).n_components_ == 8


X, Y = problem(30, 4)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: pcr.PCA().fit(iter([])), "no batches"),
        (lambda: pcr.PCA().fit(iter([X]), sample_weight=Y), "partial_fit"),
        (lambda: pcr.PCA().fit(iter([{"x": X}])), "dict"),
        (lambda: pcr.PCA().fit_transform(iter([X])), "one table"),
        (lambda: pcr.PCA(9).partial_fit(X), "too many"),
        (lambda: pcr.PCA(pcr.rules.Parallel(null="sign_flip")).partial_fit(X), "needs the rows"),
        (lambda: pcr.PCA(solver="svd").partial_fit(X), "whole table"),
        (lambda: pcr.PCA(1).partial_fit(X[:1]).components_, "at least 2 rows"),
        (lambda: pcr.PCA(1).fit(X[:3]).partial_fit(X), "Start with partial_fit"),
        (lambda: pcr.PCR().fit(iter([X])), r"\(x, y\)"),
        (lambda: pcr.PCR().fit(iter([(X, Y)]), groups=Y), "fold id"),
        (lambda: pcr.PCR().partial_fit(X, Y, fold_ids=np.arange(30)), "from 0 to"),
        (lambda: pcr.PCR("randomization").partial_fit(X, Y), "needs the rows"),
        (lambda: pcr.PCR().partial_fit(X, Y).partial_fit(X, X), "targets"),
        (lambda: pcr.PCR(cv=3).partial_fit(X, Y).merge(pcr.PCR().fit(X, Y)), "3 and 10 folds"),
    ],
)
def test_what_a_stream_cannot_do_is_refused(act, message):
    with pytest.raises((ValueError, TypeError), match=message):
        act()


@needs_float64
def test_a_float32_batch_does_not_coarsen_a_float64_stream(lib):
    x = low(300, 10, 3) * 1e-3 + 1e5
    x[0] = 1e5
    found = pcr.spectrum(iter([lib(x[:1], "float32"), lib(x[1:])]))
    assert_close(found.eigenvalues, truth(x)[0], rtol=1e-9)


def test_a_loader_may_reuse_its_buffer(lib):
    x, buffer = low(5000, 4, 2), lib(np.zeros((50, 4)))

    def loader():
        for batch in np.split(x, 100):
            buffer[...] = lib(batch)
            yield buffer

    assert_close(pcr.spectrum(loader()).eigenvalues, truth(x)[0], rtol=1e-12)
    x[4321, 2] = np.nan
    with pytest.raises(ValueError, match=r"column 2 \(row 4321\)"):
        pcr.spectrum(loader())
