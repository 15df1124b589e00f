"""Keep a column that is made from others, such as a copy or a total, from adding a component."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from pcr_kernels import host

from .._data.scaling import Scaling
from .._noise.correlations import correlation_matrix, precision
from .._noise.laws import noiseless
from .._noise.verdict import Verdict, amend
from .._solvers.decomposition import Decomposition
from .base import SpectralRule

# A report's rules share these eigensolves.
_subset_values: WeakKeyDictionary[Scaling, list[np.ndarray]] = WeakKeyDictionary()


class NoiseRule(SpectralRule):
    """A rule that counts the eigenvalues above the columns' noise.

    A derived column repeats the noise of its sources, and that direction would pass for a
    component. So where the columns are linearly dependent, the rule also judges independent
    subsets of them, and keeps the least count. The whole set is a candidate too: it is the right
    one under a constraint on all columns alike, such as rows that sum to 0.
    """

    def verdict_on(self, eig: Decomposition, /) -> Verdict:
        verdict, local, scaling = super().verdict_on(eig), eig.on_host, eig.scaling
        if scaling is None or not scaling.moments.full:
            return verdict
        tall = local.p < scaling.moments.on_host.rows
        dependent = (local.rank < local.p) & tall & ~noiseless(local)
        if not np.any(dependent):
            return verdict
        if scaling not in _subset_values:
            _subset_values[scaling] = _independent_spectra(local, scaling)
        least = given = host.put(verdict.count, "int64")
        for values in _subset_values[scaling]:
            # A plain eigensolve serves only where it resolves every eigenvalue.
            clear = values > precision(scaling) * values[..., :1]
            usable = dependent & np.all(clear | ~local.within_rank, axis=-1)
            values = np.where(usable[..., None] & local.within_rank, values, local.values)
            p = np.where(usable, local.rank, local.p)
            subset = replace(local, values=values, total=values.sum(axis=-1), p=p)
            least = np.minimum(least, self.decide(subset).count)
        place = local if isinstance(verdict.observed, np.ndarray) else eig
        why = "the count without the columns that are made from others"
        return amend(place, verdict, least < given, place.backend.put(least, "int64"), why)


def _independent_spectra(local: Decomposition, scaling: Scaling) -> list[np.ndarray]:
    """Return the eigenvalues of a few subsets of the columns, each as large as the rank.

    Which column of a dependent set is the derived one cannot be known. It is most often the last,
    the largest or the smallest, so each of those is left out in turn.
    """
    backend, own = scaling.backend, scaling.on_host
    ridge = max(precision(scaling), 1e-11) * local.n_features  # no eigenvalue is off by more
    correlations = host.put(correlation_matrix(scaling, ridge))
    by_size = np.argsort(own.deviation, kind="stable")
    subsets = {}
    for order in (np.sort(by_size), by_size, by_size[..., ::-1]):
        ordered = np.take_along_axis(correlations, order[..., None], -2)
        ordered = np.take_along_axis(ordered, order[..., None, :], -1)
        # A Cholesky pivot is the part of a column that is outside the span of the earlier ones.
        pivots = np.linalg.diagonal(np.linalg.cholesky(ordered))
        pivots = np.where(own.varies, np.take_along_axis(pivots, np.argsort(order), -1), -1)
        kept = np.argsort(np.argsort(-pivots)) < local.rank[..., None]
        subsets[kept.tobytes()] = kept
    matrices = (scaling.matrix(backend.put(own.factor * kept)) for kept in subsets.values())
    return [host.put(backend.eigvalsh(each))[..., : local.values.shape[-1]] for each in matrices]
