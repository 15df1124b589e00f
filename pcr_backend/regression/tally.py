"""What a regression keeps of a stream: the joint moments of each fold."""

from dataclasses import dataclass, replace
from itertools import zip_longest

from pcr_kernels import Backend

from ..home import Home
from ..moments import Moments
from ..streams import join


@dataclass(frozen=True, eq=False)
class Tally:
    backend: Backend
    home: Home
    p: int
    flat: bool  # whether y had only one axis
    seen: int  # rows, with or without weight
    held: list[Moments | None] | None  # None where a fit of a whole table kept no such moments

    def check_extendable(self, caller: str) -> list[Moments | None]:
        if self.held is None:
            raise ValueError(
                f"{caller}() cannot add to a fit of wide data, or one whose folds were very many "
                "or overlapped. Start with partial_fit."
            )
        return self.held

    def join(self, other: "Tally", caller: str) -> "Tally":
        ours, theirs = self.check_extendable(caller), other.check_extendable(caller)
        # A table with fewer rows than folds has only as many folds as rows.
        if self.p != other.p or (len(ours) != len(theirs) and self.seen > len(ours)):
            raise ValueError(
                f"{caller}() needs the same features and folds on both sides, but there are "
                f"{self.p} and {other.p} features, and {len(ours)} and {len(theirs)} folds."
            )
        known = {each.origin.shape[0] - self.p for each in (*ours, *theirs) if each is not None}
        if len(known) > 1:
            raise ValueError(f"{caller}() got {min(known)} and {max(known)} targets in one stream.")
        held = [join(a, b, caller) if a and b else a or b for a, b in zip_longest(ours, theirs)]
        placed = [
            each and each.on(self.backend, replace(self.home, dtype=each.home.dtype))
            for each in held
        ]
        return replace(self, seen=self.seen + other.seen, held=placed)
