"""Live objects from a release that is newer than the tested ones.

No such release is at hand, so the installed ones get a higher version, and some a change of behaviour.
"""

import copy
import functools
import pickle
import sys

import catboost
import lightgbm
import numpy as np
import pytest
import skops.io
import xgboost
from numpy.lib.recfunctions import append_fields
from sklearn.pipeline import make_pipeline

import treecomp
import treecomp.sklearn
from tests.support import catboost_models, kinds, sklearn_models
from treecomp import ModelError, UnsupportedModelError
from treecomp.importers import family_table
from treecomp.importers.wrappers import installed_release

ROWS, SIGNAL = kinds.training_data()
THREE = np.digitize(SIGNAL, [0.4, 1])


@functools.cache
def wrapper(wrapper_class, classes=3, **options):
    quiet = {"verbose": -1} if "LGBM" in wrapper_class.__name__ else {}
    return wrapper_class(n_estimators=3, n_jobs=1, **quiet, **options).fit(ROWS, THREE % classes)


def catboost_model(kind):
    return catboost_models.trained(kind)[0]


SKLEARN_CASES = [*sklearn_models.CASES, *sklearn_models.CATEGORY_CASES]
MODELS = {
    **{name: functools.partial(sklearn_models.fitted, name) for name in SKLEARN_CASES},
    "hist-frame": sklearn_models.fitted_on_frame,
    **{kind: functools.partial(kinds.trained, kind) for kind in ("lgb/rf", "lgb/linear", "xgb/softprob")},
    **{
        f"catboost-{kind}": functools.partial(catboost_model, kind)
        for kind in ("ctrs", "logloss", "multiclass", "uncertainty", "ranker")
    },
    "LGBMClassifier": lambda: wrapper(lightgbm.LGBMClassifier, 2),
    "LGBMRegressor": lambda: wrapper(lightgbm.LGBMRegressor),
    "XGBClassifier": lambda: wrapper(xgboost.XGBClassifier, 2, missing=0, booster="dart"),
    "XGBClassifier-softmax": lambda: wrapper(xgboost.XGBClassifier, objective="multi:softmax"),
    "XGBRegressor": lambda: wrapper(xgboost.XGBRegressor),
}
ONE_OF_EACH = ["forest", "LGBMClassifier", "XGBRegressor", "catboost-logloss"]


def library_of(model):
    return type(model).__module__.partition(".")[0]


def make_newer(model, monkeypatch):
    monkeypatch.setattr(sys.modules[library_of(model)], "__version__", "99.0.0")


def patch_predict(model, monkeypatch, change):
    """Pass the result of the library's own method through `change`, as if the library did that."""
    name = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    owner = next(base for base in type(model).__mro__ if name in vars(base))
    method = vars(owner)[name]

    def changed(self, rows, *arguments, **options):
        return change(self, rows, method(self, rows, *arguments, **options))

    changed.__module__ = method.__module__
    monkeypatch.setattr(owner, name, changed)


@pytest.mark.parametrize("name", MODELS)
def test_a_release_that_predicts_alike_compiles(name, monkeypatch):
    model = MODELS[name]()
    expected = pickle.dumps(treecomp.compile(model))
    make_newer(model, monkeypatch)
    assert pickle.dumps(treecomp.compile(model)) == expected


WAYS_IN = {
    "compile": treecomp.compile,
    "compile_many": lambda model: treecomp.compile_many([model]),
    "stand-in": lambda model: treecomp.sklearn.compile(make_pipeline(model)),
}


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_a_release_that_predicts_otherwise_is_refused_though_it_is_cached(name, way_in, monkeypatch):
    model = MODELS[name]()
    WAYS_IN[way_in](model)
    make_newer(model, monkeypatch)
    patch_predict(model, monkeypatch, lambda self, rows, answers: answers * 1.0001)
    with pytest.raises(ModelError, match=r"99\.0\.0, which is newer.*other answers.*Upgrade treecomp"):
        WAYS_IN[way_in](model)


