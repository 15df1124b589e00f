"""Run retention rules on one spectrum, and show their results."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np

from .._data.table import Table
from .._spectrum import SpectrumOptions, complete_spectrum
from ..rules import RULES, NotApplicableError, Rule, RuleLike, resolve
from ..rules.base import judge
from .results import Results
from .text import Summary, on_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The most multiply-adds that a rule may take unasked: about half a second on one core.
_CHEAP = 1e10


class Report(Results):
    """Each rule's result by name, with the spectrum that they judged. `retain` makes it.

    Attributes
    ----------
    spectrum : Spectrum
    skipped : dict
        For each rule that was not run, why not.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> report = pcr.retain(load_wine().data, scale=True)
    >>> report.n_components, report["kaiser"].n_components
    (3, 3)
    """

    __module__ = "pcr_backend"

    def to_frame(self, library: Literal["pandas", "polars"] | None = None) -> Any:
        """Return a data frame of ``rule``, ``n_components``, ``variance_kept`` and ``reason``.

        Parameters
        ----------
        library : {"pandas", "polars"}, optional
            By default the input's, or the one installed.

        Returns
        -------
        data frame
            A row for each rule, with no count for a skipped one. A stack has a row for each rule
            and ``problem``, numbered in row-major order.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> report = pcr.retain(load_wine().data, scale=True, rules=["kaiser", "jolliffe"])
        >>> report.to_frame()["n_components"].to_list()
        [3, 5]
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

    def plot(
        self,
        kind: Literal["scree", "cumulative", "loadings"] = "scree",
        *,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> "Axes":
        """Draw the spectrum or the loadings of one table. This needs matplotlib.

        Parameters
        ----------
        kind : {"scree", "cumulative", "loadings"}
        ax : matplotlib.axes.Axes, optional
            By default those of a new figure.
        **options
            A scree plot shows the chance of each count, if the recommended rule gives them.
            There, ``rules`` lists whose thresholds and counts to draw: by default every
            count, and the best known thresholds where there are too many to read. ``log`` makes
            its axes logarithmic: by default past 50 eigenvalues.
            For loadings, ``n_components`` is how many: by default those recommended, up to 12.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> pcr.retain(load_wine().data, scale=True, rules="kaiser").plot().get_ylabel()
        'Eigenvalue (correlation)'
        """
        from .plots import draw

        return draw(self, kind, ax, options)

    def __repr__(self) -> str:
        return Summary(self).text()

    def _repr_html_(self) -> str:
        return Summary(self).html()


def retain(
    x: Any,
    /,
    *,
    rules: RuleLike | Iterable[RuleLike] | Mapping[str, RuleLike] | None = None,
    recommend: RuleLike | None = None,
    row_names: Any = None,
    **options: Unpack[SpectrumOptions],
) -> Report:
    """Run retention rules side by side, on data or on a `Spectrum`.

    Parameters
    ----------
    x : array of shape (..., n, p), data frame, iterable of batches, or Spectrum
    rules : list or dict, optional
        Names, rule objects, or functions of a `Spectrum`; a dict also gives each its key. A rule
        that does not apply is then an error. By default, every rule that applies and is cheap.
    recommend : str, rule or function, optional
        The rule whose count is recommended, in place of ``auto``. Unless ``rules`` is given, it
        also joins the report, in place of any rule of its name.
    row_names : sequence of length n, optional
        What to call a row that owns a component. By default a pandas index, or its place from 0.
    **options
        ``scale``, ``center``, ``sample_weight``, ``solver``, ``n_components``, ``missing``,
        ``device``, ``progress`` and ``process_group``, as in `spectrum`. A `Spectrum` takes none.

    Returns
    -------
    Report

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pcr.retain(load_wine().data, scale=True, rules=["kaiser", "broken_stick"]).counts
    {'kaiser': 3, 'broken_stick': 2}
    >>> pcr.retain(load_wine().data, scale=True, recommend="jolliffe").n_components
    5
    """
    chosen = RULES if rules is None else _named(rules)
    deciding = None if recommend is None else resolve(recommend)
    asked = [*([] if rules is None else chosen.values()), *filter(None, [deciding])]
    samples = filter(None, (rule.empty_sample() for rule in asked))
    spectrum = complete_spectrum(x, options, max(samples, key=attrgetter("size"), default=None))
    eig = spectrum._decomposition
    row_names = _row_names(x, row_names, eig.table)
    recommendation = None if deciding is None else judge(deciding, eig)
    if rules is not None:
        results = {name: judge(rule, eig) for name, rule in chosen.items()}
        return Report(spectrum, results, {}, recommendation, row_names)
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
    if recommendation is not None:
        results[recommendation.rule] = recommendation
        skipped.pop(recommendation.rule, None)
    return Report(spectrum, results, skipped, recommendation, row_names)


def _row_names(x: Any, given: Any, table: Table | None) -> Any:
    if table is None:  # no row can be named
        return None
    if given is None:
        return x.index if hasattr(x, "iloc") else None
    names, dropped = np.asarray(given), table.places is not None
    rows = table.shape[-2] if table.places is None else table.places[-1] + 1
    if names.ndim != 1 or len(names) < rows or (len(names) > rows and not dropped):
        raise ValueError(f"row_names has shape {names.shape}, but each row needs one name.")
    return names


def _named(rules: Any) -> dict[str, Rule]:
    if isinstance(rules, Mapping):
        named = {str(name): resolve(rule) for name, rule in rules.items()}
    else:
        named = {}
        single = isinstance(rules, str) or not isinstance(rules, Iterable)
        for given in [rules] if single else rules:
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
