import numpy as np
import pytest
from sklearn.datasets import load_diabetes

import pcr_backend as pcr
from pcr_backend import rules

from .support import (
    ANSWERED,
    CRIME,
    assert_close,
    like_crime,
    present,
    reference,
    to_numpy,
    with_spectrum,
)

COUNTS = {
    "broken_stick": 1,
    "kaiser": 2,
    "jolliffe": 3,
    "elbow": 2,
    "acceleration": 1,
    "scree": 4,
    "variance": 4,
}


def counts(x, names=COUNTS, **options):
    report = pcr.retain(x, rules=list(names), **options)
    return {name: to_numpy(report[name].n_components).tolist() for name in names}


def test_crime_from_its_eigenvalues(lib, dtype):
    found = pcr.Spectrum.from_eigenvalues(lib(CRIME, dtype), n_samples=50)
    assert counts(found) == COUNTS
    stick = rules.BrokenStick()(found)
    assert lib.holds(stick.threshold, dtype)
    assert_close(stick.threshold[:3] / 7, [0.370, 0.228, 0.156], atol=5e-4)
    assert_close(to_numpy(rules.Variance()(found).observed)[[1, 3]], [0.76, 0.91], atol=5e-3)


@pytest.mark.parametrize("name", present("simulated", "crime"))
def test_crime_from_its_rows(lib, dtype, name):
    x = lib(like_crime() if name == "simulated" else reference(name)[0], dtype)
    tolerance = 1e-8 if dtype == "float64" else 1e-6
    assert_close(pcr.spectrum(x, scale=True).eigenvalues, CRIME, atol=tolerance)
    assert counts(x, scale=True) == COUNTS


@pytest.mark.parametrize("solver", ["covariance", "gram", "svd"])
def test_diabetes(lib, dtype, solver):
    found = pcr.spectrum(lib(load_diabetes().data, dtype), solver=solver)
    scatter = [4.0242, 1.4923, 1.2060, 0.9555, 0.6622, 0.6027, 0.5366, 0.4337, 0.0783, 0.0086]
    assert_close(found.singular_values**2, scatter, atol=5.1e-5)
    assert counts(found, ["kaiser", "jolliffe"]) == {"kaiser": 3, "jolliffe": 4}
    assert rules.Kaiser(threshold=1, on="scatter")(found).n_components == 3
    literal = rules.Kaiser(threshold=1)(found)
    assert literal.n_components == 0
    assert "no component" in literal.reason


def test_the_small_example_of_the_diabetes_paper(lib):
    found = pcr.spectrum(lib([[1, 2, -3], [2, -1, 1]]))
    assert_close(found.eigenvalues, [13, 0], rtol=1e-14)
    assert rules.Kaiser()(found).n_components == 1


@pytest.mark.parametrize("name", ANSWERED)
@pytest.mark.parametrize("matrix", ["correlation", "covariance"])
def test_counts_agree_with_r(lib, name, matrix):
    x, _, expected = reference(name)
    if expected["kind"] == "observations":
        found = pcr.spectrum(lib(x), scale=matrix == "correlation")
    else:
        found, matrix = pcr.Spectrum.from_covariance(lib(x), expected["n"]), "correlation"
    theirs = {"acceleration": "acceleration_factor", "variance": "variance_90"}
    names = ["kaiser", "jolliffe", "broken_stick", *theirs]
    answers = expected["rules"][matrix]
    assert counts(found, names) == {name: answers[theirs.get(name, name)]["k"] for name in names}


@pytest.mark.parametrize("unit", [1e-12, 1e-3, 0.1, 1, 7, 1e9])
def test_equal_eigenvalues_tie_in_any_unit(lib, dtype, unit):
    x = lib(with_spectrum(np.ones(7), 100) * unit, dtype)
    found = counts(x)
    assert (found["kaiser"], found["broken_stick"], found["scree"], found["elbow"]) == (7, 0, 1, 2)
    assert rules.Variance(3 / 7)(x).n_components == 3
