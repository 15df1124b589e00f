"""Saved models: a zip of ``.npy`` arrays and one JSON header, with no pickle in it.

The names below are the file format, which docs/pipelines.md describes. They are spelt out here so
that no renaming inside the library can change them. A change to them needs a step in `migrations`.
"""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, is_dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from pcr_kernels import Array, Backend, backend_on, host

from .. import rules
from .._data.moments import Moments
from .._data.output import OutputSpec
from .._data.reading import read_array
from .._data.scaling import Scaling
from .._files import replacing
from .._models.projection import Projection
from .._models.regression.blocks import Block
from .._models.regression.curve import Curve
from .._models.regression.fold_moments import FoldMoments
from .._models.regression.model import Regression
from .._models.regression.path import RegressionPath
from .._models.selection import Selection
from .._solvers.decomposition import Decomposition
from .._solvers.stored import StoredBasis
from .._sources.missing import Imputer
from .._sources.running import RunningMoments
from .archive import read_arrays
from .migrations import VERSION, migrated
from .pca import PCA
from .pcr import PCR
from .state import Fitted

FORMAT = "pcr_backend"

_MOMENTS = ("count", "rows", "origin", "offset", "scatter", "unit", "weight", "error", "eps")
_SPECTRUM = ("values", "total", "n", "p", "rank", "resolved", "complete", "solver", "notes")
_VERDICT = ("count", "observed", "threshold", "reason", "measure", "start", "warnings")
_CURVE = ("rmse", "rmse_se", "r2", "r2_se", "target_rmse", "choices")
_FOLD_MOMENTS = {"p": "p", "flat": "y_is_1d", "y_dtype": "y_dtype", "seen": "seen"}  # to attributes
_IMPUTER = ("mean", "deviation", "vectors", "penalty")


def save(model: PCA | PCR, path: str | os.PathLike[str]) -> None:
    """Write a model, fitted or midway through a stream. The file appears whole or not at all."""
    if not isinstance(model, PCA | PCR):
        raise TypeError(
            f"save takes a PCA or PCR estimator, not {type(model).__name__}. "
            "A PyTorch layer is saved through its state_dict."
        )
    state, arrays = model._fitted, dict[str, Any]()
    if state.solved:  # a file has one set of parameters for a solved fit
        model._check_unchanged()
    output, source = state.output, state.source
    body: dict[str, Any] = {"imputer": _fields(state.imputer, _IMPUTER)}
    for key, params in [
        ("params", model.get_params(False)),
        ("pending", None if state.solved else state.pending),
    ]:
        body[key] = params and {name: _plain(model, name, each) for name, each in params.items()}
    body["home"] = _fields(output, ("dtype", "names", "frames"))
    body["output"] = getattr(model, "_sklearn_output_config", {}).get("transform")
    fit = state.solved
    if isinstance(model, PCA):
        body |= {"kind": "PCA", "moments": _fields(source.moments, _MOMENTS)}
        if fit is not None:
            body["fit"] = _chosen(fit.selection) | {"whiten": fit.whiten}
    else:
        body |= {"kind": "PCR"} | {
            key: getattr(source, name) for key, name in _FOLD_MOMENTS.items()
        }
        body["folds"] = source.assigned and [_fields(each, _MOMENTS) for each in source.assigned]
        body["blocks"] = [
            {"length": block.length, "moments": _fields(block.moments, _MOMENTS)}
            for block in source.blocks
        ]
        if fit is not None:
            body["fit"] = _chosen(fit.selection) | {"slopes": fit.path.slopes}
            body["fit"] |= {"k": fit.k, "curve": _fields(fit.curve, _CURVE)}
            body["fit"]["x"] = _fields(fit.path.scaling.moments, _MOMENTS)
            body["fit"]["y"] = _fields(fit.path.targets.moments, _MOMENTS)

    def name_array(x: Array) -> Any:
        name = f"a{len(arrays)}"
        arrays[name] = source.backend.to_numpy(x)
        return {"array": name}

    header = json.dumps({"format": FORMAT, "version": VERSION, **body}, default=name_array)
    with replacing(path) as scratch, open(scratch, "wb") as file:
        np.savez(
            file, allow_pickle=False, header=np.frombuffer(header.encode(), np.uint8), **arrays
        )


def load(path: str | os.PathLike[str], *, like: Any = None) -> Any:
    """Open a saved model on NumPy, or on the library and device of the array ``like``."""
    results: Backend = host
    backend: Backend = host
    if like is not None:
        table = read_array(like, "like")
        results, backend = table.output.backend, table.backend
    with open(path, "rb") as file, _damage_reported(path):
        arrays = read_arrays(file)
        text = arrays.pop("header").tobytes()
        header = json.loads(text)
        version = header["version"]
        if header["format"] != FORMAT or not isinstance(version, int) or version < 1:
            raise ValueError("The header names no version of this format.")
    if version > VERSION:
        raise ValueError(
            f"{os.fspath(path)!r} has format version {version}, newer than the version "
            f"{VERSION} that this release reads. Upgrade pcr_backend."
        )
    # A device's own errors, such as running out of memory, are not the file's.
    malformed = (LookupError, TypeError, ValueError, AttributeError)
    with _damage_reported(path, malformed), backend.guard():
        saved = json.loads(text, object_hook=lambda each: _revive(each, arrays, backend))
        return _rebuild(migrated(saved), backend, results)


