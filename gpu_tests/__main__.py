"""Run every GPU check and the GPU benchmark, and print a short report to paste into an issue."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

ROOT = Path(__file__).parents[1]
# A machine with a GPU often has no network, and these need packages that it may lack.
CPU_TESTS = ["tests/cli", "tests/test_dask.py", "tests/test_devices.py", "tests/test_frames.py"]
PACKAGES = ("torch", "triton", "cupy", "flashlib", "numpy", "scikit-learn")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m gpu_tests", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run on the simulated card")
    parser.add_argument("--only", choices=["shared", "device", "kernel", "benchmark", "tune"])
    parser.add_argument("--log", type=Path, default=Path("gpu.log"), help="for the full output")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the step is stopped too
    card = "A rehearsal: nothing ran on a GPU" if options.rehearse else _card()
    if not card:
        parser.exit(2, "PyTorch sees no CUDA GPU. --rehearse runs on a simulated one.\n")
    print(f"{card}; {_versions()}\n", flush=True)

    passed = []
    with tempfile.TemporaryDirectory() as name, options.log.open("w") as log:
        folder = Path(name)
        environment, table = _environment(folder, options.rehearse), folder / "table.md"
        for step, (arguments, limit) in _steps(table, options.rehearse).items():
            if step == options.only or (options.only is None and step != "tune"):
                print(f"\n== {step}", file=log, flush=True)
                start = time.monotonic()
                outcome = _run(arguments, environment, None if options.only else limit, log)
                passed.append(outcome == "passed")
                print(f"- {step}: {outcome}, {time.monotonic() - start:.0f} s", flush=True)
        if table.exists():
            print(f"\n{table.read_text()}")
    lines = options.log.read_text().splitlines()
    for line in [line for line in lines if line.startswith(("FAILED", "ERROR"))][:8]:
        print(line[:160])
    print(f"The full output is in {options.log}.")
    return not all(passed)


def _card() -> str:
    """The card's name, asked in another process so that this one takes none of its memory."""
    ask = "import torch; print(torch.cuda.get_device_name(), 'with CUDA', torch.version.cuda)"
    return subprocess.run(
        [sys.executable, "-c", ask], capture_output=True, text=True
    ).stdout.strip()


def _versions() -> str:
    installed = {each.name.lower().split("-cuda")[0]: each.version for each in distributions()}
    listed = [f"{name} {installed[name]}" for name in PACKAGES if name in installed]
    return ", ".join([f"Python {platform.python_version()}", *listed])


def _steps(table: Path, rehearse: bool) -> dict[str, tuple[list[str], int]]:
    """Each step's arguments, and its limit in seconds.

    A step has a process of its own, since a faulty kernel spoils its process's device.
    """
    pytest = ["-m", "pytest", "-q", "-rfE", "--tb=short", "--maxfail=15"]
    if find_spec("xdist"):  # most of the time goes on compiling each operation at its first use
        pytest += ["-n", "auto", "--maxprocesses", "4"]
    benchmark = ["-m", "benchmarks.gpu", "--table", str(table), *["--rehearse"] * rehearse]
    return {
        "shared": ([*pytest, "tests", *(f"--ignore={path}" for path in CPU_TESTS)], 900),
        "device": ([*pytest, "gpu_tests", "--ignore=gpu_tests/test_kernel.py"], 600),
        "kernel": ([*pytest, "gpu_tests/test_kernel.py"], 300),
        "benchmark": (benchmark, 600),
        "tune": ([*benchmark, "--tune"], 0),
    }


def _environment(folder: Path, rehearse: bool) -> dict[str, str]:
    if not find_spec("array_api_compat"):  # scikit-learn carries a copy
        import sklearn

        copy = Path(sklearn.__file__).parent / "externals" / "array_api_compat"
        (folder / "array_api_compat").symlink_to(copy)
    paths = [ROOT, ROOT / "backends", folder, *filter(None, [os.getenv("PYTHONPATH")])]
    real = "torch:cuda,cupy:cuda" if find_spec("cupy") else "torch:cuda"
    return {
        "OMP_NUM_THREADS": "4",  # the workers share the host's cores
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONUNBUFFERED": "1",
        "TEST_BACKENDS": "torch:h100" if rehearse else real,
    }


def _run(arguments: list[str], environment: dict[str, str], limit: int | None, log: TextIO) -> str:
    process = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=environment,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    try:
        return "FAILED" if process.wait(limit) else "passed"
    except subprocess.TimeoutExpired:
        return "STOPPED at its time limit (--only runs it without one)"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


if __name__ == "__main__":
    sys.exit(main())
