"""A few leading eigenpairs by block Lanczos iteration, accepted only on their measured residuals.

Narrow blocks need far fewer products than one block of all k vectors, since the polynomial's degree
rises sooner. The long vectors stay on the operator's device. The small matrices are on the host.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from math import ceil, inf, log, prod
from operator import iadd

import numpy as np

from pcr_kernels import Array, Stage, even_spans, host

from .krylov_space import Operator, Space, symmetric

#: The residual to reach: over the geometric mean of the eigenvalue and the largest one, and over
#: the eigenvalue itself. The second binds where one column in large units dwarfs the rest.
TOLERANCE = {"float32": (2e-6, 2e-5), "float64": (2e-13, 1e-9)}
_AIM = 0.7  # of the tolerance. The rest is for rounding, which the recurrence cannot see.
# Rounding in a step is relative to the largest eigenvalue. Those this many times the wanted ones
# are found first, to the products' full precision, and then projected out.
_DOMINANT = 1e4
_EQUAL = 30  # eigenvalues within this many tolerances may be copies of one


def least_steps(k: int, width: int) -> int:
    """About how many steps an easy spectrum takes. With fewer to spend, do not start."""
    return 3 * ceil(k / width) + 7


def leading(
    operator: Operator, k: int, dtype: str, width: int, steps: int
) -> tuple[np.ndarray, Array] | None:
    """Return the k largest eigenvalues, to the tolerance of ``dtype``, and their float64 vectors.

    The answer is None as soon as it is plain that ``steps`` products with blocks of ``width``
    vectors will not be enough.
    """
    backend, xp = operator.backend, operator.backend.xp
    values = np.empty((*operator.shape[:-1], 0))
    locked = backend.full((*operator.shape[:-1], 0, operator.shape[-1]), 0)
    with backend.sharing(), Stage("Iterating", unit="step") as stage:
        while (wanted := k - values.shape[-1]) > 0:
            rest = operator.without(locked) if wanted < k else operator
            rough, steps = _iterate(Space(rest, wanted, width), wanted, dtype, steps, stage)
            if rough is None:
                return None
            rough = backend.put(rough)
            if wanted < k:
                rough = rough - (rough @ locked.mT) @ locked
            new, vectors = _verified(rest.precise or rest, rough, dtype)
            dominated = rough.shape[-2] < wanted
            if operator.precise and (dominated or not new.size):
                operator = operator.precise
            elif not new.size:
                return None
            elif _may_lack_copies(new, width, wanted, dtype):
                width, steps = min(4 * width, wanted), steps * width // min(4 * width, wanted)
            else:
                values = np.concat([values, new], axis=-1)
                locked = xp.concat([locked, vectors], axis=-2)
    if np.any(np.diff(values) > 0):  # near ties, found in different rounds
        order = np.argsort(-values)
        values = np.take_along_axis(values, order, axis=-1)
        locked = xp.take_along_axis(locked, backend.put(order[..., None], "int64"), axis=-2)
    return values, locked


def ritz_pairs(
    operator: Operator, k: int, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Callable[[int], Array]]:
    """Fill the basis for k vectors of one problem once, with no test of convergence.

    Return all the Ritz values, each one's part in the random first block, its residual's length,
    and a function for the leading vectors.
    """
    with operator.backend.sharing(), Stage("Iterating", unit="step") as stage:
        space = Space(operator, k, width)
        while not space.is_full and space.extend():
            stage.advance()
    values, turns = host.eigh(space.small)
    turn = turns(space.size)
    return (
        values * operator.trace,
        np.sum(turn[:, :width] ** 2, axis=-1),
        space.residuals(turn) * operator.trace,
        lambda count: operator.backend.put(space.vectors(turn[:count])),
    )


def _allowed(values: np.ndarray, dtype: str) -> np.ndarray:
    of_mean, of_own = TOLERANCE[dtype]
    return np.minimum(of_mean * np.sqrt(values[..., :1]) * np.sqrt(values), of_own * values)


def _may_lack_copies(values: np.ndarray, width: int, k: int, dtype: str) -> bool:
    """Whether a run of equal values fills a block, which can find no more copies than that.

    More copies of the k-th value would change nothing.
    """
    first, last = values[..., : max(values.shape[-1] - width + 1, 0)], values[..., width - 1 :]
    allowed = _allowed(values, dtype)[..., : first.shape[-1]]
    above_kth = values.shape[-1] < k or first - values[..., -1:] > allowed
    return width < k and bool(np.any((first - last <= _EQUAL * allowed) & above_kth))


def _verified(operator: Operator, rough: Array, dtype: str) -> tuple[np.ndarray, Array]:
    """Return the best eigenpairs in the span of ``rough``, up to the first that is not accurate."""
    backend, xp = operator.backend, operator.backend.xp
    images = backend.put(operator.apply(rough))
    small, gram = backend.fetch(images @ rough.mT, rough @ rough.mT)
    # Vectors far from orthonormal were mostly along directions that are already locked.
    if not (np.isfinite(small).all() and np.all(np.linalg.eigvalsh(gram) > 0.5)):
        return small[..., 0, :0], rough[..., :0, :]
    straighten = np.linalg.inv(np.linalg.cholesky(gram))
    values, turns = host.eigh(straighten @ symmetric(small) @ straighten.mT)
    turn = backend.put(turns(values.shape[-1]) @ straighten)
    vectors, stretch = turn @ rough, backend.put(host.copy(values[..., None]))

    def squares(strips: Iterable[slice]) -> Array:
        parts = (turn @ images[..., strip] - stretch * vectors[..., strip] for strip in strips)
        return reduce(iadd, (xp.vecdot(part, part) for part in parts))

    strips = even_spans(rough.shape[-1], backend.block_rows(prod(values.shape), "float64"))
    lengths = np.sqrt(backend.to_numpy(reduce(iadd, backend.share(squares, strips))))
    count = int(np.min(np.cumprod(lengths <= _allowed(values, dtype), axis=-1).sum(axis=-1)))
    return values[..., :count], vectors[..., :count, :]


def _iterate(
    space: Space, k: int, dtype: str, steps: int, stage: Stage
) -> tuple[Array | None, int]:
    """Return k vectors that seem to have converged, or only dominant ones, and the steps left."""
    blocks, misses = ceil(k / space.width), []
    test_at = 2.0 * blocks + 1
    for step in stage.each(range(1, steps + 1)):
        if not space.extend():
            break
        if step < min(test_at, steps) and not space.is_full:
            continue
        if space.size < k:
            break
        values, turns = host.eigh(space.small)
        values, turn = values[..., :k], turns(k)
        lengths = space.residuals(turn)
        top = int(np.min(np.sum(values * _DOMINANT > values[..., :1], axis=-1)))
        exact = lengths <= _allowed(values, space.operator.dtype)
        if 0 < top < k and exact[..., :top].all():
            return space.vectors(turn[..., :top, :]), steps - step
        miss = float(np.max(lengths / _allowed(values, dtype))) / _AIM
        stage.note(f"residual {miss:,.0f} times its goal")
        if miss <= 1:
            return space.vectors(turn), steps - step
        if space.is_whole or not top:
            break
        misses.append((step, miss))
        needed = _steps_needed(misses)
        # The rate rises once the first blocks have converged, and early on it says little.
        if step > 2 * blocks + 1 and steps - step < min(needed / min(blocks + 1, 4), 8 * step):
            break
        test_at = step + min(0.7 * needed, step / 3)  # a test can cost more than a step
        if space.is_full:
            space.restart(turns(min(space.kept, space.size)))
    return None, 0


def _steps_needed(misses: list[tuple[int, float]]) -> float:
    """How many more steps it would take at the latest rate. Lanczos iteration only speeds up."""
    if len(misses) < 2:
        return inf
    (then, before), (now, miss) = misses[-2:]
    return log(miss) * (now - then) / log(before / miss) if miss < before < inf else inf
