"""What every rule promises, and the level of those that test against noise."""

from dataclasses import replace

import numpy as np
import pytest

import pcr_backend as pcr
from pcr_backend import rules

from .support import assert_close, low, to_numpy, with_spectrum

EVERY = {
    **rules.RULES,
    "parallel": rules.Parallel(n_draws=30),
    "permutation": rules.Parallel(n_draws=10, null="permutation"),
    "sign_flip": rules.Parallel(n_draws=10, null="sign_flip"),
    "map4": rules.Map(power=4),
}
AGAINST_NOISE = [
    *("auto", "deterministic_parallel", "tracy_widom", "marchenko_pastur", "minka", "bartlett"),
    *("bai_ng", "eigenvalue_ratio", "onatski", "gavish_donoho", "screenot", "gcv", "map"),
]


def counts(x, names=EVERY, **options):
    """Each count as a number or a list, having checked that its evidence is finite."""
    report = pcr.retain(x, rules={name: EVERY[name] for name in names}, **options)
    for name, each in report.items():
        curves = [each.observed] if each.threshold is None else [each.observed, each.threshold]
        assert all(np.isfinite(to_numpy(curve)).all() for curve in curves), name
    return {name: to_numpy(count).tolist() for name, count in report.counts.items()}


def test_evidence_stays_in_the_library_and_dtype_of_the_input(lib, dtype):
    report = pcr.retain(lib(low(60, 8, 2), dtype), rules=EVERY)
    for each in report.values():
        assert type(each.n_components) is int
        assert lib.holds(each.observed, dtype)
        assert each.threshold is None or each.threshold.shape == each.observed.shape
        assert each.reason and "\n" not in each.reason


@pytest.mark.parametrize("shape", [(80, 12), (20, 50)])
def test_no_count_depends_on_a_common_unit(lib, dtype, shape):
    x, names = low(*shape, 3, noise=0.7), [name for name in EVERY if name != "bartlett"]
    names = EVERY if shape[0] > shape[1] else names
    first, *others = (counts(lib(x * unit, dtype), names) for unit in (1, 3e-13, 7e11))
    assert others == [first, first]


@pytest.mark.parametrize("values", [[10] * 3 + [1] * 9, [1] * 12], ids=["steps", "flat"])
def test_exact_ties_give_one_answer(lib, dtype, values):
    names = [name for name, rule in EVERY.items() if not rule.needs_rows]
    x = with_spectrum(values, 400)
    first, *others = (counts(lib(x * unit, dtype), names) for unit in (1, 1e-3, 7))
    assert others == [first, first]
    sound = ["tracy_widom", "minka", "bartlett", "onatski", "gavish_donoho", "gcv", "auto"]
    assert {first[name] for name in sound} == {values.count(10)}
    assert first["profile_likelihood"] == max(values.count(10), 1)


def test_every_rule_gives_zero_where_nothing_varies(lib, dtype):
    assert set(counts(lib(np.full((20, 4), 14.1), dtype)).values()) == {0}


@pytest.mark.parametrize("shape", [(200, 10), (20, 60)])
def test_data_without_noise_keep_their_rank_and_no_rule_passes_it(lib, dtype, shape):
    found = counts(lib(low(*shape, 3, noise=0), dtype))
    assert {found[name] for name in AGAINST_NOISE} == {3}
    assert max(found.values()) == 3


def test_a_constraint_is_not_taken_for_quiet_noise(lib, dtype):
    x = low(1000, 20, 3)
    names = [name for name in AGAINST_NOISE if name != "bai_ng"]
    assert set(counts(lib(x - x.mean(1, keepdims=True), dtype), names).values()) == {3}


def test_constant_columns_change_no_count(lib):
    x = low(80, 9, 3, noise=1)
    assert counts(lib(np.c_[x, np.full((80, 20), 0.1)])) == counts(lib(x))


def test_wide_tables(lib):
    x = lib(low(40, 100, 3, seed=1))
    names = [*set(AGAINST_NOISE) - {"bartlett", "gcv"}, "parallel", "permutation", "sign_flip"]
    assert set(counts(x, names).values()) == {3}
    with pytest.raises(rules.NotApplicableError, match=r"'bartlett'.*more rows than columns"):
        pcr.PCA("bartlett").fit(x)


def test_loud_pure_noise_gives_zero(lib, dtype):
    x = lib(10 * np.random.default_rng(0).standard_normal((300, 10)), dtype)
    assert set(counts(x, [*AGAINST_NOISE, "parallel", "empirical_kaiser"]).values()) == {0}


@pytest.mark.parametrize("shape", [(2, 1), (2, 2), (3, 2), (30, 1), (30, 2), (2, 9), (4, 3)])
def test_the_smallest_tables_get_finite_answers(lib, shape):
    report = pcr.retain(lib(np.random.default_rng(0).standard_normal(shape)))
    assert max(counts(report.spectrum, report).values()) <= report.spectrum.rank
    assert "nan" not in str(report)


