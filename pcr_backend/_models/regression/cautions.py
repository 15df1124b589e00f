"""What the held-out errors say against a model: a few rows own them, or the rows' order does."""

from typing import Any

import numpy as np
from scipy.special import betaincc

from pcr_kernels import host

from .model import Regression

_LEAST_SHARE = 1 / 3  # of the squared error, for one row to be named
_CHANCE = 1e-4  # of so large a share among normal errors
_LEAST_PERSISTENCE, _STANDARD_ERRORS = 0.3, 3.5
_ROUNDING = 1e-10  # an unexplained share of the variance that is too small to judge


def called(rows: np.ndarray, names: Any) -> list[str]:
    """Return some rows' names, or else their numbers."""
    return list(map(str, rows if names is None else np.asarray(names)[rows]))


def cautions(model: Regression, row_names: Any = None) -> tuple[str, ...]:
    held_out, curve = model.held_out, model.curve
    if held_out is None or curve is None:
        return ()
    n, notes = float(model.scaling.on_host.moments.rows), []
    if held_out.worst is not None:
        rows, shares = host.put(held_out.worst, "int64"), host.put(held_out.worst_shares)
        n = float(np.count_nonzero(~np.isnan(host.put(held_out.predictions)[:, 0])))
        large = (shares > _LEAST_SHARE) & (
            n * betaincc(0.5, (n - 1) / 2, shares.clip(max=1)) < _CHANCE
        )
        if large.any():
            named = " and ".join(called(rows[large], row_names))
            subject = f"Rows {named} make" if large.sum() > 1 else f"Row {named} makes"
            notes.append(
                f"{subject} {shares[large].sum():.0%} of the cross-validated squared error, and so "
                "can decide the model. Check for a mistyped value, or a skewed target that needs a "
                "logarithm." + " Rows count from 0." * (row_names is None)
            )
    # For runs of two rows, the worst case, the standard error of the persistence is root (2 / n).
    if held_out.persistence > max(_LEAST_PERSISTENCE, _STANDARD_ERRORS * np.sqrt(2 / n)):
        notes.append(
            "The order of the rows drives the result: neighbouring rows have like errors, so the "
            "cross-validated error and the intervals may be far off. Use cv='forward' for a time "
            "series, groups for repeated measurements, or cv='shuffle' if the rows are only sorted."
        )
    return tuple(notes) if notes and 1 - host.put(curve.r2)[model.k] > _ROUNDING else ()
