"""What a report holds, apart from the forms in which it is shown."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from pcr_kernels import Array

from .._noise.correlations import units_dominate
from .._solvers.decomposition import Decomposition
from .._spectrum import Spectrum
from ..rules import DEFAULT, RULES, NotApplicableError, Retention
from ..rules.base import judge
from .adequacy import Kmo, Sphericity, adequacy


class Results(Mapping[str, Retention]):
    """Each rule's result by name, with the spectrum that they judged."""

    def __init__(
        self,
        spectrum: Spectrum,
        results: dict[str, Retention],
        skipped: dict[str, str],
        recommendation: Retention | None = None,
    ) -> None:
        self.spectrum, self._results, self.skipped = spectrum, results, skipped
        self._recommended = recommendation

    @property
    def _eig(self) -> Decomposition:
        return self.spectrum._decomposition

    @cached_property
    def recommendation(self) -> Retention:
        """The `Retention` of the recommended rule: ``auto``, unless `retain` was told another."""
        if self._recommended is not None:
            return self._recommended
        for each in self.values():
            if each.rule == DEFAULT:
                return each
        try:
            return judge(RULES[DEFAULT], self._eig)
        except NotApplicableError:  # the rows are gone, but the eigenvalues can still be read
            return judge(RULES[DEFAULT], replace(self._eig, scaling=None))

    @property
    def n_components(self) -> Array:
        """The recommended count: an int, or an integer array of shape (...) for a stack."""
        return self.recommendation.n_components

    @property
    def counts(self) -> dict[str, Array]:
        """Each rule's count, by name."""
        return {name: each.n_components for name, each in self.items()}

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """What a reader should know before trusting the counts."""
        eig = self._eig
        messages = [
            text for each in (self.recommendation, *self.values()) for text in each.warnings
        ]
        with eig.backend.guard():
            if not messages and np.any(units_dominate(eig.on_host)):
                messages.append(
                    "A few columns hold most of the variance, and so decide the leading "
                    "components. If that is only their units, use scale=True."
                )
        return tuple(dict.fromkeys([*eig.notes, *messages]))

    @property
    def kmo(self) -> Kmo | None:
        """The sampling adequacy, or None where the correlation matrix has no inverse."""
        return self._adequacy[0]

    @property
    def sphericity(self) -> Sphericity | None:
        """The test that the columns are uncorrelated, or None where `kmo` is."""
        return self._adequacy[1]

    @cached_property
    def _adequacy(self) -> tuple[Kmo | None, Sphericity | None]:
        with self._eig.backend.guard():
            return adequacy(self._eig)

    def __getitem__(self, name: str) -> Retention:
        if name in self.skipped:
            raise KeyError(f"The rule {name!r} was not run: {self.skipped[name]}.")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)
