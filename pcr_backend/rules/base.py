"""What every retention rule is, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import prod
from numbers import Integral, Real
from typing import Any, ClassVar

from pcr_kernels import Array, backend_for, host

from ..columns import Columns
from ..decomposition import Decomposition
from ..table import Table

# Up to this many eigenvalues, NumPy finishes an operation sooner than a GPU launches one.
_FEW_VALUES = 2048


class NotApplicableError(ValueError):
    """A rule cannot judge this input. The message says why."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Verdict:
    """A rule's decision, as it computes it: float64 arrays, on the device or on the host."""

    count: Array  # (...), integer
    observed: Array  # (..., k)
    threshold: Array | None  # broadcasts to `observed`
    reason: str
    measure: str = "eigenvalue"  # what `observed` is
    start: int = 1  # the number of components that the first of `observed` stands for
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)  # == on arrays is elementwise
class Retention:
    """A rule's decision, with its evidence, in the input's library, device and dtype."""

    rule: str
    n_components: Array  # an int, or an integer array for a stack of problems
    observed: Array  # (..., k)
    threshold: Array | None  # (..., k)
    measure: str  # what `observed` is
    start: int  # the number of components that the first of `observed` stands for: 0 or 1
    reason: str
    warnings: tuple[str, ...]


class Rule(ABC):
    """A retention rule with its options. Call it on data or on a `Spectrum`."""

    #: False if the count rests only on the eigenvalues that it keeps, the next, and the trace.
    #: A fit then need not resolve the smallest ones.
    reads_all: ClassVar[bool] = True
    #: True if `decide` needs neither the eigenvectors nor the rows, and so can run on the host.
    eigenvalues_only: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str:
        """The rule's key in a report."""

    @property
    def needs_rows(self) -> bool:
        """Whether moments are not enough, so that the rule cannot judge a stream."""
        return False

    def cost(self, found: Decomposition, /) -> float:
        """Roughly the multiply-adds that one problem takes, where that can exceed a fit's."""
        return 0.0

    @abstractmethod
    def decide(self, found: Decomposition, /) -> Verdict:
        """Judge every problem in ``found`` at once."""

    def verdict_on(self, found: Decomposition, /) -> Verdict:
        """`decide`, wherever that is quicker."""
        few = prod(found.values.shape) <= _FEW_VALUES
        moves = self.eigenvalues_only and few and found.backend.on_gpu
        return self.decide(found.on_host if moves else found)

    def judge(self, found: Decomposition, /) -> Verdict:
        """`verdict_on`, with the rule's name in the error if it does not apply."""
        try:
            return self.verdict_on(found)
        except NotApplicableError as why:
            raise NotApplicableError(f"The rule {self.name!r} does not apply: {why}.") from None

    def __call__(self, x: Any, /, **options: Any) -> Retention:
        """Apply this rule alone. ``options`` are those of `spectrum`."""
        from ..report import retain

        return retain(x, rules=[self], **options)[self.name]

    def present(self, verdict: Verdict, found: Decomposition) -> Retention:
        """Return a verdict as the user gets it."""
        home, count = found.home, host.put(verdict.count, "int64")
        if backend_for(verdict.observed).is_host:
            found = found.on_host

        def give(curve: Array) -> Array:
            curve = found.backend.copy(found.xp.broadcast_to(curve, verdict.observed.shape))
            if verdict.measure == "eigenvalue":
                curve = found.in_input_units(curve)
            return home.give(curve)

        none = not count.any()
        return Retention(
            rule=self.name,
            n_components=home.give_count(count),
            observed=give(verdict.observed),
            threshold=None if verdict.threshold is None else give(verdict.threshold),
            measure=verdict.measure,
            start=verdict.start,
            reason=f"no component is kept (the rule: {verdict.reason})" if none else verdict.reason,
            warnings=verdict.warnings,
        )


class SpectralRule(Rule):
    """A rule that reads only the eigenvalues and the table's shape."""

    eigenvalues_only = True


