"""A strict pretend GPU for a CPU build of PyTorch: real values, a foreign device, and a ledger.

    from tests.devices import strict_device
    device = strict_device.install("h100")        # or "rtx4090", or "mps"
    x = torch.randn(1000, 8).to(device)
    with strict_device.counted() as ledger:
        work(x)
    print(ledger.ops, ledger.syncs, ledger.to_device, ledger.to_host)

A device tensor is a wrapper subclass whose C++ device really is ``cuda:N`` and whose values are
in a CPU tensor. Every ATen call on it reaches `_run`, which refuses what the device would refuse,
writes the call down, and computes on the CPU. Factories reach it through the device's dispatch
key, so other threads work too. "mps" is PyTorch's spare device type, without float64.

Float32 products lose 13 bits while TF32 is on, and an allocation fails if the card is full.

It cannot show cuBLAS's or cuSOLVER's rounding, limits or failures, races between streams, the
launches and waits inside one ATen call, or any time. `backward` works on "mps" only, and autocast
on the others only. `install` cannot be undone.
"""

import ctypes
import os
import sys
import weakref
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

import torch

aten = torch.ops.aten
CARDS = {"h100": (9, 0, 132, 80 << 30), "rtx4090": (8, 9, 128, 24 << 30)}
MOST_EIGENPROBLEMS = 1 << 15  # in one call; users report failures from about here

_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "mv", "addmv", "dot"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_FREE = {"_unsafe_view", "empty_like", "new_empty", "new_empty_strided", "resize_", "promote_types"}
# These read a size, a flag or a solver's status back from the device.
_WAITS = {
    *("_local_scalar_dense", "nonzero", "masked_select", "equal", "_unique2", "bincount"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_lstsq", "linalg_pinv"),
}
_NOT_ON_MPS = {"_linalg_eigh", "_linalg_svd", "linalg_qr", "linalg_lstsq"}


@dataclass
class Call:
    name: str
    kind: str  # "op", "to_device" or "to_host"
    waits: bool
    nbytes: int  # read and written on the device, or sent over the bus
    inputs: list  # (shape, dtype) of each tensor argument
    place: str  # the nearest caller outside PyTorch and array-api-compat


@dataclass
class Ledger:
    calls: list = field(default_factory=list)
    peak: int = 0  # the most device memory held at once, above what was held at the start
    start: int = 0

    ops = property(lambda self: sum(call.kind == "op" for call in self.calls))
    syncs = property(lambda self: sum(call.waits for call in self.calls))
    traffic = property(lambda self: self._bytes("op"))
    to_device = property(lambda self: self._bytes("to_device"))
    to_host = property(lambda self: self._bytes("to_host"))

    def _bytes(self, kind):
        return sum(call.nbytes for call in self.calls if call.kind == kind)


state = SimpleNamespace(
    ledgers=[], held=0, memory=sys.maxsize, current=0, mps=False, pinned=set(), library=None
)


@contextmanager
def busy(free):
    """Let other programs take all of the card's memory but ``free`` bytes."""
    before, state.memory = state.memory, state.held + free
    try:
        yield
    finally:
        state.memory = before


@contextmanager
def counted():
    ledger = Ledger(start=state.held)
    state.ledgers.append(ledger)
    try:
        yield ledger
    finally:
        state.ledgers.pop()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values, device):
        if state.mps and values.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        if device.index is None:
            device = torch.device(device.type, state.current)
        self = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(),
            dtype=values.dtype, device=device,
        )  # fmt: skip
        self._on_host = values
        _account(values.untyped_storage())
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _run(func, args, kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def __dlpack__(self, **options):
        raise BufferError("Unsupported device in DLTensor.")

    def __reduce_ex__(self, protocol):
        return torch.Tensor.to, (self.detach().cpu(), self.device)

    def __deepcopy__(self, memo):
        return self.detach().clone()

    def __repr__(self):
        return f"{self._on_host!r} on {self.device}"

    def __format__(self, spec):
        return format(self.item(), spec) if self.ndim == 0 else repr(self)


def _account(storage):
    if not hasattr(storage, "counted"):
        storage.counted, size = True, storage.nbytes()
        if state.held + size > state.memory:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes.")
        state.held += size
        weakref.finalize(storage, lambda: setattr(state, "held", state.held - size))
        for ledger in state.ledgers:
            ledger.peak = max(ledger.peak, state.held - ledger.start)


def _tensors(tree):
    if isinstance(tree, list | tuple):
        return [x for branch in tree for x in _tensors(branch)]
    return [tree] if isinstance(tree, torch.Tensor) else []


def _map(change, tree):
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(_map(change, each) for each in tree)
    return change(tree)


def _size(x):
    """Bytes, with a broadcast axis counted once."""
    size = x.itemsize
    for length, stride in zip(x.shape, x.stride(), strict=True):
        size *= length if stride else min(length, 1)
    return size


def _note(name, kind, waits, nbytes, tensors=()):
    if not state.ledgers:
        return
    frame = sys._getframe(1)
    while any(s in frame.f_code.co_filename for s in (__file__, "/torch/", "array_api_compat")):
        frame = frame.f_back
    place = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    call = Call(name, kind, waits, nbytes, [(tuple(x.shape), x.dtype) for x in tensors], place)
    for ledger in state.ledgers:
        ledger.calls.append(call)


def _copy(target, source, non_blocking=False):
    into, out_of = (isinstance(x, DeviceTensor) for x in (target, source))
    getattr(target, "_on_host", target).copy_(getattr(source, "_on_host", source))
    if not target.numel():
        return target
    if into and out_of:
        _note("copy_", "op", False, _size(source) + _size(target), [source])
    elif into:  # only a non-blocking copy from pinned memory lets the host go on
        pinned = source.untyped_storage().data_ptr() in state.pinned
        _note("copy_", "to_device", not (non_blocking and pinned), _size(source), [source])
    else:
        _note("copy_", "to_host", True, _size(source), [source])
    return target


def _check(func, name, args, tensors, device):
    """Raise what the device would."""
    for x in tensors:
        if x.device == device:
            continue
        if x.is_cpu and name in _INDEXING and not args[0].is_cpu and x is not args[0]:
            _note(name, "to_device", True, _size(x), [x])
            continue
        written = func._schema.is_mutable and x is args[0]
        scalars = torch.Tag.pointwise in func.tags or name in ("fill_", "masked_fill_")
        if not (x.is_cpu and x.ndim == 0 and scalars and not written):
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{device} and {x.device}! ({func})"
            )
    if name in _PRODUCTS and not tensors[0].is_floating_point():
        raise NotImplementedError(f'"{name}_cuda" not implemented for {tensors[0].dtype}')
    if name == "_linalg_eigh" and args[0].shape[:-2].numel() > MOST_EIGENPROBLEMS:
        raise RuntimeError("cusolver error: CUSOLVER_STATUS_INVALID_VALUE, in XsyevBatched")
    if state.mps and name in _NOT_ON_MPS:
        raise NotImplementedError(f"The operator '{func}' is not implemented for the MPS device.")


