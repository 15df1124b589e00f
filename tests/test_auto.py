import tracemalloc
import warnings
from collections import defaultdict

import numpy as np
import pytest
from scipy.signal import lfilter

import pcr_backend as pcr
from benchmarks import known_rank

from .support import assert_close, low, present, reference, to_numpy, with_spectrum

auto = pcr.rules.Auto()


def uneven(n, p, k, seed=0):
    """Planted directions in noise whose variance differs twentyfold among the columns."""
    rng = np.random.default_rng(seed)
    return low(n, p, k, 0) * 2 + rng.standard_normal((n, p)) * np.exp(rng.uniform(-1.5, 0, p))


def test_accuracy_on_tables_of_known_rank(lib):
    right = defaultdict(list)
    for family, k, x in known_rank.cases(seed=11, per_family=20):
        right[family].append(auto(lib(x), scale=True).n_components == k)
    scores = [np.mean(each) for each in right.values()]
    assert min(scores) >= 0.9
    assert np.mean(scores) >= 0.97


ACCEPTED = {
    "survey": (4,),
    "battery_matrix": (3,),
    "diabetes_raw": (3, 4),
    "bfi": (5, 6),
    "holzinger_swineford": (3,),
    "harman74": (4, 5),
    "crime": (1, 2),
}


@pytest.mark.parametrize("name", present(*ACCEPTED))
def test_accepted_counts(lib, dtype, name):
    x, _, expected = reference(name)
    x = lib(x, dtype)
    given = x
    if expected["kind"] == "correlation_matrix":
        given = pcr.Spectrum.from_covariance(x, expected["n"])
    assert auto(given).n_components in ACCEPTED[name]


@pytest.mark.parametrize("shape", [(3000, 768, 100), (300, 768, 100), (2000, 200, 120)])
def test_large_ranks(lib, shape):
    assert auto(lib(low(*shape), "float32")).n_components == shape[2]


def test_components_of_equal_size_do_not_hide_each_other(lib):
    assert auto(lib(with_spectrum([10] * 60 + [1] * 40, 2000))).n_components == 60


@pytest.mark.parametrize("shape", [(500, 30), (60, 40), (50, 150)])
def test_neither_units_nor_scaling_change_the_evidence(lib, dtype, shape):
    x = uneven(*shape, 4)
    plain, scaled = auto(lib(x, dtype)), auto(lib(x, dtype), scale=True)
    mixed = auto(lib(x * np.geomspace(1e-4, 1e4, shape[1]), dtype))
    assert plain.n_components == scaled.n_components == mixed.n_components == 4
    for other in (scaled, mixed):
        assert_close(other.observed, plain.observed, rtol=1e-3)


@pytest.mark.parametrize(
    "alter",
    {
        "layer norm": lambda x: (x - x.mean(1, keepdims=True)) / x.std(1).mean(),
        "rounded layer norm": lambda x: (x - x.mean(1, keepdims=True)).round(3),
        "constants": lambda x: np.c_[x, np.ones((len(x), 40))],
        "some copies": lambda x: np.c_[x, 3 * x[:, :3] + 1],
        "all copied": lambda x: np.c_[x, -x],
        "a total": lambda x: np.c_[x, x[:, :5].sum(1)],
        "one-hot": lambda x: np.c_[x, np.eye(4)[np.arange(len(x)) % 4]],
    }.items(),
    ids=lambda item: item[0],
)
def test_redundant_columns_add_no_component(lib, dtype, alter):
    assert auto(lib(alter[1](low(1000, 30, 3)), dtype)).n_components == 3


@pytest.mark.parametrize(
    ("x", "rank"),
    [
        (low(20_000, 30, 3, noise=0), 3),
        (low(300, 10, 8, noise=0), 8),
        (low(30, 200, 5, noise=0), 5),
        (np.repeat(low(300, 3, 1), 5, axis=1), 3),
    ],
)
def test_data_without_noise_keep_their_rank(lib, dtype, x, rank):
    fitted = pcr.PCA().fit(lib(x, dtype))
    assert fitted.n_components_ == rank
    assert "no noise" in fitted.retention_.reason


@pytest.mark.parametrize("k", [1, 8])
def test_noise_under_the_rounding_of_float32_products_is_still_a_floor(lib, k):
    assert pcr.PCA().fit(lib(low(5000, 100, k, noise=1e-3), "float32")).n_components_ == k


@pytest.mark.parametrize(
    ("shape", "power"), [((2000, 120), 0.5), ((2000, 120), 2), ((60, 400), 1), ((200, 1000), 1)]
)
def test_a_smooth_decline_keeps_95_percent(lib, shape, power):
    rng, p = np.random.default_rng(0), shape[1]
    scores = rng.standard_normal(shape) * np.arange(1, p + 1) ** (-power / 2)
    x = lib(scores @ np.linalg.qr(rng.standard_normal((p, p)))[0])
    result = auto(x)
    assert "no noise floor" in result.reason
    assert result.n_components == pcr.PCA(0.95).fit(x).n_components_


def test_correlated_noise_is_a_floor_and_not_a_decline(lib):
    noise = lfilter([1], [1, -0.5], np.random.default_rng(1).standard_normal((3000, 200)))
    assert auto(lib(3 * low(3000, 200, 3, noise=0) + noise)).n_components == 3


def test_a_stack_names_the_problems_that_have_another_reason(lib):
    x = np.stack([low(500, 60, 3), with_spectrum(1 / np.arange(1, 61) ** 2, 500)])
    result = auto(lib(x))
    assert to_numpy(result.n_components).tolist() == [auto(each).n_components for each in x]
    assert "in 1 of the problems, there is no noise floor" in result.reason


@pytest.mark.parametrize("shape", [(400, 20), (50, 150)])
def test_batches_give_the_count_of_the_whole_table(lib, shape):
    x, fitted = uneven(*shape, 3), pcr.PCA(scale=True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for part in np.split(x, 5):
            fitted.partial_fit(lib(part))
    assert fitted.n_components_ == 3
    assert_close(fitted.retention_.observed, auto(x).observed, rtol=1e-6)


def test_a_wide_table_never_forms_the_large_matrix():
    x = uneven(60, 8000, 3) + 5 * low(60, 8000, 3, noise=0)
    auto(x[:, :100])  # imports would count otherwise
    tracemalloc.start()
    count, peak = auto(x).n_components, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3
    assert peak < 8000 * 8000 * 8 / 50


def test_a_loud_column_brings_a_warning_that_names_it(lib):
    x = low(500, 12, 3)
    with warnings.catch_warnings(action="error"):
        pcr.PCA().fit(lib(x))
        x[:, 7] *= 100
        pcr.PCA(scale=True).fit(lib(x))
    with pytest.warns(UserWarning, match=r"column 7 .* scale=True"):
        assert pcr.PCA().fit(lib(x)).n_components_ == 3
    assert "scale=True" in str(pcr.retain(lib(x), rules=["kaiser"]))


def test_independent_columns_give_zero_and_pca_falls_back(lib):
    x = lib(np.random.default_rng(0).standard_normal((300, 10)))
    with pytest.warns(UserWarning, match="95% of the variance"):
        fitted = pcr.PCA().fit(x)
    assert (fitted.retention_.n_components, fitted.n_components_) == (0, 10)


def test_bare_eigenvalues_are_judged_with_that_caveat(lib):
    values = pcr.spectrum(low(300, 20, 4)).eigenvalues
    result = auto(pcr.Spectrum.from_eigenvalues(lib(values), n_samples=300))
    assert result.n_components == 4
    assert "taken as equal" in result.reason
