"""pandas, polars and Arrow frames in every entry point."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pcr_backend as pcr
from pcr_backend._data.reading import read_table

from .support import assert_close, low, truth

NAMES = ["ash", "hue", "acid", "tannin"]
X = low(60, 4, 2) * [1, 2, 3, 4] + 5
Y = X @ [1.0, -2, 0.5, 0] + np.random.default_rng(1).standard_normal(60)


@pytest.fixture(params=[pd, pl], ids=["pandas", "polars"])
def library(request):
    return request.param


@pytest.fixture
def frame(library):
    return lambda values=X, names=NAMES: library.DataFrame(dict(zip(names, values.T, strict=True)))


def layer():
    from pcr_backend.torch import PCA

    return PCA(2)


ENTRY_POINTS = {
    "spectrum": lambda x: pcr.spectrum(x).eigenvalues,
    "retain": lambda x: pcr.retain(x).spectrum.eigenvalues,
    "a rule": lambda x: pcr.rules.Kaiser()(x).observed,
    "PCA.fit": lambda x: pcr.PCA(2).fit(x).components_,
    "PCA.fit on a stream": lambda x: pcr.PCA(2).fit(iter([x[:25], x[25:]])).components_,
    "PCA.partial_fit": lambda x: pcr.PCA(2).partial_fit(x[:25]).partial_fit(x[25:]).components_,
    "PCA.fit_transform": lambda x: pcr.PCA(2).fit_transform(x),
    "PCA.transform": lambda x: pcr.PCA(2).fit(X).transform(x),
    "PCA.inverse_transform": lambda x: pcr.PCA(4).fit(X).inverse_transform(x),
    "PCA.score": lambda x: pcr.PCA(2).fit(X).score(x),
    "PCR.fit": lambda x: pcr.PCR().fit(x, Y).cv_rmse_,
    "PCR.fit on a stream": lambda x: (
        pcr.PCR().fit(iter([(x[:25], Y[:25]), (x[25:], Y[25:])])).coef_
    ),
    "PCR.partial_fit": lambda x: pcr.PCR().partial_fit(x, Y).coef_,
    "PCR.predict": lambda x: pcr.PCR().fit(X, Y).predict(x),
    "PCR.score": lambda x: pcr.PCR().fit(X, Y).score(x, Y),
    "the PyTorch layer's fit": lambda x: layer().fit(x).components_,
}


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_a_frame_gives_the_answer_of_its_values(frame, entry):
    assert_close(ENTRY_POINTS[entry](frame()), ENTRY_POINTS[entry](X), atol=1e-6)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_errors_name_the_column(library, frame, entry):
    with pytest.raises(ValueError, match="'hue'"):
        ENTRY_POINTS[entry](
            library.DataFrame({**dict(zip(NAMES, X.T, strict=True)), "hue": ["red"] * 60})
        )
    with pytest.raises(ValueError, match="NaN in column 'acid'"):
        ENTRY_POINTS[entry](frame(np.where(X[7, 2] == X, np.nan, X)))


def test_loadings_are_labelled(library, frame):
    fit = pcr.PCA(2).fit(frame())
    correlations = np.corrcoef(X.T, fit.transform(X).T)[:4, 4:]
    for kind, expected in (("eigenvectors", truth(X)[1][:2].T), ("correlations", correlations)):
        for found in (fit.loadings(kind=kind), pcr.spectrum(frame()).loadings(2, kind=kind)):
            assert isinstance(found, library.DataFrame)
            assert list(found.index if library is pd else found["feature"]) == NAMES
            assert_close(found[["pca0", "pca1"]].to_numpy(), expected, atol=1e-10)


def test_a_report_names_the_column_whose_units_dominate(library, frame):
    report = pcr.retain(frame(np.column_stack([X, 1e3 * low(60, 1, 1, seed=3)]), [*NAMES, "noise"]))
    assert "'noise'" in str(report)
    assert isinstance(report.to_frame(), library.DataFrame)


def test_output_frames_keep_the_index():
    given = pd.DataFrame(X.copy(), [f"cask {index}" for index in range(60)], NAMES)
    given.iloc[3, 1] = np.nan
    scores = pcr.PCA(2, missing="drop").set_output(transform="pandas").fit_transform(given)
    assert scores.index.equals(given.index)
    assert list(scores.columns) == ["pca0", "pca1"]
    assert list(scores.index[scores["pca0"].isna()]) == ["cask 3"]


def test_output_can_be_polars(frame):
    scores = pcr.PCA(2).set_output(transform="polars").fit_transform(frame())
    assert scores.schema == {"pca0": pl.Float64, "pca1": pl.Float64}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [(NAMES[::-1], "same order"), (NAMES[:3], "missing:\n- tannin")],
)
def test_reordered_or_missing_columns_are_caught(frame, columns, cause, tmp_path):
    other = frame()[columns]
    pca, model = pcr.PCA(2).partial_fit(frame()), pcr.PCR().partial_fit(frame(), Y)
    pcr.save(pca, tmp_path / "model")
    for call in (
        pca.transform,
        pca.partial_fit,
        pca.score,
        pcr.load(tmp_path / "model").transform,
        model.predict,
        lambda x: model.score(x, Y),
        lambda x: model.partial_fit(x, Y),
        lambda x: pca.merge(pcr.PCA(2).partial_fit(x)),
        lambda x: pcr.spectrum(iter([frame(), x])),
    ):
        with pytest.raises(ValueError, match=cause):
            call(other)


def test_columns_with_numbers_for_names_are_not_silently_reordered():
    given = pd.DataFrame(X, columns=[900, 902, 904, 906])
    fit = pcr.PCA(2).fit(given)
    assert [str(name) for name in fit.loadings().index] == ["900", "902", "904", "906"]
    with pytest.raises(ValueError, match="same order"):
        fit.transform(given[[906, 904, 902, 900]])


def test_targets_weights_and_groups_may_be_columns(frame):
    weights, groups = np.arange(60) % 3 + 1.0, np.arange(60) // 6.0
    extra = frame(np.column_stack([Y, weights, groups]), ["y", "w", "g"])
    model = pcr.PCR().fit(frame(), extra["y"], extra["w"], groups=extra["g"])
    assert_close(model.cv_rmse_, pcr.PCR().fit(X, Y, weights, groups=groups).cv_rmse_, rtol=1e-12)
    assert pcr.PCR().fit(frame(), extra[["y", "w"]]).coef_.shape == (2, 4)


def test_a_covariance_frame_keeps_its_names(frame):
    found = pcr.Spectrum.from_covariance(frame(np.cov(X.T)), n_samples=60)
    assert found.feature_names == tuple(NAMES)


def test_mixed_and_nullable_columns():
    columns = {
        "a": [1, None, 3, 4, 9],
        "b": [True, False, True, False, True],
        "c": [0.5, 2, 1, 7, 3.0],
    }
    expected = truth([[1, 1, 0.5], [3, 1, 1], [4, 0, 7], [9, 1, 3]])[0]
    for given in (
        pd.DataFrame(columns).convert_dtypes(),
        pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
        pd.DataFrame(columns),
        pl.DataFrame(columns),
    ):
        assert_close(pcr.spectrum(given, missing="drop").eigenvalues, expected, atol=1e-12)


def test_a_float32_frame_gives_float32(frame):
    assert pcr.PCA(2).fit_transform(frame(X.astype("float32"))).dtype == np.float32


INDEXES = {
    "shuffled": pd.Index(np.random.default_rng(0).permutation(60)),
    "named": pd.Index(np.arange(60) ** 2, name="year"),
    "text": pd.Index([f"cask {row}" for row in range(60)]),
    "two levels": pd.MultiIndex.from_product([range(6), range(10)], names=["site", None]),
    "range": pd.RangeIndex(60, name="hue"),
}


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("convert", [pa.table, pa.RecordBatch.from_pandas])
def test_a_pandas_index_in_arrow_is_no_feature(index, convert):
    table = convert(pd.DataFrame(X, columns=NAMES, index=INDEXES[index]))
    fit = pcr.PCA(2).fit(table)
    assert list(fit.feature_names_in_) == NAMES
    assert_close(fit.transform(table), pcr.PCA(2).fit_transform(X), atol=1e-10)
    assert pcr.spectrum(table.select(NAMES[:2])).n_features == 2


def test_a_pandas_index_is_no_feature_in_a_stack_of_frames():
    table = pa.table(pd.DataFrame(X, columns=NAMES, index=INDEXES["shuffled"]))
    assert pcr.spectrum(table.to_batches(30)).n_features == len(NAMES)


def test_an_unnamed_index_is_no_feature_in_polars_either():
    table = pl.from_arrow(pa.table(pd.DataFrame(X, columns=NAMES, index=INDEXES["shuffled"])))
    assert pcr.spectrum(table).feature_names == tuple(NAMES)


@pytest.mark.parametrize("entry", ENTRY_POINTS)
def test_objects_that_are_numbers_are_read(entry):
    given = pd.DataFrame(X, columns=NAMES).astype(object)
    assert_close(ENTRY_POINTS[entry](given), ENTRY_POINTS[entry](X), atol=1e-6)


def test_objects_may_be_of_any_real_type_or_null():
    cells = [1, 2.5, True, Decimal("0.5"), np.float32(4), None]
    for given, values in [
        (pd.DataFrame({"a": [*cells, pd.NA]}, dtype=object), [1, 2.5, 1, 0.5, 4, np.nan, np.nan]),
        (pl.DataFrame({"a": pl.Series(cells, dtype=pl.Object)}), [1, 2.5, 1, 0.5, 4, np.nan]),
        (pl.DataFrame({"a": [None, None]}), [np.nan, np.nan]),
        (pd.DataFrame({"a": [None, None]}), [np.nan, np.nan]),
        (pa.table({"a": [True, None]}), [1, np.nan]),
    ]:
        np.testing.assert_array_equal(read_table(given).data[:, 0], values)


@pytest.mark.parametrize("cell", ["1.5", b"1", 1j, [1.0], pd.Timestamp(0), np.timedelta64(1, "s")])
def test_an_object_that_is_no_real_number_is_refused(cell):
    given = pd.DataFrame({"ash": np.arange(200.0), "hue": pd.Series([0.5] * 199 + [cell])})
    with pytest.raises(ValueError, match=r"'hue'.*not numbers"):
        pcr.spectrum(given)


@pytest.mark.parametrize("start", [1_700_000_000_000_000_000, 2**63 + 1])
@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
        lambda columns: pd.DataFrame(columns).astype(object),
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns).cast(pl.Int128),
        pa.table,
    ],
)
def test_a_frame_of_integers_loses_no_digit(make, start):
    columns = {"time": np.arange(start, start + 5, dtype="uint64"), "count": np.arange(5)}
    for each in (columns, columns | {"flag": np.arange(5) > 2}):
        values = read_table(make(each)).data
        assert values.dtype == ("int64" if start < 2**63 else "uint64")
        assert values.T.tolist() == [column.tolist() for column in each.values()]


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="a long double is float64 here")
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_timestamps_beside_floats_or_nulls_lose_no_digit(make):
    ticks = np.random.default_rng(0).integers(200, size=60)
    time = 1_700_000_000_000_000_000 + ticks
    expected = pcr.PCA(2).fit_transform(np.column_stack([ticks, Y]))
    assert_close(pcr.PCA(2).fit_transform(make({"time": time, "y": Y})), expected, atol=1e-9)
    gappy = pd.DataFrame({"time": pd.array([None, *time.tolist()], "Int64"), "y": [0, *Y]})
    assert_close(pcr.PCA(2, missing="drop").fit_transform(make(gappy))[1:], expected, atol=1e-9)
