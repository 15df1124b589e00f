"""A fitted state in a pickle: the versioned contents of a saved file, which name no module."""

from typing import Any

import numpy as np

from pcr_kernels import Backend, backend_for, host

from .migrations import VERSION, Saved, check_version, migrated
from .schema import from_plain, map_arrays, to_plain
from .state import Fitted


def pack(state: Fitted[Any, Any]) -> Saved:
    """Return a state as builtins and NumPy arrays, beside its parameters as they are."""
    backends = state.source.backend, state.output.backend
    return {
        "version": VERSION,
        **_on_host(state),
        "params": state.params,
        # Empty arrays stand for the library and device that compute, and those of the results.
        "like": [backend.put(np.empty(0), "float32") for backend in backends],
    }


def unpack(packed: Saved) -> Fitted[Any, Any]:
    """Undo `pack`. A pending solve is left to the estimator."""
    check_version(packed["version"], "This pickle")
    saved = dict(migrated(packed))
    params, (backend, results) = saved.pop("params"), map(backend_for, saved.pop("like"))
    return _placed(saved, params, backend, results)


def moved(state: Fitted[Any, Any], backend: Backend, results: Backend) -> Fitted[Any, Any]:
    """Return a state that computes on ``backend``. A pending solve is left to the estimator."""
    return _placed(_on_host(state), state.params, backend, results)


def _on_host(state: Fitted[Any, Any]) -> Saved:
    state.check_unwritten()
    return map_arrays(host.to_numpy, to_plain(state))


def _placed(
    saved: Saved, params: dict[str, Any], backend: Backend, results: Backend
) -> Fitted[Any, Any]:
    with backend.guard():
        saved = map_arrays(lambda x: backend.put(x, x.dtype.name), saved)
        state = from_plain(saved, backend, results)
    state.params = params
    return state
