"""Time fits on a CUDA GPU against the fastest peers. ``python -m gpu_tests`` runs this last."""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # or scikit-learn refuses tensors

import torch

import pcr_backend as pcr
from pcr_kernels import backend_for, host
from pcr_kernels.accelerator import KERNEL_SWITCH

Work = Callable[[], Any]  # returns leading eigenvalues, or None
SIMULATIONS = 200
#: A peer whose eigenvalues are further off than this share of the largest sets no ratio.
USABLE = 1e-4


def table(n: int, p: int, device: str, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Sixteen directions that hold 94% of the variance, white noise, and a mean of 1."""
    torch.manual_seed(0)
    draw = partial(torch.randn, device=device)
    directions = draw(16, p) * torch.linspace(1.3, 0.6, 16, device=device)[:, None]
    x = torch.empty(n, p, dtype=dtype, device=device)
    for block in x.split(max((1 << 26) // p, 1)):
        block.copy_(draw(len(block), 16) @ directions + draw(block.shape) + 1)
    return x


def exact_eigenvalues(x: torch.Tensor) -> torch.Tensor:
    """Two passes in float64, with none of the code under test."""
    if x.shape[1] > len(x):
        rows = x.double() - x.double().mean(0)
        return torch.linalg.eigvalsh(rows @ rows.T).flip(0) / (len(x) - 1)
    blocks = x.split((1 << 26) // x.shape[1])
    mean = sum(block.double().sum(0) for block in blocks) / len(x)
    scatter = sum(rows.T @ rows for rows in (block.double() - mean for block in blocks))
    return torch.linalg.eigvalsh(scatter).flip(0) / (len(x) - 1)


def ours(x: Any, kernel: str = "") -> Any:
    os.environ[KERNEL_SWITCH] = kernel
    try:
        return pcr.PCA(0.9).fit(x).explained_variance_
    finally:
        del os.environ[KERNEL_SWITCH]


def scikit_learn(x: torch.Tensor, solver: str) -> Any:
    from sklearn import config_context, decomposition

    with config_context(array_api_dispatch=True):
        return decomposition.PCA(0.9, svd_solver=solver).fit(x.float()).explained_variance_


def flashlib(x: torch.Tensor, tolerance: float | None = None) -> Any:
    """With a ``tolerance`` it uses TF32 and an approximate solver. Its divisor is n."""
    from flashlib.applications.pca import PCA

    return PCA(16, tol=tolerance).fit(x.float()).explained_variance_ * (len(x) / (len(x) - 1))


def flashlib_peers(x: torch.Tensor) -> dict[str, Work]:
    if not find_spec("flashlib"):
        print("  FlashLib is not installed, so it sets no ratio")
        return {}
    return {"FlashLib": partial(flashlib, x), "FlashLib, tol=1e-3": partial(flashlib, x, 1e-3)}


def torch_cov(x: torch.Tensor, widen: bool = True) -> Any:
    return torch.linalg.eigh(torch.cov((x.float() if widen else x).T).float())[0].flip(0)


def torch_svd(x: torch.Tensor) -> Any:
    return torch.linalg.svd(x - x.mean(0), full_matrices=False)[1] ** 2 / (len(x) - 1)


def cupy_cov(cupy: Any, x: torch.Tensor) -> Any:
    matrix = cupy.cov(cupy.from_dlpack(x.float()), rowvar=False, dtype="float32")
    return cupy.linalg.eigh(matrix)[0][::-1]


def cuml_steps(cupy: Any, x: torch.Tensor) -> Any:
    """A column-major copy, a finiteness check, centring in place and back, and one product."""
    rows = cupy.array(cupy.from_dlpack(x.float()), order="F")
    assert cupy.isfinite(rows).all()
    mean = rows.mean(axis=0)
    rows -= mean
    values = cupy.linalg.eigh(rows.T @ rows / (len(rows) - 1))[0]
    rows += mean
    return values[::-1]


def drawn_tables(x: torch.Tensor) -> None:
    """Parallel analysis as it is usually written."""
    torch.linalg.eigvalsh(torch.corrcoef(x.T))
    for _ in range(SIMULATIONS):
        torch.linalg.eigvalsh(torch.corrcoef(torch.randn_like(x).T))


def parallel_analysis(x: Any) -> None:
    pcr.retain(x, scale=True, rules=[pcr.rules.Parallel(n_draws=SIMULATIONS)])


class Bench:
    """Prints every timing, and adds one row for each of ours to the table in ``summary``."""

    def __init__(self, rehearse: bool, summary: Path) -> None:
        self.rehearse, self.summary, self.failed = rehearse, summary, False
        self.cupy: Any = import_module("cupy") if find_spec("cupy") and not rehearse else None
        self.memory = torch.cuda.mem_get_info()[0]

    def table(self, n: int, p: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """The table, with its long side cut where the card could not hold the peers' copies."""
        share = min(1, self.memory / (4.5 * 4 * n * p))
        if self.rehearse:
            n, p = (n // 20, p // 100) if p > n else (n // 10_000, min(p, 40))
        return table(*((n, int(p * share)) if p > n else (int(n * share), p)), "cuda", dtype)

    def record(self, *cells: str) -> None:
        """Write a row at once, so that it outlives a crash."""
        with self.summary.open("a") as file:
            if not file.tell():
                print(
                    "| Work | Ours | ms | Error | Fastest accurate peer | Ratio | Target |",
                    file=file,
                )
                print("|---|---|--:|--:|---|--:|---|", file=file)
            print(f"| {' | '.join(cells)} |", file=file)

    def seconds(self, work: Work, patience: float) -> tuple[float, Any]:
        """The median of up to five runs after a first, or a first that outlasts patience."""
        times: list[float] = []
        while len(times) < 6 and sum(times[1:]) < 1:
            torch.cuda.synchronize()
            start = time.perf_counter()
            result = work()
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
            if times[0] > patience:
                return times[0], result
        return median(times[1:]), result

    def line(self, name: str, work: Work, exact: Any = None) -> tuple[float, float]:
        """Print and return the time and the error. A failure spares the other lines."""
        try:
            seconds, values = self.seconds(work, patience=60 if name.startswith("ours") else 5)
        except Exception as error:
            self.failed |= name.startswith("ours")
            print(f"  {name:42}{type(error).__name__}: {str(error)[:200]}")
            return float("inf"), 0
        finally:
            torch.cuda.empty_cache()
            if self.cupy:
                self.cupy.get_default_memory_pool().free_all_blocks()
        off = 0.0
        if exact is not None:
            off = float(abs(host.put(values) - exact[: len(values)]).max() / exact[0])
        self.failed |= name.startswith("ours") and not off <= 1e-5
        print(f"  {name:42}{seconds * 1e3:9.1f}{f'{off:9.0e}' if off else ''}")
        return seconds, off

    def fastest(self, peers: dict[str, Work], exact: Any = None) -> tuple[float, str]:
        timings = {name: self.line(name, work, exact) for name, work in peers.items()}
        usable = [(seconds, name) for name, (seconds, off) in timings.items() if off <= USABLE]
        return min(usable, default=(float("nan"), "none"))

    def race(
        self, title: str, target: str, peer: tuple[float, str], own: dict[str, Work], exact: Any
    ) -> None:
        for name, work in own.items():
            seconds, off = self.line(f"ours, {name}", work, exact)
            error, ratio = f"{off:.0e}" if off else "", f"{peer[0] / seconds:.1f}"
            self.record(title, name, f"{seconds * 1e3:.1f}", error, peer[1], ratio, target)

    def on_each_library(self, x: torch.Tensor, work: Callable[[Any], Any]) -> dict[str, Work]:
        both = self.cupy and x.dtype == torch.float32
        views = {"torch": x} | ({"CuPy": self.cupy.from_dlpack(x)} if both else {})
        return {library: partial(work, view) for library, view in views.items()}

    def tall(self, n: int, p: int, dtype: torch.dtype, target: str) -> Work:
        """Time the peers and the default route, and return what times the kernels."""
        x = self.table(n, p, dtype)
        print(title := _title(x))
        exact = host.put(exact_eigenvalues(x))
        target = target.format(read=1e3 * self.line("one read", x.sum)[0])
        peers = flashlib_peers(x) | {
            "scikit-learn": partial(scikit_learn, x, "covariance_eigh"),
            "torch.cov + eigh": partial(torch_cov, x),
        }
        if dtype != torch.float32:
            peers["torch.cov in half precision + eigh"] = partial(torch_cov, x, widen=False)
        if self.cupy:
            peers["cupy.cov + eigh"] = partial(cupy_cov, self.cupy, x)
            peers["cuML's steps in CuPy"] = partial(cuml_steps, self.cupy, x)
        peer = self.fastest(peers, exact)
        self.race(title, target, peer, self.on_each_library(x, ours), exact)

        def kernels() -> None:
            print(f"{title}, fused")
            x = self.table(n, p, dtype)
            own = {f"{kind} kernel": partial(ours, x, kind) for kind in ("float64", "split")}
            self.race(title, target, peer, dict(own), exact)

        return kernels

    def wide(self) -> None:
        x = self.table(2000, 200_000)
        print(title := _title(x))
        exact = host.put(exact_eigenvalues(x))
        peers = flashlib_peers(x) | {
            "scikit-learn": partial(scikit_learn, x, "auto"),
            "torch.linalg.svd": partial(torch_svd, x),
        }
        peer = self.fastest(peers, exact)
        target = "2" if peer[1].startswith("FlashLib") else "10"
        self.race(title, target, peer, self.on_each_library(x, ours), exact)

    def parallel(self) -> None:
        x = self.table(1_000_000, 256)
        print(title := f"parallel analysis, {_title(x)}")
        peer = self.fastest({"a loop drawing tables": partial(drawn_tables, x)})
        self.race(title, "20", peer, self.on_each_library(x, parallel_analysis), None)

    def tune(self) -> None:
        """Time the kernels alone under other tilings."""
        from pcr_kernels.triton_gram import TILINGS, Tiling, fused_centred_gram

        for (n, p), split in product([(4_000_000, 1024), (50_000_000, 64)], [True, False]):
            x = self.table(n, p)
            key = split, x.shape[1] > 64
            print(f"{n:,} x {p:,}, split={split}, now {TILINGS[key]}")
            card, before = backend_for(x).card, TILINGS[key]  # type: ignore[attr-defined]
            work = partial(fused_centred_gram, x, split=split, multiprocessors=card.multiprocessors)
            shapes = [(64, 4), (64, 8), (128, 8)][: 3 if p > 64 else 2]
            for (tile, warps), step, stages in product(shapes, [16, 32, 64], [2, 3, 4]):
                TILINGS[key] = Tiling(tile, step, before.run, warps, stages)
                self.line(f"tile {tile}, step {step}, {warps} warps, {stages} stages", work)
            TILINGS[key] = before


def _title(x: torch.Tensor) -> str:
    return f"{x.shape[0]:,} x {x.shape[1]:,} {str(x.dtype).removeprefix('torch.')}"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", type=Path, required=True, help="a file for the summary")
    parser.add_argument("--rehearse", action="store_true", help="tiny tables on a simulated card")
    parser.add_argument("--tune", action="store_true", help="time other tilings of the kernels")
    options = parser.parse_args()
    if options.rehearse:
        os.environ["TEST_BACKENDS"] = "torch:h100"
        import_module("tests.devices")
    bench = Bench(options.rehearse, options.table)
    print(f"{'':44}{'ms':>9}{'error':>9}")
    if options.tune:
        bench.tune()
        return bench.failed
    kernels = [
        bench.tall(4_000_000, 1024, torch.float32, "2, aiming at 4"),
        bench.tall(4_000_000, 1024, torch.bfloat16, "2, aiming at 4"),
        bench.tall(50_000_000, 64, torch.float32, "2, and within twice one read ({read:.1f} ms)"),
    ]
    bench.parallel()
    bench.wide()
    # Last, since a faulty kernel would spoil all that follows it. A simulated card launches none.
    for each in [] if options.rehearse else kernels:
        each()
    return bench.failed


if __name__ == "__main__":
    raise SystemExit(main())
