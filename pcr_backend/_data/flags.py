"""Options that are on or off."""

from numbers import Integral

import numpy as np


def is_flag(value: object) -> bool:
    return isinstance(value, bool | np.bool_ | Integral) and value in (False, True)


def check_flags(**flags: object) -> None:
    """Refuse what is merely truthy: ``scale="no"`` would otherwise scale."""
    for name, value in flags.items():
        if not is_flag(value):
            raise ValueError(f"{name}={value!r} is unknown. Use True or False.")
