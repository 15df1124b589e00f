"""Batched steps for counting along a spectrum, with no loop over problems."""

from pcr_kernels import Array, backend_for

from .._solvers.decomposition import Decomposition

#: The share of the variance that is kept where no count of components describes the data.
MOST_VARIANCE = 0.95


def leading_run(eig: Decomposition, passes: Array) -> Array:
    """Count the components, within the rank, before the first that fails.

    Parameters
    ----------
    eig : Decomposition
    passes : boolean array of shape (..., m)
        Whether each eigenvalue passes the rule's test.

    Returns
    -------
    integer array of shape (...)

    Examples
    --------
    >>> class OverOne(pcr.rules.Rule):
    ...     name = "over_one"
    ...
    ...     def decide(self, eig, /):
    ...         count = pcr.rules.leading_run(eig, eig.values > 1)
    ...         return pcr.rules.Verdict(
    ...             count=count, observed=eig.values, threshold=None, reason="those over 1"
    ...         )
    >>> OverOne()(pcr.Spectrum.from_eigenvalues([3.0, 2.0, 0.5], n_samples=50)).n_components
    2
    """
    xp = eig.xp
    misses = xp.cumulative_sum(xp.astype(~passes, xp.int32), axis=-1)
    return xp.minimum(xp.count_nonzero(misses == 0, axis=-1), eig.rank)


def first_peak(eig: Decomposition, heights: Array) -> Array:
    """Return the index of the largest of some heights, none negative. Ties go to the first."""
    xp = eig.xp
    lower = eig.exceeds(xp.max(heights, axis=-1, keepdims=True), heights)
    return xp.astype(xp.argmin(xp.astype(lower, xp.int8), axis=-1), eig.rank.dtype)


def searched(eig: Decomposition, curve: Array, most: Array) -> tuple[Array, Array]:
    """Cut a curve that starts at k = 0 after ``most`` (..., 1), and say where it has a value.

    Where it has none, as past one problem's own limit in a stack, it is set to 0.
    """
    xp = eig.xp
    curve = curve[..., : max(int(backend_for(most).xp.max(most)), 0) + 1]
    valid = (eig.backend.arange(0, curve.shape[-1]) <= eig.backend.put(most)) & xp.isfinite(curve)
    return xp.where(valid, curve, 0.0), valid


def following(eig: Decomposition, values: Array) -> Array:
    """Return the value after each one, and 0 after the last."""
    return eig.xp.concat([values[..., 1:], eig.xp.zeros_like(values[..., :1])], axis=-1)


def tail_sums(eig: Decomposition, values: Array) -> Array:
    """Return the sum of each value and those after it."""
    xp = eig.xp
    return xp.flip(xp.cumulative_sum(xp.flip(values, axis=-1), axis=-1), axis=-1)


def value_at(eig: Decomposition, values: Array, index: Array) -> Array:
    """Return ``values[..., index]`` for each problem, with the index held within bounds."""
    xp = eig.xp
    index = xp.clip(xp.astype(index, xp.int64), 0, values.shape[-1] - 1)
    return xp.take_along_axis(values, index, axis=-1)


def fewest_holding(eig: Decomposition, fraction: float) -> Array:
    """Count the fewest components whose share of the variance reaches ``fraction``."""
    # Compare what is left, which keeps its digits as the fraction nears 1.
    short = eig.exceeds(eig.remaining[..., 1:], (1 - fraction) * eig.total[..., None])
    return eig.xp.minimum(eig.xp.count_nonzero(short, axis=-1) + 1, eig.rank)
