"""The options of a regression, checked once."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ..selection import Choice, check_streamable, read_choice
from .curve import METHODS


@dataclass(frozen=True)
class Plan:
    """The checked options of a fit."""

    method: str | None  # one of METHODS, or None where `choice` decides
    choice: Choice
    scale: bool
    max_components: int | None
    seed: int

    @classmethod
    def read(cls, n_components: Any, scale: bool, max_components: Any, seed: Any) -> "Plan":
        if max_components is not None and (
            not isinstance(max_components, Integral) or int(max_components) < 1
        ):
            raise ValueError(
                f"max_components={max_components!r} must be None or a whole number from 1."
            )
        max_components = None if max_components is None else int(max_components)
        if not isinstance(seed, Integral) or int(seed) < 0:
            raise ValueError(f"random_state={seed!r} must be a whole number from 0.")
        if isinstance(n_components, str) and n_components in METHODS:
            return cls(n_components, None, scale, max_components, int(seed))
        try:
            choice = read_choice(n_components)
        except ValueError as error:
            raise ValueError(f"{error} PCR also takes {', '.join(METHODS)}.") from None
        if isinstance(choice, int) and max_components is not None and choice > max_components:
            raise ValueError(f"n_components={choice} is more than max_components={max_components}.")
        return cls(None, choice, scale, max_components, int(seed))

    def check_streamable(self, p: int) -> None:
        """Refuse at once what no stream of p features could give, however long it grew."""
        if self.method == "randomization":
            raise ValueError("'randomization' needs the rows. A stream takes min_cv or one_sigma.")
        check_streamable(self.choice, p)
