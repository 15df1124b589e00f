"""The public face of a decomposition."""

import warnings
from numbers import Real
from typing import Any

from pcr_kernels import Array

from . import solvers
from .borrowed import Borrowed
from .choice import check_count, read_choice
from .decomposition import Decomposition
from .flags import check_flags
from .given import from_covariance, from_eigenvalues
from .solvers.stored import StoredBasis, stored
from .streams import filled, open_source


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
        found = self._decomposition
        with found.backend.guard():
            return found.home.give(found.in_input_units(self._values))

    @property
    def singular_values(self) -> Array:
        """The singular values of the centred, and perhaps scaled, rows."""
        found = self._decomposition
        with found.backend.guard():
            return found.home.give(found.singular(self._values))

    @property
    def explained_variance_ratio(self) -> Array:
        found = self._decomposition
        with found.backend.guard():
            return found.home.give(found.shares(self._values))

    @property
    def total_variance(self) -> Array:
        """The trace: the sum of all eigenvalues, computed or not."""
        found = self._decomposition
        with found.backend.guard():
            return found.home.give(
                found.xp.abs(found.in_input_units(found.total[..., None]))[..., 0]
            )

    @property
    def complete(self) -> bool:
        """False where a fit needed, and resolved, only the leading eigenvalues."""
        return self._decomposition.complete

    @property
    def rank(self) -> Array | None:
        """The number of nonzero eigenvalues, or None unless `complete`."""
        found = self._decomposition
        return found.home.give_count(found.rank) if found.complete else None

    @property
    def n_samples(self) -> Array:
        """The number of rows, or the sum of their weights."""
        return self._decomposition.home.give_samples(self._decomposition.n)

    @property
    def n_features(self) -> int:
        return self._decomposition.n_features

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return self._decomposition.home.names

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
        found = self._decomposition
        with found.backend.guard():
            return found.home.give(found.vectors(self._count(k)))

    def loadings(self, k: int | None = None, *, kind: str = "eigenvectors") -> Any:
        """Return the leading k components as columns: (..., p, k), or a data frame for one.

        ``kind="correlations"`` gives each component's correlation with each variable.
        """
        if kind not in ("eigenvectors", "correlations"):
            raise ValueError(f"kind={kind!r} is unknown. Use 'eigenvectors' or 'correlations'.")
        found, k = self._decomposition, self._count(k)
        with found.backend.guard():
            loadings = found.backend.put(found.vectors(k)).mT
            if kind == "correlations" and found.columns is not None:
                variances = found.xp.where(
                    found.columns.variances > 0, found.columns.variances, 1.0
                )
                loadings = loadings * found.xp.sqrt(
                    found.values[..., None, :k] / variances[..., None]
                )
            return found.home.give_table(loadings, [f"pca{index}" for index in range(k)])

    @property
    def _values(self) -> Array:
        found = self._decomposition
        return found.backend.copy(found.values[..., : self._count(None)])

    def _count(self, k: int | None) -> int:
        found = self._decomposition
        known = found.values.shape[-1] if found.complete else int(found.xp.min(found.resolved))
        if k is None:
            return known
        check_count(k, found, least=0)
        if k > known:
            raise ValueError(f"{k} components are too many: only {known} were computed.")
        return k

    def __reduce__(self) -> tuple[Any, ...]:
        found = self._decomposition
        if found.columns is not None and not isinstance(found.basis, StoredBasis):
            with found.backend.guard():
                found = stored(found, found.vectors(self._count(None)))
        return Spectrum, (found,)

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
    check_flags(scale=scale, progress=progress)
    k = None if n_components is None else read_choice(n_components)
    if not isinstance(k, int | None):
        raise TypeError("n_components must be an integer here. To let a rule choose, use retain.")
    source = open_source(
        x,
        sample_weight,
        device=device,
        progress=progress,
        process_group=process_group,
        missing=missing,
    )
    source, _ = filled(source, missing, k)
    with source.backend.guard(), source.backend.tuned_for(source.shape):
        found = next(solvers.enough(solvers.routes(source, scale, solver, k), k))
        if k is not None:
            check_count(k, found)
    for note in found.notes:
        warnings.warn(note, stacklevel=2)
    return Spectrum(found)


def _read_n(n_samples: float) -> float:
    if not isinstance(n_samples, Real) or not 1 < n_samples < float("inf"):
        raise ValueError(f"n_samples={n_samples!r} cannot give a variance: it must exceed 1.")
    return float(n_samples)
