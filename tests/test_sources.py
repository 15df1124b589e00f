"""Arrays on disk and frames read in batches give the answers of the same rows in memory."""

import subprocess
import sys
import tracemalloc
from collections import Counter

import anndata
import dask
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import pcr_backend as pcr
from pcr_backend._data import batched, lazy
from pcr_backend._data.lazy import LazyArray
from pcr_backend._sources import chunked

from .support import ROOT

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3)) @ RNG.normal(size=(3, 8)) + RNG.normal(5, 0.1, (600, 8))
Y = X @ RNG.normal(size=8) + RNG.normal(size=600)
WEIGHTS = RNG.integers(1, 4, 600).astype(float)
NAMES = list("abcdefgh")


def in_hdf5(x, folder, **options):
    return h5py.File(folder / "x.h5", "w").create_dataset("x", data=x, **options)


def in_anndata(x, folder, layout="csr"):
    group = h5py.File(folder / "x.h5ad", "w")
    anndata.io.write_elem(group, "X", sparse.csr_matrix(x).asformat(layout))
    return anndata.io.sparse_dataset(group["X"])  # what a backed AnnData's X is


def columns(x):
    return pa.table(dict(zip(NAMES, x.T, strict=True)))


def embeddings(x):
    return pa.table({"v": pa.FixedSizeListArray.from_arrays(x.ravel(), x.shape[1])})


def shards(table, folder, rows=250):
    for index, start in enumerate(range(0, len(table), rows)):
        pq.write_table(table.slice(start, rows), folder / f"{index:03}.parquet")
    return folder


class OnlyAStream:
    def __init__(self, table):
        self._table = table

    def __arrow_c_stream__(self, requested_schema=None):
        return self._table.to_reader(170).__arrow_c_stream__(requested_schema)


def in_one_file(x, folder):
    return pq.ParquetFile(shards(columns(x), folder, len(x)) / "000.parquet")


ARRAYS = {
    "h5py": in_hdf5,
    "h5py, compressed": lambda x, to: in_hdf5(x, to, chunks=(17, 3), compression="gzip"),
    "zarr": lambda x, to: zarr.create_array(to / "x", data=x, chunks=(250, x.shape[1])),
    "xarray": lambda x, to: xr.DataArray(x),
    "anndata": in_anndata,
}
FRAMES = {
    "dataset": lambda x, to: ds.dataset(shards(columns(x), to)),
    "scanner": lambda x, to: ds.dataset(shards(columns(x), to)).scanner(columns=NAMES),
    "parquet file": in_one_file,
    "arrow stream": lambda x, to: OnlyAStream(columns(x)),
    "polars": lambda x, to: pl.scan_parquet(shards(columns(x), to)),
    "dask frame": lambda x, to: dd.from_pandas(columns(x).to_pandas(), 3),
}
ON_DASK = {"xarray on dask": lambda x, to: xr.DataArray(da.from_array(x, 250))}
SOURCES = ARRAYS | FRAMES | ON_DASK


def each(kinds):
    return pytest.mark.parametrize("store", kinds.values(), ids=kinds)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(batched, "BATCH_ROWS", 140)
    monkeypatch.setattr(chunked, "_MAPPED_CELLS", 2000)
    monkeypatch.setattr(lazy, "_TILE_BYTES", 4000)
    monkeypatch.setattr(lazy, "_SPARSE_TILE_BYTES", 16_000)


@each(SOURCES)
def test_pca(store, tmp_path, small_blocks):
    source, want = store(X, tmp_path), pcr.PCA().fit(X, sample_weight=WEIGHTS)
    pca = pcr.PCA()
    scores = pca.fit_transform(source, sample_weight=WEIGHTS)
    assert pca.n_components_ == 3
    assert_allclose(scores, want.transform(X), atol=1e-10)
    assert_allclose(pca.score_samples(source), want.score_samples(X))
    assert_allclose(pcr.spectrum(source).eigenvalues, np.linalg.eigvalsh(np.cov(X.T))[::-1])
    more = pcr.PCA(3).partial_fit(X[:50]).partial_fit(source)
    assert_allclose(more.components_, pcr.PCA(3).fit(np.vstack([X[:50], X])).components_)


@each(SOURCES)
def test_pcr_gets_the_folds_of_the_table_in_memory(store, tmp_path, tmp_path_factory, small_blocks):
    source, want = store(X, tmp_path), pcr.PCR(cv=7).fit(X, Y, WEIGHTS)
    on_disk = in_hdf5(Y, tmp_path_factory.mktemp("y"), chunks=(100,))
    model = pcr.PCR(cv=7).fit(source, on_disk, WEIGHTS)
    assert_allclose(model.cv_rmse_, want.cv_rmse_)
    assert_allclose(model.predict(source), want.predict(X))
    assert_allclose(pcr.PCR(3).partial_fit(source, Y).coef_, pcr.PCR(3).fit(X, Y).coef_)


