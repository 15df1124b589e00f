"""The default rule: the chance of each count of shared directions, and the likeliest."""

from dataclasses import dataclass, fields

from pcr_kernels import Array, host

from .._data.moments import Moments
from .._data.table import Table
from .._solvers import density
from .._solvers.decomposition import Decomposition
from .carrying import carrying_decline, carrying_shared, units_warning
from .counting import value_at
from .evening import View, correlations, evened, standardised
from .features import features
from .laws import tail_means
from .repeats import each_row_once
from .scorer import chances
from .verdict import NO_NOISE, Verdict, amend

# From this rank on, evening the noise costs a good part of a fit. It is left out where the
# correlations' eigenvalues alone leave this little doubt.
_COSTLY_RANK, _NO_DOUBT = 100, 0.995
LARGEST_EVENED = 1000  # past this rank, the scorer was fitted to those eigenvalues alone
_RUNS = (16, 256)  # how many components each attempt at an estimate is sized for


@dataclass(frozen=True, eq=False)
class _Reading:
    """What the scorer makes of one view, on the host. All have one last axis, to broadcast."""

    natural: Array  # (..., m + 1): the chance that each count is the natural one
    decline: Array  # (..., 1): the chance that there is none
    count: Array  # (..., 1): the likeliest natural count
    declines: Array  # (..., 1): whether a decline is likelier still
    observed: Array  # (..., m)

    @classmethod
    def of(cls, plain: View, even: View | None = None) -> "_Reading":
        xp, eig = host.xp, (even or plain).spectrum
        natural, decline = chances(features(plain, even), eig.within_rank)
        floorless = xp.where(_still_falling(eig), natural, 0.0)
        natural, decline = natural - floorless, decline + xp.sum(floorless, axis=-1, keepdims=True)
        count = xp.argmax(natural, axis=-1, keepdims=True)
        declines = decline > xp.max(natural, axis=-1, keepdims=True)
        level = value_at(eig, tail_means(eig), xp.where(declines, 0, count))
        level = xp.where(count < eig.rank[..., None], level, tail_means(eig)[..., :1])
        return cls(natural, decline, count, declines, eig.values / xp.where(level > 0, level, 1.0))

    def unless(self, where: Array, other: "_Reading") -> "_Reading":
        pairs = ((getattr(other, each.name), getattr(self, each.name)) for each in fields(self))
        return _Reading(*(host.xp.where(where, *pair) for pair in pairs))


def _still_falling(eig: Decomposition) -> Array:
    """Mark the counts (..., m + 1) of a large table that no noise floor follows.

    The top of a large floor is level. The scorer was fitted to no large decline that
    ends in a floor much later, and would put a count at a chance gap in it.
    """
    xp, rank = host.xp, eig.rank[..., None]
    if not xp.any(rank > LARGEST_EVENED):
        return False
    counts = xp.arange(eig.values.shape[-1] + 1) + 0 * rank
    falls = value_at(eig, eig.values, counts) > 1.6 * value_at(eig, eig.values, 2 * counts)
    return falls & (counts >= 20) & (12 * counts < rank) & (rank > LARGEST_EVENED)


@dataclass(frozen=True, eq=False)
class Preview:
    """The correlations of a large table, read before its own components are found."""

    plain: View
    reading: _Reading

    @property
    def count(self) -> int:
        """The natural count, or 0 if there is none. A fit then keeps most of the components."""
        return 0 if self.reading.declines[0] else int(self.reading.count[0])


def estimated(table: Table) -> Preview | None:
    """Read an estimate of the spectrum. None if it has no count, or one past what converged."""
    for k in _RUNS:
        plain = View(density.correlations(table, k))
        preview = Preview(plain, _Reading.of(plain))
        if preview.count <= plain.source.on_host.resolved:
            return preview if preview.count else None
    return None


def previewed(moments: Moments, table: Table | None) -> Preview | None:
    """Read the exact spectrum. None if its rank is so low that the rule would read more."""
    plain = correlations(moments, table, [])
    enough = max(LARGEST_EVENED, 0.9 * moments.shape[-1])
    return Preview(plain, _Reading.of(plain)) if plain.spectrum.rank > enough else None


def shared_directions(eig: Decomposition, preview: Preview | None = None) -> Verdict:
    """Count the directions that the columns share. See `rules.Auto`.

    With a ``preview`` that has a count, ``eig`` needs only its leading components.
    """
    xp, local, m = host.xp, eig.on_host, eig.values.shape[-1]
    if preview is None:
        plain = standardised(judged := each_row_once(eig))
        reading, carrying = _read(judged, plain)
    else:
        plain, reading = preview.plain, preview.reading
        carrying = carrying_shared(eig, plain, xp.asarray(preview.count))
    most = carrying_decline(local, plain)
    declines, count = reading.declines[..., 0], reading.count[..., 0]
    # "No natural count" is an answer too, and its chance goes to the count that it would give.
    at_most = host.arange(0, m + 1) == most[..., None]
    noise = "each column's own noise" if eig.scaling else "noise taken as equal in every column"
    verdict = Verdict(
        count=count,
        observed=host.padded(reading.observed, m),
        threshold=None,
        measure="eigenvalue over the noise level",
        reason=f"shared directions that stand above {noise}",
        warnings=units_warning(local, count, carrying),
        carrying=xp.where(declines | (count == 0), xp.maximum(most, 1), carrying),
        probabilities=host.padded(reading.natural, m + 1) + xp.where(at_most, reading.decline, 0.0),
        no_natural_count=reading.decline[..., 0],
    )
    exact = (count == plain.source.on_host.rank) & (count > 0) & ~declines
    verdict = amend(local, verdict, exact, count, NO_NOISE)
    why = "there is no noise floor, and so no natural count: 95% of the variance or more is kept"
    return amend(local, verdict, declines, most, why)


def _read(eig: Decomposition, plain: View) -> tuple[_Reading, Array]:
    """Return the reading, and how many of the analysed components carry its natural count."""
    xp = host.xp

    def carrying(view: View, reading: _Reading) -> Array:
        return carrying_shared(eig, view, xp.where(reading.declines, 0, reading.count)[..., 0])

    unevened = (plain.spectrum.rank > LARGEST_EVENED) | (eig.scaling is None)
    settled = (plain.spectrum.rank >= _COSTLY_RANK) | unevened
    if xp.any(settled):
        first = _Reading.of(plain)
        likeliest = xp.maximum(xp.max(first.natural, axis=-1), first.decline[..., 0])
        settled = settled & ((likeliest >= _NO_DOUBT) | unevened)
        if xp.all(settled):
            return first, carrying(plain, first)
    even = evened(plain)
    second = _Reading.of(plain, even)
    kept = carrying(even, second)
    if not xp.any(settled):
        return second, kept
    return second.unless(settled[..., None], first), xp.where(settled, carrying(plain, first), kept)
