"""NumPy as an array API namespace, with its commonest functions called directly.

NumPy follows the standard itself. But on a small table, the Python layers over these functions
take longer than their arithmetic: a quarter of a whole fit.
"""

from operator import methodcaller
from typing import Any

import numpy as np

from .blocks import Array


def _reduction(ufunc: np.ufunc) -> Any:
    reduce: Any = ufunc.reduce

    def function(x: Array, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
        if type(x) is np.bool_ and ufunc is not np.add:
            return x
        return reduce(x, axis, dtype, None, keepdims)

    return staticmethod(function)


class _Linalg:
    diagonal = staticmethod(methodcaller("diagonal", 0, -2, -1))

    def __getattr__(self, name: str) -> Any:
        return getattr(np.linalg, name)


class Namespace:
    __name__ = "numpy"
    linalg = _Linalg()
    all = _reduction(np.logical_and)
    any = _reduction(np.logical_or)
    max = _reduction(np.maximum)
    min = _reduction(np.minimum)
    sum = _reduction(np.add)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, getattr(np, name))
        return getattr(np, name)

    @staticmethod
    def astype(x: Array, dtype: Any, /, *, copy: bool = True) -> Array:
        return x.astype(dtype, copy=copy)

    @staticmethod
    def clip(x: Array, /, min: Array = None, max: Array = None) -> Array:
        x = x if min is None else np.maximum(x, min)
        return x if max is None else np.minimum(x, max)

    @staticmethod
    def count_nonzero(x: Array, /, axis: Any = None, keepdims: bool = False) -> Array:
        if x.ndim == 1 and not keepdims:
            return np.intp(np.count_nonzero(x))
        return np.count_nonzero(x, axis=axis, keepdims=keepdims)

    @staticmethod
    def cumulative_sum(x: Array, /, *, axis: int = -1, include_initial: bool = False) -> Array:
        if not include_initial:
            return np.add.accumulate(x, axis)
        if x.ndim > 1 or x.dtype.kind != "f":
            return np.cumulative_sum(x, axis=axis, include_initial=True)
        sums = np.zeros(len(x) + 1, x.dtype)
        np.add.accumulate(x, out=sums[1:])
        return sums

    @staticmethod
    def flip(x: Array, /, *, axis: Any = None) -> Array:
        return x[..., ::-1] if axis == -1 else np.flip(x, axis)
