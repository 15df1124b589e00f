"""One decomposition serves a report, scores and a model, and one regression serves every count."""

import numpy as np
import pytest

import pcr_backend as pcr

from .support import assert_close, centred, low, to_numpy, truth
from .test_pcr import problem


@pytest.mark.parametrize("shape", [(60, 7), (9, 40)])
@pytest.mark.parametrize("scale", [False, True])
def test_a_spectrum_scores_rows_and_becomes_a_model(lib, shape, scale):
    x = low(*shape, 3) + 50
    spectrum = pcr.spectrum(lib(x), scale=scale)
    values, vectors = truth(x, scale)
    pca = pcr.PCA.from_spectrum(spectrum, 3)
    assert pca.get_params() == pcr.PCA(3, scale=scale).get_params()
    for scores in (spectrum.scores(lib(x), 3), pca.transform(lib(x))):
        assert lib.holds(scores)
        assert_close(scores, centred(x, scale) @ vectors[:3].T, atol=1e-9)
    assert spectrum.scores(lib(x), 2).shape == (shape[0], 2)
    assert float(spectrum.variance_kept(3)) == pytest.approx(values[:3].sum() / values.sum())


def test_a_model_gets_the_components_that_a_partial_spectrum_lacks():
    x = low(400, 120, 3)
    spectrum = pcr.spectrum(x, solver="iterative", n_components=2)
    assert not spectrum.complete
    for choice in (2, 20, "kaiser"):
        expected = pcr.PCA(choice).fit(x).explained_variance_
        assert_close(pcr.PCA.from_spectrum(spectrum, choice).explained_variance_, expected, 1e-8)


def test_gaps_are_filled_as_the_spectrum_filled_them():
    x = low(60, 6, 2)
    x[[3, 40], [0, 2]] = np.nan
    spectrum, pca = pcr.spectrum(x, missing="impute"), pcr.PCA(None, missing="impute").fit(x)
    assert_close(spectrum.scores(x, missing="impute"), pca.transform(x), atol=1e-10)
    model = pcr.PCA.from_spectrum(spectrum, 1, missing="impute")
    assert_close(model.transform(x), pca.transform(x)[:, :1], atol=1e-10)
    assert np.flatnonzero(np.isnan(spectrum.scores(x, 1, missing="drop"))).tolist() == [3, 40]
    with pytest.raises(ValueError, match="row 3"):
        spectrum.scores(x)


def test_bare_eigenvalues_have_no_columns():
    bare = pcr.Spectrum.from_eigenvalues([2.0, 1.0], 10)
    for call in (
        pcr.PCA.from_spectrum,
        lambda s: s.constant_features,
        lambda s: s.scores([[1, 2]]),
    ):
        with pytest.raises(ValueError, match="eigenvalues alone"):
            call(bare)


def test_constant_features_are_marked_in_each_problem(lib):
    x = low(40, 3, 1).reshape(2, 20, 3)
    x[1, :, 2] = 7
    marks = to_numpy(pcr.spectrum(lib(x)).constant_features)
    assert marks.tolist() == [[False, False, False], [False, False, True]]


def test_names_are_kept_and_checked():
    x = low(20, 2, 1)
    pca = pcr.PCA(1).fit(pcr.with_names(x, ["a", "b"]))
    assert pca.feature_names_in_.tolist() == ["a", "b"]
    with pytest.raises(ValueError, match="same order"):
        pca.transform(pcr.with_names(x, ["b", "a"]))
    with pytest.raises(ValueError, match="2 columns, but there are 1 names"):
        pcr.with_names(x, ["a"])


def test_another_rule_can_be_recommended():
    spectrum = pcr.Spectrum.from_eigenvalues([5.0, 3.0, 1.5, 0.5], 100)
    report = pcr.retain(spectrum, recommend=pcr.rules.Variance(0.7))
    assert (report.n_components, report["variance"].n_components) == (2, 2)
    assert "Recommended: 2 components, with 80% of the variance (variance" in str(report)
    report = pcr.retain(spectrum, rules="kaiser", recommend="variance")
    assert (report.n_components, report.counts) == (3, {"kaiser": 2})


def test_a_regression_moves_along_its_path_and_goes_on():
    x, y = problem()
    model = pcr.PCR(cv=4).fit(x, y)
    best = model.n_components_
    assert_close(model.set_n_components(2).predict(x), pcr.PCR(2).fit(x, y).predict(x), 1e-10)
    assert model.set_n_components("min_cv").n_components_ == best
    for refused in ("randomization", "kaiser", 0.5, 99):
        with pytest.raises(ValueError, match=r"needs a new fit|too many"):
            model.set_n_components(refused)
    model.set_n_components(2).partial_fit(x[:9], y[:9])
    assert_close(model.coef_, pcr.PCR(2).fit(np.r_[x, x[:9]], np.r_[y, y[:9]]).coef_, 1e-9)