def _run(func, args, kwargs):
    name, tensors = func.overloadpacket.__name__, _tensors([*args, *kwargs.values()])
    if func is aten.copy_.default:
        return _copy(*args, **kwargs)
    if name == "index_put_" and len(args[1]) == 1 and args[2].is_cpu and args[2].ndim == 0:
        (mask,) = args[1]
        if mask.dtype == torch.bool and mask.shape == args[0].shape:  # as PyTorch does
            return _run(aten.masked_fill_.Scalar, (args[0], mask, args[2].item()), {})
    device = next(x.device for x in tensors if isinstance(x, DeviceTensor))
    wanted = kwargs.get("device") or device
    if func is aten._to_copy.default and wanted.type == "cpu":
        if state.mps and kwargs.get("dtype") == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return _copy(torch.empty_like(args[0]._on_host, dtype=kwargs.get("dtype")), args[0])
    _check(func, name, args, tensors, device)

    def unwrap(x):
        return torch.device("cpu") if isinstance(x, torch.device) else getattr(x, "_on_host", x)

    values = _map(unwrap, args)
    if name in ("mm", "bmm") and torch.backends.cuda.matmul.fp32_precision == "tf32":
        values = _map(_as_tf32, values)
    result = func(*values, **{key: _map(unwrap, x) for key, x in kwargs.items()})
    if state.ledgers and not (func.is_view or name in _FREE or torch.Tag.inplace_view in func.tags):
        outputs = _tensors(result)
        masked = name in _INDEXING and any(x.dtype == torch.bool for x in _tensors(args[1]))
        gathers = name in ("index", "index_select", "gather")
        read = [x for x in tensors if x is not kwargs.get("out")]  # which is only written
        moved = outputs + (outputs if gathers else [] if name in ("fill_", "zero_") else read)
        _note(name, "op", name in _WAITS or masked, sum(map(_size, moved)), tensors)
    same = {id(x._on_host): x for x in tensors if isinstance(x, DeviceTensor)}

    def wrap(values):
        if not isinstance(values, torch.Tensor) or wanted.type == "cpu":
            return values
        if not (func._schema.is_mutable and id(values) in same):
            return DeviceTensor(values, wanted)
        x = same[id(values)]
        if (x.shape, x.stride()) != (values.shape, values.stride()):  # as after `out=`
            with torch.no_grad():
                x.data = DeviceTensor(values, x.device)
        return x

    return _map(wrap, result)


