"""A user's own function as a rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..decomposition import Decomposition
from ..table import read_array
from .base import Rule, Verdict


@dataclass(frozen=True)
class Custom(Rule):
    """Wrap a function that takes a `Spectrum` and returns a count, or one for each problem.

    A count past the rank is lowered to it. A bare function is wrapped wherever a rule is wanted.
    """

    function: Callable[[Any], Any]

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__).strip("<>")

    def decide(self, found: Decomposition, /) -> Verdict:
        from ..spectra import Spectrum

        xp, answer = found.xp, self.function(Spectrum(found))
        refusal = ValueError(
            f"The rule {self.name!r} returned {answer!r}, but a whole number of components is "
            "needed, not negative: one, or one for each stacked problem."
        )
        try:
            count = found.backend.put(read_array(answer).data)
        except (TypeError, ValueError) as error:
            raise refusal from error
        whole = xp.all((count >= 0) & (count == xp.floor(count)))
        if not whole or tuple(count.shape) not in ((), tuple(found.rank.shape)):
            raise refusal
        count = xp.minimum(count, xp.astype(found.rank, xp.float64))
        return Verdict(
            count=xp.astype(count, found.rank.dtype),
            observed=found.values,
            threshold=None,
            reason="the answer of your own function",
        )