@contextmanager
def _damage_reported(
    path: str | os.PathLike[str], kinds: tuple[type[Exception], ...] = (Exception,)
) -> Iterator[None]:
    """Put one message in place of the many kinds of error that parsers raise on bad bytes."""
    try:
        yield
    except MemoryError:  # all sizes are checked first, so this is a whole model that does not fit
        raise
    except kinds as error:
        raise ValueError(
            f"{os.fspath(path)!r} is not a whole pcr_backend model: it is cut short, damaged, "
            "or another program's file."
        ) from error


def _fields(thing: Any, names: tuple[str, ...]) -> Any:
    if thing is None:
        return None
    fields = {name: getattr(thing, name) for name in names}
    # JSON would take a NumPy scalar for a float, and it must come back as an array.
    return {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in fields.items()}


def _chosen(selection: Selection) -> dict[str, Any]:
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


def _plain(model: PCA | PCR, name: str, value: Any) -> Any:
    """Return a parameter as JSON. One that is code gives way to the nearest that is not."""
    if value is None or isinstance(value, str | bool | np.bool_):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if name == "device":
        return str(value)
    if is_dataclass(value) and type(value) in map(type, rules.RULES.values()):
        options = {key: _plain(model, key, each) for key, each in asdict(value).items()}  # type: ignore[arg-type]
        return {"class": type(value).__name__, "options": options}
    stand_in = (
        PCR().cv if name == "cv" else int(np.max(host.put(model._fitted.model.selection.counts)))
    )
    warnings.warn(
        f"{name}={value!r} cannot be saved without pickle. The fit is saved whole, but a refit of "
        f"the loaded model would use {name}={stand_in}.",
        stacklevel=4,
    )
    return stand_in


def _revive(entry: dict[str, Any], arrays: dict[str, np.ndarray], backend: Backend) -> Any:
    if entry.keys() == {"array"}:
        x = arrays.pop(entry["array"])  # each is named once, so the file bounds the memory
        return backend.put(x, x.dtype.name)
    if entry.keys() == {"class", "options"}:
        classes = {type(rule).__name__: type(rule) for rule in rules.RULES.values()}
        return classes[entry["class"]](**entry["options"])
    return {key: tuple(each) if isinstance(each, list) else each for key, each in entry.items()}


@dataclass(frozen=True)
class _Judged(rules.Rule):
    """Stands for the rule whose verdict a file holds."""

    label: str
    verdict: rules.Verdict

    @property
    def name(self) -> str:
        return self.label

    def decide(self, eig: Decomposition, /) -> rules.Verdict:
        return self.verdict


def _rebuild(saved: dict[str, Any], backend: Backend, results: Backend) -> PCA | PCR:
    output = OutputSpec(results, **saved["home"])
    output = output if results.has_float64 else replace(output, dtype="float32")
    params, fit = saved["params"], saved.get("fit")
    for each in filter(None, [params, saved["pending"]]):
        if str(each["device"]).startswith("cuda") and not backend_on("auto", backend).on_gpu:
            each["device"] = "auto"  # so that the model also runs on this machine
    imputer = saved["imputer"] and Imputer(**saved["imputer"])
    if saved["kind"] == "PCA":
        pca, moments = PCA(**params), Moments(backend, output, **saved["moments"])
        pca.set_output(transform=saved["output"])
        if fit is None:
            return (
                pca.set_params(**saved["pending"])
                ._defer(RunningMoments(moments))
                .set_params(**params)
            )
        selection = _rechosen(fit, Scaling(moments, fit["scale"]))
        return pca._adopt(Projection.of(selection, fit["whiten"]), imputer)
    inner = replace(output, dtype="float64") if backend.has_float64 else output
    folds = saved["folds"] and [each and Moments(backend, inner, **each) for each in saved["folds"]]
    blocks = [
        Block(each["length"], Moments(backend, inner, **each["moments"]))
        for each in saved["blocks"]
    ]
    counts = {name: saved[key] for key, name in _FOLD_MOMENTS.items()}
    pcr, fold_moments = (
        PCR(**params),
        FoldMoments(backend, output, assigned=folds, blocks=blocks, **counts),
    )
    if fit is None:
        return pcr.set_params(**saved["pending"])._defer(fold_moments).set_params(**params)
    scaling = Scaling(Moments(backend, inner, **fit["x"]), fit["scale"])
    targets = Scaling(Moments(backend, inner, **fit["y"]), False)
    slopes, curve, selection = fit["slopes"], fit["curve"], _rechosen(fit, scaling)
    path = RegressionPath(scaling, targets, fit["vectors"][: slopes.shape[0], :], slopes)
    model = Regression(path, selection, fit["k"], curve and Curve(**curve), ())
    pcr._state = Fitted(fold_moments, fold_moments.p, model=model, imputer=imputer)
    return pcr


def _rechosen(fit: dict[str, Any], scaling: Scaling) -> Selection:
    eig = Decomposition(
        backend=scaling.backend,
        output=scaling.moments.output,
        n_features=scaling.varies.shape[-1],
        matrix="correlation" if scaling.scale else "covariance",
        basis=StoredBasis(fit["vectors"], scaling),
        scaling=scaling,
        **fit["spectrum"],
    )
    verdict = fit["verdict"] and rules.Verdict(**fit["verdict"])
    rule = None if verdict is None else _Judged(fit["rule"], verdict)
    return Selection(eig, fit["counts"], rule, verdict, ())
