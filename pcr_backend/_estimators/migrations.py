"""From each earlier version of the file format to the next. `schema` reads only the newest."""

from collections.abc import Callable
from typing import Any

Saved = dict[str, Any]  # a file's header, with its arrays in place of their names


def _to_version_2(saved: Saved) -> Saved:
    # Its moments lack `weight`, which then stands for 1: there, all weights counted rows.
    if saved["kind"] == "PCR":
        # Version 1 had settled every row's fold, and gave predictions in the dtype of X.
        saved = saved | {"blocks": (), "y_dtype": "float32"}
    elif "fit" in saved:  # it ignored a `whiten` that was set after the fit
        saved = saved | {"params": saved["params"] | {"whiten": saved["fit"]["whiten"]}}
    return saved


def _to_version_3(saved: Saved) -> Saved:
    # A verdict of version 2 lacks `carrying` and the chances, as those of most rules still do.
    if "fit" not in saved:
        return saved
    added = (
        {"center": True, "whiten_eps": 0.0} if saved["kind"] == "PCA" else {"coefficients": None}
    )
    return saved | {"fit": saved["fit"] | added}


def _to_version_4(saved: Saved) -> Saved:
    # It measured no limits, which then rest on normal theory, and kept nothing of single folds.
    saved = saved | {"limits": None, "estimator": saved["kind"]}
    if saved["kind"] == "PCA":
        return saved
    saved = saved | {"y_names": None}
    if "fit" not in saved:
        return saved
    fit = saved["fit"]
    variances = fit["spectrum"]["values"][: fit["slopes"].shape[0]]
    added = {"variances": variances, "loadings": None, "averaged": False, "held_out": None}
    return saved | {"fit": fit | added}


#: The first step takes version 1 to version 2, the next version 2 to version 3, and so on.
_STEPS: tuple[Callable[[Saved], Saved], ...] = (_to_version_2, _to_version_3, _to_version_4)
VERSION = len(_STEPS) + 1


def check_version(version: int, what: str) -> None:
    if version > VERSION:
        raise ValueError(
            f"{what} has format version {version}, newer than the version {VERSION} that this "
            "release reads. Upgrade pcr_backend."
        )


def migrated(saved: Saved) -> Saved:
    """Return a file's contents as the newest version would hold them."""
    for step in _STEPS[saved["version"] - 1 :]:
        saved = step(saved)
    return saved
