"""The default rule: even out the columns' own noise, then count what stands above it."""

from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from pcr_kernels import Array, host

from ..columns import Columns
from ..decomposition import Decomposition
from ..moments import Moments
from ..solvers import routes_for
from ..solvers.judge import highest_rank
from .base import Rule, Verdict, columns_of, value_at
from .correlations import copies, has_full_rank, inverse_correlations, units_dominate
from .floor import Floor
from .noise import NO_NOISE, amend, noiseless, sides
from .repeats import each_row_once
from .thresholds import MOST_VARIANCE


@dataclass(frozen=True)
class Auto(Rule):
    """Count the directions that the columns share, whatever their units and their own noise.

    Each column is divided by the part of it that the others cannot predict (Guttman, 1953;
    Harris, 1962), which makes the noise white. An eigenvalue of the result is kept while it passes
    the Tracy-Widom test at the 0.1% level and is twice the noise level. Ties are dropped, and
    independent columns give 0.

    Data with no noise keep their whole rank. Where the spectrum declines smoothly and never
    reaches a floor, as with neural embeddings, 95% of the variance is kept.
    """

    name = "auto"
    reads_all = False  # it resolves what it reads on its own scale, where that is far cheaper

    def decide(self, found: Decomposition, /) -> Verdict:
        # Only the matrices are worked on where they are. Their spectra are read on the host.
        given, distinct = found.on_host, each_row_once(found)
        found = distinct.on_host
        xp, columns = found.xp, found.columns
        reason = "shared directions that stand above each column's own noise"
        if columns is None:
            floor, noise = Floor(found, evened=False), None
            reason = "eigenvalues above the noise, taken as equal in every column"
        else:
            floor, noise = _even_out(distinct, columns_of(distinct))
        level = xp.where(floor.level > 0, floor.level, 1.0)
        verdict = Verdict(
            count=floor.count,
            observed=floor.found.values / level,
            threshold=xp.where(floor.found.within_rank, floor.threshold / level, 0.0),
            measure="eigenvalue over the noise level",
            reason=reason,
        )
        constrained = _many_constraints(floor)
        exact = _is_exact(found, floor, constrained)
        # Constraints leave the noise a little uneven, so only a break can be trusted.
        constrained = constrained & (floor.last_break > 0)
        verdict = replace(verdict, count=xp.where(constrained, floor.last_break, floor.count))
        absent = floor.absent & ~exact & ~constrained
        if xp.any(absent):
            why = "there is no noise floor, so 95% of the variance is kept"
            verdict = amend(found, verdict, absent, MOST_VARIANCE.decide(given).count, why)
        verdict = amend(found, verdict, exact, floor.found.rank, NO_NOISE)
        if columns is None or columns.scale:
            return verdict
        own = noise * floor.level * columns.variances
        loud = _outranks(found, own, floor.count) & ~exact & ~absent
        if xp.any(absent):
            loud = loud | (absent & units_dominate(found))
        return replace(verdict, warnings=(_loud_warning(found, own),)) if xp.any(loud) else verdict


def _even_out(found: Decomposition, columns: Columns) -> tuple[Floor, Array]:
    """Return the reading of the evened spectrum, and each column's noise as a share of it."""
    backend, xp, moments, local = found.backend, host.xp, columns.moments, found.on_host
    noise = repeats = xp.ones_like(columns.on_host.variances)
    # With few rows to a column, the others predict much of its noise by chance.
    direct = has_full_rank(local) & (local.n - 1 > 2 * local.p) & moments.full
    if xp.any(direct):
        diagonal, sound = inverse_correlations(found, columns)[1:]
        direct = direct & sound
        noise = xp.where(direct[..., None], 1 / diagonal, 1.0)
    if xp.any(direct):
        factor = backend.put(columns.on_host.standardising / xp.sqrt(noise))
        values = host.put(backend.eigvalsh(columns.matrix(factor)))
        floor = Floor(_with_values(found, values, local.rank, local.p))
        direct = direct & ~_constrained(floor)
        if xp.all(direct):
            return floor, noise
        noise = xp.where(direct[..., None], noise, 1.0)
    floor = _read(found, columns, noise, repeats)
    dependent = (local.p < local.n) & ~has_full_rank(floor.found)
    if moments.full and xp.any(dependent):
        repeats = xp.where(dependent[..., None], host.put(copies(columns)), 1.0)
        if xp.any(repeats > 1):
            floor = _read(found, columns, noise, repeats)
    settled = direct | floor.clean | noiseless(floor.found)
    if xp.all(settled):
        return floor, noise
    unpredicted = _unpredicted(floor, moments, repeats)
    noise = xp.where(settled[..., None] | ~columns.on_host.varies, noise, unpredicted)
    del floor  # and with it one square matrix
    return _read(found, columns, noise, repeats), noise


