"""The layer in a training loop: hooks, masks, dicts and feature maps."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import pcr_backend as pcr
from pcr_backend.torch import PCA

from .devices import KIND, SIMULATED
from .support import assert_close, low


@pytest.fixture
def tokens(device):
    """Batches of sequences, whose padding is far from the real tokens, and their masks."""
    x = torch.tensor(low(600, 12, 3) + 50, dtype=torch.float32).reshape(4, 5, 30, 12)
    masks = (torch.arange(30) < torch.arange(10, 30).reshape(4, 5, 1)).long()
    return x.masked_fill(masks[..., None] == 0, -999).to(device), masks.to(device)


def assert_fits(layer, rows):
    expected = PCA(3).fit(rows)
    assert_close(layer.explained_variance_, expected.explained_variance_, rtol=1e-5)
    assert_close(layer.to_linear()(rows), expected(rows), atol=1e-3)


@pytest.mark.parametrize("kind", [torch.bool, torch.int64, torch.float32])
def test_every_way_to_give_masks(tokens, kind):
    x, masks = tokens[0], tokens[1].to(kind)
    dicts = [
        {"hidden": a, "attention_mask": b, "ids": b.long()} for a, b in zip(x, masks, strict=True)
    ]
    layers = [PCA(3).fit(zip(x, masks, strict=True)), PCA(3).fit(dicts), PCA(3), PCA(3), PCA(3)]
    layers += [PCA(3).fit({"hidden": x, "attention_mask": masks}), PCA(3).fit([(x, masks)])]
    layers += [PCA(3).fit((x, masks)), PCA(3).fit(zip(x, masks[..., None], strict=True))]
    layers += [PCA(3).fit(({"last_hidden_state": a}, b) for a, b in zip(x, masks, strict=True))]
    layers += [PCA(3).fit({"a": x.reshape(600, 12), "attention_mask": masks.reshape(600)})]
    layers += [PCA(3).fit(x.flip(-2), masks.flip(-1)), PCA(3).fit([(x.flip(-2), masks.flip(-1))])]
    for batch, mask, entry in zip(x, masks, dicts, strict=True):
        layers[2].partial_fit(
            batch.masked_fill(mask[..., None] == 0, torch.nan), sample_weight=mask
        )
        layers[3].partial_fit((batch, mask))
        layers[4].partial_fit(entry)
    for layer in layers:
        assert_fits(layer, x[masks != 0])


def test_weights_and_empty_masks(tokens):
    x, masks = tokens
    layer = PCA(3).partial_fit(x[0], 0 * masks[0]).partial_fit(x[0], 2 * masks[0])
    first, second = x[0][masks[0] != 0], x[1][masks[1] != 0]
    assert_fits(layer.partial_fit(x[1], masks[1]), torch.cat([first, first, second]))


def test_labels_are_not_masks(tokens):
    x, masks = tokens
    rows = x.reshape(4, 150, 12)
    assert_fits(PCA(3).fit(zip(rows, masks.reshape(4, 150), strict=True)), x)
    assert_fits(PCA(3).fit(zip(x, 3 * masks, strict=True)), x)
    with pytest.raises(ValueError, match="only some"):
        PCA(3).fit([(x[0], masks[0]), (x[1], 3 * masks[1])])
    with pytest.raises(ValueError, match="a mask or labels"):
        PCA(3, dim=1).fit([(x.movedim(-1, 1), masks != 0)])
    with pytest.raises(ValueError, match="a mask or labels"):
        PCA(3).fit([(x[0], (torch.arange(150, device=x.device) % 2).reshape(5, 30))])
    with pytest.raises(ValueError, match=r"one value for each sample: \(5, 30\)"):
        PCA(3).partial_fit(x[0], masks[0].T)


def test_a_hook_in_a_training_loop(tokens, device):
    (x, masks), layer, seen = tokens, PCA(3), []
    model = nn.Linear(12, 12).to(device) if KIND not in SIMULATED else nn.Identity()

    def hook(module, inputs, output):
        layer.partial_fit(output, sample_weight=mask)
        seen.append(output.detach()[mask != 0])

    model.register_forward_hook(hook)
    for batch, mask in zip(x - 50, masks, strict=True):  # noqa: B007
        model(batch)
        assert_fits(layer, torch.cat(seen))
    assert not any(buffer.requires_grad for buffer in layer.buffers())


@pytest.mark.parametrize(
    "read",
    [
        lambda layer: layer.weight,
        lambda layer: nn.Sequential(layer).state_dict()["0.weight"],
        lambda layer: dict(nn.Sequential(layer).named_buffers())["0.weight"],
        lambda layer: copy.deepcopy(layer).weight,
        lambda layer: pickle.loads(pickle.dumps(layer)).weight,
        lambda layer: layer.cpu().weight,
    ],
)
def test_batches_wait_for_the_first_read_of_any_kind(device, read):
    x, solves = torch.tensor(low(600, 12, 3), dtype=torch.float32, device=device), []
    layer = PCA("kaiser").fit(x[:20, :]).eval()
    solve = layer._solved
    vars(layer)["_solved"] = lambda source: (
        solves.append(vars(layer).pop("_solved")) or solve(source)
    )
    for batch in x[20:].split(100):
        layer.partial_fit(batch)
    assert not solves and "not solved" in repr(layer)
    assert_close(read(layer), PCA(3).fit(x).weight, atol=1e-5)
    assert len(solves) == 1 and layer.retention_.n_components == 3


@pytest.mark.skipif(KIND in SIMULATED, reason="a simulated card has no compiler")
def test_a_layer_that_is_waiting_exports_and_compiles(tokens):
    x = tokens[0][0].movedim(-1, 1)
    expected = PCA(3, dim=1).fit(x)(x)
    exported = torch.export.export(PCA(3, dim=1).partial_fit(x), (x,))
    assert_close(exported.module()(x), expected, atol=1e-3)
    torch.compiler.reset()
    assert_close(
        torch.compile(PCA(3, dim=1).partial_fit(x), backend="eager")(x), expected, atol=1e-3
    )


def test_copies_go_on_apart_and_a_loaded_layer_does_not_start_afresh(tokens):
    rows = tokens[0][tokens[1] != 0]
    layer = PCA(3).partial_fit(rows[:100])
    assert_fits(copy.deepcopy(layer).partial_fit(rows[100:]), rows)
    assert_fits(layer, rows[:100])
    layer.partial_fit(rows).load_state_dict(PCA(3).fit(rows[:50]).state_dict())
    assert_fits(layer, rows[:50])
    with pytest.raises(RuntimeError, match="was loaded"):
        layer.partial_fit(rows)


def test_a_bad_batch_changes_nothing_and_the_rows_may_move(tokens):
    rows = tokens[0][tokens[1] != 0]
    layer = PCA(3).partial_fit(rows[:100].cpu().numpy())
    for bad in (rows[:, 1:], rows * torch.nan):
        with pytest.raises(ValueError, match=r"features|NaN"):
            layer.partial_fit(bad)
    assert_fits(layer.partial_fit(rows[100:]), rows)
    with pytest.raises(ValueError, match="too many"):
        PCA(13).partial_fit(rows)


def test_hugging_face_outputs_go_in_and_come_out(tokens):
    from transformers.modeling_outputs import BaseModelOutputWithPooling

    x = tokens[0][0]
    output = BaseModelOutputWithPooling(last_hidden_state=x, pooler_output=x[:, 0])
    layer = PCA(3).fit([output])
    assert_fits(layer, x)
    assert torch.equal(layer(output).last_hidden_state, layer(x)) and output.last_hidden_state is x
    assert_fits(
        PCA(3, key="pooler_output").fit([{**output, "attention_mask": tokens[1][0]}]), x[:, 0]
    )
    with pytest.raises(ValueError, match=r"keys \['a', 'b'\]. Give the layer key="):
        PCA(3).fit([{"a": x, "b": x}])


@pytest.mark.parametrize("mean", [0, 1000])
@pytest.mark.parametrize("dim", [0, 1, -2, 3])
def test_features_on_any_axis(device, dim, mean):
    rows = torch.tensor(low(600, 12, 3) + mean, dtype=torch.float32, device=device)
    rows, mask = (
        rows.reshape(20, 5, 6, 12),
        (torch.arange(600, device=device) % 7 > 0).view(20, 5, 6),
    )
    maps, last = rows.movedim(-1, dim).contiguous(), PCA(3, whiten=True).fit(rows, mask)
    options = {"whiten": True, "dim": dim}
    for layer in (PCA(3, **options).fit(maps, mask), PCA(3, **options).partial_fit(maps, mask)):
        scores = layer(maps)
        assert scores.is_contiguous()
        assert_close(scores, last(rows).movedim(-1, dim), atol=1e-4)
        assert_close(layer.inverse(scores), last.inverse(last(rows)).movedim(-1, dim), atol=1e-3)
    with pytest.raises(ValueError, match="dim=4 is not an axis"):
        PCA(3, dim=4).fit(maps)


@pytest.mark.parametrize(
    "options", [{"center": False}, {"whiten": "zca", "whiten_eps": 0.1}], ids=str
)
def test_the_layer_has_the_estimators_options(device, options):
    x = torch.tensor(low(600, 12, 3) + 2, dtype=torch.float32, device=device)
    model, loaded = pcr.PCA(3, **options).fit(x), PCA().to(device)
    loaded.load_state_dict(PCA(3, **options).partial_fit(x).state_dict())
    scores = model.transform(x)
    for layer in (PCA(3, **options).fit(x), PCA.from_estimator(model), loaded):
        assert_close(layer(x), scores, atol=1e-4)
        assert_close(layer.inverse(scores), model.inverse_transform(scores), atol=1e-4)


def test_to_linear_is_a_frozen_copy_that_draws_no_random_numbers(tokens):
    rows, state = tokens[0][tokens[1] != 0], torch.get_rng_state()
    layer = PCA(3).fit(rows)
    linear = layer.to_linear()
    assert layer.shift.numel() and type(linear) is nn.Linear and not linear.weight.requires_grad
    assert_close(linear(rows), layer(rows), atol=1e-4)
    assert torch.equal(state, torch.get_rng_state())
    linear.weight.zero_()
    assert layer.weight.any()


def test_whitening_in_half_precision_is_finite_or_refused(device):
    x = torch.tensor(low(600, 12, 3) * np.r_[1e-6, np.ones(11)], dtype=torch.float32, device=device)
    layer = PCA(None, whiten=True).fit(x)
    for narrow in (layer.half, lambda: PCA(None, whiten=True).half().fit(x)):
        with pytest.raises(ValueError, match="whiten_eps"):
            narrow()
    assert layer.weight.dtype == torch.float32
    damped = PCA(None, whiten=True, whiten_eps=1e-4).fit(x).half()
    assert_close(damped(x.half())[:, :11].float(), layer(x)[:, :11], atol=0.05)
    assert damped(x.half() + 1).isfinite().all()
    with pytest.raises(ValueError, match="whiten_eps"):
        damped.load_state_dict(layer.state_dict())


def test_a_solve_that_fails_loses_no_batch(device):
    x = torch.tensor(low(600, 12, 3) * np.r_[1e-6, np.ones(11)], dtype=torch.float32, device=device)
    layers = [PCA(None, whiten=True).half().partial_fit(x[:1]).to(device) for _ in range(2)]
    for layer in layers:
        with pytest.raises(ValueError, match="whiten_eps"):
            layer.partial_fit(x[1:])(x)
    layers[0].whiten_eps = 1e-4
    assert layers[0](x).isfinite().all()
    assert_close(layers[1].float()(x).std(dim=0), 1, rtol=1e-3)
