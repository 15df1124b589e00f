"""What every retention rule is, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from math import prod
from numbers import Integral, Real
from typing import Any, ClassVar, Unpack

from pcr_kernels import Array, backend_for, host

from .._noise.counting import leading_run as leading_run  # the manual names it here
from .._noise.verdict import NotApplicableError, Verdict
from .._solvers.decomposition import Decomposition
from .._spectrum import SpectrumOptions, complete_spectrum

# Up to this many eigenvalues, NumPy finishes an operation sooner than a GPU launches one.
_FEW_VALUES = 2048


@dataclass(frozen=True, kw_only=True, eq=False)  # == on arrays is elementwise
class Retention:
    """A rule's decision, with its evidence, in the input's library, device and dtype."""

    rule: str
    n_components: Array
    observed: Array
    threshold: Array | None
    measure: str
    start: int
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

    def cost(self, eig: Decomposition, /) -> float:
        """Roughly the multiply-adds that one problem takes, where that can exceed a fit's."""
        return 0.0

    @abstractmethod
    def decide(self, eig: Decomposition, /) -> Verdict:
        """Judge every problem in ``found`` at once."""

    def verdict_on(self, eig: Decomposition, /) -> Verdict:
        """`decide`, wherever that is quicker."""
        few = prod(eig.values.shape) <= _FEW_VALUES
        moves = self.eigenvalues_only and few and eig.backend.on_gpu
        return self.decide(eig.on_host if moves else eig)

    def checked_verdict(self, eig: Decomposition, /) -> Verdict:
        """`verdict_on`, with the rule's name in the error if it does not apply."""
        try:
            return self.verdict_on(eig)
        except NotApplicableError as why:
            raise NotApplicableError(f"The rule {self.name!r} does not apply: {why}.") from None

    def __call__(self, x: Any, /, **options: Unpack[SpectrumOptions]) -> Retention:
        """Apply this rule alone. ``options`` are those of `spectrum`."""
        return judge(self, complete_spectrum(x, options)._decomposition)

    def present(self, verdict: Verdict, eig: Decomposition) -> Retention:
        """Return a verdict as the user gets it."""
        output, count = eig.output, host.put(verdict.count, "int64")
        if backend_for(verdict.observed).is_host:
            eig = eig.on_host

        def to_output(curve: Array) -> Array:
            curve = eig.backend.copy(eig.xp.broadcast_to(curve, verdict.observed.shape))
            if verdict.measure == "eigenvalue":
                curve = eig.in_input_units(curve)
            return output.array(curve)

        none = not count.any()
        return Retention(
            rule=self.name,
            n_components=output.count(count),
            observed=to_output(verdict.observed),
            threshold=None if verdict.threshold is None else to_output(verdict.threshold),
            measure=verdict.measure,
            start=verdict.start,
            reason=f"no component is kept (the rule: {verdict.reason})" if none else verdict.reason,
            warnings=verdict.warnings,
        )


def judge(rule: Rule, eig: Decomposition) -> Retention:
    """Apply one rule, and return its result as the user gets it."""
    with eig.backend.guard():
        return rule.present(rule.checked_verdict(eig), eig)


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

    def bound(self, eig: Decomposition, default: Array, limit: Array) -> Array:
        """The bound that was asked for, or ``default``, within 0 and ``limit``: all (..., 1)."""
        xp = eig.xp
        asked = default if self.max_components is None else xp.full_like(limit, self.max_components)
        return xp.clip(xp.minimum(asked, limit), min=0.0)


def check_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name}={value!r} must be between 0 and 1.")


def check_whole(name: str, value: Any, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name}={value!r} must be a whole number of at least {least}.")


def check_one_of(name: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise ValueError(f"{name}={value!r} is unknown. Use {' or '.join(map(repr, allowed))}.")
