"""The mathematics of the default rule: Harris scaling, then a count above the noise."""

from dataclasses import replace
from itertools import chain

import numpy as np

from pcr_kernels import Array, host

from .._data.moments import Moments, degrees_of_freedom
from .._data.scaling import Scaling
from .._solvers.decomposition import Decomposition
from .._solvers.resolution import highest_rank
from .._solvers.strategy import routes_for
from .correlations import copies, has_full_rank, inverse_correlations, units_dominate
from .counting import MOST_VARIANCE, fewest_holding, value_at
from .floor import NoiseFit
from .laws import noiseless, sides
from .repeats import each_row_once
from .verdict import NO_NOISE, Verdict, amend, scaling_of


def shared_directions(eig: Decomposition) -> Verdict:
    """Count the directions that the columns share. See `rules.Auto`."""
    # Only the matrices are worked on where they are. Their spectra are read on the host.
    given, distinct = eig.on_host, each_row_once(eig)
    eig = distinct.on_host
    xp, scaling = eig.xp, eig.scaling
    reason = "shared directions that stand above each column's own noise"
    if scaling is None:
        floor, noise = NoiseFit(eig, evened=False), None
        reason = "eigenvalues above the noise, taken as equal in every column"
    else:
        floor, noise = _harris_scaled(distinct, scaling_of(distinct))
    level = xp.where(floor.level > 0, floor.level, 1.0)
    verdict = Verdict(
        count=floor.count,
        observed=floor.eig.values / level,
        threshold=xp.where(floor.eig.within_rank, floor.threshold / level, 0.0),
        measure="eigenvalue over the noise level",
        reason=reason,
    )
    constrained = _many_constraints(floor)
    exact = _is_exact(eig, floor, constrained)
    # Constraints leave the noise a little uneven, so only a break can be trusted.
    constrained = constrained & (floor.last_break > 0)
    verdict = replace(verdict, count=xp.where(constrained, floor.last_break, floor.count))
    absent = floor.absent & ~exact & ~constrained
    if xp.any(absent):
        why = "there is no noise floor, so 95% of the variance is kept"
        verdict = amend(eig, verdict, absent, fewest_holding(given, MOST_VARIANCE), why)
    verdict = amend(eig, verdict, exact, floor.eig.rank, NO_NOISE)
    if scaling is None or scaling.scale:
        return verdict
    own = noise * floor.level * scaling.variances
    loud = _outranks(eig, own, floor.count) & ~exact & ~absent
    if xp.any(absent):
        loud = loud | (absent & units_dominate(eig))
    return replace(verdict, warnings=(_units_warning(eig, own),)) if xp.any(loud) else verdict


def _harris_scaled(eig: Decomposition, scaling: Scaling) -> tuple[NoiseFit, Array]:
    """Return the noise fit of the Harris-scaled spectrum, and each column's uniqueness."""
    backend, xp, moments, local = eig.backend, host.xp, scaling.moments, eig.on_host
    noise = repeats = xp.ones_like(scaling.on_host.variances)
    # With few rows to a column, the others predict much of its noise by chance.
    direct = has_full_rank(local) & (local.dof > 2 * local.p) & moments.full
    if xp.any(direct):
        diagonal, sound = inverse_correlations(eig, scaling)[1:]
        direct = direct & sound
        noise = xp.where(direct[..., None], 1 / diagonal, 1.0)
    if xp.any(direct):
        factor = backend.put(scaling.on_host.standardising / xp.sqrt(noise))
        values = host.put(backend.eigvalsh(scaling.matrix(factor)))
        floor = NoiseFit(_with_values(eig, values, local.rank, local.p))
        direct = direct & ~_has_near_constraint(floor)
        if xp.all(direct):
            return floor, noise
        noise = xp.where(direct[..., None], noise, 1.0)
    floor = _scaled_fit(eig, scaling, noise, repeats)
    dependent = (local.p < local.n) & ~has_full_rank(floor.eig)
    if moments.full and xp.any(dependent):
        repeats = xp.where(dependent[..., None], host.put(copies(scaling)), 1.0)
        if xp.any(repeats > 1):
            floor = _scaled_fit(eig, scaling, noise, repeats)
    settled = direct | floor.clean | noiseless(floor.eig)
    if xp.all(settled):
        return floor, noise
    unpredicted = _uniquenesses(floor, moments, repeats)
    noise = xp.where(settled[..., None] | ~scaling.on_host.varies, noise, unpredicted)
    del floor  # and with it one square matrix
    return _scaled_fit(eig, scaling, noise, repeats), noise


