"""The public face of a decomposition."""

import warnings
from collections.abc import Mapping
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

from pcr_kernels import Array, shown

from ._data.flags import check_flags
from ._data.linear import Linear
from ._data.reading import read_array, read_table
from ._data.sample import RowSample
from ._data.scaling import Scaling
from ._data.table import check_like
from ._rotation.components import Rotated
from ._rotation.methods import Method
from ._rotation.result import Rotation
from ._solvers import strategy
from ._solvers.borrowed import Borrowed
from ._solvers.decomposition import Decomposition
from ._solvers.precomputed import from_covariance, from_eigenvalues
from ._solvers.stored import StoredBasis, stored
from ._solvers.whitening import Whitening
from ._sources.intake import Intake
from ._sources.missing import Imputer, apply, imputer_from_moments
from ._sources.pca_source import ToMoments, open_source

Solver = Literal["auto", "covariance", "gram", "svd", "iterative"]
Missing = Literal["error", "drop", "impute"]
LoadingsKind = Literal["eigenvectors", "correlations"]


class SpectrumOptions(TypedDict, total=False):
    """The keywords of `spectrum`, for the callables that pass them on."""

    scale: bool
    center: bool
    sample_weight: Any
    solver: Solver
    n_components: int | None
    missing: Missing
    device: Any
    progress: bool
    process_group: Any


