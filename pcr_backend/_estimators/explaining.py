"""How far a regressor's predictions can be trusted: diagnostics, intervals, a summary and plots."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pcr_kernels import Array, host

from .._data.reading import read_array
from .._data.table import Table
from .._models.diagnosis.tails import at_level, check_level
from .._models.regression.fold_moments import FoldMoments
from .._models.regression.model import Regression
from .._sources.chunked import is_dask, lazy_on_dask
from .diagnosing import Diagnosable, Diagnosis
from .drawing import COMPONENT_KINDS, Drawable, check_kind
from .regressor import Regressor
from .summary import Summary, summarize

_Kind = Literal["curve", "predictions", "coefficients", "loadings", "scores", "biplot"]


class Explainable(
    Regressor, Diagnosable[FoldMoments, Regression], Drawable[FoldMoments, Regression]
):
    """The methods of a regressor that judge a fit, and do not change it."""

    def diagnose(
        self,
        X: Any,
        y: Any = None,
        level: float = 0.95,
        *,
        contributions: bool = False,
        reference: Any = None,
    ) -> Diagnosis:
        """Tell whether rows are inside the model, so that their predictions can be trusted.

        Parameters
        ----------
        X : array or data frame of shape (n, p)
        y : array of shape (n,) or (n, targets), optional
            A row is then also outside if a target is outside its prediction interval.
        level : float
        contributions : bool
        reference : array or data frame of shape (m, p), optional
            These three are as in `PCA.diagnose`.

        Returns
        -------
        Diagnosis

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True, scaled=False)
        >>> pcr.PCR().fit(x, y).diagnose([x[0], 0 * x[0]]).outside.tolist()
        [False, True]
        """
        found = self._diagnose(X, level, contributions, reference)
        if y is None:
            return found
        low, high = self.predict_interval(X, level)
        measured = y if is_dask(y) else self._targets(y).data
        if tuple(measured.shape) not in (tuple(low.shape), (*low.shape, 1)):
            raise ValueError(
                f"y has shape {tuple(measured.shape)}, but the predictions {tuple(low.shape)}."
            )
        output, flat = self._for_targets(self._state.output), self._state.source.y_is_1d
        if not is_dask(measured):
            measured = output.array(measured, output.backend.dtype_name(low))
        measured = measured[..., 0] if measured.ndim > low.ndim else measured
        missed = (measured < low) | (measured > high)
        missed = missed if flat else output.backend.xp.any(missed, axis=-1)
        return replace(found, outside=found.outside | missed, residuals=measured - self.predict(X))

    def _targets(self, y: Any) -> Table:
        targets = read_array(y, "y")
        self._state.source.check_targets(targets.output.names)
        return targets

    def predict_interval(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """Return bounds that hold the target of a new row from the same source, with this chance.

        They come from the held-out errors, and widen with a row's leverage. They say nothing of a
        row that `diagnose` finds far outside the model.

        Parameters
        ----------
        X : array or data frame of shape (n, p)
        level : float

        Returns
        -------
        low, high : arrays of shape (n,) or (n, targets)

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> low, high = pcr.PCR().fit(x[:300], y[:300]).predict_interval(x[300:], 0.9)
        >>> round(float(np.mean((low < y[300:]) & (y[300:] < high))), 1)
        0.9
        """
        check_level(level)
        bounds = self._bounds(X, level)
        return bounds[..., 0], bounds[..., 1]

    @lazy_on_dask
    def _bounds(self, X: Any, level: float) -> Array:
        table, model, limits = self._read(X, "predict_interval"), self._model, self._state.limits
        backend = model.scaling.backend
        n = float(min(model.scaling.on_host.moments.n, model.scaling.on_host.moments.rows))
        widths = at_level(host.put(limits.error), level)
        if np.isnan(widths).any():
            raise ValueError(
                f"{model.k} components fit these {n:g} rows exactly, which leaves nothing to "
                "measure the error by. Use fewer, or let cross-validation choose."
            )
        # As for least squares, the variance goes as 1 + leverage, here beside a typical row's.
        base = n - 1 / n  # (n - 1) (1 + leverage) is this plus T²
        typical = base + float(limits.at(0.5)[0])
        output = self._for_targets(table.output)
        table = replace(table, output=output)

        def margins(rows: Table) -> Array:
            scores = model.scorer(output.dtype, standard=True)(rows)
            with backend.guard(), output.backend.guard():
                t2 = backend.put(output.backend.xp.vecdot(scores, scores))[..., None]
                stretch = ((base + t2) / typical) ** 0.5
                return output.array(stretch * backend.put(widths))

        middle = self._apply(model.predictor(None, output.dtype), table)
        margin = self._apply(margins, table)
        bounds = output.backend.xp.stack([middle - margin, middle + margin], axis=-1)
        return bounds[..., 0, :] if self._state.source.y_is_1d else bounds

    def summary(self, *, row_names: Any = None) -> Summary:
        """Return the error, the coefficients with their standard errors, and the worst rows.

        Parameters
        ----------
        row_names : sequence of n labels, optional
            What its text calls the fitted rows. By default their numbers, from 0.

        Returns
        -------
        Summary

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> model = pcr.PCR().fit(*load_diabetes(return_X_y=True, as_frame=True))
        >>> print(model.summary().model)
        PCR of 442 rows on 10 scaled columns: 7 components, by min_cv
        """
        self._check_unchanged()
        state, model, choice = self._state, self._model, self.n_components
        p, count = state.n_features, model.path.slopes.shape[1]
        features = tuple(map(str, state.output.names or (f"x{at}" for at in range(p))))
        targets = state.source.y_names or (
            ("y",) if count == 1 else tuple(f"y{at}" for at in range(count))
        )
        kept = f"{model.k} component{'' if model.k == 1 else 's'}"
        if model.averaged:
            kept = f"an average over the counts, of {model.mixture.sum():.1f} components"
        elif isinstance(choice, str):
            kept += f", by {choice}"
        columns = f"{p:,} {'scaled' if model.scaling.scale else 'unscaled'} column{'s' * (p > 1)}"
        title = f"{type(self).__name__} of {self.n_samples_:,.0f} rows on {columns}: {kept}"
        with model.scaling.backend.guard():
            return summarize(model, title, features, targets, row_names)

    def plot(
        self,
        ax: Any = None,
        *,
        kind: _Kind = "curve",
        X: Any = None,
        y: Any = None,
        groups: Any = None,
        components: Sequence[int] | None = None,
        row_names: Any = None,
    ) -> Any:
        """Draw the cross-validated curve, or another view of the model. This needs matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default those of a new figure.
        kind : {"curve", "predictions", "coefficients", "loadings", "scores", "biplot"}
            For several targets the curve is R², since their errors may be in different units.
            "predictions" draws them against ``y``, with the residuals. Coefficients are
            standardized, or in the input's units and as lines if the columns are a spectrum.
        X : array or data frame of shape (n, p), optional
            The rows to predict or to score. Without it, the predictions are ``cv_predictions_``.
        y : array of shape (n,) or (n, targets), optional
            The measured targets of ``X``, or else of the fitted rows.
        groups : sequence of n labels or numbers, optional
        components : pair of int, optional
            These two, and the last three kinds, are as in `PCA.plot`.
        row_names : sequence of n labels, optional
            For the worst predictions. By default the rows' numbers, from 0.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> model = pcr.PCR().fit(x, y)
        >>> model.plot().get_ylabel(), model.plot(kind="predictions", y=y).get_ylabel()
        ('Cross-validated RMSE', 'Predicted when held out')
        """
        check_kind(kind, ("curve", "predictions", "coefficients", *COMPONENT_KINDS))
        if kind == "curve":
            return self._plot_curve(ax)
        if kind == "predictions":
            return self._plot_predictions(ax, X, y, row_names)
        if kind == "coefficients":
            return self._plot_coefficients(ax)
        return self._plot_components(ax, kind, X, groups, components)

    def _plot_curve(self, ax: Any) -> Any:
        from .._plots import plot_curve

        curve, model = self._curve, self._model
        if curve.target_rmse.shape[1] == 1:
            measure, values, se = "RMSE", curve.rmse, curve.rmse_se
        else:
            measure, values, se = "R²", curve.r2, curve.r2_se
        weights = host.put(curve.weights) if model.averaged else None
        return plot_curve(
            measure, host.put(values), host.put(se), curve.choices, model.k, ax, weights=weights
        )

    def _plot_predictions(self, ax: Any, X: Any, y: Any, row_names: Any) -> Any:
        from .._plots import plot_predictions

        if y is None:
            raise ValueError("kind='predictions' needs the measured targets: pass y.")
        measured, names = host.put(self._targets(y).data), self._state.source.y_names
        if X is None:
            held_out, measure = host.put(self.cv_predictions_), "Predicted when held out"
            return plot_predictions(
                measured, held_out, target_names=names, row_names=row_names, measure=measure, ax=ax
            )
        predicted, (low, high) = host.put(self.predict(X)), map(host.put, self.predict_interval(X))
        return plot_predictions(
            measured, predicted, (low, high), target_names=names, row_names=row_names, ax=ax
        )

    def _plot_coefficients(self, ax: Any) -> Any:
        from .._plots import is_spectrum, plot_coefficients

        summary, names, path = self.summary(), self._state.output.names, self._model.path
        # The coefficients of a spectrum can be rough, but its means are not.
        lines = is_spectrum(path.scaling.on_host.mean, names)
        x, y = path.scaling.on_host.deviation, path.targets.on_host.deviation[:, None]
        units = 1.0 if lines else x / y
        return plot_coefficients(
            summary.coef * units,
            names,
            None if np.isnan(summary.coef_se).all() else summary.coef_se * units,
            target_names=summary.targets,
            measure="Coefficient" if lines else "Standardized coefficient",
            lines=lines,
            ax=ax,
        )
