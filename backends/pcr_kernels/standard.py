"""Every primitive, on the array API standard alone. The other backends override what pays."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from math import prod
from typing import Any, TypeVar

import numpy as np

from . import convert, gram, machine
from .blocks import Array, row_bytes, spans, tiles
from .gram import Columns

Item = TypeVar("Item")
Result = TypeVar("Result")

WIDER_THAN_FLOAT64 = ("int64", "uint64", "float128")


@dataclass(frozen=True)
class Card:
    """A CUDA device."""

    capability: tuple[int, int]
    multiprocessors: int


class Backend:
    """One array library on one device. Dtypes are passed by name, so they suit any library.

    Attributes
    ----------
    xp : namespace
    data_device : device
        Where the data and the results are.
    device : device
        Where float64 arithmetic runs: ``data_device``, or the host if that has no float64.
    """

    block_bytes = 1 << 23
    planned_blocks = 32  # how many blocks have their shifts chosen in one go
    sample_rows = 31  # how many of a block's rows choose its shift
    on_gpu = False
    #: Whether the arrays are NumPy's, so that reading one costs nothing.
    is_host = False
    #: Whether float32 products are right even for columns whose squares underflow float32.
    keeps_tiny_columns = False
    #: The CUDA device that this backend computes on, if any.
    card: Card | None = None

    def __init__(self, xp: Any, device: Any) -> None:
        self.xp = xp
        self.data_device = device
        info = xp.__array_namespace_info__()
        self.has_float64 = "float64" in info.dtypes(device=device)
        self.device = device if self.has_float64 else xp.from_dlpack(np.empty(0)).device

    # Transfers

    def dtype_name(self, x: Array) -> str:
        return convert.dtype_name(x)

    def reader(self, x: Array, *, graph: bool = False) -> tuple["Backend", Array]:
        """Return the backend that should compute on ``x``, and the view of it to give that one.

        The view is outside any autograd graph, unless ``graph`` is set.
        """
        return self, x

    def owns(self, x: Array) -> bool:
        return hasattr(x, "__array_namespace__") and x.__array_namespace__() is self.xp

    def to_numpy(self, x: Array) -> np.ndarray:
        return convert.to_numpy(x)

    def fetch(self, *arrays: Array) -> Sequence[np.ndarray]:
        """Copy several small float64 arrays to the host, waiting for the device only once."""
        flat = self.to_numpy(self.xp.concat([self.xp.reshape(x, (-1,)) for x in arrays]))
        parts = np.split(flat, np.cumsum([prod(x.shape) for x in arrays])[:-1])
        return [part.reshape(x.shape) for part, x in zip(parts, arrays, strict=True)]

    def resident(self, x: Array) -> Array:
        """Return data that will be read several times, moved to the device if it has room."""
        return x

    def put(self, x: Array, dtype: str = "float64", device: Any = None) -> Array:
        """Return any library's array in this one, where ``dtype`` is computed or on ``device``.

        The result may share memory with ``x``.
        """
        if device is None:
            device = self.data_device if dtype == "float32" else self.device
        kind = getattr(self.xp, dtype)
        if not self.owns(x):
            values = np.require(self.to_numpy(x), dtype, ["C", "W"])
            return self.xp.asarray(values, device=device)
        if dtype == "float64":  # move first: the source may have no float64
            return self.xp.astype(self.xp.asarray(x, device=device), kind, copy=False)
        return self.xp.asarray(self.xp.astype(x, kind, copy=False), device=device)

    def take(self, x: Array, indices: np.ndarray, axis: int, dtype: str) -> Array:
        """Gather a few rows or columns of the data, as `put` would load them."""
        return self.put(convert.gather(x, indices, axis), dtype)

    def buffer(self, shape: tuple[int, ...], dtype: str) -> Array:
        """Return an empty array that later calls will write to, placed as `put` would place it."""
        device = self.data_device if dtype == "float32" else self.device
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), device=device)

    def arange(self, start: int, stop: int) -> Array:
        return self.xp.arange(start, stop, dtype=self.xp.float64, device=self.device)

    def full(self, shape: tuple[int, ...], value: float) -> Array:
        return self.xp.full(shape, float(value), dtype=self.xp.float64, device=self.device)

    def padded(self, values: Array, size: int) -> Array:
        """Cut the last axis to ``size``, or fill it out with zeros."""
        if values.shape[-1] >= size:
            return values[..., :size]
        import array_api_extra as xpx

        widths = [(0, 0)] * (values.ndim - 1) + [(0, size - values.shape[-1])]
        return xpx.pad(values, widths)

    # Running

    def guard(self) -> AbstractContextManager[Any]:
        """Hold off any ambient setting that would change arithmetic or warn about it."""
        return np.errstate(all="ignore")  # callers test their results for overflow themselves

    def tuned_for(self, shape: tuple[int, ...]) -> AbstractContextManager[Any]:
        """Set the library up for a whole fit of a table of this shape."""
        return nullcontext()

    def sharing(self) -> AbstractContextManager[Any]:
        """Set the library up for a stretch in which `share` spreads all the heavy work."""
        return nullcontext()

    def free_bytes(self) -> int:
        return machine.memory_limit()

    def share(
        self, work: Callable[[Iterable[Item]], Result], items: Sequence[Item], *, side: int = 0
    ) -> list[Result]:
        """Call ``work`` on consecutive shares of ``items``, in parallel where that pays.

        ``side`` is the order of the matrices that the work multiplies or decomposes.
        """
        return [work(items)]

    def block_rows(self, width: int, dtype: str) -> int:
        """Rows in one block of a table with ``width`` cells to a row."""
        return max(self.block_bytes // row_bytes(width, dtype), 1)

    def product_rows(self, width: int, dtype: str) -> int:
        """Rows in one block of a Gram product, enough to outweigh adding up its p x p result."""
        single = min(max(3 * width, gram.FLOAT32_ROWS), 4 * gram.FLOAT32_ROWS)
        least = min(6 * width, 4096) if dtype == "float64" else single
        return max(self.block_rows(width, dtype), least)

    # Products

    def shifted(self, x: Array, shift: Array, dtype: str) -> Array:
        """Return ``x - shift`` in ``dtype``, as a new array. ``shift`` has shape (..., 1, p)."""
        x = convert.dense(x)
        if not self.outruns_float64(x, shift):
            return self._difference(x, shift, dtype)
        # The high part converts exactly, and the low part is added once the shift has cancelled it.
        low = x - x.astype(np.float64) if "float" in str(x.dtype) else x % 2048
        block = self._difference(x - low, shift, dtype)
        block += self.put(low, dtype)
        return block

    def outruns_float64(self, x: Array, shift: Array) -> bool:
        """Whether ``x`` has digits that float64 would round away, as nanosecond timestamps do."""
        wide = self.dtype_name(x) in WIDER_THAN_FLOAT64
        return wide and bool(self.xp.any(self.xp.abs(shift) > 2.0**52))

    def _difference(self, x: Array, shift: Array, dtype: str) -> Array:
        return self.put(x, dtype) - shift

    def gram(self, block: Array) -> Array:
        """Return ``block.mT @ block``, in the block's dtype or a wider one."""
        return block.mT @ block

    def precise_gram(self, block: Array) -> Array:
        """The same for float32, without the bias of long sums of equal terms."""
        if self.has_float64:
            return self.gram(self.put(block))
        return sum(self.put(self.gram(block[..., run, :])) for run in spans(block.shape[-2], 32))

    def column_sums(self, block: Array) -> Array:
        """Return the float64 sums over the rows."""
        if self.has_float64:
            return self.xp.sum(block, axis=-2, dtype=self.xp.float64)
        runs = [self.xp.sum(block[..., run, :], axis=-2) for run in spans(block.shape[-2], 32)]
        return self.xp.sum(self.put(self.xp.stack(runs)), axis=0)

    def column_squares(self, block: Array) -> Array:
        """Return the float64 sums of squares over the rows."""
        return self.column_sums(block * block)

    def sums_and_products(
        self, x: Array, shift: Array, roots: Array | None, dtype: str, precise: Columns
    ) -> tuple[Array, Array]:
        """Return the sums and products of ``x - shift``, with weights ``roots ** 2``.

        They are float64, or can be added to that. ``roots`` has shape (..., n, 1). ``precise``
        marks the columns that need `precise_gram`.
        """
        block, sums = gram.weighted_block(self, x, shift, roots, dtype)
        return sums, self.put(self.precise_gram(block) if np.any(precise) else self.gram(block))

    def plus_outer(self, matrix: Array, left: Array, right: Array) -> Array:
        """Return ``matrix`` plus the outer product of two vectors (..., p), as a new array."""
        out = left[..., :, None] * right[..., None, :]
        out += matrix
        return out

    def product_dtype(self, shape: tuple[int, ...], dtype: str, weighted: bool) -> str:
        """The dtype to multiply a table in: float64 where it is needed or costs nothing."""
        small = shape[-2] * shape[-1] * min(shape[-2:]) <= 1 << 23
        if not self.has_float64:  # the host has, and is the quicker for so little work
            return "float64" if small and prod(shape) <= 1 << 18 else dtype
        return "float64" if small or weighted else dtype

    def centred_gram(
        self, x: Array, weights: Array | None, dtype: str, *, diagonal: bool = False
    ) -> tuple[Array, Array, Array]:
        """Return the mean, as origin and offset, and the scatter about it, all in float64.

        ``x`` has shape (..., n, p) and ``weights`` (..., n). With ``diagonal``, the scatter is
        only its diagonal, of shape (..., p). Non-finite input gives non-finite output.
        """
        return gram.centred_gram(self, x, weights, dtype, diagonal)

    def project(
        self, x: Array, shift: Array | None, matrix: Array, bias: Array, dtype: str
    ) -> tuple[Array, bool]:
        """Return ``(x - shift) @ matrix + bias`` and whether all of it is finite.

        ``x`` has shape (..., p). The others are in ``dtype`` already, with shapes (1, p), (p, k)
        and (1, k), after the same leading axes as ``x`` if they differ from problem to problem.
        The result is this backend's array, wherever ``x`` is.
        """
        xp, stacked = self.xp, matrix.ndim - 2
        out = xp.empty((*x.shape[:-1], matrix.shape[-1]), dtype=matrix.dtype, device=matrix.device)

        def work(boxes: Iterable[tuple[slice, ...]]) -> Array:
            finite: Array = True
            for box in boxes:
                own, cells = (*box[:stacked], ...), (*box, ...)
                block = x[cells]
                if shift is not None:
                    block = self.shifted(block, shift[own], dtype)
                finite = finite & self.affine(
                    self.put(block, dtype), matrix[own], bias[own], out, cells
                )
            return finite

        rows = max(self.block_rows(max(matrix.shape[-2:]), dtype), min(*matrix.shape[-2:], 1024))
        if prod(x.shape[:-1]) == 0:
            return out, True
        boxes = tiles(tuple(x.shape[:-1]), rows)
        return out, all(self.share(work, boxes, side=min(matrix.shape[-2:])))

    def affine(self, block: Array, matrix: Array, bias: Array, out: Array, cells: Any) -> Array:
        """Set ``out[cells]`` to ``block @ matrix + bias``; return whether that is finite."""
        result = block @ matrix + bias
        out[cells] = result
        return self.xp.all(self.xp.isfinite(result))

    # Decompositions, all of float64 matrices

    def eigvalsh(self, matrix: Array) -> Array:
        """Return the eigenvalues of symmetric matrices, largest first."""
        return self.xp.flip(self.xp.linalg.eigvalsh(matrix), axis=-1)

    def eigh(self, matrix: Array) -> tuple[Array, Callable[[int], Array]]:
        """Return the eigenvalues, largest first, and a function for the leading k eigenvectors.

        That function returns a new array of shape (..., k, p).
        """
        values, vectors = self.xp.linalg.eigh(matrix)
        return self._largest_first(values, vectors)

    def _largest_first(self, values: Array, vectors: Array) -> tuple[Array, Callable[[int], Array]]:
        flip, p = self.xp.flip, values.shape[-1]
        return flip(values, axis=-1), lambda k: self.copy(
            flip(vectors[..., max(p - k, 0) :], axis=-1).mT
        )

    def rough_eigh(self, matrix: Array) -> tuple[Array, Callable[[int], Array]] | None:
        """As `eigh`, to a float32 rounding of the largest value. None where that is no faster."""
        return None

    def symmetric_inverse(self, matrix: Array) -> Array:
        """Invert symmetric matrices, which are positive definite or within rounding of it."""
        return self.xp.linalg.inv(matrix)

    def exceeds_diagonal(self, matrix: Array, diagonal: np.ndarray) -> bool:
        """Whether every symmetric matrix, less a diagonal (..., p), is positive definite."""
        places = self.arange(0, matrix.shape[-1])
        lowered = matrix - self.xp.where(
            places == places[:, None], self.put(diagonal[..., None]), 0.0
        )
        try:
            factor = self.xp.linalg.cholesky(lowered)
        except (np.linalg.LinAlgError, RuntimeError):  # PyTorch's error is a RuntimeError
            return False
        return bool(self.xp.all(self.xp.linalg.diagonal(factor) > 0))

    def qr_triangle(self, matrix: Array) -> Array:
        """Return the R of a QR decomposition."""
        return self.xp.linalg.qr(matrix)[1]

    def svd(self, matrix: Array) -> tuple[Array, Array]:
        """Return the singular values and all right vectors (as rows) of square or wide matrices."""
        with suppress(np.linalg.LinAlgError, RuntimeError):  # PyTorch's error is a RuntimeError
            _, values, vectors = self.xp.linalg.svd(matrix)
            if self.xp.all(self.xp.isfinite(vectors)):
                return values, vectors
        # The usual method fails on rare matrices, most of them with many equal singular values.
        *batch, n, p = matrix.shape
        square = self.xp.concat([matrix, self.full((*batch, p - n, p), 0)], axis=-2)
        values, vectors = self.graded_svd(square)
        return values[..., :n], vectors

    def graded_svd(self, matrix: Array) -> tuple[Array, Array]:
        """Return singular values and right vectors (as rows) of square matrices.

        Small values keep their relative accuracy, however the rows and columns are scaled.
        """
        from .lapack import jacobi_svd

        values, vectors = jacobi_svd(self.to_numpy(matrix))
        return self.put(values), self.put(vectors)

    def copy(self, x: Array) -> Array:
        """Return a row-major copy that owns its memory."""
        out = self.xp.empty(x.shape, dtype=x.dtype, device=x.device)
        out[...] = x
        return out

    def normal(self, generator: np.random.Generator, shape: tuple[int, ...]) -> Array:
        """Draw standard normal float64 values: for one seed, the same on every backend."""
        return self.put(generator.standard_normal(shape))
