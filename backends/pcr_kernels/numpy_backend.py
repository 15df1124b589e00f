"""NumPy: blocks that fit the cache, one thread to a core, and LAPACK's partial solvers."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from math import prod
from typing import Any, TypeVar

import numpy as np

from . import awkward, convert, machine
from .blocks import Array, spans
from .compressed import Compressed
from .gram import FLOAT32_ROWS, Columns
from .numpy_namespace import Namespace
from .scipy_rows import ScipyRows
from .standard import Backend

Item = TypeVar("Item")
Result = TypeVar("Result")

_ARRAYS = (np.ndarray, np.generic)
_ONES = np.ones(512)
_RUN = 128  # rows in one small product
_LONG_ROW = 2048  # cells that make NumPy's cost for each row of a broadcast negligible


class NumpyBackend(Backend):
    block_bytes = 1 << 22
    is_host = keeps_tiny_columns = True

    def __init__(self) -> None:
        self.xp = Namespace()
        self.data_device = self.device = "cpu"
        self.has_float64 = True

    def reader(self, x: Array, *, graph: bool = False) -> tuple[Backend, Array]:
        if not convert.is_sparse(x):
            return self, np.asarray(x) if isinstance(x, _ARRAYS) else x
        return self, x if isinstance(x, Compressed) else ScipyRows.of(x)

    def fetch(self, *arrays: Array) -> Sequence[np.ndarray]:
        return arrays

    def put(self, x: Array, dtype: str = "float64", device: Any = None) -> Array:
        return np.asarray(x if isinstance(x, _ARRAYS) else convert.to_numpy(x), dtype)

    def full(self, shape: tuple[int, ...], value: float) -> Array:
        return np.full(shape, float(value)) if shape else np.float64(value)

    def copy(self, x: Array) -> Array:
        return np.array(x, order="C")

    def tuned_for(self, shape: tuple[int, ...]) -> AbstractContextManager[Any]:
        n, p = shape[-2:]
        blocks = prod(shape[:-2]) * (n // FLOAT32_ROWS if n >= p else p // 1024)
        if prod(shape) >= 1 << 21 and _spreads(blocks, min(n, p)):
            return self.sharing()
        return nullcontext()

    def sharing(self) -> AbstractContextManager[Any]:
        # One small product must not wake the BLAS threads: they would spin for a tenth of a
        # second, and halve the speed of the next pass.
        return machine.single_threaded_blas()

    def share(
        self, work: Callable[[Iterable[Item]], Result], items: Sequence[Item], *, side: int = 0
    ) -> list[Result]:
        if len(items) < 2 or not _spreads(len(items), side):
            return [work(items)]
        return machine.in_threads(work, items, min(machine.threads(), len(items)))

    def _difference(self, x: Array, shift: Array, dtype: str) -> Array:
        if not isinstance(x, np.ndarray):
            x = self.put(x, dtype)
        fold = _fold(x)
        if fold == 1:
            return np.subtract(x, shift, dtype=dtype, casting="unsafe")
        long = x.reshape(-1, fold * x.shape[1])
        return np.subtract(long, np.tile(shift, fold), dtype=dtype).reshape(x.shape)

    def gram(self, block: Array) -> Array:
        n, p = block.shape[-2:]
        if block.ndim > 2 or n < 8 * _RUN or not block.flags.c_contiguous:
            return block.mT @ block
        if not 16 <= p <= machine.widest_small_product(block.itemsize):
            return block.T @ block
        return _gram_by_strips(block)

    def sums_and_products(
        self, x: Array, shift: Array, roots: Array | None, dtype: str, precise: Columns
    ) -> tuple[Array, Array]:
        if dtype == "float32" and roots is None:
            return awkward.sums_and_products(self, x, shift, precise)
        return super().sums_and_products(x, shift, roots, dtype, precise)

    def column_sums(self, block: Array) -> Array:
        n, p = block.shape[-2:]
        if block.itemsize == 8 and n <= len(_ONES):
            return _ONES[:n] @ block
        # A long running sum of equal terms is biased, so BLAS adds only 64 at a time.
        runs, ones = n // 64, np.ones(64, block.dtype)
        total = np.add.reduce(block[..., 64 * runs :, :], axis=-2, dtype=np.float64)
        if not runs:
            return total
        whole = block[..., : 64 * runs, :]
        if block.strides[-2] == p * block.strides[-1]:
            parts = (ones @ whole.reshape(*block.shape[:-2], 64, -1)).reshape(
                *total.shape[:-1], -1, p
            )
        else:
            parts = (whole.mT.reshape(*total.shape, runs, 64) @ ones).mT
        return total + self.column_sums(parts.astype(np.float64, copy=False))

    def column_squares(self, block: Array) -> Array:
        if block.itemsize == 8:
            return np.einsum("...ij,...ij->...j", block, block)
        return awkward.column_squares(self, block)

    def block_rows(self, width: int, dtype: str) -> int:
        rows = super().block_rows(width, dtype)
        return min(rows - rows % _RUN or rows, 1 << 16)

    def affine(self, block: Array, matrix: Array, bias: Array, out: Array, cells: Any) -> Array:
        result = np.matmul(block, matrix, out=out[cells])
        fold = _fold(result)
        if fold > 1:
            result, bias = result.reshape(-1, fold * result.shape[1]), np.tile(bias, fold)
        result += bias
        return np.isfinite(np.vdot(result, result)) or np.isfinite(result).all()

    def eigvalsh(self, matrix: Array) -> Array:
        return np.concat(self._each(np.linalg.eigvalsh, matrix))[..., ::-1]

    def eigh(self, matrix: Array) -> tuple[Array, Callable[[int], Array]]:
        if matrix.ndim == 2 and len(matrix) > 256:
            from .lapack import lazy_eigh

            return lazy_eigh(matrix)
        parts = self._each(np.linalg.eigh, matrix)
        values, vectors = parts[0] if len(parts) == 1 else map(np.concat, zip(*parts, strict=True))
        return values[..., ::-1], lambda k: self.copy(vectors.mT[..., : -k - 1 : -1, :])

    def rough_eigh(self, matrix: Array) -> tuple[Array, Callable[[int], Array]] | None:
        if matrix.ndim > 2 or len(matrix) < 500:
            return None
        from .lapack import lazy_eigh

        return lazy_eigh(matrix, "float32")

    def symmetric_inverse(self, matrix: Array) -> Array:
        if matrix.ndim > 2 or len(matrix) <= 512:
            return np.linalg.inv(matrix)
        from .lapack import cholesky_inverse

        return cholesky_inverse(matrix)

    def qr_triangle(self, matrix: Array) -> Array:
        return np.linalg.qr(matrix, mode="r")

    def _each(self, solve: Callable[[Array], Result], matrix: Array) -> list[Result]:
        """Solve a stack of matrices in consecutive parts, on all cores."""
        if matrix.ndim == 2:
            return [solve(matrix)]
        cuts = spans(len(matrix), (1 << 15) // prod(matrix.shape[1:]))
        shares = self.share(
            lambda share: [solve(matrix[cut]) for cut in share], cuts, side=matrix.shape[-1]
        )
        return [part for share in shares for part in share]


host = NumpyBackend()


def _spreads(blocks: int, side: int) -> bool:
    """Whether a block for each thread beats leaving each product to the BLAS threads."""
    threads = machine.threads()
    may_idle = side > 512 and blocks % threads  # while another thread does one more long block
    least = 0 if side <= 256 else 8 * threads if may_idle else 2 * threads
    return threads > 1 and side <= 1024 and blocks >= least


def _fold(x: np.ndarray) -> int:
    """How many of a narrow block's rows to treat as one long row."""
    if x.size < 1 << 15 or x.ndim != 2 or not x.flags.c_contiguous:
        return 1
    return int(np.gcd(len(x), 1 << (_LONG_ROW // x.shape[1] // 2).bit_length()))


def _gram_by_strips(block: np.ndarray) -> np.ndarray:
    """One triangle as stacks of small products, which skip the packing that ``syrk`` pays for."""
    n, p = block.shape
    runs, rest = block[: n - n % _RUN].reshape(-1, _RUN, p), block[n - n % _RUN :]
    lower = np.zeros((p, p))
    for strip in spans(p, 16 if p <= 96 else 32):
        # NumPy would hand the first strip, a matrix times itself, to syrk: add a column to it.
        reach = strip.stop + (strip.start == 0 and strip.stop < p)
        parts = runs[..., strip].mT @ runs[..., :reach]
        total = np.ones(len(runs), block.dtype) @ parts.reshape(len(runs), -1)
        lower[strip, :reach] = total.reshape(-1, reach)
    full = np.where(np.tri(p, dtype=bool), lower, lower.T)
    return full + rest.T @ rest if len(rest) else full
