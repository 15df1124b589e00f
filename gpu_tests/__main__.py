"""Run every GPU check, and then the GPU benchmark, from a checkout with nothing installed."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m gpu_tests", description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run the same code on the CPU")
    parser.add_argument("--only", choices=["shared", "device", "kernel", "benchmark", "tune"])
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the step is stopped too
    probe = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    if not options.rehearse and subprocess.run(probe).returncode:
        parser.exit(2, "PyTorch sees no CUDA GPU. --rehearse runs the same code on the CPU.\n")

    pytest = ["-m", "pytest", "-q", "-rf", "--tb=short", "--maxfail=15", "-p", "gpu_tests.plugin"]
    if find_spec("xdist") and not options.rehearse:
        pytest += ["-n", "8"]  # most of the time goes on compiling each operation at its first use
    # A process each, since a faulty kernel spoils its process's device. The limits are seconds.
    steps = {
        "shared": ([*pytest, "tests"], 130),
        "device": ([*pytest, "gpu_tests", "--ignore=gpu_tests/test_kernel.py"], 80),
        "kernel": ([*pytest, "gpu_tests/test_kernel.py"], 80),
        "benchmark": (["-m", "benchmarks.gpu", *["--rehearse"] * options.rehearse], 175),
    }
    if options.only == "tune":
        steps["tune"] = [*steps["benchmark"][0], "--tune"], 0
    outcomes = {}
    with tempfile.TemporaryDirectory() as folder:
        environment = _environment(Path(folder), options.rehearse)
        for name, (arguments, limit) in steps.items():
            if options.only in (None, name):
                print(f"\n== {name}", flush=True)
                start = time.monotonic()
                outcome = _run(arguments, environment, None if options.only else limit)
                outcomes[name] = outcome, time.monotonic() - start
    print("\nRehearsal: nothing ran on a GPU." if options.rehearse else "")
    for name, (outcome, seconds) in outcomes.items():
        print(f"{name:10} {seconds:4.0f} s  {outcome}")
    return any(outcome != "passed" for outcome, _ in outcomes.values())


def _environment(folder: Path, rehearse: bool) -> dict[str, str]:
    if not find_spec("array_api_compat"):  # scikit-learn carries a copy
        import sklearn

        copy = Path(sklearn.__file__).parent / "externals" / "array_api_compat"
        (folder / "array_api_compat").symlink_to(copy)
    paths = [ROOT, ROOT / "backends", folder, *filter(None, [os.getenv("PYTHONPATH")])]
    backends = "torch:datacentre" if rehearse else "torch:cuda"
    return {
        **os.environ,
        **({"GPU_REHEARSAL": "1", "TRITON_INTERPRET": "1"} if rehearse else {}),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PYTHONUNBUFFERED": "1",
        "TEST_BACKENDS": backends + ",cupy" * bool(find_spec("cupy")),
    }


def _run(arguments: list[str], environment: dict[str, str], limit: int | None) -> str:
    command = [sys.executable, *arguments]
    process = subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True)
    try:
        return "FAILED" if process.wait(limit) else "passed"
    except subprocess.TimeoutExpired:
        return "STOPPED at its time limit; --only runs it without one"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


if __name__ == "__main__":
    sys.exit(main())