def test_a_difference_only_on_a_threshold_is_found(monkeypatch):
    model = MODELS["hist"]()
    root = model._predictors[0][0].nodes[0]
    make_newer(model, monkeypatch)

    def change(self, rows, answers):
        return answers + (rows[:, root["feature_idx"]] == root["num_threshold"])

    patch_predict(model, monkeypatch, change)
    with pytest.raises(UnsupportedModelError, match="other answers"):
        treecomp.compile(model)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_only_an_untested_release_is_asked_to_predict(name, monkeypatch):
    model = MODELS[name]()
    library = library_of(model)
    if installed_release(library) > family_table()[library].later_releases.newest_tested:
        pytest.skip("the installed release is an untested one")
    patch_predict(model, monkeypatch, lambda self, rows, answers: 1 / 0)
    treecomp.compile(model)
    make_newer(model, monkeypatch)
    with pytest.raises(UnsupportedModelError, match=r"fails on the rows.*ZeroDivisionError"):
        treecomp.compile(model)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_an_unknown_attribute_that_predict_reads_is_refused_by_name(name, monkeypatch):
    original = MODELS[name]()
    make_newer(original, monkeypatch)

    class Later(type(original)):
        def predict(self, rows, *arguments, **options):
            answers = super().predict(rows, *arguments, **options)
            return answers if self.ceiling_ is None else np.minimum(answers, self.ceiling_)

    Later.__module__ = Later.predict.__module__ = library_of(original)
    model = object.__new__(Later)
    vars(model).update(vars(original), ceiling_=None)
    treecomp.compile(model)
    model.ceiling_ = 1e300  # No probe would show it.
    with pytest.raises(UnsupportedModelError, match=r"the attribute 'ceiling_' on its Later.*Upgrade"):
        treecomp.compile(model)


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_the_users_own_attributes_do_no_harm(name, monkeypatch):
    model = pickle.loads(pickle.dumps(MODELS[name]()))
    expected = pickle.dumps(treecomp.compile(model))
    if not isinstance(model, catboost.CatBoost):
        saved = skops.io.dumps(model)
        model = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    vars(model).update(notes="for the north", trained_at_=2024, _owner="me", name="churn", shape=(1, 2))
    make_newer(model, monkeypatch)
    assert pickle.dumps(treecomp.compile(model)) == expected


def test_an_unknown_field_of_a_histogram_tree():
    model = copy.deepcopy(MODELS["hist"]())
    predictor = model._predictors[1][0]
    predictor.slopes = np.ones(3)
    with pytest.raises(UnsupportedModelError, match="the field 'slopes'"):
        treecomp.compile(model)
    del predictor.slopes
    predictor.nodes = append_fields(predictor.nodes, "slope", predictor.nodes["value"], usemask=False)
    with pytest.raises(UnsupportedModelError, match="the field 'slope'"):
        treecomp.compile(model)


class LaterTree:
    """A `tree_` cannot be given other fields, so this holds its state."""

    def __init__(self, state):
        self.state = state

    def __getstate__(self):
        return self.state


def test_an_unknown_field_of_a_tree():
    model = copy.deepcopy(MODELS["boosting"]())
    member = model.estimators_[1, 0]
    state = member.tree_.__getstate__()
    nodes = np.zeros(state["node_count"], [("slope", float)])
    for changes, name in [({"oblique": True}, "oblique"), ({"nodes": nodes}, "slope")]:
        member.tree_ = LaterTree(state | changes)
        with pytest.raises(UnsupportedModelError, match=f"the field '{name}'"):
            treecomp.compile(model)


@pytest.mark.skipif(sklearn_models.RELEASE < (1, 10), reason="its trees have one kind of split")
def test_an_unknown_kind_of_split():
    model = copy.deepcopy(MODELS["tree"]())
    model.tree_.split_kind[0] = 3
    with pytest.raises(UnsupportedModelError, match="the split_kind 3"):
        treecomp.compile(model)
