"""From a decomposition to its rotated components.

The search takes hundreds of small steps and tests each one, so it runs on the host. A device
sends the p x k eigenvectors once.
"""

import warnings
from dataclasses import dataclass
from typing import Any

from pcr_kernels import Array, host

from .._solvers.decomposition import Decomposition
from .._solvers.whitening import Whitening
from .criteria import xp
from .methods import METHODS
from .result import Rotation, component_names


@dataclass(frozen=True, kw_only=True, eq=False)
class Rotated:
    """The k leading components of one table, rotated. Arrays are float64, on the host."""

    eig: Decomposition
    method: str
    vectors: Array  # (p, k)
    unrotated: Array  # (p, k): the correlations of the columns with the principal components
    matrix: Array  # (k, k): from those to the rotated loadings
    variances: Array  # (k,), on the scale of the eigenvalues
    converged: bool

    @classmethod
    def of(cls, eig: Decomposition, k: int, method: str) -> "Rotated":
        _check(eig, method)
        with eig.backend.guard():
            vectors = host.put(eig.backend.to_numpy(eig.vectors(k))).mT
            local = eig.on_host
        assert local.scaling is not None
        values, columns = local.values[:k], local.scaling.variances[:, None]
        unrotated = vectors * xp.sqrt(values) / xp.sqrt(xp.where(columns > 0, columns, 1.0))
        # A component with no variance has no scores to mix with the others', so it stays as it is.
        r = int(xp.count_nonzero(values > 0))
        matrix, variances, converged = xp.eye(k), host.copy(values), True
        if r > 1:
            rounding = 1e-5 if eig.output.dtype == "float32" else 1e-9
            loadings = unrotated[:, :r]
            # Normalising a row of zeros, or of rounding error, would give it a full say.
            loadings = loadings[xp.linalg.vector_norm(loadings, axis=-1) > rounding]
            found, converged = METHODS[method](loadings)
            matrix[:r, :r], variances[:r] = _arranged(found, loadings, values[:r], rounding)
        if not converged:
            warnings.warn(
                f"{method} did not converge on {k} components, so the loadings are only the best "
                "that it found. This happens when some components are mostly noise: keep fewer.",
                stacklevel=3,
            )
        return cls(
            eig=eig,
            method=method,
            vectors=vectors,
            unrotated=unrotated,
            matrix=matrix,
            variances=variances,
            converged=converged,
        )

    @property
    def mixing(self) -> Array:
        """The (k, k) map from principal scores of variance 1 to rotated ones."""
        return self.matrix if self.method == "varimax" else xp.linalg.inv(self.matrix).mT

    def loadings(self) -> Any:
        return self._table(self.unrotated @ self.matrix)

    def weights(self) -> Any:
        """Return the unit vectors along which the rotated scores are measured."""
        values = self.eig.on_host.values[: self.matrix.shape[0]]
        weights = (self.vectors / xp.sqrt(xp.where(values > 0, values, 1.0))) @ self.mixing
        return self._table(weights / xp.linalg.vector_norm(weights, axis=0))

    def result(self, whitening: Whitening) -> Rotation:
        """``whitening`` is that of the scores which ``score_matrix`` will multiply."""
        local, out, mixing = self.eig.on_host, self.eig.output.array, self.mixing
        k, pattern = mixing.shape[0], self.unrotated @ self.matrix
        with host.guard(), self.eig.backend.guard():
            to_unit = Whitening().factors(local, local.values[:k])
            if whitening.kind:
                to_unit = to_unit * whitening.lengths(local, local.values[:k])
            scores = to_unit[:, None] * mixing
            return Rotation(
                method=self.method,
                loadings=self._table(pattern),
                structure=self._table(self.unrotated @ mixing),
                correlations=out(xp.eye(k) if self.method == "varimax" else mixing.mT @ mixing),
                communalities=out(xp.sum(self.unrotated**2, axis=-1)),
                explained_variance=out(local.in_input_units(host.copy(self.variances))),
                explained_variance_ratio=out(local.shares(self.variances)),
                score_matrix=out(self.vectors @ scores if whitening.kind == "zca" else scores),
                order=self.eig.output.count(_by_main_component(pattern)),
                feature_names=self.eig.output.names,
                converged=self.converged,
            )

    def _table(self, x: Array) -> Any:
        with self.eig.backend.guard():
            return self.eig.output.table(x, component_names(x.shape[-1]))


def _check(eig: Decomposition, method: str) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise ValueError(f"rotation={method!r} is unknown. Use 'varimax', 'promax' or 'oblimin'.")
    if eig.values.ndim > 1:
        raise ValueError(
            f"A rotation is of one table, but this is a stack of shape {tuple(eig.n.shape)}, whose "
            "tables may each need their own count. Fit the one that you want to read by itself."
        )


def _arranged(matrix: Array, loadings: Array, values: Array, tie: float) -> tuple[Array, Array]:
    """Put the largest variance first and each largest loading positive; return the variances too.

    Among near-ties the earlier column decides, so that rounding does not.
    """
    pattern = loadings @ matrix
    sizes = xp.abs(pattern)
    largest = sizes >= (1 - 10 * tie) * xp.max(sizes, axis=0)
    leader = xp.argmax(xp.astype(largest, xp.int8), axis=0)
    signs = xp.sign(xp.take_along_axis(pattern, leader[None, :], axis=0))
    # Pattern times structure, summed over the columns, splits the variance with no overlap.
    variances = values @ (matrix * xp.linalg.inv(matrix).mT)
    order = xp.argsort(-variances * (1 - 10 * tie * leader / pattern.shape[0]))
    return xp.take(matrix * signs, order, axis=1), xp.take(variances, order)


def _by_main_component(pattern: Array) -> Array:
    """Sort the columns by main component, strongest first. Those with no loading come last."""
    sizes = xp.concat([xp.abs(pattern), xp.full((pattern.shape[0], 1), 1e-12)], axis=-1)
    strongest = xp.argsort(-xp.max(sizes, axis=-1), stable=True)
    main = xp.take(xp.argmax(sizes, axis=-1), strongest)
    return xp.take(strongest, xp.argsort(main, stable=True))
