import json
import tracemalloc
import warnings
from collections import defaultdict

import numpy as np
import pytest
from scipy.signal import lfilter
from sklearn.datasets import load_digits

import pcr_backend as pcr
from benchmarks import known_rank, published_designs, unseen_designs

from .support import REFERENCE, assert_close, low, present, reference, to_numpy, with_spectrum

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


@pytest.mark.cpu_only
@pytest.mark.parametrize(("suite", "least"), [(published_designs, 0.9), (unseen_designs, 0.85)])
def test_accuracy_and_confidence_on_designs_from_the_literature(suite, least):
    results = [(auto(x, scale=True), k) for _, k, x in suite.cases(seed=11, per_family=25)]
    right = np.array([each.n_components == k for each, k in results])
    claimed = np.array([each.confidence for each, _ in results])
    assert right.mean() >= least
    assert abs(claimed.mean() - right.mean()) < 0.05
    assert (claimed >= 0.9).mean() > 0.6
    assert right[claimed >= 0.9].mean() >= 0.95


@pytest.mark.cpu_only
def test_false_alarms_are_rare():
    rng, shapes = np.random.default_rng(3), [(30, 8), (200, 20), (25, 100), (2000, 6)]
    counts = [auto(rng.standard_normal((250, *shape))).n_components for shape in shapes]
    assert np.mean(np.concat(counts) > 0) < 0.01


REAL = REFERENCE.parent / "counts" / "real"


@pytest.mark.skipif(not REAL.is_dir(), reason="the real tables are not ours to ship")
def test_real_tables_are_near_their_accepted_counts():
    misses = []
    for entry in json.loads((REAL / "index.json").read_text()):
        x = np.genfromtxt(REAL / entry["file"], delimiter=",")
        x = x[~np.isnan(x).all(axis=1)]  # a header
        given = pcr.Spectrum.from_covariance(x, entry["n"]) if entry["kind"] == "matrix" else x
        misses.append(np.abs(auto(given).n_components - np.array(entry["accepted"])).min())
    assert max(misses) <= 1
    assert misses.count(0) >= 11


ACCEPTED = {
    "survey": (4,),
    "battery_matrix": (3,),
    "diabetes_raw": (3, 4),
    "bfi": (5, 6),
    "holzinger_swineford": (3,),
    "harman74": (4, 5),
    "crime": (1, 2, 3),  # as the broken stick, Kaiser and Jolliffe have it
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
        assert_close(other.probabilities, plain.probabilities, atol=1e-3)


def test_the_order_of_the_columns_changes_nothing(lib):
    x = low(80, 14, 3, noise=1.7)
    result, shuffled = auto(lib(x)), auto(lib(-np.random.default_rng(0).permutation(x, axis=1)))
    assert 0.05 < result.confidence < 0.95
    assert_close(shuffled.probabilities, result.probabilities, atol=1e-4)


def test_the_chances_sum_to_one_and_peak_at_the_count(lib, dtype):
    result = auto(lib(low(60, 12, 3, noise=1.5), dtype))
    chances = to_numpy(result.probabilities)
    assert lib.holds(result.probabilities, dtype)
    assert chances.shape == (13,)
    assert chances.sum() == pytest.approx(1)
    assert chances.argmax() == result.n_components
    assert chances.max() == pytest.approx(result.confidence)
    assert result.confidence < 0.95 < auto(lib(low(600, 12, 3), dtype)).confidence


def test_other_rules_claim_no_confidence():
    result = pcr.rules.Kaiser()(low(60, 12, 3))
    assert result.confidence is result.probabilities is result.no_natural_count is None


def test_each_problem_of_a_stack_gets_its_own_answer(lib):
    loud = np.c_[low(400, 119, 2), np.random.default_rng(1).normal(0, 50, 400)]
    copied = np.tile(low(400, 40, 4), 3)
    tables = [low(400, 120, 5), low(400, 120, 3, noise=3.5), loud, copied, np.ones((400, 120))]
    result, each = auto(lib(np.stack(tables))), [auto(x) for x in tables]
    assert to_numpy(result.n_components).tolist() == [one.n_components for one in each]
    assert to_numpy(result.n_kept).tolist() == [one.n_kept for one in each]
    assert_close(result.probabilities, [one.probabilities for one in each], atol=1e-3)
    assert (each[2].n_kept, each[4].n_components, each[4].confidence) == (3, 0, 1)


def test_weak_factors_are_found_in_a_million_rows(lib):
    loadings = np.repeat(np.eye(4), 4, axis=0) * 0.4
    matrix = loadings @ loadings.T + 0.84 * np.eye(16)
    assert auto(pcr.Spectrum.from_covariance(lib(matrix), 1_000_000)).n_components == 4


@pytest.mark.parametrize("shape", [(30, 10, 2), (30, 500, 3)])
def test_thirty_rows(lib, shape):
    assert auto(lib(low(*shape))).n_components == shape[2]


@pytest.mark.parametrize("size", [1e-3, 1, 1e6])
def test_sampling_weights_add_no_component_whatever_their_sum(lib, size):
    x, weights = lib(low(300, 60, 2)), np.random.default_rng(1).lognormal(size=300)
    result = auto(x, sample_weight=lib(size * weights))
    assert result.n_components == 2
    assert_close(result.probabilities, auto(x, sample_weight=lib(weights)).probabilities, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "repeats"),
    [((1000, 384), [11] * 50 + [1] * 950), ((300, 40), [7] * 300), ((50, 150), [3] * 50)],
)
def test_repeated_rows_add_no_component_and_equal_whole_weights(lib, shape, repeats):
    x = low(*shape, 3)
    repeated, weighted = auto(lib(np.repeat(x, repeats, 0))), auto(lib(x), sample_weight=repeats)
    assert repeated.n_components == weighted.n_components == 3
    assert repeated.confidence == pytest.approx(weighted.confidence, abs=1e-3)


