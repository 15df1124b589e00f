"""Rules on the likelihood of k components in normal noise of one variance.

Both keep the whole rank of data that have no noise: see `noiseless`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import log, pi, prod

from pcr_kernels import Array, spans

from .._noise.counting import first_peak, following, leading_run, searched, tail_sums
from .._noise.laws import noiseless, sides, tail_means
from .._noise.verdict import NotApplicableError, Verdict, unless_noiseless
from .._solvers.decomposition import Decomposition
from .base import check_share
from .derived_columns import NoiseRule


def _logs(eig: Decomposition, values: Array) -> Array:
    """The logarithms of variances as shares of the total, and 0 past the rank."""
    return eig.xp.log(eig.xp.where(eig.within_rank, eig.shares(values), 1.0))


def _on_host(eig: Decomposition, function: Callable[[Array], Array], x: Array) -> Array:
    """Apply one of SciPy's special functions, which the array API standard lacks."""
    return eig.backend.put(function(eig.backend.to_numpy(x)))


@dataclass(frozen=True)
class Minka(NoiseRule):
    """Keep the count with the most Bayesian evidence, by Laplace's method (Minka, 2000).

    This is scikit-learn's ``"mle"``, except that 0 is a candidate and a wide table is judged as
    its transpose. Tied eigenvalues are never split, and ties in the evidence go to the fewest.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.Minka()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    name = "minka"

    def decide(self, eig: Decomposition, /) -> Verdict:
        from scipy.special import gammaln

        xp, (p, long), k = eig.xp, sides(eig), eig.positions - 1
        n = xp.maximum(eig.n[..., None], long)
        logs, noise = _logs(eig, eig.values), _logs(eig, tail_means(eig))
        gaps, versus_noise = _pair_sums(eig, logs)
        # The uniform prior on direction k + 1 is one over the area of a sphere in q dimensions.
        q = xp.clip(p - k, min=1.0)
        prior = _on_host(eig, gammaln, q / 2) - q / 2 * log(pi) - log(2)
        each = prior - n / 2 * logs - gaps / 2
        kept = xp.cumulative_sum(each, axis=-1, include_initial=True)[..., :-1]
        parameters = p * k - k * (k + 1) / 2 + k
        evidence = (
            kept
            - n * (p - k) / 2 * noise
            - (p - k) * versus_noise / 2
            + parameters / 2 * xp.log(2 * pi / n)
        )
        evidence, valid = searched(eig, evidence - evidence[..., :1], p - 1)
        apart = eig.exceeds(eig.values, following(eig, eig.values))
        apart = xp.concat([xp.ones_like(apart[..., :1]), apart], axis=-1)[..., : valid.shape[-1]]
        scores = xp.where(valid & apart, evidence, 0.0)
        verdict = Verdict(
            count=first_peak(eig, xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))),
            observed=evidence,
            threshold=None,
            measure="log evidence over that of no component",
            start=0,
            reason="the most Bayesian evidence, for components in white noise",
        )
        return unless_noiseless(eig, verdict)


def _pair_sums(eig: Decomposition, logs: Array) -> tuple[Array, Array]:
    """The two sums over pairs in the log determinant of the Hessian, each of shape (..., m).

    The first is what keeping each eigenvalue adds: its gaps to the later ones, and its inverse
    gaps to the earlier. The second, from k = 0, sets the k kept against the noise level.
    """
    xp, places = eig.xp, eig.positions
    values, noise = eig.shares(eig.values), eig.shares(tail_means(eig))
    across, real = values[..., None, :], eig.within_rank[..., None, :]
    gaps, versus_noise = [], []
    for cut in spans(values.shape[-1], (1 << 16) // prod(values.shape)):
        own, earlier = values[..., cut, None], places < places[cut, None]
        # A tie would give infinite evidence. It counts as a gap the size of rounding instead.
        least = (eig.tie * values[..., cut])[..., None]
        gap = xp.log(xp.where(real, xp.maximum(xp.abs(across - own), least), 1.0))
        gaps.append(xp.sum(xp.where(places == places[cut, None], 0.0, gap), axis=-1))
        inverse = 1 / noise[..., cut, None] - 1 / across
        versus_noise.append(
            xp.sum(xp.log(xp.where(earlier & (inverse > 0), inverse, 1.0)), axis=-1)
        )
    before = xp.cumulative_sum(logs, axis=-1) - logs
    return xp.concat(gaps, axis=-1) - before - (places - 1) * logs, xp.concat(versus_noise, axis=-1)


@dataclass(frozen=True)
class Bartlett(NoiseRule):
    """Keep components until the remaining eigenvalues could be equal (Bartlett, 1950).

    The chi-square quantiles are rescaled to the statistic's exact mean, so that the level holds
    when p is a fair share of n. A tie does not reject, and the count may be 0. It does not apply
    to wide tables.

    Parameters
    ----------
    alpha : float
        The level of each test.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.Bartlett()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    alpha: float = 0.05
    name = "bartlett"

    def __post_init__(self) -> None:
        check_share("alpha", self.alpha)

    def decide(self, eig: Decomposition, /) -> Verdict:
        from scipy.special import chdtri, digamma

        xp, k, n = eig.xp, eig.positions - 1, eig.dof[..., None]
        if xp.any((eig.p >= eig.n) & ~noiseless(eig)):
            raise NotApplicableError("it needs more rows than columns")
        p = sides(eig)[0]
        q = xp.clip(p - k, min=1.0)
        spread = q * _logs(eig, tail_means(eig)) - tail_sums(eig, _logs(eig, eig.values))
        terms = xp.where(eig.within_rank, _on_host(eig, digamma, (n - k) / 2), 0.0)
        expected = q * (_on_host(eig, digamma, q * (n - k) / 2) - xp.log(q))

        def limit(mean: Array, dof: Array) -> Array:
            """The chi-square quantile over its mean, times the statistic's exact mean."""
            dof = xp.clip(dof, min=1.0)
            quantile = _on_host(eig, lambda each: chdtri(each, self.alpha), dof)
            return (mean - tail_sums(eig, terms)) * (quantile / dof)

        level = limit(expected, (q + 2) * (q - 1) / 2)
        if eig.matrix.endswith("correlation"):  # a fixed diagonal leaves the first test fewer dof
            first = limit(q * terms[..., :1], q[..., :1] * (q[..., :1] - 1) / 2)
            level = xp.where(k == 0, first, level)
        factor, tested = n - (2 * p + 5) / 6 - 2 * k / 3, q > 1
        verdict = Verdict(
            count=leading_run(eig, eig.exceeds(spread, level) & tested),
            observed=xp.where(tested, factor * spread, 0.0),
            threshold=xp.where(tested & (n > k), factor * level, 0.0),
            measure="chi-square",
            start=0,
            reason=f"until the rest could be equal, at the {100 * self.alpha:g}% level",
        )
        return unless_noiseless(eig, verdict)
