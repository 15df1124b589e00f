"""What the estimators share: fitted attributes, and a model that uses what it shows."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from functools import wraps
from inspect import signature
from numbers import Integral, Real
from threading import RLock
from typing import Any, ClassVar, Generic, Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from pcr_kernels import Array

from .._data.output import OutputSpec
from .._data.table import Table
from .._solvers import strategy
from .._sources.missing import Imputer, apply, imputer_from_moments
from .._spectrum import Missing, Spectrum
from ..rules import NComponents, Retention, Rule
from .pickling import pack, unpack
from .state import Fitted, Model, Source

Result = TypeVar("Result")

# Locks cannot be pickled or copied, so they are kept outside the estimators.
_locks: WeakKeyDictionary["Estimator[Any, Any]", RLock] = WeakKeyDictionary()


def _locked(method: Callable[..., Result]) -> Callable[..., Result]:
    """Let one thread at a time into the methods of one estimator that have this decorator."""

    @wraps(method)
    def call(self: "Estimator[Any, Any]", *arguments: Any, **options: Any) -> Result:
        with _locks.setdefault(self, RLock()):
            return method(self, *arguments, **options)

    return call


def fitted(compute: Callable[[Any], Result]) -> Result:
    """Declare a fitted attribute, which is computed when it is first read."""
    name = compute.__name__

    @_locked  # so that all of the result comes from one state
    @wraps(compute)
    def read(self: "Estimator[Any, Any]") -> Result:
        state = self._state
        if name not in state.results:
            with state.source.backend.guard():
                state.show(name, compute(self))
        return state.results[name]

    return property(read)  # type: ignore[return-value]


class Estimator(BaseEstimator, Generic[Source, Model]):
    """The base of the estimators. As in scikit-learn, fitted attributes are of the last fit."""

    n_components: NComponents
    missing: Missing
    #: The parameters that are read at each call. A change to any other one needs a new fit.
    _live_parameters: ClassVar[tuple[str, ...]] = ("missing", "device")
    #: The parameters that are accepted for scikit-learn's scripts, and change nothing.
    _idle_parameters: ClassVar[tuple[str, ...]] = ()
    _parameter_names: ClassVar[tuple[str, ...]]  # of all the others

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # `get_params` reads the signature at each call, which takes a fifth of a small fit.
        cls._parameter_names = tuple(
            name for name in signature(cls).parameters if name not in cls._idle_parameters
        )
        # Each of these reads the state and then replaces it.
        for name in {"partial_fit", "merge", "set_n_components"} & vars(cls).keys():
            setattr(cls, name, _locked(vars(cls)[name]))

    @property
    def _state(self) -> Fitted[Source, Model]:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self.__dict__["_state"]

    @_state.setter
    def _state(self, state: Fitted[Source, Model]) -> None:
        state.params = {name: getattr(self, name, None) for name in self._parameter_names}
        self.__dict__["_state"] = state

    def _check_unchanged(self, *ignored: str) -> None:
        """Refuse to use a fit that the parameters or the fitted arrays no longer describe."""
        state = self._state
        state.check_unwritten()
        for name, before in state.params.items():
            now = getattr(self, name, None)
            if not (_same(before, now) or name in self._live_parameters or name in ignored):
                raise NotFittedError(
                    f"This {type(self).__name__} was fitted with {name}={before!r}, but now has "
                    f"{name}={now!r}. Call fit again, or set it back."
                )

    def _defer(self, source: Source) -> Self:
        """Keep ``source``, to be solved with these parameters when a result is first read."""
        raise NotImplementedError

    def _restore(self, state: Fitted[Source, Model]) -> None:
        """Take a state that was saved or pickled, with the parameters that it was fitted with."""
        if state.solved is None:
            as_fitted = copy(self)
            as_fitted.__dict__.update(state.params)
            limits, state = state.known_limits, as_fitted._defer(state.source)._state
            state.known_limits = limits
        self.__dict__["_state"] = state

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(super().__getstate__())
        if self.__sklearn_is_fitted__():
            attributes["_state"] = pack(attributes["_state"])
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        # A parameter that is newer than the pickle has its default.
        parameters = signature(type(self)).parameters.values()
        defaults = {
            each.name: each.default for each in parameters if each.default is not each.empty
        }
        self.__dict__.update(defaults)
        super().__setstate__({key: each for key, each in attributes.items() if key != "_state"})
        if "_state" in attributes:
            self._restore(unpack(attributes["_state"]))

    def __copy__(self) -> Self:
        """Share the fitted state, which every later fit replaces and none changes."""
        twin = object.__new__(type(self))
        # scikit-learn changes its settings in place, such as that of `set_output`.
        own = ("_sklearn_output_config", "_metadata_request")
        twin.__dict__.update({k: deepcopy(v) if k in own else v for k, v in self.__dict__.items()})
        return twin

    def _to_output(self, x: Array, output: OutputSpec | None = None) -> Array:
        """Return a result as an array of its own, so that no write to it can reach the model."""
        output = output or self._state.output
        with output.backend.guard():
            result = output.backend.copy(output.array(x))
        return result if result.ndim else result[()]  # for NumPy, a scalar as in scikit-learn

    def _gives_frames(self) -> bool:
        """Whether scikit-learn will put the scores in a data frame, which takes host arrays."""
        own = getattr(self, "_sklearn_output_config", {})
        return own.get("transform", get_config()["transform_output"]) != "default"

    def _apply(self, function: Any, table: Table) -> Array:
        """Map rows as ``missing`` says."""
        self._check_unchanged()
        return apply(function, table, self.missing, self._imputer)

    @property
    def _imputer(self) -> Imputer | None:
        """What fills gaps under "impute". A fit that made none, as by `merge`, makes it now."""
        state = self._state
        if self.missing != "impute":
            return None
        if state.imputer is None:
            rank = int(self.n_components) if isinstance(self.n_components, Integral) else None
            state.imputer = imputer_from_moments(state.model.scaling.moments, rank)
        return state.imputer

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    @fitted
    def n_features_in_(self) -> int:
        """The number of columns, p."""
        return self._state.n_features

    @fitted
    def feature_names_in_(self) -> np.ndarray:
        """Shape (p,): the column names. It exists only if they were all strings."""
        from .._data.frames import Label

        names = self._state.output.names
        if names is None or any(isinstance(name, Label) for name in names):
            raise AttributeError("feature_names_in_ is set only by columns named with strings.")
        return np.array(names, dtype=object)

    @fitted
    def retention_(self) -> Retention | None:
        """The `Retention` of the rule that chose the count, or None if no rule did."""
        selection = self._state.model.selection
        return None if selection is None else selection.retention(self._state.output)

    @fitted
    def spectrum_(self) -> Spectrum:
        """The `Spectrum` of the fitted rows, as far as it was computed."""
        model = self._state.model
        if model.selection is not None:
            eig = model.selection.decomposition
        elif model.scaling.moments.full:
            eig = strategy.complete(strategy.routes_for(model.scaling, None))
        else:
            raise AttributeError("This fit formed no p x p matrix. Use pcr.spectrum(X).")
        return Spectrum(replace(eig, output=self._state.output), self._state.imputer)


def _same(before: Any, now: Any) -> bool:
    comparable = Real | np.bool_ | str | Rule  # a list of folds has no single truth value
    return before is now or (
        isinstance(before, comparable) and isinstance(now, comparable) and before == now
    )
