"""Arrays on each backend, tables of known spectrum, and the float64 truth."""

import csv
import json
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from pcr_kernels import backend_for

from .answers.tables import SHIPPED, checksum
from .devices import DEVICE, HAS_FLOAT64, KIND

ROOT = Path(__file__).parents[1]
needs_float64 = pytest.mark.skipif(not HAS_FLOAT64, reason="the device has no float64")
needs_autocast = pytest.mark.skipif(KIND == "apple", reason="the simulated MPS has no autocast")
#: Real tables that are not ours to ship. Where the folder exists, they are further cases.
REFERENCE = ROOT.parent / "shared" / "reference"
UNSHIPPED = [
    *("bfi", "crime", "gasoline", "harman74"),
    *("holzinger_swineford", "longley", "mtcars", "varespec"),
]
ANSWERED = [*SHIPPED, *(UNSHIPPED if REFERENCE.is_dir() else [])]
#: The published eigenvalues of the correlations of seven crime rates in the 50 US states (SAS).
CRIME = [4.11495951, 1.23872183, 0.72581663, 0.31643205, 0.25797446, 0.22203947, 0.12405606]


class Library:
    """``name`` or ``name:device``, where a device may be a simulated one: see `devices`."""

    def __init__(self, spec):
        self.name, _, device = spec.partition(":")
        self.module = import_module(self.name)
        self.device = DEVICE if self.name == "torch" and device else None
        if self.name == "array_api_strict":  # its other devices refuse to become NumPy arrays
            self.device = self.module.Device(device or "device1")

    def __call__(self, values, dtype=None):
        """Return a copy of ``values`` in this library, in float32 if the device has no float64."""
        values = np.array(values, dtype=dtype, order="C")
        if values.dtype == np.float64 and not HAS_FLOAT64:
            if dtype is not None:
                pytest.skip("the device has no float64")
            values = values.astype("float32")
        if self.device is None:
            return self.module.asarray(values)
        return self.module.asarray(values, device=self.device)

    @property
    def backend(self):
        return backend_for(self([0.0], "float32"))

    def holds(self, x, dtype=None):
        """Whether ``x`` is in this library, on its device, and of this dtype."""
        return backend_for(x) is self.backend and dtype in (None, self.backend.dtype_name(x))


def to_numpy(x):
    if isinstance(x, int | float | list | tuple):
        return np.asarray(x)
    return backend_for(x).to_numpy(x)


def assert_close(actual, expected, rtol=0.0, atol=0.0):
    actual, expected = to_numpy(actual), to_numpy(expected)
    assert expected.ndim == 0 or actual.shape == expected.shape
    if not HAS_FLOAT64 and actual.dtype == np.float32 and 0 < max(rtol, atol) < 1e-6:
        # A tolerance meant for float64, on a table that `Library` had to narrow.
        rtol, atol = 0, 1e-4 * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=False)


def low(n, p, k, noise=0.3, seed=0):
    """k orthonormal directions with standard deviations from 4 down to 2, plus white noise."""
    rng = np.random.default_rng(seed)
    directions = np.linalg.qr(rng.standard_normal((p, k)))[0]
    signal = (rng.standard_normal((n, k)) * np.linspace(4, 2, k)) @ directions.T
    return signal + noise * rng.standard_normal((n, p))


def with_spectrum(eigenvalues, n, p=None, seed=0):
    """A centred table whose covariance has exactly these eigenvalues."""
    rng, k = np.random.default_rng(seed), len(eigenvalues)
    scores = rng.standard_normal((n, k))
    left = np.linalg.qr(scores - scores.mean(0))[0]
    right = np.linalg.qr(rng.standard_normal((p or k, k)))[0]
    return (left * np.sqrt(np.multiply(eigenvalues, n - 1))) @ right.T


def centred(x, scale=False):
    x = np.asarray(x, np.float64) - np.asarray(x[:1], np.float64)
    x = np.asfortranarray(x)  # NumPy sums pairwise only along the contiguous axis
    x = x - x.mean(0)
    return x / x.std(0, ddof=1) if scale else x


def truth(x, scale=False):
    """Eigenvalues and sign-fixed components from a float64 SVD of the centred values."""
    _, singular, vectors = np.linalg.svd(centred(x, scale), full_matrices=False)
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(1)[:, None], 1)
    return singular**2 / (len(x) - 1), vectors * np.sign(largest)


def like_crime():
    """Fifty simulated rows, in mixed units, whose correlations have the eigenvalues `CRIME`."""
    from scipy.stats import random_correlation

    matrix = random_correlation.rvs(np.multiply(CRIME, 7 / sum(CRIME)), random_state=0)
    white = with_spectrum(np.ones(7), 50)
    return (white @ np.linalg.cholesky(matrix).T + 3) * np.geomspace(4, 700, 7)


def present(*names):
    """The names, less those of unshipped tables that this checkout lacks."""
    return [name for name in names if name in ANSWERED or name not in UNSHIPPED]


def reference(name):
    """A table's features and target, and what other programs answer on it: see `answers`."""
    if name in SHIPPED:
        x, y = SHIPPED[name]()
        expected = json.loads((ROOT / "tests" / "answers" / f"{name}.json").read_text())
        same = checksum(x, y) == pytest.approx(expected["checksum"], rel=1e-12)
        assert same, f"{name} is no longer the table that its stored answers are about"
        return x, y, expected
    expected = json.loads((REFERENCE / "expected" / f"{name}.json").read_text())
    with (REFERENCE / expected["file"]).open() as file:
        rows = list(csv.DictReader(file))
    x = np.array([[float(row[feature]) for feature in expected["features"]] for row in rows])
    y = np.array([float(row[expected["target"]]) for row in rows]) if expected["target"] else None
    return x, y, expected
