"""How scores are rescaled, which both a fit's maps and the rule for search must know."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypeAlias

from pcr_kernels import Array

from .._data.flags import is_flag
from .decomposition import Decomposition

Whiten: TypeAlias = bool | Literal["zca"]


@dataclass(frozen=True)
class Whitening:
    kind: Whiten = False
    eps: float = 0.0  # added to each eigenvalue, as a share of their mean

    @classmethod
    def read(cls, whiten: Any, eps: Any) -> "Whitening":
        if not (is_flag(whiten) or (isinstance(whiten, str) and whiten == "zca")):
            raise ValueError(f"whiten={whiten!r} is unknown. Use True or False, or 'zca'.")
        if not isinstance(eps, float | Real) or not 0 <= float(eps) < float("inf"):
            raise ValueError(f"whiten_eps={eps!r} must be a finite number of at least 0.")
        return cls("zca" if whiten == "zca" else bool(whiten), float(eps))

    def lengths(self, eig: Decomposition, values: Array) -> Array:
        """What each score is divided by, in the input's units: 0 where its eigenvalue is 0."""
        xp = eig.xp
        if self.eps:
            ridge = self.eps * (eig.total / xp.clip(eig.p, min=1.0))[..., None]
            values = xp.where(values > 0, values + ridge, 0.0)
        return xp.sqrt(values) if eig.unit is None else xp.sqrt(values) * eig.unit[..., None]

    def factors(self, eig: Decomposition, values: Array) -> Array:
        """What each score is multiplied by."""
        lengths = self.lengths(eig, values)
        return eig.xp.where(lengths > 0, 1 / lengths, 0.0)
