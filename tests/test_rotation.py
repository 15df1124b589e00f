"""Rotations: against R, against answers known by hand, and on awkward tables."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import pcr_backend as pcr
from pcr_backend._rotation import search
from pcr_backend._solvers.whitening import Whitening

from .answers.rotations_and_pls import ROTATED
from .answers.tables import survey
from .devices import BACKENDS
from .support import assert_close, centred, low, needs_float64, present, reference, to_numpy

METHODS = ["varimax", "promax", "oblimin"]
each_method = pytest.mark.parametrize("method", METHODS)


def matched(theirs, ours):
    """The signed permutation that puts R's components in our order, with our signs."""
    cosines = (theirs / np.linalg.norm(theirs, axis=0)).T @ ours
    return np.sign(cosines) * (np.abs(cosines) == np.abs(cosines).max(axis=0))


@needs_float64
@pytest.mark.parametrize("matrix", ["correlation", "covariance"])
@pytest.mark.parametrize("name", ROTATED)
def test_loadings_and_correlations_are_those_of_r(lib, name, matrix):
    x, _, expected = reference(name)
    spectrum = pcr.spectrum(lib(x), scale=matrix == "correlation")
    for method in METHODS:
        answer = expected["rotations"][matrix][method]
        result, theirs = spectrum.rotate(answer["k"], method), np.array(answer["loadings"])
        turn = matched(theirs, to_numpy(result.loadings))
        atol = 2e-6 if method == "oblimin" else 1e-8  # as far as R's searches get
        assert_close(result.loadings, theirs @ turn, atol=atol)
        assert_close(result.correlations, turn.T @ answer["correlations"] @ turn, atol=atol)


@each_method
@pytest.mark.parametrize("name", ["wine", "survey"])
def test_variances_and_scores_are_those_of_psych(name, method):
    x, _, expected = reference(name)
    answer = expected["rotations"]["correlation"][f"principal_{method}"]
    spectrum, k = pcr.spectrum(x, scale=True), answer["k"]
    result = spectrum.rotate(k, method)
    turn = matched(np.array(answer["loadings"]), result.loadings)
    assert_close(np.abs(turn), np.eye(k))
    assert_close(result.communalities, answer["communalities"], atol=1e-12)
    # At its defaults R stops the search early.
    assert_close(result.loadings, answer["loadings"] @ turn, atol=0.005)
    assert_close(result.explained_variance, answer["explained_variance"], rtol=0.005)
    scores = spectrum.scores(x[:5], k) @ result.score_matrix
    assert_close(scores, answer["scores_first_5"] @ turn, atol=0.02)


@each_method
@pytest.mark.parametrize("name", present("survey", "bfi"))
def test_every_item_goes_to_its_own_scale(name, method):
    x = reference(name)[0]
    k = x.shape[1] // 5
    loadings = pcr.spectrum(x, scale=True).loadings(k, kind="correlations", rotation=method)
    main = np.abs(loadings).argmax(axis=1).reshape(k, 5)
    assert (main == main[:, :1]).all()
    assert sorted(main[:, 0]) == list(range(k))


