"""`pcr_backend.torch.PCA`. A run on a device has the data there."""

import copy
import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import pcr_backend as pcr
from pcr_backend.torch import PCA

from .devices import HAS_BACKWARD, HAS_FLOAT64, KIND, SIMULATED
from .support import ROOT, assert_close, centred, low, needs_autocast, truth

# A large mean makes the layer subtract it first, and a small one is left to the bias.
both_means = pytest.mark.parametrize("mean", [0.1, 1000])


@pytest.fixture
def rows(device):
    def make(mean=0.0, dtype=torch.float32, **options):
        if dtype == torch.float64 and not HAS_FLOAT64:
            pytest.skip("the device has no float64")
        return torch.tensor(low(600, 12, 3, **options) + mean, dtype=dtype, device=device)

    return make


def true_scores(x, k, scale=False):
    x = x.detach().cpu().double().numpy()
    return centred(x, scale) @ truth(x, scale)[1][:k].T


@both_means
@pytest.mark.parametrize("scale", [False, True])
def test_scores_and_attributes(rows, mean, scale):
    x = rows(mean)
    layer = PCA(3, scale=scale).fit(x)
    values, components = truth(x.cpu().numpy(), scale)
    assert_close(layer(x), true_scores(x, 3, scale), atol=2e-5)
    assert_close(layer.components_, components[:3], atol=1e-5)
    assert_close(layer.explained_variance_, values[:3], rtol=1e-5)
    assert_close(layer.explained_variance_ratio_, values[:3] / values.sum(), rtol=1e-5)
    assert_close(layer.mean_, x.cpu().double().mean(0), rtol=1e-6)
    assert repr(layer) == "PCA(in_features=12, out_features=3)"
    assert not list(layer.parameters())
    for buffer in layer.buffers():
        assert buffer.device == x.device and buffer.is_contiguous()
        assert buffer.untyped_storage().nbytes() == buffer.nbytes


def test_a_rule_chooses_from_a_loader_of_tuples(rows):
    x = rows()
    loader = DataLoader(TensorDataset(x.reshape(60, 10, 12), torch.arange(60)), batch_size=7)
    layer = PCA("broken_stick").fit(loader)
    assert layer.n_components_ == layer.retention_.n_components == 3
    assert_close(PCA(3).fit([x[:7], x[7:]])(x), layer(x), atol=2e-5)
    assert_close(layer(x), true_scores(x, 3), atol=2e-5)


def test_every_leading_axis_counts_samples_and_a_mask_drops_padding(rows):
    tokens = rows().reshape(20, 30, 12)
    mask = (torch.arange(30) < torch.arange(10, 30)[:, None]).to(tokens.device)
    layer = PCA(3).fit(tokens.masked_fill(~mask[..., None], 99), sample_weight=mask)
    assert layer(tokens).shape == (20, 30, 3) and layer(tokens[0, 0]).shape == (3,)
    assert layer(tokens[:0]).shape == (0, 30, 3)
    assert_close(layer(tokens)[mask], true_scores(tokens[mask], 3), atol=2e-5)


@both_means
def test_the_inverse_undoes_scaling_and_whitening(rows, mean):
    x = rows(mean, torch.float64)
    layer = PCA(None, scale=True, whiten=True).fit(x)
    assert_close(torch.cov(layer(x).T), np.eye(12), atol=1e-9)
    assert_close(layer.inverse(layer(x)), x, atol=1e-9)


@needs_autocast
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_and_autocast(rows, device, half):
    x = rows(20, half)
    with torch.autocast(device, half):
        layer = PCA(4).fit(x)
        scores = layer(x)
    assert scores.dtype == torch.float32 and torch.equal(scores, layer(x))
    assert_close(scores, true_scores(x, 4), atol=1e-4)
    for small in (layer.to(half), PCA(4).to(half).fit(x)):
        assert small(x).dtype == small.inverse(small(x)).dtype == half
        assert_close(small(x), true_scores(x, 4), atol=0.25)


@pytest.mark.skipif(not HAS_BACKWARD, reason="there is no autograd here")
@pytest.mark.filterwarnings("ignore:Some directions")
def test_gradients_reach_the_input_through_null_directions(rows):
    x = rows(50, torch.float64, noise=0)
    x[:, :4] = 0
    with torch.inference_mode():
        layer = PCA(6, whiten=True).fit(batch + 0 for batch in x.split(100))
    near = (x[:3] + 0.01).requires_grad_()
    assert torch.autograd.gradcheck(lambda each: layer.inverse(layer(each)), near)
    assert not layer(near)[:, 3:].any()


