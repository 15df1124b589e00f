"""Drawing functions, which take NumPy arrays and return the Axes. Import them only to draw."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need matplotlib: pip install 'pcr-backend[plot]'.") from error

from .columns import is_spectrum, plot_coefficients, plot_loadings
from .curve import plot_curve
from .distances import plot_distances
from .predictions import plot_predictions
from .scores import plot_biplot, plot_scores

__all__ = [
    "is_spectrum",
    "plot_biplot",
    "plot_coefficients",
    "plot_curve",
    "plot_distances",
    "plot_loadings",
    "plot_predictions",
    "plot_scores",
]
