"""The product of compressed rows and a dense matrix, either way round, compiled by Numba.

Sixteen columns of the dense matrix are one vector, so a stored cell costs one multiply-add. Numba
does not find that in a plain loop, which is slower than SciPy's: hence the intrinsics.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16
_AHEAD = 24  # cells between asking the cache for a vector and using it
_CACHE_LINE = 64
intrinsic: Any = extending.intrinsic  # its annotation counts the typing context as an argument


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, LANES))


def _pointer(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    cell = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
    return builder.bitcast(cell, context.get_value_type(_Lanes(kind.dtype)).as_pointer())


@intrinsic
def _load(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, matrix, *arguments), align=4)

    return _Lanes(matrix.dtype)(matrix, types.intp, types.intp), build


@intrinsic
def _store(typing: Any, matrix: Any, row: Any, column: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _pointer(context, builder, matrix, *arguments[:3]), align=4)

    return types.void(matrix, types.intp, types.intp, lanes), build


@intrinsic
def _prefetch(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_pointer(context, builder, matrix, *arguments), cgutils.voidptr_t)
        options = [cgutils.int32_t(value) for value in (0, 3, 1)]  # to read, into every cache, data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *options])

    return types.void(matrix, types.intp, types.intp), build


@intrinsic
def _plus_product(typing: Any, total: Any, factor: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, factor, lanes = arguments
        first = builder.insert_element(lanes, factor, ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        product = builder.fmul(spread, lanes, flags=["contract"])
        return builder.fadd(total, product, flags=["contract"])

    return total(total, total.dtype, total), build


@njit(nogil=True, cache=True)
def gather(values: Any, columns: Any, starts: Any, matrix: Any, out: Any) -> None:
    """Add ``x @ matrix`` to ``out``. Both come from `zeros`."""
    for row in range(len(starts) - 1):
        for lane in range(0, matrix.shape[1], LANES):
            total = _load(out, row, lane)
            for cell in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                total = _plus_product(total, values[cell], _load(matrix, columns[cell], lane))
            _store(out, row, lane, total)


@njit(nogil=True, cache=True)
def scatter(values: Any, columns: Any, starts: Any, matrix: Any, out: Any) -> None:
    """Add ``x.T @ matrix`` to ``out``. Both come from `zeros`."""
    ahead, last = np.uintp(_AHEAD), np.uintp(len(values) - 1)
    for row in range(len(starts) - 1):
        for lane in range(0, matrix.shape[1], LANES):
            own = _load(matrix, row, lane)
            for cell in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
                _prefetch(out, columns[min(cell + ahead, last)], lane)
                column = columns[cell]
                total = _plus_product(_load(out, column, lane), values[cell], own)
                _store(out, column, lane, total)


def zeros(rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """Return a matrix widened to whole vectors, none of which straddles two cache lines."""
    columns = -(-columns // LANES) * LANES
    flat = np.zeros(rows * columns + _CACHE_LINE, dtype)
    first = -flat.ctypes.data % _CACHE_LINE // flat.itemsize
    return flat[first : first + rows * columns].reshape(rows, columns)
