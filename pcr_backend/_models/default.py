"""The default rule on a large table: count first, and then find only the components to keep."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from .._data.scaling import Scaling
from .._data.table import Table
from .._noise.shared import LARGEST_EVENED, Preview, estimated, previewed, shared_directions
from .._solvers import density, strategy
from .._solvers.decomposition import Decomposition
from ..rules import Auto, Verdict
from .selection import Selection, choose


@dataclass(frozen=True)
class _Previewed(Auto):
    preview: Preview

    def decide(self, eig: Decomposition, /) -> Verdict:
        return shared_directions(eig, self.preview)


def choose_count_first(source: strategy.Source, scale: bool) -> Selection | None:
    """Apply the default rule with one eigensolve at most. None where that would save nothing."""
    is_tall = len(source.shape) == 2 and source.shape[0] >= source.shape[1]
    table = source if isinstance(source, Table) else None
    routes: Callable[[int | None], Iterator[Decomposition]]
    if table is not None and density.is_worthwhile(table):
        if (preview := estimated(table)) is None:
            return None
        routes = partial(strategy.routes, table, scale, "auto")
    elif is_tall and source.shape[1] > LARGEST_EVENED and not scale:
        moments = strategy.measured(source)
        routes = partial(strategy.routes_for, Scaling(moments, scale), table)
        if (preview := previewed(moments, table)) is None:
            return choose(routes(None), Auto())
    else:
        return None
    growing = _growing(routes, preview.count, min(source.shape))
    return replace(choose(growing, _Previewed(preview), leading_will_do=True), rule=Auto())


def _growing(
    routes: Callable[[int | None], Iterator[Decomposition]], k: int, most: int
) -> Iterator[Decomposition]:
    """Yield ever more leading components while iteration finds them, and then the exact routes."""
    for eig in routes(k if 0 < k < most else None):
        yield eig
        if eig.solver == "iterative":  # and loud columns took some of the places
            yield from _growing(routes, 2 * k + 8, most)
