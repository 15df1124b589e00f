"""Make an installed CuPy compute with NumPy, so that its backend can be rehearsed with no GPU.

Only names that CuPy has exist, calls must fit CuPy's signatures, and its arrays refuse to mix
with NumPy's, in arithmetic and in assignments. That catches mistakes in the calls, and says
nothing about the device.
"""

import ctypes
import inspect
from contextlib import nullcontext, suppress
from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import sparse


class Device(nullcontext):
    id, compute_capability, mem_info = 0, "90", (1 << 34, 1 << 34)
    attributes = {"MultiProcessorCount": 2}  # noqa: RUF012

    def __eq__(self, other):
        return isinstance(other, Device)

    def __hash__(self):
        return 0


class Array:
    device = Device()
    __array_ufunc__ = None
    real_type = object

    def __init__(self, values):
        self.values = values

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        getattr(self.real_type, name)
        found = getattr(self.values, name)
        return _lifted(found) if callable(found) else _wrap(found)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.values.ctypes.data)

    def __setitem__(self, key, value):
        """An index may be NumPy's, but of NumPy's values only a single number can be assigned."""
        single = isinstance(value, np.ndarray) and value.ndim == 0
        if isinstance(value, list | tuple):
            raise ValueError("setting an array element with a sequence.")
        self.values[_unwrap(key, True)] = _unwrap(value, single)

    def set(self, source):
        assert (source.shape, source.dtype) == (self.shape, self.dtype) and self.flags.c_contiguous
        self.values[...] = source


class Sparse:
    """``cupyx.scipy.sparse.csr_matrix``, computed by SciPy."""

    def __init__(self, parts, shape=None):
        given = parts if sparse.issparse(parts) else _unwrap(parts, False)
        self._on_host = x = given if sparse.issparse(given) else sparse.csr_array(given, shape)
        self.data, self.indices, self.indptr = _wrap([x.data, x.indices, x.indptr])
        self.shape, self.dtype, self.has_canonical_format = x.shape, x.dtype, x.has_canonical_format

    T = property(lambda self: Sparse(self._on_host.T))

    def tocsr(self):
        return Sparse(self._on_host.tocsr())

    def __matmul__(self, dense):
        return _wrap(self._on_host @ _unwrap(dense, False))


def _wrap(result):
    if isinstance(result, tuple | list):
        return (list if isinstance(result, list) else tuple)(map(_wrap, result))
    return Array(np.asarray(result)) if isinstance(result, np.ndarray | np.generic) else result


def _unwrap(value, host_allowed):
    if isinstance(value, tuple | list):
        return (list if isinstance(value, list) else tuple)(_unwrap(v, host_allowed) for v in value)
    if isinstance(value, np.ndarray) and not host_allowed:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return value.values if isinstance(value, Array) else value


def _lifted(function, real=None, host_allowed=False):
    signature = None
    with suppress(TypeError, ValueError):
        signature = inspect.signature(real)

    def call(*arguments, **options):
        if signature:
            signature.bind(*arguments, **options)
        options = {name: _unwrap(value, host_allowed) for name, value in options.items()}
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(arguments, host_allowed), **options))

    return call


def _gemm(dtype, handle, turn_a, turn_b, m, n, k, alpha, *rest):
    """cuBLAS's strided batched product, on host memory."""
    a, b, beta, c, count = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10]

    def stack(rows, columns, pointer, leading=1, stride=0, count=count):
        assert leading >= rows
        size, strides = np.dtype(dtype).itemsize, np.array([stride, 1, leading])
        cells = 1 + strides @ [count - 1, rows - 1, columns - 1]
        memory = (ctypes.c_byte * (cells * size)).from_address(pointer)
        return np.ndarray((count, rows, columns), dtype, memory, strides=strides * size)

    assert not stack(1, 1, beta).any()
    left = stack(k, m, *a).mT if turn_a else stack(m, k, *a)
    right = stack(n, k, *b).mT if turn_b else stack(k, n, *b)
    with np.errstate(all="ignore"):
        stack(m, n, *c)[...] = stack(1, 1, alpha) * (left @ right)


def install(kind):
    import cupy
    import cupyx.scipy.sparse

    Array.real_type = cupy.ndarray
    Device.compute_capability = {"h100": "90", "rtx4090": "89"}[kind]
    binary = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
    binary += ["and", "or", "xor", "lshift", "rshift"]
    methods = [prefix + name for name in binary for prefix in ("", "r", "i")]
    methods += ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", "getitem"]
    methods += ["bool", "int", "float", "len", "dlpack", "dlpack_device"]
    for name in (f"__{each}__" for each in methods):
        setattr(Array, name, _lifted(getattr(np.ndarray, name), host_allowed="getitem" in name))
    Array.__array_function__ = lambda self, f, types, a, k: getattr(cupy, f.__name__)(*a, **k)
    Array.__iter__ = lambda self: map(_wrap, self.values)

    for fake, source in ((cupy, np), (cupy.linalg, np.linalg)):
        for name, real in list(vars(fake).items()):
            own = vars(source).get(name)
            if callable(own) and callable(real) and not inspect.isclass(real) and name[0] != "_":
                host_allowed = name in ("array", "asarray", "asanyarray")
                setattr(fake, name, _lifted(own, real, host_allowed))
    cupy.ndarray, cupy.asnumpy = Array, lambda x: np.array(_unwrap(x, True))
    cupyx.empty_pinned = np.empty
    cupyx.scipy.sparse.csr_matrix = Sparse
    cupyx.scipy.sparse.issparse = lambda x: isinstance(x, Sparse)

    cuda, idle = cupy.cuda, SimpleNamespace(synchronize=lambda: None)
    stream = SimpleNamespace(record=lambda: idle, synchronize=idle.synchronize)
    cuda.Device, cuda.get_current_stream = Device, lambda: stream
    cuda.is_available, cuda.runtime.getDeviceCount = lambda: True, lambda: 1
    cuda.runtime.deviceSynchronize = idle.synchronize
    cuda.pinned_memory._add_to_watch_list = lambda event, held: None
    cuda.device.get_cublas_handle = int
    cupy._core._routines_linalg.set_compute_type = lambda dtype, kind: None
    cuda.cublas = SimpleNamespace(CUBLAS_OP_N=0, CUBLAS_OP_T=1)
    cuda.cublas.sgemmStridedBatched = partial(_gemm, np.float32)
    cuda.cublas.dgemmStridedBatched = partial(_gemm, np.float64)
    pool = SimpleNamespace(free_all_blocks=lambda: None, free_bytes=int)
    cupy.get_default_memory_pool = lambda: pool
