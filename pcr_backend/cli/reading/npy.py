"""A NumPy .npy file, mapped into memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..options import Options
from .cells import Spelling
from .source import Block, FileReader, block_rows, head_rows


def read_npy(path: Path, options: Options) -> FileReader:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path.name} is not a .npy file of numbers ({error}).") from None
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{path.name} holds {array.dtype} values in the shape {array.shape}, "
            "but a table has rows and columns of real numbers."
        )
    n_rows, width = array.shape
    dtype = {"e": np.float16, "f": np.float32}.get(array.dtype.char, np.float64)

    def blocks(width: int, numeric: Sequence[int]) -> Iterator[Block]:
        for start in range(0, n_rows, block_rows(width)):
            part = np.asarray(array[start : start + block_rows(width)], dtype)
            yield Block(part, {}, (start + len(part)) / n_rows)

    return FileReader(
        head=Block(np.asarray(array[: head_rows(width)], np.float64), {}),
        blocks=blocks,
        spelling=Spelling(),
        names=[f"x{index}" for index in range(width)],
        precisions=dict.fromkeys(range(width), dtype),
    )
