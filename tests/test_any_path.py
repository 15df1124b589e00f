"""Cross-validation takes any path of fits, not only that of principal components."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_predict

from pcr_backend._data.reading import read_table
from pcr_backend._models.regression.folds import read_folds
from pcr_backend._models.regression.inputs import read_problem
from pcr_backend._models.regression.path import Extent, RegressionPath
from pcr_backend._models.regression.validation import Validation

from .support import assert_close, low

PENALTIES = np.array([1e3, 30, 1, 0.01])


class RidgePath:
    """Each step is the change in the coefficients from one penalty to the next."""

    def fit(self, training):
        scatter = training.scaling.moments.scatter[..., None, :, :]
        matrices = scatter + PENALTIES[:, None, None] * np.eye(scatter.shape[-1])
        coefficients = np.linalg.solve(matrices, training.cross[..., None, :, :])[..., 0]
        steps = np.diff(coefficients, axis=-2, prepend=0)
        return RegressionPath(
            training.scaling, training.targets, steps, np.ones_like(steps[..., :1])
        )

    def fit_stack(self, training, has_rows):
        length = np.full(training.cross.shape[:-2], len(PENALTIES))
        return self.fit(training), Extent(length, length, length)


@pytest.mark.parametrize("stackable", [True, False])
@pytest.mark.parametrize("kept", [True, False], ids=["from moments", "from rows"])
def test_a_ridge_path(stackable, kept):
    x = low(103, 7, 2) + 5
    y = x[:, 0] - x[:, 3] + np.random.default_rng(1).normal(size=103)
    given = read_problem(read_table(x, device="cpu"), y)
    problem, folds = given.problem, read_folds(5, given.kept, y, None)
    held = [[each] for each in problem.moments([fold.test for fold in folds])] if kept else None
    validation = Validation(
        problem.x.backend, 7, False, RidgePath(), held, problem, folds, stackable=stackable
    )
    predictions = [cross_val_predict(Ridge(each), x, y, cv=KFold(5)) for each in PENALTIES]
    expected = ((y - np.array(predictions)) ** 2).sum(axis=1)
    assert_close(validation.errors().squares[1:, 0], expected, rtol=1e-10)
