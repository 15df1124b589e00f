"""What `PCR` and `PLS` share: the fit, its folds, and predictions."""

from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import (
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)

from pcr_kernels import Array, shown

from .._data.flags import check_flags
from .._data.linear import Linear
from .._data.output import OutputSpec
from .._data.reading import read_table
from .._data.sample import empty_reference, extended
from .._data.table import Table, check_like
from .._models.diagnosis.subspace import Subspace
from .._models.regression.curve import Curve, score
from .._models.regression.fitting import fit_moments, fit_rows
from .._models.regression.fold_moments import FoldMoments
from .._models.regression.folds import (
    consecutive_lengths,
    fold_count,
    forward_edges,
    group_numbers,
    read_folds,
)
from .._models.regression.inputs import read_problem
from .._models.regression.model import Regression
from .._models.regression.plan import Plan
from .._models.regression.pls import stops_early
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


class Regressor(
    ClassNamePrefixFeaturesOutMixin,
    TransformerMixin,
    MultiOutputMixin,
    RegressorMixin,
    Shippable[FoldMoments, Regression],
):
    """A regression on components. `PCR` and `PLS` differ only in how those are found."""

    _is_pls: ClassVar[bool]

    def __init__(
        self,
        n_components: NComponents = "min_cv",
        *,
        cv: Any = 10,
        scale: bool = True,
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
        >>> pcr.PCR("one_sigma").fit(x, y).n_components_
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

    def merge(self, other: Self) -> Self:
        """Add the rows that another fit has seen, perhaps in another process, after this one's.

        Parameters
        ----------
        other : regressor of the same class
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
        name = type(self).__name__
        if not isinstance(other, Regressor) or other._is_pls != self._is_pls:
            raise TypeError(f"{name}.merge() takes another {name}, not {type(other).__name__}.")
        theirs = other._state.source
        theirs.check_extendable(f"{name}.merge")
        self._plan(self.n_components).check_streamable(theirs.p)
        if self.__sklearn_is_fitted__():
            theirs = self._state.source.join(theirs, f"{name}.merge")
        return self._defer(theirs)

    def set_n_components(self, n_components: int | str) -> Self:
        """Move a fitted model to another count on its path, without the data.

        Parameters
        ----------
        n_components : int or str
            A count, a key of ``cv_choices_``, or "average".

        Returns
        -------
        self

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> pcr.PCR().fit(x, y).set_n_components("one_sigma").n_components_
        4
        """
        self._check_unchanged("n_components")
        state, model = self._state, self._model
        model.check_whole("other n_components")
        plan = self._plan(n_components)
        choices = dict(model.curve.choices) if model.curve else {}
        if model.curve and model.curve.weights is not None:
            choices["average"] = model.curve.count("average")
        if self._is_pls and self.max_components is None and stops_early(model.path):
            choices = {}
        k = choices.get(plan.method) if plan.method else fixed_count(plan.choice)
        if k is None:
            options = " or ".join(["a count", *map(repr, choices)])
            raise ValueError(
                f"n_components={n_components!r} needs a new fit. This one takes {options}."
            )
        selection = model.selection
        if selection and self.max_components is None:  # the path ends at the rank: more add nothing
            selection.decomposition.check_count(k, least=0)
        else:
            self._count(k)
        selection = selection and replace(selection, counts=np.asarray(k), rule=None, verdict=None)
        same = (k, plan.method == "average") == (model.k, model.averaged)
        model = replace(model.at(k, plan.method == "average"), selection=selection)
        self.n_components = n_components
        self._state = Fitted(state.source, state.n_features, model=model, imputer=state.imputer)
        self._state.known_limits = state.known_limits if same else None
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
        state, table = self._state, self._read(X, "predict", graph=True)
        table = replace(table, output=self._for_targets(table.output))
        linear = self._model.predictor(self._count(n_components), table.output.dtype)
        predictions = self._apply(linear, table)
        return predictions[..., 0] if state.source.y_is_1d else predictions

    @lazy_on_dask
    def transform(self, X: Any) -> Array:
        """Project rows on the model's components. Gradients flow back to a tensor.

        Parameters
        ----------
        X : array or data frame of shape (..., n, p)

        Returns
        -------
        array of shape (..., n, k)

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> x, y = load_diabetes(return_X_y=True)
        >>> pcr.PLS(3).fit(x, y).transform(x).shape
        (442, 3)
        """
        table = self._read(X, "transform", graph=True)
        scores = self._apply(self._model.scorer(table.output.dtype), table)
        return table.output.backend.to_numpy(scores) if self._gives_frames() else scores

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
        table = self._read(X, "score", sample_weight)
        self._check_unchanged()
        check_missing(self.missing)
        missing = "error" if self.missing == "error" else "drop"
        with table.backend.guard():
            if self.missing == "impute" and table.incomplete_rows().any():
                assert self._imputer is not None
                table = self._imputer.fill(table)
            given = read_problem(table, y, missing, whole=False)
            self._state.source.check_targets(given.y_names)
            problem = given.problem
            linear = self._model.predictor(None, self._for_targets(table.output).dtype)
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
    def cv_predictions_(self) -> Array:
        """Shape (n,) or (n, targets): each row's held-out prediction, or NaN if it has none."""
        held_out = self._model.held_out if self._curve else None
        if held_out is None or held_out.predictions is None:
            raise AttributeError(
                "This model has no held-out predictions. A stream and a compact model keep no "
                "rows, and after set_n_components a large or loaded model may lack that count's. "
                "Fit the whole table with the method of choice that you want."
            )
        predictions = held_out.predictions
        return self._to_target_output(
            predictions[:, 0] if self._state.source.y_is_1d else predictions
        )

    @fitted
    def train_r2_(self) -> Array:
        """One axis, whose index is the count: the R² on the fitted rows."""
        return self._to_output(self._model.train_r2())

    @fitted
    def components_(self) -> Array:
        """Shape (k, p): the directions of the scores. For `PCR`, unit eigenvectors."""
        return self._to_output(self._subspace().directions)

    @fitted
    def n_samples_(self) -> Array:
        """The number of rows, or the sum of their weights."""
        return self._state.output.samples(self._model.path.scaling.moments.n)

    @property
    def _model(self) -> Regression:
        return self._state.model

    @property
    def _n_features_out(self) -> int:
        return self._subspace().directions.shape[0]

    def _subspace(self) -> Subspace:
        if self._model.only_coefficients is not None:
            raise AttributeError("A compact model keeps only its coefficients.")
        return self._model.subspace

    def _read(self, X: Any, method: str, sample_weight: Any = None, graph: bool = False) -> Table:
        state, table = self._state, read_table(X, sample_weight, device=self.device, graph=graph)
        check_like(table, state.output, (state.n_features,), f"{type(self).__name__}.{method}")
        return table

    @property
    def _curve(self) -> Curve:
        if self._model.curve is None:
            raise AttributeError(
                "This fit ran no cross-validation. Fit with n_components='min_cv' for the curve; "
                "predict then takes any n_components."
            )
        return self._model.curve

    def _linear(self, dtype: str, scores: bool = False) -> Linear:
        self._check_unchanged()
        return self._model.scorer(dtype) if scores else self._model.predictor(None, dtype)

    def _result(self) -> tuple[str, str, bool]:
        state = self._state
        return "predictions", self._for_targets(state.output).dtype, state.source.y_is_1d

    def _compact_state(self) -> Fitted[FoldMoments, Regression]:
        source = replace(self._state.source, assigned=None, blocks=(), reference=None)
        return Fitted(source, source.p, model=self._model.compact())

    def _plan(self, n_components: NComponents) -> Plan:
        check_flags(scale=self.scale)
        return Plan.read(
            n_components,
            bool(self.scale),
            self.max_components,
            self.random_state,
            self.cv,
            self._is_pls,
        )

    def _count(self, k: int | None) -> int | None:
        last = max(self._model.path.slopes.shape[0], self._model.k)
        if k is not None and not (isinstance(k, Integral) and 0 <= k <= last):
            raise ValueError(f"n_components={k!r} is not on this fit's path, from 0 to {last}.")
        return None if k is None else int(k)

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
            checked = read_problem(
                table, y, self.missing, None if plan.is_pls else fixed_count(plan.choice)
            )
            n, p = checked.problem.x.shape
            if n == 0:
                raise ValueError("A regression needs at least 2 rows, but there are 0 samples.")
            folds = (
                read_folds(self.cv, checked.kept, y, groups, plan.seed) if plan.validates else []
            )
            model, by_fold = fit_rows(checked, folds, plan, groups is not None)
            rows = replace(checked.problem.x, output=table.output)
            reference = extended(empty_reference(rows.shape), rows, checked.problem.y)
            if groups is not None and reference is not None:
                reference = reference.grouped(group_numbers(groups, checked.kept))
        fold_moments = FoldMoments(
            table.backend,
            table.output,
            p,
            checked.y_is_1d,
            checked.y_dtype,
            n,
            by_fold,
            (),
            reference,
            checked.y_names,
        )
        lengths = consecutive_lengths(folds, n) if folds else [n]
        if plan.scheme:
            lengths = np.diff(forward_edges(n)).tolist() if plan.scheme == "forward" else None
        # Folds that were made of groups stay as they are, whatever rows come later.
        if by_fold is not None and lengths is not None and groups is None:
            fold_moments = fold_moments.in_order(lengths)
        return fold_moments, model, checked.imputer

    def _reduction(self, before: FoldMoments | None = None) -> ToFoldMoments:
        plan = self._plan(self.n_components)
        # A fixed count needs no folds, but keeps those that it had before `set_n_components`.
        kept = len(before.assigned) if before and before.assigned else 1
        return ToFoldMoments(plan, fold_count(self.cv) if plan.validates else kept, self.missing)

    def _defer(self, fold_moments: FoldMoments) -> Self:
        solve = partial(fit_moments, fold_moments, self._plan(self.n_components))
        self._state = Fitted(fold_moments, fold_moments.p, solve=solve)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
