"""A fitted PCA, free of any framework. The estimator and the PyTorch module are faces on it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pcr_kernels import Array

from . import solvers
from .choice import Choice, Chosen, choose
from .columns import Columns
from .decomposition import Decomposition
from .linear import Linear
from .solvers.stored import stored
from .table import Table, check_like


@dataclass(frozen=True, eq=False)
class Projection:
    """Components and their eigenvalues, with no reference to the rows.

    In a stack of problems, k is the largest count, and components past a problem's own are 0.
    """

    chosen: Chosen
    columns: Columns
    vectors: Array  # (..., k, p), in the dtype of the results
    whiten: bool
    _maps: dict[tuple[str, str], Linear] = field(default_factory=dict, repr=False)

    @classmethod
    def fit(
        cls,
        source: solvers.Source,
        choice: Choice,
        *,
        scale: bool = False,
        whiten: bool = False,
        solver: str = "auto",
        process_group: Any = None,
    ) -> "Projection":
        """With a ``process_group``, whose pooled moments ``source`` is, all ranks get one fit."""
        with source.backend.guard(), source.backend.tuned_for(source.shape):
            routes = solvers.routes(
                source, scale, solver, choice if isinstance(choice, int) else None
            )
            complete = (
                solver != "iterative" and isinstance(source, Table) and solvers.is_cheap(source)
            )
            model = cls.of(choose(routes, choice, complete=complete), whiten)
        if process_group is None:
            return model
        from .distributed import agreed

        return agreed(model, process_group)

    @classmethod
    def of(cls, chosen: Chosen, whiten: bool) -> "Projection":
        found, counts = chosen.decomposition, chosen.counts
        backend, columns = found.backend, found.columns
        assert columns is not None
        k = int(counts.max()) if counts.ndim else int(counts)
        vectors = backend.put(found.vectors(k), found.home.dtype)
        kept = stored(found, vectors)
        if counts.ndim:
            vectors = vectors * backend.put(_within(found, counts, k), found.home.dtype)[..., None]
        chosen = Chosen(kept, counts, chosen.rule, chosen.verdict, chosen.warnings)
        return cls(chosen, columns, vectors, whiten)

    def with_choice(self, choice: Choice) -> "Projection":
        """Return the fit for another ``n_components``, from what this one kept."""

        def routes() -> Iterator[Decomposition]:
            yield self.chosen.decomposition
            yield from solvers.routes_for(self.columns, None)

        with self.columns.backend.guard():
            return self.of(choose(routes(), choice), self.whiten)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.chosen.warnings

    @property
    def k(self) -> int:
        return int(self.vectors.shape[-2])

    @property
    def values(self) -> Array:
        """The kept eigenvalues, (..., k), on the decomposition's scale."""
        found = self.chosen.decomposition
        return found.xp.where(
            _within(found, self.chosen.counts, self.k), found.values[..., : self.k], 0.0
        )

    @property
    def noise(self) -> Array:
        """The mean variance of the p - k directions that are left: shape (..., 1)."""
        found = self.chosen.decomposition
        xp, counts = found.xp, found.backend.put(self.chosen.counts[..., None], "int64")
        left = xp.astype(xp.clip(found.n_features - counts, min=1), xp.float64)
        return xp.take_along_axis(found.remaining, counts, axis=-1) / left

    def check(self, table: Table, caller: str) -> Table:
        check_like(
            table, self.chosen.decomposition.home, tuple(self.columns.moments.origin.shape), caller
        )
        return table

    def forward(self, dtype: str) -> Linear:
        """The map from rows to scores."""
        if ("forward", dtype) not in self._maps:
            columns, matrix = self.columns, self.vectors.mT
            with columns.backend.guard():
                if columns.scale:
                    matrix = columns.backend.put(matrix) / columns.deviation[..., None]
                if self.whiten:
                    lengths = self._lengths()
                    shrink = columns.backend.xp.where(lengths > 0, 1 / lengths, 0.0)
                    matrix = columns.backend.put(matrix) * shrink[..., None, :]
                self._maps["forward", dtype] = Linear.centred(columns, matrix, dtype)
        return self._maps["forward", dtype]

    def backward(self, dtype: str) -> Linear:
        """The map from scores to rows."""
        if ("backward", dtype) not in self._maps:
            columns, matrix, put = self.columns, self.vectors, self.columns.backend.put
            with columns.backend.guard():
                if columns.scale:
                    matrix = put(matrix) * columns.deviation[..., None, :]
                if self.whiten:
                    matrix = put(matrix) * self._lengths()[..., None]
                bias = put(columns.mean, dtype)[..., None, :]
                linear = Linear(columns.backend, dtype, None, put(matrix, dtype), bias)
            self._maps["backward", dtype] = linear
        return self._maps["backward", dtype]

    def _lengths(self) -> Array:
        roots, unit = self.columns.backend.xp.sqrt(self.values), self.columns.unit
        return roots if unit is None else roots * unit[..., None]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_maps": {}}


def _within(found: Decomposition, counts: Array, k: int) -> Array:
    return found.backend.put(np.arange(k) < counts[..., None], "bool")
