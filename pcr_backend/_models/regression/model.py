"""A fitted regression, free of any framework."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pcr_kernels import Array

from ..._data.linear import Linear
from ..._data.scaling import Scaling
from ..._data.table import EPS32
from ..diagnosis.subspace import Subspace
from ..selection import Selection
from .curve import Curve, r_squared
from .held_out import Candidates, HeldOut
from .path import RegressionPath


@dataclass(frozen=True, eq=False)
class Regression:
    """A path, and the model on it that is used. For a count, None stands for that model."""

    path: RegressionPath
    #: The decomposition of all the rows, and a retention rule's verdict if any. PLS has none.
    selection: Selection | None
    k: int
    curve: Curve | None
    warnings: tuple[str, ...] = ()
    #: (p, targets), in a compact model, whose path has no vectors.
    only_coefficients: Array | None = None
    averaged: bool = False  # whether the model is the curve's average, of which k is the mean count
    held_out: HeldOut | None = None
    candidates: Candidates | None = None
    _maps: dict[str, Linear] = field(default_factory=dict, repr=False)

    @property
    def scaling(self) -> Scaling:
        return self.path.scaling

    @property
    def mixture(self) -> np.ndarray:
        """How much of each component's slope the model keeps."""
        if self.averaged and self.curve is not None:
            return self.curve.mixture("average")
        return np.ones(min(self.k, self.path.slopes.shape[0]))

    def at(self, k: int, averaged: bool = False) -> "Regression":
        """Return another model on the same path."""
        held_out = self.held_out if (k, averaged) == (self.k, self.averaged) else None
        if self.curve and self.candidates and k < self.curve.rmse.shape[0]:
            held_out = self.candidates.of(self.curve.mixture("average" if averaged else k))
        return replace(self, k=k, averaged=averaged, held_out=held_out, _maps={})

    def coefficients(self, k: int | None = None) -> Array:
        own = k is None or (k == self.k and not self.averaged)
        if self.only_coefficients is not None and own:
            return self.only_coefficients
        self.check_whole(f"n_components={k}")
        if own and self.averaged:
            return self.path.mixed(self.mixture)
        return self.path.coefficients(self.k if k is None else k)

    @cached_property
    def subspace(self) -> Subspace:
        self.check_whole("components")
        with self.scaling.backend.guard():
            return self.path.subspace(self.k)

    def check_whole(self, wanted: str) -> None:
        if self.only_coefficients is not None:
            raise ValueError(f"A compact model keeps only its coefficients, so it has no {wanted}.")

    def compact(self) -> "Regression":
        backend, scaling = self.scaling.backend, self.scaling
        with backend.guard():
            none = backend.copy(self.path.vectors[:0, :])
            selection = self.selection and self.selection.compact(none)
            scaling = Scaling(scaling.moments.diagonal(), scaling.scale)
            path = replace(self.path, scaling=scaling, vectors=none, loadings=None)
            only = self.coefficients()
            return Regression(path, selection, self.k, self.curve, (), only, self.averaged)

    def predictor(self, k: int | None, dtype: str) -> Linear:
        if k is None and dtype in self._maps:
            return self._maps[dtype]
        with self.scaling.backend.guard():
            mean = self.path.targets.mean
            linear = Linear.centred(self.scaling, self.coefficients(k), dtype, mean)
        return self._maps.setdefault(dtype, linear) if k is None else linear

    def scorer(self, dtype: str, standard: bool = False) -> Linear:
        """The map from rows to scores."""
        if (key := f"{dtype} scores {standard}") not in self._maps:
            with self.scaling.backend.guard():
                self._maps[key] = self.subspace.scorer(dtype, standard)
        return self._maps[key]

    def train_r2(self) -> Array:
        targets = self.path.targets
        return r_squared(targets.backend, self.unexplained(), targets.variances, targets.mean**2)

    @cached_property
    def needs_float64(self) -> bool:
        """Whether float32 would spoil the predictions of some target.

        It does where their spacing is over 1% of the model's own error, and more than float32
        rows would cause anyway, or where they are beyond its range.
        """
        targets, backend = self.path.targets, self.path.targets.backend
        with backend.guard():
            xp, k = backend.xp, min(self.k, self.path.slopes.shape[0])
            spread = xp.where(targets.varies, targets.deviation, 0.0)
            error, size = xp.sqrt(self.unexplained()[k, :]), xp.abs(targets.mean) + spread
            coarse = targets.varies & (EPS32 * size > xp.maximum(0.01 * error, 1e-4 * spread))
            return bool(xp.any(coarse | (size > 1e30) | ((size < 1e-30) & (size > 0))))

    def unexplained(self) -> Array:
        """The variance of the training residuals, for each k and target."""
        path, xp = self.path, self.scaling.backend.xp
        explained = path.slopes**2 * path.variances[:, None]
        explained = xp.cumulative_sum(explained, axis=0, include_initial=True)
        return xp.clip(path.targets.variances - explained, min=0.0)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_maps": {}}
