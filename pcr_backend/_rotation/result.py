"""A rotation as users get it, and its printed table."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pcr_kernels import Array, host

from .._data.aligned import aligned

_SMALL = 0.3  # the usual line under which a loading is not worth reading
_MOST_ROWS = 100


@dataclass(frozen=True, kw_only=True, eq=False)
class Rotation:
    """Rotated components, largest variance first. Print it for a table of sorted loadings.

    Arrays have the library, device and floating dtype of the input. Components have variance 1,
    and loadings are those of standardised columns, whether or not the fit was scaled.

    Attributes
    ----------
    method : {"varimax", "promax", "oblimin"}
    loadings : array of shape (p, k)
        The pattern: each column's coefficients in its regression on the components. The largest
        of each component is positive. A data frame if the input was one.
    structure : array of shape (p, k)
        Each column's correlation with each component. Under varimax it equals ``loadings``.
        A data frame if the input was one.
    correlations : array of shape (k, k)
        Between the components. Under varimax it is the identity.
    communalities : array of shape (p,)
        The share of each column's variance that the components hold. Rotation leaves it unchanged.
    explained_variance : array of shape (k,)
        Each component's part of the sum of the k eigenvalues.
    explained_variance_ratio : array of shape (k,)
        The same, as shares of the total variance.
    score_matrix : array of shape (k, k)
        Multiply the unrotated scores by it, on the right, to get the rotated ones. Its shape is
        (p, k) for a `PCA` with ``whiten="zca"``.
    order : integer array of shape (p,)
        The columns as printed: by their main component, and then by their loading on it.
    feature_names : tuple of str, or None
    converged : bool
        If False, a warning said so too.

    Examples
    --------
    >>> r = [[1, 0.8, 0.2, 0.2], [0.8, 1, 0.2, 0.2], [0.2, 0.2, 1, 0.6], [0.2, 0.2, 0.6, 1]]
    >>> pcr.Spectrum.from_covariance(r, n_samples=100).rotate(2).communalities
    array([0.9, 0.9, 0.8, 0.8])
    """

    method: str
    loadings: Any
    structure: Any
    correlations: Array
    communalities: Array
    explained_variance: Array
    explained_variance_ratio: Array
    score_matrix: Array
    order: Array
    feature_names: tuple[str, ...] | None
    converged: bool

    def __repr__(self) -> str:
        communalities, shares = (
            host.to_numpy(self.communalities),
            host.to_numpy(self.explained_variance_ratio),
        )
        p, k = len(communalities), len(shares)
        if k == 0:
            return f"No components were kept, so {self.method} has nothing to rotate."
        heads, names = component_names(k), self.feature_names or [f"x{j}" for j in range(p)]
        if hasattr(self.loadings, "columns"):
            loadings = np.column_stack([np.asarray(self.loadings[head]) for head in heads])
        else:
            loadings = host.to_numpy(self.loadings)
        order, main = host.to_numpy(self.order), np.abs(loadings).argmax(axis=1)
        if p > _MOST_ROWS:
            each = max(_MOST_ROWS // (2 * k), 1)
            order = np.concatenate([order[main[order] == i][:each] for i in range(k)])
        rows = [["", *heads, "Communality"]]
        for j in order:
            cells = [
                f"{value:z.2f}" if abs(value) >= _SMALL or (i == main[j] and value) else ""
                for i, value in enumerate(loadings[j])
            ]
            rows.append([names[j], *cells, f"{communalities[j]:.2f}"])
        rows += [[], ["Variance", *(f"{share:z.1%}" for share in (*shares, shares.sum()))]]
        if self.method != "varimax" and k > 1:
            rows += [[], ["Correlations"]]
            for i, row in enumerate(host.to_numpy(self.correlations)):
                rows.append([heads[i], *(f"{value:z.2f}" for value in row[: i + 1])])
        state = "" if self.converged else ", which did NOT converge"
        notes = [f"Loadings under {_SMALL} in size are blank, except for each row's largest."]
        if len(order) < p:
            notes.append(f"Shown: each component's strongest columns, {len(order)} of {p:,}.")
        return "\n".join([f"Loadings after {self.method}{state}", *aligned(rows), "", *notes])


def component_names(k: int) -> list[str]:
    """Name the rotated components, which are not the principal ones, ``pca0`` and on."""
    return [f"rc{index}" for index in range(k)]
