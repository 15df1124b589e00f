"""``python -m tests.answers.rotations_and_pls``: renew those two keys, and keep the rest."""

import json

from . import tables
from .asking import HERE, folds, layout, run_r

#: How many components to rotate.
ROTATED = {"wine": 3, "diabetes_raw": 4, "spectra": 4, "abundances": 2, "survey": 4}


def main():
    for name, table in tables.SHIPPED.items():
        x, y = table()
        if y is None and name not in ROTATED:
            continue
        targets = None if y is None else tables.three_targets(x, y).tolist()
        question = {"x": x.tolist(), "k": ROTATED.get(name), "targets": targets, "folds": folds(x)}
        file = HERE / f"{name}.json"
        answers = json.loads(file.read_text()) | run_r("rotations_and_pls.R", question)
        file.write_text(layout(answers) + "\n")


if __name__ == "__main__":
    main()
