"""What every retention rule is, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from pcr_kernels import Array

from ..decomposition import Decomposition


class NotApplicableError(ValueError):
    """A rule cannot judge this input. The message says why."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Verdict:
    """A rule's decision, as it computes it: float64 arrays on the decomposition's backend."""

    count: Array  # (...), integer
    observed: Array  # (..., k)
    threshold: Array | None  # broadcasts to `observed`
    reason: str
    measure: str = "eigenvalue"  # what `observed` is
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)  # == on arrays is elementwise
class Retention:
    """A rule's decision, with its evidence, in the input's library, device and dtype."""

    rule: str
    n_components: Array  # an int, or an integer array for a stack of problems
    observed: Array  # (..., k)
    threshold: Array | None  # (..., k)
    measure: str  # what `observed` is
    reason: str
    warnings: tuple[str, ...]


class Rule(ABC):
    """A retention rule with its options. Call it on data or on a `Spectrum`."""

    name: ClassVar[str]
    #: False if the count rests only on the eigenvalues that it keeps, the next, and the trace.
    #: A fit then need not resolve the smallest ones.
    reads_all: ClassVar[bool] = True

    @abstractmethod
    def decide(self, found: Decomposition, /) -> Verdict:
        """Judge every problem in ``found`` at once."""

    def __call__(self, x: Any, /) -> Retention:
        from ..report import retain

        return retain(x, rules=[self])[self.name]

    def present(self, verdict: Verdict, found: Decomposition) -> Retention:
        """Return a verdict as the user gets it."""

        def give(curve: Array) -> Array:
            curve = found.backend.copy(found.xp.broadcast_to(curve, verdict.observed.shape))
            if verdict.measure == "eigenvalue":
                curve = found.in_input_units(curve)
            return found.home.give(curve)

        none = bool(found.xp.all(verdict.count == 0))
        return Retention(
            rule=self.name,
            n_components=found.home.give_count(verdict.count),
            observed=give(verdict.observed),
            threshold=None if verdict.threshold is None else give(verdict.threshold),
            measure=verdict.measure,
            reason=f"no component is kept: {verdict.reason}" if none else verdict.reason,
            warnings=verdict.warnings,
        )


def leading_run(found: Decomposition, passes: Array) -> Array:
    """Count the components, within the rank, before the first that fails."""
    xp = found.xp
    misses = xp.cumulative_sum(xp.astype(~passes, xp.int32), axis=-1)
    return xp.minimum(xp.count_nonzero(misses == 0, axis=-1), found.rank)
