"""Rules from econometrics, for a few strong factors in a large panel.

All of them keep the whole rank of data that have no noise: see `noiseless`.
"""

from dataclasses import dataclass
from typing import Literal

from .._noise.counting import first_peak, following, searched, value_at
from .._noise.laws import noiseless, sides
from .._noise.verdict import NotApplicableError, Verdict, amend, unless_noiseless
from .._solvers.decomposition import Decomposition
from .base import Bounded, check_one_of
from .derived_columns import NoiseRule


@dataclass(frozen=True)
class BaiNg(Bounded, NoiseRule):
    """Minimise the log of the unexplained variance plus a penalty (Bai and Ng, 2002).

    Ties go to the fewest, and the count may be 0. With few columns the criterion often falls all
    the way to the bound, and the reason then says so.

    Parameters
    ----------
    criterion : {1, 2, 3}
        Which of the paper's three penalties.
    max_components : int, optional
        By default half the rank.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.BaiNg()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    criterion: Literal[1, 2, 3] = 2
    name = "bai_ng"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_one_of("criterion", self.criterion, 1, 2, 3)

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, rank = eig.xp, sides(eig)[0]
        n, p = eig.n[..., None], xp.clip(eig.p[..., None], min=1.0)
        a, c = 1 / n + 1 / p, xp.minimum(n, p)
        penalty = (-a * xp.log(a), a * xp.log(c), xp.log(c) / c)[self.criterion - 1]
        k = eig.backend.arange(0, eig.remaining.shape[-1])
        most = self.bound(eig, xp.floor(rank / 2), rank - 1)
        curve, valid = searched(eig, xp.log(eig.shares(eig.remaining)) + k * penalty, most)
        verdict = Verdict(
            count=first_peak(eig, xp.where(valid, xp.exp(-curve), 0.0)),
            observed=curve,
            threshold=None,
            measure="information criterion",
            start=0,
            reason=f"the least information criterion IC{self.criterion}",
        )
        stopped = (xp.astype(verdict.count, xp.float64) == most[..., 0]) & (verdict.count > 0)
        why = "only the search's bound: the criterion was still falling"
        return unless_noiseless(eig, amend(eig, verdict, stopped, verdict.count, why))


@dataclass(frozen=True)
class EigenvalueRatio(Bounded, NoiseRule):
    """Cut where an eigenvalue is the largest multiple of the next (Ahn and Horenstein, 2013).

    The paper's mock eigenvalue before the first lets the count be 0. Ties go to the fewest.

    Parameters
    ----------
    max_components : int, optional
        By default half the rank.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.EigenvalueRatio()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    name = "eigenvalue_ratio"

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, rank = eig.xp, sides(eig)[0]
        mock = eig.total[..., None] / xp.log(xp.clip(rank, min=2.0))
        ratios = xp.concat([mock, eig.values[..., :-1]], axis=-1) / eig.values
        ratios, _ = searched(eig, ratios, self.bound(eig, xp.floor(rank / 2), rank - 1))
        verdict = Verdict(
            count=first_peak(eig, ratios),
            observed=ratios,
            threshold=None,
            measure="ratio to the next eigenvalue",
            start=0,
            reason="up to the largest ratio of one eigenvalue to the next",
        )
        return unless_noiseless(eig, verdict)


@dataclass(frozen=True)
class Onatski(Bounded, NoiseRule):
    """Cut at the last gap too wide for the edge of the noise (Onatski, 2010).

    The width comes from the slope of the five eigenvalues after the cut, and the two are computed
    in turn. A gap that ties with the width counts, unless both are 0. The count may be 0. It
    does not apply to a rank under 6.

    Parameters
    ----------
    max_components : int, optional
        By default half the rank, and at most the rank less 5.

    Examples
    --------
    >>> values = [30, 12, *np.linspace(1.3, 0.7, 18)]  # two components, and noise
    >>> pcr.rules.Onatski()(pcr.Spectrum.from_eigenvalues(values, 500)).n_components
    2
    """

    name = "onatski"

    def decide(self, eig: Decomposition, /) -> Verdict:
        xp, values, rank = eig.xp, eig.values, sides(eig)[0]
        if xp.any((eig.rank < 6) & ~noiseless(eig)):
            raise NotApplicableError("it needs at least 6 nonzero eigenvalues")
        most = count = self.bound(eig, xp.floor(rank / 2), rank - 5)
        after = following(eig, values)
        allowed = (eig.positions <= most) & eig.exceeds(values, after)
        for _ in range(5):
            # At the noise edge, eigenvalue j is linear in j^(2/3). The width is twice that slope.
            five = count + eig.backend.arange(0, 5)
            x = five ** (2 / 3) - xp.mean(five ** (2 / 3), axis=-1, keepdims=True)
            width = 2 * xp.abs(xp.vecdot(x, value_at(eig, values, five)) / xp.vecdot(x, x))
            wide = allowed & ~eig.exceeds(after + width[..., None], values)
            count = xp.max(xp.where(wide, eig.positions, 0.0), axis=-1, keepdims=True)
        verdict = Verdict(
            count=xp.astype(count[..., 0], eig.rank.dtype),
            observed=eig.shares(values - after),
            threshold=eig.shares(width[..., None]),
            measure="gap to the next eigenvalue, as a share of the variance",
            reason="up to the last gap too wide for the edge of the noise",
        )
        return unless_noiseless(eig, verdict)
