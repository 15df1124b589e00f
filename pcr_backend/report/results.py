"""What a report holds, apart from the forms in which it is shown."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pcr_kernels import Array

from .._noise.correlations import units_dominate
from .._solvers.decomposition import Decomposition
from .._spectrum import Spectrum
from ..rules import DEFAULT, RULES, NotApplicableError, Retention
from ..rules.base import judge
from .adequacy import Kmo, Sphericity, adequacy
from .rows import RowFindings, examine

_FEWEST_EXAMINED, _MOST_EXAMINED = 3, 16  # components


class Results(Mapping[str, Retention]):
    """Each rule's result by name, with the spectrum that they judged."""

    def __init__(
        self,
        spectrum: Spectrum,
        results: dict[str, Retention],
        skipped: dict[str, str],
        recommendation: Retention | None = None,
        row_names: Sequence[Any] | None = None,
    ) -> None:
        self.spectrum, self._results, self.skipped = spectrum, results, skipped
        self._recommended = recommendation
        self._row_names = range(sys.maxsize) if row_names is None else row_names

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
                messages.append(_dominant_units(eig.on_host))
        return tuple(dict.fromkeys([*eig.notes, *messages]))

    @property
    def caveats(self) -> tuple[str, ...]:
        """What in the rows would change the count: a few that own a component, or their order."""
        return tuple(self._rows.caveats(self._row_names)) if self._rows else ()

    @property
    def owning_rows(self) -> dict[int, list[Any]]:
        """For each leading component, from 1, that a few rows own: up to 1,000, farthest first."""
        rows, names = self._rows, self._row_names
        if rows is None:
            return {}
        return {at + 1: [names[row] for row in rows.far[at].tolist()] for at in rows.owned}

    @cached_property
    def _rows(self) -> RowFindings | None:
        # The scores show whether the rows have changed, so they need no check beforehand.
        eig = self.spectrum._borrowed.decomposition
        if eig.n.ndim:
            return None
        k = min(max(self.recommendation.n_kept, _FEWEST_EXAMINED), _MOST_EXAMINED)
        with eig.backend.guard():
            return examine(eig, min(k, int(eig.on_host.rank)))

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


def _dominant_units(eig: Decomposition) -> str:
    assert eig.scaling is not None
    text = "A few columns hold most of the variance, and so decide the leading components."
    if not eig.n.ndim:
        text += f" The largest is {eig.output.column(int(eig.scaling.variances.argmax()))}."
    return f"{text} If that is only their units, use scale=True."
