"""What takes a fitted estimator to production: a small copy, another device, or ONNX."""

from collections.abc import Callable
from copy import copy
from typing import Any, Self

from .._data.linear import Linear
from .._data.reading import read_array
from . import onnx_graph
from .base import Estimator
from .pickling import moved
from .state import Fitted, Model, Source, warn


class Shippable(Estimator[Source, Model]):
    """An estimator whose work, once it is fitted, is one affine map of rows."""

    def compact(self) -> Self:
        """Return a copy that maps rows as this model does, with no p x p matrix.

        It takes no more rows and no more components. A regressor keeps only its coefficients.

        Returns
        -------
        model

        Examples
        --------
        >>> import pickle
        >>> pca = pcr.PCA(2).fit(np.random.default_rng(0).normal(size=(1000, 300)))
        >>> len(pickle.dumps(pca)) // len(pickle.dumps(pca.compact())) > 30
        True
        """
        self._check_unchanged()
        imputer, small = self._imputer, copy(self)
        if getattr(self.n_components, "queries", None) is not None:  # they are data too
            small.n_components = self._state.model.k
        small._state = self._compact_state()
        small._state.imputer = imputer
        return small

    def to(self, like: Any) -> Self:
        """Return a copy of this model in another array library, or on another device.

        Parameters
        ----------
        like : array
            The copy takes this array's library and device. It keeps its own dtype.

        Returns
        -------
        model

        Examples
        --------
        >>> import torch
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> pcr.PCA(1).fit(x).to(torch.empty(0)).explained_variance_
        tensor([6.], dtype=torch.float64)
        """
        if isinstance(like, str) or type(like).__name__ in ("device", "Device", "dtype"):
            raise TypeError(
                f"to takes an array that is where the model should be, not {like!r}. "
                "For instance: model.to(torch.empty(0, device='cuda'))."
            )
        table, twin = read_array(like, "like"), copy(self)
        twin._restore(moved(self._state, table.backend, table.output.backend))
        return twin

    def to_onnx(self) -> Any:
        """Return `transform`, or a regressor's `predict`, as an ONNX model. This needs onnx.

        Its input ``X`` has shape (rows, p), and the dtype of the fit. NaN passes through.

        Returns
        -------
        onnx.ModelProto

        Examples
        --------
        >>> from onnxruntime import InferenceSession
        >>> x = np.array([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> session = InferenceSession(pcr.PCA(1).fit(x).to_onnx().SerializeToString())
        >>> session.run(None, {"X": np.array([[2.0, 7.0]])})
        [array([[2.]])]
        """
        name, dtype, flat = self._result()
        return onnx_graph.model(
            self._exported(dtype), (self._state.output.dtype, dtype), name, flat
        )

    def onnx_shape_calculator(self) -> Callable[[Any], None]:
        """A hook by which skl2onnx converts a pipeline that holds this model."""

        def declare(operator: Any) -> None:
            linear = self._linear(self._state.output.dtype, onnx_graph.feeds_a_step(operator))
            onnx_graph.declare_step(operator, linear.matrix.shape[-1])

        return declare

    def onnx_converter(self) -> Callable[[Any, Any, Any], None]:
        """The other hook of skl2onnx."""

        def convert(scope: Any, operator: Any, container: Any) -> None:
            linear = self._exported(
                onnx_graph.step_dtype(operator), onnx_graph.feeds_a_step(operator)
            )
            onnx_graph.add_step(linear, operator, container)

        return convert

    def _exported(self, dtype: str, scores: bool = False) -> Linear:
        linear = self._linear(dtype, scores)
        if linear.matrix.ndim > 2:
            raise ValueError("ONNX takes one model, but this fit is a stack of problems.")
        if self.missing == "impute":
            warn(("The ONNX model does not impute: a row with NaN gives NaN.",))
        return linear

    def _compact_state(self) -> Fitted[Source, Model]:
        raise NotImplementedError

    def _linear(self, dtype: str, scores: bool = False) -> Linear:
        """The model's map, for results of this dtype. With ``scores``, that of `transform`."""
        raise NotImplementedError

    def _result(self) -> tuple[str, str, bool]:
        """What that map gives: its name, its dtype, and whether it has only one axis."""
        raise NotImplementedError
