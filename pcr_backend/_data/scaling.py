"""How each column enters the analysed matrix, and how much of its variance is only rounding."""

import numpy as np

from pcr_kernels import Array, host

from .moments import Moments
from .table import EPS32, EPS64

_MOST_ROUNDING = 0.05
_LEAST_DEVIATION = 1e-300  # nearer to float64's least value, one over it could overflow


class _Uploaded:
    """An attribute that is computed on the host, and copied to the device when first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, scaling: "Scaling", owner: type) -> Array:
        value = getattr(scaling.on_host, self.name)
        if value is not None:
            value = scaling.backend.put(value, value.dtype.name)
        vars(scaling)[self.name] = value
        return value


class Scaling:
    """The step from a table's moments to its covariance or correlation matrix.

    Arrays are float64, of shape (..., p) unless noted. They are small, and decide what runs next,
    so they are computed on the host: on a GPU each step would be a launch, and each test a wait.

    Attributes
    ----------
    varies : bool array
        False for a column that is constant to within the input's rounding.
    n_varying : integer array of shape (...)
    spread : array
        The standard deviation in the moments' units, and 1 for a constant column.
    factor : array
        What a centred column is multiplied by to be analysed; 0 for a constant column.
    variances : array
        The diagonal of the analysed matrix.
    rounding : array
        The share of each variance that the input's own rounding could account for.
    unit : array of shape (...), or None
        Set where unscaled variances would leave the range of float64. The analysed matrix is
        then the covariance over ``unit ** 2``.
    """

    varies: Array = _Uploaded()
    n_varying: Array = _Uploaded()
    spread: Array = _Uploaded()
    factor: Array = _Uploaded()
    variances: Array = _Uploaded()
    rounding: Array = _Uploaded()
    unit: Array = _Uploaded()
    divisor: Array = _Uploaded()  # (..., 1), the degrees of freedom

    def __init__(self, moments: Moments, scale: bool) -> None:
        self.moments, self.scale, self.backend = moments, scale, moments.backend
        self._local = None if self.backend.is_host else Scaling(moments.on_host, scale)
        if self._local is None:
            self._measure(moments, scale)
        self.all_vary: bool = self.on_host.all_vary

    @property
    def on_host(self) -> "Scaling":
        """These columns as NumPy arrays, which have no `matrix`."""
        return self._local or self

    @property
    def matrix_name(self) -> str:
        name = "correlation" if self.scale else "covariance"
        return name if self.moments.is_centred else f"uncentred {name}"

    def _measure(self, moments: Moments, scale: bool) -> None:
        xp = host.xp
        if not xp.all(moments.n > 1):
            raise ValueError(_too_few(moments))
        self.divisor = moments.divisor[..., None]
        variance = moments.squares / self.divisor
        # Storing a value leaves an error of variance eps² / 12 of its square. The arithmetic
        # that made it, which half precision does in float32, leaves a few eps more.
        stored, computed = moments.eps**2 / 6, min(moments.eps, EPS32) ** 2
        square = moments.origin * moments.origin
        jitter = computed * (4 if moments.eps <= EPS64 else 1 / 2)
        self.varies = variance > jitter * square
        if moments.unit is not None:
            self.varies &= xp.sqrt(variance) * moments.unit > _LEAST_DEVIATION
        self.n_varying = xp.count_nonzero(self.varies, axis=-1)
        self.all_vary = bool(xp.all(self.n_varying == variance.shape[-1]))
        if not self.all_vary:
            variance, square = (
                xp.where(self.varies, variance, 1.0),
                xp.where(self.varies, square, 0.0),
            )
        self.spread = xp.sqrt(variance)
        # A coarse column, such as years in float16, is never taken for rounding alone.
        of_mean = xp.clip(square / variance * max(stored, jitter), max=_MOST_ROUNDING)
        self.rounding = of_mean + (stored + 16 * max(computed, EPS64**2))
        self.factor = xp.astype(self.varies, xp.float64)
        self.unit = None
        if scale:
            self.variances, self.factor = self.factor, self.factor / self.spread
            return
        if moments.unit is not None:
            self.factor = self.factor * moments.unit
            largest = xp.max(self.factor * self.spread, axis=-1)
            extreme = (largest > 1e60) | ((largest < 1e-60) & (largest > 0))
            if xp.any(extreme):
                self.unit = xp.where(extreme, largest, 1.0)
                self.factor = self.factor / self.unit[..., None]
        self.variances = variance * self.factor * self.factor

    def reweighted(self, weights: np.ndarray) -> "Scaling":
        """Return these columns with each one multiplied by its positive weight."""
        other = Scaling(self.moments, self.scale)
        local = other.on_host
        local.factor, local.variances = local.factor * weights, local.variances * weights**2
        return other

    def matrix(self, factor: Array | None = None) -> Array:
        """Return the analysed matrix, or the one that another ``factor`` gives, as a new array."""
        factor = self.factor if factor is None else factor
        matrix = self.moments.scatter * (factor / self.divisor)[..., :, None]
        matrix *= factor[..., None, :]
        return matrix

    @property
    def standardising(self) -> Array:
        """The ``factor`` that gives the correlation matrix."""
        return self.backend.xp.where(self.varies, 1 / self.spread, 0.0)

    @property
    def mean(self) -> Array:
        return self.in_input_units(self.moments.origin + self.moments.offset)

    @property
    def deviation(self) -> Array:
        """The standard deviations in the input's units, and 1 for a constant column."""
        return self.backend.xp.where(self.varies, self.in_input_units(self.spread), 1.0)

    @property
    def is_near_zero(self) -> Array:
        """The columns whose mean can come off after a product, at a loss of two bits."""
        return (self.backend.xp.abs(self.mean) <= 4 * self.deviation) | ~self.varies

    def in_input_units(self, values: Array) -> Array:
        return values if self.moments.unit is None else values * self.moments.unit

    def centring(self, dtype: str) -> tuple[Array, Array]:
        """Split the mean into its nearest value in ``dtype``, and the float64 rest."""
        local, put = self.on_host, self.backend.put
        nearest = host.put(local.mean, dtype)
        rest = local.in_input_units(local.moments.origin) - host.put(nearest)
        return put(nearest, dtype), put(rest + local.in_input_units(local.moments.offset))


def _too_few(moments: Moments) -> str:
    counts = np.asarray(moments.n)
    where = f" in problem {int(counts.argmin())}" if counts.ndim else ""
    complete = "With missing='drop', only complete rows count."
    if (counts == moments.rows).all() and counts.min() > 0:
        return f"A variance needs at least 2 rows, but there is 1 sample{where}. {complete}"
    return (
        f"A variance needs at least 2 rows, but there are {counts.min():g} samples{where}. "
        "If sample_weight is given, at least 2 rows must have some weight: the weights cannot all "
        f"be zero. {complete}"
    )
