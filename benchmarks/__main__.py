"""``python -m benchmarks [SUITE [CASES]]``: one suite, or all that run on a CPU."""

import subprocess
import sys

SUITES = ("cpu", "users", "sweep", "regression", "rules", "tables", "layer")

if sys.argv[1:] and sys.argv[1] not in SUITES:
    sys.exit(f"The suites are {', '.join(SUITES)}. For a GPU, run python -m gpu_tests.")
for suite in sys.argv[1:2] or SUITES:
    # Each in a process of its own, so that none inherits another's threads or heap.
    subprocess.run([sys.executable, "-m", f"benchmarks.{suite}", *sys.argv[2:]], check=True)
