"""Simulate the tables, fit the scorer, and write its weights. This takes about an hour."""

import argparse
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed

import pcr_backend

from .examples import simulate
from .fit import fit
from .tables import BENCHMARKED, FAMILIES

SHIPPED = Path(pcr_backend.__file__).parent / "_noise" / "scorer.npz"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=14)
    add("--tables", type=int, default=250_000, help="what the families' shares are of")
    add("--passes", type=int, default=14)
    add("--leave-out", action="store_true", help="fit to none of the benchmarks' families")
    add("--output", type=Path, default=SHIPPED)
    options = parser.parse_args()
    families = [name for name in FAMILIES if not (options.leave_out and name in BENCHMARKED)]
    parts = Parallel(-1)(delayed(simulate)(options.seed, name, options.tables) for name in families)
    examples = [each for part in parts for each in part]
    torch.set_num_threads(1)  # so that sums are taken in one order
    torch.set_flush_denormal(True)
    np.savez(options.output, allow_pickle=False, **fit(examples, options.seed, options.passes))


if __name__ == "__main__":
    main()
