import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA as TheirPCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks

import pcr_backend as pcr
from pcr_kernels.dispatch import _cards

from .support import assert_close, low

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ESTIMATORS = [
    pcr.PCA(),
    pcr.PCA(2, scale=True, whiten=True),
    pcr.PCR(),
    pcr.PCR(0.99, scale=False),
    pcr.PLS(),
    pcr.PLS(1),
]


@checks.parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    if getattr(check, "keywords", {}).get("array_namespace") == "cupy" and not _cards("cupy"):
        pytest.skip("CuPy sees no GPU")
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


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_scores_from_any_device_go_into_a_frame(lib, library):
    x = low(40, 5, 2).astype("float32")
    expected = pcr.PCA(2).fit_transform(x)
    asked = pcr.PCA(2).set_output(transform=library).fit_transform(lib(x))
    with config_context(transform_output=library):
        configured = pcr.PCA(2).fit(lib(x)).transform(lib(x))
        assert lib.holds(pcr.PCA(2).set_output(transform="default").fit_transform(lib(x)))
    for frame in (asked, configured):
        assert type(frame).__module__.startswith(library)
        assert list(frame.columns) == ["pca0", "pca1"]
        assert_close(frame.to_numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("labels", [range(5), range(900, 905), np.linspace(1, 2, 5)])
def test_labels_that_are_not_strings_are_no_feature_names(labels):
    frame = pd.DataFrame(low(40, 5, 2), columns=labels)
    ours, theirs = (
        make_column_transformer((pca, [2, 3, 4])).set_output(transform="pandas").fit(frame)
        for pca in (pcr.PCA(2), TheirPCA(2))
    )
    pd.testing.assert_frame_equal(ours.transform(frame), theirs.transform(frame))
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    assert not hasattr(pcr.PCR().fit(frame, np.arange(40)), "feature_names_in_")


def test_a_pipeline_passes_on_the_keywords_of_fit():
    x, y = load_wine(return_X_y=True)
    weights = np.arange(178) % 3
    expected = pcr.PCA(2, scale=True).fit(x, sample_weight=weights).components_
    pipeline = make_pipeline(pcr.PCA(2, scale=True), LogisticRegression())
    pipeline.fit(x, y, pca__progress=True, pca__process_group=None, pca__sample_weight=weights)
    assert_close(pipeline[0].components_, expected)
    with config_context(enable_metadata_routing=True):
        pipeline[0].set_fit_request(progress=True)
        assert pipeline.fit(x, y, progress=True)[0].n_samples_ == 178