@each_method
@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("shape", [(200, 9), (12, 40)], ids=["tall", "wide"])
def test_the_fields_describe_the_rotated_scores(lib, dtype, shape, scale, method):
    x = (low(*shape, 3) * np.geomspace(1, 5, shape[1]) + 3).astype(dtype)
    given, p, atol = lib(x, dtype), shape[1], 1e-4 if dtype == "float32" else 1e-9
    spectrum = pcr.spectrum(given, scale=scale)
    result = spectrum.rotate(3, method)
    for name in [field.name for field in dataclasses.fields(result)][1:8]:
        assert lib.holds(getattr(result, name), dtype)
    scores = to_numpy(spectrum.scores(given, 3)).astype(float) @ to_numpy(result.score_matrix)
    z = centred(x, scale=True)
    pattern = np.linalg.lstsq(scores, z)[0].T
    assert_close(result.loadings, pattern, atol=atol)
    assert_close(result.structure, np.corrcoef(x.T, scores.T)[:p, p:], atol=atol)
    assert_close(result.correlations, np.cov(scores.T), atol=atol)
    assert_close(result.communalities, (scores @ pattern.T).var(0, ddof=1), atol=atol)
    variances = centred(x, scale).var(0, ddof=1) @ (pattern * to_numpy(result.structure))
    assert_close(result.explained_variance, variances, rtol=atol)
    assert_close(to_numpy(result.explained_variance_ratio).sum(), spectrum.variance_kept(3), atol)
    assert (np.diff(variances) < 0).all()
    assert (pattern.max(axis=0) > -pattern.min(axis=0)).all()
    assert_close(spectrum.loadings(3, kind="correlations", rotation=method), result.loadings)
    weights = to_numpy(spectrum.loadings(3, rotation=method))
    along = centred(x, scale) @ weights
    assert_close(along / along.std(0, ddof=1), scores, atol=10 * atol)
    assert_close(np.linalg.norm(weights, axis=0), np.ones(3), atol=atol)


@pytest.mark.parametrize("whiten", [False, True, "zca"])
def test_the_score_matrix_undoes_any_whitening(whiten):
    x = 1e80 * low(100, 6, 3)
    pca = pcr.PCA(3, whiten=whiten, whiten_eps=0.1).fit(x)
    result = pca.spectrum_._rotate(3, "oblimin", Whitening(whiten, 0.1))
    plain = pcr.spectrum(x / 1e80)
    expected = plain.scores(x / 1e80, 3) @ plain.rotate(3, "oblimin").score_matrix
    assert_close(pca.transform(x) @ result.score_matrix, expected, atol=1e-8)
    assert_close(result.explained_variance.sum(), pca.explained_variance_.sum(), rtol=1e-10)


@each_method
def test_a_start_at_a_stationary_point_is_escaped(lib, method):
    """Two like clusters have their sum and difference as components: the worst rotation."""
    r = np.kron([[0.7, 0.2], [0.2, 0.7]], np.ones((3, 3))) + 0.3 * np.eye(6)
    loadings = to_numpy(pcr.Spectrum.from_covariance(lib(r), 100).rotate(2, method).loadings)
    assert_close(loadings[:3], loadings[3:, ::-1], atol=1e-6)
    assert loadings[0, 0] > 0.88
    assert abs(loadings[0, 1]) < (0.12 if method == "varimax" else 0.005)


def test_other_starts_beat_a_poor_local_minimum(monkeypatch):
    def overlap():
        squares = spectrum.rotate(10, "oblimin").loadings ** 2
        return np.sum(squares.sum(axis=1) ** 2) - np.sum(squares**2)

    spectrum = pcr.spectrum(np.random.default_rng(0).normal(size=(500, 200)), scale=True)
    best = overlap()
    monkeypatch.setattr(search, "_starts", lambda p, k: np.eye(k)[None])
    assert best < overlap() - 1e-4


@each_method
def test_the_order_and_direction_of_the_columns_do_not_matter(method):
    x, order = survey()[0], np.random.default_rng(0).permutation(20)
    first = pcr.spectrum(x, scale=True).rotate(4, method).loadings
    assert np.array_equal(first, pcr.spectrum(x, scale=True).rotate(4, method).loadings)
    assert_close(
        pcr.spectrum(-x[:, order], scale=True).rotate(4, method).loadings, first[order], 0, 1e-8
    )


def test_a_search_that_stops_short_says_so(monkeypatch):
    monkeypatch.setattr(search, "MOST_STEPS", 2)
    with pytest.warns(UserWarning, match="did not converge on 4 components.*keep fewer"):
        result = pcr.spectrum(survey()[0]).rotate(4, "promax")
    assert not result.converged
    assert "did NOT converge" in repr(result)


