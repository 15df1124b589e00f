"""The rules against other programs, on stored tables and by their formulas."""

import numpy as np
import pytest
from scipy import integrate, optimize
from sklearn.decomposition._pca import _assess_dimension
from sklearn.neighbors import NearestNeighbors

import pcr_backend as pcr
from pcr_backend import rules

from .support import (
    ANSWERED,
    assert_close,
    centred,
    low,
    needs_float64,
    reference,
    to_numpy,
    truth,
    with_spectrum,
)


@pytest.fixture(
    params=[
        (name, matrix)
        for name in ANSWERED
        for matrix in ("correlation", "covariance")
        if matrix == "correlation" or name not in ("harman74", "battery_matrix")
    ],
    ids="-".join,
)
def case(request, lib):
    """A table's spectrum, and the other programs' answers on it."""
    name, matrix = request.param
    x, _, expected = reference(name)
    if expected["kind"] == "observations":
        found = pcr.spectrum(lib(x), scale=matrix == "correlation")
    else:
        found = pcr.Spectrum.from_covariance(lib(x), expected["n"])
    return found, expected["rules"][matrix], expected | {"name": name}


def starts_with(curve, theirs, **tolerance):
    theirs = [value for value in theirs if value is not None]
    assert_close(to_numpy(curve)[: len(theirs)], theirs, **tolerance)


def test_counts(case):
    found, theirs, expected = case
    ours = {
        "ekc": rules.EmpiricalKaiser(),
        "optimal_coordinates": rules.OptimalCoordinates(),
        "zhu_ghodsi": rules.ProfileLikelihood(),
        "zhu_ghodsi_sqrt": rules.ProfileLikelihood(on="singular_values"),
        "map": rules.Map(),
        "gcv": rules.Gcv(),
        "minka_mle": rules.Minka(),
        "bartlett": rules.Bartlett(),
        "gavish_donoho": rules.GavishDonoho(),
        **{f"bai_ng_ic{i}": rules.BaiNg(i, max_components=8) for i in (1, 2, 3)},
    }
    sound = {name: rule for name, rule in ours.items() if theirs[name]["status"] == "ok"}
    counts = pcr.retain(found, rules=sound).counts
    if expected["p"] > expected["n"]:  # their median includes the zero that centring leaves
        assert theirs["gavish_donoho"]["k"] - counts.pop("gavish_donoho") in (0, 1)
    if expected["name"] == "trends":  # a value lies between the levels for n and for n - 1 rows
        assert theirs["gavish_donoho"]["k"] - counts.pop("gavish_donoho") == 1
    assert counts == {name: theirs[name]["k"] for name in counts}


def test_curves(case):
    found, theirs, expected = case
    n, p, details = expected["n"], expected["p"], {k: v.get("details") for k, v in theirs.items()}
    mean = float(found.total_variance) / p
    line = [max(each, mean) for each in details["optimal_coordinates"]["predicted"] if each]
    starts_with(rules.OptimalCoordinates()(found).threshold, line, rtol=1e-9)
    for i in (1, 2, 3):
        curve = np.array(details[f"bai_ng_ic{i}"]["criterion_from_k0"])
        assert_close(rules.BaiNg(i, max_components=8)(found).observed, curve - curve[0], atol=1e-8)
    curve = np.array(details["gcv"]["criterion_from_k0"])
    starts_with(rules.Gcv()(found).observed[1:], curve[1:] / curve[0] * (n - 1) / n, rtol=1e-7)
    if theirs["ekc"]["status"] == "ok":
        starts_with(
            rules.EmpiricalKaiser()(found).threshold, details["ekc"]["reference"], rtol=1e-9
        )
    if theirs["bartlett"]["status"] == "ok":
        starts_with(
            rules.Bartlett()(found).observed, details["bartlett"]["chisq"], rtol=1e-7, atol=1e-7
        )
    if theirs["map"]["status"] == "ok":
        curve = [details["map"]["value_at_k0"], *details["map"]["curve_from_k1"]]
        if expected["name"] == "trends":  # one component left gives exactly 1; psych has 0.99994
            curve[-1] = 1
        starts_with(rules.Map()(found).observed, curve, rtol=1e-5)


