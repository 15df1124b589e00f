"""One script for two machines: it computes on a CUDA GPU if there is one, and else on the CPU.

The table is a file, read a block at a time, so it may be larger than the card's memory.
"""

import tempfile
from pathlib import Path

import numpy as np

import pcr_backend as pcr

with tempfile.TemporaryDirectory() as folder:
    # A stand-in for your data: 64 sensors that follow 5 hidden sources.
    rng, path = np.random.default_rng(0), Path(folder) / "readings.npy"
    readings = rng.standard_normal((200_000, 5)) @ rng.standard_normal((5, 64))
    np.save(path, (readings + rng.normal(300, 0.5, readings.shape)).astype("float32"))

    x = np.load(path, mmap_mode="r")
    pca = pcr.PCA(whiten=True, device="auto").fit(x)
    scores = pca.transform(x)  # a NumPy array, as x is, wherever it was computed

print(
    f"{pca.n_components_} components hold {pca.explained_variance_ratio_.sum():.0%} of the variance"
)
print(f"scores: {type(scores).__name__} of shape {scores.shape}, {scores.dtype}")
