"""Predicted against measured values, and the residuals."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .figure import (
    ACCENT,
    COLOURS,
    GREY,
    check_length,
    dots,
    label_points,
    legend,
    named,
    prepare,
    read,
    settle,
)

_ACROSS, _MOST_TARGETS = 3, 12
_WORST = 3  # rows that get a label


def plot_predictions(
    measured: np.ndarray,
    predicted: np.ndarray,
    interval: tuple[np.ndarray, np.ndarray] | None = None,
    *,
    target_names: Any = None,
    row_names: Any = None,
    measure: str = "Predicted",
    ax: Axes | None = None,
) -> Axes:
    """Draw predictions against measurements, (n,) or (n, targets), over a panel of residuals.

    Each target gets its own pair of panels, within the space of ``ax``, and the first panel is
    returned. Of many targets the first 12 are drawn. Rows with NaN are left out. ``interval`` is
    the low and high ends, and is drawn about the residuals.
    """
    y, fit = read(measured, "y", 2), read(predicted, "the prediction", 2)
    ends = [read(end, "the interval", 2) for end in (() if interval is None else interval)]
    if any(each.shape != y.shape for each in (fit, *ends)):
        raise ValueError(
            f"y has shape {np.shape(measured)}, but the predictions have shape "
            f"{np.shape(predicted)}. Give one measured value, and one interval, for each."
        )
    check_length(len(y), row_names=row_names)
    check_length(y.shape[1], target_names=target_names)
    known, count = np.isfinite(y) & np.isfinite(fit), min(y.shape[1], _MOST_TARGETS)
    if not known.any():
        raise ValueError(
            "There is nothing to plot: no row has both a measurement and a prediction."
        )
    titles = named(target_names, range(count), "target {}" if count > 1 else "")
    if count < y.shape[1]:
        titles[-1] += f" ({y.shape[1] - count} more are not shown)"
    pairs, pending = _grid(ax, count), []
    for j, (main, below) in enumerate(pairs):
        rows = np.flatnonzero(known[:, j])
        true, guess = y[rows, j], fit[rows, j]
        main.set(xlabel="Measured", ylabel=measure)
        below.set(xlabel=measure, ylabel="Residual")
        heading = [titles[j], _draw(main, below, true, guess, [end[rows, j] for end in ends])]
        title = ("\n" if count > 1 else ": ").join(filter(None, heading))
        main.set_title(title, loc="left", size="medium", parse_math=False)
        worst = np.argsort(-np.abs(true - guess), kind="stable")[:_WORST]
        worst = worst[true[worst] != guess[worst]]
        for panel, cloud in ((main, np.c_[true, guess]), (below, np.c_[guess, true - guess])):
            panel.plot(*cloud[worst].T, "o", color=ACCENT, ms=5, mew=0)
            pending.append((panel, cloud[worst], named(row_names, rows[worst]), cloud))
    settle(pairs[0][0])
    for labels in pending:
        label_points(*labels)
    return pairs[0][0]


def _grid(ax: Axes | None, count: int) -> list[tuple[Axes, Axes]]:
    """Divide the space of ``ax`` into a main and a residual panel for each target."""
    down, across = -(-count // _ACROSS), min(count, _ACROSS)
    ax = prepare(ax, 5.8, 5.4) if count == 1 else prepare(ax, 4.8 * down, 3.6 * across)
    if (space := ax.get_subplotspec()) is None:
        raise ValueError("This plot has several panels, so ax must be a subplot, or None.")
    # Only a constrained layout makes room for the labels between nested panels.
    gaps = {} if ax.figure.get_constrained_layout() else {"hspace": 0.6, "wspace": 0.45}
    grid = space.subgridspec(2 * down, across, height_ratios=[2.4, 1] * down, **gaps)
    ax.set_subplotspec(grid[0, 0])
    pairs = []
    for j in range(count):
        row, column = divmod(j, across)
        main = prepare(ax.figure.add_subplot(grid[2 * row, column])) if j else ax
        pairs.append((main, prepare(ax.figure.add_subplot(grid[2 * row + 1, column], sharex=main))))
    return pairs


def _draw(main: Axes, below: Axes, y: np.ndarray, fit: np.ndarray, ends: list[np.ndarray]) -> str:
    """Draw one target, and return a line on how well it is predicted."""
    if not len(y):
        return "no rows"
    style, residuals = dots(len(y)), y - fit
    main.plot(y, fit, "o", color=COLOURS[0], **style)
    below.plot(fit, residuals, "o", color=COLOURS[0], **style)
    span = [min(y.min(), fit.min()), max(y.max(), fit.max())]
    main.plot(span, span, color=GREY, linewidth=1, zorder=1)
    below.axhline(0, color=GREY, linewidth=1, zorder=1)
    below.margins(y=0.15)
    if ends:
        rows = np.argsort(fit)[np.linspace(0, len(y) - 1, min(len(y), 500)).astype(int)]
        low, high = (end[rows] - fit[rows] for end in ends)
        band = below.fill_between(fit[rows], low, high, fc=COLOURS[0], alpha=0.15)
        held = np.mean((ends[0] <= y) & (y <= ends[1]))
        legend(below, [(band, f"interval, holding {held:.0%} of the rows")])
    error = np.mean(residuals**2)
    r2 = f", R² {1 - error / y.var():z.3f}" if np.ptp(y) > 0 else ""
    return f"RMSE {np.sqrt(error):.3g}{r2}"
