"""The search for a criterion's best rotation: L-BFGS, from many starts at once."""

import numpy as np

from pcr_kernels import Array

from .criteria import Criterion, Slope, xp

MOST_STEPS = 3000
_TOLERANCE = 1e-10  # of the step that is left, about an angle in radians
_ROUNDING = 1e-14  # of a criterion or its gradient, where the rows' fourth powers sum to 1
_MEMORY = 8  # past steps that shape the next
_LONGEST = 0.5  # the norm of a step. Under 1, it cannot make a rotation singular.
_MOST_STARTS, _FEWEST_STARTS = 64, 6
_WORK = 1 << 22  # starts x p x k x k, past which there are fewer starts


def minimise(criterion: Criterion, unrotated: Array) -> tuple[Array, bool]:
    """Return the best k x k rotation found for (p, k) loadings, and whether it converged."""
    unrotated = unrotated / xp.sum(xp.sum(unrotated**2, axis=-1) ** 2) ** 0.25
    matrices, values, converged = _descend(criterion, unrotated, _starts(*unrotated.shape))
    # Among equals take the first that converged, so that rounding does not choose.
    best = values <= xp.min(values) + 100 * _ROUNDING
    first = int(xp.argmax(xp.astype(best, xp.int8) + xp.astype(best & converged, xp.int8)))
    return matrices[first, ...], bool(converged[first])


def _starts(p: int, k: int) -> Array:
    """No rotation, which may be a saddle or near a poor minimum, and then seeded random ones."""
    count = min(max(_WORK // (p * k * k), _FEWEST_STARTS), _MOST_STARTS)
    draws = np.random.default_rng(0).standard_normal((count - 1, k, k))
    return xp.concat([xp.eye(k)[None, ...], xp.linalg.qr(draws)[0]])


def _descend(criterion: Criterion, unrotated: Array, matrix: Array) -> tuple[Array, Array, Array]:
    """Return where each start ends, the criterion there, and whether that is a stationary point."""
    slope = criterion.slope(unrotated, matrix)
    ends, values = xp.empty_like(matrix), xp.empty_like(slope.value)
    running = xp.ones(values.shape, dtype=xp.bool)
    reach = xp.ones_like(matrix[:, :1, :1])  # the share of its step that each start dares
    history: list[tuple[Array, Array, Array]] = []
    for _ in range(MOST_STEPS):
        ends[running], values[running] = matrix, slope.value
        steep = xp.abs(slope.gradient) > _TOLERANCE * slope.curvature + _ROUNDING
        going = xp.any(steep, axis=(-2, -1))
        if not xp.all(going):
            running[xp.asarray(running, copy=True)] = going
            if not xp.any(going):
                break
            matrix, reach, slope = matrix[going], reach[going], Slope(*(x[going] for x in slope))
            history = [(a[going], b[going], c[going]) for a, b, c in history]
        step = _newton_step(slope, history)
        step *= reach * _LONGEST / xp.clip(xp.sqrt(_dot(step, step)), min=_LONGEST)
        moved = criterion.moved(matrix, step)
        there = criterion.slope(unrotated, moved)
        better = (there.value <= slope.value + _ROUNDING)[:, None, None]
        change = there.gradient - slope.gradient
        bend = _dot(step, change)
        # Only steps along which the criterion curves upwards keep the next step going downhill.
        weight = 1 / xp.where(better & (bend > 0), bend, xp.inf)
        history = [*history[1 - _MEMORY :], (step, change, weight)]
        matrix, reach = xp.where(better, moved, matrix), xp.where(better, 1.0, reach / 4)
        slope = Slope(
            xp.where(better[:, 0, 0], there.value, slope.value),
            xp.where(better, there.gradient, slope.gradient),
            xp.where(better, there.curvature, slope.curvature),
        )
    return ends, values, ~running


def _newton_step(slope: Slope, history: list[tuple[Array, Array, Array]]) -> Array:
    """L-BFGS's two loops (Nocedal, 1980), around a division by the curvature.

    That division lets weak components converge as quickly as strong ones.
    """
    step, amounts = -slope.gradient, []
    for past, change, weight in reversed(history):
        amounts.append(weight * _dot(past, step))
        step -= amounts[-1] * change
    step /= slope.curvature + _ROUNDING
    for past, change, weight in history:
        step += (amounts.pop() - weight * _dot(change, step)) * past
    return step


def _dot(a: Array, b: Array) -> Array:
    return xp.sum(a * b, axis=(-2, -1), keepdims=True)
