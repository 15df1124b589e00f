"""The choice of solver.

`routes` yields decompositions of one source, each more careful than the last, and the last one
complete. A caller stops at the first that resolves what it needs, so care costs nothing until
it is needed.
"""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from pcr_kernels import Backend

from .._data.moments import Moments, check_memory, fits, measure
from .._data.rows import CentredRows
from .._data.scaling import Scaling
from .._data.table import Table
from . import krylov, krylov_space, lanczos, tall, wide
from .decomposition import Decomposition

SOLVERS = ("auto", "covariance", "gram", "svd", "iterative")
Source = Table | Moments
_MANY_STEPS = 5000  # for iteration that was asked for, or that nothing could replace


def check_solver(solver: str, k: int | None, *, has_rows: bool = True) -> None:
    if solver not in SOLVERS:
        raise ValueError(f"solver={solver!r} is unknown. The solvers are {', '.join(SOLVERS)}.")
    if solver == "iterative" and k is None:
        raise ValueError(
            "solver='iterative' finds leading components: give an integer n_components."
        )
    if solver in ("gram", "svd") and not has_rows:
        raise ValueError(f"solver={solver!r} needs the whole table. A stream has only its moments.")


def routes(
    source: Source, scale: bool, solver: str = "auto", k: int | None = None
) -> Iterator[Decomposition]:
    """Yield ever more careful decompositions. Give ``k`` if only that many are wanted."""
    check_solver(solver, k, has_rows=isinstance(source, Table))
    if isinstance(source, Moments):
        yield from _through_moments(Scaling(source, scale), None, solver, k)
        return
    _check_digits(source)
    n, p = source.shape[-2:]
    is_wide = solver == "gram" or (p > n and solver != "covariance")
    steps = _steps_on_rows(source, solver, k)
    if solver == "svd" or is_wide or steps:
        if not steps:
            check_memory(source, n if is_wide else p)
        source = replace(source, data=source.backend.resident(source.data))
        scaling = Scaling(measure(source, diagonal=p > n or bool(steps)), scale)
        if k is not None and steps:
            yield from _by_iteration(scaling, source, is_wide, k, steps)
        if solver == "svd":
            yield _by_svd(scaling, source)
            return
        if is_wide:
            yield from _through_gram(scaling, source, k if solver == "auto" else None)
            return
    yield from _through_moments(Scaling(measure(source), scale), source, solver, k)


def measured(source: Source) -> Moments:
    """Return a source's moments, with its whole p x p matrix."""
    if isinstance(source, Moments):
        return source
    _check_digits(source)
    return measure(source)


def _check_digits(table: Table) -> None:
    if not table.storage.is_dense:
        table.check_float64_suffices("X", "a sparse product")


def routes_for(
    scaling: Scaling, table: Table | None, k: int | None = None
) -> Iterator[Decomposition]:
    """Yield the routes for columns that are measured already, perhaps reweighted."""
    if scaling.moments.full:
        yield from _through_moments(scaling, table, "auto", k)
    elif table is None:
        raise ValueError(
            "This model kept neither its rows nor a p x p matrix, so it cannot find more "
            "components. Fit again with the n_components that you want."
        )
    else:
        yield from _through_gram(scaling, table)


def complete(candidates: Iterator[Decomposition]) -> Decomposition:
    return next(enough(candidates, None))


def enough(candidates: Iterator[Decomposition], k: int | None) -> Iterator[Decomposition]:
    """Keep the decompositions that resolve k components, or for None all of them."""
    return (each for each in candidates if each.complete or (k is not None and each.supports(k)))


def _through_moments(
    scaling: Scaling, table: Table | None, solver: str, k: int | None
) -> Iterator[Decomposition]:
    p = scaling.moments.shape[-1]
    if k is not None and solver in ("auto", "iterative"):
        steps = _MANY_STEPS if solver == "iterative" else _steps_on_matrix(scaling.backend, p, k)
        if steps and (eig := krylov.on_matrix(scaling, table, k, steps)):
            yield eig
    yield from tall.routes(scaling, table)


def _by_iteration(
    scaling: Scaling, table: Table, wide: bool, k: int, steps: int
) -> Iterator[Decomposition]:
    """Iterate on the rows, and then again in float64 if no exact route could take over."""
    dtype = table.storage.iteration_dtype()
    if eig := krylov.on_rows(CentredRows(table, scaling, wide=wide, dtype=dtype), k, steps):
        yield eig
    if dtype == "float32" and not fits(table, min(table.shape[-2:])):
        scaling = Scaling(measure(table, diagonal=True, dtype="float64"), scaling.scale)
        if eig := krylov.on_rows(CentredRows(table, scaling, wide=wide), k, steps):
            yield eig


def _through_gram(scaling: Scaling, table: Table, k: int | None = None) -> Iterator[Decomposition]:
    """Decompose the n x n matrix in the products' dtype and then, if need be, in float64."""
    n = table.shape[-2]
    check_memory(table, n)
    for dtype in dict.fromkeys([table.storage.product_dtype(), "float64"]):
        rows = CentredRows(table, scaling, wide=True, dtype=dtype)
        gram = rows.gram()
        steps = _steps_on_matrix(scaling.backend, n, k) if k else 0
        if k and steps and (eig := krylov.on_gram(rows, gram, k, steps)):
            yield eig
        yield from wide.routes(rows, gram)
        del gram
    yield _by_svd(scaling, table)


def _steps_on_matrix(backend: Backend, p: int, k: int) -> int:
    """How many steps of iteration take as long as the whole eigensolve."""
    width = krylov.matrix_width(k)
    # A reduction to tridiagonal form costs about as much as p / 3 products with a vector.
    steps = p // 3 // width
    if backend.card:
        # There a step is mostly waiting. By published timings, a whole eigensolve of order 1,024
        # takes as long as three steps, and grows about as p squared.
        steps = min(steps, 3 * p * p >> 20)
    return steps if steps >= lanczos.least_steps(k, width) else 0


def _steps_on_rows(table: Table, solver: str, k: int | None) -> int:
    """How many passes over the rows iteration may take before an exact route is the better."""
    if k is None or solver not in ("auto", "iterative"):
        return 0
    side, width = min(table.shape[-2:]), table.storage.block_width()
    # The basis of an iteration is smaller than a square matrix only for few vectors.
    if solver == "iterative" or (krylov_space.capacity(k, width) < side and not fits(table, side)):
        return _MANY_STEPS
    steps = table.storage.affordable_passes()
    return steps if steps >= lanczos.least_steps(k, width) else 0


def _by_svd(scaling: Scaling, table: Table) -> Decomposition:
    return (wide if table.shape[-1] > table.shape[-2] else tall).by_svd(scaling, table)


def is_cheap(source: Table) -> bool:
    """Whether even the most careful route would take no time to speak of."""
    return prod(source.shape) * min(source.shape[-2:]) <= 1 << 22
