"""T², Q and their limits: by hand, on new rows, and on every source."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits

import pcr_backend as pcr

from .support import assert_close, low, to_numpy, truth


def by_hand(train, rows, k, scale):
    values, vectors = truth(train, scale)
    z = (rows - train.mean(0)) / (train.std(0, ddof=1) if scale else 1)
    scores = z @ vectors[:k].T
    return (scores**2 / values[:k]).sum(1), ((z - scores @ vectors[:k]) ** 2).sum(1)


def passed(found):
    return np.mean(found.t2 <= found.t2_limit), np.mean(found.q <= found.q_limit)


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(300, 12), (25, 60)], ids=["tall", "wide"])
def test_the_distances_are_those_of_the_definitions(lib, dtype, shape, scale):
    n, p = shape
    x = (low(n + 20, p, 3) + 5).astype(dtype)
    model = pcr.PCA(3, scale=scale, whiten=True).fit(lib(x[:n], dtype))
    found = model.diagnose(lib(x[n:], dtype), contributions=True)
    t2, q = by_hand(x[:n].astype(float), x[n:], 3, scale)
    rtol = 1e-3 if dtype == "float32" else 1e-9
    assert_close(found.t2, t2, rtol=rtol)
    assert_close(found.q, q, rtol=rtol)
    assert_close(found.leverage, 1 / n + t2 / (n - 1), rtol=rtol)
    assert_close(to_numpy(found.t2_contributions).sum(1), t2, rtol=rtol)
    assert_close(to_numpy(found.q_contributions).sum(1), q, rtol=rtol)
    assert (to_numpy(found.outside) == ((t2 > found.t2_limit) | (q > found.q_limit))).all()
    assert lib.holds(found.t2, dtype) and lib.holds(found.outside, "bool")
    on_host = pcr.PCA(3, scale=scale).fit(x[:n]).diagnose(x[n:])
    assert (found.t2_limit, found.q_limit) == pytest.approx(
        (on_host.t2_limit, on_host.q_limit), 1e-3
    )


@pytest.mark.parametrize("level", [0.95, 0.99])
@pytest.mark.parametrize("kind", ["along", "across"])
def test_a_gross_outlier_among_the_fitted_rows_does_not_hide_itself(kind, level):
    for seed in range(5):
        x = low(60, 10, 3, seed=seed)
        x[7] = 100 * truth(x)[1][0 if kind == "along" else 6]
        assert pcr.PCA(3).fit(x).diagnose(x, level).outside[7]


def test_the_column_that_was_changed_has_the_largest_part():
    x = low(500, 20, 3)
    row = x[:1] + 5 * (np.arange(20) == 7)
    found = pcr.PCA(3).fit(x).diagnose(row, contributions=True)
    assert found.outside[0] and found.q_contributions.argmax() == 7


@pytest.mark.cpu_only
@pytest.mark.parametrize(("n", "p", "k"), [(30, 200, 6), (60, 8, 3), (3000, 20, 3), (150, 9000, 4)])
@pytest.mark.parametrize("kind", ["PCA", "scaled", "normal theory", "PLS"])
def test_each_limit_passes_its_share_of_new_normal_rows(n, p, k, kind):
    shares = []
    for seed in range(8 if n * p < 1e4 else 2):
        x = low(n + 600, p, 3, noise=2 / p**0.5, seed=seed)
        train = x[:n]
        if kind == "normal theory":
            model = pcr.PCA.from_spectrum(pcr.spectrum(train), k)
        elif kind == "PLS":
            model = pcr.PLS(3, scale=False, cv=2).fit(train, train.sum(1))
        else:
            model = pcr.PCA(k, scale=kind == "scaled").fit(train)
        shares.append(passed(model.diagnose(x[n:], level=0.9)))
    assert_close(np.mean(shares, 0), [0.9, 0.9], atol=0.05)


@pytest.mark.parametrize("load", [load_digits, load_breast_cancer])
@pytest.mark.parametrize("level", [0.9, 0.99])
def test_each_limit_passes_its_share_of_new_real_rows(load, level):
    x, shares = load().data, []
    for seed in range(4):
        rows = np.random.default_rng(seed).permutation(x)
        model = pcr.PCA(6, scale=True).fit(rows[::2])
        shares.append(passed(model.diagnose(rows[1::2], level)))
    assert_close(np.mean(shares, 0), [level, level], atol=(1 - level) / 4 + 0.006)


def heavy_tailed(n, seed=0):
    return low(n, 30, 3, seed=0) * np.random.default_rng(seed).lognormal(0, 0.5, (n, 1))


def test_a_stream_has_the_limits_of_the_table_however_it_is_cut(lib):
    x = heavy_tailed(7000)
    whole = pcr.PCA(3).fit(lib(x)).diagnose(lib(x[:5]))
    streamed, stepped = pcr.PCA(3).fit(lib(part) for part in np.array_split(x, 3)), pcr.PCA(3)
    for part in np.array_split(x, 70):
        stepped.partial_fit(lib(part))
    for model in (streamed, stepped):
        found = model.diagnose(lib(x[:5]))
        assert found.limits_from == "sample"
        assert (found.t2_limit, found.q_limit) == pytest.approx(
            (whole.t2_limit, whole.q_limit), 1e-4
        )


def test_the_sample_or_a_reference_holds_where_normal_theory_does_not():
    x = heavy_tailed(12_000)
    train, reference, new = x[:6000], x[6000:9000], x[9000:]
    merged = pcr.PCA(3).partial_fit(train[:1000]).merge(pcr.PCA(3).partial_fit(train[1000:]))
    bare = pcr.PCA.from_spectrum(pcr.spectrum(train), 3)
    assert bare.diagnose(new).limits_from == "normal" and passed(bare.diagnose(new))[1] < 0.88
    assert_close(passed(merged.diagnose(new)), [0.95, 0.95], atol=0.02)
    assert_close(passed(bare.diagnose(new, reference=reference)), [0.95, 0.95], atol=0.02)


@pytest.mark.parametrize("pending", [False, True])
def test_a_saved_model_keeps_its_limits_and_none_of_its_rows(tmp_path, pending):
    x = heavy_tailed(500)
    model = pcr.PCA(3).partial_fit(x) if pending else pcr.PCA(3).fit(x)
    pcr.save(model, tmp_path / "model")
    copies = pcr.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), model.compact()
    assert [each.diagnose(x).q_limit for each in copies] == [model.diagnose(x).q_limit] * 3
    assert copies[0].set_n_components(3).diagnose(x).limits_from == "sample"
    contents = (tmp_path / "model").read_bytes() + pickle.dumps(model)
    assert sum(row.tobytes() in contents for row in x) == 0


def test_the_limits_follow_the_count_and_not_later_writes_to_the_table():
    x = heavy_tailed(800)
    expected, model = pcr.PCA(5).fit(x).diagnose(x[:1]).q_limit, pcr.PCA(2).fit(x)
    model.diagnose(x[:1])
    x[:] = 0
    assert model.set_n_components(5).diagnose(x[:1]).q_limit == pytest.approx(expected)


def test_rounding_is_no_residual_but_a_broken_constraint_is(dtype):
    x = low(400, 6, 3)
    x[:, 5], x[:, 4] = x[:, 0] + x[:, 1], 7
    x = x.astype(dtype)
    model = pcr.PCA(None, scale=True).fit(x[:200]).set_n_components(4)
    assert passed(model.diagnose(x[200:]))[1] == 1
    for column in (4, 5):
        found = model.diagnose(x[:1] + 0.01 * (np.arange(6) == column))
        assert found.q[0] > found.q_limit


def test_a_column_in_large_units_hides_no_residual_in_the_others():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=(500, 1)) + 0.1 * rng.normal(size=(500, 3)), rng.normal(0, 1e6, 500)]
    assert pcr.PCA(2).fit(x.astype("float32")).diagnose(np.float32([[5, -5, 0, 0]])).outside[0]


@pytest.mark.parametrize("unit", [1e-170, 1e-100, 1e100, 1e170, *np.float32([1e-25, 1e20])])
def test_the_flags_do_not_depend_on_the_unit(unit):
    x = heavy_tailed(200).astype(type(unit))
    plain, other = (pcr.PCA(3).fit(x * each).diagnose(x * each) for each in (1, unit))
    if float(unit) in (1e-100, 1e100):
        assert_close(other.q / unit**2, plain.q, rtol=1e-8)
    assert (other.outside == plain.outside).all() and plain.outside.any()


def test_rows_with_no_weight_have_no_part_in_the_limits():
    x, weights = heavy_tailed(1200), np.arange(1200) < 900
    padded = np.where(weights[:, None], x, 1e200)
    found = pcr.PCA(3).fit(padded, sample_weight=weights).diagnose(x)
    assert found.q_limit == pytest.approx(pcr.PCA(3).fit(x[:900]).diagnose(x).q_limit)


def test_a_stack_is_its_problems_one_by_one(lib):
    x = np.stack([heavy_tailed(400, seed) for seed in range(3)])
    found = pcr.PCA(3).fit(lib(x)).diagnose(lib(x))
    alone = [pcr.PCA(3).fit(each).diagnose(each) for each in x]
    assert_close(found.t2, np.stack([each.t2 for each in alone]), rtol=1e-8)
    assert_close(found.q_limit, [each.q_limit for each in alone], rtol=1e-8)


@pytest.mark.cpu_only
def test_sparse_rows_frames_and_dask_give_what_arrays_do():
    import dask.array as da

    x = heavy_tailed(600).clip(min=0)
    expected = pcr.PCA(3).fit(x).diagnose(x)
    for given in (sparse.csr_array(x), pd.DataFrame(x), da.from_array(x, chunks=(170, 30))):
        found = pcr.PCA(3).fit(given).diagnose(given)
        assert_close(np.asarray(found.q), expected.q, rtol=1e-6)
        assert (np.asarray(found.outside) == expected.outside).all()


@pytest.mark.parametrize("estimator", [pcr.PCA, pcr.PLS])
def test_thin_sparse_rows_give_what_dense_ones_do(estimator):
    x = sparse.random_array((300, 80), density=0.05, rng=0).tocsr()
    model = estimator(4, scale=True).fit(x, x[:, :9].sum(1))
    thin, dense = model.diagnose(x), model.diagnose(x.toarray())
    assert_close(thin.q, dense.q, rtol=1e-10)
    assert_close(thin.t2, dense.t2, rtol=1e-10)


def test_gaps_follow_missing():
    x = low(200, 8, 2)
    rows = x[:2].copy()
    rows[0, 3] = np.nan
    dropped = pcr.PCA(2, missing="drop").fit(x).diagnose(rows)
    assert np.isnan(dropped.q).tolist() == [True, False] and not dropped.outside[0]
    assert np.isfinite(pcr.PCA(2, missing="impute").fit(x).diagnose(rows).q).all()
    with pytest.raises(ValueError, match="NaN in column 3"):
        pcr.PCA(2).fit(x).diagnose(rows)


@pytest.mark.parametrize("level", [0, 1, 95, "high"])
def test_a_level_is_a_share(level):
    with pytest.raises(ValueError, match="between 0 and 1"):
        pcr.PCA(1).fit(low(20, 3, 1)).diagnose(low(2, 3, 1), level)


@pytest.mark.parametrize("estimator", [pcr.PCR, pcr.PLS])
def test_a_regressor_flags_foreign_rows_and_wrong_targets(lib, estimator):
    x = low(300, 10, 3) + 10
    y = x @ np.arange(10.0) + np.random.default_rng(1).normal(size=300)
    model = estimator(3).fit(lib(x), lib(y))
    rows, targets = np.stack([x.mean(0), x.mean(0), np.zeros(10)]), y.mean() + np.array([0, 99, 0])
    assert to_numpy(model.diagnose(lib(rows)).outside).tolist() == [False, False, True]
    found = model.diagnose(lib(rows), y=lib(targets))
    assert to_numpy(found.outside).tolist() == [False, True, True]
    assert_close(found.residuals[:2], [0, 99], atol=1e-3)
