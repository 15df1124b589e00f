"""Saved models: a zip of ``.npy`` arrays and one JSON header, with no pickle in it."""

import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from pcr_kernels import Array, Backend, backend_for, backend_on, host

from .. import rules
from .._data.reading import read_array
from .._files import replacing
from .archive import read_arrays
from .migrations import VERSION, Saved, check_version, migrated
from .pca import PCA
from .pcr import PCR
from .pls import PLS
from .schema import from_plain, to_plain

FORMAT = "pcr_backend"


def save(model: PCA | PCR | PLS, path: str | os.PathLike[str]) -> None:
    """Write a model, fitted or midway through a stream. The file appears whole or not at all.

    The file holds no pickle, so a parameter that is code gets a stand-in, with a warning.

    Parameters
    ----------
    model : PCA, PCR or PLS
    path : str or path

    Examples
    --------
    >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
    >>> pcr.save(pcr.PCA(1).fit(x), "model.pcr")
    >>> pcr.load("model.pcr").explained_variance_
    array([6.])
    """
    if not isinstance(model, PCA | PCR | PLS):
        raise TypeError(
            f"save takes a PCA, PCR or PLS estimator, not {type(model).__name__}. "
            "A PyTorch layer is saved through its state_dict."
        )
    state, arrays = model._state, dict[str, Any]()
    body = to_plain(state)
    if state.solved:  # a file has one set of parameters for a solved fit
        model._check_unchanged()
    body |= {
        "estimator": "PLS" if isinstance(model, PLS) else body["kind"],
        "params": _plain_params(model, model.get_params(False)),
        "pending": None if state.solved else _plain_params(model, state.params),
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
    }

    def name_array(x: Array) -> Any:
        name = f"a{len(arrays)}"
        arrays[name] = backend_for(x).to_numpy(x)
        return {"array": name}

    header = json.dumps({"format": FORMAT, "version": VERSION, **body}, default=name_array)
    with replacing(path) as scratch, open(scratch, "wb") as file:
        np.savez(
            file, allow_pickle=False, header=np.frombuffer(header.encode(), np.uint8), **arrays
        )


def load(path: str | os.PathLike[str], *, like: Any = None) -> PCA | PCR | PLS:
    """Open a model that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : str or path
    like : array, optional
        The model takes this array's library and device. By default it is on NumPy.

    Returns
    -------
    PCA, PCR or PLS

    Raises
    ------
    ValueError
        If the file is damaged, is another program's, or comes from a later release.

    Examples
    --------
    >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
    >>> pcr.save(pcr.PCA(1).partial_fit(x[:3]), "model.pcr")
    >>> pcr.load("model.pcr").partial_fit(x[3:]).n_samples_
    4
    """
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
    check_version(version, repr(os.fspath(path)))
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


def _plain_params(model: PCA | PCR | PLS, params: dict[str, Any]) -> dict[str, Any]:
    return {name: _plain(model, name, value) for name, value in params.items()}


def _plain(model: PCA | PCR | PLS, name: str, value: Any) -> Any:
    """Return a parameter as JSON. One that is code gets a stand-in, with a warning."""
    if value is None or isinstance(value, str | bool | np.bool_):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if name == "device":
        return str(value)
    if name == "queries":
        return value
    if name in model._idle_parameters:
        return None
    if is_dataclass(value) and type(value) in map(type, rules.RULES.values()):
        options = {each.name: getattr(value, each.name) for each in fields(value)}
        return {"class": type(value).__name__, "options": _plain_params(model, options)}
    stand_in = PCR().cv if name == "cv" else model._state.model.k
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


def _rebuild(saved: Saved, backend: Backend, results: Backend) -> PCA | PCR | PLS:
    params, pending = saved["params"], saved["pending"]
    for each in filter(None, [params, pending]):
        if str(each["device"]).startswith("cuda") and not backend_on("auto", backend).on_gpu:
            each["device"] = "auto"  # so that the model also runs on this machine
    estimator = {"PCA": PCA, "PCR": PCR, "PLS": PLS}[saved["estimator"]]
    model = estimator(**params).set_output(transform=saved["output"])
    state = from_plain(saved, backend, results)
    state.params = {k: v for k, v in (pending or params).items() if k in model._parameter_names}
    model._restore(state)
    return model
