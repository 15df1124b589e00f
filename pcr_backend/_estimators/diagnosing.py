"""`diagnose`, which every estimator has, and its result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pcr_kernels import Array, host

from .._data.moments import degrees_of_freedom
from .._data.reading import read_table
from .._data.table import Table, check_like
from .._models.diagnosis.limits import Limits, from_distances
from .._models.diagnosis.tails import check_level
from .._sources.chunked import is_dask, lazy_on_dask
from .base import Estimator
from .state import Model, Source, warn

_ROUGH = (
    "This PLS model has too few of its rows to measure its limits on, so they rest on normal "
    "theory, and are too tight unless rows far outnumber columns. Pass ordinary rows as reference=."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Diagnosis:
    """Whether rows are like those that a model was fitted to. Arrays are where the rows are.

    Attributes
    ----------
    t2 : array of shape (..., n)
        Hotelling's T²: how far a row lies along the components, in their standard deviations.
    q : array of shape (..., n)
        The squared distance from the row to the components, in the analysed columns' units.
    t2_limit, q_limit : float, or arrays of shape (...) for a stack
        The share ``level`` of new rows from the same source stays under each.
    outside : boolean array of shape (..., n)
        Whether a row is past either limit, or its target outside its prediction interval. That
        is false for a row that ``missing="drop"`` leaves out, whose distances are NaN.
    leverage : array of shape (..., n)
        The row's entry in the hat matrix of a regression on the scores.
    level : float
    limits_from : {"sample", "normal", "reference"}
        Whether the limits were measured on the fitted rows, rest on normal theory, or were measured
        on the ``reference`` rows.
    t2_contributions, q_contributions : arrays of shape (..., n, p), or None
        Each column's part. A row's parts add up to its T² and its Q.
    residuals : array of shape (n,) or (n, targets), or None
        The targets less their predictions, if ``y`` was given.

    Examples
    --------
    >>> x = np.random.default_rng(0).normal(size=(500, 1)) * [1, 1, 1]
    >>> pcr.PCA(1).fit(x).diagnose([[1, 1, 1], [9, 9, 9], [1, 0, -1]]).outside.tolist()
    [False, True, True]
    """

    t2: Array
    q: Array
    t2_limit: Array
    q_limit: Array
    outside: Array
    leverage: Array
    level: float
    limits_from: str
    t2_contributions: Array | None = None
    q_contributions: Array | None = None
    residuals: Array | None = None

    def plot(self, ax: Any = None, *, row_names: Any = None) -> Any:
        """Draw Q against T², with their limits, and label the rows furthest outside.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default those of a new figure.
        row_names : sequence of n labels, optional
            By default the rows' numbers, from 0.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> x = np.random.default_rng(0).normal(size=(50, 4))
        >>> "T²" in pcr.PCA(2).fit(x).diagnose(x).plot().get_xlabel()
        True
        """
        from .._plots import plot_distances

        if self.t2.ndim != 1:
            raise ValueError("A plot shows one table, but these rows are a stack of them.")
        t2, q, outside = map(host.to_numpy, (self.t2, self.q, self.outside))
        limits = self.t2_limit, self.q_limit
        return plot_distances(t2, q, *limits, outside, row_names=row_names, ax=ax)


class Diagnosable(Estimator[Source, Model]):
    """An estimator whose model has a `Subspace`."""

    def _diagnose(self, X: Any, level: float, contributions: bool, reference: Any) -> Diagnosis:
        check_level(level)
        scaling = self._state.model.scaling.on_host
        limits = self._state.limits if reference is None else self._limits_on(reference)
        t2_limit, q_limit = limits.at(level)
        measured, n = self._distances(X, contributions, (t2_limit, q_limit)), scaling.moments.n
        if limits.source == "normal" and not self._state.model.subspace.is_principal:
            warn((_ROUGH,))
        dof, own = degrees_of_freedom(n, scaling.moments.is_centred), scaling.moments.is_centred / n
        output, p = self._state.output, self._state.n_features

        def per_problem(x: np.ndarray) -> Array:
            return output.array(x[..., None]) if np.ndim(x) else float(x)

        t2, q, t2_limit, q_limit = (
            measured[..., 0],
            measured[..., 1],
            *map(per_problem, (t2_limit, q_limit * self._q_unit)),
        )
        stack = np.ndim(n) > 0
        return Diagnosis(
            t2=t2,
            q=q,
            t2_limit=t2_limit[..., 0] if stack else t2_limit,
            q_limit=q_limit[..., 0] if stack else q_limit,
            outside=measured[..., -1] > 0,
            leverage=t2 / per_problem(dof) + per_problem(own),
            level=float(level),
            limits_from=limits.source,
            t2_contributions=measured[..., 2 : 2 + p] if contributions else None,
            q_contributions=measured[..., 2 + p : -1] if contributions else None,
        )

    @property
    def _q_unit(self) -> np.ndarray:
        """What turns Q from the analysed matrix's scale to the user's: shape (...)."""
        unit = self._state.model.scaling.on_host.unit
        with np.errstate(over="ignore"):
            return np.ones(()) if unit is None else unit * unit

    @lazy_on_dask
    def _distances(self, X: Any, by_column: bool = False, limits: Any = (np.inf, np.inf)) -> Array:
        """Return `Subspace.distances` in the user's units, and last a 1 for a row past a limit.

        That is judged first, since Q in those units may be out of the results' range.
        """
        state, table = self._state, read_table(X, device=self.device)
        subspace, backend = state.model.subspace, state.model.scaling.backend
        shape = tuple(subspace.scaling.moments.origin.shape)
        check_like(table, state.output, shape, f"{type(self).__name__}.diagnose")

        def measure(rows: Table) -> Array:
            with backend.guard():
                distances = subspace.distances(rows, subspace.dtype_for(rows), by_column)
                past = distances[..., :2] > backend.put(np.stack(limits, axis=-1)[..., None, :])
                past = backend.put(backend.xp.any(past, axis=-1, keepdims=True))
                if subspace.scaling.unit is not None:
                    places = np.arange(distances.shape[-1])
                    of_q = (places == 1) | (places >= 2 + shape[-1])
                    distances *= backend.put(np.where(of_q, self._q_unit[..., None, None], 1))
                return rows.output.array(backend.xp.concat([distances, past], axis=-1))

        return self._apply(measure, table)

    def _limits_on(self, reference: Any) -> Limits:
        measured = self._distances(reference)
        distances = host.put(measured.compute() if is_dask(measured) else measured)
        t2, q = distances[..., 0], distances[..., 1] / self._q_unit[..., None]
        if np.isfinite(t2).sum(axis=-1).min() < 2:
            raise ValueError("reference needs at least 2 complete rows, and hundreds are better.")
        return from_distances(self._state.model.subspace, t2, q, 1.0 * np.isfinite(t2), "reference")
