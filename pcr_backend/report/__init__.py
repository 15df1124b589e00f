"""Rules side by side: running them, and the forms that their report takes."""

from .adequacy import Kmo, Sphericity
from .core import Report, retain
from .text import Grid

__all__ = ["Grid", "Kmo", "Report", "Sphericity", "retain"]
