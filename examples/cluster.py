"""Fit a Dask array on a cluster, and project it without gathering it.

Usage: python cluster.py [SCHEDULER_ADDRESS]. With no address, two local workers are started.
"""

import sys

import dask.array as da
from distributed import Client

import pcr_backend as pcr

if __name__ == "__main__":
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with Client(sys.argv[1]) if len(sys.argv) > 1 else Client(host="127.0.0.1", **local):
        # A stand-in for da.from_zarr(...): 40 columns that follow 4 hidden sources.
        rng = da.random.default_rng(0)
        sources = rng.standard_normal((400_000, 4), chunks=(50_000, 4))
        x = sources @ rng.standard_normal((4, 40)) + rng.normal(
            50, 0.5, (400_000, 40), (50_000, 40)
        )

        pca = pcr.PCA().fit(x)  # each block is read once, and only 40 x 40 matrices travel
        print(f"{pca.n_components_} components from {pca.n_samples_:,} rows")

        scores = pca.transform(x)  # lazy: write it out with scores.to_zarr(...), or compute on it
        print("variances of the scores:", scores.var(axis=0, ddof=1).compute().round(2))
        print("eigenvalues:            ", pca.explained_variance_.round(2))
