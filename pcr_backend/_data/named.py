"""Column names for an array that is not a data frame."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .reading import read_table


def with_names(x: Any, names: Iterable[str], /) -> object:
    """Name an array's columns, as a data frame would, without copying it.

    Parameters
    ----------
    x : array of shape (..., n, p)
    names : p strings

    Returns
    -------
    object
        To be passed wherever this library takes a table or a batch. It has no other use.

    Examples
    --------
    >>> x = pcr.with_names(np.eye(3), ["height", "width", "depth"])
    >>> pcr.spectrum(x).feature_names
    ('height', 'width', 'depth')
    """
    table, names = read_table(x), tuple(map(str, names))
    if len(names) != table.shape[-1]:
        raise ValueError(f"x has {table.shape[-1]} columns, but there are {len(names)} names.")
    return replace(table, output=replace(table.output, names=names))
