"""How a question reaches R, and how its answers are written down."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def folds(x):
    """Each row's fold, as in ``KFold(10)``."""
    return [i for i, rows in enumerate(np.array_split(x, 10)) for _ in rows]


def run_r(script, given):
    with tempfile.TemporaryDirectory() as folder:
        question, answer = Path(folder, "in.json"), Path(folder, "out.json")
        question.write_text(json.dumps(given))
        subprocess.run(["Rscript", HERE / script, question, answer], check=True)
        return json.loads(answer.read_text())


def layout(value, depth=3, indent=""):
    """JSON with a line for each rule, which keeps both the file and its diffs short."""
    if not isinstance(value, dict) or not depth or "k" in value or value.keys() == {"status"}:
        return json.dumps(value)
    inner = indent + " "
    lines = [f'{inner}"{key}": {layout(each, depth - 1, inner)}' for key, each in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
