"""The generator behind parallel analysis."""

import numpy as np
from scipy import stats

from pcr_kernels import RandomCells, host

from .support import to_numpy


def cells(backend):
    return RandomCells(backend, np.random.default_rng(5))


def test_it_is_splitmix64(lib):
    generator = cells(lib.backend)
    generator._position = 1  # the method's published first numbers, from the seed 0
    with lib.backend.guard():
        words = to_numpy(generator.words(3)).view(np.uint64).tolist()
    assert words == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]


def test_every_backend_and_batching_draws_the_same(lib):
    own, cpu = cells(lib.backend), cells(host)
    with lib.backend.guard():
        singly = [to_numpy(own.normal(1, (5, 7))) for _ in range(3)]
        assert np.array_equal(np.concat(singly), cpu.normal(3, (5, 7)))
        assert np.array_equal(to_numpy(own.permutations(2, 3, 50)), cpu.permutations(2, 3, 50))


def test_the_values_are_normal_and_independent():
    tables = cells(host).normal(2000, (8, 8)).reshape(2000, 64)
    assert stats.kstest(tables.ravel(), "norm").pvalue > 0.01
    assert np.abs(np.corrcoef(tables.T) - np.eye(64)).max() < 4.5 / 2000**0.5


def test_every_shuffle_is_as_likely():
    shuffles, counts = np.unique(
        cells(host).permutations(1, 24_000, 4)[0], axis=0, return_counts=True
    )
    assert np.array_equal(np.sort(shuffles), np.tile(np.arange(4), (24, 1)))
    assert stats.chisquare(counts).pvalue > 0.01
