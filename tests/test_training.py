import subprocess
import sys

import numpy as np
import pytest

from pcr_backend._noise.scorer import fitted_weights, scores
from training import tables
from training.examples import Example, describe, thinned

from .support import ROOT

pytestmark = pytest.mark.cpu_only


@pytest.mark.parametrize("family", tables.FAMILIES)
def test_the_shipped_weights_suit_the_tables_and_features_that_the_script_makes(family):
    rng, right = np.random.default_rng(1), []
    with np.errstate(all="ignore"):
        for _ in range(12):
            case = tables.FAMILIES[family][0](rng)
            if isinstance(case, tables.Eigenvalues):
                case = thinned(case)
            else:
                case = Example(describe(case.x.astype(float), case.n), case.count)
            exists = np.ones((len(case.features), 1))
            steps = np.r_[1, exists[:, 0] * case.steps][:, None]
            counts, decline = scores(np, fitted_weights(), case.features, exists, steps)
            right.append((tables.draws.DECLINE if decline > 0 else counts.argmax()) == case.count)
    assert np.mean(right) >= 0.5


def test_the_script_is_seeded_and_writes_weights_of_the_shipped_form(tmp_path):
    def run(name):
        options = ["--tables=20", "--passes=20", f"--output={tmp_path / name}"]
        subprocess.run([sys.executable, "-m", "training", *options], cwd=ROOT, check=True)
        return dict(np.load(tmp_path / name))

    first, second = run("first.npz"), run("second.npz")
    np.testing.assert_equal(first, second)
    assert {name: x.shape for name, x in first.items()} == {
        name: x.shape for name, x in fitted_weights().items()
    }
    assert all(np.isfinite(x).all() and x.any() for x in first.values())
