"""The cross-validated curve."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .figure import ACCENT, COLOURS, DASHES, FEW, legend, panels, prepare


def plot_curve(
    measure: str,
    values: np.ndarray,
    se: np.ndarray,
    choices: dict[str, int],
    k: int | None = None,
    ax: Axes | None = None,
    *,
    weights: np.ndarray | None = None,
) -> Axes:
    """Draw a ``measure`` and its standard error for each count from 0, and each method's choice.

    The count ``k`` is ringed. An averaged fit gives ``weights`` instead, one for each count from
    0, which go in a strip below.
    """
    axes = [prepare(ax, 4)] if weights is None else panels(ax, [0.7])
    ax, counts = axes[0], np.arange(len(values))
    ax.plot(counts, values, color=COLOURS[0], marker="o" if len(values) <= FEW else "", ms=4)
    band = "± one standard error"
    ax.fill_between(counts, values - se, values + se, fc=COLOURS[0], alpha=0.15, label=band)
    for i, (method, count) in enumerate(choices.items()):
        colour, dashes = COLOURS[1 + i % 3], DASHES[i % 3]
        ax.axvline(count, color=colour, linestyle=dashes, lw=1.2, label=f"{method}: {count}")
    if weights is not None:
        places, thickness = np.arange(len(weights)), np.clip(200 / len(values), 1, 10)
        axes[1].vlines(places, 0, weights, ACCENT, linewidth=thickness)
        axes[1].set(ylim=(0, None), ylabel="Weight")
        axes[1].yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    elif k is not None and k < len(values):
        ax.plot(k, values[k], "ko", fillstyle="none", markersize=11, label=f"chosen: {k}")
    ax.set_ylabel(f"Cross-validated {measure}")
    axes[-1].set_xlabel("Components")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend(ax)
    return ax
