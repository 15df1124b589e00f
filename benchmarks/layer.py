"""Time the PyTorch layer: its forward pass against ``nn.Linear``, and batches against one fit."""

from statistics import median
from timeit import timeit

import torch

from pcr_backend.torch import PCA

from .measuring import duration, timed
from .workloads import embeddings


def ratio(layer: PCA, x: torch.Tensor) -> tuple[float, float]:
    """Return the layer's seconds, and the median of its time over the peer's, taken in turns."""
    peer = torch.nn.Linear(layer.n_features_in_, layer.n_components_)
    calls = int(0.01 / (timeit(lambda: peer(x), number=5) / 5)) + 1
    pairs = [
        (timeit(lambda: layer(x), number=calls), timeit(lambda: peer(x), number=calls))
        for _ in range(41)
    ]
    return median(own for own, _ in pairs) / calls, median(own / other for own, other in pairs)


def in_batches(x: torch.Tensor, mask: torch.Tensor | None) -> int:
    layer = PCA(64)
    for batch in x:
        layer.partial_fit(batch, mask)
    return layer.n_components_


def show_batches(name: str, x: torch.Tensor, mask: torch.Tensor | None = None) -> None:
    rows = x.flatten(0, -2) if mask is None else x[:, mask].flatten(0, -2)
    own, whole = timed(lambda: in_batches(x, mask), 3), timed(lambda: PCA(64).fit(rows), 3)
    print(f"  {name:32}{duration(own):>12}{own / whole:7.2f}")


@torch.no_grad()
def main() -> None:
    print("partial_fit of 400 batches of 256 x 768, over one fit (target: at most 1.5)")
    x = torch.from_numpy(embeddings(400 * 256, 768)).view(400, 8, 32, 768)
    show_batches("embeddings", x)
    show_batches("with a quarter masked", x, (torch.arange(32) < 24).expand(8, 32))
    show_batches("layer-normalised", torch.layer_norm(x, [768]))
    print("Time over nn.Linear's (target: at most 1.3)")
    print(f"{'rows':>6}{'p':>6}{'k':>5}{'mean':>6}{'µs':>10}{'ratio':>7}")
    for p, k in [(768, 8), (768, 64), (768, 256)]:
        for mean in (1, 100):
            x = torch.randn(8192, p, generator=torch.Generator().manual_seed(0)) + mean
            layer = PCA(k, whiten=True).fit(x)
            for rows in (1, 64, 8192):
                seconds, share = ratio(layer, x[:rows])
                print(f"{rows:6}{p:6}{k:5}{mean:6}{seconds * 1e6:10.1f}{share:7.2f}")


if __name__ == "__main__":
    main()
