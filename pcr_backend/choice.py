"""From ``n_components`` to a count, on a decomposition careful enough to support it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from pcr_kernels import Array, host

from .decomposition import Decomposition
from .home import Home
from .rules import Retention, Rule, Variance, Verdict, resolve
from .rules.thresholds import MOST_VARIANCE

Choice = int | Rule | None


@dataclass(frozen=True, eq=False)
class Chosen:
    decomposition: Decomposition
    counts: Array  # (...), integer, and on the host, since every use of it slices an array
    rule: Rule | None
    verdict: Verdict | None
    warnings: tuple[str, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "counts", host.put(self.counts, "int64"))

    def retention(self, home: Home) -> Retention | None:
        """The rule's result as the user gets it, or None if no rule chose."""
        if self.rule is None or self.verdict is None:
            return None
        return self.rule.present(self.verdict, replace(self.decomposition, home=home))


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


def check_count(k: int, found: Decomposition, least: int = 1) -> None:
    limit = found.values.shape[-1]
    if not isinstance(k, Integral) or k < least:
        raise ValueError(f"{k!r} components cannot be kept: give a whole number from {least}.")
    if k > limit:
        n, p = int(found.on_host.n.max()), found.n_features
        centred = f" (centring leaves variance in only {n - 1})" if n <= p else ""
        raise ValueError(
            f"n_components={k} is too many: {n} samples of {p} features have at most {limit} "
            f"components{centred}. Ask for {limit} or fewer, or let a retention rule choose."
        )


def choose(routes: Iterator[Decomposition], choice: Choice, *, complete: bool = False) -> Chosen:
    """Apply ``choice`` to the first of ``routes`` that resolves all that it reads and keeps."""
    complete = complete or choice is None or (isinstance(choice, Rule) and choice.reads_all)
    for found in routes:
        if complete and not found.complete:
            continue
        warnings = found.notes
        if not isinstance(choice, Rule):
            k = found.values.shape[-1] if choice is None else choice
            check_count(k, found)
            if found.supports(k):
                return Chosen(found, np.full(tuple(found.n.shape), k), None, None, warnings)
        elif found.solver != "iterative":
            verdict = choice.judge(found)
            counts, warnings = host.put(verdict.count, "int64"), warnings + verdict.warnings
            if not counts.all():
                enough = np.maximum(MOST_VARIANCE.decide(found.on_host).count, 1)
                counts = np.where(counts == 0, enough, counts)
                warnings += (
                    f"The rule {choice.name!r} keeps no component, so 95% of the variance is kept "
                    "instead: columns that share nothing may all matter downstream.",
                )
            if found.supports(counts):
                return Chosen(found, counts, choice, verdict, warnings)
    raise AssertionError("The last route is always complete.")
