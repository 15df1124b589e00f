"""How many of a table's own components it takes to carry what its columns share.

Shared directions are found in the columns' standard units, but a fit's components are not. There
one loud column, or a few loud rows, can take the first places.
"""

from pcr_kernels import Array, host

from .._solvers.decomposition import Decomposition
from .counting import MOST_VARIANCE, fewest_holding, following, tail_sums, value_at
from .evening import View

#: The share of a clear shared direction's variance, or of a decline's, that must be carried.
_CARRIED = 0.9


def carrying_shared(eig: Decomposition, view: View, count: Array) -> Array:
    """Count the leading components of ``eig`` that carry the first ``count`` of ``view``.

    Every mixture of those must be predicted with an R² of 0.9. For one that is mostly noise, 0.5
    will do, and less if its direction is uncertain itself. Where the resolved components fall
    short, the answer is one more than they.
    """
    xp, local, k = host.xp, eig.on_host, int(host.xp.max(count))
    if not k or eig.scaling is None or view.source is eig:
        return count
    shared = view.spectrum
    counted = (shared.positions <= count[..., None])[..., :k]
    noise = value_at(shared, host.padded(shared.values, k + 1), count[..., None])
    least = xp.clip(_certainty(shared, shared.values[..., :k] / noise) ** 2 / 2, min=0.05)
    needed = xp.clip(1 - noise / shared.values[..., :k], min=least, max=_CARRIED)
    loadings = _loadings(eig, view, xp.where(counted, shared.values[..., :k] / needed, 0.0))
    idle = xp.eye(k) * (2.0 * ~counted)[..., None]

    limit = xp.minimum(local.resolved + 1, local.rank)

    def correlations(size: int) -> Array:
        size = min(size, int(xp.max(local.resolved)))
        products = host.put(loadings @ eig.backend.put(eig.vectors(size)).mT)
        values = local.values[..., None, :size]
        return xp.where(values > 0, products / xp.sqrt(values), 0.0)

    def suffice(found: Array, sizes: Array) -> Array:
        kept = xp.where(local.positions[: found.shape[-1]] <= sizes[..., None, None], found, 0.0)
        return (host.eigvalsh(kept @ kept.mT + idle)[..., -1] >= 1) | (sizes >= limit)

    # Usually the count itself will do. If not, widen the search, and then halve it.
    low, high = count, count
    while not xp.all(enough := suffice(found := correlations(int(xp.max(high))), high)):
        low = xp.where(enough, low, high + 1)
        high = xp.where(enough, high, xp.minimum(4 * high, limit))
    while xp.any(low < high):
        middle = (low + high) // 2
        enough = suffice(found, middle)
        low, high = xp.where(enough, low, middle + 1), xp.where(enough, middle, high)
    return high


def _certainty(eig: Decomposition, over_edge: Array) -> Array:
    """From 0 for an eigenvalue at the noise's edge, to 1 for one whose vector is not in doubt.

    It is ``1 - (weakest / strength) ** 2``, for the weakest that would show at this shape.
    """
    xp, root = host.xp, host.xp.sqrt(eig.p / eig.dof)[..., None]
    beyond = 1 + xp.clip(over_edge - 1, min=0.0) * (1 + root) ** 2 / (2 * root)
    return 1 - (beyond + xp.sqrt(beyond**2 - 1)) ** -2


def _loadings(eig: Decomposition, view: View, values: Array) -> Array:
    """Each analysed column's covariance with the view's unit scores, given their eigenvalues."""
    assert eig.scaling is not None and view.source.scaling is not None
    xp, put = host.xp, eig.backend.put
    own, viewed = eig.scaling.on_host.variances, view.source.scaling.on_host.variances
    units = xp.sqrt(own / xp.where(viewed > 0, viewed, 1.0))
    return (
        view.vectors(values.shape[-1]) * put(xp.sqrt(values)[..., None]) * put(units[..., None, :])
    )


def carrying_decline(eig: Decomposition, plain: View) -> Array:
    """Count what is kept of a smooth decline. ``eig`` is on the host.

    That is 95% of the variance, and no fewer components than hold 90% of the standardised
    variance. There, so that a few massive rows cannot hold it all, an eigenvalue over ten times
    the next counts as its equal.
    """
    xp, spectrum = host.xp, plain.spectrum
    after = following(spectrum, spectrum.values)
    ratios = xp.where(spectrum.values < 10 * after, spectrum.values / after, 1.0)
    logs = tail_sums(spectrum, xp.log(ratios))
    left = tail_sums(spectrum, xp.where(spectrum.within_rank, xp.exp(logs - logs[..., :1]), 0.0))
    standard = xp.count_nonzero(eig.exceeds(left, (1 - _CARRIED) * left[..., :1]), axis=-1)
    return xp.maximum(fewest_holding(eig, MOST_VARIANCE), xp.minimum(standard, eig.rank))


def units_warning(eig: Decomposition, count: Array, carrying: Array) -> tuple[str, ...]:
    """Warn if unscaled columns need more components than they share directions."""
    if eig.scaling is None or eig.scaling.scale or not host.xp.any(carrying > count):
        return ()
    if eig.n.ndim:
        cause = "In some problems, it takes more components to carry the shared directions"
    else:
        loudest = eig.output.column(int(host.xp.argmax(eig.scaling.variances)))
        cause = (
            f"It takes {int(carrying)} components to carry the {int(count)} shared "
            f"direction{'s' * bool(count > 1)}, and {loudest} has the most variance"
        )
    return (
        f"{cause}: the noise of high-variance columns outranks what the others share. "
        "If that is only their units, use scale=True.",
    )
