"""Read a spectrum whose noise is even: where it meets its noise floor, and whether it has one."""

from pcr_kernels import Array

from .._solvers.decomposition import Decomposition
from .counting import following, leading_run, value_at
from .laws import mean_eigenvalue, sides, tail_means, tracy_widom_edge

ALPHA = 0.001  # the chance that white noise passes the test for a component
MARGIN = 2.0  # a component must carry as much shared variance as it does noise
CLIFF = 2.0  # an eigenvalue this many times the next marks a break in the spectrum
SLOPE = 1.25  # and one under this many times the next is part of a smooth decline
MANY = 10  # fewer eigenvalues than this, or than this part of the rank, show no shape


class NoiseFit:
    """The components that stand above the noise. Attributes have shape (...) unless noted.

    Attributes
    ----------
    threshold : array of shape (..., m)
        What each eigenvalue must exceed.
    count : integer array
    level : array of shape (..., 1)
        The noise variance of one column.
    at_cliff : bool array
        Whether the count ends at a break in the spectrum, or is 0.
    last_break : integer array
        The last break within the count that has half of the rank after it, or 0.
    absent : bool array
        Whether the count only marks a point on a long, smooth decline.
    """

    def __init__(self, eig: Decomposition, *, evened: bool = True) -> None:
        xp, values, places = eig.xp, eig.values, eig.positions
        self.eig, (rank, _) = eig, sides(eig)
        means, after = tail_means(eig), following(eig, values)
        # A column's noise variance is the mean noise eigenvalue times min(dof / p, 1).
        self._packing = xp.clip((eig.dof) / eig.p, max=1.0)[..., None]
        self._noise = means * self._packing
        self.threshold = xp.maximum(
            tracy_widom_edge(eig, ALPHA) * means, MARGIN * following(eig, self._noise)
        )
        passes = eig.exceeds(values, self.threshold) & (places <= xp.clip(rank - 2, min=1.0))
        many = xp.clip(rank / MANY, min=float(MANY))
        # Many components of like size lift the mean that the first is tested against, and so hide
        # each other. A break with a stretch of noise after it finds them all the same.
        cliffs = passes & eig.exceeds(values, CLIFF * after) & (rank - places >= many)
        cliff = xp.max(xp.where(cliffs, places, 0.0), axis=-1, keepdims=True)
        if not evened:  # one high-variance column can then top the noise of the rest
            self.threshold = xp.maximum(self.threshold, mean_eigenvalue(eig))
            passes = passes & eig.exceeds(values, self.threshold)
        self._cut(xp.maximum(xp.astype(leading_run(eig, passes), xp.float64)[..., None], cliff))
        breaks = eig.exceeds(values, CLIFF * after) & (places <= self._k) & (2 * places <= rank)
        last = xp.max(xp.where(breaks, places, 0.0), axis=-1)
        self.last_break = xp.astype(last, eig.rank.dtype)
        ends = self.at_cliff[..., None] & (self._k < rank - 2)  # two eigenvalues make no floor
        self.absent = ((self._k >= many) & ~ends)[..., 0]
        if xp.any(self.absent):
            self._judge_decline(cliff, means)

    def _cut(self, k: Array) -> None:
        eig = self.eig
        self._k, self.count = k, eig.xp.astype(k[..., 0], eig.rank.dtype)
        self.level = value_at(eig, self._noise, k)
        self._last, self._next = (value_at(eig, eig.values, each) for each in (k - 1, k))
        self.at_cliff = (eig.exceeds(self._last, CLIFF * self._next) | (k == 0))[..., 0]

    def _judge_decline(self, cliff: Array, means: Array) -> None:
        """Tell what a long run with no break at its end is: components, a decline, or a floor."""
        eig, xp = self.eig, self.eig.xp
        excess, error = self._excess()
        # The excess estimates the squared coefficient of variation of the noise variances. Up to
        # 0.03, a spread of 17%, they count as equal.
        uneven = xp.abs(excess) > xp.maximum(0.03 * self._packing, 4 * error)
        smooth = uneven & eig.exceeds(SLOPE * self._next, self._last)
        absent = self.absent[..., None] & (smooth | (2 * self._k > sides(eig)[0]))
        # Noise that is correlated, or uneven among the rows, has a broader bulk. Marchenko-Pastur's
        # law with the same relative variance y <= 1 puts its edge at mean * (1 + sqrt(y)) ** 2.
        # A decline has a long tail past that edge.
        spread = xp.clip(self._spread(cliff), max=1.0)
        edge = 1.1 * value_at(eig, means, cliff) * (1 + xp.sqrt(spread)) ** 2
        last, after = (value_at(eig, eig.values, each) for each in (cliff - 1, cliff))
        broad = absent & (cliff > 0) & eig.exceeds(edge, after) & eig.exceeds(last, CLIFF * edge)
        self.threshold = xp.where(broad, edge, self.threshold)
        self._cut(xp.where(broad, cliff, self._k))
        self.absent = (absent & ~broad)[..., 0]

    def _spread(self, k: Array) -> Array:
        """The variance of the eigenvalues after the first k, over their squared mean."""
        eig, xp = self.eig, self.eig.xp
        rest = xp.where(eig.positions > k, eig.shares(eig.values), 0.0)
        squares = xp.vecdot(rest, rest) / xp.sum(rest, axis=-1) ** 2
        return (sides(eig)[0] - k) * squares[..., None] - 1

    def _excess(self) -> tuple[Array, Array]:
        """How much more the rest vary than white noise's (John, 1971), and its standard error."""
        short, long = (side - self._k for side in sides(self.eig))
        return self._spread(self._k) - (short + 1) / long, 2 / long

    @property
    def clean(self) -> Array:
        """Whether white noise follows a break, so that no better evening could move the count."""
        excess, error = self._excess()
        return self.at_cliff & (excess < 3 * error)[..., 0]
