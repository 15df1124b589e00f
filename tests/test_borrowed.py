"""A spectrum whose table is written to gives the right answer, or a clear error."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import pcr_backend as pcr

from .support import assert_close, centred, low, truth

pytestmark = pytest.mark.cpu_only  # a card works on its own copy of a wide host table

CHANGED = "table has changed"


def one_cell(x):
    x = x.copy()
    x[3, 5] += 0.1 * x[:, 5].std()
    return x


CHANGES = {
    "refilled": lambda x: low(*x.shape, 3, seed=1),
    "scaled": lambda x: x * 1.01,
    "rows shuffled": lambda x: x[::-1],
    "two columns swapped": lambda x: x[:, [1, 0, *range(2, x.shape[1])]],
    "one column negated": lambda x: x * np.where(np.arange(x.shape[1]) == 7, -1, 1),
    "one cell": one_cell,
    "NaN": lambda x: np.where(x == x[0, 0], np.nan, x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_components_of_a_changed_wide_table_are_refused(lib, dtype, change):
    values = centred(low(20, 90, 3), scale=True)  # so that no mean or variance gives it away
    x = lib(values, dtype)
    spectrum = pcr.spectrum(x)
    x[...] = lib(CHANGES[change](values), dtype)
    for call in (lambda: spectrum.components(1), spectrum.loadings, lambda: pickle.dumps(spectrum)):
        with pytest.raises(ValueError, match=CHANGED):
            call()
    assert_close(spectrum.eigenvalues, truth(values)[0], atol=1e-4)
    x[...] = lib(values, dtype)
    assert_close(spectrum.components(1), truth(values)[1][:1], atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"scale": True}, {"solver": "svd"}, {"solver": "iterative", "n_components": 2}],
)
@pytest.mark.parametrize("unit", [1e-200, 1e-9])
def test_a_change_in_a_column_of_tiny_units_is_seen(options, unit):
    x = low(30, 200, 3) + 1000
    x[:, 5] *= unit
    spectrum = pcr.spectrum(x, **options)
    spectrum.components(1)
    x[...] = one_cell(x / np.abs(x).max(0)) * np.abs(x).max(0)
    with pytest.raises(ValueError, match=CHANGED):
        spectrum.components(1)


def test_sparse_rows_frames_stacks_and_weights_are_checked():
    x, weights = low(20, 90, 3), np.arange(20.0)
    matrix, stack = sparse.csr_array(x), np.stack([x, 2 * x])
    buffer = x.copy()
    for spectrum, written in [
        (pcr.spectrum(matrix), matrix.data),
        (pcr.spectrum(pd.DataFrame(buffer, copy=False)), buffer),
        (pcr.spectrum(stack), stack[1]),
        (pcr.spectrum(x, sample_weight=weights), weights),
    ]:
        spectrum.components(1)
        written[3] *= 2
        with pytest.raises(ValueError, match=CHANGED):
            spectrum.components(1)


def test_a_row_without_weight_may_change():
    x = low(20, 90, 3)
    spectrum = pcr.spectrum(x, sample_weight=np.arange(20) > 0)
    x[0] = 1e6
    assert_close(spectrum.components(2), truth(x[1:])[1][:2], atol=1e-10)


@pytest.mark.parametrize("shape", [(20, 90), (200, 12)])
@pytest.mark.parametrize("change", [name for name in CHANGES if name != "rows shuffled"])
def test_rules_that_read_changed_rows_are_refused(shape, change):
    x = low(*shape, 3)
    spectrum = pcr.spectrum(x)
    rules = [pcr.rules.Parallel(null="permutation", n_draws=20), pcr.rules.Neighbors()]
    assert rules[0](spectrum).n_components == rules[0](x.copy()).n_components
    x[...] = CHANGES[change](x.copy())
    for rule in rules:
        with pytest.raises(ValueError, match=CHANGED):
            rule(spectrum)


def test_what_needs_no_rows_outlives_them():
    tall, wide = low(200, 12, 3), low(20, 90, 3)
    expected = truth(tall)[1][:2]
    spectra = pcr.spectrum(tall), pcr.spectrum(tall, solver="iterative", n_components=2)
    report = pcr.retain(wide)
    text = str(pcr.retain(wide))
    tall[...] = wide[...] = 0
    for spectrum in spectra:
        assert_close(spectrum.components(2), expected, atol=1e-6)
    assert pcr.retain(spectra[0], rules=["auto"]).n_components == 3
    assert str(report) == text
