"""A report's plots. No global style is touched, and colours are safe for colour blindness."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import numpy as np

try:
    from matplotlib import pyplot, rcParams
    from matplotlib.axes import Axes
    from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter
    from mpl_toolkits.axes_grid1 import make_axes_locatable
except ImportError as error:
    raise ImportError("Plots need matplotlib: pip install 'pcr-backend[plot]'.") from error

from .._spectrum import Spectrum
from ..rules import Retention
from .results import Results
from .text import Summary, on_host

_COLOURS = ("#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#8C6D31", "#6A3D9A")
_DASHES = ("--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)))
_ACCENT, _GREY = "#D55E00", "0.5"
_BEST_KNOWN = ("kaiser", "broken_stick", "marchenko_pastur", "gavish_donoho", "parallel")
_FEW = 50  # points that can each have a marker, or columns a label
_WIDTH, _HEIGHT, _ROW = 6.4, 3.4, 0.145  # inches
# A legend goes above the axes, where no line can run through it.
_ABOVE: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderpad": 0}
_ABOVE |= {"frameon": False, "fontsize": "small"}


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


def _prepare(ax: Axes | None, height: float = _HEIGHT) -> Axes:
    if ax is None:
        ax = pyplot.subplots(figsize=(_WIDTH, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _panels(ax: Axes | None, strips: list[float]) -> list[Axes]:
    """Return the main axes, and strips of these heights under them that share their x axis."""
    main = _HEIGHT - 0.4
    if ax is None:
        height = _HEIGHT + sum(strips) + 0.3
        figure = pyplot.figure(figsize=(_WIDTH, height), layout="constrained")
        axes = list(figure.subplots(1 + len(strips), sharex=True, height_ratios=[main, *strips]))
    else:
        divider = make_axes_locatable(ax)
        axes = [
            ax,
            *(divider.append_axes("bottom", f"{x / main:.0%}", 0.1, sharex=ax) for x in strips),
        ]
        for upper in axes[:-1]:
            upper.tick_params(labelbottom=False)
    return [_prepare(each) for each in axes]


def _verdict(report: Results) -> str:
    return f"{report.recommendation.rule} keeps {report.n_components}"


def _scree(
    report: Results, ax: Axes | None, rules: Sequence[str] | None = None, log: bool | None = None
) -> Axes:
    results = {name: report[name] for name in (report if rules is None else rules)}
    values = on_host(report.spectrum.eigenvalues)[: report.spectrum.rank]
    places, k = np.arange(1, len(values) + 1), report.n_components
    log = len(values) > _FEW if log is None else log
    curves = {
        name: on_host(each.threshold)[: len(values)]
        for name, each in results.items()
        if each.measure == "eigenvalue" and each.threshold is not None
    }
    if rules is None and len(curves) > len(_COLOURS):
        curves = {name: curves[name] for name in _BEST_KNOWN if name in curves} or curves
    has_chances = report.recommendation.probabilities is not None
    ax, *middle, below = _panels(ax, [0.7] * has_chances + [_ROW * (len(results) + 1)])
    ax.plot(places, values, color="black", linewidth=1.4, zorder=3)
    for part, face in ((places <= k, "black"), (places > k, "white")):
        if len(values) <= _FEW and part.any():
            ax.plot(places[part], values[part], "ko", mfc=face, ms=5, zorder=4, clip_on=log)
    if log:
        ax.set(xscale="log", yscale="log", xlim=(0.7, 1.3 * len(values)))
        # A few nearly empty directions should not flatten the rest.
        ax.set_ylim(max(values[-1], np.quantile(values, 0.05) / 10) / 1.5, 1.5 * values[0])
    else:
        ax.set(xlim=(0.5, len(values) + 0.5), ylim=(0, 1.08 * values[0]))
    colours = dict(zip(curves, cycle(_COLOURS)))
    for (name, curve), dashes in zip(curves.items(), cycle(_DASHES)):
        ax.plot(places, curve, color=colours[name], linestyle=dashes, linewidth=1.2, label=name)
    ax.axvline(max(k + 0.5, 0.75), color=_ACCENT, linewidth=1.2, label=_verdict(report), zorder=1)
    matrix = report.spectrum.matrix
    ax.set_ylabel("Eigenvalue" if matrix == "given" else f"Eigenvalue ({matrix})")
    ax.legend(ncols=3, **_ABOVE)
    colours[report.recommendation.rule] = _ACCENT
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
    colours = [_ACCENT if count == k else _GREY for count in counts]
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
        colour, end = colours.get(name, _GREY), max(counts[name], left)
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
    ax, k = _prepare(ax), report.n_components
    shares = Summary(report).cumulative[0]
    marker = "o" if len(shares) <= _FEW else ""
    ax.plot(shares, color="black", linewidth=1.1, marker=marker, markersize=4, clip_on=False)
    label = f"{_verdict(report)}, with {shares[k]:.0%}"
    ax.plot([0, k, k], [shares[k], shares[k], 0], color=_ACCENT, linewidth=1.2, label=label)
    ax.set(xlim=(0, len(shares) - 1), ylim=(0, 1.02))
    ax.set(xlabel="Components kept", ylabel="Share of the variance")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(**_ABOVE)
    return ax


def _loadings(report: Results, ax: Axes | None, n_components: int | None = None) -> Axes:
    spectrum = report.spectrum
    k = min(max(report.n_components, 1), 12) if n_components is None else n_components
    eig, p = spectrum._decomposition, spectrum.n_features
    unlabelled = Spectrum(replace(eig, output=replace(eig.output, frames=None)))
    loadings = on_host(unlabelled.loadings(k, kind="correlations"))
    # Among many columns, only those with the largest loadings get a row.
    strongest = np.argsort(-np.abs(loadings).max(axis=1), kind="stable")
    shown = np.sort(strongest if p <= _FEW else strongest[:30])
    loadings, names = loadings[shown], spectrum.feature_names or [f"x{j}" for j in range(p)]
    ax = _prepare(ax, 1.2 + 0.22 * len(shown))
    image = ax.imshow(loadings, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    if k <= 12:
        for (row, column), value in np.ndenumerate(loadings):
            colour = "white" if abs(value) > 0.6 else "black"
            text = f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")
            ax.text(column, row, text, ha="center", va="center", size="x-small", color=colour)
    ticks = range(0, k, -(-k // 12))
    ax.set_xticks(ticks, [str(tick + 1) for tick in ticks])
    ax.set_yticks(range(len(shown)), [names[j] for j in shown], size="small", parse_math=False)
    ax.set_xlabel("Component")
    if len(shown) < p:
        ax.set_ylabel(f"The {len(shown)} of {p:,} columns with the largest loadings")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.figure.colorbar(image, ax=ax, label="Correlation")
    return ax
