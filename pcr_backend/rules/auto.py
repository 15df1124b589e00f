"""The default rule: even out the columns' own noise, then count what stands above it."""

from dataclasses import dataclass

from .._noise.shared import shared_directions
from .._noise.verdict import Verdict
from .._solvers.decomposition import Decomposition
from .base import Rule


@dataclass(frozen=True)
class Auto(Rule):
    """Count the directions that the columns share, whatever their units and their own noise.

    The rule is this library's own heuristic, built from published parts. Each column is divided
    by the root of its uniqueness, the variance that the others cannot predict (Harris scaling:
    Guttman, 1953; Harris, 1962), which makes the noise white. An eigenvalue of the result is kept
    while it passes the Tracy-Widom test at the 0.1% level and is twice the noise level. Ties are
    dropped, and independent columns give 0.

    Data with no noise keep their whole rank. Where the spectrum declines smoothly and never
    reaches a floor, as with neural embeddings, 95% of the variance is kept.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pcr.rules.Auto()(load_wine().data, scale=True).n_components
    4
    """

    name = "auto"
    reads_all = False  # it decomposes the Harris-scaled matrix itself

    def decide(self, eig: Decomposition, /) -> Verdict:
        return shared_directions(eig)
