"""The options of a regression, checked once."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ..selection import Choice, check_streamable, read_choice
from .curve import METHODS
from .folds import scheme_of


@dataclass(frozen=True)
class Plan:
    """The checked options of a fit."""

    method: str | None  # one of METHODS, or None where `choice` decides
    choice: Choice
    scale: bool
    max_components: int | None
    seed: int
    scheme: str | None = None  # one of SCHEMES, if the folds are
    is_pls: bool = False

    @property
    def name(self) -> str:
        return "PLS" if self.is_pls else "PCR"

    @property
    def validates(self) -> bool:
        """PLS always does: it fits y so closely that only folds can tell its error."""
        return self.is_pls or self.method is not None

    @classmethod
    def read(
        cls, n_components: Any, scale: bool, max_components: Any, seed: Any, cv: Any, is_pls: bool
    ) -> "Plan":
        if max_components is not None and (
            not isinstance(max_components, Integral) or int(max_components) < 1
        ):
            raise ValueError(
                f"max_components={max_components!r} must be None or a whole number from 1."
            )
        max_components = None if max_components is None else int(max_components)
        if not isinstance(seed, Integral) or int(seed) < 0:
            raise ValueError(f"random_state={seed!r} must be a whole number from 0.")
        options = scale, max_components, int(seed), scheme_of(cv), is_pls
        if isinstance(n_components, str) and n_components in METHODS:
            return cls(n_components, None, *options)
        if is_pls and not (n_components is None or isinstance(n_components, Integral)):
            raise ValueError(
                f"PLS takes a count, None or one of {', '.join(METHODS)}, but not "
                f"n_components={n_components!r}: retention rules count principal components."
            )
        try:
            choice = read_choice(n_components)
        except ValueError as error:
            raise ValueError(f"{error} A regressor also takes {', '.join(METHODS)}.") from None
        if isinstance(choice, int) and max_components is not None and choice > max_components:
            raise ValueError(f"n_components={choice} is more than max_components={max_components}.")
        return cls(None, choice, *options)

    def check_streamable(self, p: int) -> None:
        """Refuse at once what no stream of p features could give, however long it grew."""
        if self.method == "randomization":
            raise ValueError(
                "'randomization' needs the rows. A stream takes min_cv, one_sigma or average."
            )
        check_streamable(self.choice, p)
