"""An affine map of rows, applied a block at a time: projection, its inverse, and prediction."""

from dataclasses import dataclass

from pcr_kernels import Array, Backend

from .columns import Columns
from .table import Table


@dataclass(frozen=True, eq=False)
class Linear:
    """``(x - shift) @ matrix + bias``, with every array in ``dtype`` on ``backend``."""

    backend: Backend
    dtype: str
    shift: Array | None  # (..., 1, p)
    matrix: Array  # (..., p, k)
    bias: Array  # (..., 1, k)

    @classmethod
    def centred(cls, columns: Columns, matrix: Array, dtype: str, bias: Array = 0.0) -> "Linear":
        """Return the map ``(x - mean) @ matrix + bias``."""
        backend, xp = columns.backend, columns.backend.xp
        if columns.moments.unit is not None:
            dtype = "float64"
        matrix = backend.put(matrix, dtype)
        shift, rest = columns.centring(dtype)
        # Centring costs a pass. Where the mean is small, leaving it to the bias loses two bits.
        if xp.all((xp.abs(columns.mean) <= 4 * columns.deviation) | ~columns.varies):
            shift, rest = None, columns.mean
        moved = backend.put(backend.put(rest, dtype)[..., None, :] @ matrix)
        shift = None if shift is None else shift[..., None, :]
        return cls(backend, dtype, shift, matrix, backend.put(bias - moved, dtype))

    def __call__(self, table: Table, name: str = "X") -> Array:
        """Map the rows, and return the result where they came from."""
        backend, home = table.backend, table.home
        shift, matrix, bias = self.shift, self.matrix, self.bias
        with backend.guard():
            if backend is not self.backend:
                shift = None if shift is None else backend.put(shift, self.dtype)
                matrix, bias = backend.put(matrix, self.dtype), backend.put(bias, self.dtype)
            out, finite = backend.project(table.data, shift, matrix, bias, self.dtype)
            if not finite:
                table.check_finite(name)
                raise OverflowError(f"The result for these rows overflows {self.dtype}.")
        return home.give(out)
