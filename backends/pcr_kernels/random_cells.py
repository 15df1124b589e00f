"""Random numbers that are drawn on the device, and are the same on every backend.

The array API has no generator, and each library's own gives other numbers for the same seed.
SplitMix64 (Steele, Lea and Flood, 2014) needs only 64-bit integer arithmetic: its i-th number is
a hash of i, so a whole array is drawn at once.
"""

from functools import cache
from math import ceil, prod

import numpy as np

from .blocks import Array
from .standard import Backend

# The method's constants, as signed integers. Products wrap around.
_STEP = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))
_LEVELS = 1 << 16


class RandomCells:
    """A sequence of random tables. Drawing them singly or several at a time gives the same."""

    def __init__(self, backend: Backend, seeds: np.random.Generator) -> None:
        self._backend, self._position = backend, int(seeds.integers(2**62))

    def words(self, size: int) -> Array:
        """Return the next ``size`` random 64-bit integers."""
        xp = self._backend.xp
        z = xp.arange(size, dtype=xp.int64, device=self._backend.device)
        z += self._position
        self._position += size
        z *= _STEP
        for bits, factor in _ROUNDS:
            z ^= _shifted_right(z, bits)
            z *= factor
        z ^= _shifted_right(z, 31)
        return z

    def normal(self, count: int, shape: tuple[int, ...]) -> Array:
        """Return ``count`` float64 tables of standard normal values, in 65,536 levels."""
        backend, size = self._backend, prod(shape)
        xp, words = backend.xp, self.words(count * ceil(size / 4))
        shifts = xp.arange(0, 64, 16, dtype=xp.int64, device=backend.device)[:, None]
        levels = xp.reshape(words, (count, 1, -1)) >> shifts
        levels &= _LEVELS - 1
        values = _quantiles(backend)[xp.reshape(levels, (-1,))]
        return xp.reshape(xp.reshape(values, (count, -1))[:, :size], (count, *shape))

    def permutations(self, count: int, each: int, length: int) -> Array:
        """Return shuffles of ``range(length)``, of shape (count, each, length)."""
        xp = self._backend.xp
        # Each key holds its own place in its low bits, so sorting the keys shuffles the places.
        low = (1 << length.bit_length()) - 1
        keys = xp.reshape(self.words(count * each * length), (count, each, length))
        keys &= ~low
        keys |= xp.arange(length, dtype=xp.int64, device=self._backend.device)
        return xp.sort(keys, axis=-1, stable=False) & low


def _shifted_right(z: Array, bits: int) -> Array:
    """Shift zeros in, where ``>>`` repeats the sign bit."""
    shifted = z >> bits
    shifted &= (1 << 64 - bits) - 1
    return shifted


@cache
def _quantiles(backend: Backend) -> Array:
    from scipy.special import ndtri

    values = ndtri((np.arange(_LEVELS) + 0.5) / _LEVELS)
    return backend.put((values / values.std()).astype(np.float32))