def test_a_fit_keeps_no_graph(rows):
    x = rows().requires_grad_()
    assert not any(buffer.requires_grad for buffer in PCA(2).fit(x * 2).buffers())
    assert x.requires_grad


@both_means
@pytest.mark.parametrize("target", ["fresh", "another size", "float32", "meta"])
def test_a_state_dict_brings_its_own_sizes(rows, device, mean, target):
    x, file = rows(mean, torch.float64), io.BytesIO()
    source = nn.Sequential(PCA("broken_stick", whiten=True).fit(x), nn.Tanh())
    torch.save(source.state_dict(), file)
    file.seek(0)
    layer = PCA(5).fit(x[:, :7]) if target == "another size" else PCA()
    layer = PCA(3).fit(x.float()) if target == "float32" else layer
    model = nn.Sequential(layer, nn.Tanh()).to("meta" if target == "meta" else device)
    model.load_state_dict(
        torch.load(file, weights_only=KIND not in SIMULATED), assign=target == "meta"
    )
    assert layer.n_components_ == 3
    assert torch.equal(model(x), source(x))
    assert torch.equal(layer.inverse(x[:, :3]), source[0].inverse(x[:, :3]))


def test_it_follows_to(rows, device):
    x = rows(1000)
    layer = PCA(3).to(device).fit(x.cpu())
    assert layer(x).device == x.device
    assert copy.deepcopy(layer).cpu().double()(x.cpu()).dtype == torch.float64
    assert layer.to("meta")(x.to("meta")).shape == (600, 3)


@pytest.mark.skipif(KIND in SIMULATED, reason="a simulated card has no compiler")
@both_means
def test_compile_and_export(rows, device, mean):
    x = rows(mean).requires_grad_()
    layer = PCA(3, whiten=True).fit(x)
    torch.compiler.reset()
    # On a CPU, the default compiler would spend most of a minute in the C++ compiler.
    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(layer, fullgraph=True, backend=backend)
    with torch.autocast(device, torch.bfloat16):
        assert_close(compiled(x), layer(x), atol=1e-5)
    compiled(x).sum().backward()
    assert_close(x.grad, layer.weight.sum(0).expand(600, 12), atol=1e-5)
    program = torch.export.export(layer, (x.detach(),), dynamic_shapes=[{0: torch.export.Dim.AUTO}])
    assert_close(program.module()(x[:7].detach()), layer(x[:7]), atol=1e-5)


def test_from_an_estimator_fitted_on_numpy():
    x = low(300, 8, 2) + 50
    estimator = pcr.PCA(0.9, scale=True).partial_fit(x[:100]).partial_fit(x[100:])
    assert_close(PCA.from_estimator(estimator)(torch.tensor(x)), estimator.transform(x), atol=1e-12)
    with pytest.raises(ValueError, match="stack of problems"):
        PCA.from_estimator(pcr.PCA(2).fit(x.reshape(3, 100, 8)))


def test_errors_change_nothing(rows):
    x = rows(1000)
    with pytest.raises(RuntimeError, match="not fitted"):
        PCA()(x)
    layer = PCA(3).fit(x)
    before = layer(x)
    with pytest.raises(ValueError, match="1 features, but PCA is expecting 12"):
        layer(x[:, :1])
    with pytest.raises(ValueError, match="NaN in column 4"):
        layer.fit(x.index_fill(1, torch.tensor(4, device=x.device), torch.nan))
    assert torch.equal(layer(x), before)


def test_scikit_learn_is_never_imported():
    code = (
        "import sys, torch; from pcr_backend.torch import PCA; "
        "x = torch.randn(99, 2) @ torch.randn(2, 9) + torch.randn(99, 9) / 9; PCA().fit(x)(x); "
        "sys.exit('sklearn' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_state_dict_of_release_0_1_0_loads():
    saved = torch.load(ROOT / "tests" / "saved" / "layer-v1.pt")
    x, layer = torch.tensor(low(600, 12, 3) + 1000, dtype=torch.float32), PCA()
    layer.load_state_dict(saved)
    assert_close(layer(x), true_scores(x, 3, scale=True), atol=2e-5)


def test_the_options_of_a_fitted_layer_cannot_change(rows):
    layer = PCA(3)
    layer.scale = True
    layer.fit(rows())
    with pytest.raises(AttributeError, match="Fit a new layer with whiten=True"):
        layer.whiten = True
    assert (layer.scale, layer.whiten) == (True, False)
