"""The fused kernel's answers. Here Triton interprets it; gpu_tests runs it on a card."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch

from tests import triton_interpreter

pytest.importorskip("triton", reason="Triton is published for Linux only")
pytestmark = pytest.mark.cpu_only

both_kernels = pytest.mark.parametrize("split", [True, False], ids=["split", "float64"])


@pytest.fixture(scope="module")
def fused():
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, initializer=triton_interpreter.start) as pool:
        yield lambda *arguments: pool.submit(triton_interpreter.fused, *arguments).result()


def check(fused, values, *, split, dtype="float32", strides=None, tolerance=None):
    """Compare with float64 arithmetic on the values as the dtype holds them."""
    values = torch.from_numpy(values).to(getattr(torch, dtype)).double().numpy()
    origin, offset, scatter = fused(values, dtype, strides or (values.shape[1], 1), split)
    shifted = values - origin
    centred = shifted - shifted.mean(axis=0)
    truth = centred.T @ centred
    norms = np.sqrt(np.diag(truth))
    tolerance = tolerance or (5e-6 if split else 1e-12)
    assert np.all(np.abs(scatter - truth) <= tolerance * np.outer(norms, norms))
    assert np.all(np.abs(offset - shifted.mean(axis=0)) <= tolerance * norms / len(values) ** 0.5)
    assert np.array_equal(scatter, scatter.T)


def normal(n, p):
    return np.random.default_rng(n * p).standard_normal((n, p))


@both_kernels
@pytest.mark.parametrize(("n", "p"), [(1, 1), (2, 3), (33, 64), (45, 65), (70, 259), (4099, 5)])
def test_ragged_tiles_and_slabs(fused, split, n, p):
    check(fused, normal(n, p) * np.arange(1, p + 1) + 1000, split=split)


@both_kernels
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision(fused, split, dtype):
    check(fused, normal(300, 70) + 20, split=split, dtype=dtype)


@both_kernels
@pytest.mark.parametrize("strides", [(1, 100), (50, 3)], ids=["column-major", "gaps"])
def test_strides(fused, split, strides):
    check(fused, normal(100, 7), split=split, strides=strides)


@both_kernels
@pytest.mark.parametrize("strides", [(2**26, 1), (1, 2**26)], ids=["rows", "columns"])
def test_offsets_past_32_bits(fused, split, strides):
    # Only the pages that hold these few values are ever touched.
    check(fused, normal(34, 34), split=split, dtype="float16", strides=strides)


@both_kernels
def test_runs_of_equal_terms(fused, split):
    """Equal terms all round the same way, in a tensor core and in a float32 sum."""
    n = 18_001  # More than one run for each slab.
    rng = np.random.default_rng(0)
    flags = rng.random((n, 16)) < np.geomspace(0.001, 0.5, 16)
    two_valued = flags * rng.uniform(0.1, 10, 16)
    relu = np.maximum(normal(n, 2), 0)
    check(fused, np.hstack([two_valued, np.sort(two_valued, axis=0), relu]), split=split)


@both_kernels
def test_units_and_constant_columns(fused, split):
    units = np.array([1e-42, 1e-30, 1e-6, 1, 1e6, 1e30, 5e37, 0])
    values = normal(200, 8) * units
    values[:, -1] = 14.1
    check(fused, values, split=split)


@pytest.mark.parametrize("surprise", ["huge", "tiny", "shifted"])
def test_rows_unlike_the_sample_are_redone_in_float64(fused, surprise):
    values = normal(2100, 3)  # The sample is every second row.
    if surprise == "huge":
        values[1001, 1] = 1e9
    elif surprise == "tiny":
        values[:, 1] = 0
        values[[1001, 1003], 1] = 1e-12, -1e-12
    else:
        values[1::2, 1] += 50
    check(fused, values, split=True, tolerance=1e-12)


@pytest.mark.parametrize("column", [5, 130])
def test_only_tiles_with_an_unsuited_column_are_redone(fused, column):
    values = normal(40, 131).astype(np.float32).astype(np.float64)
    values[:, column] *= 1e-42
    check(fused, values, split=True)
    split, exact = (fused(values, "float32", (131, 1), split)[2] for split in (True, False))
    sound = 135 - column
    assert split[column, sound] == pytest.approx(exact[column, sound], rel=1e-9, abs=0)
    assert split[sound, sound] != pytest.approx(exact[sound, sound], rel=1e-9, abs=0)


@both_kernels
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_spoils_only_its_column(fused, split, bad):
    values = normal(50, 4)
    values[7, 2] = bad
    scatter = fused(values, "float32", (4, 1), split)[2]
    assert np.isfinite(np.diag(scatter)).tolist() == [True, True, False, True]
