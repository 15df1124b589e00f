"""What every retention rule is, and what it returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from math import prod
from numbers import Integral, Real
from typing import Any, ClassVar, Unpack

from pcr_kernels import Array, backend_for, host

from .._data.sample import RowSample
from .._noise.counting import leading_run as leading_run  # the manual names it here
from .._noise.verdict import NotApplicableError, Verdict, kept_by_a_fit
from .._solvers.decomposition import Decomposition
from .._solvers.whitening import Whitening
from .._spectrum import SpectrumOptions, complete_spectrum

# Up to this many eigenvalues, NumPy finishes an operation sooner than a GPU launches one.
_FEW_VALUES = 2048


@dataclass(frozen=True, kw_only=True, eq=False)  # == on arrays is elementwise
class Retention:
    """A rule's decision, with its evidence, in the input's library, device and dtype.

    Attributes
    ----------
    rule : str
        The rule's name.
    n_components : int, or an integer array of shape (...) for a stack
        The count, which may be 0.
    n_kept : int, or an integer array of shape (...)
        How many components `PCA` keeps by this result. That is more than the count where loud
        columns take the first places, and 95% of the variance where the count is 0.
    confidence : float, an array of shape (...) for a stack, or None
        The chance that the count is right. Of the built-in rules, only ``auto`` has this and the
        next two.
    probabilities : array of shape (..., m + 1), or None
        The chance of each count, from 0. They sum to 1.
    no_natural_count : float, an array of shape (...), or None
        The chance that the eigenvalues decline smoothly, with no noise floor. In
        ``probabilities``, it stands at the count that is then kept.
    observed : array of shape (..., m)
        The curve that the rule read.
    threshold : array of shape (..., m), or None
        What it compared that curve with, if anything.
    measure : str
        What ``observed`` is, such as "eigenvalue".
    start : {0, 1}
        The number of components that the first of ``observed`` stands for.
    reason : str
    warnings : tuple of str

    Examples
    --------
    >>> result = pcr.rules.Kaiser()(pcr.Spectrum.from_eigenvalues([4.0, 1.5, 0.5], n_samples=50))
    >>> result.n_components, result.threshold, result.reason
    (1, array([2., 2., 2.]), 'eigenvalues at or above their mean')
    """

    rule: str
    n_components: Array
    n_kept: Array
    confidence: Array | None
    probabilities: Array | None
    no_natural_count: Array | None
    observed: Array
    threshold: Array | None
    measure: str
    start: int
    reason: str
    warnings: tuple[str, ...]


class Rule(ABC):
    """A retention rule with its options. Call it on data or on a `Spectrum`.

    To write one, give a subclass a `name` and a `decide`.

    Attributes
    ----------
    reads_all : bool
        False if the count rests only on the eigenvalues that it keeps, the next, and the trace.
        A fit then need not resolve the smallest ones.
    eigenvalues_only : bool
        True if `decide` needs neither the eigenvectors nor the rows, and so can run on the host.
    needs_centring : bool
        True if the rule would take a mean for noise, and so refuses ``center=False``.

    Examples
    --------
    >>> class Tenth(pcr.rules.Rule):
    ...     name = "tenth"
    ...
    ...     def decide(self, eig, /):
    ...         level = eig.values[..., :1] / 10
    ...         count = pcr.rules.leading_run(eig, eig.exceeds(eig.values, level))
    ...         return pcr.rules.Verdict(
    ...             count=count, observed=eig.values, threshold=level, reason="over a tenth"
    ...         )
    >>> Tenth()(pcr.Spectrum.from_eigenvalues([9.0, 1.0, 0.5], n_samples=50)).n_components
    2
    """

    reads_all: ClassVar[bool] = True
    eigenvalues_only: ClassVar[bool] = False
    needs_centring: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str:
        """The rule's key in a report."""

    @property
    def needs_rows(self) -> bool:
        """Whether moments are not enough, so that a stream must keep a sample, or is refused."""
        return False

    def empty_sample(self) -> RowSample | None:
        """The sample of a stream's rows that would do for a rule that `needs_rows`, if any."""
        return None

    def through(self, whitening: Whitening, /) -> "Rule":
        """This rule, for a fit whose scores are whitened so."""
        return self

    def cost(self, eig: Decomposition, /) -> float:
        """Estimate the work of `decide`, by which `retain` skips a slow rule that nobody asked for.

        Parameters
        ----------
        eig : Decomposition
            The eigenvalues ``eig.values``, of shape (..., m), and what they came from.

        Returns
        -------
        float
            Roughly the multiply-adds for one problem, or 0 if they cannot exceed a fit's.

        Examples
        --------
        >>> class Slow(pcr.rules.Kaiser):
        ...     def cost(self, eig, /):
        ...         return 1e12 * eig.n_features
        >>> Slow()(np.eye(3)).rule  # a rule that is asked for always runs
        'kaiser'
        """
        return 0.0

    @abstractmethod
    def decide(self, eig: Decomposition, /) -> Verdict:
        """Judge every problem of a stack at once. The library calls this; users call the rule.

        Parameters
        ----------
        eig : Decomposition
            The eigenvalues ``eig.values``, of shape (..., m), and what they came from.

        Returns
        -------
        Verdict

        Raises
        ------
        NotApplicableError
            If the rule cannot judge this input.

        Examples
        --------
        >>> class Printing(pcr.rules.Kaiser):
        ...     def decide(self, eig, /):
        ...         print(eig.values)
        ...         return super().decide(eig)
        >>> Printing()(pcr.Spectrum.from_eigenvalues([1.0, 3.0], n_samples=50)).n_components
        [3. 1.]
        1
        """

    def verdict_on(self, eig: Decomposition, /) -> Verdict:
        """`decide`, wherever that is quicker."""
        if self.needs_centring and not eig.is_centred:
            raise NotApplicableError("it is a test of correlations, which needs center=True")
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
        """Apply this rule alone.

        Parameters
        ----------
        x : array of shape (..., n, p), data frame, iterable of batches, or Spectrum
        **options
            ``scale``, ``center``, ``sample_weight``, ``solver``, ``n_components``, ``missing``,
            ``device``, ``progress`` and ``process_group``, as in `spectrum`. A `Spectrum` takes
            none.

        Returns
        -------
        Retention

        Raises
        ------
        NotApplicableError
            If the rule cannot judge this input.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> pcr.rules.Kaiser()(load_wine().data, scale=True).n_components
        3
        """
        return judge(self, complete_spectrum(x, options, self.empty_sample())._decomposition)

    def present(self, verdict: Verdict, eig: Decomposition) -> Retention:
        """Return a verdict as the user gets it."""
        output, count = eig.output, host.put(verdict.count, "int64")
        kept = kept_by_a_fit(eig, replace(verdict, count=count))
        if backend_for(verdict.observed).is_host:
            eig = eig.on_host

        def to_output(curve: Array) -> Array:
            curve = eig.backend.copy(eig.xp.broadcast_to(curve, verdict.observed.shape))
            if verdict.measure == "eigenvalue":
                curve = eig.in_input_units(curve)
            return output.array(curve)

        def to_chance(chance: Array) -> Array:
            chance = host.put(chance)
            return output.array(chance.copy()) if chance.ndim else float(chance)

        confidence = probabilities = no_natural_count = None
        if verdict.probabilities is not None:
            chances = host.put(verdict.probabilities)
            probabilities = to_chance(chances)
            confidence = to_chance(host.xp.take_along_axis(chances, count[..., None], -1)[..., 0])
        if verdict.no_natural_count is not None:
            no_natural_count = to_chance(verdict.no_natural_count)
        none = not count.any()
        return Retention(
            rule=self.name,
            n_components=output.count(count),
            n_kept=output.count(kept),
            confidence=confidence,
            probabilities=probabilities,
            no_natural_count=no_natural_count,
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
