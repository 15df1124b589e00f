"""The PCA estimator."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, OneToOneFeatureMixin, TransformerMixin

from pcr_kernels import Array, shown

from .._data.flags import check_flags
from .._data.linear import Linear
from .._data.moments import check_extendable
from .._data.reading import is_stream, read_array, read_table
from .._data.sample import RowSample
from .._data.table import Table, check_like
from .._models import ppca
from .._models.projection import Projection
from .._models.selection import (
    Selection,
    check_streamable,
    choose,
    fixed_count,
    read_choice,
    wanted_sample,
)
from .._rotation.methods import Method
from .._rotation.result import Rotation
from .._solvers import strategy
from .._solvers.decomposition import Decomposition
from .._solvers.whitening import Whiten, Whitening
from .._sources.chunked import lazy_on_dask
from .._sources.intake import Intake
from .._sources.missing import Imputer, apply, check_missing
from .._sources.pca_source import ToMoments, open_source
from .._sources.running import RunningMoments
from .._spectrum import LoadingsKind, Missing, Solver, Spectrum, complete_spectrum
from ..rules import DEFAULT, NComponents
from .base import Estimator, fitted
from .diagnosing import Diagnosable, Diagnosis
from .drawing import COMPONENT_KINDS, Drawable, check_kind
from .shipping import Shippable
from .state import Fitted, warn


class PCA(
    TransformerMixin,
    Shippable[RunningMoments, Projection],
    Diagnosable[RunningMoments, Projection],
    Drawable[RunningMoments, Projection],
):
    """Principal component analysis that can choose its own number of components.

    Results have the library, device and floating dtype of the input. Input of shape (..., n, p)
    is a stack of independent problems, each with its own count; arrays are then as wide as the
    largest count, with zeros past each problem's own.

    Parameters
    ----------
    n_components : int, float, str, rule or None
        A count, a share of the variance, a retention rule or its name, or None for all.
        If a rule keeps none, 95% of the variance is kept, with a warning.
    scale : bool
        Analyse the correlation matrix, not the covariance matrix.
    center : bool
        If False, the mean is left in, and this is the truncated SVD of the rows, which suits search
        by cosine or inner product. Variances are then mean squares, with divisor n.
    whiten : bool or "zca"
        Give each score unit variance. Directions past the rank score 0. "zca" then turns the scores
        back to the input's p axes.
    whiten_eps : float
        The share of the mean eigenvalue that whitening adds to each, so that none is magnified
        without limit.
    solver : {"auto", "covariance", "gram", "svd", "iterative"}
        The route to start from. All give the same answer.
    missing : {"error", "drop", "impute"}
        What to do about NaN: refuse it, leave out its row, or fill it from a low-rank model.
    device : {None, "auto", "cpu", "cuda"}
        Where to compute. Results come back to where the input is.
    svd_solver, random_state, copy, tol, iterated_power, n_oversamples : optional
    power_iteration_normalizer, batch_size : optional
        scikit-learn's parameters, accepted so that its scripts run. None of them changes anything:
        every fit is exact and repeatable, and leaves its input alone.

    Attributes
    ----------
    n_components_ : int, or an integer array for a stack
    components_ : array of shape (..., k, p)
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays of shape (..., k)
    mean_, var_ : arrays of shape (..., p)
    scale_ : array of shape (..., p), or None
        Standard deviations, with divisor n - 1, if ``scale`` is set; 1 for a constant column.
    noise_variance_ : array of shape (...)
        The mean variance of the p - k directions that are left.
    retention_ : Retention or None
        The rule's result.
    spectrum_ : Spectrum
        The eigenvalues, as far as they were computed.
    n_samples_, n_samples_seen_, n_features_in_, feature_names_in_

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pca = pcr.PCA(scale=True).fit(load_wine().data)
    >>> pca.n_components_, pca.transform(load_wine().data).shape
    (3, (178, 3))
    """

    __module__ = "pcr_backend"
    _live_parameters = (*Estimator._live_parameters, "whiten", "whiten_eps")
    _idle_parameters = (
        *("svd_solver", "random_state", "copy", "tol", "iterated_power", "n_oversamples"),
        *("power_iteration_normalizer", "batch_size"),
    )

    def __init__(
        self,
        n_components: NComponents = DEFAULT,
        *,
        scale: bool = False,
        center: bool = True,
        whiten: Whiten = False,
        whiten_eps: float = 0.0,
        solver: Solver = "auto",
        missing: Missing = "error",
        device: Any = None,
        svd_solver: str = "auto",
        random_state: Any = None,
        copy: bool = True,
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        batch_size: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.center = center
        self.whiten = whiten
        self.whiten_eps = whiten_eps
        self.solver = solver
        self.missing = missing
        self.device = device
        self.svd_solver = svd_solver
        self.random_state = random_state
        self.copy = copy
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.batch_size = batch_size

    @classmethod
    def from_spectrum(
        cls,
        spectrum: Spectrum,
        n_components: NComponents = DEFAULT,
        *,
        whiten: Whiten = False,
        whiten_eps: float = 0.0,
        missing: Missing = "error",
    ) -> Self:
        """Return a fitted model from a spectrum, without decomposing the data again.

        Parameters
        ----------
        spectrum : Spectrum
            Of rows or of a covariance matrix, such as a report's. It decides ``scale`` and
            ``center``.
        n_components : int, float, str, rule or None
        whiten : bool or "zca"
        whiten_eps : float
        missing : {"error", "drop", "impute"}
            These four are as in `PCA`. "impute" fills gaps as the spectrum did, if it did.

        Returns
        -------
        PCA

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> report = pcr.retain(load_wine().data, scale=True)
        >>> pcr.PCA.from_spectrum(report.spectrum, "kaiser").components_.shape
        (3, 13)
        """
        if not isinstance(spectrum, Spectrum):
            raise TypeError(f"from_spectrum takes a Spectrum, not {type(spectrum).__name__}.")
        check_missing(missing)
        scaling, whitening = spectrum._scaling, Whitening.read(whiten, whiten_eps)

        def routes() -> Iterator[Decomposition]:
            yield spectrum._decomposition
            yield complete_spectrum(spectrum, {})._decomposition

        with scaling.backend.guard():
            model = Projection.of(choose(routes(), read_choice(n_components), whitening), whitening)
        warn(model.warnings)
        pca = cls(n_components, whiten=whiten, whiten_eps=whiten_eps, missing=missing)
        pca.scale, pca.center = bool(scaling.scale), scaling.moments.is_centred
        return pca._adopt(model, spectrum._imputer)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        progress: bool = False,
        process_group: Any = None,
    ) -> Self:
        """Find the components, and choose how many to keep.

        Parameters
        ----------
        X : array or data frame of shape (..., n, p), or iterable of batches
        y : None
            Ignored.
        sample_weight : array of shape (..., n), optional
            How many times each row counts.
        progress : bool
            Show a progress bar for each long stage of the work.
        process_group : torch.distributed.ProcessGroup, optional
            Every rank passes its own shard, and gets the same fit of them all.

        Returns
        -------
        self

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(2).fit(x).explained_variance_
        array([6. , 1.5])
        """
        choice, options = read_choice(self.n_components), self._options()
        intake = Intake(self.missing, self.device, progress, process_group)
        reduction = ToMoments(self.missing, "PCA.fit", wanted_sample(choice), keeps_reference=True)
        with shown(progress):
            source, imputer, reference = open_source(
                intake, reduction, X, sample_weight, center=self.center, rank=fixed_count(choice)
            )
            model = Projection.fit(source, choice, process_group=process_group, **options)
        warn(model.warnings)
        return self._adopt(model, imputer, reference)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result equals one fit of all the rows so far.

        Parameters
        ----------
        X : array or data frame of shape (..., n, p)
        y : None
            Ignored.
        sample_weight : array of shape (..., n), optional
            How many times each row counts.

        Returns
        -------
        self

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(2).partial_fit(x[:1]).partial_fit(x[1:]).explained_variance_
        array([6. , 1.5])
        """
        before = self._state.source if self.__sklearn_is_fitted__() else None
        intake = Intake(self.missing, self.device)
        sample = wanted_sample(read_choice(self.n_components))
        reduction = ToMoments(self.missing, "PCA.partial_fit", sample, keeps_reference=True)
        return self._defer(intake.extend(reduction, before, X, sample_weight))

    def merge(self, other: "PCA") -> Self:
        """Add the rows that another fit has seen, perhaps in another process.

        Parameters
        ----------
        other : PCA
            Fitted to the same columns. It is not changed.

        Returns
        -------
        self

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> first, second = pcr.PCA(2).partial_fit(x[:2]), pcr.PCA(2).partial_fit(x[2:])
        >>> first.merge(second).explained_variance_
        array([6. , 1.5])
        """
        if not isinstance(other, PCA):
            raise TypeError(f"PCA.merge() takes another PCA, not {type(other).__name__}.")
        source = other._state.source
        check_extendable(source.moments, "PCA.merge")
        if self.__sklearn_is_fitted__():
            source = ToMoments(self.missing, "PCA.merge").join(self._state.source, source)
        return self._defer(source)

    def set_n_components(self, n_components: NComponents) -> Self:
        """Change ``n_components`` of a fitted model, without the data.

        A compact model has only the components that it kept, and so has a wide or iterative fit.

        Parameters
        ----------
        n_components : int, float, str, rule or None
            As in `PCA`.

        Returns
        -------
        self

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(1).fit(x).set_n_components(0.9).n_components_
        2
        """
        self._check_unchanged("n_components")
        model = self._whitened(self._last_fit).with_choice(read_choice(n_components))
        warn(model.warnings)
        self.n_components = n_components
        before = self._state
        self._adopt(model, before.imputer, before.source.reference)
        if np.array_equal(model.selection.counts, before.model.selection.counts):
            self._state.known_limits = before.known_limits
        return self

    @lazy_on_dask
    def transform(self, X: Any) -> Array:
        """Project rows on the components. Gradients flow back to a tensor.

        Parameters
        ----------
        X : array or data frame of shape (..., n, p)

        Returns
        -------
        array of shape (..., n, k)
            The scores: p of them under ``whiten="zca"``. Under ``missing="drop"``, those of a row
            with NaN are NaN.

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(1).fit(x).transform([[2.0, 7.0]])
        array([[2.]])
        """
        model, table = self._read(X, "transform")
        scores = apply(model.forward(table.output.dtype), table, self.missing, self._imputer)
        return table.output.backend.to_numpy(scores) if self._gives_frames() else scores

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        progress: bool = False,
        process_group: Any = None,
    ) -> Array:
        """Fit one table, and return its scores.

        Parameters
        ----------
        X : array or data frame of shape (..., n, p)
        y : None
            Ignored.
        sample_weight : array of shape (..., n), optional
            How many times each row counts.
        progress : bool
        process_group : torch.distributed.ProcessGroup, optional
            Both as in `fit`.

        Returns
        -------
        array of shape (..., n, k)

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(1).fit_transform(x)[:2, 0]
        array([ 3., -3.])
        """
        if is_stream(X):
            raise TypeError(
                "fit_transform needs one table. Fit the stream, then transform each batch."
            )
        self.fit(X, sample_weight=sample_weight, progress=progress, process_group=process_group)
        return self.transform(X)

    @lazy_on_dask
    def inverse_transform(self, X: Any) -> Array:
        """Return the rows, in the input's units, that these scores stand for.

        Parameters
        ----------
        X : array of shape (..., n, k)
            Scores, as `transform` gives them.

        Returns
        -------
        array of shape (..., n, p)

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(1).fit(x + 10).inverse_transform([[2.0]])
        array([[12., 10.]])
        """
        model, table = self._model, read_table(X, device=self.device, graph=True)
        shape = (*model.vectors.shape[:-2], model.width)
        check_like(table, replace(self._state.output, names=None), shape, "PCA.inverse_transform")
        return apply(model.backward(table.output.dtype), table, self.missing, None)

    @lazy_on_dask
    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood under probabilistic PCA (Tipping and Bishop, 1999).

        Parameters
        ----------
        X : array or data frame of shape (..., n, p)

        Returns
        -------
        array of shape (..., n)

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(1).fit(x).score_samples([[0.0, 0.0], [0.0, 3.0]]).round(2)
        array([-2.94, -5.94])
        """
        model, table = self._read(X, "score_samples", graph=False)
        density = partial(ppca.log_density, model)
        return apply(density, table, self.missing, self._imputer)[..., 0]

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows, less those that ``missing`` drops.

        Parameters
        ----------
        X : array or data frame of shape (..., n, p)
        y : None
            Ignored.

        Returns
        -------
        float

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> round(pcr.PCA(1).fit(x).score(x), 2)
        -3.69
        """
        densities = read_array(self.score_samples(X))
        with densities.backend.guard():
            xp, values = densities.backend.xp, densities.backend.put(densities.data)
            return float(xp.mean(values[~xp.isnan(values)]))

    def diagnose(
        self, X: Any, level: float = 0.95, *, contributions: bool = False, reference: Any = None
    ) -> Diagnosis:
        """Tell whether rows are inside the model, by Hotelling's T² and the squared residual Q.

        Parameters
        ----------
        X : array or data frame of shape (..., n, p)
        level : float
            The share of new rows from the same source that stays under each limit.
        contributions : bool
            Also give each column's part of T² and Q.
        reference : array or data frame of shape (..., m, p), optional
            Ordinary rows that the fit never saw, on which to measure the limits instead.

        Returns
        -------
        Diagnosis

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> found = pcr.PCA(1).fit(x).diagnose([[6.0, 2.0]])
        >>> found.t2.round(6), found.q
        (array([6.]), array([4.]))
        """
        return self._diagnose(X, level, contributions, reference)

    def get_covariance(self) -> Array:
        """Return the probabilistic PCA model's covariance matrix, in the input's units.

        Returns
        -------
        array of shape (..., p, p)

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(1).fit(x).get_covariance().diagonal()
        array([6. , 1.5])
        """
        with self._state.source.backend.guard():
            return self._to_output(ppca.covariance(self._model))

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance`, leaving out directions with no variance.

        Returns
        -------
        array of shape (..., p, p)

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(1).fit(x).get_precision().diagonal().round(3)
        array([0.167, 0.667])
        """
        with self._state.source.backend.guard():
            return self._to_output(ppca.covariance(self._model, inverse=True))

    def to_linear(self) -> tuple[Array, Array]:
        """Return the whole of `transform`, for complete rows, as ``X @ weight.T + bias``.

        That takes the mean off after the product, which loses digits where a mean is many
        standard deviations from 0.

        Returns
        -------
        weight : array of shape (..., k, p)
        bias : array of shape (..., k)

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(1).fit(x + 10).to_linear()
        (array([[1., 0.]]), array([-10.]))
        """
        output = self._state.output
        linear = self._linear(output.dtype)
        dtype = linear.dtype if output.backend.has_float64 else "float32"
        with linear.backend.guard():
            weight, bias = linear.folded()
            return output.array(weight, dtype), output.array(bias, dtype)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the scores: the input's own under ``whiten="zca"``.

        Parameters
        ----------
        input_features : sequence of str, optional
            The input's names, which are checked against those of the fit.

        Returns
        -------
        array of str

        Examples
        --------
        >>> pcr.PCA(2).fit(np.eye(3)).get_feature_names_out().tolist()
        ['pca0', 'pca1']
        """
        naming = OneToOneFeatureMixin if self.whiten == "zca" else ClassNamePrefixFeaturesOutMixin
        return naming.get_feature_names_out(self, input_features)

    def loadings(
        self, *, kind: LoadingsKind = "eigenvectors", rotation: Method | None = None
    ) -> Any:
        """Return the components as columns.

        Parameters
        ----------
        kind : {"eigenvectors", "correlations"}
            Each component's weights, or its correlation with each column.
        rotation : {None, "varimax", "promax", "oblimin"}
            Describe the components of `rotate` instead. See `Spectrum.loadings`.

        Returns
        -------
        array of shape (..., p, k)
            A data frame if the input was one.

        Examples
        --------
        >>> pcr.PCA(1).fit([[3.0, 4.0], [0.0, 0.0], [-3.0, -4.0]]).loadings().T
        array([[0.6, 0.8]])
        """
        return self.spectrum_.loadings(self._model.k, kind=kind, rotation=rotation)

    def rotate(self, rotation: Method = "varimax") -> Rotation:
        """Rotate the kept components, so that each column loads on few. The model is unchanged.

        Parameters
        ----------
        rotation : {"varimax", "promax", "oblimin"}
            Varimax keeps the components uncorrelated. The other two let them correlate.

        Returns
        -------
        Rotation
            Print it for the sorted loadings and the communalities.

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> pcr.PCA(3, scale=True).fit(load_wine().data).rotate().communalities[:3].round(2)
        array([0.74, 0.42, 0.82])
        """
        return self.spectrum_._rotate(self._model.k, rotation, self._model.whitening)

    def plot(
        self,
        ax: Any = None,
        *,
        kind: Literal["loadings", "scores", "biplot"] = "loadings",
        X: Any = None,
        groups: Any = None,
        components: Sequence[int] | None = None,
    ) -> Any:
        """Draw the loadings, or the scores of some rows. This needs matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default those of a new figure.
        kind : {"loadings", "scores", "biplot"}
            Loadings are lines if the columns are a spectrum. A biplot adds the columns to the
            scores, as arrows.
        X : array or data frame of shape (n, p), optional
            The rows, for the last two kinds.
        groups : sequence of n labels or numbers, optional
            What colours the rows.
        components : pair of int, optional
            Which to draw the scores of, from 0. By default the first two.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> from sklearn.datasets import load_wine
        >>> x, cultivar = load_wine(return_X_y=True)
        >>> pcr.PCA(scale=True).fit(x).plot(kind="scores", X=x, groups=cultivar).get_xlabel()
        'Component 1 (36.2% of the variance)'
        """
        check_kind(kind, COMPONENT_KINDS)
        self._check_unchanged()
        return self._plot_components(ax, kind, X, groups, components)

    @fitted
    def n_components_(self) -> Array:
        """The count, k: an int, or an integer array of shape (...) for a stack."""
        return self._state.output.count(self._selection.counts)

    @fitted
    def components_(self) -> Array:
        """Shape (..., k, p): unit eigenvectors as rows, each with its largest entry positive."""
        return self._state.output.array(self._last_fit.vectors)

    @fitted
    def explained_variance_(self) -> Array:
        """Shape (..., k): the eigenvalues, with divisor n - 1."""
        return self._to_output(self._selection.decomposition.in_input_units(self._last_fit.values))

    @fitted
    def explained_variance_ratio_(self) -> Array:
        """Shape (..., k): each eigenvalue's share of the total variance."""
        return self._to_output(self._selection.decomposition.shares(self._last_fit.values))

    @fitted
    def singular_values_(self) -> Array:
        """Shape (..., k): those of the centred, and perhaps scaled, rows."""
        return self._to_output(self._selection.decomposition.singular(self._last_fit.values))

    @fitted
    def noise_variance_(self) -> Array:
        """Shape (...): the mean variance of the p - k directions that are left."""
        return self._to_output(
            self._selection.decomposition.in_input_units(self._last_fit.noise)[..., 0]
        )

    @fitted
    def mean_(self) -> Array:
        """Shape (..., p): the column means, or zeros if ``center`` is False."""
        return self._to_output(self._last_fit.scaling.mean)

    @fitted
    def var_(self) -> Array:
        """Shape (..., p): the column variances, with divisor n as in ``IncrementalPCA``."""
        moments = self._state.source.moments
        variances = moments.squares / moments.count[..., None]
        return self._to_output(variances if moments.unit is None else variances * moments.unit**2)

    @fitted
    def scale_(self) -> Array | None:
        """Shape (..., p): the standard deviations, or None unless ``scale`` is set."""
        scaling = self._last_fit.scaling
        return self._to_output(scaling.deviation) if scaling.scale else None

    @fitted
    def n_samples_(self) -> Array:
        """A number, or (...) for a stack: the rows, or the sum of their weights."""
        return self._state.output.samples(self._state.source.moments.n)

    @fitted
    def n_samples_seen_(self) -> Array:
        """`n_samples_`, by the name that ``IncrementalPCA`` gives it."""
        return self.n_samples_

    @property
    def _n_features_out(self) -> int:
        return self._last_fit.k

    @property
    def _last_fit(self) -> Projection:
        return self._state.model

    @property
    def _selection(self) -> Selection:
        return self._last_fit.selection

    @property
    def _model(self) -> Projection:
        """The last fit, checked against the parameters as they are now, and whitened if asked."""
        self._check_unchanged()
        return self._whitened(self._last_fit)

    def _whitened(self, model: Projection) -> Projection:
        if self.whiten is model.whitening.kind and self.whiten_eps == model.whitening.eps:
            return model
        whitening, results = Whitening.read(self.whiten, self.whiten_eps), self._state.results
        if (key := repr(whitening)) not in results:
            results[key] = replace(model, whitening=whitening, _maps={})
        return results[key]

    def _linear(self, dtype: str, scores: bool = False) -> Linear:
        return self._model.forward(dtype)

    def _result(self) -> tuple[str, str, bool]:
        return "scores", self._state.output.dtype, False

    def _compact_state(self) -> Fitted[RunningMoments, Projection]:
        small = _state_of(self._model.compact(), None)
        small.known_limits = self._state.limits
        return small

    def _options(self) -> dict[str, Any]:
        check_flags(scale=self.scale, center=self.center)
        whitening = Whitening.read(self.whiten, self.whiten_eps)
        return {"scale": bool(self.scale), "whitening": whitening, "solver": self.solver}

    def _read(self, X: Any, method: str, graph: bool = True) -> tuple[Projection, Table]:
        model = self._model
        return model, model.check(read_table(X, device=self.device, graph=graph), f"PCA.{method}")

    def _adopt(
        self, model: Projection, imputer: Imputer | None, reference: RowSample | None = None
    ) -> Self:
        self._state = _state_of(model, imputer, reference)
        return self

    def _defer(self, source: RunningMoments) -> Self:
        choice, p, center = read_choice(self.n_components), source.shape[-1], self.center
        strategy.check_solver(self.solver, fixed_count(choice), has_rows=False)
        check_streamable(choice, p, source.sample)
        options = self._options()
        self._state = Fitted(
            source, p, solve=lambda: Projection.fit(source.moments.about(center), choice, **options)
        )
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _state_of(
    model: Projection, imputer: Imputer | None, reference: RowSample | None = None
) -> Fitted[RunningMoments, Projection]:
    source = RunningMoments(model.scaling.moments.centred, reference)
    return Fitted(source, source.shape[-1], model=model, imputer=imputer)