def _read(found: Decomposition, columns: Columns, noise: Array, repeats: Array) -> Floor:
    """Decompose the standardised columns again, each over the root of its ``noise``.

    Copies of a column share its noise. Weighted to sum to one column, they share nothing.
    """
    xp, weights, local = host.xp, 1 / np.sqrt(noise * repeats), columns.on_host
    routes = routes_for(Columns(columns.moments, scale=True).reweighted(weights), found.table)
    known = [found] if columns.scale and xp.all(weights == 1) else []
    # A few directions too small to resolve are as good as constraints, and not worth a pass.
    enough = xp.minimum(found.on_host.rank, 9 * highest_rank(local) // 10 + 1)
    other = next(
        one
        for one in chain(known, routes)
        if one.complete or xp.all(one.on_host.resolved >= enough)
    )
    distinct = xp.round(xp.sum(xp.where(local.varies, 1 / repeats, 0.0), axis=-1))
    return Floor(_with_values(other, other.on_host.values, other.on_host.resolved, distinct))


def _with_values(found: Decomposition, values: Array, rank: Array, p: Array) -> Decomposition:
    """Return a decomposition on the host, with these eigenvalues and the vectors of ``found``."""
    local = found.on_host
    values = np.where((local.positions <= rank[..., None]) & (values > 0), values, 0.0)
    return replace(
        local,
        values=values,
        total=values.sum(axis=-1),
        rank=rank,
        p=p,
        basis=lambda k: host.put(found.vectors(k)),
    )


def _constrained(floor: Floor) -> Array:
    """Whether a near constraint, such as parts and their rounded total, spoilt the inverse.

    Its columns predict even each other's noise, so each would pass for a component. The sign is
    a last eigenvalue far under the floor or, where there is no floor, one that makes up much of
    the evened inverse's trace, which is p.
    """
    found = floor.found
    short, long = sides(found)
    last = value_at(found, found.values, short - 1)
    lower_edge = floor.level * (1 - found.xp.sqrt(short / long)) ** 2
    return found.exceeds(
        found.xp.where(floor.absent[..., None], 20 / short, lower_edge / 2.5), last
    )[..., 0]


def _unpredicted(floor: Floor, moments: Moments, repeats: Array) -> Array:
    """What the other columns leave unpredicted of each, given the leading correlation eigenpairs.

    This is one over the diagonal of the inverse, with the later eigenvalues pooled. Unlike a plain
    residual, it does not vanish for a column that has a component to itself.
    """
    found = floor.found
    xp, m = found.xp, found.values.shape[-1]
    room = max(64, 2 * m * m // found.n_features)  # no more memory than two square matrices
    count = xp.clip(xp.minimum(floor.count, found.rank // 2), max=room)
    k = m if moments.full else max(int(xp.max(count)), 1)
    first = (found.positions[:k] <= xp.astype(count, xp.float64)[..., None])[..., None, :]
    values, squares = found.values[..., None, :k], found.vectors(k) ** 2

    def total(among: Array, power: int) -> Array:
        return (xp.where(among, values**power, 0.0) @ squares)[..., 0, :] * repeats

    share, residual = 1 - total(first, 0), xp.clip(1 - total(first, 1), min=moments.error)
    if moments.full:  # sums over the rest lose no digits, and leave out a tall table's constraints
        rest = found.within_rank[..., None, :] & ~first
        residual = total(rest, 1)
        share = xp.where((found.p < found.n)[..., None], total(rest, 0), share)
    pooled = xp.where(residual > 0, share * share / residual, 0.0)
    return xp.clip(1 / (total(first, -1) + pooled), max=1.0)


def _many_constraints(floor: Floor) -> Array:
    """Whether more directions are empty than an odd constraint, such as a total, would explain."""
    xp, even = floor.found.xp, floor.found
    rows = even.n if even.columns is None else xp.minimum(even.n, even.columns.moments.rows)
    rank, highest = xp.astype(even.rank, xp.float64), xp.minimum(rows - 1, even.p)
    return (highest - rank >= 2) & (rank <= 0.9 * highest)


def _is_exact(found: Decomposition, floor: Floor, constrained: Array) -> Array:
    """Whether the rank is so far short of the table's shape that no noise can be present."""
    xp, even = found.xp, floor.found
    # Copies were merged to read the floor, but most columns being copies is itself a low rank.
    copied = (2 * xp.astype(even.rank, xp.float64) <= found.p) & (found.p < found.n)
    floored = (floor.last_break > 0) | (floor.at_cliff & (floor.count > 0))
    floored = floored & (even.rank - floor.count > 2)  # two eigenvalues make no floor
    return noiseless(even) | ((constrained | copied) & ~floored)


def _outranks(found: Decomposition, noise: Array, count: Array) -> Array:
    """Whether one column's noise, beyond what all have, rivals the last component kept."""
    xp = found.xp
    excess = xp.max(noise, axis=-1) - xp.sum(noise, axis=-1) / found.p
    return (count > 0) & (excess > value_at(found, found.values, count[..., None] - 1)[..., 0] / 2)


def _loud_warning(found: Decomposition, noise: Array) -> str:
    which = "a column" if found.n.ndim else found.home.column(int(found.xp.argmax(noise)))
    return (
        f"The noise of {which} is loud enough, in its units, to outrank a shared direction, so "
        "the leading components may not be the shared ones. Use scale=True."
    )
