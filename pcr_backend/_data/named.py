"""Column names for an array that is not a data frame."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .reading import read_table


def with_names(x: Any, names: Iterable[str], /) -> object:
    table, names = read_table(x), tuple(map(str, names))
    if len(names) != table.shape[-1]:
        raise ValueError(f"x has {table.shape[-1]} columns, but there are {len(names)} names.")
    return replace(table, output=replace(table.output, names=names))
