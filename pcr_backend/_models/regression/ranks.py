"""One regression from the shards of a `torch.distributed` group, taken in the order of rank."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import torch.distributed as dist

from pcr_kernels import Array

from ..._data.moments import Moments
from ..._solvers.stored import StoredBasis
from ..._sources.distributed import from_all, pool, together
from ..._sources.intake import EMPTY
from .blocks import Block, folds_of
from .fitting import fit_moments
from .fold_moments import FoldMoments
from .model import Regression
from .plan import Plan
from .stacks import arrays_of, totals


@dataclass(frozen=True)
class _Outline:
    """What the other ranks must know of a rank's tally before its moments can travel."""

    p: int
    y_is_1d: bool
    y_dtype: str
    y_names: tuple[str, ...] | None
    seen: int
    assigned: list[bool]  # for each fold, whether it was assigned any rows
    lengths: list[int]  # of the blocks


def fit_on_ranks(fold_moments: FoldMoments, plan: Plan, group: Any) -> Regression:
    """Return the first rank's fit of the `pooled` moments."""
    return _agreed(together(group, lambda: fit_moments(fold_moments, plan)), group)


def pooled(own: FoldMoments | None, group: Any) -> FoldMoments:
    outlines = from_all(own and _outline(own), group)
    present = [each for each in outlines if each and each.seen]
    if not present:
        raise ValueError(EMPTY)
    if len({(each.p, len(each.assigned)) for each in present}) > 1:
        raise ValueError("All ranks need the same number of features, and the same cv.")
    first, n_folds = present[0], len(present[0].assigned)
    lengths = [length for each in present for length in each.lengths]
    numbers = folds_of(lengths, n_folds)
    starts = list(accumulate((len(each.lengths) if each else 0 for each in outlines), initial=0))
    own_blocks = own.blocks if own and own.seen else ()
    own_assigned = own.check_extendable("PCR.fit") if own and own.seen else [None] * n_folds

    def merged(parts: Sequence[Moments | None]) -> Moments:
        local = None
        if own is not None and (held := [each for each in parts if each]):
            with own.backend.guard():
                local = totals([held])[0]
        moments = pool(local, group)
        return moments if own is None else own.placed(moments)

    assigned: list[Moments | None] = []
    blocks: list[Block] = []
    own_numbers = numbers[starts[dist.get_rank(group)] :]
    for fold in range(n_folds):
        filled = any(each.assigned[fold] for each in present)
        assigned.append(merged([own_assigned[fold]]) if filled else None)
        if length := sum(n for n, number in zip(lengths, numbers, strict=True) if number == fold):
            pairs = zip(own_blocks, own_numbers, strict=False)
            blocks.append(Block(length, merged([b.moments for b, at in pairs if at == fold])))
    place = own or next(each for each in [*assigned, *(block.moments for block in blocks)] if each)
    y_dtype, seen = max(each.y_dtype for each in present), sum(each.seen for each in present)
    return FoldMoments(
        place.backend,
        place.output,
        first.p,
        first.y_is_1d,
        y_dtype,
        seen,
        assigned,
        blocks,
        y_names=first.y_names,
    )


def _outline(fold_moments: FoldMoments) -> _Outline:
    assigned = [each is not None for each in fold_moments.check_extendable("PCR.fit")]
    lengths = [block.length for block in fold_moments.blocks]
    return _Outline(
        fold_moments.p,
        fold_moments.y_is_1d,
        fold_moments.y_dtype,
        fold_moments.y_names,
        fold_moments.seen,
        assigned,
        lengths,
    )


def _agreed(model: Regression, group: Any) -> Regression:
    """Return rank 0's solution: unlike machines round differently, even from the same moments."""
    backend, is_first = model.path.scaling.backend, dist.get_rank(group) == 0

    def first(value: Any) -> Any:
        box = [value if is_first else None]
        dist.broadcast_object_list(box, group=group, group_src=0)
        return box[0]

    def with_first_arrays(record: Any) -> Any:
        # They travel as objects, since the ranks may not even agree on the length of the path.
        own = {name: backend.to_numpy(x) for name, x in arrays_of(record).items() if is_first}
        arrays: dict[str, Array] = first(own)
        placed = {name: backend.put(x, x.dtype.name) for name, x in arrays.items()}
        return replace(record, **placed)

    path, selection = with_first_arrays(model.path), model.selection
    if selection is not None:
        basis = StoredBasis(path.vectors, path.scaling)
        decomposition = replace(with_first_arrays(selection.decomposition), basis=basis)
        selection = replace(with_first_arrays(selection), decomposition=decomposition)
    k, choices, candidates = first((model.k, model.curve and model.curve.choices, model.candidates))
    curve = model.curve and replace(with_first_arrays(model.curve), choices=choices)
    agreed = replace(model, path=path, selection=selection, curve=curve, candidates=candidates)
    return agreed.at(k, model.averaged)
