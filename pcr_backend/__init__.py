"""PCA that tells you how many components to keep, and regression on them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import rules
    from ._data.limits import memory_limit
    from ._data.named import with_names
    from ._estimators.diagnosing import Diagnosis
    from ._estimators.pca import PCA
    from ._estimators.pcr import PCR
    from ._estimators.pls import PLS
    from ._estimators.saving import load, save
    from ._estimators.summary import Summary
    from ._rotation.result import Rotation
    from ._spectrum import Spectrum, spectrum
    from .report import Report, retain

__all__ = [
    "PCA",
    "PCR",
    "PLS",
    "Diagnosis",
    "Report",
    "Rotation",
    "Spectrum",
    "Summary",
    "load",
    "memory_limit",
    "retain",
    "rules",
    "save",
    "spectrum",
    "with_names",
]
__version__ = "0.1.0"

# Names load on first use, so that the command and the PyTorch module never pay for scikit-learn.
_MODULES = {
    "PCA": "_estimators.pca",
    "PCR": "_estimators.pcr",
    "PLS": "_estimators.pls",
    "Diagnosis": "_estimators.diagnosing",
    "Summary": "_estimators.summary",
    "load": "_estimators.saving",
    "save": "_estimators.saving",
    "Report": "report",
    "retain": "report",
    "Rotation": "_rotation.result",
    "Spectrum": "_spectrum",
    "spectrum": "_spectrum",
    "with_names": "_data.named",
    "memory_limit": "_data.limits",
}

if not TYPE_CHECKING:  # where it would make every misspelt name valid

    def __getattr__(name: str) -> object:
        if name == "rules":
            return import_module(".rules", __name__)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f".{_MODULES[name]}", __name__), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
