"""Consecutive folds for rows whose number is not known in advance.

A stream keeps the moments of consecutive blocks of rows. Whenever it would have too many, the
block length doubles and neighbours merge. The length depends only on the number of rows so far,
so the blocks do not depend on how the rows were batched. Each fold is a run of whole blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from ..._data.moments import Moments
from .folds import consecutive_edges
from .stacks import totals

# Two blocks for each fold leave every fold at least one, even just after they have merged. More
# bring the folds' edges closer to a table's, and are kept while their matrices fit in `_BYTES`.
_LEAST_PER_FOLD, _MOST_PER_FOLD, _BYTES = 2, 8, 1 << 23


@dataclass(frozen=True, eq=False)
class Block:
    length: int  # rows, with or without weight
    moments: Moments


def most_blocks(n_folds: int, width: int) -> int:
    """How many blocks a stream keeps, where its joint moments have this order."""
    if n_folds == 1:
        return 1
    affordable = _BYTES // (8 * width * width)
    return max(min(affordable, _MOST_PER_FOLD * n_folds), _LEAST_PER_FOLD * n_folds)


def _block_length(n: int, most: int) -> int:
    """The least power of two that cuts n rows into no more than ``most`` blocks."""
    return 1 << (max(n - 1, 0) // most).bit_length()


def cut_batch(before: Sequence[Block], n: int, most: int) -> list[slice]:
    """Cut the n rows that follow the blocks ``before``, wherever a new block will start."""
    seen = sum(block.length for block in before)
    length = _block_length(seen + n, most)
    edges = sorted({0, *range(-seen % length, n, length), n})
    return [slice(*edge) for edge in pairwise(edges)]


def coarsened(blocks: Sequence[Block], most: int) -> tuple[Block, ...]:
    """Merge the neighbours that start within one block length, so that at most ``most`` remain."""
    if not blocks:
        return ()
    edges = np.cumsum([0, *(block.length for block in blocks)])
    places = (edges[:-1] // _block_length(int(edges[-1]), most)).tolist()
    runs = [list(run) for _, run in groupby(range(len(blocks)), places.__getitem__)]
    merged = totals([[blocks[index].moments for index in run] for run in runs])
    return tuple(
        Block(sum(blocks[index].length for index in run), moments)
        for run, moments in zip(runs, merged, strict=True)
    )


def folds_of(lengths: Sequence[int], n_folds: int) -> list[int]:
    """Give each block the fold that its middle row would have in a table of all the rows."""
    sizes = np.array(lengths, dtype=np.int64)
    middles = np.cumsum(sizes) - (sizes + 1) // 2
    edges = consecutive_edges(int(sizes.sum()), n_folds)
    return list(map(int, np.searchsorted(edges, middles, side="right") - 1))
