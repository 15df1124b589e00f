"""Run retention rules on one spectrum, and hold their results."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from pcr_kernels import Array

from .._noise.correlations import units_dominate
from .._solvers.decomposition import Decomposition
from .._spectrum import Spectrum, complete_spectrum
from ..rules import DEFAULT, RULES, NotApplicableError, Retention, Rule, resolve
from .adequacy import Kmo, Sphericity, adequacy
from .text import Summary, on_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The most multiply-adds that a rule may take unasked: about half a second on one core.
_CHEAP = 1e10


class Report(Mapping[str, Retention]):
    """Each rule's result by name, with the spectrum that they judged. `retain` makes it.

    Attributes
    ----------
    spectrum : Spectrum
    skipped : dict
        For each rule that was not run, why not.
    """

    def __init__(
        self, judged: Spectrum, results: dict[str, Retention], skipped: dict[str, str]
    ) -> None:
        self.spectrum, self._results, self.skipped = judged, results, skipped

    @property
    def _eig(self) -> Decomposition:
        return self.spectrum._decomposition

    @cached_property
    def recommendation(self) -> Retention:
        """The result of ``auto``, asked for or not."""
        for each in self.values():
            if each.rule == DEFAULT:
                return each
        try:
            return _apply(RULES[DEFAULT], self._eig)
        except NotApplicableError:  # the rows are gone, but the eigenvalues can still be read
            return _apply(RULES[DEFAULT], replace(self._eig, scaling=None))

    @property
    def n_components(self) -> Array:
        """The recommended count."""
        return self.recommendation.n_components

    @property
    def counts(self) -> dict[str, Array]:
        """Each rule's count, by name."""
        return {name: each.n_components for name, each in self.items()}

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """What a reader should know before trusting the counts."""
        eig = self._eig
        said = [text for each in (self.recommendation, *self.values()) for text in each.warnings]
        with eig.backend.guard():
            if not said and np.any(units_dominate(eig.on_host)):
                said.append(
                    "A few columns hold most of the variance, and so decide the leading "
                    "components. If that is only their units, use scale=True."
                )
        return tuple(dict.fromkeys([*eig.notes, *said]))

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

    def to_frame(self, library: str | None = None) -> Any:
        """Return a data frame of ``rule``, ``n_components``, ``variance_kept`` and ``reason``.

        A skipped rule has no count. A stack has a row for each ``problem``, numbered in row-major
        order. ``library`` is "pandas" or "polars": by default the input's, or the one installed.
        """
        if library not in (None, "pandas", "polars"):
            raise ValueError(f"library={library!r} is unknown. Use 'pandas' or 'polars'.")
        if library is None:
            polars = self._eig.output.frames == "polars" or not find_spec("pandas")
            library = "polars" if polars else "pandas"
        summary = Summary(self)
        rows: list[tuple[Any, ...]] = [
            (name, problem, int(count), float(share), each.reason)
            for name, each in self.items()
            for problem, (count, share) in enumerate(
                zip(np.ravel(on_host(each.n_components)), summary.kept(each), strict=True)
            )
        ]
        rows += [(name, None, None, None, why) for name, why in self.skipped.items()]
        names = ["rule", "problem", "n_components", "variance_kept", "reason"]
        columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
        if not self._eig.n.ndim:
            del columns["problem"]
        frame = import_module(library).DataFrame(columns)
        if library == "polars":
            return frame
        return frame.astype({name: "Int64" for name in names[1:3] if name in columns})

    def plot(self, kind: str = "scree", *, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw on ``ax``, or on a new figure, and return the axes. This needs matplotlib.

        Parameters
        ----------
        kind : {"scree", "cumulative", "loadings"}
        rules : list of str, optional
            For a scree plot: whose thresholds and counts to draw. By default every count, and the
            best known thresholds where there are too many to read.
        log : bool, optional
            For a scree plot: logarithmic axes. By default, past 50 eigenvalues.
        n_components : int, optional
            For loadings: how many. By default those recommended, up to 12.
        """
        from .plots import draw

        return draw(self, kind, ax, options)

    def __getitem__(self, name: str) -> Retention:
        if name in self.skipped:
            raise KeyError(f"The rule {name!r} was not run: {self.skipped[name]}.")
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        return Summary(self).text()

    def _repr_html_(self) -> str:
        return Summary(self).html()


def retain(x: Any, /, *, rules: Any = None, **options: Any) -> Report:
    """Run retention rules on data or on a `Spectrum`, and return their `Report`.

    Parameters
    ----------
    x : array of shape (..., n, p), data frame, iterable of batches, or Spectrum
    rules : list or dict, optional
        Names, rule objects, or functions of a `Spectrum`; a dict also gives each its key. A rule
        that does not apply is then an error. By default, every rule that applies and is cheap.
    **options
        Those of `spectrum`, such as ``scale=True``.
    """
    chosen = RULES if rules is None else _named(rules)
    judged = complete_spectrum(x, options)
    eig = judged._decomposition
    if rules is not None:
        return Report(judged, {name: _apply(rule, eig) for name, rule in chosen.items()}, {})
    results, skipped = {}, {}
    with eig.backend.guard():
        for name, rule in chosen.items():
            try:
                if rule.cost(eig) * prod(eig.n.shape) > _CHEAP:
                    skipped[name] = "it is slow at this size, so ask for it by name"
                else:
                    results[name] = rule.present(rule.verdict_on(eig), eig)
            except NotApplicableError as why:
                skipped[name] = str(why)
    return Report(judged, results, skipped)


def _apply(rule: Rule, eig: Decomposition) -> Retention:
    with eig.backend.guard():
        return rule.present(rule.checked_verdict(eig), eig)


def _named(rules: Any) -> dict[str, Rule]:
    if isinstance(rules, Mapping):
        named = {str(name): resolve(rule) for name, rule in rules.items()}
    else:
        named = {}
        for given in (
            [rules] if isinstance(rules, str) or not isinstance(rules, Iterable) else rules
        ):
            rule = resolve(given)
            key = name = given if isinstance(given, str) else rule.name
            repeat = 1
            while key in named:
                repeat += 1
                key = f"{name}_{repeat}"
            named[key] = rule
    if not named:
        raise ValueError(f"rules is empty. Leave it out, or choose from {', '.join(RULES)}.")
    return named
