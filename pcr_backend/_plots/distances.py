"""Each row's distance within the model, against its distance from it."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .figure import (
    ACCENT,
    COLOURS,
    check_length,
    dots,
    label_points,
    legend,
    named,
    prepare,
    read,
    settle,
)

_ALL_LABELS, _SOME_LABELS = 15, 10  # up to the first many flagged rows all get one; else the second


def plot_distances(
    t2: np.ndarray,
    q: np.ndarray,
    t2_limit: float,
    q_limit: float,
    outside: np.ndarray | None = None,
    *,
    row_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw Hotelling's T² (n,) against the squared residual Q (n,), with their limits.

    ``outside`` flags rows, by default those past either limit, and the furthest are labelled.
    Rows with NaN are left out, and infinite values stand at the edge.
    """
    points = np.c_[read(t2, "t2", 1), read(q, "q", 1)]
    check_length(len(points), outside=outside, row_names=row_names)
    limits = np.array([float(t2_limit), float(q_limit)])
    known = ~np.isnan(points).any(axis=1)
    flagged = known & ((points > limits).any(axis=1) if outside is None else np.asarray(outside))
    ax = prepare(ax, 4.4)
    edges = [_fit_axis(ax, "xy"[i], points[known, i], limits[i]) for i in range(2)]
    points = np.minimum(points, edges)
    style = dots(int(known.sum()))
    inside = ax.plot(*points[known & ~flagged].T, "o", color=COLOURS[0], **style)[0]
    beyond = ax.plot(*points[flagged].T, "^", color=ACCENT, **style)[0]
    entries = [
        (inside, f"inside: {(known & ~flagged).sum():,}"),
        (beyond, f"outside: {flagged.sum():,}"),
    ]
    for name, limit, rule, dashes in zip(
        ("T²", "Q"), limits, (ax.axvline, ax.axhline), ("--", ":"), strict=True
    ):
        if np.isfinite(limit):
            entries.append(
                (rule(limit, color="0.25", ls=dashes, lw=1), f"{name} limit: {limit:.3g}")
            )
        else:
            entries.append((ax.plot([], [], " ")[0], f"no {name} limit"))
    ax.set(xlabel="Hotelling's T² (within the model)", ylabel="Squared residual Q (off the model)")
    legend(ax, entries)
    excess = (points / np.where(limits > 0, limits, edges)).max(axis=1)
    worst = np.flatnonzero(flagged)[np.argsort(-excess[flagged], kind="stable")]
    worst = worst[: _SOME_LABELS if len(worst) > _ALL_LABELS else None]
    ax.plot(*points[worst].T, "^", color=ACCENT, ms=5.5, mew=0)
    settle(ax)
    label_points(ax, points[worst], named(row_names, worst), points[known])
    return ax


def _fit_axis(ax: Axes, axis: str, values: np.ndarray, limit: float) -> float:
    """Give an axis the scale and range that show its values and limit; return the largest."""
    shown = np.append(values, limit)
    positive = shown[np.isfinite(shown) & (shown > 0)]
    if not len(positive):
        ax.set(**{f"{axis}lim": (-0.1, 1.1), f"{axis}ticks": [0]})
        return 1.0
    top = float(positive.max()) * (2 if np.isinf(values).any() else 1)
    # A few huge values would press the rest, and the limit, against the axis.
    if top > 30 * min(np.median(positive), limit if limit > 0 else np.inf):
        floor = min(np.quantile(positive, 0.02), limit if limit > 0 else np.inf)
        margin = np.exp(0.06 * (np.log(top) - np.log(floor)))
        if shown[np.isfinite(shown)].min() >= floor / 10:
            ax.set(**{f"{axis}scale": "log", f"{axis}lim": (positive.min() / margin, top * margin)})
        else:  # linear near 0, which a logarithm cannot show
            knee, decades = 10 ** np.floor(np.log10(floor)), np.log10(top) - np.log10(floor)
            getattr(ax, f"set_{axis}scale")("symlog", linthresh=knee, linscale=0.5 + decades / 10)
            ax.set(**{f"{axis}lim": (-0.2 * knee, top * margin)})
    else:
        ax.set(**{f"{axis}lim": (-0.02 * top, 1.08 * top)})
    return top
