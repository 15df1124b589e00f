"""Rules that judge what is left of the table once k components are removed."""

from dataclasses import dataclass
from math import prod

from pcr_kernels import Array, spans

from .._noise.counting import first_peak, following, leading_run, searched
from .._noise.laws import sides
from .._noise.verdict import Verdict, scaling_of, unless_noiseless
from .._solvers.decomposition import Decomposition
from .base import Bounded, check_one_of
from .derived_columns import NoiseRule


@dataclass(frozen=True)
class Map(Bounded):
    """Minimise the average partial correlation left among the columns (Velicer, 1976).

    Ties go to the fewest, and the count may be 0. The rule is meant for ``scale=True``; otherwise
    it removes the components of the covariance matrix. Data with no noise keep their whole rank.

    Parameters
    ----------
    power : {2, 4}
        The power of the matrix of partial correlations whose trace is taken. 4 is the revision
        of Velicer, Eaton and Fava (2000).
    max_components : int, optional
        By default the rank less 1.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> pcr.rules.Map()(load_wine().data, scale=True).n_components
    3
    """

    power: int = 2
    name = "map"
    needs_centring = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_one_of("power", self.power, 2, 4)

    def cost(self, eig: Decomposition, /) -> float:
        m = eig.values.shape[-1]
        return eig.n_features * m * m * (m / 3 + 50)

    def decide(self, eig: Decomposition, /) -> Verdict:
        variances = scaling_of(eig).variances
        xp, p, local = eig.xp, eig.p[..., None], eig.on_host
        rank = sides(local)[0]
        most, size = self.bound(local, rank, rank - 1), max(int(rank.max()), 1)
        roots = xp.sqrt(eig.values[..., :size, None]) * eig.backend.put(eig.vectors(size))
        together = eig.backend.block_rows(4 * prod(roots.shape), "float64")
        traces = [
            self._traces(eig, roots[..., cut.start :, :], cut.stop - cut.start, variances)
            for cut in spans(int(most.max()) + 1, together)
        ]
        average = xp.clip(xp.concat(traces, axis=-1) - p, min=0.0) / (p * (p - 1))
        curve, valid = searched(eig, average, most)
        # Adding 1 / p, the share of the diagonal, keeps a curve of rounding alone from choosing.
        verdict = Verdict(
            count=first_peak(eig, xp.where(valid, 1 / (curve + 1 / p), 0.0)),
            observed=curve,
            threshold=None,
            measure="average partial correlation",
            start=0,
            reason="the least average partial correlation among the columns",
        )
        return unless_noiseless(eig, verdict)

    def _traces(self, eig: Decomposition, roots: Array, steps: int, variances: Array) -> Array:
        """The trace of a power of the correlations of ``roots.mT @ roots``, never p x p.

        There is one for each of ``steps`` counts of leading rows removed, from none.
        """
        xp, arange = eig.xp, eig.backend.arange
        remains = arange(0, roots.shape[-2]) >= arange(0, steps)[:, None]
        roots = xp.where(remains[..., None], roots[..., None, :, :], 0.0)
        variances = variances[..., None, :]
        left = xp.sum(roots * roots, axis=-2)
        defined = left > 1e-12 * variances
        unit = roots * xp.where(defined & (variances > 0), 1 / xp.sqrt(left), 0.0)[..., None, :]
        inner = unit @ unit.mT
        inner = inner if self.power == 2 else inner @ inner
        # A column that the components explain in full has no partial correlations.
        return xp.where(
            xp.all(defined | (variances == 0), axis=-1), xp.sum(inner**2, axis=(-2, -1)), xp.nan
        )


@dataclass(frozen=True)
class Gcv(NoiseRule):
    """Minimise generalised cross-validation error over the cells (Josse and Husson, 2012).

    The first local minimum is taken, and a tie ends the descent. The count may be 0. Data with
    no noise keep their whole rank.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.Gcv()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    name = "gcv"

    def decide(self, eig: Decomposition, /) -> Verdict:
        short, long = sides(eig)
        k = eig.positions - 1
        error = eig.shares(eig.remaining[..., :-1]) / ((1 - k / short) * (1 - k / long)) ** 2
        curve, valid = searched(eig, error, short - 1)
        falls = eig.exceeds(curve, following(eig, curve)) & following(eig, valid)
        verdict = Verdict(
            count=leading_run(eig, falls),
            observed=curve,
            threshold=None,
            measure="error over that of no component",
            start=0,
            reason="the first minimum of the generalised cross-validation error",
        )
        return unless_noiseless(eig, verdict)