@dataclass(frozen=True)
class Bounded(Rule):
    """A rule that searches only up to ``max_components``."""

    max_components: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.max_components is not None:
            check_whole("max_components", self.max_components)

    def bound(self, found: Decomposition, default: Array, limit: Array) -> Array:
        """The bound that was asked for, or ``default``, within 0 and ``limit``: all (..., 1)."""
        xp = found.xp
        asked = default if self.max_components is None else xp.full_like(limit, self.max_components)
        return xp.clip(xp.minimum(asked, limit), min=0.0)


def leading_run(found: Decomposition, passes: Array) -> Array:
    """Count the components, within the rank, before the first that fails."""
    xp = found.xp
    misses = xp.cumulative_sum(xp.astype(~passes, xp.int32), axis=-1)
    return xp.minimum(xp.count_nonzero(misses == 0, axis=-1), found.rank)


def above(found: Decomposition, level: Array, what: str) -> Verdict:
    """Keep the leading eigenvalues that exceed ``level``."""
    count = leading_run(found, found.exceeds(found.values, level))
    reason = f"those above {what}"
    return Verdict(count=count, observed=found.values, threshold=level, reason=reason)


def first_peak(found: Decomposition, heights: Array) -> Array:
    """Return the index of the largest of some heights, none negative. Ties go to the first."""
    xp = found.xp
    lower = found.exceeds(xp.max(heights, axis=-1, keepdims=True), heights)
    return xp.astype(xp.argmin(xp.astype(lower, xp.int8), axis=-1), found.rank.dtype)


def searched(found: Decomposition, curve: Array, most: Array) -> tuple[Array, Array]:
    """Cut a curve that starts at k = 0 after ``most`` (..., 1), and say where it has a value.

    Where it has none, as past one problem's own limit in a stack, it is set to 0.
    """
    xp = found.xp
    curve = curve[..., : max(int(backend_for(most).xp.max(most)), 0) + 1]
    valid = (found.backend.arange(0, curve.shape[-1]) <= found.backend.put(most)) & xp.isfinite(
        curve
    )
    return xp.where(valid, curve, 0.0), valid


def following(found: Decomposition, values: Array) -> Array:
    """Return the value after each one, and 0 after the last."""
    return found.xp.concat([values[..., 1:], found.xp.zeros_like(values[..., :1])], axis=-1)


def tail_sums(found: Decomposition, values: Array) -> Array:
    """Return the sum of each value and those after it."""
    xp = found.xp
    return xp.flip(xp.cumulative_sum(xp.flip(values, axis=-1), axis=-1), axis=-1)


def value_at(found: Decomposition, values: Array, index: Array) -> Array:
    """Return ``values[..., index]`` for each problem, with the index held within bounds."""
    xp = found.xp
    index = xp.clip(xp.astype(index, xp.int64), 0, values.shape[-1] - 1)
    return xp.take_along_axis(values, index, axis=-1)


def columns_of(found: Decomposition) -> Columns:
    """Return the columns, for a rule that needs eigenvectors or decomposes the table again."""
    if found.columns is None:
        raise NotApplicableError("it needs the eigenvectors, not the eigenvalues alone")
    if found.table is None and not found.columns.moments.full:
        raise NotApplicableError("it needs a wide table's rows, and this fit let go of them")
    return found.columns


def rows_of(found: Decomposition) -> tuple[Table, Columns]:
    """Return the table itself, for a rule that `needs_rows`."""
    if found.table is None or found.columns is None:
        raise NotApplicableError("it needs the rows themselves: give it the whole table")
    if found.table.weights is not None:
        raise NotApplicableError("it resamples rows, which cannot be done with sample_weight")
    return found.table, found.columns


def check_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name}={value!r} must be between 0 and 1.")


def check_whole(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name}={value!r} must be a whole number of at least {least}.")


def check_one_of(name: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise ValueError(f"{name}={value!r} is unknown. Use {' or '.join(map(repr, allowed))}.")
