"""Rules side by side: running them, and the forms that their report takes."""

from .adequacy import Kmo, Sphericity
from .core import Report, retain

__all__ = ["Kmo", "Report", "Sphericity", "retain"]
