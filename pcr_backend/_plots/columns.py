"""Loadings and coefficients: lines along a spectrum, and otherwise a named row for each column."""

import re
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .figure import COLOURS, FEW, GREY, HEIGHT, check_length, legend, named, prepare, read

_NUMBERED = re.compile(r"(\D*?)((?:^-)?\d+(?:\.\d+)?)(\D*(?:-1)?)")  # "NIR.900", "1650.5 cm-1"
_SHORTEST_SPECTRUM = 20
_STRONGEST = 30  # the columns that get a row, when there are more than `FEW`
_OVERLAID = 3  # lines that can share one baseline


def is_spectrum(values: np.ndarray, names: Any = None) -> bool:
    """Whether the columns are points along an axis, judged by their names and (p, k) values.

    Names say so if they hold numbers that rise or fall steadily, and do not merely count from 0
    or 1 as a questionnaire's do. Failing that, there must be too many columns to name, and the
    first set of values must be smooth.
    """
    if len(values) < _SHORTEST_SPECTRUM:
        return False
    if (axis := _numbers(names)) is not None:
        steps = np.abs(np.diff(axis[0]))
        counted = axis[0][0] <= 1 and np.median(steps) == 1
        # Sorted identifiers rise too, but by fits and starts.
        if not counted and np.median(np.abs(np.diff(steps))) <= 0.2 * np.median(steps):
            return True
    first = np.reshape(values, (len(values), -1))[:, 0]
    first = first / (np.abs(first).max() or 1)
    return bool(len(first) > FEW and np.mean(np.diff(first) ** 2) < 0.3 * first.var())


