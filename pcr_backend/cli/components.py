"""The kept components of a fit, as columns for the files, and their rotation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..report import Grid
from .fitting import Fit
from .options import Options
from .reading.cells import Numbers
from .transcript import Transcript

if TYPE_CHECKING:
    from .. import PLS, Rotation

#: Columns of numbers, by name.
Columns = dict[str, Numbers]
_SMALL = 0.3  # the usual line under which a loading is not worth reading
_MOST_ROWS, _MOST_COLUMNS = 100, 12


def numbered(pattern: str, matrix: Numbers) -> Columns:
    """Name a matrix's columns, from 1."""
    return {pattern.format(place): column for place, column in enumerate(matrix.T, 1)}


@dataclass(frozen=True, eq=False)
class Components:
    loadings: Columns  # a number for each feature
    scores: Callable[[Numbers], Columns]  # from rows of the table

    @classmethod
    def principal(cls, fit: Fit, k: int, rotation: Rotation | None, options: Options) -> Components:
        table, spectrum = fit.table, fit.spectrum
        loadings = numbered("PC{}", spectrum.loadings(k))
        loadings |= numbered("PC{}_correlation", spectrum.loadings(k, kind="correlations"))
        if rotation is not None:
            loadings |= numbered("RC{}", rotation.loadings) | {
                "communality": rotation.communalities
            }

        def scores(values: Numbers) -> Columns:
            rows = table.named(values)
            plain = spectrum.scores(rows, k, missing=table.gap_policy, device=options.device)
            return with_rotated(plain, rotation)

        return cls(loadings, scores)

    @classmethod
    def of_pls(cls, fit: Fit, model: PLS) -> Components:
        loadings = numbered("PLS{}", model.components_.T) | numbered(
            "PLS{}_loading", model.loadings_.T
        )
        return cls(loadings, lambda rows: numbered("PLS{}", model.transform(fit.table.named(rows))))


def with_rotated(scores: Numbers, rotation: Rotation | None) -> Columns:
    rotated = {} if rotation is None else numbered("RC{}", scores @ rotation.score_matrix)
    return numbered("PC{}", scores) | rotated


def describe_rotation(rotation: Rotation, names: list[str], transcript: Transcript) -> None:
    loadings, shares = rotation.loadings, rotation.explained_variance_ratio
    grid = loadings_grid(numbered("RC{}", loadings), names, rotation.communalities, _SMALL)
    heads = grid.rows[0][1:-1]
    grid.rows.append(["variance", *(f"{x:z.1%}" for x in (*shares[: len(heads)], shares.sum()))])
    blank = f"blank under {_SMALL} unless a row's largest"
    transcript.table(f"Loadings after {rotation.method}, {blank}{left_out(loadings)}", grid)
    if rotation.method != "varimax" and len(heads) > 1:
        pairs = zip(heads, rotation.correlations[:, : len(heads)], strict=False)
        rows = [[head, *(f"{x:z.2f}" for x in row)] for head, row in pairs]
        transcript.table("Their correlations", Grid([["", *heads], *rows], "<" + ">" * len(heads)))
    transcript.fields["rotation"] = {
        "method": rotation.method,
        "loadings": loadings.tolist(),
        "communalities": rotation.communalities.tolist(),
        "correlations": rotation.correlations.tolist(),
        "explained_variance_ratio": shares.tolist(),
    }


def loadings_grid(
    loadings: Columns, names: list[str], communalities: Numbers | None = None, small: float = 0
) -> Grid:
    """Sort the features by their main component. Of very many, list each component's strongest."""
    heads = list(loadings)[:_MOST_COLUMNS]
    matrix = np.column_stack([loadings[head] for head in heads])
    sizes = np.abs(matrix)
    main, strongest = sizes.argmax(axis=1), np.argsort(-sizes.max(axis=1), kind="stable")
    each = _MOST_ROWS // len(heads) if len(names) > _MOST_ROWS else None
    rows = [["", *heads, *(["communality"] * (communalities is not None))]]
    for j in np.concat([strongest[main[strongest] == i][:each] for i in range(len(heads))]):
        cells = [
            f"{x:z.2f}" * bool(abs(x) >= small or i == main[j]) for i, x in enumerate(matrix[j])
        ]
        rows.append(
            [names[j], *cells, *([] if communalities is None else [f"{communalities[j]:.2f}"])]
        )
    return Grid(rows, "<" + ">" * (len(rows[0]) - 1))


def left_out(loadings: Numbers) -> str:
    """Say so, in a title, if `loadings_grid` cannot show all of a matrix."""
    whole = loadings.shape[0] <= _MOST_ROWS and loadings.shape[1] <= _MOST_COLUMNS
    return "" if whole else " (only the strongest; --loadings writes them all)"