@pytest.mark.parametrize("scale", [False, True])
def test_a_stack_is_judged_problem_by_problem(lib, scale):
    x = np.stack([low(60, 12, k, noise) for k in (1, 2, 5) for noise in (0, 0.3, 2)])
    x[1] -= x[1].mean(1, keepdims=True)
    x[2, :, 0], x[3] = 1, 1
    each = [counts(table, scale=scale) for table in x]
    stacked = counts(lib(x.reshape(3, 3, 60, 12)), scale=scale)
    assert {name: np.ravel(count).tolist() for name, count in stacked.items()} == {
        name: [one[name] for one in each] for name in EVERY
    }


def test_a_stream_gives_the_counts_of_its_table(lib):
    x, names = low(90, 10, 3, noise=1), [name for name in EVERY if not EVERY[name].needs_rows]
    assert counts((lib(part) for part in np.split(x, 3)), names) == counts(lib(x), names)
    with pytest.raises(rules.NotApplicableError, match="needs the rows"):
        counts(iter([lib(x)]), ["permutation"])


def test_weights_count_repeated_rows(lib):
    x, names = low(50, 10, 3, noise=1), [name for name in EVERY if not EVERY[name].needs_rows]
    weights = np.random.default_rng(0).integers(0, 4, (2, 50))
    each = [counts(np.repeat(x, own, axis=0), names) for own in weights]
    stacked = counts(lib([x, x]), names, sample_weight=lib(weights))
    assert stacked == {name: [one[name] for one in each] for name in names}


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(50, 7), (200, 20), (60, 40), (20, 60)])
@pytest.mark.parametrize("alpha", [0.05, 0.01])
def test_tests_keep_their_level_on_noise(lib, shape, scale, alpha):
    found = pcr.spectrum(lib(np.random.default_rng(1).standard_normal((800, *shape))), scale=scale)
    tests = [rules.TracyWidom(alpha), *[rules.Bartlett(alpha)] * (shape[0] > shape[1])]
    for rule in tests:
        alarms = np.mean(to_numpy(rule(found).n_components) > 0)
        assert abs(alarms - alpha) < 3.5 * (alpha / 800) ** 0.5, rule


@pytest.mark.parametrize("null", ["gaussian", "permutation", "sign_flip"])
@pytest.mark.parametrize("shape", [(30, 5), (6, 15)])
def test_parallel_analysis_keeps_its_level_on_uneven_noise(lib, null, shape):
    x = np.random.default_rng(1).standard_normal((300, *shape)) * np.linspace(1, 3, shape[1])
    result = rules.Parallel(0.9, n_draws=100, null=null)(lib(x))
    assert 0.05 < np.mean(to_numpy(result.n_components) > 0) < 0.17


def test_simulations_are_seeded_and_leave_the_global_generator_alone(lib):
    x, rule = low(40, 6, 2), rules.Parallel(n_draws=20)
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    assert_close(rule(lib(x)).threshold, rule(x).threshold, rtol=1e-10)
    assert (replace(rule, random_state=1)(x).threshold != rule(x).threshold).all()
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_the_normal_null_costs_nothing_for_rows(lib):
    found = pcr.Spectrum.from_eigenvalues(lib([1.001, 1, 1, 0.999]), n_samples=10**12)
    result = rules.Parallel()(found)
    assert result.n_components == 1
    assert_close(result.threshold, 1, atol=1e-5)


def test_a_function_is_a_rule(lib):
    def large(found):
        return (to_numpy(found.eigenvalues) > 1).sum(-1)

    x = np.stack([low(60, 8, 2), low(60, 8, 3)])
    assert to_numpy(pcr.retain(lib(x), rules=[large])["large"].n_components).tolist() == [2, 3]
    fitted = pcr.PCA(lambda found: 99).fit(lib(x[0]))
    assert (fitted.n_components_, fitted.retention_.rule) == (8, "lambda")
    for answer in (-1, 1.5, None, "two", [1, 2]):
        with pytest.raises(ValueError, match="whole number of components"):
            pcr.PCA(lambda found, answer=answer: answer).fit(lib(x[0]))


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (rules.Variance, {"fraction": 1.5}),
        (rules.Kaiser, {"on": "rows"}),
        (rules.Kaiser, {"threshold": 0}),
        (rules.Jolliffe, {"factor": -1}),
        (rules.Scree, {"tolerance": 2}),
        (rules.Parallel, {"quantile": 95}),
        (rules.Parallel, {"quantile": "median"}),
        (rules.Parallel, {"n_draws": 0}),
        (rules.Parallel, {"null": "uniform"}),
        (rules.DeterministicParallel, {"margin": -1}),
        (rules.TracyWidom, {"alpha": 0}),
        (rules.Bartlett, {"alpha": 5}),
        (rules.Map, {"power": 3}),
        (rules.BaiNg, {"criterion": 4}),
        (rules.Onatski, {"max_components": 2.5}),
        (rules.ProfileLikelihood, {"on": "logs"}),
        (rules.Neighbors, {"recall": 1.1}),
        (rules.Neighbors, {"max_rows": 5}),
    ],
)
def test_bad_options_are_refused(rule, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        rule(**options)
