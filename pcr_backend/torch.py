"""PCA as a layer of a PyTorch model."""

import warnings
from math import prod
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pcr_kernels import Array, backend_for, shown

from ._data.batched import is_batched
from ._data.flags import check_flags
from ._data.reading import is_stream
from ._models.projection import Projection
from ._models.selection import read_choice
from ._sources.intake import Intake, batches
from ._sources.pca_source import open_source
from .rules import DEFAULT, NComponents, Retention

__all__ = ["PCA"]

_BUFFERS = (
    *("components_", "mean_", "explained_variance_", "explained_variance_ratio_"),
    *("shift", "weight", "bias", "inverse_weight"),
)


class PCA(nn.Module):
    """A fixed projection onto principal components. Fit it, then call it on (..., p) tensors.

    Everything fitted is a buffer: it is saved in ``state_dict``, follows ``to``, and is never
    trained. Gradients flow to the input. The output has the wider of the input's and the
    module's dtypes, with or without autocast.

    Parameters
    ----------
    n_components : int, float, str, rule or None
        A count, a share of the variance, a retention rule or its name, or None for all.
    scale : bool
        Analyse the correlation matrix, not the covariance matrix.
    whiten : bool
        Give each score unit variance. Directions past the rank score 0.
    device : {None, "auto", "cpu", "cuda"}
        Where `fit` computes. By default that is the module's GPU, if it has been moved to one,
        and otherwise where the data are.

    Attributes
    ----------
    components_ : tensor of shape (k, p)
    mean_ : tensor of shape (p,)
    explained_variance_, explained_variance_ratio_ : tensors of shape (k,)
    retention_ : Retention or None
        The rule's result in the last `fit`. It is not saved in ``state_dict``.

    Examples
    --------
    >>> import torch
    >>> from pcr_backend.torch import PCA
    >>> x = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
    >>> PCA(1).fit(x)
    PCA(in_features=2, out_features=1)
    """

    components_: Tensor
    mean_: Tensor
    explained_variance_: Tensor
    explained_variance_ratio_: Tensor
    # Scores are (x - shift) @ weight.T + bias. The shift is empty where the mean is small
    # enough to be left to the bias.
    shift: Tensor
    weight: Tensor
    bias: Tensor
    inverse_weight: Tensor

    def __init__(
        self,
        n_components: NComponents = DEFAULT,
        *,
        scale: bool = False,
        whiten: bool = False,
        device: Any = None,
    ) -> None:
        super().__init__()
        read_choice(n_components)
        check_flags(scale=scale, whiten=whiten)
        self.n_components, self.scale, self.whiten = n_components, scale, whiten
        self.fit_device = device
        self.retention_: Retention | None = None
        for name in _BUFFERS:
            self.register_buffer(name, torch.empty(0, dtype=torch.float32))

    @classmethod
    def from_estimator(cls, estimator: Any) -> Self:
        """Return the layer that does what a fitted estimator does.

        Parameters
        ----------
        estimator : pcr_backend.PCA
            Fitted to one table, in any array library.

        Returns
        -------
        PCA

        Examples
        --------
        >>> import torch
        >>> from pcr_backend.torch import PCA
        >>> x = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> PCA.from_estimator(pcr.PCA(2).fit(x)).explained_variance_
        tensor([6.0000, 1.5000])
        """
        model: Projection = estimator._model
        layer = cls(estimator.n_components, scale=model.scaling.scale, whiten=model.whiten)
        return layer._adopt(model)

    def fit(
        self,
        x: Any,
        sample_weight: Any = None,
        *,
        progress: bool = False,
        process_group: Any = None,
    ) -> Self:
        """Find the components, and set the buffers.

        Parameters
        ----------
        x : tensor of shape (..., p), or iterable of them such as a ``DataLoader``
            Every leading axis counts samples. Of a batch that is a tuple, the first item is used.
        sample_weight : tensor of shape (...), optional
            How many times each sample counts, so an attention mask leaves out the padding.
        progress : bool
            Show a progress bar for each long stage of the work.
        process_group : torch.distributed.ProcessGroup, optional
            Every rank passes its own shard, and gets the same fit of them all.

        Returns
        -------
        self

        Examples
        --------
        >>> import torch
        >>> from pcr_backend.torch import PCA
        >>> x = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> PCA(2).fit([x[:2], x[2:]]).explained_variance_
        tensor([6.0000, 1.5000])
        """
        check_flags(scale=self.scale, whiten=self.whiten, progress=progress)
        if is_stream(tuple(x[:1]) if isinstance(x, list) else x) and not is_batched(x):
            x = (_as_rows(batch) for batch, *_ in batches(x, False))
        elif getattr(x, "ndim", 0) > 2:
            if tuple(getattr(sample_weight, "shape", ())) == tuple(x.shape[:-1]):
                sample_weight = sample_weight.reshape(-1)
            x = _as_rows(x)
        device = self.fit_device or (self.weight.device if self.weight.is_cuda else None)
        with shown(progress):
            source, _ = open_source(
                Intake("error", device, progress, process_group), x, sample_weight, None, "PCA.fit"
            )
            choice = read_choice(self.n_components)
            model = Projection.fit(
                source, choice, scale=self.scale, whiten=self.whiten, process_group=process_group
            )
        for message in model.warnings:
            warnings.warn(message, stacklevel=2)
        return self._adopt(model)

    def forward(self, x: Tensor) -> Tensor:
        """Project on the components. As in any layer, NaN passes through.

        Parameters
        ----------
        x : tensor of shape (..., p)

        Returns
        -------
        tensor of shape (..., k)

        Examples
        --------
        >>> import torch
        >>> from pcr_backend.torch import PCA
        >>> x = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> PCA(1).fit(x)(torch.tensor([2.0, 7.0]))
        tensor([2.])
        """
        own: dict[str, Any] = self._buffers  # `nn.Module.__getattr__` is slow beside one row
        return _affine(x, own["shift"], own["weight"], own["bias"])

    def inverse(self, scores: Tensor) -> Tensor:
        """Return the rows that these scores stand for.

        Parameters
        ----------
        scores : tensor of shape (..., k)

        Returns
        -------
        tensor of shape (..., p)

        Examples
        --------
        >>> import torch
        >>> from pcr_backend.torch import PCA
        >>> x = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> PCA(1).fit(x + 10).inverse(torch.tensor([2.0]))
        tensor([12., 10.])
        """
        return _affine(scores, None, self.inverse_weight, self.mean_)

    @property
    def n_components_(self) -> int:
        """The number of components kept, or 0 before a fit."""
        return self.components_.shape[0]

    @property
    def n_features_in_(self) -> int:
        """The number of features, p, or 0 before a fit."""
        return self.mean_.shape[0]

    def __setattr__(self, name: str, value: Any) -> None:
        fitted = name in ("n_components", "scale", "whiten") and name in vars(self)
        if fitted and self.n_components_ and value != getattr(self, name):
            raise AttributeError(
                f"{name} is built into a fitted layer's weights. Fit a new layer with "
                f"{name}={value!r}."
            )
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        if not self.n_components_:
            return f"n_components={self.n_components!r}, not fitted"
        return f"in_features={self.n_features_in_}, out_features={self.n_components_}"

    def _adopt(self, model: Projection) -> Self:
        selection, eig = model.selection, model.selection.decomposition
        if selection.counts.ndim:
            raise ValueError("A layer holds one projection, but this fit is a stack of problems.")
        forward, backward = model.forward(eig.output.dtype), model.backward(eig.output.dtype)
        with eig.backend.guard():
            arrays = {
                "components_": model.vectors,
                "mean_": model.scaling.mean,
                "explained_variance_": eig.in_input_units(model.values),
                "explained_variance_ratio_": eig.shares(model.values),
                "shift": forward.bias[0, :0] if forward.shift is None else forward.shift[0, :],
                "weight": forward.matrix.mT,
                "bias": forward.bias[0, :],
                "inverse_weight": backward.matrix.mT,
            }
            tensors = {
                name: _tensor(eig.output.array(x, forward.dtype)) for name, x in arrays.items()
            }
            self.retention_ = selection.retention(eig.output)
        for name, tensor in tensors.items():
            self._replace(name, tensor, tensor.device)
        return self

    def _replace(self, name: str, new: Tensor, device: torch.device) -> None:
        """Set a buffer. A device or dtype that the module was moved to wins over the new one."""
        old = getattr(self, name)
        dtype = new.dtype if old.dtype == torch.float32 else old.dtype
        device = device if old.is_cpu or old.is_meta else old.device
        if dtype == torch.float64 and not backend_for(old.new_empty(0, device=device)).has_float64:
            new, dtype = _narrowed(new, device), torch.float32
        with torch.inference_mode(False):  # or no gradient could pass through it later
            setattr(self, name, torch.empty(new.shape, dtype=dtype, device=device).copy_(new))

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        # The sizes are learnt, so they too must come from the saved state.
        for name in _BUFFERS:
            saved, own = state.get(prefix + name), getattr(self, name)
            if not isinstance(saved, Tensor):
                continue
            narrower = own.dtype == torch.float32 and saved.dtype == torch.float64
            if saved.shape != own.shape or narrower or not own.numel():
                self._replace(name, saved.detach(), own.device)
        super()._load_from_state_dict(state, prefix, *rest)


