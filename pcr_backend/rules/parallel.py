"""Parallel analysis: compare each eigenvalue with those of independent columns."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, floor, prod
from typing import Any

import numpy as np

from pcr_kernels import Array, RandomCells, spans

from .._data.moments import degrees_of_freedom
from .._data.rows import CentredRows
from .._noise.laws import mean_eigenvalue
from .._noise.verdict import Verdict, above, rows_of, scaling_of, unless_noiseless
from .._solvers.decomposition import Decomposition
from .base import Rule, check_one_of, check_share, check_whole

#: Draws some null tables, of shape (..., draws, any number of rows, p), with any column scales.
Draw = Callable[[int], Array]


def _variances(eig: Decomposition) -> Array:
    """The columns' variances. Bare eigenvalues are taken to come from equal ones."""
    if eig.scaling is not None:
        return eig.scaling.variances
    return mean_eigenvalue(eig) * eig.backend.full((eig.n_features,), 1)


@dataclass(frozen=True)
class Parallel(Rule):
    """Keep the leading eigenvalues that beat those of independent columns (Horn, 1965).

    Each null table has exactly the analysed variances. Counting stops at the first shortfall or
    tie, and may give 0.

    Parameters
    ----------
    quantile : float or "mean"
        The point of each null eigenvalue's distribution to beat (Glorfeld, 1995).
    n_draws : int
    null : {"gaussian", "permutation", "sign_flip"}
        Normal columns, at a cost that does not grow with n; each column shuffled (Buja and
        Eyuboglu, 1992); or each cell given a random sign (Hong, Sheng and Dobriban, 2020).
        The last two need the rows, and hold a few copies of them.
    random_state : int, numpy.random.Generator or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pcr.rules.Parallel(quantile=0.99)(load_wine().data, scale=True).n_components
    3
    """

    quantile: float | str = 0.95
    n_draws: int = 200
    null: str = "gaussian"
    random_state: Any = 0
    name = "parallel"
    needs_centring = True

    def __post_init__(self) -> None:
        if isinstance(self.quantile, str):
            check_one_of("quantile", self.quantile, "mean")
        else:
            check_share("quantile", self.quantile)
        check_whole("n_draws", self.n_draws)
        check_one_of("null", self.null, "gaussian", "permutation", "sign_flip")

    @property
    def needs_rows(self) -> bool:
        return self.null != "gaussian"

    def cost(self, eig: Decomposition, /) -> float:
        m = eig.values.shape[-1]
        return self.n_draws * m * (eig.n_features * (m + 200) + 8 * m * m)

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, variances = eig.xp, _variances(eig)
        if self.needs_rows:
            table, scaling = rows_of(eig)
            rows = CentredRows(table, scaling, wide=False).panel(slice(0, table.shape[-2]))
            level = self._level(eig, self._resampler(eig, rows), variances, table.shape[-2])
        else:
            local = _variances(eig.on_host).reshape(-1, eig.n_features)
            if (local == local[0]).all():  # one null serves all
                variances = eig.backend.put(local[0])
            level = xp.zeros_like(eig.values)
            for n in np.unique(eig.on_host.n).tolist():
                draw = self._wishart(eig, degrees_of_freedom(n))
                own = self._level(eig, draw, variances, min(ceil(n), eig.n_features))
                level = xp.where(eig.n[..., None] == n, own, level)
        point = "mean" if isinstance(self.quantile, str) else f"{100 * self.quantile:g}% point"
        source = {"gaussian": "normal", "permutation": "shuffled", "sign_flip": "sign-flipped"}
        return above(eig, level, f"the {point} of {self.n_draws} {source[self.null]} tables")

    def _wishart(self, eig: Decomposition, freedom: float) -> Draw:
        """Draw the R of a normal table's QR decomposition (Bartlett, 1933), not the table."""
        backend, p = eig.backend, eig.n_features
        generator = np.random.default_rng(self.random_state)
        cells, rows = RandomCells(backend, generator), min(ceil(freedom), p)
        below_diagonal = backend.arange(0, rows)[:, None] - backend.arange(0, p)

        def draw(count: int) -> Array:
            squares = generator.chisquare(freedom - np.arange(rows), (count, rows))
            lengths = backend.put(np.sqrt(squares).astype(np.float32))[..., None]
            upper = backend.xp.triu(cells.normal(count, (rows, p)), k=1)
            return backend.xp.where(below_diagonal == 0, lengths, upper)

        return draw

    def _resampler(self, eig: Decomposition, rows: Array) -> Draw:
        xp, (*batch, n, p) = eig.xp, rows.shape
        cells = RandomCells(eig.backend, np.random.default_rng(self.random_state))

        def draw(count: int) -> Array:
            copies = xp.broadcast_to(rows[..., None, :, :], (*batch, count, n, p))
            if self.null == "sign_flip":
                flipped = xp.where(cells.normal(count, (n, p)) > 0, copies, -copies)
                return flipped - xp.mean(flipped, axis=-2, keepdims=True)
            places = xp.broadcast_to(cells.permutations(count, p, n).mT, copies.shape)
            return xp.take_along_axis(copies, places, axis=-2)

        return draw

    def _level(self, eig: Decomposition, draw: Draw, variances: Array, rows: int) -> Array:
        """The mean or quantile of each null eigenvalue, for tables of about ``rows`` rows."""
        backend, xp, parts = eig.backend, eig.xp, []
        together = backend.block_rows(prod(variances.shape) * rows, "float64")
        for cut in spans(self.n_draws, together):
            tables = draw(cut.stop - cut.start)
            squares = backend.column_squares(tables)
            factor = xp.sqrt(variances[..., None, :] / xp.where(squares > 0, squares, 1.0))
            tables = tables * factor[..., None, :]
            tall = tables if tables.shape[-2] >= tables.shape[-1] else tables.mT
            parts.append(backend.eigvalsh(backend.gram(tall)))
        values = xp.clip(xp.concat(parts, axis=-2), min=0.0)
        if isinstance(self.quantile, str):
            level = xp.mean(values, axis=-2)
        else:
            values, place = xp.sort(values, axis=-2), self.quantile * (self.n_draws - 1)
            low, high = values[..., floor(place), :], values[..., ceil(place), :]
            level = low + (place - floor(place)) * (high - low)
        return backend.padded(level, eig.values.shape[-1])


