"""SPSS, Stata and SAS files, held in memory."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat

from ..options import Options
from ..wording import listing
from .cells import MISSING, spelling_of
from .source import Block, FileReader

_READERS = {".zsav": "sav", ".xpt": "xport"}  # the others are named after their suffix


def read_statistical(path: Path, options: Options) -> FileReader:
    """Values that the file declares missing are gaps. Codes with labels are items or categories."""
    suffix = path.suffix.lower()
    read = getattr(pyreadstat, f"read_{_READERS.get(suffix, suffix[1:])}")
    encoding = {"encoding": options.encoding} if options.encoding else {}
    try:
        frame, about = read(path, output_format="polars", **encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(f"{path.name} is not a readable {suffix} file ({error}).") from None

    numbers, text, declared, coded = np.full(frame.shape, np.nan, order="F"), {}, {}, []
    label_sets = list(about.variable_value_labels.values())
    for index, column in enumerate(frame):
        if not column.dtype.is_numeric():
            text[index] = column.cast(pl.String)
            continue
        column = column.cast(pl.Float64).fill_nan(None)
        numbers[:, index] = column.to_numpy()
        labels = about.variable_value_labels.get(column.name, {})
        if not labels or not set(column.drop_nulls().unique()) <= labels.keys():
            continue
        # SPSS calls most codes nominal unasked, but labels that several columns share are a scale.
        ordered = about.variable_measure.get(column.name) in ("ordinal", "scale")
        if ordered or label_sets.count(labels) >= 3:
            coded.append(column.name)
        else:
            text[index] = pl.Series([labels.get(code) for code in column], dtype=pl.String)
            declared[index] = "text"

    notes = [f"Read as their codes, not their value labels: {listing(coded)}."] * bool(coded)
    if declared:
        names = listing([frame.columns[index] for index in declared])
        notes.append(f"Read as categories, by their value labels: {names}.")
    block = Block(numbers, text)
    head = block.head()
    return FileReader(
        head=head,
        blocks=lambda *_: iter([block]),
        spelling=spelling_of(head.words(), options.decimal, (*MISSING, *options.na)),
        names=frame.columns,
        declared=declared,
        notes=notes,
    )
