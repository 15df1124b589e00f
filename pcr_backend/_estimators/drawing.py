"""The plots of components, which every estimator has."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pcr_kernels import Array, host

from .._data.reading import read_table
from .._data.table import check_like
from .._sources.chunked import lazy_on_dask
from .base import Estimator
from .state import Model, Source

COMPONENT_KINDS = ("loadings", "scores", "biplot")


def check_kind(kind: str, kinds: tuple[str, ...]) -> None:
    if kind not in kinds:
        raise ValueError(f"kind={kind!r} is unknown. The plots are {', '.join(kinds)}.")


class Drawable(Estimator[Source, Model]):
    """An estimator whose model has a `Subspace`."""

    def _plot_components(
        self, ax: Any, kind: str, X: Any, groups: Any, components: Sequence[int] | None
    ) -> Any:
        from .. import _plots

        with self._state.source.backend.guard():
            local, names = self._state.model.subspace.on_host, self._state.output.names
        if local.variances.ndim > 1:
            raise ValueError("A plot shows one table, but this fit is a stack of them.")
        columns = local.scaling.variances
        correlations = local.loadings.T * np.sqrt(
            local.variances / np.where(columns > 0, columns, np.inf)[:, None]
        )
        if kind == "loadings":
            if _plots.is_spectrum(local.loadings.T, names):  # whose peaks show best unscaled
                return _plots.plot_loadings(local.loadings.T, names, measure="Loading", ax=ax)
            return _plots.plot_loadings(correlations, names, lines=False, ax=ax)
        if X is None:
            raise ValueError(f"A model keeps no table, so kind={kind!r} needs the rows: pass X.")
        scores, shares = host.to_numpy(self._scores(X)), local.explained / (columns.sum() or 1)
        if kind == "scores":
            return _plots.plot_scores(scores, shares, groups, components=components, ax=ax)
        return _plots.plot_biplot(
            scores, correlations, shares, groups, names=names, components=components, ax=ax
        )

    @lazy_on_dask
    def _scores(self, X: Any) -> Array:
        """Return the scores with no whitening, and never as a data frame."""
        state, table = self._state, read_table(X, device=self.device)
        check_like(table, state.output, (state.n_features,), f"{type(self).__name__}.plot")
        with state.source.backend.guard():
            scorer = state.model.subspace.scorer(table.output.dtype)
        return self._apply(scorer, table)
