"""PCA that tells you how many components to keep, and regression on them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import rules
    from .estimators.pca import PCA
    from .estimators.pcr import PCR
    from .report import Report, retain
    from .saving import load, save
    from .spectra import Spectrum, spectrum

__all__ = ["PCA", "PCR", "Report", "Spectrum", "load", "retain", "rules", "save", "spectrum"]
__version__ = "0.1.0"

# Names load on first use, so that the command and the PyTorch module never pay for scikit-learn.
_MODULES = {
    "PCA": "estimators.pca",
    "PCR": "estimators.pcr",
    "load": "saving",
    "save": "saving",
    "Report": "report",
    "Spectrum": "spectra",
    "retain": "report",
    "spectrum": "spectra",
}


def __getattr__(name: str) -> Any:
    if name == "rules":
        return import_module(".rules", __name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
