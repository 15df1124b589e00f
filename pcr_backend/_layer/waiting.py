"""Buffers that wait for a solve, so that a batch of ``partial_fit`` costs no eigensolve."""

from collections import UserDict
from collections.abc import Callable

import torch
from torch import Tensor


class StaleBuffers(UserDict[str, Tensor]):
    """Stands in for a module's buffers, and has them brought up to date when one is first read.

    Every use of a module reads its buffers: a call, ``state_dict``, ``to``, an export or a pickle.
    ``update`` must put the plain dict back, so that a fitted layer pays nothing for this.
    """

    def __init__(self, stale: dict[str, Tensor], update: Callable[[], None]) -> None:
        self.stale, self._update = stale, torch.compiler.disable(update)

    @property
    def data(self) -> dict[str, Tensor]:  # type: ignore[override]
        self._update()
        return self.stale

    def __contains__(self, name: object) -> bool:
        return name in self.stale
