"""Time the PyTorch layer's forward pass against a bare ``nn.Linear`` of the same size."""

from statistics import median
from timeit import timeit

import torch

from pcr_backend.torch import PCA


def ratio(layer: PCA, x: torch.Tensor) -> tuple[float, float]:
    """Return the layer's seconds, and the median of its time over the peer's, taken in turns."""
    peer = torch.nn.Linear(layer.n_features_in_, layer.n_components_)
    calls = int(0.01 / (timeit(lambda: peer(x), number=5) / 5)) + 1
    pairs = [
        (timeit(lambda: layer(x), number=calls), timeit(lambda: peer(x), number=calls))
        for _ in range(41)
    ]
    return median(own for own, _ in pairs) / calls, median(own / other for own, other in pairs)


@torch.no_grad()
def main() -> None:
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
