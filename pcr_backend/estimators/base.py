"""What the estimators share: a fit that is solved only when a result is asked for."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from pcr_kernels import Array

from ..home import Home
from ..missing import Imputer, apply
from ..rules import Retention
from ..spectra import Spectrum
from ..table import Table

Result = TypeVar("Result")


class Fitted:
    """A model's state.

    scikit-learn forbids attributes that change after a fit, so whatever is computed on demand is
    cached in here.
    """

    def __init__(
        self,
        source: Any,
        n_features: int,
        *,
        model: Any = None,
        solve: Callable[[], Any] | None = None,
        pending: dict[str, Any] | None = None,
        imputer: Imputer | None = None,
    ) -> None:
        self.source = source  # the mergeable statistics that partial_fit adds to
        self.home: Home = source.home
        self.n_features, self.imputer = n_features, imputer
        self.solved, self._solve = model, solve
        self.pending = pending  # the parameters that `solve` was made with
        self.results: dict[str, Any] = {}

    @property
    def model(self) -> Any:
        if self.solved is None and self._solve is not None:
            try:
                with self.source.backend.guard():
                    model = self._solve()
            except ValueError as error:  # most often too few rows, so far
                raise NotFittedError(str(error)) from error
            warn(model.warnings)
            self.solved = model
        return self.solved

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "results": {}}


def warn(messages: tuple[str, ...]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)


def fitted(compute: Callable[[Any], Result]) -> Result:
    """Declare a fitted attribute, which is computed when it is first read."""

    @wraps(compute)
    def read(self: "Estimator") -> Result:
        state = self._fitted
        if compute.__name__ not in state.results:
            with state.source.backend.guard():
                state.results[compute.__name__] = compute(self)
        return state.results[compute.__name__]

    return property(read)  # type: ignore[return-value]


class Estimator(BaseEstimator):
    _state: Fitted
    missing: str

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    def _defer_solve(self, source: Any, n_features: int, solve: Callable[[], Any]) -> Self:
        self._state = Fitted(source, n_features, solve=solve, pending=self.get_params(False))
        return self

    def _give(self, x: Array) -> Array:
        """Return a result as an array of its own, so that no write to it can reach the model."""
        home = self._fitted.home
        with home.backend.guard():
            given = home.backend.copy(home.give(x))
        return given if given.ndim else given[()]  # for NumPy, a scalar as in scikit-learn

    def _apply(self, function: Any, table: Table) -> Array:
        """Map rows as ``missing`` says."""
        return apply(function, table, self.missing, self._state.imputer)

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing != "error"
        return tags

    @fitted
    def n_features_in_(self) -> int:
        return self._fitted.n_features

    @fitted
    def feature_names_in_(self) -> np.ndarray:
        if self._fitted.home.names is None:
            raise AttributeError("feature_names_in_ is set only by a fit on named columns.")
        return np.array(self._fitted.home.names, dtype=object)

    @fitted
    def retention_(self) -> Retention | None:
        return self._fitted.model.chosen.retention(self._fitted.home)

    @fitted
    def spectrum_(self) -> Spectrum:
        return Spectrum(replace(self._fitted.model.chosen.decomposition, home=self._fitted.home))
