"""A user's own function as a rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._data.reading import read_array
from .._noise.verdict import Verdict
from .._solvers.decomposition import Decomposition
from .._spectrum import Spectrum
from .base import Rule


@dataclass(frozen=True)
class Custom(Rule):
    """Wrap a function that takes a `Spectrum` and returns a count, or one for each problem.

    A count past the rank is lowered to it. A bare function is wrapped wherever a rule is wanted.

    Parameters
    ----------
    function : callable
        Its name becomes the rule's.

    Examples
    --------
    >>> over_one = pcr.rules.Custom(lambda s: (s.eigenvalues > 1).sum(axis=-1))
    >>> over_one(pcr.Spectrum.from_eigenvalues([4.0, 1.5, 0.5], n_samples=50)).n_components
    2
    """

    function: Callable[[Spectrum], Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__).strip("<>")

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, answer = eig.xp, self.function(Spectrum(eig))
        refusal = ValueError(
            f"The rule {self.name!r} returned {answer!r}, but a whole number of components is "
            "needed, not negative: one, or one for each stacked problem."
        )
        try:
            count = eig.backend.put(read_array(answer).data)
        except (TypeError, ValueError) as error:
            raise refusal from error
        whole = xp.all((count >= 0) & (count == xp.floor(count)))
        if not whole or tuple(count.shape) not in ((), tuple(eig.rank.shape)):
            raise refusal
        count = xp.minimum(count, xp.astype(eig.rank, xp.float64))
        return Verdict(
            count=xp.astype(count, eig.rank.dtype),
            observed=eig.values,
            threshold=None,
            reason="the answer of your own function",
        )