class Spectrum:
    """The eigenvalues of a covariance or correlation matrix, and its eigenvectors on demand.

    Arrays have the library, device and floating dtype of the input. Leading axes are
    independent problems. Make one with `spectrum`, `from_eigenvalues` or `from_covariance`.

    Examples
    --------
    >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
    >>> s = pcr.spectrum(x)
    >>> s.eigenvalues, s.rank
    (array([6. , 1.5]), 2)
    """

    __module__ = "pcr_backend"

    def __init__(self, decomposition: Decomposition, imputer: Imputer | None = None, /) -> None:
        self._borrowed, self._imputer = Borrowed(decomposition), imputer
        self._maps: dict[tuple[int, str], Linear] = {}  # the last one that `scores` used

    @property
    def _decomposition(self) -> Decomposition:
        return self._borrowed.checked()

    @classmethod
    def from_eigenvalues(
        cls, values: Any, /, n_samples: float, *, n_features: int | None = None
    ) -> "Spectrum":
        """Wrap eigenvalues that were computed elsewhere.

        Parameters
        ----------
        values : array of shape (..., m)
            All of the nonzero eigenvalues, in any order.
        n_samples : float
            The number of rows that they came from.
        n_features : int, optional
            The number of columns. It defaults to m, so give it for wide data.

        Returns
        -------
        Spectrum
            It has no components.

        Examples
        --------
        >>> pcr.Spectrum.from_eigenvalues([1.0, 3.0], n_samples=50).explained_variance_ratio
        array([0.75, 0.25])
        """
        return cls(from_eigenvalues(values, _read_n(n_samples), n_features))

    @classmethod
    def from_covariance(
        cls, matrix: Any, /, n_samples: float, *, scale: bool = False, device: Any = None
    ) -> "Spectrum":
        """Decompose a covariance or correlation matrix.

        Parameters
        ----------
        matrix : array of shape (..., p, p)
            Symmetric and positive semidefinite, with divisor n - 1.
        n_samples : float
            The number of rows that it came from.
        scale : bool
            Analyse the correlation matrix, not the covariance matrix.
        device : {None, "auto", "cpu", "cuda"}
            Where to compute. Results come back to where the input is.

        Returns
        -------
        Spectrum
            It takes the mean of every column to be 0.

        Examples
        --------
        >>> pcr.Spectrum.from_covariance([[1.0, 0.5], [0.5, 1.0]], n_samples=50).eigenvalues
        array([1.5, 0.5])
        """
        check_flags(scale=scale)
        matrix = read_array(matrix, "matrix", device=device)
        return cls(from_covariance(matrix, _read_n(n_samples), scale))

    @property
    def eigenvalues(self) -> Array:
        """Shape (..., min(n, p)), largest first, divisor n - 1. Fewer unless `complete`."""
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.in_input_units(self._values))

    @property
    def singular_values(self) -> Array:
        """Shaped like `eigenvalues`: those of the centred, and perhaps scaled, rows."""
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.singular(self._values))

    @property
    def explained_variance_ratio(self) -> Array:
        """Shaped like `eigenvalues`: each one's share of `total_variance`."""
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.shares(self._values))

    @property
    def total_variance(self) -> Array:
        """Shape (...): the trace, which is the sum of all eigenvalues, computed or not."""
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.xp.abs(eig.in_input_units(eig.total[..., None]))[..., 0])

    @property
    def complete(self) -> bool:
        """False where a fit needed, and resolved, only the leading eigenvalues."""
        return self._decomposition.complete

    @property
    def rank(self) -> Array | None:
        """An int, or (...) for a stack: the nonzero eigenvalues. None unless `complete`."""
        eig = self._decomposition
        return eig.output.count(eig.rank) if eig.complete else None

    @property
    def n_samples(self) -> Array:
        """A number, or (...) for a stack: the rows, or the sum of their weights."""
        return self._decomposition.output.samples(self._decomposition.n)

    @property
    def n_features(self) -> int:
        """The number of columns, p."""
        return self._decomposition.n_features

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The p column names, or None if the input had none."""
        return self._decomposition.output.names

    @property
    def matrix(self) -> str:
        """Either "covariance" or "correlation", perhaps after "uncentred "; or else "given"."""
        return self._decomposition.matrix

    @property
    def solver(self) -> str:
        """The route that gave the answer, which may be more careful than the one asked for."""
        return self._decomposition.solver

    @property
    def notes(self) -> tuple[str, ...]:
        """What the solver warned about, such as directions that it could not resolve."""
        return self._decomposition.notes

    @property
    def constant_features(self) -> Array:
        """Shape (..., p): True for each column that does not vary, and so has no weight."""
        eig, varies = self._decomposition, self._scaling.varies
        with eig.backend.guard():
            return eig.output.array(~varies, "bool")

    def variance_kept(self, k: int) -> Array:
        """Return the share of the variance that the leading components hold.

        Parameters
        ----------
        k : int
            How many components.

        Returns
        -------
        array of shape (...)

        Examples
        --------
        >>> float(pcr.Spectrum.from_eigenvalues([2.0, 1.0, 1.0], n_samples=50).variance_kept(2))
        0.75
        """
        eig = self._decomposition
        with eig.backend.guard():
            shares = eig.shares(eig.values[..., : self._count(k)])
            return eig.output.array(eig.xp.sum(shares, axis=-1))

    def components(self, k: int | None = None) -> Array:
        """Return the leading eigenvectors as rows. The largest entry of each is positive.

        The spectrum of a wide table reads the table again for this, and raises if it has changed.

        Parameters
        ----------
        k : int, optional
            How many of the leading components. By default all that were computed.

        Returns
        -------
        array of shape (..., k, p)

        Examples
        --------
        >>> pcr.spectrum([[3.0, 4.0], [0.0, 0.0], [-3.0, -4.0]]).components(1)
        array([[0.6, 0.8]])
        """
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.vectors(self._count(k)))

    def loadings(
        self,
        k: int | None = None,
        *,
        kind: LoadingsKind = "eigenvectors",
        rotation: Method | None = None,
    ) -> Any:
        """Return the leading components as columns.

        Parameters
        ----------
        k : int, optional
            How many of the leading components. By default all that were computed.
        kind : {"eigenvectors", "correlations"}
            Each component's weights, or its correlation with each column.
        rotation : {None, "varimax", "promax", "oblimin"}
            Describe the components of `rotate`. "correlations" then gives its ``loadings``, which
            under promax and oblimin are the pattern. "eigenvectors" gives the weights of the same
            components, at unit length: they are no longer eigenvectors, nor orthogonal.

        Returns
        -------
        array of shape (..., p, k)
            A data frame if the input was one.

        Examples
        --------
        >>> pcr.spectrum([[3.0, 4.0], [0.0, 0.0], [-3.0, -4.0]]).loadings(1).T
        array([[0.6, 0.8]])
        """
        if kind not in ("eigenvectors", "correlations"):
            raise ValueError(f"kind={kind!r} is unknown. Use 'eigenvectors' or 'correlations'.")
        eig, k = self._decomposition, self._count(k)
        if rotation is not None:
            rotated = Rotated.of(eig, k, rotation)
            return rotated.loadings() if kind == "correlations" else rotated.weights()
        with eig.backend.guard():
            loadings = eig.backend.put(eig.vectors(k)).mT
            if kind == "correlations" and eig.scaling is not None:
                variances = eig.xp.where(eig.scaling.variances > 0, eig.scaling.variances, 1.0)
                loadings = loadings * eig.xp.sqrt(eig.values[..., None, :k] / variances[..., None])
            return eig.output.table(loadings, [f"pca{index}" for index in range(k)])

    def rotate(self, k: int, rotation: Method = "varimax") -> Rotation:
        """Rotate the leading components, so that each column loads on few of them.

        What is rotated is the columns' correlations with the components, even in an unscaled
        fit. The answer is the best from several fixed starts. A stack is refused.

        Parameters
        ----------
        k : int
            How many of the leading components. One alone is left as it is, and so are those
            with no variance.
        rotation : {"varimax", "promax", "oblimin"}
            Varimax keeps the components uncorrelated. The other two let them correlate.

        Returns
        -------
        Rotation
            Print it for the sorted loadings and the communalities.

        Examples
        --------
        >>> r = [[1, 0.8, 0.2, 0.2], [0.8, 1, 0.2, 0.2], [0.2, 0.2, 1, 0.6], [0.2, 0.2, 0.6, 1]]
        >>> pcr.Spectrum.from_covariance(r, n_samples=100).rotate(2).loadings.T.round(2)
        array([[0.94, 0.94, 0.11, 0.11],
               [0.11, 0.11, 0.89, 0.89]])
        """
        return Rotated.of(self._decomposition, self._count(k), rotation).result(Whitening())

    def _rotate(self, k: int, rotation: Method, whitening: Whitening) -> Rotation:
        """`rotate`, for a model whose scores may be whitened."""
        return Rotated.of(self._decomposition, self._count(k), rotation).result(whitening)

    def scores(
        self, x: Any, /, k: int | None = None, *, missing: Missing = "error", device: Any = None
    ) -> Array:
        """Project rows on the leading components, as `PCA.transform` does.

        Parameters
        ----------
        x : array or data frame of shape (..., n, p)
        k : int, optional
            How many of the leading components. By default all that were computed.
        missing : {"error", "drop", "impute"}
            What to do about a row with NaN: refuse it, score it NaN, or fill it first.
        device : {None, "auto", "cpu", "cuda"}
            Where to compute. Results come back to where the input is.

        Returns
        -------
        array of shape (..., n, k)

        Examples
        --------
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.spectrum(x).scores([[2.0, 7.0]], 1)
        array([[2.]])
        """
        eig, scaling, k = self._decomposition, self._scaling, self._count(k)
        table = read_table(x, device=device, graph=True)
        check_like(table, eig.output, tuple(scaling.moments.origin.shape), "Spectrum.scores")
        linear = self._maps.get((k, table.output.dtype))
        if linear is None:
            with eig.backend.guard():
                matrix = eig.vectors(k).mT
                if scaling.scale:
                    matrix = eig.backend.put(matrix) / scaling.deviation[..., None]
                linear = Linear.centred(scaling, matrix, table.output.dtype)
            self._maps = {(k, table.output.dtype): linear}
        if missing == "impute" and self._imputer is None:
            self._imputer = imputer_from_moments(scaling.moments, None)
        return apply(linear, table, missing, self._imputer if missing == "impute" else None)

    @property
    def _scaling(self) -> Scaling:
        scaling = self._borrowed.decomposition.scaling
        if scaling is None:
            raise ValueError("A spectrum made from eigenvalues alone knows nothing of the columns.")
        return scaling

    @property
    def _values(self) -> Array:
        eig = self._decomposition
        return eig.backend.copy(eig.values[..., : self._count(None)])

    def _count(self, k: int | None) -> int:
        eig = self._decomposition
        known = eig.values.shape[-1] if eig.complete else int(eig.xp.min(eig.resolved))
        if k is None:
            return known
        eig.check_count(k, least=0)
        if k > known:
            raise ValueError(f"{k} components are too many: only {known} were computed.")
        return k

    def __reduce__(self) -> tuple[Any, ...]:
        eig = self._decomposition
        if eig.scaling is not None and not isinstance(eig.basis, StoredBasis):
            with eig.backend.guard():
                eig = stored(eig, eig.vectors(self._count(None)))
        return Spectrum, (eig, self._imputer)

    def __repr__(self) -> str:
        shape = tuple(self._values.shape)
        return (
            f"<Spectrum of a {self.matrix} matrix: eigenvalues of shape {shape}, rank {self.rank}>"
        )


def spectrum(
    x: Any,
    /,
    *,
    scale: bool = False,
    center: bool = True,
    sample_weight: Any = None,
    solver: Solver = "auto",
    n_components: int | None = None,
    missing: Missing = "error",
    device: Any = None,
    progress: bool = False,
    process_group: Any = None,
) -> Spectrum:
    """Return the spectrum of a table, a stack of tables, or a stream of batches.

    Parameters
    ----------
    x : array of shape (..., n, p), data frame, or iterable of batches
    scale : bool
        Analyse the correlation matrix, not the covariance matrix.
    center : bool
        If False, the mean is left in, and this is the SVD of ``x`` itself. Variances are then
        mean squares, with divisor n.
    sample_weight : array of shape (..., n), optional
        How many times each row counts.
    solver : {"auto", "covariance", "gram", "svd", "iterative"}
    n_components : int, optional
        Ask for only the leading eigenvalues, which lets a faster route serve.
    missing : {"error", "drop", "impute"}
        What to do about NaN: refuse it, leave out its row, or fill it from a low-rank model.
    device : {None, "auto", "cpu", "cuda"}
        Where to compute. Results come back to where ``x`` is.
    progress : bool
        Show a progress bar for each long stage of the work.
    process_group : torch.distributed.ProcessGroup, optional
        Every rank passes its own shard, and gets the spectrum of them all.

    Returns
    -------
    Spectrum

    Examples
    --------
    >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
    >>> pcr.spectrum(x).eigenvalues
    array([6. , 1.5])
    >>> pcr.spectrum(iter([x[:1], x[1:]]), scale=True).eigenvalues
    array([1., 1.])
    """
    intake = Intake(missing, device, progress, process_group)
    return _spectrum_of(x, intake, None, scale, center, sample_weight, solver, n_components)


def _spectrum_of(
    x: Any,
    intake: Intake,
    sample: RowSample | None,
    scale: bool = False,
    center: bool = True,
    sample_weight: Any = None,
    solver: Solver = "auto",
    n_components: int | None = None,
) -> Spectrum:
    check_flags(scale=scale, center=center)
    k, reduction = n_components, ToMoments(intake.missing, "spectrum", sample)
    if k is not None and (not isinstance(k, Integral) or isinstance(k, bool)):
        raise TypeError("n_components must be an integer here. To let a rule choose, use retain.")
    if k is not None and k < 1:
        raise ValueError(f"n_components={k} is too few: it must be at least 1.")
    with shown(intake.progress):
        source, imputer, _ = open_source(intake, reduction, x, sample_weight, center=center, rank=k)
        with source.backend.guard(), source.backend.tuned_for(source.shape):
            eig = next(strategy.enough(strategy.routes(source, scale, solver, k), k))
            if k is not None:
                eig.check_count(k)
    for note in eig.notes:
        warnings.warn(note, stacklevel=3)
    return Spectrum(eig, imputer)


def complete_spectrum(
    x: Any, options: Mapping[str, Any], sample: RowSample | None = None
) -> Spectrum:
    """Return every eigenvalue of data, or of a `Spectrum` that stopped at the leading ones.

    A stream fills the empty ``sample``.
    """
    if unknown := options.keys() - SpectrumOptions.__annotations__.keys():
        raise TypeError(f"spectrum() got an unexpected keyword argument {min(unknown)!r}.")
    if isinstance(x, Spectrum) and options:
        raise TypeError(f"A Spectrum is computed already, so {', '.join(options)} cannot be set.")
    rest = dict(options)
    intake = Intake(
        **{each.name: rest.pop(each.name) for each in fields(Intake) if each.name in rest}
    )
    given = x if isinstance(x, Spectrum) else _spectrum_of(x, intake, sample, **rest)
    eig, scaling = given._decomposition, given._decomposition.scaling
    if eig.complete or scaling is None:
        return given
    if eig.table is None and not scaling.moments.full:
        raise ValueError(
            "This spectrum holds only the leading eigenvalues, and rules need them all. "
            "Give retain the data instead."
        )
    with eig.backend.guard():
        if scaling.moments.full:
            routes = strategy.routes_for(scaling, eig.table)
        else:
            assert eig.table is not None
            routes = strategy.routes(eig.table, scaling.scale)
        return Spectrum(strategy.complete(routes), given._imputer)


def _read_n(n_samples: float) -> float:
    if not isinstance(n_samples, Real) or not 1 < n_samples < float("inf"):
        raise ValueError(f"n_samples={n_samples!r} cannot give a variance: it must exceed 1.")
    return float(n_samples)
