"""A cloud of points, coloured by group or by a continuous value."""

import re
from collections import Counter
from itertools import cycle
from numbers import Real
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .figure import COLOURS, CROWD, dots, legend, short

_MARKERS = "os^Dv"
_MOST_GROUPS = 18
_UNKNOWN = "0.75"


def draw_cloud(ax: Axes, points: np.ndarray, groups: Any, fade: float = 1) -> None:
    """Draw (n, 2) points. Numbers that are not a few whole ones get a colour bar."""
    style = dots(len(points))
    style["alpha"] *= fade
    if groups is None:
        ax.plot(*points.T, "o", color=COLOURS[0], **style)
        return
    labels = _read_labels(groups, len(points))
    sizes = Counter(label for label in labels if label is not None)
    numeric = all(isinstance(label, Real) for label in sizes)
    if numeric and (len(sizes) > _MOST_GROUPS or any(label % 1 for label in sizes)):
        _draw_values(ax, points, np.array(labels, float), style, getattr(groups, "name", None))
        return
    room = _MOST_GROUPS - (len(sizes) > _MOST_GROUPS)
    kept = sorted(
        (label for label, _ in sizes.most_common(room)), key=None if numeric else _naturally
    )
    texts = [f"{x:.0f}" if isinstance(x, float) else short(x) for x in kept]
    palette: list[Any] = [COLOURS[i] for i in (0, 2, 1, 3, 4, 5, 6)]
    if len(kept) > len(palette):  # the markers then tell apart what the colours cannot
        palette = [colormaps["tab20"](i) for i in range(20) if i // 2 != 7]  # all but the greys
    looks = list(zip(palette[: len(kept)], cycle(_MARKERS)))
    texts += [f"{len(sizes) - len(kept):,} other groups", "missing"]
    looks += [("0.55", "o"), (_UNKNOWN, "X")]
    index = {label: i for i, label in enumerate(kept)} | {None: len(kept) + 1}
    codes = np.array([index.get(label, len(kept)) for label in labels])
    # A crowd is drawn in rounds, or the last group would bury the others.
    rounds, present = 10 if len(points) > CROWD else 1, np.unique(codes)
    for turn in range(rounds):
        for code in present:
            (colour, marker), own = looks[code], points[codes == code][turn::rounds]
            depth = 2 if code < len(kept) else 1.5
            ax.plot(*own.T, color=colour, marker=marker, zorder=depth, **style)
    keys = [Line2D([], [], color=c, marker=marker, ls="", ms=6, mew=0) for c, marker in looks]
    legend(ax, [(keys[code], texts[code]) for code in present], beside=True)


def _read_labels(groups: Any, n: int) -> list[Any]:
    """Return a plain label for each row, with None for every kind of missing one."""
    if isinstance(groups, list | tuple):  # where NumPy would turn a NaN among words into "nan"
        groups = np.array(groups, dtype=object)
    array = np.asarray(groups)
    if array.size != n:
        raise ValueError(f"groups has shape {array.shape}. Give one label for each of {n} rows.")
    if array.dtype.kind == "M":
        array = np.where(np.isnat(array), np.array(None), np.datetime_as_string(array, "auto"))
    return [None if _is_missing(label) else label for label in array.ravel().tolist()]


def _naturally(label: Any) -> str:
    """A sort key that puts "batch 9" before "batch 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(label))


def _is_missing(label: Any) -> bool:
    try:
        return bool(label != label)
    except TypeError:  # pandas's NA has no truth value
        return True


def _draw_values(
    ax: Axes, points: np.ndarray, values: np.ndarray, style: dict[str, Any], name: Any
) -> None:
    known, area = np.isfinite(values), style["ms"] ** 2
    x, y = points[known].T
    cloud = ax.scatter(x, y, area, values[known], lw=0, rasterized=style["rasterized"])
    ax.figure.colorbar(cloud, ax=ax).set_label(short(name or ""), parse_math=False)
    if not known.all():
        ax.plot(*points[~known].T, "X", color=_UNKNOWN, zorder=0.9, label="missing", **style)
        legend(ax)
