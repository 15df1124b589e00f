"""A report's plots."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

# This comes before matplotlib, so that it can say how to install it.
from .._plots import plot_loadings

# isort: split
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from .._plots.figure import ACCENT, COLOURS, DASHES, FEW, GREY, legend, panels, prepare
from .._spectrum import Spectrum
from ..rules import Retention
from .results import Results
from .text import Summary, on_host

_BEST_KNOWN = ("kaiser", "broken_stick", "marchenko_pastur", "gavish_donoho", "parallel")
_ROW = 0.145  # inches


def draw(report: Results, kind: str, ax: Axes | None, options: dict[str, Any]) -> Axes:
    plots: dict[str, Callable[..., Axes]] = {
        "scree": _scree,
        "cumulative": _cumulative,
        "loadings": _loadings,
    }
    if kind not in plots:
        raise ValueError(f"kind={kind!r} is unknown. The plots are {', '.join(plots)}.")
    if report.spectrum.eigenvalues.ndim > 1:
        raise ValueError("A plot shows one table, but this report is of a stack. Pick one of them.")
    if not report.spectrum.rank:
        raise ValueError("There is nothing to plot: no column varies.")
    return plots[kind](report, ax, **options)


def _verdict(report: Results) -> str:
    return f"{report.recommendation.rule} keeps {report.n_components}"


def _scree(
    report: Results, ax: Axes | None, rules: Sequence[str] | None = None, log: bool | None = None
) -> Axes:
    results = {name: report[name] for name in (report if rules is None else rules)}
    values = on_host(report.spectrum.eigenvalues)[: report.spectrum.rank]
    places, k = np.arange(1, len(values) + 1), report.n_components
    log = len(values) > FEW if log is None else log
    curves = {
        name: on_host(each.threshold)[: len(values)]
        for name, each in results.items()
        if each.measure == "eigenvalue" and each.threshold is not None
    }
    if rules is None and len(curves) > len(COLOURS):
        curves = {name: curves[name] for name in _BEST_KNOWN if name in curves} or curves
    has_chances = report.recommendation.probabilities is not None
    ax, *middle, below = panels(ax, [0.7] * has_chances + [_ROW * (len(results) + 1)])
    ax.plot(places, values, color="black", linewidth=1.4, zorder=3)
    for part, face in ((places <= k, "black"), (places > k, "white")):
        if len(values) <= FEW and part.any():
            ax.plot(places[part], values[part], "ko", mfc=face, ms=5, zorder=4, clip_on=log)
    if log:
        ax.set(xscale="log", yscale="log", xlim=(0.7, 1.3 * len(values)))
        # A few nearly empty directions should not flatten the rest.
        ax.set_ylim(max(values[-1], np.quantile(values, 0.05) / 10) / 1.5, 1.5 * values[0])
    else:
        ax.set(xlim=(0.5, len(values) + 0.5), ylim=(0, 1.08 * values[0]))
    colours = dict(zip(curves, cycle(COLOURS)))
    for (name, curve), dashes in zip(curves.items(), cycle(DASHES)):
        ax.plot(places, curve, color=colours[name], linestyle=dashes, linewidth=1.2, label=name)
    ax.axvline(max(k + 0.5, 0.75), color=ACCENT, linewidth=1.2, label=_verdict(report), zorder=1)
    matrix = report.spectrum.matrix
    ax.set_ylabel("Eigenvalue" if matrix == "given" else f"Eigenvalue ({matrix})")
    legend(ax)
    colours[report.recommendation.rule] = ACCENT
    if has_chances:
        _chances(middle[0], report.recommendation)
    _counts(below, {name: each.n_components for name, each in results.items()}, colours)
    if log:
        below.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}"))
        below.xaxis.set_minor_formatter(NullFormatter())
    else:
        below.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def _chances(ax: Axes, result: Retention) -> None:
    """Draw the chance of each count as a bar under the last component that it keeps."""
    chances, k, (left, right) = on_host(result.probabilities), result.n_components, ax.get_xlim()
    counts = np.flatnonzero(chances >= 0.002)
    places = np.maximum(counts, left)  # a count of 0 stands at the axis
    colours = [ACCENT if count == k else GREY for count in counts]
    ax.vlines(places, 0, chances[counts], colours, linewidth=min(10, max(150 / right, 2)))
    size = 0.75 * rcParams["font.size"]
    for count, place in zip(counts, places, strict=True):
        if count == k or (right <= 20 and chances[count] >= 0.05):
            text = f"{min(chances[count], 0.99):.0%}"
            text = f"none: {text}" if count == 0 else text
            align = "left" if count == 0 else "center"
            ax.text(place, chances[count] + 0.04, text, size=size, ha=align)
    ax.set(ylim=(0, 1.3), yticks=[0, 1], ylabel="Chance")
    ax.yaxis.set_major_formatter(PercentFormatter(1))


def _counts(ax: Axes, counts: dict[str, int], colours: dict[str, str]) -> None:
    """Draw each rule's count as a bar under the components that it keeps."""
    ordered, left = sorted(counts, key=counts.__getitem__), ax.get_xlim()[0]
    size = 0.75 * rcParams["font.size"]
    for row, name in enumerate(ordered):
        colour, end = colours.get(name, GREY), max(counts[name], left)
        ax.plot(
            [left, end],
            [row, row],
            color=colour,
            linewidth=1,
            marker="o",
            markersize=4,
            markevery=[1] if counts[name] else [],
        )
        ax.annotate(
            str(counts[name]),
            (end, row),
            (5, 0),
            textcoords="offset points",
            size=size,
            va="center_baseline",
            annotation_clip=False,
        )
    ax.set_yticks(range(len(ordered)), ordered, size=size)
    ax.set(ylim=(len(ordered), -1), xlabel="Component")
    ax.tick_params(axis="y", length=0)


def _cumulative(report: Results, ax: Axes | None) -> Axes:
    ax, k = prepare(ax), report.n_components
    shares = Summary(report).cumulative[0]
    marker = "o" if len(shares) <= FEW else ""
    ax.plot(shares, color="black", linewidth=1.1, marker=marker, markersize=4, clip_on=False)
    label = f"{_verdict(report)}, with {shares[k]:.0%}"
    ax.plot([0, k, k], [shares[k], shares[k], 0], color=ACCENT, linewidth=1.2, label=label)
    ax.set(xlim=(0, len(shares) - 1), ylim=(0, 1.02))
    ax.set(xlabel="Components kept", ylabel="Share of the variance")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    legend(ax)
    return ax


def _loadings(
    report: Results, ax: Axes | None, n_components: int | None = None, lines: bool | None = None
) -> Axes:
    spectrum = report.spectrum
    k = min(max(report.n_components, 1), 12) if n_components is None else n_components
    eig = spectrum._decomposition
    unlabelled = Spectrum(replace(eig, output=replace(eig.output, frames=None)))
    loadings = on_host(unlabelled.loadings(k, kind="correlations"))
    return plot_loadings(loadings, spectrum.feature_names, lines=lines, ax=ax)
