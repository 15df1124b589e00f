"""A fitted PCA, free of any framework. The estimator and the PyTorch module are faces on it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pcr_kernels import Array

from .._data.linear import Linear
from .._data.scaling import Scaling
from .._data.table import Table, check_like
from .._solvers import strategy
from .._solvers.decomposition import Decomposition
from .._solvers.stored import stored
from .._solvers.whitening import Whitening
from ..rules import Auto
from .default import choose_count_first
from .diagnosis.subspace import Subspace
from .selection import Choice, Selection, choose


@dataclass(frozen=True, eq=False)
class Projection:
    """Components and their eigenvalues, with no reference to the rows.

    In a stack of problems, k is the largest count, and components past a problem's own are 0.
    """

    selection: Selection
    scaling: Scaling
    vectors: Array  # (..., k, p), in the dtype of the results
    whitening: Whitening
    _maps: dict[tuple[str, str], Linear] = field(default_factory=dict, repr=False)

    @classmethod
    def fit(
        cls,
        source: strategy.Source,
        choice: Choice,
        *,
        scale: bool,
        whitening: Whitening,
        solver: str = "auto",
        process_group: Any = None,
    ) -> "Projection":
        """With a ``process_group``, whose pooled moments ``source`` is, all ranks get one fit."""
        with source.backend.guard(), source.backend.tuned_for(source.shape):
            routes = strategy.routes(
                source, scale, solver, choice if isinstance(choice, int) else None
            )
            complete = (
                solver != "iterative" and isinstance(source, Table) and strategy.is_cheap(source)
            )
            selection = None
            if type(choice) is Auto and solver == "auto":
                selection = choose_count_first(source, scale)
            model = cls.of(
                selection or choose(routes, choice, whitening, complete=complete), whitening
            )
        return model if process_group is None else model._agreed(process_group)

    def _agreed(self, group: Any) -> "Projection":
        """Return rank 0's solution: unlike machines round the same moments differently."""
        from .._sources.distributed import from_first

        backend, selection = self.scaling.backend, self.selection
        first = partial(from_first, backend=backend, group=group)
        with backend.guard():
            eig = replace(selection.decomposition, values=first(selection.decomposition.values))
            selection = replace(selection, decomposition=eig, counts=first(selection.counts))
            model = self.of(selection, self.whitening)
            return replace(model, vectors=first(model.vectors))

    @classmethod
    def of(cls, selection: Selection, whitening: Whitening) -> "Projection":
        eig, counts = selection.decomposition, selection.counts
        backend, scaling = eig.backend, eig.scaling
        assert scaling is not None
        k = int(counts.max()) if counts.ndim else int(counts)
        vectors = backend.put(eig.vectors(k), eig.output.dtype)
        kept = stored(eig, vectors)
        if counts.ndim:
            vectors = vectors * backend.put(_within(eig, counts, k), eig.output.dtype)[..., None]
        selection = Selection(kept, counts, selection.rule, selection.verdict, selection.warnings)
        return cls(selection, scaling, vectors, whitening)

    def with_choice(self, choice: Choice) -> "Projection":
        """Return the fit for another ``n_components``, from what this one kept."""

        def routes() -> Iterator[Decomposition]:
            yield self.selection.decomposition
            yield from strategy.routes_for(self.scaling, None)

        with self.scaling.backend.guard():
            return self.of(choose(routes(), choice, self.whitening), self.whitening)

    def compact(self) -> "Projection":
        """Return this fit with nothing that relates the columns but its own components."""
        with self.scaling.backend.guard():
            selection = self.selection.compact(self.vectors)
        assert selection.decomposition.scaling is not None
        return Projection(selection, selection.decomposition.scaling, self.vectors, self.whitening)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.selection.warnings

    @property
    def k(self) -> int:
        return int(self.vectors.shape[-2])

    @property
    def width(self) -> int:
        """The number of scores that a row gets."""
        return int(self.vectors.shape[-1]) if self.whitening.kind == "zca" else self.k

    @property
    def values(self) -> Array:
        """The kept eigenvalues, (..., k), on the decomposition's scale."""
        eig = self.selection.decomposition
        return eig.xp.where(
            _within(eig, self.selection.counts, self.k), eig.values[..., : self.k], 0.0
        )

    @cached_property
    def subspace(self) -> Subspace:
        with self.scaling.backend.guard():
            return Subspace(self.scaling, self.vectors, self.vectors, self.values)

    @property
    def noise(self) -> Array:
        """The mean variance of the p - k directions that are left: shape (..., 1)."""
        eig = self.selection.decomposition
        xp, counts = eig.xp, eig.backend.put(self.selection.counts[..., None], "int64")
        left = xp.astype(xp.clip(eig.n_features - counts, min=1), xp.float64)
        return xp.take_along_axis(eig.remaining, counts, axis=-1) / left

    def check(self, table: Table, caller: str) -> Table:
        check_like(
            table,
            self.selection.decomposition.output,
            tuple(self.scaling.moments.origin.shape),
            caller,
        )
        return table

    def forward(self, dtype: str) -> Linear:
        """The map from rows to scores."""
        if ("forward", dtype) not in self._maps:
            scaling = self.scaling
            with scaling.backend.guard():
                matrix = self._stretched(self.whitening.factors).mT
                if scaling.scale:
                    matrix = scaling.backend.put(matrix) / scaling.deviation[..., None]
                self._maps["forward", dtype] = Linear.centred(scaling, matrix, dtype)
        return self._maps["forward", dtype]

    def backward(self, dtype: str) -> Linear:
        """The map from scores to rows."""
        if ("backward", dtype) not in self._maps:
            scaling, put = self.scaling, self.scaling.backend.put
            with scaling.backend.guard():
                matrix = self._stretched(self.whitening.lengths)
                if scaling.scale:
                    matrix = put(matrix) * scaling.deviation[..., None, :]
                bias = put(scaling.mean, dtype)[..., None, :]
                linear = Linear(scaling.backend, dtype, None, put(matrix, dtype), bias)
            self._maps["backward", dtype] = linear
        return self._maps["backward", dtype]

    def _stretched(self, by: Callable[[Decomposition, Array], Array]) -> Array:
        """Return the components, (..., `width`, p), at the lengths that whitening gives them."""
        if not self.whitening.kind:
            return self.vectors
        vectors = self.scaling.backend.put(self.vectors)
        stretched = vectors * by(self.selection.decomposition, self.values)[..., None]
        return vectors.mT @ stretched if self.whitening.kind == "zca" else stretched

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_maps": {}}


def _within(eig: Decomposition, counts: Array, k: int) -> Array:
    return eig.backend.put(np.arange(k) < counts[..., None], "bool")