@each(SOURCES)
def test_gaps_are_located_or_dropped(store, tmp_path, small_blocks):
    x = X.copy()
    x[[431, 590], 2] = np.nan
    source, complete = store(x, tmp_path), ~np.isnan(x[:, 2])
    where = r"NaN in column (2|'c') \(row (431|590)\)"
    with pytest.raises(ValueError, match=where):
        pcr.PCA(3).fit(source)
    with pytest.raises(ValueError, match=where):
        pcr.PCR().fit(source, Y)
    pca = pcr.PCA(3, missing="drop").fit(source)
    assert_allclose(pca.components_, pcr.PCA(3).fit(x[complete]).components_)
    assert_array_equal(np.isnan(np.asarray(pca.transform(source))[:, 0]), ~complete)
    model = pcr.PCR(3, missing="drop").fit(source, Y)
    assert_allclose(model.coef_, pcr.PCR(3).fit(x[complete], Y[complete]).coef_)
    if not hasattr(getattr(source, "data", None), "dask"):  # whose result is lazy
        with pytest.raises(ValueError, match=where):
            pca.set_params(missing="error").transform(source)


@each(FRAMES)
def test_frames_carry_names_and_check_lengths(store, tmp_path, small_blocks):
    source = store(X, tmp_path)
    assert list(pcr.PCA(2).fit(source).feature_names_in_) == NAMES
    for y in (Y[1:], np.r_[Y, 1]):
        with pytest.raises(ValueError, match="One value a row"):
            pcr.PCR().fit(source, y)


def test_targets_from_the_same_lazy_frame():
    frame, want = columns(X).to_pandas().assign(y=Y), pcr.PCR().fit(X, Y).cv_rmse_
    scan, parts = pl.from_pandas(frame).lazy(), dd.from_pandas(frame, 4)
    assert_allclose(pcr.PCR().fit(scan.drop("y"), scan.select("y")).cv_rmse_, want)
    assert_allclose(pcr.PCR().fit(parts[NAMES], parts["y"]).cv_rmse_, want)
    late = dd.from_pandas(frame.assign(row=range(600)), 4).query("row >= 320")[NAMES]
    assert_allclose(pcr.PCA(2).fit(late).mean_, X[320:].mean(axis=0))  # two partitions are empty


