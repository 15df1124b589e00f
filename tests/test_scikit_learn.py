import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

import pcr_backend as pcr

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ESTIMATORS = [pcr.PCA(), pcr.PCA(2, scale=True, whiten=True), pcr.PCR(), pcr.PCR(0.99, scale=True)]


@checks.parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        checks.check_dataframe_column_names_consistency,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_get_feature_names_out_error,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_output_transform_pandas,
    ],
)
def test_name_checks(check):
    check("PCA", pcr.PCA(2))


def test_in_a_searched_pipeline():
    x, y = load_wine(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(pcr.PCA(scale=True), LogisticRegression()).set_output(
        transform="pandas"
    )
    grid = {"pca__n_components": [1, "kaiser", pcr.rules.Jolliffe(0.5), 0.8]}
    search = GridSearchCV(pipeline, grid, error_score="raise").fit(x, y)
    assert np.argmin(search.cv_results_["mean_test_score"]) == 0
    assert search.best_score_ > 0.94
    assert isinstance(search.best_estimator_[0].transform(x), pd.DataFrame)
