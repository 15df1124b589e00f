"""Turn simulated tables into the scorer's inputs, by the library's own code."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

import pcr_backend as pcr
from pcr_backend._noise.evening import evened, standardised
from pcr_backend._noise.features import features

from . import tables

_WHOLE, _THINNED = 130, 70  # of a large spectrum's eigenvalues: the first, and some of the others


@dataclass(frozen=True)
class Example:
    features: np.ndarray  # (rank, f)
    count: int
    steps: np.ndarray | int = 1  # how many eigenvalues each one stands for


def describe(x: np.ndarray, n: float) -> np.ndarray:
    """Return the features of a table that is said to have n rows."""
    plain = standardised(pcr.spectrum(x, scale=True)._decomposition)
    even = evened(plain)
    rank = int(even.spectrum.rank)
    for view in (plain, even):
        view.spectrum = replace(view.spectrum, n=np.asarray(max(n, rank + 1.0)))
    return features(plain, even)[:rank]


def thinned(case: tables.Eigenvalues) -> Example:
    """Return a large spectrum with most of its tail left out, which would cost most of the fit."""
    found = pcr.Spectrum.from_eigenvalues(case.values, case.n, n_features=case.p)
    plain = standardised(found._decomposition)
    tail = np.geomspace(_WHOLE, int(plain.spectrum.rank), _THINNED)
    places = np.unique(np.r_[1:_WHOLE, tail.round()]).astype(int)
    described = features(plain, None)[places - 1].astype(np.float16)
    count = int(np.sum(places <= case.count)) if case.count > 0 else case.count
    return Example(described, count, np.diff(places, prepend=0))


def simulate(seed: int, family: str, total: int) -> list[Example]:
    """Draw one family's share of ``total`` examples, from a random stream of its own."""
    rng = np.random.default_rng([seed, list(tables.FAMILIES).index(family)])
    examples: list[Example] = []
    with threadpool_limits(1), np.errstate(all="ignore"):
        while len(examples) < tables.FAMILIES[family][1] * total:
            case = tables.draw(rng, family)
            if isinstance(case, tables.Eigenvalues):
                examples.append(thinned(case))
                continue
            described = describe(case.x, case.n)
            if len(described) >= max(case.count, 1):
                examples.append(Example(described.astype(np.float16), case.count))
    return examples
