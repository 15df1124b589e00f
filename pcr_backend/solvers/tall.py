"""Routes through the p x p matrix, from the fastest to the most careful."""

from collections.abc import Iterator

from pcr_kernels import Array

from ..columns import Columns
from ..decomposition import Decomposition
from ..moments import PRODUCT_ERROR
from ..rows import Rows
from ..table import Table
from . import judge


def routes(columns: Columns, table: Table | None) -> Iterator[Decomposition]:
    """Yield the plain eigensolve and then, if asked, a complete decomposition."""
    for solution in judge.eigensolves(columns, columns.matrix(), columns.moments.error):
        yield (fast := judge.package(columns, table, "covariance", *solution))
    yield _careful(columns, table, fast)


def _careful(columns: Columns, table: Table | None, fast: Decomposition) -> Decomposition:
    """Judge the rank on the correlation scale, where the columns' units cannot hide anything."""
    backend, xp, moments = columns.backend, columns.backend.xp, columns.moments
    values, basis = backend.eigh(columns.matrix(columns.standardising))
    vectors, highest = basis(values.shape[-1]), judge.highest_rank(columns)
    noise = judge.eigenvalue_noise(moments.error, 1.0, xp.abs(values[..., :1]))
    if table is None:
        return _without_rows(columns, values, vectors, noise, fast)
    level = judge.MARGIN[moments.home.dtype] * noise
    if xp.any(xp.count_nonzero(values > level, axis=-1) < highest):
        rows = Rows(table, columns, wide=False, factor=columns.standardising)
        strong = int(xp.min(xp.count_nonzero(values > 30 * level, axis=-1)))
        values, vectors = _remeasure(rows, values, vectors, strong)
        weak = values[..., strong:]
        blur = 10 * PRODUCT_ERROR["float64"] * weak[..., :1]
        settled = (weak > judge.MARGIN[moments.home.dtype] * blur) | (
            xp.maximum(weak, blur) <= _floor(columns, values, vectors)[..., strong:]
        )
        if not xp.all(settled):
            return by_svd(columns, table)
    return _finish(columns, table, values, vectors, fast)


def _without_rows(
    columns: Columns, values: Array, vectors: Array, noise: Array, fast: Decomposition
) -> Decomposition:
    """Finish from the moments alone, and say so if that may leave out a real direction."""
    xp, coarse = columns.backend.xp, columns.moments.error > PRODUCT_ERROR["float64"]
    level = judge.LAST_MARGIN["float32" if coarse else "float64"] * noise
    possible = xp.arange(values.shape[-1], device=columns.backend.device)
    unresolved = (values <= level) & (possible < judge.highest_rank(columns)[..., None])
    notes: tuple[str, ...] = ()
    if xp.any(unresolved & (xp.maximum(values, noise) > _floor(columns, values, vectors))):
        notes = (
            "Some directions were too small to resolve without a second pass over the rows "
            f"(under {float(xp.max(level)):.0e} on the correlation scale), and may count "
            "as past the rank. If they are more than exact collinearity, fit the whole table"
            + (" again, or start with partial_fit." if coarse else "."),
        )
    # A direction known only roughly is dropped last: without it, its neighbours would be wrong.
    values = xp.where(values > 2 * noise, values, 0.0)
    rough = bool(xp.any(unresolved & (values > 0)))
    return _finish(columns, None, values, vectors, fast, notes, level if rough else None)


def _remeasure(rows: Rows, values: Array, vectors: Array, strong: int) -> tuple[Array, Array]:
    """Correct all but the first ``strong`` eigenpairs, from one float64 pass along them alone.

    Scores along the weak directions are small, so their products have small errors. What leaks
    into them from the strong directions is then removed as a Schur complement.
    """
    backend, xp, p = rows.backend, rows.backend.xp, values.shape[-1]
    firm, weak = vectors[..., :strong, :], vectors[..., strong:, :]

    def products(panel: Array) -> Array:
        scores = panel @ weak.mT
        return xp.concat([scores.mT @ panel, scores.mT @ scores], axis=-1)

    found = rows.fold(products, order=p - strong) / rows.columns.divisor[..., None]
    coupling = found[..., :p] @ firm.mT
    leak = coupling / values[..., None, :strong]
    small, turn = backend.eigh(found[..., p:] - leak @ coupling.mT)
    vectors = xp.concat([firm + leak.mT @ weak, turn(p - strong) @ (weak - leak @ firm)], axis=-2)
    return xp.concat([values[..., :strong], small], axis=-1), vectors


