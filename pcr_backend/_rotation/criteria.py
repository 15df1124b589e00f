"""What varimax and oblimin minimise, for a stack of candidate rotations at once.

A candidate is a k x k ``matrix``, whose loadings are ``unrotated @ matrix``. A step ``e`` moves it
to about ``matrix @ (I + e)``: entry (i, j) adds that much of component i's loadings to j's.
"""

from typing import NamedTuple, Protocol

from pcr_kernels import Array, host

xp = host.xp


class Slope(NamedTuple):
    """A criterion at s candidates, and its derivatives in each entry of a step."""

    value: Array  # (s,)
    gradient: Array  # (s, k, k)
    curvature: Array  # (s, k, k): a stand-in for the second derivatives that is never negative


class Criterion(Protocol):
    def slope(self, unrotated: Array, matrix: Array) -> Slope: ...

    def moved(self, matrix: Array, step: Array) -> Array: ...


class Varimax:
    """Minus the variance of each component's squared loadings (Kaiser, 1958). Orthogonal."""

    def slope(self, unrotated: Array, matrix: Array) -> Slope:
        loadings = unrotated @ matrix
        spread = loadings * loadings
        spread -= xp.mean(spread, axis=-2, keepdims=True)
        covariance = spread.mT @ spread
        own = xp.linalg.diagonal(covariance)
        pull = loadings.mT @ (loadings * spread)
        gradient = pull.mT - pull
        # In the plane of two components the criterion is a sinusoid in four times the angle. Its
        # amplitude gives the curvature at the minimum, even from a maximum.
        p, products = unrotated.shape[0], loadings.mT @ loadings
        sums = xp.linalg.diagonal(products)
        cross = covariance + (sums[:, :, None] * sums[:, None, :] - products * products) / p
        second = own[:, :, None] + own[:, None, :] - 2 * covariance - 4 * cross
        second = (second + second.mT) / 2  # to the last bit, or steps would not stay antisymmetric
        return Slope(-xp.sum(own, axis=-1) / 4, gradient, xp.hypot(second, 4 * gradient))

    def moved(self, matrix: Array, step: Array) -> Array:
        # The Cayley transform of an antisymmetric step is exactly orthogonal.
        identity = xp.eye(matrix.shape[-1])
        return matrix @ xp.linalg.solve(identity - step / 2, identity + step / 2)


class Quartimin:
    """The products of each column's squared loadings on different components. Oblique.

    This is direct oblimin with its parameter at 0 (Jennrich and Sampson, 1966).
    """

    def slope(self, unrotated: Array, matrix: Array) -> Slope:
        loadings, inverse = unrotated @ matrix, xp.linalg.inv(matrix)
        squares = loadings * loadings
        others = xp.sum(squares, axis=-1, keepdims=True) - squares
        pull, overlap = loadings.mT @ (loadings * others), squares.mT @ others
        own = xp.linalg.diagonal(overlap)[:, :, None]
        # The second term is the price of keeping each component's variance at 1.
        gradient = (pull - own * (inverse @ inverse.mT)) * (1 - xp.eye(matrix.shape[-1]))
        return Slope(xp.sum(own, axis=(-2, -1)) / 4, gradient, overlap + own)

    def moved(self, matrix: Array, step: Array) -> Array:
        return with_unit_variances(matrix + matrix @ step)


def with_unit_variances(matrix: Array) -> Array:
    """Rescale the columns of an oblique rotation so that each component has variance 1."""
    return matrix * xp.linalg.vector_norm(xp.linalg.inv(matrix), axis=-1)[..., None, :]