def _numbers(names: Any) -> tuple[np.ndarray, str] | None:
    """Return the number in each name and the text around it, if those numbers rise or fall."""
    matches = [] if names is None else [_NUMBERED.fullmatch(str(name)) for name in names]
    parts = [match.groups() for match in matches if match]
    if len(parts) < len(matches) or len({(part[0], part[2]) for part in parts}) != 1:
        return None
    numbers = np.array([float(part[1]) for part in parts])
    if not ((np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all()):
        return None
    return numbers, " ".join(parts[0][::2]).strip(" ._")


def plot_loadings(
    loadings: np.ndarray,
    names: Any = None,
    *,
    measure: str = "Correlation",
    lines: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw (p, k) loadings as ``lines``, by default if `is_spectrum`, or as a shaded table."""
    loadings = read(loadings, "loadings", 2)
    (p, k), largest = loadings.shape, float(np.abs(loadings).max(initial=0)) or 1.0
    check_length(p, names=names)
    if k == 0:
        raise ValueError("There is nothing to plot: no component was kept. Ask for at least 1.")
    if is_spectrum(loadings, names) if lines is None else lines:
        return _loading_lines(loadings, names, measure, largest, ax)
    ax, shown = _rows(ax, np.abs(loadings).max(axis=1), names, "loadings")
    limit = 1.0 if measure == "Correlation" else largest
    image = ax.imshow(loadings[shown], cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto")
    if k <= 12:
        for (row, column), value in np.ndenumerate(loadings[shown]):
            colour = "white" if abs(value) > 0.6 * limit else "black"
            text = f"{value:z.2f}".replace("-", "\N{MINUS SIGN}")
            ax.text(column, row, text, ha="center", va="center", size="x-small", color=colour)
    ticks = range(0, k, -(-k // 12))
    ax.set_xticks(ticks, [str(tick + 1) for tick in ticks])
    ax.set_xlabel("Component")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    ax.figure.colorbar(image, ax=ax, label=measure)
    return ax


def _loading_lines(
    loadings: np.ndarray, names: Any, measure: str, largest: float, ax: Axes | None
) -> Axes:
    k = loadings.shape[1]
    ax = prepare(ax, np.clip(0.8 + 0.6 * k, HEIGHT, 9))
    along = _along(ax, names, len(loadings))
    # More lines than a few would tangle, so each then gets a baseline of its own.
    bases = -2.1 * largest * np.arange(k) * (k > _OVERLAID)
    for i, colour in zip(range(k), cycle(COLOURS)):
        ax.plot(along, bases[i] + loadings[:, i], color=colour, lw=1.2, label=f"Component {i + 1}")
    for base in np.unique(bases):
        ax.axhline(base, color=GREY, linewidth=0.6, zorder=1)
    if k > _OVERLAID:
        ticks = range(0, k, -(-k // 20))
        ax.set_yticks(bases[ticks], [str(tick + 1) for tick in ticks])
        ax.set_ylabel(f"Component ({measure.lower()}, within ±{largest:.2g})")
    else:
        ax.set_ylabel(measure)
        legend(ax)
    return ax


def plot_coefficients(
    coefficients: np.ndarray,
    names: Any = None,
    se: np.ndarray | None = None,
    *,
    target_names: Any = None,
    measure: str = "Coefficient",
    lines: bool | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw coefficients, (p,) or (targets, p), as ``lines`` (by default if `is_spectrum`) or bars.

    Standard errors ``se`` of the same shape add a margin of two either way.
    """
    values = read(np.atleast_2d(coefficients), "coefficients", 2)
    margins = None if se is None else 2 * np.reshape(se, values.shape)
    count, p = values.shape
    check_length(p, names=names)
    check_length(count, target_names=target_names)
    targets = list(zip(range(count), cycle(COLOURS)))
    entries: list[Any] = []
    drawn: Any
    if is_spectrum(values.T, names) if lines is None else lines:
        ax = prepare(ax)
        along = _along(ax, names, p)
        for j, colour in targets:
            entries += ax.plot(along, values[j], color=colour, linewidth=1.2)
            if margins is not None:
                low, high = values[j] - margins[j], values[j] + margins[j]
                drawn = ax.fill_between(along, low, high, fc=colour, alpha=0.25)
        ax.axhline(0, color=GREY, linewidth=0.6, zorder=1)
        ax.set_ylabel(measure)
    else:
        ax, shown = _rows(ax, np.abs(values).max(axis=0), names, "coefficients", min(count, 3))
        for j, colour in targets:
            rows, bars = np.arange(len(shown)) + 0.8 * ((j + 0.5) / count - 0.5), values[j, shown]
            entries.append(ax.barh(rows, bars, 0.8 / count, color=colour))
            if margins is not None:
                low, high = bars - margins[j, shown], bars + margins[j, shown]
                drawn = ax.hlines(rows, low, high, "black", linewidth=1)
        ax.axvline(0, color=GREY, linewidth=0.6)
        ax.set(xlabel=measure, ylim=(len(shown) - 0.4, -0.6))
    titles = named(target_names, range(count), "target {}")
    keys = list(zip(entries, titles, strict=True)) if count > 1 else []
    legend(ax, keys if margins is None else [*keys, (drawn, "± two standard errors")])
    return ax


def _along(ax: Axes, names: Any, p: int) -> np.ndarray:
    """Set up the x axis of a spectrum, in the columns' order, and return their places on it."""
    along, unit = _numbers(names) or (np.arange(p), "")
    ax.set_xlabel(f"Column ({unit})" if len(unit) > 1 else "Column", parse_math=False)
    if p > 1:
        ax.set_xlim(along[0], along[-1])
    if names is not None and _numbers(names) is None:
        ticks = np.unique(np.linspace(0, p - 1, 6).astype(int))
        ax.set_xticks(ticks, named(names, ticks), rotation=30, ha="right", parse_math=False)
    return along


def _rows(
    ax: Axes | None, sizes: np.ndarray, names: Any, what: str, bars: int = 1
) -> tuple[Axes, np.ndarray]:
    """Give a named row to each column, or to the strongest of many, and return which those are."""
    p = len(sizes)
    shown = np.arange(p) if p <= FEW else np.sort(np.argsort(-sizes, kind="stable")[:_STRONGEST])
    ax = prepare(ax, 1.2 + (0.16 + 0.06 * bars) * len(shown))
    ax.set_yticks(range(len(shown)), named(names, shown, "x{}"), size="small", parse_math=False)
    if len(shown) < p:
        ax.set_ylabel(f"The {len(shown)} of {p:,} columns with the largest {what}")
    return ax, shown
