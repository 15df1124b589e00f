"""The PCR estimator."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from pcr_kernels import Array, shown

from .._data.flags import check_flags
from .._data.linear import Linear
from .._data.output import OutputSpec
from .._data.reading import read_table
from .._data.table import Table, check_like
from .._models.regression.curve import Curve, score
from .._models.regression.fold_moments import FoldMoments
from .._models.regression.folds import consecutive_lengths, fold_count, read_folds
from .._models.regression.inputs import read_problem
from .._models.regression.model import Regression, fit_moments, fit_rows
from .._models.regression.plan import Plan
from .._models.regression.sources import ToFoldMoments
from .._models.selection import fixed_count
from .._sources.chunked import lazy_on_dask
from .._sources.intake import Intake
from .._sources.missing import Imputer, check_missing
from .._spectrum import Missing
from ..rules import NComponents
from .base import fitted
from .shipping import Shippable
from .state import Fitted, warn

_COARSE = (
    "This device has no float64, and float32 is too coarse for predictions of a y that varies so "
    "little beside its size. Subtract a constant from y, or rescale it."
)


class PCR(MultiOutputMixin, RegressorMixin, Shippable[FoldMoments, Regression]):
    """Principal component regression, with every k cross-validated for the price of one fit.

    Results have the library, device and floating dtype of ``X``. Those in the units of a float64
    ``y`` are float64 where float32 would spoil them, as it would timestamps.

    Parameters
    ----------
    n_components : str, int, float, rule or None
        "min_cv", "one_sigma" or "randomization" choose by cross-validation. Anything that `PCA`
        takes chooses from ``X`` alone, and runs no cross-validation. Several targets count
        equally, whatever their units.
    cv : int, "loo", splitter, or list of (train, test) indices
        An integer gives consecutive folds, and with ``groups`` keeps each group whole.
    scale : bool
        Standardise the columns first, inside each fold.
    max_components : int, optional
        Where the path stops. By default it goes on to the rank.
    random_state : int
        The seed of the randomization test.
    missing : {"error", "drop", "impute"}
        What to do about NaN in ``X``. Unless "error", rows with NaN in ``y`` are left out.
        The model that fills gaps is refitted inside each fold.
    device : {None, "auto", "cpu", "cuda"}
        Where to compute. Results come back to where ``X`` is.

    Attributes
    ----------
    n_components_ : int
    coef_ : array of shape (p,) or (targets, p), in the input's units
    intercept_ : array of shape () or (targets,)
    cv_rmse_, cv_r2_ : arrays of shape (K + 1,)
        Index k is the pooled held-out result with k components. K is the least rank of any fold.
    cv_rmse_se_, cv_r2_se_ : arrays of shape (K + 1,)
        The standard deviation of the held-out residuals over root n, and that on the scale of R².
    cv_target_rmse_ : array of shape (K + 1, targets)
    cv_choices_ : dict
        The k of "min_cv", of "one_sigma", and of "randomization" if that was asked for.
    train_r2_ : array, with index k as above
    components_ : array of shape (k, p)
    spectrum_, retention_, n_samples_, n_features_in_, feature_names_in_
        As in `PCA`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> x, y = load_diabetes(return_X_y=True)
    >>> model = pcr.PCR(scale=True).fit(x, y)
    >>> model.n_components_, model.cv_choices_
    (7, {'min_cv': 7, 'one_sigma': 4})
    """

    __module__ = "pcr_backend"

    def __init__(
        self,
        n_components: NComponents = "min_cv",
        *,
        cv: Any = 10,
        scale: bool = False,
        max_components: int | None = None,
        random_state: int = 0,
        missing: Missing = "error",
        device: Any = None,
    ) -> None:
        self.n_components = n_components
        self.cv = cv
        self.scale = scale
        self.max_components = max_components
        self.random_state = random_state
        self.missing = missing
        self.device = device

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        progress: bool = False,
        process_group: Any = None,
    ) -> Self:
        """Regress the targets on the components, and choose how many to keep.

        Parameters
        ----------
        X : array or data frame of shape (n, p), or iterable of batches
            Each batch is ``(x, y)`` or ``(x, y, fold_ids)``.
        y : array of shape (n,) or (n, targets)
            Left out for a stream, whose batches carry it.
        sample_weight : array of shape (n,), optional
            How many times each row counts.
        groups : array of shape (n,), optional
            Rows that share a label are always held out together.
        progress : bool
            Show a progress bar for each long stage of the work.
        process_group : torch.distributed.ProcessGroup, optional
            Every rank passes its own shard. The shards follow each other in the order of rank.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> pcr.PCR("one_sigma", scale=True).fit(x, y).n_components_
        4
        """
        plan, imputer = self._plan(self.n_components), None
        intake = Intake(self.missing, self.device, progress, process_group)
        with shown(progress):
            if intake.is_whole(X):
                table = intake.table(X, sample_weight)
                fold_moments, model, imputer = self._fit_table(table, y, groups, plan)
            elif groups is not None:
                raise ValueError(
                    "groups needs the whole table in memory. To keep groups whole in a stream, "
                    "give each row a fold id from its group: batches (x, y, fold_ids)."
                )
            else:
                fold_moments = self._reduction().read(intake, X, y, sample_weight)
                with fold_moments.backend.guard():
                    if process_group is None:
                        model = fit_moments(fold_moments, plan)
                    else:
                        from .._models.regression.ranks import fit_on_ranks

                        model = fit_on_ranks(fold_moments, plan, process_group)
        warn(model.warnings)
        self._state = Fitted(fold_moments, fold_moments.p, model=model, imputer=imputer)
        return self

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, fold_ids: Any = None
    ) -> Self:
        """Add a batch of any size. The result equals one fit on the same folds.

        Parameters
        ----------
        X : array or data frame of shape (n, p)
        y : array of shape (n,) or (n, targets)
        sample_weight : array of shape (n,), optional
            How many times each row counts.
        fold_ids : integer array of shape (n,), optional
            Each row's fold. By default the folds are consecutive runs of all the rows so far,
            close to the ones that `fit` would take.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> pcr.PCR().partial_fit(x[:200], y[:200]).partial_fit(x[200:], y[200:]).n_samples_
        442
        """
        before = self._state.source if self.__sklearn_is_fitted__() else None
        intake, reduction = Intake(self.missing, self.device), self._reduction(before)
        return self._defer(intake.extend(reduction, before, X, sample_weight, y, fold_ids))

    def merge(self, other: "PCR") -> Self:
        """Add the rows that another fit has seen, perhaps in another process, after this one's.

        Parameters
        ----------
        other : PCR
            Fitted to the same columns and targets, with as many folds. It is not changed.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> first, second = pcr.PCR().fit(x[:200], y[:200]), pcr.PCR().fit(x[200:], y[200:])
        >>> first.merge(second).n_samples_
        442
        """
        if not isinstance(other, PCR):
            raise TypeError(f"PCR.merge() takes another PCR, not {type(other).__name__}.")
        theirs = other._state.source
        theirs.check_extendable("PCR.merge")
        self._plan(self.n_components).check_streamable(theirs.p)
        if self.__sklearn_is_fitted__():
            theirs = self._state.source.join(theirs, "PCR.merge")
        return self._defer(theirs)

    def set_n_components(self, n_components: int | str) -> Self:
        """Move a fitted model to another count on its path, without the data.

        Parameters
        ----------
        n_components : int or str
            A count, or a key of ``cv_choices_``.

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> pcr.PCR(scale=True).fit(x, y).set_n_components("one_sigma").n_components_
        4
        """
        self._check_unchanged("n_components")
        state, model = self._state, self._model
        model.check_whole("other n_components")
        plan = self._plan(n_components)
        choices = model.curve.choices if model.curve else {}
        k = choices.get(plan.method) if plan.method else fixed_count(plan.choice)
        if k is None:
            options = " or ".join(["a count", *map(repr, choices)])
            raise ValueError(
                f"n_components={n_components!r} needs a new fit. This one takes {options}."
            )
        if self.max_components is None:  # the path then ends at the rank, and more add nothing
            model.selection.decomposition.check_count(k, least=0)
        else:
            self._count(k)
        selection = replace(model.selection, counts=np.asarray(k), rule=None, verdict=None)
        model = replace(model, selection=selection, k=k, _maps={})
        self.n_components = n_components
        self._state = Fitted(state.source, state.n_features, model=model, imputer=state.imputer)
        return self

    @lazy_on_dask
    def predict(self, X: Any, n_components: int | None = None) -> Array:
        """Predict the targets of rows. Gradients flow back to a tensor.

        Parameters
        ----------
        X : array or data frame of shape (..., n, p)
        n_components : int, optional
            Any count on the path. By default the chosen one.

        Returns
        -------
        array of shape (..., n) or (..., n, targets)
            As ``y`` had one axis or two.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> model = pcr.PCR(4).fit(x, y)
        >>> model.predict(x[:2]).round(), model.predict(x[:2], n_components=0).round()
        (array([193.,  62.]), array([152., 152.]))
        """
        state, table = self._state, read_table(X, device=self.device, graph=True)
        check_like(table, state.output, (state.n_features,), "PCR.predict")
        table = replace(table, output=self._for_targets(table.output))
        linear = self._model.predictor(self._count(n_components), table.output.dtype)
        predictions = self._apply(linear, table)
        return predictions[..., 0] if state.source.y_is_1d else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of the predictions, averaged over the targets.

        Parameters
        ----------
        X : array or data frame of shape (n, p)
        y : array of shape (n,) or (n, targets)
        sample_weight : array of shape (n,), optional
            How many times each row counts.

        Returns
        -------
        float

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> round(pcr.PCR(4).fit(x, y).score(x, y), 2)
        0.5
        """
        state, table = self._state, read_table(X, sample_weight, device=self.device)
        check_like(table, state.output, (state.n_features,), "PCR.score")
        self._check_unchanged()
        check_missing(self.missing)
        missing = "error" if self.missing == "error" else "drop"
        with table.backend.guard():
            if self.missing == "impute" and table.incomplete_rows().any():
                assert self._imputer is not None
                table = self._imputer.fill(table)
            problem = read_problem(table, y, missing, whole=False).problem
            linear = self._model.predictor(self._model.k, self._for_targets(table.output).dtype)
            return score(problem, table.backend.put(linear(problem.x)), linear.dtype)

    def coefficients(self, n_components: int | None = None) -> tuple[Array, Array]:
        """Return ``coef_`` and ``intercept_`` for any count on the path.

        Parameters
        ----------
        n_components : int, optional
            By default the chosen count.

        Returns
        -------
        coef : array of shape (p,) or (targets, p)
        intercept : array of shape () or (targets,)

        Examples
        --------
        >>> x = np.array([[0.0], [1.0], [2.0]])
        >>> coef, intercept = pcr.PCR(1).fit(x, 2 * x[:, 0] + 5).coefficients(1)
        >>> coef.round(6), float(intercept.round(6))
        (array([2.]), 5.0)
        """
        self._check_unchanged()
        return self._coefficients(n_components)

    def _coefficients(self, n_components: int | None = None) -> tuple[Array, Array]:
        path, to_output = self._model.path, self._to_target_output
        with path.scaling.backend.guard():
            matrix = self._model.coefficients(self._count(n_components))
            intercept = path.targets.mean - path.scaling.mean @ matrix
            if self._state.source.y_is_1d:
                return to_output(matrix[:, 0]), to_output(intercept[0])
            return to_output(matrix.mT), to_output(intercept)

    def plot(self, ax: Any = None) -> Any:
        """Draw the cross-validated curve, with the chosen count. This needs matplotlib.

        For several targets the curve is R², since their errors may be in different units.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> pcr.PCR().fit(x, y).plot().get_ylabel()
        'Cross-validated RMSE'
        """
        from .._models.regression.plot import plot_curve

        curve, to_numpy = self._curve, self._state.source.backend.to_numpy
        if curve.target_rmse.shape[1] == 1:
            measure, values, se = "RMSE", curve.rmse, curve.rmse_se
        else:
            measure, values, se = "R²", curve.r2, curve.r2_se
        return plot_curve(measure, to_numpy(values), to_numpy(se), curve.choices, self._model.k, ax)

    @fitted
    def n_components_(self) -> int:
        """The count, k."""
        return self._model.k

    @fitted
    def coef_(self) -> Array:
        """Shape (p,) or (targets, p): the coefficients, in the input's units."""
        return self._coefficients()[0]

    @fitted
    def intercept_(self) -> Array:
        """Shape () or (targets,): the prediction for a row of zeros."""
        return self._coefficients()[1]

    @fitted
    def cv_rmse_(self) -> Array:
        """Shape (K + 1,): the held-out root mean square error with 0 to K components."""
        return self._to_target_output(self._curve.rmse)

    @fitted
    def cv_rmse_se_(self) -> Array:
        """Shape (K + 1,): the standard deviation of the held-out residuals, over root n."""
        return self._to_target_output(self._curve.rmse_se)

    @fitted
    def cv_r2_(self) -> Array:
        """Shape (K + 1,): the held-out R² with 0 to K components."""
        return self._to_output(self._curve.r2)

    @fitted
    def cv_r2_se_(self) -> Array:
        """Shape (K + 1,): `cv_rmse_se_` on the scale of R²."""
        return self._to_output(self._curve.r2_se)

    @fitted
    def cv_target_rmse_(self) -> Array:
        """Shape (K + 1, targets): `cv_rmse_` for each target alone."""
        return self._to_target_output(self._curve.target_rmse)

    @fitted
    def cv_choices_(self) -> dict[str, int]:
        """The count that each way to read the cross-validated curve gives, by name."""
        return dict(self._curve.choices)

    @fitted
    def train_r2_(self) -> Array:
        """One axis, whose index is the count: the R² on the fitted rows."""
        return self._to_output(self._model.train_r2())

    @fitted
    def components_(self) -> Array:
        """Shape (k, p): unit eigenvectors as rows."""
        if self._model.only_coefficients is not None:
            raise AttributeError("A compact model keeps only its coefficients.")
        vectors = self._model.path.vectors
        return self._to_output(vectors[: min(self._model.k, vectors.shape[0]), :])

    @fitted
    def n_samples_(self) -> Array:
        """The number of rows, or the sum of their weights."""
        return self._state.output.samples(self._model.path.scaling.moments.n)

    @property
    def _model(self) -> Regression:
        return self._state.model

    @property
    def _curve(self) -> Curve:
        if self._model.curve is None:
            raise AttributeError(
                "This fit ran no cross-validation. Fit with n_components='min_cv' for the curve; "
                "predict then takes any n_components."
            )
        return self._model.curve

    def _linear(self, dtype: str) -> Linear:
        self._check_unchanged()
        return self._model.predictor(self._model.k, dtype)

    def _result(self) -> tuple[str, str, bool]:
        state = self._state
        return "predictions", self._for_targets(state.output).dtype, state.source.y_is_1d

    def _compact_state(self) -> Fitted[FoldMoments, Regression]:
        source = replace(self._state.source, assigned=None, blocks=())
        return Fitted(source, source.p, model=self._model.compact())

    def _plan(self, n_components: NComponents) -> Plan:
        check_flags(scale=self.scale)
        return Plan.read(n_components, bool(self.scale), self.max_components, self.random_state)

    def _count(self, k: int | None) -> int:
        last = max(self._model.path.slopes.shape[0], self._model.k)
        if k is not None and not (isinstance(k, Integral) and 0 <= k <= last):
            raise ValueError(f"n_components={k!r} is not on this fit's path, from 0 to {last}.")
        return self._model.k if k is None else int(k)

    def _for_targets(self, output: OutputSpec) -> OutputSpec:
        """Where results in the units of y go: in float64, if y was and float32 would spoil them."""
        narrower = (output.dtype, self._state.source.y_dtype) == ("float32", "float64")
        if not (narrower and self._model.needs_float64):
            return output
        if output.backend.has_float64:
            return replace(output, dtype="float64")
        warn((_COARSE,))
        return output

    def _to_target_output(self, x: Array) -> Array:
        return self._to_output(x, self._for_targets(self._state.output))

    def _fit_table(
        self, table: Table, y: Any, groups: Any, plan: Plan
    ) -> tuple[FoldMoments, Regression, Imputer | None]:
        with table.backend.guard(), table.backend.tuned_for(table.shape):
            checked = read_problem(table, y, self.missing, fixed_count(plan.choice))
            n, p = checked.problem.x.shape
            if n == 0:
                raise ValueError("A regression needs at least 2 rows, but there are 0 samples.")
            folds = read_folds(self.cv, checked.kept, y, groups) if plan.method else []
            model, by_fold = fit_rows(checked, folds, plan)
        fold_moments = FoldMoments(
            table.backend, table.output, p, checked.y_is_1d, checked.y_dtype, n, by_fold
        )
        lengths = consecutive_lengths(folds, n) if folds else [n]
        # Folds that were made of groups stay as they are, whatever rows come later.
        if by_fold is not None and lengths is not None and groups is None:
            fold_moments = fold_moments.in_order(lengths)
        return fold_moments, model, checked.imputer

    def _reduction(self, before: FoldMoments | None = None) -> ToFoldMoments:
        plan = self._plan(self.n_components)
        # A fixed count needs no folds, but keeps those that it had before `set_n_components`.
        kept = len(before.assigned) if before and before.assigned else 1
        return ToFoldMoments(plan, fold_count(self.cv) if plan.method else kept, self.missing)

    def _defer(self, fold_moments: FoldMoments) -> Self:
        solve = partial(fit_moments, fold_moments, self._plan(self.n_components))
        self._state = Fitted(fold_moments, fold_moments.p, solve=solve)
        return self