def test_a_partitioned_or_filtered_dataset(tmp_path):
    table = columns(X).append_column("year", [np.arange(600) // 200])
    pq.write_to_dataset(table, tmp_path, partition_cols=["year"], row_group_size=70)
    dataset = ds.dataset(tmp_path, partitioning="hive")
    assert_allclose(pcr.PCA(2).fit(dataset).mean_, [*X.mean(axis=0), 1])
    later = dataset.filter(ds.field("year") > 0)
    assert_allclose(pcr.PCA(2).fit(later).mean_, [*X[200:].mean(axis=0), 1.5])


@pytest.mark.parametrize("open_file", [ds.dataset, pq.ParquetFile])
def test_arrow_holds_one_row_group_at_a_time(open_file, tmp_path):
    x = np.random.default_rng(4).normal(size=(40_000, 32))
    pq.write_table(embeddings(x), tmp_path / "x", row_group_size=1000, use_dictionary=False)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() for _ in batched.frames_of(open_file(tmp_path / "x"))]
    assert len(held) == 40
    assert max(held) - before < x.nbytes / 4


@each({kind: SOURCES[kind] for kind in ("zarr", "polars", "dask frame", "xarray on dask")})
def test_several_targets_on_disk_and_a_device(store, tmp_path, tmp_path_factory):
    y = np.c_[Y, Y**2]
    on_disk = in_hdf5(y, tmp_path_factory.mktemp("y"))
    model = pcr.PCR(device="auto").fit(store(X, tmp_path), on_disk)
    assert_allclose(model.cv_target_rmse_, pcr.PCR().fit(X, y).cv_target_rmse_)


def test_an_xarray_on_dask_gives_lazy_scores():
    source = xr.DataArray(da.from_array(X, 250))
    assert isinstance(pcr.PCA(2).fit_transform(source), da.Array)


def test_a_reader_is_read_once():
    reader = columns(X).to_reader(100)
    with pytest.raises(TypeError, match="fit_transform needs one table"):
        pcr.PCA(2).fit_transform(reader)
    model = pcr.PCR().fit(reader, Y, WEIGHTS)
    assert_allclose(model.cv_rmse_, pcr.PCR().fit(X, Y, WEIGHTS).cv_rmse_)
    with pytest.raises(ValueError, match="only once"):
        model.predict(reader)


@each({kind: SOURCES[kind] for kind in ("zarr", "polars", "arrow stream")})
def test_the_layer_and_the_progress_bar(store, tmp_path, capsys):
    from pcr_backend.torch import PCA

    layer = PCA(3).fit(store(X, tmp_path), WEIGHTS, progress=True)
    assert_allclose(layer.components_, pcr.PCA(3).fit(X, None, WEIGHTS).components_, atol=1e-6)
    assert "/s]" in capsys.readouterr().err


@each(ARRAYS | ON_DASK)
def test_a_wide_array_needs_no_p_by_p_matrix(store, tmp_path):
    x = np.random.default_rng(1).normal(size=(20, 700)) * (np.arange(700) % 9 == 0)
    source, want = store(x, tmp_path), np.linalg.svd(x - x.mean(axis=0))[1] ** 2 / 19
    spectrum = pcr.spectrum(source)
    assert spectrum.solver == "gram"
    assert_allclose(spectrum.eigenvalues[:19], want[:19])
    assert_allclose(pcr.PCR(cv=4).fit(source, Y[:20]).coef_, pcr.PCR(cv=4).fit(x, Y[:20]).coef_)


@pytest.mark.parametrize(
    "fit",
    [
        lambda x: pcr.PCA(pcr.rules.Neighbors(recall=0.8)).fit(x).components_,
        lambda x: pcr.PCA(pcr.rules.Parallel(null="permutation")).fit(x).components_,
        lambda x: pcr.PCA(2, solver="svd").fit(x).components_,
        lambda x: pcr.PCA(2, solver="iterative").fit(x).components_,
        lambda x: pcr.PCA(2, missing="impute").fit(x).components_,
        lambda x: pcr.PCR(cv=3).fit(x, Y, groups=np.arange(600) % 11).cv_rmse_,
        lambda x: pcr.PCR(cv="loo").fit(x, Y).cv_rmse_,
        lambda x: pcr.PCR(2).fit(x, Y).score(x, Y),
    ],
)
@pytest.mark.parametrize("x", [X, (X * 1000).astype(np.int64) + 2**60], ids=["floats", "times"])
def test_what_needs_the_rows_works_on_disk(fit, x, tmp_path):
    assert_allclose(fit(in_hdf5(x, tmp_path, chunks=(64, 8))), fit(x), rtol=1e-6)


def test_a_stack_on_disk(tmp_path):
    x = np.random.default_rng(2).normal(size=(2, 9000, 64)).astype(">f4")
    scores = pcr.PCA(2).fit_transform(in_hdf5(x, tmp_path))
    assert_allclose(scores, pcr.PCA(2).fit_transform(x.astype("f4")), atol=1e-4)


@each(ARRAYS)
def test_a_lazy_array_indexes_as_numpy_does(store, tmp_path, small_blocks):
    array, rows = LazyArray.of(store(X, tmp_path)), np.array([599, 3, 3, 250, 17, 0])
    for pick in [
        lambda x: x[100:400][..., 7:290, 2:7],
        lambda x: x[..., rows, :][1:5],
        lambda x: x[rows][..., np.array([7, 0, 7])],
        lambda x: x[5::3, :][..., rows[1:3], :],
        lambda x: x[9, ...],
        lambda x: x[4:4],
    ]:
        assert_array_equal(np.asarray(pick(array)), pick(X))


class Counted:
    """Rows that are made when they are asked for, with a record of each read."""

    dtype = np.dtype("float32")

    def __init__(self, shape, chunks=None):
        self.shape, self.chunks, self.reads = shape, chunks, Counter()

    def __getitem__(self, box):
        self.reads[tuple((cut.start, cut.stop) for cut in box)] += 1
        rows, columns = (np.arange(cut.start, cut.stop, dtype="float32") for cut in box)
        cells = np.sin(rows[:, None] * np.sqrt(columns + 2))
        return np.where(rows[:, None] == 5, self.gap, cells) if self.gap else cells

    gap = None


def peak(work, *arguments):
    tracemalloc.start()
    try:
        work(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("missing", ["error", "drop"])
@pytest.mark.parametrize(
    "work",
    [
        lambda x, missing: pcr.PCA(1, missing=missing).fit_transform(x),
        lambda x, missing: pcr.PCR(missing=missing).fit(x, np.arange(x.shape[0])).predict(x),
    ],
    ids=["pca", "pcr"],
)
@pytest.mark.cpu_only
def test_the_largest_read_is_a_block(work, missing, monkeypatch):
    sizes, read = [], lazy.TileReader.read

    def counted(reader, index):
        sizes.append((cells := read(reader, index)).nbytes)
        return cells

    monkeypatch.setattr(lazy.TileReader, "read", counted)
    source = Counted((80_000, 64))  # 20 MB
    source.gap = np.nan if missing == "drop" else None
    work(source, missing)
    assert max(sizes) <= 1 << 23


def test_a_pass_decodes_each_chunk_once():
    source = Counted((9000, 64), chunks=(4000, 32))
    array = LazyArray.of(source)
    for start in range(0, 9000, 700):
        np.asarray(array[start : start + 700])
    assert list(source.reads.values()) == [1] * 6


@each(
    {
        "h5py": in_hdf5,
        "anndata": in_anndata,
        "xarray on dask": lambda x, to: xr.DataArray(da.from_array(in_hdf5(x, to), (10_000, -1))),
    }
)
@pytest.mark.cpu_only
def test_memory_does_not_grow_with_the_rows(store, tmp_path, monkeypatch):
    monkeypatch.setattr("pcr_kernels.machine.threads", lambda: 1)
    x, peaks = np.random.default_rng(3).integers(0, 9, (160_000, 64)).astype("float32"), []
    for n in (40_000, 160_000):
        (folder := tmp_path / str(n)).mkdir()
        with dask.config.set(scheduler="synchronous"):
            peaks.append(peak(pcr.PCA(2).fit, store(x[:n], folder)))
    assert peaks[1] - peaks[0] < x.nbytes / 8


def as_lists(x):
    return embeddings(x).cast(pa.schema({"v": pa.list_(pa.from_numpy_dtype(x.dtype))}))


VECTORS = {
    "arrow": embeddings,
    "arrow lists": as_lists,
    "arrow column": lambda x: embeddings(x)["v"],
    "polars": lambda x: pl.from_arrow(embeddings(x)),
    "polars lists": lambda x: pl.from_arrow(as_lists(x)).lazy(),
    "pandas": lambda x: pd.DataFrame({"v": list(x)}),
    "pandas column": lambda x: pd.Series(list(x)),
    "pandas on arrow": lambda x: as_lists(x).to_pandas(types_mapper=pd.ArrowDtype),
}


@each(VECTORS)
@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "int8"])
def test_a_column_of_vectors_keeps_its_dtype(store, kind):
    x = (10 * X).astype(kind)
    pca, want = pcr.PCA(3).fit(store(x)), pcr.PCA(3).fit(x)
    assert pca.components_.dtype == want.components_.dtype
    assert_allclose(pca.transform(store(x)), want.transform(x), atol=1e-3)


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_arrow, pa.Table.to_pandas])
def test_vectors_beside_numbers_with_nulls_and_uneven_lengths(convert):
    rows = [*X[:, :3].tolist()[:599], None]
    frame = convert(pa.table({"v": rows, "age": X[:, 3]}).slice(2))
    pca = pcr.PCA(2, missing="drop").fit(frame)
    assert list(pca.feature_names_in_) == ["v[0]", "v[1]", "v[2]", "age"]
    assert_allclose(pca.mean_, X[2:599, :4].mean(axis=0))
    rows[450] = [1.0]
    with pytest.raises(ValueError, match="'v' holds a vector of length 1 in row 450"):
        pcr.PCA(2).fit(
            convert(batch) for batch in map(pa.table({"v": rows}).slice, (0, 300), (300, 300))
        )
    with pytest.raises(ValueError, match="'v' holds lists, but not of numbers"):
        pcr.PCA(1).fit(convert(pa.table({"v": [["a"], ["b"]]})))


def test_what_cannot_be_read_is_named(tmp_path):
    for name, source in {
        "h5py.File": in_hdf5(X, tmp_path).file,
        "anndata.AnnData": anndata.AnnData(X),
        "xarray.Dataset": xr.DataArray(da.from_array(X)).to_dataset(name="x"),
        "pathlib.*Path": tmp_path,
        "dict": {"a": Y},
    }.items():
        with pytest.raises(TypeError, match=f"X is of type {name}, .* Pass an array"):
            pcr.PCA().fit(source)
    with pytest.raises(TypeError, match="Store it as CSR"):
        pcr.PCA().fit(in_anndata(X, tmp_path, "csc"))


def test_importing_loads_no_storage_library():
    libraries = {"h5py", "zarr", "xarray", "anndata", "dask", "polars", "pyarrow"}
    code = f"import sys, pcr_backend; assert not {libraries} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
