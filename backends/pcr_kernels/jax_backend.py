"""JAX, whose arrays are read through NumPy and given back as JAX's.

Its arrays cannot be written to, it has no float64 by default, and it compiles each new shape. On a
CPU a NumPy view has none of those costs. From another device, blocks are copied to the host.
"""

from typing import Any

import jax
import numpy as np

from .blocks import Array
from .numpy_backend import host
from .standard import Backend


def device_of(x: Array) -> Any:
    """The array's device, or the first of those that it is sharded over."""
    if isinstance(x, jax.core.Tracer):
        raise TypeError(
            "A traced JAX array cannot be read, since the work depends on its values. Fit outside "
            "jit and grad. Inside them, multiply by the fitted components_ yourself."
        )
    return min(x.devices(), key=lambda device: device.id)


class JaxBackend(Backend):
    """Only a place for results: `reader` hands the work to the host."""

    def __init__(self, device: Any) -> None:
        self.xp = jax.numpy
        self.data_device = self.device = device

    @property
    def has_float64(self) -> bool:  # type: ignore[override]
        return bool(jax.dtypes.canonicalize_dtype(np.float64) == np.float64)

    def reader(self, x: Array, *, graph: bool = False) -> tuple[Backend, Array]:
        return host, np.asarray(x) if self.device.platform == "cpu" else x

    def put(self, x: Array, dtype: str = "float64", device: Any = None) -> Array:
        return jax.device_put(host.put(x, dtype), self.device)

    def copy(self, x: Array) -> Array:
        return x  # nothing can write to it
