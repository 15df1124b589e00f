"""An affine map of rows, applied a block at a time: projection, its inverse, and prediction."""

from dataclasses import dataclass

import numpy as np

from pcr_kernels import Array, Backend, host, tiles

from .scaling import Scaling
from .table import EPS64, Table


@dataclass(frozen=True, eq=False)
class Linear:
    """``(x - shift) @ matrix + bias``, with every array in ``dtype`` on ``backend``."""

    backend: Backend
    dtype: str
    shift: Array | None  # (..., 1, p)
    matrix: Array  # (..., p, k)
    bias: Array  # (..., 1, k)

    @classmethod
    def centred(cls, scaling: Scaling, matrix: Array, dtype: str, bias: Array = 0.0) -> "Linear":
        """Return the map ``(x - mean) @ matrix + bias``."""
        backend = scaling.backend
        if dtype == "float32" and not _suits_float32(scaling, matrix):
            dtype = "float64"
        matrix = backend.put(matrix, dtype)
        shift, rest = scaling.centring(dtype)
        if not _needs_centring(scaling, matrix):  # which costs a pass
            shift, rest = None, scaling.mean
        moved = backend.put(backend.put(rest, dtype)[..., None, :] @ matrix)
        shift = None if shift is None else shift[..., None, :]
        return cls(backend, dtype, shift, matrix, backend.put(bias - moved, dtype))

    def __call__(self, table: Table, name: str = "X") -> Array:
        """Map the rows, and return the result where they came from."""
        backend, output = table.backend, table.output
        with backend.guard():
            linear = self if backend is self.backend else self._on(backend)
            if backend.on_gpu and not (output.backend.on_gpu or _has_graph(table.data)):
                out, finite = linear._gathered_on_host(table.data)
            else:
                out, finite = table.storage.project(
                    linear.shift, linear.matrix, linear.bias, self.dtype
                )
            if not (finite and self.matrix.shape[-1]):  # with no columns, NaN would not show
                table.check_finite(name)
            if not finite:
                raise OverflowError(f"The result for these rows overflows {self.dtype}.")
        return output.array(out)

    def folded(self) -> tuple[Array, Array]:
        """Return the weight (..., k, p) and bias (..., k) of this map with no shift."""
        backend, bias = self.backend, self.bias
        if self.shift is not None:
            bias = backend.put(bias) - backend.put(self.shift) @ backend.put(self.matrix)
        return backend.copy(self.matrix.mT), backend.copy(backend.put(bias[..., 0, :], self.dtype))

    def _on(self, backend: Backend) -> "Linear":
        parts = self.shift, self.matrix, self.bias
        moved = (None if x is None else backend.put(x, self.dtype) for x in parts)
        return Linear(backend, self.dtype, *moved)

    def _gathered_on_host(self, x: Array) -> tuple[np.ndarray, bool]:
        """Map host rows a block at a time: the whole result may not fit on the device."""
        backend, (*stack, p, k) = self.backend, self.matrix.shape
        out, finite = np.empty((*x.shape[:-1], k), self.dtype), True
        for box in tiles(tuple(x.shape[:-1]), backend.block_rows(max(p, k), self.dtype)):
            own = (*box[: len(stack)], ...)
            shift = None if self.shift is None else self.shift[own]
            part, sound = backend.project(
                x[(*box, ...)], shift, self.matrix[own], self.bias[own], self.dtype
            )
            out[box], finite = backend.to_numpy(part), finite and sound
        return out, finite


def _has_graph(x: Array) -> bool:
    return getattr(x, "requires_grad", False)


def _needs_centring(scaling: Scaling, matrix: Array) -> bool:
    """Whether leaving the mean to the bias would lose more than two bits of any result."""
    local = scaling.on_host
    if np.all(local.is_near_zero):
        return False
    if not scaling.backend.is_host:  # a look at the matrix would wait for the device
        return True
    # A column far from zero does no harm if it has little part in the results.
    sizes = np.stack([local.mean, local.deviation], axis=-2) * local.varies[..., None, :]
    squares = sizes**2 @ np.square(matrix, dtype=np.float64)
    return not np.all(
        (squares[..., 0, :] < 16 * squares[..., 1, :]) & np.isfinite(squares[..., 1, :])
    )


def _suits_float32(scaling: Scaling, matrix: Array) -> bool:
    """Whether float32 can hold the rows, and the matrix, whose entries may be 1 / deviation."""
    local = scaling.on_host
    largest = np.max(np.abs(local.mean) + local.deviation)
    # Exact input, such as integers, can have more digits than float32's 24 bits.
    if largest >= (2.0**24 if local.moments.eps <= EPS64 else 1e30):
        return False
    return bool(local.deviation.min() > 1e-25 or np.all(np.abs(host.put(matrix)) < 1e38))
