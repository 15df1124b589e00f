"""A rule's decision, and the usual ways to reach one or to decline."""

from dataclasses import dataclass, replace

from pcr_kernels import Array, host

from .._data.scaling import Scaling
from .._data.table import Table
from .._solvers.decomposition import Decomposition
from .counting import MOST_VARIANCE, fewest_holding, leading_run
from .laws import noiseless

NO_NOISE = "the exact rank, since the data have no noise"
NO_SAMPLE = (
    "it needs the rows. A stream keeps a sample of them only if this rule is asked for from its "
    "first batch on, by a PCA or by name, with no weights; and a saved model keeps none"
)


class NotApplicableError(ValueError):
    """A rule cannot judge this input. The message says why."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Verdict:
    """A rule's decision, as it computes it: float64 arrays, on the device or on the host.

    Attributes
    ----------
    count : integer array of shape (...)
    observed : array of shape (..., m)
        The curve that the rule read.
    threshold : array that broadcasts to ``observed``, or None
    reason : str
    measure : str
        What ``observed`` is. An "eigenvalue" is converted to the input's units for the user.
    start : {0, 1}
        The number of components that the first of ``observed`` stands for.
    warnings : tuple of str
    carrying : integer array of shape (...), optional
        How many of the leading components it takes to carry those counted, if that may be more.
    probabilities : array of shape (..., m + 1), optional
        The chance of each count.
    no_natural_count : array of shape (...), optional
        The chance that no count describes the data.

    Examples
    --------
    >>> class First(pcr.rules.Rule):
    ...     name = "first"
    ...
    ...     def decide(self, eig, /):
    ...         count = eig.xp.ones_like(eig.rank)
    ...         return pcr.rules.Verdict(
    ...             count=count, observed=eig.values, threshold=None, reason="always one"
    ...         )
    >>> First()(np.eye(3)).reason
    'always one'
    """

    count: Array
    observed: Array
    threshold: Array | None
    reason: str
    measure: str = "eigenvalue"
    start: int = 1
    warnings: tuple[str, ...] = ()
    carrying: Array | None = None
    probabilities: Array | None = None
    no_natural_count: Array | None = None


def kept_by_a_fit(eig: Decomposition, verdict: Verdict) -> Array:
    """Return, on the host, how many components a fit keeps. For none, 95% of the variance."""
    counts = host.put(verdict.count if verdict.carrying is None else verdict.carrying, "int64")
    if counts.all():
        return counts
    most = host.xp.maximum(fewest_holding(eig.on_host, MOST_VARIANCE), 1)
    return host.xp.where(counts == 0, most, counts)


def above(eig: Decomposition, level: Array, what: str) -> Verdict:
    """Keep the leading eigenvalues that exceed ``level``."""
    count = leading_run(eig, eig.exceeds(eig.values, level))
    reason = f"those above {what}"
    return Verdict(count=count, observed=eig.values, threshold=level, reason=reason)


def unless_noiseless(eig: Decomposition, verdict: Verdict) -> Verdict:
    """Keep every component where there is no noise for the verdict to have measured."""
    return amend(eig, verdict, noiseless(eig.on_host), eig.rank, NO_NOISE)


def amend(eig: Decomposition, verdict: Verdict, where: Array, count: Array, why: str) -> Verdict:
    """Give another count, for another reason, in the problems that ``where`` marks."""
    where = host.put(where, "bool")
    if not where.any():
        return verdict
    if not where.all():
        why = f"{verdict.reason}; in {where.sum()} of the problems, {why}"
    count = eig.xp.where(eig.backend.put(where, "bool"), count, verdict.count)
    return replace(verdict, count=count, reason=why)


def scaling_of(eig: Decomposition) -> Scaling:
    """Return the columns, for a rule that needs eigenvectors or decomposes the table again."""
    if eig.scaling is None:
        raise NotApplicableError("it needs the eigenvectors, not the eigenvalues alone")
    if eig.table is None and not eig.scaling.moments.full:
        raise NotApplicableError("it needs a wide table's rows, and this fit let go of them")
    return eig.scaling


def rows_of(eig: Decomposition) -> tuple[Table, Scaling]:
    """Return the table itself, for a rule that `needs_rows`."""
    if eig.table is None or eig.scaling is None:
        raise NotApplicableError("it needs the rows themselves: give it the whole table")
    if eig.table.weights is not None:
        raise NotApplicableError("it resamples rows, which cannot be done with sample_weight")
    return eig.table, eig.scaling
