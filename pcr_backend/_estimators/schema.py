"""A fitted state as plain dicts and arrays, which both saved files and pickles hold.

The keys are the format that docs/pipelines.md describes. They are spelt out here, and most are
also attribute names: to rename such an attribute, map the key to it, as `_FOLD_MOMENTS` does. A
change to the keys needs a step in `migrations`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcr_kernels import Array, Backend

from .._data.moments import Moments
from .._data.output import OutputSpec
from .._data.scaling import Scaling
from .._models.diagnosis.limits import Limits
from .._models.projection import Projection
from .._models.regression.blocks import Block
from .._models.regression.curve import Curve
from .._models.regression.fold_moments import FoldMoments
from .._models.regression.held_out import HeldOut
from .._models.regression.model import Regression
from .._models.regression.path import RegressionPath
from .._models.selection import Selection
from .._solvers.decomposition import Decomposition
from .._solvers.stored import StoredBasis
from .._solvers.whitening import Whitening
from .._sources.missing import Imputer
from .._sources.running import RunningMoments
from ..rules import Rule, Verdict
from .migrations import Saved
from .state import Fitted

_MOMENTS = ("count", "rows", "origin", "offset", "scatter", "unit", "weight", "error", "eps")
_SPECTRUM = ("values", "total", "n", "p", "rank", "resolved", "complete", "solver", "notes")
_VERDICT = (
    *("count", "observed", "threshold", "reason", "measure", "start", "warnings"),
    *("carrying", "probabilities", "no_natural_count"),
)
_CURVE = ("rmse", "rmse_se", "r2", "r2_se", "target_rmse", "choices", "weights", "target_variance")
_HELD_OUT = (
    "coefficient_se",
    "folds",
    "persistence",
    "predictions",
    "rmse",
    "errors",
    "worst",
    "worst_shares",
    "worst_residuals",
)
_LIMITS = ("t2", "q", "source", "error")
#: From keys to attributes.
_FOLD_MOMENTS = {
    "p": "p",
    "flat": "y_is_1d",
    "y_dtype": "y_dtype",
    "seen": "seen",
    "y_names": "y_names",
}
_IMPUTER = ("mean", "deviation", "vectors", "penalty")


def to_plain(state: Fitted[Any, Any]) -> Saved:
    """Return a state without its parameters. Its arrays stay where they are."""
    from .._data.frames import Label

    output, names = state.output, state.output.names or ()
    saved = {
        "imputer": _fields(state.imputer, _IMPUTER),
        "limits": _fields(state.measured_limits(), _LIMITS),
        "home": {
            "dtype": output.dtype,
            "names": output.names and tuple(map(str, names)),
            "frames": output.frames,
        },
        "labels": [index for index, name in enumerate(names) if isinstance(name, Label)],
    }
    is_pca = isinstance(state.source, RunningMoments)
    return saved | (_plain_pca(state) if is_pca else _plain_pcr(state))


def from_plain(saved: Saved, backend: Backend, results: Backend) -> Fitted[Any, Any]:
    """Undo `to_plain`, for arrays that are on ``backend``. A pending solve is left out."""
    output = OutputSpec(results, **saved["home"])
    if labels := set(saved.get("labels", ())):
        from .._data.frames import Label

        names = enumerate(output.names or ())
        output = replace(output, names=tuple(Label(x) if at in labels else x for at, x in names))
    if not results.has_float64:
        output = replace(output, dtype="float32")
    state = (_read_pca if saved["kind"] == "PCA" else _read_pcr)(saved, backend, output)
    state.imputer = saved["imputer"] and Imputer(**saved["imputer"])
    state.known_limits = saved["limits"] and Limits(**saved["limits"])
    return state


def map_arrays(function: Callable[[Array], Any], saved: Any) -> Any:
    """Return plain contents with ``function`` applied to each array."""
    if isinstance(saved, dict):
        return {key: map_arrays(function, each) for key, each in saved.items()}
    if isinstance(saved, list | tuple):
        return type(saved)(map_arrays(function, each) for each in saved)
    return function(saved) if hasattr(saved, "dtype") else saved


def _plain_pca(state: Fitted[RunningMoments, Projection]) -> Saved:
    saved = {"kind": "PCA", "moments": _fields(state.source.moments, _MOMENTS)}
    # A sample of the rows is never saved, so the rule that waits for it must decide now.
    if (model := state.model if state.source.sample else state.solved) is not None:
        saved["fit"] = _plain_selection(model.selection) | {
            "center": model.scaling.moments.is_centred,
            "whiten": model.whitening.kind,
            "whiten_eps": model.whitening.eps,
        }
    return saved


def _read_pca(
    saved: Saved, backend: Backend, output: OutputSpec
) -> Fitted[RunningMoments, Projection]:
    moments, model = Moments(backend, output, **saved["moments"]), None
    if fit := saved.get("fit"):
        selection = _read_selection(fit, Scaling(moments.about(fit["center"]), fit["scale"]))
        model = Projection.of(selection, Whitening(fit["whiten"], fit["whiten_eps"]))
    return Fitted(RunningMoments(moments), moments.origin.shape[-1], model=model)


def _plain_pcr(state: Fitted[FoldMoments, Regression]) -> Saved:
    source = state.source
    saved = {
        "kind": "PCR",  # or PLS, which a file's "estimator" tells
        **{key: getattr(source, name) for key, name in _FOLD_MOMENTS.items()},
        "folds": source.assigned and [_fields(each, _MOMENTS) for each in source.assigned],
        "blocks": [
            {"length": block.length, "moments": _fields(block.moments, _MOMENTS)}
            for block in source.blocks
        ],
    }
    if (model := state.solved) is not None:
        path = {"vectors": model.path.vectors, "scale": bool(model.scaling.scale), "spectrum": None}
        saved["fit"] = (_plain_selection(model.selection) if model.selection else path) | {
            "slopes": model.path.slopes,
            "variances": model.path.variances,
            "loadings": model.path.loadings,
            "averaged": model.averaged,
            "held_out": _fields(model.held_out, _HELD_OUT),
            "k": model.k,
            "coefficients": model.only_coefficients,
            "curve": _fields(model.curve, _CURVE),
            "x": _fields(model.path.scaling.moments, _MOMENTS),
            "y": _fields(model.path.targets.moments, _MOMENTS),
        }
    return saved


def _read_pcr(
    saved: Saved, backend: Backend, output: OutputSpec
) -> Fitted[FoldMoments, Regression]:
    widened = replace(output, dtype="float64") if backend.has_float64 else output

    def moments(fields: Saved) -> Moments:
        return Moments(backend, widened, **fields)

    source = FoldMoments(
        backend,
        output,
        assigned=saved["folds"] and [each and moments(each) for each in saved["folds"]],
        blocks=[Block(each["length"], moments(each["moments"])) for each in saved["blocks"]],
        **{name: saved[key] for key, name in _FOLD_MOMENTS.items()},
    )
    model = None
    if fit := saved.get("fit"):
        scaling = Scaling(moments(fit["x"]), fit["scale"])
        targets = Scaling(moments(fit["y"]), False)
        slopes, curve = fit["slopes"], fit["curve"] and Curve(**fit["curve"])
        path = RegressionPath(
            scaling,
            targets,
            fit["vectors"][: min(slopes.shape[0], fit["vectors"].shape[0]), :],
            slopes,
            fit["variances"],
            fit["loadings"],
        )
        selection = fit["spectrum"] and _read_selection(fit, scaling)
        held_out = fit["held_out"] and HeldOut(**fit["held_out"])
        options = fit["coefficients"], fit["averaged"], held_out
        model = Regression(path, selection, fit["k"], curve, (), *options)
    return Fitted(source, source.p, model=model)


def _plain_selection(selection: Selection) -> dict[str, Any]:
    eig = selection.decomposition
    assert eig.scaling is not None and isinstance(eig.basis, StoredBasis)
    return {
        "vectors": eig.basis.vectors,
        "spectrum": _fields(eig, _SPECTRUM),
        "scale": bool(eig.scaling.scale),
        "counts": selection.counts,
        "rule": selection.rule and selection.rule.name,
        "verdict": _fields(selection.verdict, _VERDICT),
    }


def _read_selection(fit: dict[str, Any], scaling: Scaling) -> Selection:
    eig = Decomposition(
        backend=scaling.backend,
        output=scaling.moments.output,
        n_features=scaling.varies.shape[-1],
        matrix=scaling.matrix_name,
        basis=StoredBasis(fit["vectors"], scaling),
        scaling=scaling,
        **fit["spectrum"],
    )
    verdict = fit["verdict"] and Verdict(**fit["verdict"])
    rule = None if verdict is None else _SavedRule(fit["rule"], verdict)
    return Selection(eig, fit["counts"], rule, verdict, ())


@dataclass(frozen=True)
class _SavedRule(Rule):
    """Stands for the rule whose verdict was saved."""

    label: str
    verdict: Verdict

    @property
    def name(self) -> str:
        return self.label

    def decide(self, eig: Decomposition, /) -> Verdict:
        return self.verdict


def _fields(thing: Any, names: tuple[str, ...]) -> Any:
    if thing is None:
        return None
    fields = {name: getattr(thing, name) for name in names}
    # JSON would take a NumPy scalar for a float, and it must come back as an array.
    return {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in fields.items()}
