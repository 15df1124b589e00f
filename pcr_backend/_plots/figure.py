"""What all plots share. No global style is touched, and colours are safe for colour blindness."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from mpl_toolkits.axes_grid1 import make_axes_locatable

COLOURS = ("#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#8C6D31", "#6A3D9A")
DASHES = ("--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)))
ACCENT, GREY = "#D55E00", "0.5"
FEW = 50  # points that can each have a marker, or columns a label
CROWD = 5000  # points past which a vector file holds them as a picture
WIDTH, HEIGHT = 6.4, 3.4  # inches
_LONGEST_NAME = 32


def prepare(ax: Axes | None, height: float = HEIGHT, width: float = WIDTH) -> Axes:
    if ax is None:
        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def panels(ax: Axes | None, strips: list[float]) -> list[Axes]:
    """Return the main axes, and strips of these heights under them that share their x axis."""
    ax, heights = prepare(ax, HEIGHT + sum(strips) + 0.3), [HEIGHT - 0.4, *strips]
    space = ax.get_subplotspec()
    if space is not None and ax.figure.get_constrained_layout():  # which overlooks a divider's axes
        grid = space.subgridspec(len(heights), 1, height_ratios=heights)
        ax.set_subplotspec(grid[0])
        below = [ax.figure.add_subplot(grid[i], sharex=ax) for i in range(1, len(heights))]
    else:
        add = make_axes_locatable(ax).append_axes
        below = [add("bottom", f"{x / heights[0]:.0%}", 0.1, sharex=ax) for x in strips]
    axes = [ax, *map(prepare, below)]
    for upper in axes[:-1]:
        upper.tick_params(labelbottom=False)
    return axes


def legend(ax: Axes, entries: Sequence[tuple[Any, str]] = (), *, beside: bool = False) -> None:
    """Put a legend above the axes or beside them, where no line can run through it.

    ``entries`` pairs artists with users' text. By default the artists' own labels serve.
    """
    entries = entries or list(zip(*ax.get_legend_handles_labels(), strict=True))
    if not entries:
        return
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    if not beside:
        inches = np.array([0.55 + 0.06 * len(text) for _, text in entries])
        columns = 1
        for rows in range(len(entries), 0, -1):  # the fewest that fit
            parts = np.array_split(inches, -(-len(entries) // rows))
            if sum(part.max() for part in parts) <= ax.bbox.width / ax.figure.dpi:
                columns = len(parts)
        ax.yaxis.get_offset_text().set(ha="right")  # a factor such as 1e-5 stands there too
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": columns}
    # The text goes in afterwards, as a legend leaves out a label that starts with an underscore.
    handles, blanks = [handle for handle, _ in entries], ["?"] * len(entries)
    box = ax.legend(handles, blanks, borderpad=0, frameon=False, fontsize="small", **place)
    for shown, (_, text) in zip(box.get_texts(), entries, strict=True):
        shown.set(text=text, parse_math=False)
    for key in box.get_lines():  # a crowd's dots are too faint to serve as a key
        key.set(alpha=1, markersize=max(key.get_markersize(), 5))


def dots(n: int) -> dict[str, Any]:
    """The style of a cloud of n points: smaller and fainter as it grows."""
    size, alpha = np.clip([25 / max(n, 1) ** 0.3, 4 / max(n, 1) ** 0.25], [1.5, 0.25], [5.5, 0.85])
    return {"linestyle": "", "ms": size, "alpha": alpha, "mew": 0, "rasterized": n > CROWD}


def short(name: Any) -> str:
    """Cut out the middle of a name that would crowd out the plot."""
    text, half = str(name), _LONGEST_NAME // 2
    return text if len(text) <= _LONGEST_NAME else f"{text[: half - 1]}…{text[-half:]}"


def named(names: Any, chosen: Any, form: str = "{}") -> list[str]:
    """Return the names at the ``chosen`` positions, or else the positions in this ``form``."""
    names = None if names is None else list(names)  # a Series would be indexed by its labels
    return [form.format(i) if names is None else short(names[i]) for i in chosen]


def read(values: Any, what: str, ndim: int) -> np.ndarray:
    """Return float64 values with ``ndim`` axes, refusing a stack."""
    array = np.asarray(values, np.float64)
    if array.ndim > ndim:
        raise ValueError(
            f"A plot shows one table, but {what} has shape {array.shape}, as a stack does. "
            "Pick one of them."
        )
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def check_length(n: int, **given: Any) -> None:
    for name, values in given.items():
        if values is not None and (isinstance(values, str) or len(values) != n):
            found = f"is {values!r}" if isinstance(values, str) else f"has {len(values)} entries"
            raise ValueError(f"{name} {found}, but there are {n} to label. Give one for each.")


def settle(ax: Axes) -> None:
    """Lay the finished figure out, so that distances on it can be measured."""
    ax.figure.figure.draw_without_rendering()  # the whole figure, even from a subfigure


def label_points(
    ax: Axes, points: np.ndarray, texts: Sequence[str], avoid: np.ndarray, colour: str = "black"
) -> None:
    """Write each text near its point: inside the axes, clear of the others, and off ``avoid``.

    Call `settle` first. Points are (n, 2), in data units.
    """
    unit = ax.figure.dpi / 72
    places = ax.transData.transform(points)
    cloud = ax.transData.transform(avoid[:: len(avoid) // 2000 + 1])
    angles = np.tile(np.arange(16) * np.pi / 8, 5)
    ways, gaps = np.c_[np.cos(angles), np.sin(angles)], np.repeat([4, 11, 19, 28, 38], 16)
    taken = [(place, np.full(2, 2 * unit)) for place in places]  # centres and half sizes
    style: dict[str, Any] = {"size": "x-small", "ha": "center", "va": "center", "color": colour}
    style |= {"textcoords": "offset points", "parse_math": False, "in_layout": False}
    for point, place, text in zip(points, places, texts, strict=True):
        note = ax.annotate(text, tuple(point), (0, 0), **style)
        half = np.array(note.get_window_extent().size) / 2 + unit
        offsets = ways * gaps[:, None] * unit + np.clip(1.5 * ways, -1, 1) * half
        centres = place + offsets
        cut_off = ((centres - half < ax.bbox.min) | (centres + half > ax.bbox.max)).any(axis=1)
        clashes = sum((np.abs(centres - at) < half + size).all(axis=1) for at, size in taken)
        covered = (np.abs(centres[:, None] - cloud) < half).all(axis=2).sum(axis=1)
        # Next to another labelled point, the text could be read as that one's.
        beside = (np.abs(centres[:, None] - places) < half + 6 * unit).all(axis=2)
        rivals = beside[:, (places != place).any(axis=1)].any(axis=1)
        best = np.argmin(200 * (cut_off + clashes) + 15 * rivals + 12 * np.log1p(covered) + gaps)
        taken.append((centres[best], half))
        note.remove()
        leader = {"arrowstyle": "-", "color": GREY, "lw": 0.5, "shrinkA": 0, "shrinkB": 2}
        ax.annotate(
            text,
            tuple(point),
            tuple(offsets[best] / unit),
            arrowprops=leader if gaps[best] > gaps[0] else None,
            bbox={"fc": "white", "ec": "none", "alpha": 0.7, "pad": 0.5},
            **style,
        )