def test_screenot_at_every_bound(case):
    found, theirs, expected = case
    details = theirs["screenot"]["details"]
    if expected["p"] < expected["n"]:
        level = float(rules.ScreeNot()(found).threshold[0]) * (expected["n"] - 1)
        assert level**0.5 == pytest.approx(details["singular_value_threshold"], rel=5e-3)
    counts = details["k_by_upper_bound_from_1"][: (found.rank - 2) // 2]
    ours = [rules.ScreeNot(max_components=b + 1)(found).n_components for b in range(len(counts))]
    # The other program takes the zero that centring leaves in a wide table for a noise value.
    assert_close(ours, counts, atol=0 if expected["p"] < expected["n"] else 1)


@needs_float64
@pytest.mark.parametrize("name", [name for name in ANSWERED if name != "diabetes_scaled"])
def test_parallel_analysis_and_adequacy(lib, name):
    x, _, expected = reference(name)
    if expected["kind"] == "observations":
        found = pcr.spectrum(lib(x), scale=True)
    else:
        found = pcr.Spectrum.from_covariance(lib(x), expected["n"])
    ours = {"parallel_mean": "mean", "parallel_p95": 0.95}
    report = pcr.retain(found, rules={k: rules.Parallel(q, n_draws=300) for k, q in ours.items()})
    for key, result in report.items():
        theirs = expected["rules"]["correlation"][key]
        starts_with(result.threshold, theirs["details"]["threshold_pooled"], rtol=0.04, atol=0.02)
        borderline = theirs["details"].get("margin_in_mc_se", np.inf) < 8
        assert result.n_components == theirs["k"] or borderline
    if expected["kmo"]["status"] != "ok":
        assert report.kmo is report.sphericity is None
        return
    kmo, test = expected["kmo"]["values"], expected["sphericity"]["values"]
    assert_close(report.kmo.overall, kmo["overall"], rtol=1e-8)
    assert_close(report.kmo.per_feature, kmo["per_variable"], rtol=1e-8)
    assert_close(report.sphericity.statistic, test["chisq"], rtol=1e-9)
    assert_close(report.sphericity.p_value, test["p_value"], rtol=1e-6)
    assert report.sphericity.degrees_of_freedom == test["df"]


@pytest.mark.parametrize("name", ["survey", "trends", "spectra"])
def test_the_empirical_kaiser_line_follows_its_formula(lib, name):
    x, _, expected = reference(name)
    (n, p), values = x.shape, np.array(expected["eigenvalues"]["correlation"])
    left = (p - np.cumsum(values) + values) / (p - np.arange(len(values)))
    line = np.maximum((1 + (p / n) ** 0.5) ** 2 * left, 1)
    result = rules.EmpiricalKaiser()(lib(x), scale=True)
    starts_with(result.threshold, line, rtol=1e-9)
    assert result.n_components == np.argmin(values > line)


def test_minka_has_the_evidence_of_scikit_learn(lib):
    x = low(200, 30, 4, noise=1)
    theirs = np.array([_assess_dimension(truth(x)[0], k, 200) for k in range(1, 30)])
    ours = to_numpy(rules.Minka()(lib(x)).observed)[1:]
    assert_close(ours - ours[0], theirs - theirs[0], atol=1e-7)
    assert pcr.PCA("mle").fit(lib(x)).n_components_ == 4


def test_the_revised_map_takes_the_fourth_power_of_the_matrix(lib):
    x = low(100, 8, 2, noise=1)
    (values, vectors), curve = truth(x, scale=True), []
    for k in range(8):
        left = vectors[k:].T * values[k:] @ vectors[k:]
        partial = left / np.sqrt(np.outer(left.diagonal(), left.diagonal()))
        curve.append((np.trace(np.linalg.matrix_power(partial, 4)) - 8) / 56)
    result = rules.Map(power=4)(lib(x), scale=True)
    assert_close(result.observed, curve, rtol=1e-9)
    assert result.n_components == np.argmin(curve) == 2


@pytest.mark.parametrize("shape", [(41, 40), (201, 50), (5001, 5), (31, 300)])
def test_the_noise_level_is_the_median_over_that_of_marchenko_and_pastur(lib, shape):
    x, (short, long) = low(*shape, 1), sorted([shape[0] - 1, shape[1]])
    b = short / long
    lower, upper = (1 - b**0.5) ** 2, (1 + b**0.5) ** 2

    def below(point):
        return integrate.quad(lambda t: ((upper - t) * (t - lower)) ** 0.5 / t, lower, point)[0]

    median = optimize.brentq(lambda point: below(point) - np.pi * b, lower + 1e-9, upper)
    edge = np.median(truth(x)[0][:short] ** 0.5) ** 2 / median * upper
    assert_close(rules.MarchenkoPastur()(lib(x)).threshold[0], edge, rtol=1e-7)


def test_the_deterministic_edge_is_the_least_of_its_formula(lib):
    x = low(120, 15, 2, noise=1) * np.linspace(0.5, 3, 15)
    values, vectors = truth(x)

    def edge(t, n):
        def formula(z):
            return -1 / z + np.sum(t / (1 + t * z)) / n

        return optimize.minimize_scalar(
            formula, bounds=(-1 / t.max(), 0), options={"xatol": 1e-12}
        ).fun

    t = x.var(0, ddof=1)
    plain = rules.DeterministicParallel(deflate=False, margin=0)(lib(x))
    assert_close(plain.threshold, edge(t, 119), rtol=1e-8)
    left = (t - values[0] * vectors[0] ** 2) * 15 / 14
    deflated = rules.DeterministicParallel(margin=0)(lib(x))
    assert_close(deflated.threshold[:2], [edge(t, 119), edge(left, 118 * 15 / 14)], rtol=1e-8)


def test_deflation_finds_what_a_dominant_component_hides(lib):
    x = lib(with_spectrum([900, 6, 5, *np.linspace(1.2, 0.8, 37)], 1000))
    assert rules.DeterministicParallel(deflate=False)(x).n_components == 1
    assert rules.DeterministicParallel()(x).n_components == 3


def test_ratio_and_gap_rules_on_a_spectrum_known_by_hand(lib):
    values = [30, 12, 8, *(2 - 0.1 * np.arange(3, 20) ** (2 / 3))]
    found = pcr.Spectrum.from_eigenvalues(lib(values), n_samples=100)
    ratio, gap = rules.EigenvalueRatio()(found), rules.Onatski()(found)
    assert (ratio.n_components, gap.n_components, ratio.start) == (3, 3, 0)
    assert_close(ratio.observed[:3], [sum(values) / np.log(20) / 30, 2.5, 1.5], rtol=1e-12)
    assert_close(gap.threshold, 0.2 / sum(values), rtol=1e-9)


@pytest.mark.parametrize("scale", [False, True])
def test_neighbors_keeps_the_fewest_that_reach_the_recall(lib, scale):
    x = low(300, 40, 40, noise=0) @ np.diag(0.85 ** np.arange(40)) @ low(40, 40, 40, seed=1)
    scores = centred(x, scale) @ truth(x, scale)[1].T

    def nearest(k):
        return NearestNeighbors(n_neighbors=10).fit(scores[:, :k]).kneighbors()[1]

    def recall(k):
        return (nearest(k)[:, :, None] == nearest(40)[:, None, :]).sum() / 3000

    result = rules.Neighbors()(lib(x), scale=scale)
    k = result.n_components
    assert recall(k - 1) < 0.9 <= recall(k)
    assert_close(result.observed[k - 2 : k], [recall(k - 1), recall(k)], rtol=1e-12)
