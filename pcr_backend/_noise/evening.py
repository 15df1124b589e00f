"""The two spectra that the default rule reads: of the correlations, and with the noise evened."""

from dataclasses import replace
from itertools import chain

from pcr_kernels import Array, host

from .._data.moments import Moments
from .._data.scaling import Scaling
from .._data.table import Table
from .._solvers.decomposition import Decomposition
from .._solvers.resolution import highest_rank, roughly_resolved
from .._solvers.strategy import routes_for
from .counting import value_at
from .verdict import scaling_of


class View:
    """One scaling of a table's columns, and the eigenvalues that signal or noise fills.

    Attributes
    ----------
    source : Decomposition
        As the solver gave it, on its device.
    spectrum : Decomposition
        On the host. Its ``rank`` leaves out near constraints, such as a rounded total, and its
        ``n`` is `independent_rows`.
    """

    def __init__(self, source: Decomposition, rank: Array | None = None) -> None:
        local, xp = source.on_host, host.xp
        rank = _filled_directions(local) if rank is None else rank
        rank = xp.minimum(rank, xp.count_nonzero(local.values, axis=-1))
        values = xp.where(local.positions <= rank[..., None], local.values, 0.0)
        n = local.n if local.scaling is None else independent_rows(local.scaling.moments)
        self.source = source
        self.spectrum = replace(
            local,
            values=values,
            total=xp.sum(values, axis=-1),
            rank=rank,
            n=xp.maximum(n, rank + 1),
        )
        self._vectors: Array = None

    def vectors(self, k: int) -> Array:
        """Return the k leading eigenvectors in float64, on the device. They are found once."""
        if self._vectors is None or self._vectors.shape[-2] < k:
            self._vectors = self.source.backend.put(self.source.vectors(k))
        return self._vectors[..., :k, :]

    def release(self) -> None:
        self._vectors = None

    @property
    def is_invertible(self) -> Array:
        """Whether the rank is near enough to the number of columns: shape (..., 1)."""
        return (4 * self.spectrum.rank >= 3 * self.spectrum.p)[..., None]


def independent_rows(moments: Moments) -> Array:
    """The most independent rows that the moments may hold.

    Whole-number weights stand for repeats, up to ten a row. With any others each row counts once.
    The scorer sees from the spread of the noise that uneven rows are worth fewer.
    """
    if moments.weight is None:
        return moments.count
    xp, squares = host.xp, moments.count * moments.weight
    whole = xp.abs(moments.count - xp.round(moments.count)) + xp.abs(squares - xp.round(squares))
    return xp.where(whole < 1e-6, xp.minimum(moments.n, 10 * moments.rows), moments.rows)


def standardised(eig: Decomposition) -> View:
    """Return the spectrum of the correlation matrix, or bare eigenvalues with a mean of 1."""
    if eig.scaling is None:
        local = eig.on_host
        return View(replace(local, values=local.shares(local.values) * local.p[..., None]))
    scaling = scaling_of(eig)
    return correlations(scaling.moments, eig.table, [eig] if scaling.scale else [])


def correlations(moments: Moments, table: Table | None, known: list[Decomposition]) -> View:
    """Return the spectrum of the correlation matrix: one that is ``known``, if it will do."""
    scaling = Scaling(moments, scale=True)
    return View(_resolving(table, scaling, highest_rank(scaling.on_host), known))


def evened(plain: View) -> View:
    """Divide each standardised column by the root of its uniqueness (Harris, 1962)."""
    eig, rank = plain.source, plain.spectrum.rank
    scaling = scaling_of(eig).reweighted(_uniquenesses(plain) ** -0.5)
    return View(_resolving(eig.table, scaling, rank, []), rank)


def _resolving(
    table: Table | None, scaling: Scaling, rank: Array, known: list[Decomposition]
) -> Decomposition:
    # A few directions too small to resolve are as good as constraints, and not worth a pass.
    enough = host.xp.minimum(9 * rank // 10 + 1, rank)
    routes = chain(known, routes_for(scaling, table))
    return next(
        one for one in routes if one.complete or host.xp.all(roughly_resolved(one) >= enough)
    )


def _filled_directions(eig: Decomposition) -> Array:
    """Count the eigenvalues over a thousandth of the lower quartile, which all routes resolve."""
    xp = host.xp
    possible = xp.minimum(eig.dof, eig.p) if eig.scaling is None else highest_rank(eig.scaling)
    quartile = value_at(eig, eig.values, (3 * possible[..., None] - 1) // 4)
    return xp.count_nonzero(eig.values > quartile / 1000, axis=-1)


def _uniquenesses(plain: View) -> Array:
    """Return the share of each column's variance that the others cannot predict: (..., p)."""
    eig, xp = plain.spectrum, host.xp
    median = value_at(eig, eig.values, eig.rank[..., None] // 2)
    invertible = plain.is_invertible
    own = _from_inverse(plain, median) if xp.any(invertible) else 1.0
    if not xp.all(invertible):
        own = xp.where(invertible, own, _from_leverage(plain, median))
    return xp.where(scaling_of(plain.source).on_host.varies & (own > 0), own, 1.0)


def _from_inverse(plain: View, median: Array) -> Array:
    """One over the diagonal of the inverse: the harmonic mean of a column's eigenvalues.

    Eigenvalues far under the median fade out of the mean. They are copies and totals, whose
    columns predict even each other's noise, and would each pass for a component.
    """
    xp, values = host.xp, plain.spectrum.values
    inverse = values / (values + median / 10) ** 2
    share, precision = _by_column(plain, xp.stack([inverse * values, inverse], axis=-2))
    return share / precision


def _from_leverage(plain: View, median: Array) -> Array:
    """What a ridge regression on the other columns leaves, which needs no inverse.

    The ridge is the median eigenvalue, as in the Dyson equaliser (Landa and Kluger, 2025). Only
    the leading eigenvectors are found, since all of a wide table's would be as large as the table.
    """
    eig, xp = plain.spectrum, host.xp
    first = xp.astype(xp.minimum(eig.rank // 2, 64), xp.float64)[..., None]
    left = value_at(eig, eig.remaining, first) / xp.clip(eig.rank[..., None] - first, min=1.0)
    leading = xp.where(eig.positions <= first, eig.values, 0.0)[..., : max(int(xp.max(first)), 1)]
    held, shrunk = _by_column(plain, xp.stack([leading, leading / (leading + median)], axis=-2))
    # The rest comes from a subtraction, which float32 vectors leave with few digits.
    leverage = shrunk + xp.clip(1 - held, min=1e-4) / (xp.maximum(left, 1e-4) + median)
    return xp.clip(median * leverage / xp.clip(1 - leverage, min=1e-4), max=1.0)


def _by_column(plain: View, weights: Array) -> tuple[Array, Array]:
    """Sum two functions of the eigenvalues, (..., 2, k), by each column's part in their vectors."""
    backend = plain.source.backend
    sums = host.put(backend.put(weights) @ plain.vectors(weights.shape[-1]) ** 2)
    return sums[..., 0, :], sums[..., 1, :]
