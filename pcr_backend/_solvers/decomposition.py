"""What a solver finds, and what a rule reads."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

from pcr_kernels import Array, Backend, host

from .._data.moments import degrees_of_freedom
from .._data.output import OutputSpec
from .._data.scaling import Scaling
from .._data.table import Table

_ARRAYS = dict.fromkeys(["values", "total", "n", "p"], "float64")
_ARRAYS |= dict.fromkeys(["rank", "resolved"], "int64")


@dataclass(frozen=True, kw_only=True, eq=False)
class Decomposition:
    """The eigenvalues of one analysed matrix, or of a stack of them, in float64 on ``backend``.

    A fast route may leave the small eigenvalues unresolved. Those are right to within rounding
    of the largest, but may have no correct digit of their own. Until the decomposition is
    `complete`, ``rank`` is only an upper bound.
    """

    backend: Backend
    output: OutputSpec
    values: Array  # (..., m), m = min(n, p): largest first, and 0 past the rank
    total: Array  # (...), the trace
    n: Array  # (...), float: the rows, or the sum of their weights
    p: Array  # (...), float: the columns that vary
    rank: Array  # (...), integer
    resolved: Array  # (...), integer: how many leading values have digits of their own
    complete: bool  # whether all are resolved, up to the rank
    n_features: int
    matrix: str  # see `Spectrum.matrix`
    solver: str
    basis: Callable[[int], Array] | None = None  # k -> a new (..., k, p) array, of any signs
    scaling: Scaling | None = None  # None for bare eigenvalues
    table: Table | None = None  # the rows, while the caller still holds them
    reread: bool = False  # whether the vectors took a second look at the rows, beyond the moments
    notes: tuple[str, ...] = ()  # what the user should be told about this decomposition

    @property
    def xp(self) -> Array:
        return self.backend.xp

    @property
    def on_host(self) -> "Decomposition":
        """The eigenvalues as NumPy arrays, for decisions. It may lack the vectors and the rows."""
        return self if self.backend.is_host else self._fetched

    @cached_property
    def _fetched(self) -> "Decomposition":
        fetched = self.backend.fetch(*(self.backend.put(getattr(self, name)) for name in _ARRAYS))
        arrays = {name: x.astype(_ARRAYS[name]) for name, x in zip(_ARRAYS, fetched, strict=True)}
        scaling = self.scaling and self.scaling.on_host
        return replace(self, backend=host, basis=None, table=None, scaling=scaling, **arrays)  # type: ignore[arg-type]

    def uploaded(self, scaling: Scaling) -> "Decomposition":
        """Return this decomposition, whose eigenvalues are on the host, on the columns' device."""
        backend = scaling.backend
        arrays = {name: backend.put(getattr(self, name), dtype) for name, dtype in _ARRAYS.items()}
        moved = replace(self, backend=backend, scaling=scaling, **arrays)
        vars(moved)["_fetched"] = replace(self, basis=None, table=None)
        return moved

    @cached_property
    def dof(self) -> Array:
        """The degrees of freedom of the analysed matrix: shape (...)."""
        return degrees_of_freedom(self.n, self.is_centred)

    @property
    def is_centred(self) -> bool:
        return self.scaling is None or self.scaling.moments.is_centred

    @property
    def unit(self) -> Array | None:
        """If set, the true eigenvalues are ``values * unit ** 2``. See `Scaling`."""
        return None if self.scaling is None else self.scaling.unit

    def in_input_units(self, values: Array) -> Array:
        """Convert (..., k) quantities from the scale of ``values`` to the user's."""
        if self.unit is None:
            return values
        return values * self.unit[..., None] * self.unit[..., None]

    def shares(self, values: Array) -> Array:
        """Return (..., k) variances as shares of the total, or 0 where nothing varies."""
        return values / self.xp.where(self.total > 0, self.total, 1.0)[..., None]

    def singular(self, values: Array) -> Array:
        """Return the singular values, in the user's units, that go with these eigenvalues."""
        roots = self.xp.sqrt(values * self.dof[..., None])
        return roots if self.unit is None else roots * self.unit[..., None]

    @cached_property
    def positions(self) -> Array:
        """The numbers 1 to m, as floats."""
        return self.backend.arange(1, self.values.shape[-1] + 1)

    @cached_property
    def within_rank(self) -> Array:
        return self.positions <= self.xp.astype(self.rank, self.xp.float64)[..., None]

    @cached_property
    def remaining(self) -> Array:
        """The variance left after k components, for k = 0 to m: shape (..., m + 1)."""
        xp = self.xp
        if self.solver == "iterative":  # only the leading values are listed
            kept = xp.cumulative_sum(self.values, axis=-1, include_initial=True)
            return self.total[..., None] - kept
        tails = xp.cumulative_sum(xp.flip(self.values, axis=-1), axis=-1, include_initial=True)
        return xp.flip(tails, axis=-1)

    @cached_property
    def tie(self) -> Array:
        """The relative difference that rounding could explain: shape (..., 1), or a float."""
        least = 1e-5 if self.output.dtype == "float32" else 1e-10
        if self.scaling is None:
            return least
        xp = self.xp
        share = xp.max(self.scaling.rounding, axis=-1)
        spread = 4 * (share / self.scaling.moments.rows) ** 0.5
        return xp.clip(spread, min=least, max=0.01)[..., None]

    def exceeds(self, a: Array, b: Array) -> Array:
        """The comparison that all rules share: ``a > b`` by more than rounding.

        Both have shape (..., k). Its negation, with the arguments swapped, is "at or above".
        """
        return a > b + self.tie * self.xp.abs(b)

    def check_count(self, k: int, least: int = 1) -> None:
        if not isinstance(k, Integral) or k < least:
            raise ValueError(f"{k!r} components cannot be kept: give a whole number from {least}.")
        if k > (limit := self.values.shape[-1]):
            raise too_many(k, limit, int(self.on_host.n.max()), self.n_features, self.is_centred)

    def supports(self, count: Array) -> bool:
        """Whether the first ``count`` eigenvalues, and the variance after them, are resolved."""
        if self.complete:
            return True
        resolved = self.on_host.resolved + int(self.solver == "iterative")
        return bool(((count if isinstance(count, int) else host.put(count)) < resolved).all())

    def without_rows(self, basis: Callable[[int], Array]) -> "Decomposition":
        kept = object.__new__(Decomposition)  # `replace` would take a twentieth of a small fit
        vars(kept).update(vars(self), table=None, basis=basis)
        return kept

    def vectors(self, k: int) -> Array:
        """Return the leading eigenvectors as a new array of shape (..., k, p).

        It is float64, except that wide float32 rows give float32. The largest entry of each is
        positive, and among near-ties the first.
        """
        if self.basis is None:
            raise ValueError("A spectrum made from eigenvalues alone has no components.")
        xp, vectors = self.xp, self.basis(k)
        if self.scaling is not None and not self.scaling.all_vary:
            kept = self.scaling.varies[..., None, :] | ~self.within_rank[..., :k, None]
            vectors *= self.backend.put(kept, self.backend.dtype_name(vectors))
        near = 1 - (1e-5 if self.output.dtype == "float32" else 1e-9)
        if self.backend.is_host:  # which saves two passes over them, where no sign is in doubt
            high, low = vectors.max(axis=-1), -vectors.min(axis=-1)
            if not (xp.minimum(high, low) >= near * xp.maximum(high, low)).any():
                vectors *= xp.sign(high - low)[..., None]
                return vectors
        sizes = xp.abs(vectors)
        largest = sizes >= near * xp.max(sizes, axis=-1, keepdims=True)
        first = xp.argmax(xp.astype(largest, xp.int8), axis=-1, keepdims=True)
        vectors *= xp.sign(xp.take_along_axis(vectors, first, axis=-1))
        return vectors


def too_many(k: int, limit: int, n: int, p: int, is_centred: bool = True) -> ValueError:
    lost = f" (centring leaves variance in only {degrees_of_freedom(n)})"
    return ValueError(
        f"n_components={k} is too many: {n} samples of {p} features have at most {limit} "
        f"components{lost if n <= p and is_centred else ''}. Ask for {limit} or fewer, or let a "
        "rule choose."
    )