def _affine(x: Tensor, shift: Tensor | None, weight: Tensor, bias: Tensor) -> Tensor:
    width = weight.shape[-1]
    if x.shape[-1] != width:
        if not width:
            raise RuntimeError("This PCA is not fitted yet. Call fit or load_state_dict first.")
        raise ValueError(f"The input has {x.shape[-1]} features, but PCA is expecting {width}.")
    if x.dtype != weight.dtype:
        dtype = torch.promote_types(x.dtype, weight.dtype)
        x, weight, bias = x.to(dtype), weight.to(dtype), bias.to(dtype)
    if shift is not None and shift.numel():
        x = x - shift
    kind = "cpu" if x.is_cpu else x.device.type
    if kind != "meta" and torch.is_autocast_enabled(kind):
        # In half precision, the rounding of the large scores would swamp the small ones.
        with torch.autocast(kind, enabled=False):
            return linear(x, weight, bias)
    return linear(x, weight, bias)


def _narrowed(x: Tensor, device: torch.device) -> Tensor:
    if not x.float().isfinite().all():
        raise ValueError(
            f"This layer has values beyond the range of float32, and {device} has no float64. "
            "Rescale the columns, or keep the layer on the CPU."
        )
    return x.float()


def _as_rows(x: Any) -> Any:
    return x.reshape(prod(x.shape[:-1]), x.shape[-1]) if getattr(x, "ndim", 0) > 2 else x


def _tensor(x: Array) -> Tensor:
    return x if isinstance(x, Tensor) else torch.tensor(backend_for(x).to_numpy(x))
