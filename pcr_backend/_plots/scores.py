"""The rows in the plane of two components, alone or with the columns as arrows."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from .figure import GREY, check_length, label_points, named, prepare, read, settle
from .groups import draw_cloud

_ALL_ARROWS, _SOME_ARROWS = 30, 12  # up to the first many columns all get one; else the second


def plot_scores(
    scores: np.ndarray,
    shares: np.ndarray | None = None,
    groups: Any = None,
    *,
    components: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw two ``components`` of (n, k) scores, counted from 0 and by default the first two.

    ``shares`` (k,) are their shares of the variance. ``groups`` (n,) are labels or continuous
    values, and may be missing. A single component is drawn against the row number.
    """
    scores = read(scores, "scores", 2)
    chosen = _chosen(components, scores.shape[1])
    check_length(len(scores), groups=groups)
    points, titles = scores[:, chosen], _titles(chosen, shares)
    if len(chosen) == 1:
        points, titles = np.c_[np.arange(len(scores)), points], ["Row", *titles]
    ax = _plane(ax, titles, 4.6)
    draw_cloud(ax, points, groups)
    return ax


def plot_biplot(
    scores: np.ndarray,
    loadings: np.ndarray,
    shares: np.ndarray | None = None,
    groups: Any = None,
    *,
    names: Any = None,
    components: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw `plot_scores`, with an arrow for each column's (p, k) correlations with the components.

    The scores are scaled to a mean square of 1, so that a row's projection on an arrow tracks its
    value in that column (Gabriel, 1971). A circle gives the arrows' scale. Of many columns, only
    the strongest that differ from each other are drawn.
    """
    scores, loadings = read(scores, "scores", 2), read(loadings, "loadings", 2)
    check_length(len(loadings), names=names)
    check_length(len(scores), groups=groups)
    chosen = _chosen(components, scores.shape[1])
    if len(chosen) == 1:
        raise ValueError("A biplot needs 2 components, but has 1. Keep more, or plot the loadings.")
    points, arrows = scores[:, chosen], loadings[:, chosen]
    known = np.isfinite(points).all(axis=1)
    spread = np.sqrt(np.sum(points[known] ** 2, axis=0) / max(known.sum(), 1))
    points = points / np.where(spread > 0, spread, 1)
    ax = _plane(ax, [f"{title}, standardised" for title in _titles(chosen, shares)], 5.8)
    draw_cloud(ax, points, groups, fade=0.5)
    radius, shown = max(3.0, 0.75 * np.abs(points[known]).max(initial=0)), _strongest(arrows)
    reach = max(np.ceil(10 * np.hypot(*arrows.T).max() - 1e-6) / 10, 0.1)
    tips = radius / reach * arrows[shown]
    ax.add_patch(Circle((0, 0), radius, fill=False, color=GREY, linestyle=":", linewidth=0.8))
    pen = {"arrowstyle": "-|>", "color": "0.15", "lw": 0.8, "shrinkA": 0, "shrinkB": 0}
    for tip in tips:
        ax.annotate("", tuple(tip), (0, 0), arrowprops=pen | {"mutation_scale": 8})
    ax.update_datalim(1.15 * radius * np.array([[-1, -1], [1, 1]]))
    ax.set_aspect("equal", adjustable="datalim")
    note = f"Circle: a correlation of {reach:g}."
    if len(shown) < len(arrows):
        note += f" Arrows: {len(shown)} of {len(arrows):,} columns."
    ax.set_title(note, loc="right", size="small", color="0.35")
    shafts = (np.linspace(0, 1, 40)[:, None, None] * tips).reshape(-1, 2)
    settle(ax)
    label_points(ax, tips, named(names, shown, "x{}"), shafts)
    return ax


def _chosen(components: Sequence[int] | None, k: int) -> list[int]:
    if k == 0:
        raise ValueError("There is nothing to plot: no component was kept. Ask for at least 1.")
    chosen = list(range(min(k, 2)) if components is None else np.atleast_1d(components))
    if len(chosen) not in (1, 2) or not all(
        isinstance(i, Integral) and i in range(k) for i in chosen
    ):
        raise ValueError(
            f"components={components!r} cannot be drawn: there are {k}, counted from 0. "
            f"Give one or two whole numbers from 0 to {k - 1}."
        )
    return chosen


def _titles(chosen: list[int], shares: np.ndarray | None) -> list[str]:
    return [
        f"Component {i + 1}" + ("" if shares is None else f" ({shares[i]:.1%} of the variance)")
        for i in chosen
    ]


def _plane(ax: Axes | None, titles: list[str], height: float) -> Axes:
    ax = prepare(ax, height)
    ax.axhline(0, color="0.88", linewidth=0.8, zorder=0)
    ax.axvline(0, color="0.88", linewidth=0.8, zorder=0)
    ax.set(xlabel=titles[0], ylabel=titles[1])
    return ax


def _strongest(arrows: np.ndarray) -> np.ndarray:
    """Choose the columns to draw, longest first. Neighbours in a spectrum would all coincide."""
    lengths = np.hypot(*arrows.T)
    left = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths > 0)]
    if len(left) <= _ALL_ARROWS:
        return left
    kept: list[int] = []
    while len(left) and len(kept) < _SOME_ARROWS:
        kept.append(left[0])
        left = left[np.hypot(*(arrows[left] - arrows[left[0]]).T) > 0.15 * lengths.max()]
    return np.array(kept)
