"""Triton kernels for the Gram matrix of shifted rows.

A program owns one upper tile of the matrix and one slab of rows, and writes to memory
that no other program touches. There are no atomics, so a result is repeatable.
`triton_gram` launches them.

Loops with a run-time bound are written with ``while``, which Triton's interpreter can
run under every NumPy. The inner loops have constant bounds, so that they are pipelined.
"""

# Triton reads annotations as compiler directives, so only constants may carry one.
# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators

import triton
import triton.language as tl


@triton.jit
def _tile_of_program(TILE: tl.constexpr):
    """Give the columns of this program's tile, counting down the upper triangle."""
    i = tl.program_id(0)
    j = 0
    while i > j:
        i -= j + 1
        j += 1
    lanes = tl.arange(0, TILE)
    return i * TILE + lanes, j * TILE + lanes, i == j


@triton.jit
def _slab_of_program(n, slab):
    start = tl.program_id(1).to(tl.int64) * slab
    return start, tl.minimum(start + slab, n)


@triton.jit
def _own(per_slab, columns, p):
    """Point at this slab's entries in an array of shape (slabs, p)."""
    return per_slab + tl.program_id(1).to(tl.int64) * p + columns


@triton.jit
def _own_tile(grams, left, right, p):
    """Point at this program's tile in an array of shape (slabs, p, p)."""
    rows = tl.program_id(1).to(tl.int64) * p + left
    inside = (left < p)[:, None] & (right < p)[None, :]
    return grams + rows[:, None] * p + right[None, :], inside


@triton.jit
def _deviations(x, row_stride, column_stride, rows, stop, columns, p, origin):
    """Load rows minus the origin, in the origin's dtype. Padding is exactly zero."""
    inside = (rows < stop)[:, None] & (columns < p)[None, :]
    offsets = rows[:, None] * row_stride + columns.to(tl.int64)[None, :] * column_stride
    values = tl.load(x + offsets, mask=inside, other=0.0).to(tl.float32)
    if origin.dtype == tl.float64 and x.dtype.element_ty != tl.float32:
        # Triton 3.6 lays out a product's operands for the width they were loaded with,
        # and has no float64 layout for 16 bits. A sum of one term hides the load from it.
        values = tl.sum(values[:, :, None], axis=2)
    return tl.where(inside, values.to(origin.dtype) - origin[None, :], 0.0)


@triton.jit
def _halves(values):
    """Split float32 values into two float16 parts that hold 22 bits between them."""
    high = values.to(tl.float16)
    return high, (values - high.to(tl.float32)).to(tl.float16)


