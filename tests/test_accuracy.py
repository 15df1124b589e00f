"""Accuracy depends on neither the mean, the units, the row order nor the number of rows."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pcr_backend as pcr
from pcr_backend._data.moments import measure
from pcr_backend._data.reading import read_table
from pcr_kernels import host

from .support import assert_close, centred, low, needs_autocast, to_numpy, truth

ENTRY = {"float32": 5e-6, "float64": 1e-13}
VALUE = {"float32": 1e-5, "float64": 1e-12}
SEEDED = settings(
    derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)


def categories(rng, n, p):
    return np.eye(p)[rng.choice(p, n, p=rng.dirichlet(np.ones(p)))]


KINDS = {
    "normal": lambda rng, n, p: rng.standard_normal((n, p)),
    "one_hot": categories,
    "scaled_one_hot": lambda rng, n, p: categories(rng, n, p) * rng.uniform(1, 2, p) - 0.3,
    "two_valued": lambda rng, n, p: (rng.random((n, p)) < rng.random(p)) * rng.uniform(1, 2, p),
    "five_point": lambda rng, n, p: rng.integers(1, 6, (n, p)) * rng.uniform(1, 2, p),
    "relu": lambda rng, n, p: np.maximum(rng.standard_normal((n, p)) + rng.normal(size=p), 0),
    "drifting": lambda rng, n, p: rng.standard_normal((n, p)).cumsum(0),
    "spiky": lambda rng, n, p: categories(rng, n, p) + 3e-4 * rng.standard_normal((n, p)),
    "heavy_tails": lambda rng, n, p: rng.standard_t(1.5, (n, p)),
}


def covariance_error(lib, x):
    table = read_table(lib(x))
    with table.backend.guard():
        found = to_numpy(measure(table).scatter)
    rows = centred(x)
    # Products of 17-bit values add up exactly, and what they leave out is small.
    grid = 2.0 ** (np.frexp(np.abs(rows).max(0))[1] - 17)
    high = np.round(rows / grid) * grid
    exact = high.T @ high + (high.T @ (rows - high) + (rows - high).T @ rows)
    spread = np.sqrt(np.diag(exact))
    spread[spread == 0] = np.inf
    return (np.abs(found - exact) / np.outer(spread, spread)).max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("shape", [(70_001, 13), (20_003, 48), (6_500, 300)])
def test_covariance_entries(lib, dtype, kind, ordered, shape):
    x = KINDS[kind](np.random.default_rng(0), *shape).astype(dtype)
    x = x[np.lexsort(x.T[:24])] if ordered else x
    assert covariance_error(lib, x) <= ENTRY[dtype]


def with_awkward_columns(n, p):
    """Ordinary columns after two tiny, a tiny two-valued, a constant and three two-valued ones."""
    rng = np.random.default_rng(0)
    x = low(n, p, 3, noise=1)
    x[:, :2] *= [1e-33, 1e-20]
    x[:, 2:7] = (x[:, 9:14] > rng.normal(0, 0.05, 5)) * [1.3e-30, 0, 0.7, 1.9, 1] + [0, 3, 0, 9, 0]
    return x.astype("float32")


@pytest.mark.parametrize("shape", [(3000, 70), (20_003, 48), (6_500, 300)])
def test_awkward_columns_have_accurate_correlations(lib, shape):
    x = with_awkward_columns(*shape)
    values = truth(np.delete(x, 3, axis=1), scale=True)[0]
    assert_close(pcr.spectrum(lib(x), scale=True).eigenvalues[:-1], values, rtol=1e-5)


@pytest.mark.cpu_only
def test_awkward_columns_alone_are_multiplied_in_float64(monkeypatch):
    def recorded(block):
        widths.extend(block.shape[-1:] if block.itemsize == 8 else ())
        return gram(block)

    x, widths, gram = with_awkward_columns(20_000, 300), [], host.gram
    monkeypatch.setattr(host, "gram", recorded)
    assert measure(read_table(x)).unit is None
    assert 0 < max(widths) <= 10
    assert covariance_error(np.asarray, x) <= 1e-6


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("misleading", [False, True])
def test_a_few_far_columns_among_many_near_zero(order, misleading):
    x = np.random.default_rng(0).standard_normal((3000, 128), "float32") + np.float32(0.6)
    x[:, :3] += [5, 1e3, -1e6]
    if misleading:  # the rows that choose the shift straddle zero, and all the others are far
        sampled = (np.arange(1, 32) * (5**0.5 - 1) / 2 % 1 * 3000).astype(int)
        x[:, 3] += 1e4
        x[sampled, 3] = np.linspace(-1, 1, 31)
    assert covariance_error(lambda rows: np.asarray(rows, order=order), x) <= 1e-6


@pytest.mark.parametrize("shape", [(4000, 300), (200, 3000)])
@pytest.mark.parametrize("solver", ["auto", "iterative"])
@pytest.mark.parametrize("scale", [False, True])
def test_awkward_columns_on_every_route(lib, shape, solver, scale):
    x = with_awkward_columns(*shape)
    fit, varying = pcr.PCA(3, scale=scale, solver=solver).fit(lib(x)), np.delete(x, 3, axis=1)
    values, vectors = truth(varying, scale)
    assert_close(fit.explained_variance_, values[:3], rtol=1e-5)
    assert_close(fit.transform(lib(x)), centred(varying, scale) @ vectors[:3].T, atol=2e-3)


@pytest.mark.cpu_only
@pytest.mark.parametrize("scale", [False, True])
def test_a_far_column_is_centred_only_if_it_matters(scale):
    x = low(500, 20, 3).astype("float32")
    x[:, 0] = 1e-6 + 1e-10 * x[:, 0]
    fit = pcr.PCA(3, scale=scale).fit(x)
    assert (fit._model.forward("float32").shift is not None) == scale
    assert_close(fit.transform(x), centred(x, scale) @ fit.components_.T, atol=5e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scale", [False, True])
def test_wide_eigenvalues(lib, kind, scale):
    x = KINDS[kind](np.random.default_rng(0), 6000, 100).T.astype("float32")
    x = x[:, x.std(0) > 1e-5]
    values = truth(x, scale)[0]
    found = pcr.spectrum(lib(x), scale=scale)
    assert_close(found.eigenvalues, values, atol=VALUE["float32"] * values[0])


@SEEDED
@given(
    seed=st.integers(0, 2**32),
    kind=st.sampled_from(sorted(KINDS)),
    n=st.sampled_from([2, 3, 17, 300, 5001, 30_011]),
    p=st.sampled_from([1, 2, 7, 33]),
    decades=st.sampled_from([0, 2, 6]),
    mean=st.sampled_from([0, 30, 3000]),
)
def test_any_units_shift_and_order(lib, dtype, seed, kind, n, p, decades, mean):
    rng = np.random.default_rng(seed)
    x = KINDS[kind](rng, n, p) + mean * rng.standard_normal(p)
    x = (x * 10 ** rng.uniform(-decades, decades, p)).astype(dtype)
    assert covariance_error(lib, x) <= ENTRY[dtype]
    if kind == "spiky" and mean == 3000:
        return  # its noise is then the size of the input's own rounding, and so past the rank
    values = truth(x)[0]
    for table in (x, x[rng.permutation(n)][:, rng.permutation(p)]):
        assert_close(pcr.spectrum(lib(table)).eigenvalues, values, atol=VALUE[dtype] * values[0])


@SEEDED
@given(seed=st.integers(0, 2**32), exponent=st.floats(-15, 15), wide=st.booleans())
def test_one_answer_whatever_the_constant(lib, dtype, seed, exponent, wide):
    x = low(*((12, 40) if wide else (40, 12)), 3, noise=1, seed=seed)
    for rule in ("kaiser", "scree", "elbow", 0.8):
        plain, scaled = pcr.PCA(rule).fit(x), pcr.PCA(rule).fit(lib(x * 10**exponent, dtype))
        assert_close(scaled.components_, plain.components_, atol=1e-3)


def test_a_tie_for_the_largest_loading_goes_to_the_first_column(lib, dtype):
    for seed in range(10):
        x = lib(low(50, 2, 1, seed=seed), dtype)
        components = to_numpy(pcr.PCA(2, scale=True).fit(x).components_)
        assert_close(components[:, 0], 0.5**0.5, rtol=1e-6)


@needs_autocast
@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_autocast_changes_nothing(lib, half):
    if lib.name != "torch":
        pytest.skip("only PyTorch has autocast")
    torch, x = lib.module, lib(low(100_000, 10, 3) + 20, "float32")
    plain = pcr.PCA(4).fit_transform(x)
    with torch.autocast(x.device.type, getattr(torch, half)):
        assert_close(pcr.PCA(4).fit_transform(x), plain)
