"""Pickles and copies keep everything, and name only what will not move."""

import copy
import pickle
import pickletools
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold

import pcr_backend as pcr

from .support import assert_close, low, to_numpy
from .test_pcr import problem

PUBLIC = {"pcr_backend", "pcr_backend.rules", "pcr_backend.torch", "pcr_backend.report"}
MODELS = {
    "count": lambda: pcr.PCA(2, whiten=True),
    "rule": lambda: pcr.PCA(pcr.rules.Jolliffe(0.5), scale=True),
    "function": lambda: pcr.PCA(two),
    "folds": lambda: pcr.PCR(cv=4),
    "share": lambda: pcr.PCR(0.9, scale=True),
}


def two(spectrum):
    return 2


class Tagged(pcr.PCA):
    def __init__(self, tag):
        super().__init__(2, scale=True)
        self.tag = tag


def again(thing):
    return pickle.loads(pickle.dumps(thing))


def our_modules(thing):
    # Protocol 3 spells out the module beside each name.
    operations = pickletools.genops(pickle.dumps(thing, protocol=3))
    modules = {text.split()[0] for operation, text, _ in operations if operation.name == "GLOBAL"}
    return {module for module in modules if module.startswith("pcr_")}


def results(model, x):
    own = model.transform(x) if isinstance(model, pcr.PCA) else model.predict(x)
    return own, model.components_, model.spectrum_.eigenvalues


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("method", "p"), [("fit", 6), ("fit", 70), ("partial_fit", 6)])
def test_a_model_comes_back_the_same_on_its_library(lib, dtype, name, method, p):
    x, y = problem(40, p)
    x = lib(x, dtype)
    model = getattr(MODELS[name](), method)(x, y)
    assert our_modules(model) <= PUBLIC
    for twin in (again(model), copy.deepcopy(model), copy.copy(model)):
        assert lib.holds(twin.components_, dtype)
        for ours, theirs in zip(results(twin, x), results(model, x), strict=True):
            assert np.array_equal(to_numpy(ours), to_numpy(theirs))


@pytest.mark.parametrize("name", ["rule", "folds"])
@pytest.mark.parametrize("p", [6, 70])
def test_a_fit_of_tensors_comes_back_on_tensors(name, p):
    import torch

    x, y = (torch.tensor(each, dtype=torch.float32) for each in problem(40, p))
    model = MODELS[name]().fit(x, y)
    assert our_modules(model) <= PUBLIC
    for ours, theirs in zip(results(again(model), x), results(model, x), strict=True):
        assert torch.equal(ours, theirs)


def test_parameters_that_are_code_are_kept():
    x, y = problem()
    model = again(pcr.PCR(cv=KFold(3)).fit(x, y))
    assert model.cv.n_splits == 3
    assert np.array_equal(model.predict(x), pcr.PCR(cv=3).fit(x, y).predict(x))
    assert again(pcr.PCA(two).fit(x)).fit(x[:9]).retention_.rule == "two"


def test_a_subclass_keeps_its_attributes_output_and_requests(tmp_path):
    frame = pd.DataFrame(low(50, 4, 2), columns=list("abcd"))
    with sklearn.config_context(enable_metadata_routing=True):
        pca = Tagged("a").set_output(transform="pandas").set_fit_request(sample_weight=True)
        pca.partial_fit(frame).note = "extra"
        joblib.dump(pca, tmp_path / "model")
        for twin in (again(pca), joblib.load(tmp_path / "model", mmap_mode="r")):
            assert (type(twin), twin.tag, twin.note) == (Tagged, "a", "extra")
            assert twin.get_metadata_routing().fit.requests["sample_weight"] is True
            pd.testing.assert_frame_equal(twin.transform(frame), pca.transform(frame))


def test_labels_that_are_not_strings_stay_no_names(tmp_path):
    frame = pd.DataFrame(low(50, 3, 1), columns=[400, 500, 600])
    pca = pcr.PCA(1).fit(frame)
    pcr.save(pca, tmp_path / "model")
    assert our_modules(pca) == {"pcr_backend"}
    for twin in (again(pca), pcr.load(tmp_path / "model")):
        assert not hasattr(twin, "feature_names_in_")
        assert twin.spectrum_.feature_names == ("400", "500", "600")


def test_an_unfitted_or_stale_model_stays_so():
    x = low(50, 4, 2)
    assert again(pcr.PCR(3, scale=True)).get_params() == pcr.PCR(3, scale=True).get_params()
    for method in ("fit", "partial_fit"):
        stale = again(getattr(pcr.PCA(2), method)(x).set_params(scale=True))
        with pytest.raises(ValueError, match="fitted with scale=False"):
            stale.transform(x)
        scores = stale.set_params(scale=False).transform(x)
        assert_close(scores, pcr.PCA(2).fit_transform(x), atol=1e-12)


def test_a_shallow_copy_shares_the_fit_until_either_is_refitted():
    x = low(50, 4, 2)
    pca = pcr.PCA(2).fit(x)
    twin = copy.copy(pca)
    assert twin.components_ is pca.components_
    assert (twin.partial_fit(x).n_samples_, pca.n_samples_) == (100, 50)


def test_a_layer_a_rule_and_a_result_name_only_public_modules():
    from pcr_backend.torch import PCA

    x = low(50, 4, 2)
    report = pcr.retain(x)
    things = [PCA(pcr.rules.Kaiser()).fit(x), pcr.rules.RULES, report["kaiser"], report.kmo]
    assert our_modules(things) == PUBLIC - {"pcr_backend"}


def test_a_pickle_of_format_2_opens():
    x, y = load_diabetes(return_X_y=True)
    pca, model, midway = pickle.loads(
        (Path(__file__).parent / "saved/models-v2.pickle").read_bytes()
    )
    assert (pca.n_components, pca.retention_.n_components) == (pcr.rules.Jolliffe(0.7), 4)
    assert_close(pca.transform(x), pcr.PCA(4, scale=True).fit_transform(x), atol=1e-10)
    assert_close(model.cv_rmse_, pcr.PCR(cv=2, scale=False).fit(x, y).cv_rmse_, rtol=1e-10)
    assert_close(midway.partial_fit(x[200:]).mean_, x.mean(axis=0), atol=1e-15)


def test_a_pickle_of_a_later_format_is_refused():
    state = pcr.PCA(1).fit(low(20, 3, 1)).__getstate__()
    state["_state"]["version"] = 99
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        pcr.PCA().__setstate__(state)