@triton.jit
def _float64_tile(
    x, row_stride, column_stride, n, p, slab, origin, grams, sums, left, right,
    DIAGONAL: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    start, stop = _slab_of_program(n, slab)
    left_origin = tl.load(origin + left, mask=left < p, other=0.0).to(tl.float64)
    right_origin = tl.load(origin + right, mask=right < p, other=0.0).to(tl.float64)
    gram = tl.zeros((TILE, TILE), tl.float64)
    total = tl.zeros((STEP, TILE), tl.float64)
    while start < stop:
        for step in range(RUN):
            rows = start + step * STEP + tl.arange(0, STEP)
            a = _deviations(x, row_stride, column_stride, rows, stop, left, p, left_origin)
            if DIAGONAL:
                b = a
                total += a
            else:
                b = _deviations(x, row_stride, column_stride, rows, stop, right, p, right_origin)
            gram = tl.dot(tl.trans(a), b, gram, out_dtype=tl.float64)
        start += RUN * STEP
    tile, inside = _own_tile(grams, left, right, p)
    tl.store(tile, gram, mask=inside)
    if DIAGONAL:
        tl.store(_own(sums, left, p), tl.sum(total, axis=0), mask=left < p)


@triton.jit(do_not_specialize=["n"])
def float64_gram(
    x, row_stride, column_stride, n, p, slab, origin, grams, sums, wanted,
    TILE: tl.constexpr, STEP: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    """Overwrite the tiles that hold a wanted column, using float64 tensor cores."""
    left, right, diagonal = _tile_of_program(TILE)
    flags = tl.load(wanted + left, mask=left < p, other=0)
    flags |= tl.load(wanted + right, mask=right < p, other=0)
    if tl.max(flags, axis=0) > 0:
        if diagonal:
            _float64_tile(
                x, row_stride, column_stride, n, p, slab, origin, grams, sums,
                left, right, True, TILE, STEP, RUN,
            )  # fmt: skip
        else:
            _float64_tile(
                x, row_stride, column_stride, n, p, slab, origin, grams, sums,
                left, right, False, TILE, STEP, RUN,
            )  # fmt: skip


@triton.jit
def _split_tile(
    x, row_stride, column_stride, n, p, slab, origin, grams, sums, scale, peaks, left, right,
    DIAGONAL: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    start, stop = _slab_of_program(n, slab)
    left_origin = tl.load(origin + left, mask=left < p, other=0.0)
    right_origin = tl.load(origin + right, mask=right < p, other=0.0)
    left_scale = tl.load(scale + left, mask=left < p, other=1.0)
    right_scale = tl.load(scale + right, mask=right < p, other=1.0)
    total = tl.zeros((TILE,), tl.float64)
    peak = tl.zeros((TILE,), tl.float32)
    while start < stop:
        run = tl.zeros((TILE, TILE), tl.float32)
        run_total = tl.zeros((STEP, TILE), tl.float32)
        run_peak = tl.zeros((STEP, TILE), tl.float32)
        for step in range(RUN):
            rows = start + step * STEP + tl.arange(0, STEP)
            a = _deviations(x, row_stride, column_stride, rows, stop, left, p, left_origin)
            a_high, a_low = _halves(a * left_scale[None, :])
            if DIAGONAL:
                b_high, b_low = a_high, a_low
                run_total += a
                run_peak = tl.maximum(run_peak, tl.abs(a))
            else:
                b = _deviations(x, row_stride, column_stride, rows, stop, right, p, right_origin)
                b_high, b_low = _halves(b * right_scale[None, :])
            # Tensor cores round their accumulator toward zero. So each step starts a
            # fresh one, the small terms go in first, and the running sum is kept outside.
            # The compiler would fold that addition into a lone product, but not into a chain.
            product = tl.dot(tl.trans(a_low), b_high)
            product = tl.dot(tl.trans(a_high), b_low, product)
            product = tl.dot(tl.trans(a_high), b_high, product)
            run += product
        tile, inside = _own_tile(grams, left, right, p)
        unscaled = run.to(tl.float64) * (1.0 / left_scale.to(tl.float64))[:, None]
        unscaled *= (1.0 / right_scale.to(tl.float64))[None, :]
        tl.store(tile, tl.load(tile, mask=inside) + unscaled, mask=inside)
        if DIAGONAL:
            total += tl.sum(run_total.to(tl.float64), axis=0)
            peak = tl.maximum(peak, tl.max(run_peak, axis=0))
        start += RUN * STEP
    if DIAGONAL:
        tl.store(_own(sums, left, p), total, mask=left < p)
        tl.store(_own(peaks, left, p), peak, mask=left < p)


@triton.jit(do_not_specialize=["n"])
def split_gram(
    x, row_stride, column_stride, n, p, slab, origin, grams, sums, scale, peaks,
    TILE: tl.constexpr, STEP: tl.constexpr, RUN: tl.constexpr,
):  # fmt: skip
    """Add to every tile, using three float16 products for each float32 one.

    The splitting follows Ootomo and Yokota (2022). `scale` holds the powers of two that
    bring each column into float16's range, and `peaks` receives its largest deviation.
    """
    left, right, diagonal = _tile_of_program(TILE)
    if diagonal:
        _split_tile(
            x, row_stride, column_stride, n, p, slab, origin, grams, sums, scale, peaks,
            left, right, True, TILE, STEP, RUN,
        )  # fmt: skip
    else:
        _split_tile(
            x, row_stride, column_stride, n, p, slab, origin, grams, sums, scale, peaks,
            left, right, False, TILE, STEP, RUN,
        )  # fmt: skip
