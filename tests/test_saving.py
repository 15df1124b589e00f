import io
import json
import pickle
import struct
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold, PredefinedSplit

import pcr_backend as pcr

from .support import assert_close, low, to_numpy
from .test_pcr import problem

SAVED = Path(__file__).parent / "saved"
PCA_ARRAYS = ["components_", "explained_variance_", "singular_values_", "noise_variance_", "mean_"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pcr"


@pytest.mark.parametrize("shape", [(80, 9), (9, 80), (3, 40, 6)])
@pytest.mark.parametrize("n_components", [2, 0.9, "kaiser", pcr.rules.Jolliffe(0.5)])
def test_pca_opens_whole_on_any_backend(lib, dtype, path, shape, n_components):
    x = (low(int(np.prod(shape[:-1])), shape[-1], 3).reshape(shape) + 30).astype(dtype)
    pca = pcr.PCA(n_components, scale=True, whiten=True).fit(lib(x))
    pcr.save(pca, path)
    for like in (lib(x), x):
        loaded = pcr.load(path, like=like) if like is not x else pcr.load(path)
        assert loaded.get_params() == pca.get_params()
        for name in PCA_ARRAYS:
            assert_close(getattr(loaded, name), getattr(pca, name), rtol=1e-14)
        assert_close(loaded.loadings(), pca.loadings())
        assert_close(loaded.spectrum_.eigenvalues, pca.spectrum_.eigenvalues)
        assert_close(loaded.transform(like), pca.transform(lib(x)), atol=1e-5)
        if n_components != 2:
            assert loaded.retention_.reason == pca.retention_.reason
            assert_close(loaded.retention_.threshold, pca.retention_.threshold)
    assert lib.holds(pcr.load(path, like=lib(x)).components_, dtype)


@pytest.mark.parametrize("p", [6, 90])
def test_pcr_opens_whole_on_any_backend(lib, path, p):
    x, y = problem(40, p, targets=2)
    model = pcr.PCR("randomization", cv=4, scale=True).fit(x, y)
    pcr.save(model, path)
    loaded = pcr.load(path, like=lib(x))
    assert (loaded.get_params(), loaded.cv_choices_) == (model.get_params(), model.cv_choices_)
    for name in ("coef_", "intercept_", "cv_rmse_", "cv_r2_se_", "train_r2_"):
        assert_close(getattr(loaded, name), getattr(model, name), rtol=1e-11, atol=1e-14)
    assert_close(loaded.predict(lib(x), 5), model.predict(x, 5), rtol=1e-11)


@pytest.mark.parametrize("make", [lambda: pcr.PCA(0.9), lambda: pcr.PCR(cv=4)])
@pytest.mark.parametrize("first", [1, 50])
def test_a_stream_resumes(lib, path, make, first):
    x, y = problem()
    pcr.save(make().partial_fit(x[:first], y[:first]), path)
    resumed = pcr.load(path, like=lib(x)).partial_fit(lib(x[first:]), y[first:])
    assert_close(resumed.components_, make().partial_fit(x, y).components_, atol=1e-10)


def test_names_output_and_imputer_are_kept(path):
    frame = pd.DataFrame(low(50, 4, 1), columns=["array", "b", "c", "é"])
    frame.iloc[3, 1] = np.nan
    pca = pcr.PCA(1, missing="impute").set_output(transform="pandas").fit(frame)
    pcr.save(pca, path)
    for loaded in (pcr.load(path), pickle.loads(pickle.dumps(pcr.load(path)))):
        pd.testing.assert_frame_equal(loaded.transform(frame), pca.transform(frame))
        assert list(loaded.feature_names_in_) == list(frame)
        assert loaded.set_n_components(3).components_.shape == (3, 4)


def test_code_among_the_parameters_is_left_out_with_a_warning(path):
    x, y = problem()
    for model, name in [(pcr.PCR(cv=KFold(3)), "cv=10"), (pcr.PCR(lambda s: 2), "n_components=2")]:
        with pytest.warns(UserWarning, match=f"would use {name}"):
            pcr.save(model.fit(x, y), path)
        assert_close(pcr.load(path).predict(x), model.predict(x), rtol=1e-13)


def test_format_1_opens():
    x, y = load_diabetes(return_X_y=True)
    pca, model = pcr.load(SAVED / "pca-v1.pcr"), pcr.load(SAVED / "pcr-v1.pcr")
    assert pca.n_components == pcr.rules.Jolliffe(0.7)
    assert pca.n_components_ == pca.retention_.n_components == 4
    assert_close(pca.transform(x), pcr.PCA(4, scale=True, whiten=True).fit_transform(x), atol=1e-10)
    assert model.cv_choices_ == {"min_cv": 7, "one_sigma": 4}
    assert_close(model.predict(x), pcr.PCR(7, scale=True).fit(x, y).predict(x), rtol=1e-10)
    assert model.partial_fit(x, y).n_samples_ == pca.partial_fit(x).n_samples_ == 884
    midway = pcr.load(SAVED / "pcr-midway-v1.pcr").partial_fit(x[200:], y[200:])
    # Its 200 rows were dealt to the folds in turn. The 242 new ones come in blocks of 4.
    later = np.minimum(np.arange(242) // 24, 9)
    folds = PredefinedSplit(np.r_[np.arange(200) % 10, later])
    assert_close(midway.cv_rmse_, pcr.PCR(cv=folds, scale=False).fit(x, y).cv_rmse_, rtol=1e-10)


def test_format_2_opens():
    x, y = load_diabetes(return_X_y=True)
    weights = np.linspace(0.1, 0.9, 442)
    pca = pcr.PCA(3).fit(x, sample_weight=weights)
    assert_close(pcr.load(SAVED / "pca-v2.pcr").transform(x), pca.transform(x), atol=1e-10)
    assert pcr.load(SAVED / "pca-v2.pcr").n_samples_ == pytest.approx(pca.n_samples_)
    midway = pcr.load(SAVED / "pcr-midway-v2.pcr").partial_fit(x[200:], y[200:])
    assert_close(midway.cv_rmse_, pcr.PCR(cv=2, scale=False).partial_fit(x, y).cv_rmse_, rtol=1e-10)


def test_format_3_opens_with_the_chances_of_its_counts():
    model = pcr.load(SAVED / "pca-v3.pcr")
    x = np.c_[low(300, 10, 2), np.random.default_rng(1).normal(0, 100, 300)]
    result = model.retention_
    assert (result.n_components, result.n_kept, model.n_components_) == (2, 3, 3)
    assert result.confidence == result.probabilities[2] > 0.9 > result.no_natural_count
    assert_close(model.transform(x), pcr.PCA(3).fit_transform(x), atol=1e-8)


def test_format_4_opens_with_its_limits_and_held_out_results():
    x, y = load_diabetes(return_X_y=True)
    model, fresh = pcr.load(SAVED / "pls-v4.pcr"), pcr.PLS("average").fit(x[:100], y[:100])
    assert_close(model.predict(x), fresh.predict(x), rtol=1e-9)
    assert_close(model.transform(x), fresh.transform(x), atol=1e-9)
    assert_close(model.cv_predictions_, fresh.cv_predictions_, rtol=1e-9)
    assert_close(model.summary().coef_se, fresh.summary().coef_se, rtol=1e-7)
    assert model.diagnose(x).limits_from == "sample"
    low_end, high_end = model.predict_interval(x[100:])
    assert np.mean((low_end < y[100:]) & (y[100:] < high_end)) > 0.9


def test_a_model_of_format_1_has_limits_and_intervals_by_normal_theory():
    x, y = load_diabetes(return_X_y=True)
    model = pcr.load(SAVED / "pcr-v1.pcr")
    found, (low_end, high_end) = model.diagnose(x), model.predict_interval(x)
    assert found.limits_from == "normal" and 0.02 < found.outside.mean() < 0.15
    assert np.mean((low_end < y) & (y < high_end)) == pytest.approx(0.95, abs=0.02)


def test_a_count_of_an_earlier_format_claims_no_confidence():
    assert pcr.load(SAVED / "pca-v1.pcr").retention_.confidence is None


def test_format_1_still_ignores_a_whiten_that_was_set_after_the_fit():
    x = load_diabetes().data
    scores = pcr.load(SAVED / "pca-late-whiten-v1.pcr").transform(x)
    assert_close(scores, pcr.PCA(2).fit_transform(x), atol=1e-10)


def test_a_stream_of_format_1_keeps_its_folds_through_another_save(path):
    x, y = load_diabetes(return_X_y=True)
    pcr.save(pcr.load(SAVED / "pcr-midway-v1.pcr"), path)
    dealt = pcr.PCR(cv=PredefinedSplit(np.arange(200) % 10), scale=False).fit(x[:200], y[:200])
    assert_close(pcr.load(path).cv_rmse_, dealt.cv_rmse_, rtol=1e-10)


def test_a_resumed_stream_has_the_folds_of_an_unbroken_one(path):
    x, y = problem(300)
    x, y = x.astype("float32"), y + 1.7e9
    pcr.save(pcr.PCR(cv=3).partial_fit(x[:77], y[:77]), path)
    assert pcr.load(path).predict(x).dtype == np.float64
    resumed = pcr.load(path).partial_fit(x[77:], y[77:])
    assert_close(resumed.cv_rmse_, pcr.PCR(cv=3).partial_fit(x, y).cv_rmse_, rtol=1e-10)


def test_damaged_and_foreign_files_are_refused(path):
    whole = (SAVED / "pca-v1.pcr").read_bytes()
    flipped = bytes(byte ^ (1 if at == len(whole) // 2 else 0) for at, byte in enumerate(whole))
    np.savez(path.with_suffix(".npz"), x=[1])
    foreign = [pickle.dumps(pcr.PCA()), path.with_suffix(".npz").read_bytes(), b"a,b\n1,2\n"]
    for content in [b"", whole[:100], whole[:-20], flipped, *foreign]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole pcr_backend model"):
            pcr.load(path)


def test_a_flipped_bit_or_a_cut_is_reported_or_changes_nothing(path):
    # The matrix is longer than one read of a zip member, so its header is parsed before its CRC.
    x = low(60, 24, 2)
    pcr.save(pcr.PCA(2).partial_fit(x), path)
    whole, scores = path.read_bytes(), pcr.load(path).transform(x)
    start = whole.rindex(b"\x93NUMPY")
    bits = [*range(8 * start, 8 * (start + 72))]  # all of that header, and a sample of the rest
    bits += np.random.default_rng(0).integers(8 * len(whole), size=300).tolist()
    bits += range(8 * whole.rindex(b"PK\x01\x02"), 8 * len(whole))
    number = int.from_bytes(whole, "little")
    flipped = [(number ^ (1 << bit)).to_bytes(len(whole), "little") for bit in bits]
    for content in flipped + [whole[:length] for length in range(0, len(whole), 37)]:
        path.write_bytes(content)
        try:
            loaded = pcr.load(path)
        except ValueError as error:
            assert "damaged" in str(error)
        else:
            assert np.array_equal(loaded.transform(x), scores)


def repacked(path, compression, **changes):
    with (
        zipfile.ZipFile(SAVED / "pca-v1.pcr") as old,
        zipfile.ZipFile(path, "w", compression) as new,
    ):
        for name in old.namelist():
            new.writestr(name, changes.get(name.removesuffix(".npy")) or old.read(name))


def declaring(length):
    header = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": (length,)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


@pytest.mark.parametrize("lie", ["shape", "packed", "packed header", "packed and understated"])
def test_a_small_file_cannot_ask_for_much_memory(path, lie):
    if lie == "shape":
        repacked(path, zipfile.ZIP_STORED, a0=declaring(10**12))
    else:
        name = "header" if "header" in lie else "a0"
        repacked(path, zipfile.ZIP_DEFLATED, **{name: declaring(10**6) + bytes(8 * 10**6)})
    if "understated" in lie:
        sizes = (struct.pack("<I", size) for size in (8 * 10**6 + 128, 136))
        path.write_bytes(path.read_bytes().replace(*sizes))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="damaged"):
            pcr.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_a_model_that_was_compressed_afterwards_opens(path):
    repacked(path, zipfile.ZIP_DEFLATED)
    assert_close(pcr.load(path).components_, pcr.load(SAVED / "pca-v1.pcr").components_)


def test_a_newer_file_is_refused(tmp_path):
    header = json.dumps({"format": "pcr_backend", "version": 99}).encode()
    np.savez(tmp_path / "new.npz", header=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        pcr.load(tmp_path / "new.npz")


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    x = low(30, 4, 2)
    pcr.save(pcr.PCA(1).fit(x), path)

    def fail(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="No space"):
        pcr.save(pcr.PCA(2).fit(x), path)
    assert list(path.parent.iterdir()) == [path]
    assert to_numpy(pcr.load(path).components_).shape == (1, 4)


def test_an_unsolved_stream_keeps_the_parameters_that_it_was_fed_with(path):
    pca = pcr.PCA(2).partial_fit(low(50, 4, 2)).set_params(scale=True)
    pcr.save(pca, path)
    assert pcr.load(path).scale
    assert_close(pcr.load(path).explained_variance_, pca.explained_variance_, rtol=1e-13)


@pytest.mark.parametrize("make", [pcr.PCA, pcr.PCR])
def test_small_weights_still_count_as_rows_after_a_save(path, make):
    x, y = problem(40, 4)
    pcr.save(make(2, scale=False).partial_fit(x, y, np.full(40, 1 / 40)), path)
    assert_close(pcr.load(path).spectrum_.eigenvalues, pcr.spectrum(x).eigenvalues, rtol=1e-10)
