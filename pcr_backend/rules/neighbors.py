"""A rule for search: keep the components that preserve nearest neighbours."""

from copy import copy
from dataclasses import dataclass, field, fields, replace
from math import log2
from typing import Any, Literal

import numpy as np

from pcr_kernels import host

from .._data.reading import read_table
from .._data.rows import CentredRows
from .._data.sample import RowSample
from .._data.table import Table, check_names
from .._noise.verdict import NO_SAMPLE, NotApplicableError, Verdict, rows_of, scaling_of
from .._solvers.decomposition import Decomposition
from .._solvers.whitening import Whitening
from .base import Rule, check_one_of, check_share, check_whole
from .recall import Search, fewest_reaching

_METRICS = {"cosine": "cosine", "inner_product": "inner product", "euclidean": "Euclidean distance"}


@dataclass(frozen=True, eq=False)
class Neighbors(Rule):
    """Keep the fewest components that preserve a share of each query's nearest neighbours.

    The rule is this library's own. The true neighbours are those among the original vectors. They
    are looked for among the scores that the fit will give: centred, scaled and whitened as it is
    set to. If no count reaches the recall, the best one is kept, and a warning names the cause.

    The count is located by doubling and then bisection; ``observed`` is interpolated between the
    counts that were tried. A row that ties with the last neighbour is a neighbour, and a recall
    that ties with ``recall`` reaches it. The count is 0 only where nothing varies.

    Parameters
    ----------
    recall : float
        The mean share of the true neighbours to be recovered.
    n_neighbors : int
    n_queries : int
        The most queries that are looked up.
    max_rows : int
        How many rows are sampled to be searched. A stream keeps a copy of so many. Where there are
        more, the recall is extrapolated to them all.
    random_state : int, numpy.random.Generator or None
    metric : {None, "cosine", "inner_product", "euclidean"}
        None is Euclidean distance between the analysed rows, which ``scale=True`` standardises.
    queries : array of shape (q, p), optional
        Vectors like those that will be looked up. By default, a sample of the rows.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pcr.rules.Neighbors(recall=0.8)(load_wine().data, scale=True).n_components
    8
    """

    recall: float = 0.9
    n_neighbors: int = 10
    n_queries: int = 500
    max_rows: int = 20_000
    random_state: int | np.random.Generator | None = 0
    metric: Literal["cosine", "inner_product", "euclidean"] | None = None
    queries: Any = field(default=None, repr=False)
    name = "neighbors"
    needs_rows = True
    _whitening = Whitening()
    _names = None  # of the queries' columns

    def __post_init__(self) -> None:
        check_share("recall", self.recall)
        check_whole("n_neighbors", self.n_neighbors)
        check_whole("n_queries", self.n_queries)
        check_whole("max_rows", self.max_rows, self.n_neighbors + 2)
        check_one_of("metric", self.metric, None, *_METRICS)
        if self.queries is not None:
            object.__setattr__(self, "queries", self._sampled_queries())

    def _sampled_queries(self) -> np.ndarray:
        """A copy on the host of those that will be looked up."""
        table = read_table(self.queries)
        if len(table.shape) > 2 or not table.shape[0]:
            raise ValueError(f"queries has shape {table.shape}, but needs a row for each query.")
        object.__setattr__(self, "_names", table.output.names)
        with table.backend.guard():
            table.check_finite("queries")
            if table.shape[0] <= self.n_queries:
                return np.array(host.put(table.data, table.output.dtype))
            return replace(self.empty_sample(), size=self.n_queries).plus(table).rows

    def _key(self) -> tuple[Any, ...]:
        options = (getattr(self, each.name) for each in fields(self))
        return tuple(x.tobytes() if isinstance(x, np.ndarray) else x for x in options)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def empty_sample(self) -> RowSample:
        return RowSample(
            self.max_rows, int(np.random.default_rng(self.random_state).integers(2**63))
        )

    def through(self, whitening: Whitening, /) -> "Neighbors":
        rule = copy(self)
        object.__setattr__(rule, "_whitening", whitening)
        return rule

    def cost(self, eig: Decomposition, /) -> float:
        rows, m = min(float(eig.on_host.n.max()), self.max_rows), eig.values.shape[-1]
        if eig.table is None:
            self._rows(eig)  # a rule that does not apply is not called slow
        return rows * (min(rows, self.n_queries) * (m + 1000) * log2(2 * m) + eig.n_features * m)

    def decide(self, eig: Decomposition, /) -> Verdict:
        rows, rank = self._rows(eig), eig.on_host.rank
        if rows.shape[-2] < self.n_neighbors + 2:
            raise NotApplicableError(f"it needs at least {self.n_neighbors + 2} rows")
        search = self._search(eig, rows)
        level = self.recall * (1 - host.put(eig.on_host.tie))
        count, curve = fewest_reaching(search.recall, level, rank)
        best = np.take_along_axis(curve, np.maximum(count - 1, 0)[..., None], -1)
        short = (best < level) & (rank[..., None] > 0)
        goal = f"{100 * self.recall:g}% of each {'row' if self.queries is None else 'query'}'s "
        goal += f"{self.n_neighbors} neighbours" + (
            f" by {_METRICS[self.metric]}" if self.metric else ""
        )
        return Verdict(
            count=count,
            observed=curve,
            threshold=np.full(1, self.recall),
            measure="recall",
            reason=f"the nearest to {goal}, which none keeps"
            if short.any()
            else f"the fewest that keep {goal}",
            warnings=(self._shortfall(eig, goal, best[short].min()),) if short.any() else (),
        )

    def _rows(self, eig: Decomposition) -> np.ndarray:
        """The rows to be searched, in random order."""
        if eig.table is not None:
            return self.empty_sample().plus(rows_of(eig)[0]).rows
        sample = None if eig.scaling is None else eig.scaling.moments.sample
        if sample is None:
            raise NotApplicableError(NO_SAMPLE)
        return sample.rows[..., : self.max_rows, :]

    def _search(self, eig: Decomposition, rows: np.ndarray) -> Search:
        backend, scaling, n = eig.backend, scaling_of(eig), rows.shape[-2]
        if self.queries is not None:
            if self.queries.shape[-1] != eig.n_features:
                raise ValueError(
                    f"queries has {self.queries.shape[-1]} features, but X has {eig.n_features}."
                )
            check_names(eig.output, replace(eig.output, names=self._names))
            queries = np.broadcast_to(self.queries, (*rows.shape[:-2], *self.queries.shape))
            rows = np.concat([rows, queries], axis=-2)
        table, size = Table(rows, backend, eig.output, 0.0), max(int(eig.on_host.rank.max()), 1)
        scores = backend.put(CentredRows(table, scaling, wide=False).across(eig.vectors(size)))
        scores = eig.xp.where(eig.within_rank[..., :size, None], scores, 0.0)
        original = scores
        if self.metric is not None:
            original = backend.put(
                rows - rows[..., :1, :] if self.metric == "euclidean" else rows
            ).mT
        if self._whitening.kind:
            scores = scores * self._whitening.factors(eig, eig.values[..., :size])[..., None]
        asked = (
            slice(0, min(n, self.n_queries)) if self.queries is None else slice(n, rows.shape[-2])
        )
        metric, population = self.metric or "euclidean", int(eig.on_host.n.max())
        mix = np.random.default_rng(0).uniform(1, 2, eig.n_features) / scaling.on_host.deviation
        labels = backend.put(np.einsum("...ij,...j->...i", rows, mix))
        return Search(eig, metric, self.n_neighbors, n, population, asked, labels, original, scores)

    def _shortfall(self, eig: Decomposition, goal: str, best: float) -> str:
        changes = {
            "centring (use center=False)": eig.is_centred
            and self.metric in ("cosine", "inner_product"),
            "scaling (use scale=False)": scaling_of(eig).scale and self.metric,
            "whitening (use whiten=False)": self._whitening.kind,
        }
        cause = " and ".join(name for name, made in changes.items() if made) or "rounding"
        return (
            f"No number of components keeps {goal}. The best found, which is kept, reaches "
            f"{best:.0%}. The neighbours are changed by {cause}."
        )
