"""Options that are on or off."""

from numbers import Integral

import numpy as np


def check_flags(**flags: object) -> None:
    """Refuse what is merely truthy: ``whiten="no"`` would otherwise whiten."""
    for name, value in flags.items():
        if not (isinstance(value, bool | np.bool_ | Integral) and value in (False, True)):
            raise ValueError(f"{name}={value!r} is unknown. Use True or False.")
