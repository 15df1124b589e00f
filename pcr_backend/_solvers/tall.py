"""Routes through the p x p matrix, from the fastest to the most careful."""

from collections.abc import Iterator

from pcr_kernels import Array

from .._data.moments import PRODUCT_ERROR
from .._data.rows import CentredRows
from .._data.scaling import Scaling
from .._data.table import Table
from . import resolution
from .decomposition import Decomposition


def routes(scaling: Scaling, table: Table | None) -> Iterator[Decomposition]:
    """Yield the plain eigensolve and then, if asked, a complete decomposition."""
    for solution in resolution.eigensolves(scaling, scaling.matrix(), scaling.moments.error):
        yield (fast := resolution.package(scaling, table, "covariance", *solution))
    yield _careful(scaling, table, fast)


def _careful(scaling: Scaling, table: Table | None, fast: Decomposition) -> Decomposition:
    """Judge the rank on the correlation scale, where the columns' units cannot hide anything."""
    backend, xp, moments = scaling.backend, scaling.backend.xp, scaling.moments
    values, basis = backend.eigh(scaling.matrix(scaling.standardising))
    vectors, highest = basis(values.shape[-1]), resolution.highest_rank(scaling)
    noise = resolution.eigenvalue_noise(moments.error, 1.0, xp.abs(values[..., :1]))
    if table is None:
        return _without_rows(scaling, values, vectors, noise, fast)
    level = resolution.MARGIN[moments.output.dtype] * noise
    if xp.any(xp.count_nonzero(values > level, axis=-1) < highest):
        rows = CentredRows(table, scaling, wide=False, factor=scaling.standardising)
        strong = int(xp.min(xp.count_nonzero(values > 30 * level, axis=-1)))
        values, vectors = _remeasure(rows, values, vectors, strong)
        weak = values[..., strong:]
        blur = 10 * PRODUCT_ERROR["float64"] * weak[..., :1]
        settled = (weak > resolution.MARGIN[moments.output.dtype] * blur) | (
            xp.maximum(weak, blur) <= _floor(scaling, values, vectors)[..., strong:]
        )
        if not xp.all(settled):
            return by_svd(scaling, table)
    return _finish(scaling, table, values, vectors, fast)


def _without_rows(
    scaling: Scaling, values: Array, vectors: Array, noise: Array, fast: Decomposition
) -> Decomposition:
    """Finish from the moments alone, and say so if that may leave out a real direction."""
    xp, coarse = scaling.backend.xp, scaling.moments.error > PRODUCT_ERROR["float64"]
    level = resolution.LAST_MARGIN["float32" if coarse else "float64"] * noise
    possible = xp.arange(values.shape[-1], device=scaling.backend.device)
    unresolved = (values <= level) & (possible < resolution.highest_rank(scaling)[..., None])
    notes: tuple[str, ...] = ()
    if xp.any(unresolved & (xp.maximum(values, noise) > _floor(scaling, values, vectors))):
        notes = (
            "Some directions were too small to resolve without a second pass over the rows "
            f"(under {float(xp.max(level)):.0e} on the correlation scale), and may count "
            "as past the rank. If they are more than exact collinearity, fit the whole table"
            + (" again, or start with partial_fit." if coarse else "."),
        )
    # A direction known only roughly is dropped last: without it, its neighbours would be wrong.
    values = xp.where(values > 2 * noise, values, 0.0)
    rough = bool(xp.any(unresolved & (values > 0)))
    return _finish(scaling, None, values, vectors, fast, notes, level if rough else None)


def _remeasure(
    rows: CentredRows, values: Array, vectors: Array, strong: int
) -> tuple[Array, Array]:
    """Correct all but the first ``strong`` eigenpairs, from one float64 pass along them alone.

    Scores along the weak directions are small, so their products have small errors. What leaks
    into them from the strong directions is then removed as a Schur complement.
    """
    backend, xp, p = rows.backend, rows.backend.xp, values.shape[-1]
    firm, weak = vectors[..., :strong, :], vectors[..., strong:, :]

    def products(panel: Array) -> Array:
        scores = panel @ weak.mT
        return xp.concat([scores.mT @ panel, scores.mT @ scores], axis=-1)

    measured = rows.fold(products, order=p - strong) / rows.scaling.divisor[..., None]
    coupling = measured[..., :p] @ firm.mT
    leak = coupling / values[..., None, :strong]
    small, turn = backend.eigh(measured[..., p:] - leak @ coupling.mT)
    vectors = xp.concat([firm + leak.mT @ weak, turn(p - strong) @ (weak - leak @ firm)], axis=-2)
    return xp.concat([values[..., :strong], small], axis=-1), vectors


