"""Fit the scorer's weights to examples, by minimising the log loss."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from array_api_compat import torch as xp
from torch.nn.functional import logsigmoid

from pcr_backend._noise.features import EVENED, PLAIN
from pcr_backend._noise.scorer import scores

from .examples import Example
from .tables.draws import DECLINE

WIDTH = 40
#: The share of the examples that show their plain features alone, as bare eigenvalues do.
PLAIN_ONLY = 0.15
_CELLS = 6000  # eigenvalues in a batch


def fit(examples: Sequence[Example], seed: int, passes: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    weights = _initial_weights()
    batches = [batch for _ in range(passes) for batch in _batches(examples, rng)]
    typical = len(examples) * passes / len(batches)
    optimiser = torch.optim.AdamW(weights.values(), weight_decay=0.03, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, 5e-3, total_steps=len(batches), pct_start=0.1
    )
    for batch in batches:
        optimiser.zero_grad()
        (_loss(weights, [examples[index] for index in batch], rng) / typical).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 2)
        optimiser.step()
        schedule.step()
    return {name: x.detach().numpy() for name, x in weights.items()}


def _initial_weights() -> dict[str, torch.Tensor]:
    shapes = {
        "each": (PLAIN + EVENED, WIDTH),
        "near": (4 * WIDTH, WIDTH),
        "whole": (2 * WIDTH, 2 * WIDTH),
        "context": (2 * WIDTH, WIDTH),
        "cut": (WIDTH, WIDTH),
        "deep": (WIDTH, WIDTH),
        "out": (WIDTH, 2),
        "decline": (2 * WIDTH, 1),
    }
    weights = {name: torch.randn(shape) / shape[0] ** 0.5 for name, shape in shapes.items()}
    weights["out"] /= 20
    weights |= {
        f"{name}_bias": torch.zeros(shapes[name][1]) for name in shapes if name != "context"
    }
    return {name: x.requires_grad_() for name, x in weights.items()}


def _batches(examples: Sequence[Example], rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield one pass, in batches of spectra of like length, so that little is padding."""
    lengths = np.array([len(each.features) for each in examples])
    order = np.argsort(lengths * rng.lognormal(0, 0.06, len(lengths)))
    filled = np.cumsum(lengths[order] + 20) // _CELLS
    batches = np.split(order, np.flatnonzero(np.diff(filled)) + 1)
    return (batches[index] for index in rng.permutation(len(batches)))


def _loss(
    weights: dict[str, torch.Tensor], batch: list[Example], rng: np.random.Generator
) -> torch.Tensor:
    lengths = np.array([len(each.features) for each in batch])
    features = np.zeros((len(batch), lengths.max(), PLAIN + EVENED), np.float32)
    steps = np.ones((len(batch), lengths.max() + 1, 1), np.float32)
    for index, each in enumerate(batch):
        features[index, : len(each.features)] = each.features
        steps[index, 1 : len(each.features) + 1, 0] = each.steps
    features[rng.random(len(batch)) < PLAIN_ONLY, :, PLAIN:] = 0
    exists = torch.tensor(np.arange(lengths.max()) < lengths[:, None], dtype=torch.float32)
    counts, decline = scores(
        xp, weights, torch.from_numpy(features), exists[..., None], torch.from_numpy(steps)
    )
    labels = torch.tensor([each.count for each in batch])
    right = counts.log_softmax(-1).gather(-1, labels.clamp(min=0)[:, None])[:, 0]
    return -torch.where(labels == DECLINE, logsigmoid(decline), logsigmoid(-decline) + right).sum()
