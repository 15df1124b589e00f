"""Run the fused kernel under Triton's interpreter, with a tensor core's rounding.

Triton chooses between compiling and interpreting when it is first imported, so this
module is for a process of its own.
"""

import os
import warnings

import numpy as np


def start():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime import interpreter

    exact = interpreter.InterpreterBuilder.create_dot

    def dot(self, a, b, accumulator, *options):
        if a.data.dtype != np.float16:
            return exact(self, a, b, accumulator, *options)
        total = truncating_dot(a.data, b.data, accumulator.data)
        return interpreter.TensorHandle(total, accumulator.dtype.scalar)

    interpreter.InterpreterBuilder.create_dot = dot


def truncating_dot(a, b, accumulator):
    """Add a @ b as published models of the H100 do (arXiv 2512.07004).

    Sixteen exact products at a time are aligned with the accumulator, keeping two spare
    bits, and both the alignment and the result round toward zero.
    """
    total = accumulator.copy()
    rows, columns = np.flatnonzero(a.any(axis=1)), np.flatnonzero(b.any(axis=0))
    a, b = a[rows].astype(np.float32), b[:, columns].astype(np.float32)
    live = total[np.ix_(rows, columns)]
    for first in range(0, a.shape[1], 16):
        products = a.T[first : first + 16, :, None] * b[first : first + 16, None, :]
        terms = np.concatenate([products, live[None]])
        aligned = _truncate(terms, np.abs(terms).max(axis=0, initial=0), bits=26)
        added = aligned.sum(axis=0, dtype=np.float64)
        live = _truncate(added, added, bits=24).astype(np.float32)
    total[np.ix_(rows, columns)] = live
    return total


def _truncate(values, leader, *, bits):
    quantum = np.ldexp(np.ones_like(leader), np.frexp(leader)[1] - bits)
    return np.trunc(values / quantum) * quantum


def fused(values, dtype, strides, split, device="cpu"):
    """Lay the values out with the given strides, and run the kernel on them."""
    import torch

    from pcr_kernels.triton_gram import fused_centred_gram

    x = torch.empty_strided(values.shape, strides, dtype=getattr(torch, dtype), device=device)
    x.copy_(torch.from_numpy(values))
    # A GPU overflows quietly, and the kernel relies on that.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        parts = fused_centred_gram(x, split=split, multiprocessors=2)
    return [part.cpu().numpy() for part in parts]
