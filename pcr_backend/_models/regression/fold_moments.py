"""What a regression keeps of its rows, so that more can be added: joint moments by fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from pcr_kernels import Backend

from ..._data.moments import Moments
from ..._data.output import OutputSpec
from ..._data.sample import RowSample, joined
from ..._data.table import check_names
from .blocks import Block, coarsened, folds_of, most_blocks
from .stacks import merge


@dataclass(frozen=True, eq=False)
class FoldMoments:
    """Rows whose fold was given, and rows whose fold follows from their place in the stream."""

    backend: Backend
    output: OutputSpec
    p: int
    y_is_1d: bool  # whether y had only one axis
    y_dtype: str  # the floating dtype that holds y as it was given
    seen: int  # rows, with or without weight
    #: For each fold, the rows that were assigned to it. None for a fit that cannot be added to.
    assigned: Sequence[Moments | None] | None
    blocks: Sequence[Block] = ()  # all the other rows, in order
    reference: RowSample | None = None  # some rows and their targets, which calibrate the limits
    y_names: tuple[str, ...] | None = None

    def check_extendable(self, caller: str) -> Sequence[Moments | None]:
        if self.assigned is None:
            raise ValueError(
                f"{caller}() cannot add to a compact model, a fit of wide data or imputed values, "
                "or one whose folds were very many, overlapped or left rows out. Start with "
                "partial_fit."
            )
        return self.assigned

    def check_targets(self, names: tuple[str, ...] | None) -> None:
        """Refuse several named targets that are not the fitted ones, in their order."""
        if names and self.y_names and names[1:] and tuple(map(str, names)) != self.y_names:
            raise ValueError(f"y has the columns {names}, but the fit had {self.y_names}.")

    @property
    def parts(self) -> list[Moments]:
        """All the moments that are kept."""
        assigned = [each for each in self.assigned or () if each is not None]
        return assigned + [block.moments for block in self.blocks]

    def by_fold(self) -> list[list[Moments]]:
        """Return the parts that each fold holds out."""
        folds = [[] if each is None else [each] for each in self.check_extendable("PCR.fit")]
        numbers = folds_of([block.length for block in self.blocks], len(folds))
        for number, block in zip(numbers, self.blocks, strict=True):
            folds[number].append(block.moments)
        return folds

    def in_order(self, lengths: Sequence[int]) -> "FoldMoments":
        """Declare the assigned folds consecutive and this long, so that they move as rows come."""
        assigned = self.check_extendable("PCR.fit")
        blocks = [Block(n, each) for n, each in zip(lengths, assigned, strict=False) if each]
        return replace(self, assigned=[None] * len(assigned), blocks=blocks)

    def join(self, other: "FoldMoments", caller: str) -> "FoldMoments":
        """Return the tally of these rows followed by the other's. Neither is changed."""
        ours, theirs = self.check_extendable(caller), other.check_extendable(caller)
        check_names(self.output, other.output)
        self.check_targets(other.y_names)
        # A table with fewer rows than folds has only as many folds as rows.
        if self.p != other.p or (len(ours) != len(theirs) and self.seen > len(ours)):
            raise ValueError(
                f"{caller}() needs the same features and folds on both sides, but there are "
                f"{self.p} and {other.p} features, and {len(ours)} and {len(theirs)} folds."
            )
        known = {each.origin.shape[0] - self.p for each in self.parts[:1] + other.parts[:1]}
        if len(known) > 1:
            raise ValueError(f"{caller}() got {min(known)} and {max(known)} targets in one stream.")
        with self.backend.guard():
            pairs = zip_longest(ours, (each and self.placed(each) for each in theirs))
            assigned = [merge(*pair) for pair in pairs]
            later = [Block(block.length, self.placed(block.moments)) for block in other.blocks]
            most = most_blocks(len(assigned), self.p + max(known, default=0))
            blocks = coarsened([*self.blocks, *later], most)
        y_dtype, seen = max(self.y_dtype, other.y_dtype), self.seen + other.seen
        output = self.output.joined(other.output)
        reference = joined(self.reference, other.reference)
        tallies = {"assigned": assigned, "blocks": blocks, "reference": reference}
        return replace(self, output=output, y_dtype=y_dtype, seen=seen, **tallies)  # type: ignore[arg-type]

    def placed(self, moments: Moments) -> Moments:
        """Return another source's moments where this tally's are."""
        return moments.on(self.backend, replace(self.output, dtype=moments.output.dtype))
