"""Describe each eigenvalue by statistics that no change of units, size or column order upsets.

The scorer is fitted to exactly these numbers: after any change here, run ``python -m training``.
The small constants only bring each statistic to about unit range.
"""

from pcr_kernels import Array, host, spans

from .._solvers.decomposition import Decomposition
from .counting import following, tail_sums, value_at
from .evening import View
from .laws import sides, tail_means
from .verdict import scaling_of

#: How many leading eigenvectors are described.
_VECTORS = 40
#: How many of an eigenvalue's features come from the correlations' eigenvalues, and how many more.
PLAIN, EVENED = 20, 22


def features(plain: View, even: View | None) -> Array:
    """Return an array (..., m, `PLAIN` + `EVENED`), with 0 for all that is unknown or absent."""
    eig, xp = plain.spectrum, host.xp
    joined = host.full((*eig.values.shape, PLAIN + EVENED), 0)
    for index, feature in enumerate(_plain(plain) + (_evened(plain, even) if even else [])):
        joined[..., index] = feature
    known = eig.within_rank[..., None] & ~xp.isnan(joined)
    return xp.where(known, xp.clip(joined, min=-6.0, max=6.0), 0.0)


def _plain(plain: View) -> list[Array]:
    """Describe the table's shape, and its eigenvalues alone."""
    eig, xp = plain.spectrum, host.xp
    places, (rank, _), dof, p = eig.positions, sides(eig), eig.dof[..., None], eig.p[..., None]
    place = [
        xp.log(xp.clip(dof, max=2e5)) / 3 - 2,
        xp.log(xp.clip(p, max=2000.0)) / 2 - 2,
        xp.log(xp.clip(p / dof, min=1e-4, max=100.0)) / 3,
        xp.sqrt(1 - rank / xp.maximum(xp.minimum(dof, p), rank)) * 2,  # the empty directions
        xp.log(xp.clip(places, max=400.0)) / 2,
        places / rank,
        1 / (rank - places + 1),
    ]
    return place + _of_values(eig)


def _evened(plain: View, even: View) -> list[Array]:
    """Describe the evened eigenvalues, the leading vectors, and what each cut leaves (Velicer)."""
    eig, xp, m = even.spectrum, host.xp, even.spectrum.values.shape[-1]
    # Half of a wide table's vectors are half the size of the table, and the rest say little.
    described = xp.minimum(xp.where(plain.is_invertible, m, eig.rank[..., None] // 2), _VECTORS)
    size = max(int(xp.max(described)), 1)
    k, p, dof = eig.positions[:size], eig.p[..., None], eig.dof[..., None]
    plain_fourth = _fourth_powers(plain, size)
    plain.release()
    fourth, (covered, diagonal, leverage) = _fourth_powers(even, size), _after_each_cut(even, size)
    whole = following(eig, tail_sums(eig, eig.values**2))[..., :size]
    total = eig.remaining[..., 1 : size + 1] ** 2
    partial = xp.clip((whole - diagonal) / (total - diagonal), min=1e-9, max=1.0)
    # White noise leaves its sampling error, and what taking out k directions puts in.
    white = 1 / (dof - k) + (k - covered) / ((p - k) ** 2 - p + 2 * k - covered)
    of_cuts = [
        2 * xp.log(covered * p / k**2),
        2 * leverage,
        xp.log(xp.clip(diagonal * p / total - 1, min=0.0) + 3e-3) / 2 + 1.5,
        xp.asinh((partial - white) * dof * p / 2) / 3,
        xp.log(partial * p) / 2,
    ]
    leading = [xp.ones_like(fourth), -xp.log(plain_fourth * p / 3), -xp.log(fourth * p / 3)]
    leading += [2 * fourth, *(xp.where(k < eig.rank[..., None] - 1, x, 0.0) for x in of_cuts)]
    return _of_values(eig) + [host.padded(xp.where(k <= described, x, 0.0), m) for x in leading]


def _fourth_powers(view: View, size: int) -> Array:
    """Sum each leading vector's fourth powers, to one over the number of columns that it spans."""
    squares = view.vectors(size) ** 2
    return host.put(view.source.xp.vecdot(squares, squares))


def _after_each_cut(even: View, size: int) -> tuple[Array, Array, Array]:
    """Return the sums of squared leverages and of squared residual variances, and the top leverage.

    They are taken over the columns, a block at a time, and have shape (..., size).
    """
    xp, values = host.xp, even.spectrum.values[..., :size, None]
    variances = scaling_of(even.source).on_host.variances[..., None, :]
    vectors, covered, diagonal, largest = host.put(even.vectors(size)), 0.0, 0.0, 0.0
    for cut in spans(variances.shape[-1], 1024):
        squares = vectors[..., cut] ** 2
        leverage = xp.cumulative_sum(squares, axis=-2)
        left = variances[..., cut] - xp.cumulative_sum(squares * values, axis=-2)
        covered += xp.vecdot(leverage, leverage)
        diagonal += xp.vecdot(left, left)
        largest = xp.maximum(largest, xp.max(leverage, axis=-1))
    return covered, diagonal, largest


def _of_values(eig: Decomposition) -> list[Array]:
    """Compare each eigenvalue with its neighbours and the rest, and the rest with white noise."""
    xp, values, places = host.xp, eig.values, eig.positions
    short, long = (xp.clip(side - places + 1, min=1.0) for side in sides(eig))
    mean = tail_means(eig)
    a, b = xp.sqrt(long - 0.5), xp.sqrt(short - 0.5)
    tracy_widom = (values / mean * long - (a + b) ** 2) / ((a + b) * (1 / a + 1 / b) ** (1 / 3))
    # White noise has a relative variance of short / long, and the square of that as its skew.
    unit = values / values[..., :1]
    second, third = (
        tail_sums(eig, unit**power) / short / (mean / values[..., :1]) ** power for power in (2, 3)
    )
    spread, skew = xp.clip(second - 1, min=0.0), third - 3 * second + 2
    excess = spread - (short + 1) / long
    # Where the rest would end if they were white noise in however many rows fit their spread.
    own_edge = following(eig, mean * (1 + xp.sqrt(spread)) ** 2)
    logs = xp.where(eig.within_rank, xp.log(values), 0.0)

    def later(index: Array) -> Array:
        last = xp.astype(eig.rank, xp.float64)[..., None] - 1
        return value_at(eig, logs, xp.minimum(index, last))

    gap = logs - later(places)
    spacing = (later(places) - later(places + 5)) / xp.clip(short - 2, min=1.0, max=5.0)
    return [
        xp.asinh(2 * xp.log(values / mean)) / 2,
        xp.asinh(tracy_widom) / 2,
        xp.log(gap + 0.01) / 2 + 1,
        xp.asinh(xp.log(values * xp.clip(eig.dof / eig.p, max=1.0)[..., None])),
        xp.asinh(excess * long / 2) / 3,
        xp.asinh(excess * 10) / 2,
        xp.where(short > 1, xp.asinh(4 * xp.log(values / own_edge)) / 2, 0.0),
        xp.log((gap + 0.003) / (spacing + 0.003)) / 2,
        xp.asinh(skew / (spread**2 + spread / short + 1e-4) - 1) / 2,
        xp.asinh(3 * (logs - later(2 * places + 1))) / 2,
        xp.asinh(2 * (logs - later(places - 1 + short // 2))) / 2,
        xp.log(xp.clip(xp.log(mean) - tail_sums(eig, logs) / short, min=0.0) + 1e-3) / 3 + 1,
        xp.log(spread + 1e-3) / 3 + 0.5,
    ]