def _scaled_fit(eig: Decomposition, scaling: Scaling, noise: Array, repeats: Array) -> NoiseFit:
    """Decompose the standardised columns again, each over the root of its ``noise``.

    This is Harris scaling, with ``noise`` as the uniqueness. Each of r copies of a column is also
    divided by sqrt(r), so that together they have one column's noise and make no component.
    """
    xp, weights, local = host.xp, 1 / np.sqrt(noise * repeats), scaling.on_host
    routes = routes_for(Scaling(scaling.moments, scale=True).reweighted(weights), eig.table)
    known = [eig] if scaling.scale and xp.all(weights == 1) else []
    # A few directions too small to resolve are as good as constraints, and not worth a pass.
    enough = xp.minimum(eig.on_host.rank, 9 * highest_rank(local) // 10 + 1)
    other = next(
        one
        for one in chain(known, routes)
        if one.complete or xp.all(one.on_host.resolved >= enough)
    )
    distinct = xp.round(xp.sum(xp.where(local.varies, 1 / repeats, 0.0), axis=-1))
    return NoiseFit(_with_values(other, other.on_host.values, other.on_host.resolved, distinct))


def _with_values(eig: Decomposition, values: Array, rank: Array, p: Array) -> Decomposition:
    """Return a decomposition on the host, with these eigenvalues and the vectors of ``eig``."""
    local = eig.on_host
    values = np.where((local.positions <= rank[..., None]) & (values > 0), values, 0.0)
    return replace(
        local,
        values=values,
        total=values.sum(axis=-1),
        rank=rank,
        p=p,
        basis=lambda k: host.put(eig.vectors(k)),
    )


def _has_near_constraint(floor: NoiseFit) -> Array:
    """Whether a near constraint, such as parts and their rounded total, spoilt the inverse.

    Its columns predict even each other's noise, so each would pass for a component. The sign is
    a last eigenvalue far under the floor or, where there is no floor, one that makes up much of
    the evened inverse's trace, which is p.
    """
    eig = floor.eig
    short, long = sides(eig)
    last = value_at(eig, eig.values, short - 1)
    lower_edge = floor.level * (1 - eig.xp.sqrt(short / long)) ** 2
    return eig.exceeds(eig.xp.where(floor.absent[..., None], 20 / short, lower_edge / 2.5), last)[
        ..., 0
    ]


def _uniquenesses(floor: NoiseFit, moments: Moments, repeats: Array) -> Array:
    """Each column's uniqueness, 1 - R² on the others, from the leading correlation eigenpairs.

    This is one over the diagonal of the inverse, with the later eigenvalues pooled. Unlike a plain
    residual, it does not vanish for a column that has a component to itself.
    """
    eig = floor.eig
    xp, m = eig.xp, eig.values.shape[-1]
    room = max(64, 2 * m * m // eig.n_features)  # no more memory than two square matrices
    count = xp.clip(xp.minimum(floor.count, eig.rank // 2), max=room)
    k = m if moments.full else max(int(xp.max(count)), 1)
    first = (eig.positions[:k] <= xp.astype(count, xp.float64)[..., None])[..., None, :]
    values, squares = eig.values[..., None, :k], eig.vectors(k) ** 2

    def total(among: Array, power: int) -> Array:
        return (xp.where(among, values**power, 0.0) @ squares)[..., 0, :] * repeats

    share, residual = 1 - total(first, 0), xp.clip(1 - total(first, 1), min=moments.error)
    if moments.full:  # sums over the rest lose no digits, and leave out a tall table's constraints
        rest = eig.within_rank[..., None, :] & ~first
        residual = total(rest, 1)
        share = xp.where((eig.p < eig.n)[..., None], total(rest, 0), share)
    pooled = xp.where(residual > 0, share * share / residual, 0.0)
    return xp.clip(1 / (total(first, -1) + pooled), max=1.0)


def _many_constraints(floor: NoiseFit) -> Array:
    """Whether more directions are empty than an odd constraint, such as a total, would explain."""
    xp, even = floor.eig.xp, floor.eig
    rows = even.n if even.scaling is None else xp.minimum(even.n, even.scaling.moments.rows)
    rank, highest = xp.astype(even.rank, xp.float64), xp.minimum(degrees_of_freedom(rows), even.p)
    return (highest - rank >= 2) & (rank <= 0.9 * highest)


def _is_exact(eig: Decomposition, floor: NoiseFit, constrained: Array) -> Array:
    """Whether the rank is so far short of the table's shape that no noise can be present."""
    xp, even = eig.xp, floor.eig
    # The fit counts copies as one column. But if the rank is under p / 2, it is low all the same.
    copied = (2 * xp.astype(even.rank, xp.float64) <= eig.p) & (eig.p < eig.n)
    floored = (floor.last_break > 0) | (floor.at_cliff & (floor.count > 0))
    floored = floored & (even.rank - floor.count > 2)  # two eigenvalues make no floor
    return noiseless(even) | ((constrained | copied) & ~floored)


def _outranks(eig: Decomposition, noise: Array, count: Array) -> Array:
    """Whether one column's noise, beyond what all have, rivals the last component kept."""
    xp = eig.xp
    excess = xp.max(noise, axis=-1) - xp.sum(noise, axis=-1) / eig.p
    return (count > 0) & (excess > value_at(eig, eig.values, count[..., None] - 1)[..., 0] / 2)


def _units_warning(eig: Decomposition, noise: Array) -> str:
    which = "a column" if eig.n.ndim else eig.output.column(int(eig.xp.argmax(noise)))
    return (
        f"The noise of {which} is loud enough, in its units, to outrank a shared direction, so "
        "the leading components may not be the shared ones. Use scale=True."
    )
