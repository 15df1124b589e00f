"""A fitted model's state: a fit that is solved only when a result is asked for."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from operator import or_
from typing import Any, Generic, Protocol, TypeVar

from sklearn.exceptions import NotFittedError

from pcr_kernels import Array, Backend, backend_for

from .._data.output import OutputSpec
from .._data.sample import RowSample
from .._models.calibration import limits_of
from .._models.diagnosis.limits import Limits
from .._models.projection import Projection
from .._models.regression.model import Regression
from .._sources.missing import Imputer


class _Source(Protocol):
    @property
    def backend(self) -> Backend: ...
    @property
    def output(self) -> OutputSpec: ...
    @property
    def reference(self) -> RowSample | None: ...


#: The mergeable statistics that ``partial_fit`` adds to, and what is solved from them.
Source = TypeVar("Source", bound=_Source)
Model = TypeVar("Model", bound=Projection | Regression)


class Fitted(Generic[Source, Model]):
    """What a fit leaves behind.

    scikit-learn forbids attributes that change after a fit, so whatever is computed on demand is
    cached in here.
    """

    def __init__(
        self,
        source: Source,
        n_features: int,
        *,
        model: Model | None = None,
        solve: Callable[[], Model] | None = None,
        imputer: Imputer | None = None,
    ) -> None:
        self.source = source
        self.output: OutputSpec = source.output
        self.n_features, self.imputer = n_features, imputer
        self.solved, self._solve = model, solve
        self.known_limits: Limits | None = None
        self.params: dict[str, Any] = {}  # the estimator's parameters at the time of the fit
        self.results: dict[str, Any] = {}
        self._originals: dict[str, Array] = {}  # of the arrays among the results

    @property
    def model(self) -> Model:
        if self.solved is None:
            assert self._solve is not None
            try:
                with self.source.backend.guard():
                    model = self._solve()
            except ValueError as error:  # most often too few rows, so far
                raise NotFittedError(str(error)) from error
            warn(model.warnings)
            self.solved = model
        return self.solved

    @property
    def limits(self) -> Limits:
        if self.known_limits is None:
            self.known_limits = limits_of(self.model, self.source.reference)
        return self.known_limits

    def measured_limits(self) -> Limits | None:
        """The limits, if they rest on a sample of the rows: a saved state has no rows to redo it.

        A fit that is still pending is solved for them alone, and stays pending.
        """
        if self.known_limits is None and self.source.reference is not None:
            with suppress(ValueError), self.source.backend.guard():  # most often too few rows
                model = self.solved or (self._solve and self._solve())
                self.known_limits = limits_of(model, self.source.reference)  # type: ignore[arg-type]
        return self.known_limits

    def show(self, name: str, value: Any) -> None:
        """Cache a fitted attribute. An array is copied, so that no write can reach the model."""
        if getattr(value, "ndim", 0) or hasattr(value, "__dlpack__"):
            original, value = value, backend_for(value).copy(value)
            self.results[name], self._originals[name] = value, original
        else:
            self.results[name] = value

    def check_unwritten(self) -> None:
        """Raise if the user has written to a fitted array, which the model would ignore.

        The write itself cannot be refused: tensors have no read-only flag, and NumPy's makes
        PyTorch warn and Cython fail when they are given the array.
        """
        originals = self._originals.copy()  # another thread may be adding to it
        changed = {name: _differs(self.results.get(name, x), x) for name, x in originals.items()}
        if not reduce(or_, changed.values(), False):  # on a GPU, one wait for them all
            return
        written = [name for name, differs in changed.items() if differs]
        for name in written:
            self._originals.pop(name, None)
            self.results.pop(name, None)
        raise ValueError(
            f"{' and '.join(written)} changed in place, but a fitted model cannot be edited, "
            "so it has gone back to the fitted values. Change a copy of the array instead."
        )


def _differs(shown: Array, original: Array) -> Array:
    if shown.shape != original.shape:
        return True
    backend = backend_for(original)
    differs = backend.xp.any((shown != original) & (original == original))  # NaN stays NaN
    return bool(differs) if backend.is_host else differs


def warn(messages: tuple[str, ...]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
