"""PCA as a layer of a PyTorch model."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import torch
from torch import Tensor, nn

from pcr_kernels import Array, backend_for, shown

from ._data.batched import is_batched
from ._data.flags import check_flags
from ._data.reading import read_table
from ._layer.affine import NOT_FITTED, affine, check_range
from ._layer.batches import Layout
from ._layer.waiting import StaleBuffers
from ._models.projection import Projection
from ._models.selection import check_streamable, read_choice, wanted_sample
from ._solvers.strategy import Source
from ._solvers.whitening import Whiten, Whitening
from ._sources.intake import Intake
from ._sources.pca_source import ToMoments, open_source
from ._sources.running import RunningMoments
from .rules import DEFAULT, NComponents, Retention

__all__ = ["PCA"]

_MAP = ("shift", "weight", "bias")
_BUFFERS = (
    "components_",
    "mean_",
    "explained_variance_",
    "explained_variance_ratio_",
    *_MAP,
    "inverse_weight",
)
_BUILT_IN = ("n_components", "scale", "center", "whiten", "whiten_eps")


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
    center : bool
        If False, the mean is left in, and this is the truncated SVD of the samples.
    whiten : bool or "zca"
        Give each score unit variance. Directions past the rank score 0. "zca" then turns the scores
        back to the input's p axes.
    whiten_eps : float
        The share of the mean eigenvalue that whitening adds to each, so that none is magnified
        without limit.
    dim : int
        The axis that holds the features, in the input and in the output. The others count samples.
    key : str, optional
        Which entry of a dict holds the features. By default that is ``sentence_embedding``,
        ``last_hidden_state`` or ``token_embeddings``, or else its only table of floats.
    device : {None, "auto", "cpu", "cuda"}
        Where `fit` computes. By default that is the module's GPU, if it has been moved to one,
        and otherwise where the data are.

    Attributes
    ----------
    components_ : tensor of shape (k, p)
    mean_ : tensor of shape (p,)
    explained_variance_, explained_variance_ratio_ : tensors of shape (k,)

    Examples
    --------
    >>> import torch
    >>> from pcr_backend.torch import PCA
    >>> x = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
    >>> PCA(1).fit(x)
    PCA(in_features=2, out_features=1)
    """

    n_components: NComponents
    scale: bool
    whiten: Whiten
    fit_device: Any
    # A pickle may lack these.
    center, whiten_eps, dim, key = True, 0.0, -1, None
    _seen: RunningMoments | None = None  # what `partial_fit` adds to

    components_: Tensor
    mean_: Tensor
    explained_variance_: Tensor
    explained_variance_ratio_: Tensor
    # Scores are (x - shift) @ weight.T + bias. The shift is empty where the mean is small
    # enough to be left to the bias. `to_linear` gives the map with no shift.
    shift: Tensor
    weight: Tensor
    bias: Tensor
    inverse_weight: Tensor

    def __init__(
        self,
        n_components: NComponents = DEFAULT,
        *,
        scale: bool = False,
        center: bool = True,
        whiten: Whiten = False,
        whiten_eps: float = 0.0,
        dim: int = -1,
        key: str | None = None,
        device: Any = None,
    ) -> None:
        super().__init__()
        read_choice(n_components)
        check_flags(scale=scale, center=center)
        Whitening.read(whiten, whiten_eps)
        if not isinstance(dim, Integral):
            raise ValueError(f"dim={dim!r} must be a whole number: the axis of the features.")
        vars(self).update(  # `nn.Module.__setattr__` would take a tenth of a small fit
            n_components=n_components,
            scale=scale,
            center=center,
            whiten=whiten,
            whiten_eps=whiten_eps,
            dim=int(dim),
            key=key,
            fit_device=device,
        )
        self._buffers.update({name: torch.empty(0, dtype=torch.float32) for name in _BUFFERS})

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
        layer = cls(
            estimator.n_components,
            scale=model.scaling.scale,
            center=model.scaling.moments.is_centred,
            whiten=model.whitening.kind,
            whiten_eps=model.whitening.eps,
        )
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
        x : tensor of shape (..., p), dict, or iterable of batches such as a ``DataLoader``
            Each batch is as `partial_fit` takes it.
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
        check_flags(progress=progress)
        layout = Layout(self.dim, self.key)
        if layout.is_many(x) and not is_batched(x):
            x = layout.tables(x)
        else:
            x, sample_weight = layout.rows(x, sample_weight)
        intake = Intake("error", self._fit_device(), progress, process_group)
        with shown(progress):
            source, *_ = open_source(
                intake, self._reduction("PCA.fit"), x, sample_weight, center=self.center
            )
            return self._adopt(self._solved(source, process_group))

    def partial_fit(self, x: Any, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The result equals one fit of all the samples so far.

        The components are found only when the layer is next used or read.

        Parameters
        ----------
        x : tensor of shape (..., p), tuple or dict
            A tuple has the features first. Its second item is their mask if it marks the padding of
            their sequences. A dict's mask is its ``attention_mask``.
        sample_weight : tensor of shape (...), optional
            How many times each sample counts, so an attention mask leaves out the padding. It
            takes the place of the batch's own mask.

        Returns
        -------
        self

        Examples
        --------
        >>> import torch
        >>> from pcr_backend.torch import PCA
        >>> x = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5], [99.0, 99.0]])
        >>> layer = PCA(2).partial_fit(x[:2]).partial_fit(x[2:], torch.tensor([1, 1, 0]))
        >>> layer.explained_variance_
        tensor([6.0000, 1.5000])
        """
        before, buffers = self._seen, self._stale_buffers
        if before is None and buffers["components_"].numel():
            raise RuntimeError(
                "This layer was loaded, and a saved layer does not hold the moments that "
                "partial_fit adds to. Start a new layer, or use pcr.PCA, which pcr.save can resume."
            )
        table = read_table(*Layout(self.dim, self.key).rows(x, sample_weight))
        if before is not None and before.output.backend is not table.output.backend:
            home = replace(before.output, backend=table.output.backend)  # the model has moved
            before = RunningMoments(before.moments.on(table.backend, home))
        intake = Intake("error", self._fit_device())
        after = intake.extend(self._reduction("PCA.partial_fit"), before, table)
        check_streamable(read_choice(self.n_components), after.shape[-1], after.sample)
        vars(self).update(_seen=after, _buffers=StaleBuffers(buffers, self._catch_up))
        return self

    def forward(self, x: Any) -> Any:
        """Project on the components. As in any layer, NaN passes through.

        Parameters
        ----------
        x : tensor of shape (..., p), or a dict that holds one

        Returns
        -------
        tensor of shape (..., k)
            For a dict, a copy of it with the scores in the place of the features.

        Examples
        --------
        >>> import torch
        >>> from pcr_backend.torch import PCA
        >>> x = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> PCA(1).fit(x)(torch.tensor([2.0, 7.0]))
        tensor([2.])
        """
        if not isinstance(x, Tensor):
            if not isinstance(x, Mapping):
                raise TypeError(
                    f"The layer maps a tensor, or a dict, and not a {type(x).__name__}."
                )
            key, batch = Layout(self.dim, self.key).key_in(x), copy(x)
            batch[key] = self.forward(x[key])  # type: ignore[index]
            return batch
        own: dict[str, Any] = self._buffers  # `nn.Module.__getattr__` is slow beside one row
        return affine(x, self._axis(x), own["shift"], own["weight"], own["bias"])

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
        return affine(scores, self._axis(scores), None, self.inverse_weight, self.mean_)

    def to_linear(self) -> nn.Linear:
        """Return the whole map as one frozen ``nn.Linear``, which acts on the last axis.

        That takes the mean off after the product, which loses digits where a mean is many
        standard deviations from 0.

        Returns
        -------
        torch.nn.Linear

        Examples
        --------
        >>> import torch
        >>> from pcr_backend.torch import PCA
        >>> x = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.5], [0.0, -1.5]])
        >>> PCA(1).fit(x + 10).to_linear()(torch.tensor([12.0, 7.0]))
        tensor([2.])
        """
        weight, bias = self.weight, self.bias
        if not weight.numel():
            raise RuntimeError(NOT_FITTED)
        if self.shift.numel():
            bias = bias.cpu().double() - weight.cpu().double() @ self.shift.cpu().double()
            check_range("bias", bias, weight.dtype)
        with torch.inference_mode(False):
            layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
            layer.weight = nn.Parameter(weight.clone(), requires_grad=False)
            layer.bias = nn.Parameter(bias.to(weight.dtype, copy=True).to(weight.device), False)
        return layer

    @property
    def retention_(self) -> Retention | None:
        """The result of the rule that chose the count, if any. It is not in ``state_dict``."""
        self._catch_up()
        return vars(self).get("retention_")

    @property
    def n_components_(self) -> int:
        """The number of components kept, or 0 before a fit."""
        return self.components_.shape[0]

    @property
    def n_features_in_(self) -> int:
        """The number of features, p, or 0 before a fit."""
        return self.mean_.shape[0]

    def __setattr__(self, name: str, value: Any) -> None:
        solved = name in _BUILT_IN and not isinstance(self._buffers, StaleBuffers)
        if solved and self.n_components_ and value != getattr(self, name):
            raise AttributeError(
                f"{name} is built into a fitted layer's weights. Fit a new layer with "
                f"{name}={value!r}."
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        self._catch_up()
        return {name: x for name, x in super().__getstate__().items() if name != "_seen"}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__setstate__(deepcopy(self.__getstate__(), memo) | {"_seen": self._seen})
        return twin

    def extra_repr(self) -> str:
        if isinstance(self._buffers, StaleBuffers):
            return f"n_components={self.n_components!r}, not solved for its latest batches"
        if not self.n_components_:
            return f"n_components={self.n_components!r}, not fitted"
        axis = "" if self.dim == -1 else f", dim={self.dim}"
        return f"in_features={self.n_features_in_}, out_features={self.weight.shape[0]}{axis}"

    @property
    def _stale_buffers(self) -> dict[str, Any]:
        """The buffers as they are, though batches may have come since."""
        buffers = self._buffers
        return buffers.stale if isinstance(buffers, StaleBuffers) else buffers

    def _axis(self, x: Tensor) -> int:
        return x.ndim - 1 if self.dim == -1 else Layout(self.dim, self.key).axis(x.ndim)

    def _fit_device(self) -> Any:
        weight = self._stale_buffers["weight"]
        return self.fit_device or (weight.device if weight.is_cuda else None)

    def _reduction(self, caller: str) -> ToMoments:
        return ToMoments("error", caller, wanted_sample(read_choice(self.n_components)))

    def _solved(self, source: Source, process_group: Any = None) -> Projection:
        check_flags(scale=self.scale, center=self.center)
        model = Projection.fit(
            source,
            read_choice(self.n_components),
            scale=self.scale,
            whitening=Whitening.read(self.whiten, self.whiten_eps),
            process_group=process_group,
        )
        for message in model.warnings:
            warnings.warn(message, stacklevel=3)
        return model

    def _catch_up(self) -> None:
        """Solve for the batches that `partial_fit` has added since the buffers were set."""
        if isinstance(self._buffers, StaleBuffers):
            assert self._seen is not None
            with self._seen.backend.guard():
                self._adopt(self._solved(self._seen.moments.about(self.center)))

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
            retention = selection.retention(eig.output)
        buffers = self._stale_buffers
        buffers.update({name: self._placed(name, x, x.device) for name, x in tensors.items()})
        seen = RunningMoments(model.scaling.moments.centred)
        vars(self).update(_buffers=buffers, _seen=seen, retention_=retention)
        return self

    def _placed(self, name: str, new: Tensor, device: torch.device) -> Tensor:
        """Return a new buffer. A device or dtype that the module was moved to wins over its own."""
        old = self._stale_buffers[name]
        dtype = new.dtype if old.dtype == torch.float32 else old.dtype
        device = device if old.is_cpu or old.is_meta else old.device
        if dtype == torch.float64 and not backend_for(old.new_empty(0, device=device)).has_float64:
            check_range(name, new, dtype := torch.float32)
            new = new.float()
        elif name in _MAP:
            check_range(name, new, dtype)
        with torch.inference_mode(False):  # or no gradient could pass through it later
            return torch.empty(new.shape, dtype=dtype, device=device).copy_(new)

    def _apply(self, convert: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `to`, `half` and their like call. They must not make the map infinite."""
        with suppress(ValueError):  # it comes again when the layer is used, unless this cures it
            self._catch_up()
        waiting, buffers = self._buffers, self._stale_buffers
        dtype = convert(buffers["weight"].new_empty(0)).dtype
        for name in _MAP:
            check_range(name, buffers[name], dtype)
        vars(self)["_buffers"] = buffers
        try:
            return super()._apply(convert, recurse)
        finally:
            vars(self)["_buffers"] = waiting

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        buffers = self._stale_buffers
        for name in _MAP:
            if isinstance(state.get(prefix + name), Tensor) and buffers[name].element_size() < 4:
                check_range(name, state[prefix + name], buffers[name].dtype)
        if prefix + "weight" in state:
            vars(self).update(_buffers=buffers, _seen=None, retention_=None)
        # The sizes are learnt, so they too must come from the saved state.
        for name in _BUFFERS:
            saved, own = state.get(prefix + name), buffers[name]
            if not isinstance(saved, Tensor):
                continue
            narrower = own.dtype == torch.float32 and saved.dtype == torch.float64
            if saved.shape != own.shape or narrower or not own.numel():
                buffers[name] = self._placed(name, saved.detach(), own.device)
        super()._load_from_state_dict(state, prefix, *rest)


def _tensor(x: Array) -> Tensor:
    return x if isinstance(x, Tensor) else torch.tensor(backend_for(x).to_numpy(x))
