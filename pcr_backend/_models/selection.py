"""From ``n_components`` to a count, on a decomposition careful enough to support it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from pcr_kernels import Array, host

from .._data.output import OutputSpec
from .._data.sample import RowSample
from .._data.scaling import Scaling
from .._noise.verdict import NO_SAMPLE, kept_by_a_fit
from .._solvers.decomposition import Decomposition
from .._solvers.stored import StoredBasis
from .._solvers.whitening import Whitening
from ..rules import NotApplicableError, Retention, Rule, Variance, Verdict, resolve

Choice = int | Rule | None


@dataclass(frozen=True, eq=False)
class Selection:
    decomposition: Decomposition
    counts: Array  # (...), integer, and on the host, since every use of it slices an array
    rule: Rule | None
    verdict: Verdict | None
    warnings: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "counts", host.put(self.counts, "int64"))

    def retention(self, output: OutputSpec) -> Retention | None:
        """The rule's result as the user gets it, or None if no rule chose."""
        if self.rule is None or self.verdict is None:
            return None
        return self.rule.present(self.verdict, replace(self.decomposition, output=output))

    def compact(self, vectors: Array) -> "Selection":
        """Return this selection with no p x p matrix, and only these eigenvectors."""
        eig = self.decomposition
        assert eig.scaling is not None
        scaling = Scaling(eig.scaling.moments.diagonal(), eig.scaling.scale)
        eig = replace(eig, scaling=scaling, basis=StoredBasis(vectors, scaling))
        return replace(self, decomposition=eig)


def read_choice(n_components: Any) -> Choice:
    """Return a number of components, a rule, or None for all of them."""
    if n_components is None:
        return None
    if isinstance(n_components, float | int | Real):
        if isinstance(n_components, Integral):
            if int(n_components) >= 1 and not isinstance(n_components, bool):
                return int(n_components)
        elif 0 < float(n_components) < 1:
            return Variance(float(n_components))
        raise ValueError(
            f"n_components={n_components!r} is neither a whole number of at least 1 nor a share "
            "of the variance strictly between 0 and 1."
        )
    return resolve(n_components)


def choose(
    routes: Iterator[Decomposition],
    choice: Choice,
    whitening: Whitening | None = None,
    *,
    complete: bool = False,
    leading_will_do: bool = False,
) -> Selection:
    """Apply ``choice`` to the first of ``routes`` that resolves all that it reads and keeps."""
    if isinstance(choice, Rule) and whitening is not None:
        choice = choice.through(whitening)
    complete = complete or choice is None or (isinstance(choice, Rule) and choice.reads_all)
    for eig in routes:
        if complete and not eig.complete:
            continue
        warnings = eig.notes
        if not isinstance(choice, Rule):
            k = eig.values.shape[-1] if choice is None else choice
            eig.check_count(k)
            if eig.supports(k):
                return Selection(eig, np.full(tuple(eig.n.shape), k), None, None, warnings)
        elif leading_will_do or eig.solver != "iterative":
            verdict = choice.checked_verdict(eig)
            counts, warnings = kept_by_a_fit(eig, verdict), warnings + verdict.warnings
            if not host.put(verdict.count, "int64").all():
                warnings += (
                    f"The rule {choice.name!r} keeps no component, so 95% of the variance is kept "
                    "instead: columns that share nothing may all matter downstream.",
                )
            if eig.supports(counts):
                return Selection(eig, counts, choice, verdict, warnings)
    raise AssertionError("The last route is always complete.")


def fixed_count(choice: Choice) -> int | None:
    """The number of components, if it is given and not left to a rule."""
    return choice if isinstance(choice, int) else None


def wanted_sample(choice: Choice) -> RowSample | None:
    """The empty sample that a stream must fill, if the choice is a rule that reads one."""
    return choice.empty_sample() if isinstance(choice, Rule) else None


def check_streamable(choice: Choice, p: int, sample: RowSample | None = None) -> None:
    """Refuse at once what no stream of p features could give, however long it grew."""
    if isinstance(choice, Rule) and choice.needs_rows and not (sample and choice.empty_sample()):
        why = NO_SAMPLE if choice.empty_sample() else "it needs the rows: fit a whole table"
        raise NotApplicableError(f"The rule {choice.name!r} does not apply: {why}.")
    if isinstance(choice, int) and choice > p:
        raise ValueError(
            f"n_components={choice} is too many for {p} features. Ask for {p} or fewer."
        )
