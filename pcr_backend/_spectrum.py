"""The public face of a decomposition."""

import warnings
from numbers import Integral, Real
from typing import Any

from pcr_kernels import Array

from ._data.flags import check_flags
from ._solvers import strategy
from ._solvers.borrowed import Borrowed
from ._solvers.decomposition import Decomposition
from ._solvers.precomputed import from_covariance, from_eigenvalues
from ._solvers.stored import StoredBasis, stored
from ._sources.intake import Intake
from ._sources.pca_source import open_source


class Spectrum:
    """The eigenvalues of a covariance or correlation matrix, and its eigenvectors on demand.

    Arrays have the library, device and floating dtype of the input. Leading axes are
    independent problems. Make one with `spectrum`, `from_eigenvalues` or `from_covariance`.
    """

    def __init__(self, decomposition: Decomposition, /) -> None:
        self._borrowed = Borrowed(decomposition)

    @property
    def _decomposition(self) -> Decomposition:
        return self._borrowed.checked()

    @classmethod
    def from_eigenvalues(
        cls, values: Any, /, n_samples: float, *, n_features: int | None = None
    ) -> "Spectrum":
        """Wrap eigenvalues of shape (..., m), in any order, that were computed elsewhere.

        They must be all of the nonzero ones. ``n_features`` defaults to m; give it for wide data.
        """
        return cls(from_eigenvalues(values, _read_n(n_samples), n_features))

    @classmethod
    def from_covariance(
        cls, matrix: Any, /, n_samples: float, *, scale: bool = False
    ) -> "Spectrum":
        """Decompose a covariance or correlation matrix of shape (..., p, p), divisor n - 1."""
        check_flags(scale=scale)
        return cls(from_covariance(matrix, _read_n(n_samples), scale))

    @property
    def eigenvalues(self) -> Array:
        """Shape (..., min(n, p)), largest first, divisor n - 1. Fewer unless `complete`."""
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.in_input_units(self._values))

    @property
    def singular_values(self) -> Array:
        """The singular values of the centred, and perhaps scaled, rows."""
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.singular(self._values))

    @property
    def explained_variance_ratio(self) -> Array:
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.shares(self._values))

    @property
    def total_variance(self) -> Array:
        """The trace: the sum of all eigenvalues, computed or not."""
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.xp.abs(eig.in_input_units(eig.total[..., None]))[..., 0])

    @property
    def complete(self) -> bool:
        """False where a fit needed, and resolved, only the leading eigenvalues."""
        return self._decomposition.complete

    @property
    def rank(self) -> Array | None:
        """The number of nonzero eigenvalues, or None unless `complete`."""
        eig = self._decomposition
        return eig.output.count(eig.rank) if eig.complete else None

    @property
    def n_samples(self) -> Array:
        """The number of rows, or the sum of their weights."""
        return self._decomposition.output.samples(self._decomposition.n)

    @property
    def n_features(self) -> int:
        return self._decomposition.n_features

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._decomposition.output.names

    @property
    def matrix(self) -> str:
        """What was analysed: "covariance", "correlation", or "given" for bare eigenvalues."""
        return self._decomposition.matrix

    @property
    def solver(self) -> str:
        """The route that gave the answer, which may be more careful than the one asked for."""
        return self._decomposition.solver

    @property
    def notes(self) -> tuple[str, ...]:
        return self._decomposition.notes

    def components(self, k: int | None = None) -> Array:
        """Return the leading k eigenvectors, or all, as the rows of an array (..., k, p).

        The spectrum of a wide table reads the table again for this, and raises if it has changed.
        """
        eig = self._decomposition
        with eig.backend.guard():
            return eig.output.array(eig.vectors(self._count(k)))

    def loadings(self, k: int | None = None, *, kind: str = "eigenvectors") -> Any:
        """Return the leading k components as columns: (..., p, k), or a data frame for one.

        ``kind="correlations"`` gives each component's correlation with each variable.
        """
        if kind not in ("eigenvectors", "correlations"):
            raise ValueError(f"kind={kind!r} is unknown. Use 'eigenvectors' or 'correlations'.")
        eig, k = self._decomposition, self._count(k)
        with eig.backend.guard():
            loadings = eig.backend.put(eig.vectors(k)).mT
            if kind == "correlations" and eig.scaling is not None:
                variances = eig.xp.where(eig.scaling.variances > 0, eig.scaling.variances, 1.0)
                loadings = loadings * eig.xp.sqrt(eig.values[..., None, :k] / variances[..., None])
            return eig.output.table(loadings, [f"pca{index}" for index in range(k)])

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
        return Spectrum, (eig,)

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
    sample_weight: Any = None,
    solver: str = "auto",
    n_components: int | None = None,
    missing: str = "error",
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
        Show a progress bar over a stream.
    process_group : torch.distributed.ProcessGroup, optional
        Every rank passes its own shard, and gets the spectrum of them all.
    """
    check_flags(scale=scale)
    k = n_components
    if k is not None and (not isinstance(k, Integral) or isinstance(k, bool)):
        raise TypeError("n_components must be an integer here. To let a rule choose, use retain.")
    if k is not None and k < 1:
        raise ValueError(f"n_components={k} is too few: it must be at least 1.")
    intake = Intake(missing, device, progress, process_group)
    source, _ = open_source(intake, x, sample_weight, k, "spectrum")
    with source.backend.guard(), source.backend.tuned_for(source.shape):
        eig = next(strategy.enough(strategy.routes(source, scale, solver, k), k))
        if k is not None:
            eig.check_count(k)
    for note in eig.notes:
        warnings.warn(note, stacklevel=2)
    return Spectrum(eig)


def complete_spectrum(x: Any, options: dict[str, Any]) -> Spectrum:
    """Return every eigenvalue of data, or of a `Spectrum` that stopped at the leading ones."""
    if isinstance(x, Spectrum) and options:
        raise TypeError(f"A Spectrum is computed already, so {', '.join(options)} cannot be set.")
    given = x if isinstance(x, Spectrum) else spectrum(x, **options)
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
            return Spectrum(strategy.complete(strategy.routes_for(scaling, eig.table)))
        assert eig.table is not None
        return Spectrum(strategy.complete(strategy.routes(eig.table, scaling.scale)))


def _read_n(n_samples: float) -> float:
    if not isinstance(n_samples, Real) or not 1 < n_samples < float("inf"):
        raise ValueError(f"n_samples={n_samples!r} cannot give a variance: it must exceed 1.")
    return float(n_samples)
