"""The default rule: a fitted scorer gives the chance of each count."""

from dataclasses import dataclass

from .._noise.shared import shared_directions
from .._noise.verdict import Verdict
from .._solvers.decomposition import Decomposition
from .base import Rule


@dataclass(frozen=True)
class Auto(Rule):
    """Count the directions that the columns share, whatever their units and their own noise.

    The rule is this library's own. It reads the eigenvalues of the correlation matrix, and those
    left when each column is divided by the root of its uniqueness (Harris, 1962). A small network,
    fitted to simulated tables alone, turns them into a chance for every count: see ``confidence``
    and ``probabilities`` in `Retention`. The likeliest wins, and of equals the least.

    Independent columns give 0, and data with no noise their rank. Where the eigenvalues decline
    smoothly to no floor, as with neural embeddings, 95% of the variance is kept.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pcr.rules.Auto()(load_wine().data, scale=True).n_components
    3
    """

    name = "auto"
    reads_all = False  # it decomposes the correlations itself

    def decide(self, eig: Decomposition, /) -> Verdict:
        return shared_directions(eig)