def by_svd(columns: Columns, table: Table) -> Decomposition:
    """Decompose the rows themselves, which resolves twice the digits that their products do."""
    triangle = Rows(table, columns, wide=False, factor=columns.standardising).triangle()
    singular, vectors = columns.backend.svd(triangle)
    missing = vectors.shape[-1] - singular.shape[-1]
    zeros = columns.backend.full((*singular.shape[:-1], missing), 0)
    return _finish(
        columns, table, columns.backend.xp.concat([singular**2, zeros], axis=-1), vectors
    )


def _floor(columns: Columns, values: Array, vectors: Array) -> Array:
    """The variance that rounding alone would give each direction of the correlation matrix."""
    along = ((vectors * vectors) @ columns.rounding[..., None])[..., 0]
    return along * judge.noise_edge(columns) + judge.SVD_NOISE * values[..., :1]


def _root(columns: Columns, values: Array, vectors: Array, floor: Array) -> Array:
    """A square root of the correlation matrix, in which collinearity is exact.

    Rounding in collinear columns correlates by chance with every other column, and in loud
    units could swamp a quiet one. So a column whose part in the null directions is no more than
    rounding is taken out of them.
    """
    xp = columns.backend.xp
    root, null = xp.sqrt(values)[..., None] * vectors, values == 0
    if not xp.any(null):
        return root
    directions = xp.where(null[..., None], vectors, 0.0)
    chance = xp.clip(xp.sum(xp.where(null, floor, 0.0), axis=-1), max=1e-12)[..., None, None]
    involved = xp.sum(directions * directions, axis=-2, keepdims=True) > chance
    directions = xp.where(involved, directions, 0.0)
    return root - (root @ directions.mT) @ directions


def _finish(
    columns: Columns,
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
    backend, xp = columns.backend, columns.backend.xp
    floor = _floor(columns, values, vectors)
    values = xp.where(values > floor, values, 0.0)
    rank = xp.minimum(xp.count_nonzero(values, axis=-1), judge.highest_rank(columns))
    solver = "svd" if fast is None else "covariance"
    if fast is not None and fast.basis is not None and xp.all(rank == fast.resolved):
        values, basis = fast.values, fast.basis
    else:
        if not xp.all((columns.variances == 1) | ~columns.varies):
            root = _root(columns, values, vectors, floor) * xp.sqrt(columns.variances)[..., None, :]
            singular, vectors = backend.svd(root)
            # The usual SVD is accurate only relative to the largest singular value.
            if xp.any(xp.count_nonzero(singular > 1e-5 * singular[..., :1], axis=-1) < rank):
                singular, vectors = backend.graded_svd(root)
            within = xp.arange(values.shape[-1], device=backend.device) < rank[..., None]
            values = xp.where(within & (singular > 1e-145), singular**2, 0.0)
        if least is not None:
            sizes = ((vectors * vectors) @ columns.variances[..., None])[..., 0]
            values = xp.where(values > least * sizes, values, 0.0)
        rank = xp.minimum(rank, xp.count_nonzero(values, axis=-1))
        order = xp.argsort(-values, axis=-1)
        values = xp.take_along_axis(values, order, axis=-1)
        vectors = xp.take_along_axis(vectors, order[..., None], axis=-2)

        def basis(k: int) -> Array:
            return backend.copy(vectors[..., :k, :])

    reread = table is not None and (fast is None or basis is not fast.basis)
    return judge.package(
        columns, table, solver, values, basis, rank, rest_is_zero=True, reread=reread, notes=notes
    )
