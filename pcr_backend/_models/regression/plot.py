"""The plot of a cross-validated curve."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import MaxNLocator

_LINES = {"min_cv": ("C3", "--"), "one_sigma": ("C2", ":"), "randomization": ("C4", "-.")}


def plot_curve(
    measure: str, values: np.ndarray, se: np.ndarray, choices: dict[str, int], k: int, ax: Any
) -> Any:
    if ax is None:
        ax = plt.subplots(figsize=(6.4, 4), layout="constrained")[1]
    counts = np.arange(len(values))
    ax.plot(counts, values, color="C0", marker="o" if len(values) <= 40 else None, markersize=4)
    band = {"color": "C0", "alpha": 0.15, "linewidth": 0, "label": "± one standard error"}
    ax.fill_between(counts, values - se, values + se, **band)
    for method, count in choices.items():
        color, style = _LINES[method]
        ax.axvline(count, color=color, linestyle=style, linewidth=1, label=f"{method}: {count}")
    ax.plot(k, values[k], "o", color="black", fillstyle="none", markersize=11, label=f"chosen: {k}")
    ax.set(xlabel="Components", ylabel=f"Cross-validated {measure}")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(edgecolor="none", framealpha=1)
    return ax