@dataclass(frozen=True)
class DeterministicParallel(Rule):
    """Parallel analysis with the null's edge computed, not drawn (Dobriban and Owen, 2019).

    Counting stops at the first shortfall or tie, and may give 0. Data with no noise keep their
    whole rank.

    Parameters
    ----------
    deflate : bool
        Remove each accepted component from the variances before testing the next, so that a
        strong one cannot hide weak ones. This needs the eigenvectors. Unlike the paper's, the null
        also loses a row and a column each time: otherwise a narrow table never stops deflating.
    margin : float
        The share by which a singular value must top the edge.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pcr.rules.DeterministicParallel()(load_wine().data, scale=True).n_components
    3
    """

    deflate: bool = True
    margin: float = 0.05
    name = "deterministic_parallel"
    needs_centring = True

    def __post_init__(self) -> None:
        if not self.margin >= 0:
            raise ValueError(f"margin={self.margin!r} cannot be negative.")

    def cost(self, eig: Decomposition, /) -> float:
        return 1000.0 * eig.values.shape[-1] * eig.n_features

    def decide(self, eig: Decomposition, /) -> Verdict:
        what = "the edge of independent columns"
        if not self.deflate:
            return above(eig, self._edge(eig, _variances(eig)[..., None, :], 0), what)
        xp, m, left = eig.xp, eig.values.shape[-1], scaling_of(eig).variances[..., None, :]
        levels, done = [self._edge(eig, left, 0)], 0
        # Eigenvectors are dear, so fetch more only while some problem still accepts them all.
        while done < m - 1 and xp.any(
            xp.all(eig.values[..., : done + 1] > xp.concat(levels, axis=-1), axis=-1)
        ):
            reach = min(m - 1, max(8 * done, 16))
            vectors = eig.vectors(reach)[..., done:, :]
            together = eig.backend.block_rows(8 * prod(left.shape), "float64")
            for cut in spans(reach - done, together):
                values = eig.values[..., done:][..., cut, None]
                removed = values * eig.backend.put(vectors[..., cut, :]) ** 2
                left = xp.clip(left[..., -1:, :] - xp.cumulative_sum(removed, axis=-2), min=0.0)
                levels.append(self._edge(eig, left, eig.positions[done:][cut]))
            done = reach
        levels.append(xp.broadcast_to(levels[-1][..., -1:], (*eig.n.shape, m - 1 - done)))
        verdict = above(eig, xp.concat(levels, axis=-1), f"{what}, deflated")
        return unless_noiseless(eig, verdict)

    def _edge(self, eig: Decomposition, variances: Array, removed: Array) -> Array:
        """The largest eigenvalue of independent columns: (..., k) for variances (..., k, p)."""
        xp, p = eig.xp, eig.p[..., None]
        packed = p / xp.clip(p - removed, min=1.0)  # what is left fills fewer dimensions
        n = xp.clip(eig.dof[..., None] - removed, min=1.0) * packed
        largest = xp.max(variances, axis=-1)
        shares = variances / xp.where(largest > 0, largest, 1.0)[..., None]
        # The edge is the least of w (1 + sum(t / (w - t)) / n) over w > max(t). Newton's method on
        # the inverse root of its slope condition, which is nearly straight, rises to that w.
        w = 1 + xp.ones_like(largest) / xp.sqrt(n)
        for _ in range(5):
            inverse = 1 / (w[..., None] - shares)
            squares = (shares * inverse) ** 2
            total = xp.sum(squares, axis=-1)
            w = w + total * (xp.sqrt(total / n) - 1) / xp.vecdot(squares, inverse)
        edge = w * (1 + xp.sum(shares / (w[..., None] - shares), axis=-1) / n)
        return xp.where(largest > 0, (1 + self.margin) ** 2 * packed * largest * edge, 0.0)
