"""What the estimators share: a fit that is solved only when a result is asked for."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from ..home import Home

Result = TypeVar("Result")


class Fitted:
    """A model's state. scikit-learn forbids attributes that change after a fit, so results that
    are computed on demand are cached in here."""

    def __init__(
        self, home: Home, n_features: int, source: Any, solve: Callable[[], Any] | None, model: Any
    ) -> None:
        self.home, self.n_features = home, n_features
        self.source = source  # the mergeable statistics that partial_fit adds to
        self._solve, self._model = solve, model
        self.results: dict[str, Any] = {}

    @property
    def model(self) -> Any:
        if self._model is None and self._solve is not None:
            model = self._solve()
            warn(model.warnings)
            self._model = model
        return self._model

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

    @property
    def _fitted(self) -> Fitted:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._state

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = tags.input_tags.sparse = True
        return tags

    @fitted
    def n_features_in_(self) -> int:
        return self._fitted.n_features

    @fitted
    def feature_names_in_(self) -> np.ndarray:
        if self._fitted.home.names is None:
            raise AttributeError("feature_names_in_ is set only by a fit on named columns.")
        return np.array(self._fitted.home.names, dtype=object)