def test_the_weights_of_a_wide_table_are_no_decline_and_faint_rows_fade(lib):
    x, weights = low(60, 300, 3), np.random.default_rng(0).lognormal(size=60)
    assert pcr.PCA().fit(lib(x), sample_weight=lib(weights)).n_components_ == 3
    others = np.r_[x, low(20, 300, 2, seed=1)], np.r_[weights, np.full(20, 1e-9)]
    assert auto(lib(others[0]), sample_weight=lib(others[1])).n_components == 3


def test_graded_components_count_down_to_the_edge_of_a_large_table(lib):
    angles = np.linspace(0, np.pi, 200_001)[1:-1]  # the Marchenko-Pastur law at 2 rows a column
    bulk = 1.5 + 2**0.5 * np.cos(angles)
    above = np.cumsum(np.sin(angles) ** 2 / bulk)
    bulk = np.interp(np.arange(0.5, 9985) / 9985, above / above[-1], bulk)
    values = np.r_[bulk[0] + np.geomspace(30, 0.2, 15), bulk]
    assert auto(pcr.Spectrum.from_eigenvalues(lib(values), 20_000)).n_components == 15


@pytest.mark.cpu_only
def test_a_long_decline_that_ends_in_a_floor_is_not_cut_at_a_chance_gap():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 600)) * np.arange(1, 601) ** -0.5
    x = x @ np.linalg.qr(rng.standard_normal((1200, 600)))[0].T + rng.normal(0, 0.01, (4000, 1200))
    assert pcr.PCA().fit(x).explained_variance_ratio_.sum() > 0.9


def test_autocorrelated_noise_has_no_component(lib):
    noise = lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=(5, 200, 50)), axis=1)
    assert not to_numpy(auto(lib(noise)).n_components).any()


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
    assert result.confidence >= result.no_natural_count > (0.9 if power > 0.5 else 0.2)


def test_digits_have_no_natural_count(lib):
    fitted = pcr.PCA().fit(lib(load_digits().data))
    assert "no noise floor" in fitted.retention_.reason
    assert 0.95 <= to_numpy(fitted.explained_variance_ratio_).sum() < 0.97


@pytest.mark.parametrize("columns", [2, 120], ids=["in two columns", "in all"])
def test_massive_rows_do_not_crowd_out_a_decline(lib, columns):
    x = with_spectrum(1 / np.arange(1, 121), 2000)
    massive = x.copy()
    massive[::50, :columns] += np.random.default_rng(0).choice([-300, 300], columns)
    fitted = pcr.PCA().fit(lib(massive))
    assert pcr.PCA(0.95).fit(lib(massive)).n_components_ == 1
    assert np.sum((x @ to_numpy(fitted.components_).T) ** 2) > 0.85 * np.sum(x**2)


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


@pytest.mark.parametrize("loud", [[100], [1e6, 1e3, 30], [3.1]])
def test_loud_columns_do_not_crowd_out_a_shared_direction(lib, dtype, loud):
    x, rng = low(500, 12, 3), np.random.default_rng(1)
    with warnings.catch_warnings(action="error"):
        shared = to_numpy(pcr.PCA().fit_transform(lib(x, dtype)))
        x = lib(np.c_[x, rng.standard_normal((500, len(loud))) * loud], dtype)
        assert pcr.PCA(scale=True).fit(x).retention_.n_components == 3
    with pytest.warns(UserWarning, match=r"carry the 3 shared .* column 12 .* scale=True"):
        fitted = pcr.PCA().fit(x)
    assert fitted.n_components_ == fitted.retention_.n_kept == 3 + len(loud)
    scores = to_numpy(fitted.transform(x)).astype(float)
    left = np.linalg.lstsq(scores / scores.std(0), shared)[1] / np.sum(shared**2, axis=0)
    assert left.max() < 0.01


def test_a_scaled_column_of_noise_does_not_crowd_out_a_small_shared_direction(lib):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 1)) + 0.15 * rng.normal(size=(2000, 1)) * np.linspace(-1, 1, 20)
    x = np.c_[x + rng.normal(0, 0.02, x.shape), rng.normal(size=2000)]
    fitted = pcr.PCA(scale=True).fit(lib(x))
    assert (fitted.retention_.n_components, fitted.n_components_) == (2, 3)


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