def by_svd(scaling: Scaling, table: Table) -> Decomposition:
    """Decompose the rows themselves, which resolves twice the digits that their products do."""
    triangle = CentredRows(table, scaling, wide=False, factor=scaling.standardising).triangle()
    singular, vectors = scaling.backend.svd(triangle)
    return _finish(scaling, table, scaling.backend.padded(singular**2, vectors.shape[-1]), vectors)


def _floor(scaling: Scaling, values: Array, vectors: Array) -> Array:
    """The variance that rounding alone would give each direction of the correlation matrix."""
    along = ((vectors * vectors) @ scaling.rounding[..., None])[..., 0]
    return along * resolution.noise_edge(scaling) + resolution.SVD_NOISE * values[..., :1]


def _root(scaling: Scaling, values: Array, vectors: Array, floor: Array) -> Array:
    """A square root of the correlation matrix, in which collinearity is exact.

    Rounding in collinear columns correlates by chance with every other column, and in loud
    units could swamp a quiet one. So a column whose part in the null directions is no more than
    rounding is taken out of them.
    """
    xp = scaling.backend.xp
    root, null = xp.sqrt(values)[..., None] * vectors, values == 0
    if not xp.any(null):
        return root
    directions = xp.where(null[..., None], vectors, 0.0)
    chance = xp.clip(xp.sum(xp.where(null, floor, 0.0), axis=-1), max=1e-12)[..., None, None]
    involved = xp.sum(directions * directions, axis=-2, keepdims=True) > chance
    directions = xp.where(involved, directions, 0.0)
    return root - (root @ directions.mT) @ directions


def _finish(
    scaling: Scaling,
    table: Table | None,
    values: Array,
    vectors: Array,
    fast: Decomposition | None = None,
    notes: tuple[str, ...] = (),
    least: Array | None = None,
) -> Decomposition:
    """Drop the correlation matrix's null directions, and return to the analysed scale.

    A component is dropped too if its variance on the correlation scale is under ``least``.
    """
    backend, xp = scaling.backend, scaling.backend.xp
    floor = _floor(scaling, values, vectors)
    values = xp.where(values > floor, values, 0.0)
    rank = xp.minimum(xp.count_nonzero(values, axis=-1), resolution.highest_rank(scaling))
    solver = "svd" if fast is None else "covariance"
    if fast is not None and fast.basis is not None and xp.all(rank == fast.resolved):
        values, basis = fast.values, fast.basis
    else:
        if not xp.all((scaling.variances == 1) | ~scaling.varies):
            root = _root(scaling, values, vectors, floor) * xp.sqrt(scaling.variances)[..., None, :]
            singular, vectors = backend.svd(root)
            # The usual SVD is accurate only relative to the largest singular value.
            if xp.any(xp.count_nonzero(singular > 1e-5 * singular[..., :1], axis=-1) < rank):
                singular, vectors = backend.graded_svd(root)
            within = xp.arange(values.shape[-1], device=backend.device) < rank[..., None]
            values = xp.where(within & (singular > 1e-145), singular**2, 0.0)
        if least is not None:
            sizes = ((vectors * vectors) @ scaling.variances[..., None])[..., 0]
            values = xp.where(values > least * sizes, values, 0.0)
        rank = xp.minimum(rank, xp.count_nonzero(values, axis=-1))
        order = xp.argsort(-values, axis=-1)
        values = xp.take_along_axis(values, order, axis=-1)
        vectors = xp.take_along_axis(vectors, order[..., None], axis=-2)

        def basis(k: int) -> Array:
            return backend.copy(vectors[..., :k, :])

    reread = table is not None and (fast is None or basis is not fast.basis)
    return resolution.package(
        scaling, table, solver, values, basis, rank, rest_is_zero=True, reread=reread, notes=notes
    )
