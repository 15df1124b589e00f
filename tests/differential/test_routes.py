"""Every route gives one count, and each component that it keeps is right beside its own size.

``DIFFERENTIAL_SEEDS=1000:3000 ./dev test tests/differential`` draws other tables, and more.
"""

import os

import numpy as np
import pytest

from tests.devices import HAS_FLOAT64
from tests.support import to_numpy

from .cases import draw, reference
from .routes import IN_ONE_PASS, ON_ROWS

SEEDS = range(*map(int, os.getenv("DIFFERENTIAL_SEEDS", "0:24").split(":")))
#: The error allowed in an eigenvalue, over that eigenvalue.
TOLERANCE = {"float32": 2e-3, "float64": 2e-6}
#: Eigenvalues this close may trade their components.
NEAR = 0.05
#: One pass squares the rows, so it sees nothing under this share of a component's size.
ONE_PASS_FLOOR = 1e-10
#: A table with more columns than rows loses what is under this share of the largest eigenvalue.
SVD_FLOOR = 1e-27


def faults(fit, truth, dtype, one_pass):
    """Describe each kept component that is wrong, or that is absent without cause."""
    values = to_numpy(fit.explained_variance_).astype(float)
    vectors = to_numpy(fit.components_).astype(float)
    assert np.isfinite(values).all() and np.isfinite(vectors).all()
    wide = truth.vectors.shape[1] > len(truth.values)
    true = np.pad(truth.values, (0, max(len(values) - len(truth.values), 0)))
    floors = np.maximum(500 * truth.rounding, (ONE_PASS_FLOOR if one_pass else 1e-24) * truth.sizes)
    for index, value in enumerate(values):
        floor = floors[index] if index < len(floors) else 0
        hidden = true[index] <= floor or true[index] < np.finfo(dtype).tiny
        if value == 0:
            if not hidden and true[index] > SVD_FLOOR * true[0] * wide:
                yield f"eigenvalue {index} is absent, but is {true[index]:.3g}"
            continue
        if hidden:  # a component the size of the input's rounding is known only roughly
            if value > 2 * max(floor, true[index]):
                yield f"eigenvalue {index} is {value:.3g}, where there is only rounding"
            continue
        allowed = max(TOLERANCE[dtype], one_pass * 5e-3 * floor / true[index])
        if not abs(value - true[index]) <= allowed * true[index]:
            yield f"eigenvalue {index} is {value:.6g}, not {true[index]:.6g}"
        else:
            near = truth.vectors[np.abs(truth.values / true[index] - 1) <= NEAR]
            outside = np.linalg.norm(vectors[index] - near @ vectors[index] @ near)
            if outside > allowed / NEAR:
                yield f"component {index} is {outside:.2g} outside its subspace"


def says_it_misses_a_direction(fit, truth):
    """Whether a one-pass fit warned of directions it cannot resolve, and there really is one."""
    real = truth.values > np.maximum(truth.rounding, 1e-24 * truth.sizes)
    return fit.spectrum_.notes and np.any(real & (truth.values < ONE_PASS_FLOOR * truth.sizes))


def repeats_a_few_rows(case):
    x = case.x if case.weights is None else case.x[case.weights > 0]
    x = x[~np.isnan(x).any(axis=1)]
    distinct = len(np.unique(x, axis=0))
    return distinct <= x.shape[1] and (distinct < len(x) or case.weights is not None)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_every_route(lib, seed):
    case = draw(seed, ("float32", "float64") if HAS_FLOAT64 else ("float32",))
    truth, counts, wrong = reference(case), {}, {}
    for name, route in (ON_ROWS | IN_ONE_PASS).items():
        fit = route(case, lib)
        if fit is not None:
            if not (name in IN_ONE_PASS and says_it_misses_a_direction(fit, truth)):
                counts[name] = fit.n_components_
            wrong[name] = next(faults(fit, truth, case.x.dtype.name, name in IN_ONE_PASS), None)
    assert not any(wrong.values()), f"{case.name}: { ({k: v for k, v in wrong.items() if v}) }"
    choice = case.options["n_components"]
    if choice == "auto" and repeats_a_few_rows(case):  # which only a route with the rows can see
        counts = {name: count for name, count in counts.items() if name not in IN_ONE_PASS}
    if choice is not None:
        assert len(set(counts.values())) == 1, f"{case.name}: {counts}"