@each_method
def test_one_component_or_none_is_left_as_it_is(lib, method):
    spectrum = pcr.spectrum(lib(low(50, 5, 2) * [1, 9, 1, 1, 3]))
    for kind in ("eigenvectors", "correlations"):
        rotated = spectrum.loadings(1, kind=kind, rotation=method)
        assert_close(rotated, spectrum.loadings(1, kind=kind), atol=1e-12)
        assert tuple(spectrum.loadings(0, kind=kind, rotation=method).shape) == (5, 0)
    none = spectrum.rotate(0, method)
    assert_close(none.communalities, np.zeros(5))
    assert "nothing to rotate" in repr(none)
    assert "rc0" in repr(spectrum.rotate(1, method))


@each_method
@pytest.mark.parametrize("scale", [True, False])
def test_a_constant_column_and_an_empty_component_change_nothing(lib, method, scale):
    x = low(60, 4, 2)
    expected = pcr.spectrum(x, scale=scale).rotate(4, method).loadings
    result = pcr.spectrum(lib(np.c_[np.full(60, 0.1), x]), scale=scale).rotate(5, method)
    assert_close(result.loadings, np.pad(expected, [(1, 0), (0, 1)]), atol=1e-7)
    assert_close(result.communalities, [0, 1, 1, 1, 1], atol=1e-10)
    assert not to_numpy(result.score_matrix)[:, 4].any()
    assert to_numpy(result.order)[-1] == 0
    assert not to_numpy(pcr.spectrum(lib(0 * x)).rotate(2, method).loadings).any()


def test_a_column_unrelated_to_the_components_has_no_say():
    r = np.corrcoef(survey()[0].T)
    padded = np.pad(r, (0, 1))
    padded[-1, -1] = 1
    with_it, without = (pcr.Spectrum.from_covariance(m, 600).rotate(4) for m in (padded, r))
    assert_close(with_it.loadings[:-1], without.loadings, atol=1e-9)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_printed_table_is_sorted_named_and_blanked(frame):
    r = np.kron([[0.8, 0.2], [0.2, 0.6]], np.ones((2, 2))) + np.diag([0.2, 0.2, 0.4, 0.4])
    r[0, 2:] = r[2:, 0] = r[2, :2] = r[:2, 2] = 0.25
    white = np.linalg.qr(centred(np.random.default_rng(0).normal(size=(50, 4))))[0]
    a, b, c, d = (white @ np.linalg.cholesky(r).T).T
    table = frame({"calm": -c, "tall": a, "tense": d, "heavy": b})
    result = pcr.spectrum(table, scale=True).rotate(2)
    assert isinstance(result.loadings, frame)
    assert repr(result).splitlines()[:8] == [
        "Loadings after varimax",
        "            rc0    rc1  Communality",
        "heavy      0.94                0.90",
        "tall       0.94                0.90",
        "tense             0.89         0.80",
        "calm             -0.88         0.80",
        "",
        "Variance  44.9%  40.1%        85.0%",
    ]
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert "Correlations" in repr(pcr.spectrum(table).rotate(2, "promax"))
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.loadings = None


def test_a_long_table_is_cut_to_each_components_strongest_columns():
    lines = repr(pcr.spectrum(low(40, 500, 2)).rotate(2)).splitlines()
    assert sum(line.startswith("x") for line in lines) == 50
    assert "50 of 500" in lines[-1]


def test_what_cannot_be_rotated_is_refused():
    x = low(30, 4, 2)
    for spectrum, k, method, message in [
        (pcr.spectrum(x), 2, "quartimax", "'quartimax' is unknown. Use 'varimax'"),
        (pcr.spectrum(x), 5, "varimax", "too many"),
        (pcr.spectrum(np.stack([x, x])), 2, "varimax", r"stack of shape \(2,\)"),
        (pcr.Spectrum.from_eigenvalues([2, 1], 30), 2, "varimax", "has no components"),
    ]:
        with pytest.raises(ValueError, match=message):
            spectrum.rotate(k, method)


@pytest.mark.skipif("torch:h100" not in BACKENDS, reason="only a simulated card counts its waits")
def test_the_search_never_waits_for_the_device(lib):
    from .devices import strict_device

    spectrum = pcr.spectrum(lib(survey()[0]), scale=True)
    with strict_device.counted() as ledger:
        spectrum.rotate(4, "oblimin")
    assert ledger.syncs <= 2