def _as_tf32(x):
    if x.dtype != torch.float32 or state.mps:
        return x
    return (x.contiguous().view(torch.int32) & -(1 << 13)).view(torch.float32)


def _empty(func):
    def make(*args, device, pin_memory=None, **options):
        values = func(*args, device="cpu", **options)
        if values.is_floating_point():  # a caching allocator hands back old contents
            values.fill_(float("nan"))
        return DeviceTensor(values, device)

    return make


class _Sparse:
    """A sparse tensor on the device, as far as its products go."""

    def __init__(self, on_host, device):
        self._on_host, self.device = on_host, device

    def t(self):
        return _Sparse(self._on_host.t(), self.device)

    def __matmul__(self, dense):
        assert dense.device == self.device
        _note("sparse_mm", "op", False, _size(dense), [dense])
        return DeviceTensor(self._on_host @ dense._on_host, self.device)


def _sparse_csr_tensor(make, *arguments, **options):
    parts, rest = arguments[:3], arguments[3:]
    if not any(isinstance(part, DeviceTensor) for part in parts):
        return make(*arguments, **options)
    (device,) = {part.device for part in parts}
    options["check_invariants"] = True
    return _Sparse(make(*(part._on_host for part in parts), *rest, **options), device)


@contextmanager
def _on(device):
    index = device if isinstance(device, int) else torch.device(device).index
    before, state.current = state.current, state.current if index is None else index
    try:
        yield
    finally:
        state.current = before


def _pretend_cuda(major, minor, multiprocessors, memory):
    # A CPU build has no device guard for CUDA, so it borrows the spare device type's.
    c10 = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10.so"))
    guards = (ctypes.c_void_p * 32).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    kinds = torch._C._autograd.DeviceType
    guards[int(kinds.CUDA)] = guards[int(kinds.PrivateUse1)]
    card = SimpleNamespace(
        major=major, minor=minor, multi_processor_count=multiprocessors, total_memory=memory
    )
    state.memory = memory
    event = SimpleNamespace(synchronize=lambda *_: _note("synchronize", "wait", True, 0))
    stream = SimpleNamespace(record_event=lambda: event, synchronize=event.synchronize)
    vars(torch.cuda).update(
        _lazy_init=lambda: None,
        is_available=lambda: True,
        is_bf16_supported=lambda **_: True,
        device_count=lambda: 2,
        current_device=lambda: state.current,
        device=_on,
        get_device_properties=lambda device=None: card,
        mem_get_info=lambda device=None: (state.memory - state.held, memory),
        current_stream=lambda device=None: stream,
        stream=lambda stream: nullcontext(),
        synchronize=event.synchronize,
    )
    empty = torch.empty

    def empty_or_pinned(*args, pin_memory=False, **options):
        x = empty(*args, **options)
        if pin_memory:
            state.pinned.add(address := x.untyped_storage().data_ptr())
            weakref.finalize(x.untyped_storage(), state.pinned.discard, address)
        return x

    torch.empty = empty_or_pinned
    torch.sparse_csr_tensor = partial(_sparse_csr_tensor, torch.sparse_csr_tensor)


class _Guard(torch._C._acc.DeviceGuard):
    def type_(self):
        kinds = torch._C._autograd.DeviceType
        return kinds.PrivateUse1 if state.mps else kinds.CUDA


def install(kind="h100"):
    """Add the device to this process, and return it."""
    state.mps = kind == "mps"
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(
        "apple", device_guard=_Guard()
    )
    if not state.mps:
        _pretend_cuda(*CARDS[kind])
    torch.autograd.set_multithreading_enabled(False)
    key = "PrivateUse1" if state.mps else "CUDA"
    state.library = library = torch.library.Library("aten", "IMPL")
    library.impl("empty.memory_format", _empty(aten.empty.memory_format), key)
    library.impl("empty_strided", _empty(aten.empty_strided.default), key)
    library.impl("copy_", _copy, key)
    return torch.device("apple" if state.mps else "cuda", 0)
