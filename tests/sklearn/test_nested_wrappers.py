"""LightGBM's and XGBoost's wrappers inside scikit-learn's meta-estimators."""

import pickle

import lightgbm
import pytest
import xgboost
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import treecomp.sklearn
from tests.support.processes import run_python
from tests.support.sklearn_models import ROWS, THREE, TWO
from tests.support.stand_ins import assert_acts_alike, assert_same_results, tags_of
from treecomp import UnsupportedModelError

PICKLED_CLASS_NAME = b"\x8c\x07Booster"
CLASSES = THREE // 10
LIGHTGBM = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1)
XGBOOST = xgboost.XGBClassifier(n_estimators=3, max_depth=3, n_jobs=1)
META_ESTIMATORS = {
    "calibration": lambda wrapper: CalibratedClassifierCV(wrapper, cv=2),
    "one against the rest": OneVsRestClassifier,
    "stack": lambda wrapper: StackingClassifier([("trees", wrapper)], cv=2),
    "bagging": lambda wrapper: BaggingClassifier(wrapper, 2),
    "search": lambda wrapper: GridSearchCV(wrapper, {}, cv=2),
    "selection": lambda wrapper: make_pipeline(SelectFromModel(wrapper), clone(wrapper)),
}

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


@pytest.mark.parametrize("wrapper", [LIGHTGBM, XGBOOST], ids=["lightgbm", "xgboost"])
@pytest.mark.parametrize("name", META_ESTIMATORS)
def test_meta_estimators(name, wrapper):
    original = META_ESTIMATORS[name](clone(wrapper)).fit(ROWS, CLASSES)
    compiled = treecomp.sklearn.compile(original)
    assert PICKLED_CLASS_NAME in pickle.dumps(original)
    assert PICKLED_CLASS_NAME not in pickle.dumps(compiled)
    assert_acts_alike(compiled, original, ROWS)
    assert compiled.score(ROWS, CLASSES) == original.score(ROWS, CLASSES)


@pytest.mark.parametrize(
    ("wrapper", "attribute"), [(LIGHTGBM, "n_iter_"), (XGBOOST, "n_classes_")], ids=["lightgbm", "xgboost"]
)
def test_a_nested_stand_in_mirrors_its_original(wrapper, attribute):
    original = clone(wrapper).fit(ROWS, CLASSES)
    compiled = treecomp.sklearn.compile(make_pipeline(original))[0]
    assert_acts_alike(compiled, original, ROWS)
    assert tags_of(compiled) == tags_of(original)
    assert getattr(compiled, attribute) == getattr(original, attribute)


def test_leaves_stop_at_the_best_iteration():
    wrapper = clone(XGBOOST).set_params(n_estimators=30, learning_rate=1, early_stopping_rounds=2)
    wrapper.fit(ROWS[:99], CLASSES[:99], eval_set=[(ROWS[99:], CLASSES[99:])], verbose=False)
    compiled = treecomp.sklearn.compile(wrapper)
    assert compiled.best_iteration == wrapper.best_iteration < 27
    for iteration_range in (None, (0, 1), (0, 0)):
        assert_same_results(compiled.apply(ROWS, iteration_range), wrapper.apply(ROWS, iteration_range))


def test_a_decision_function_is_only_for_a_stand_in_alone_if_the_wrapper_has_none(monkeypatch):
    """Older releases of LightGBM have none, and calibration then works on probabilities."""
    monkeypatch.delattr(lightgbm.LGBMClassifier, "decision_function", raising=False)
    original = CalibratedClassifierCV(LIGHTGBM, cv=2).fit(ROWS, TWO)
    assert_acts_alike(treecomp.sklearn.compile(original), original, ROWS)
    wrapper = clone(LIGHTGBM).fit(ROWS, TWO)
    found = treecomp.sklearn.compile(wrapper).decision_function(ROWS)
    assert_same_results(found, wrapper.predict(ROWS, raw_score=True))


def test_methods_that_a_subclass_adds():
    wrapper = clone(LIGHTGBM).fit(ROWS, TWO)
    wrapper.__class__ = type("Scored", (type(wrapper),), {"score": lambda self, X, y: 0.0})
    assert not hasattr(treecomp.sklearn.compile(make_pipeline(wrapper)), "score")
    wrapper.__class__ = type("Logged", (type(wrapper),), {"predict_log_proba": lambda self, X: X})
    with pytest.raises(UnsupportedModelError, match=r"steps\[0\]\[1\]: This Logged has its own predict_log"):
        treecomp.sklearn.compile(make_pipeline(wrapper))


def test_only_a_template_needs_its_trainer_to_unpickle(tmp_path):
    search = GridSearchCV(make_pipeline(LIGHTGBM), {}, cv=2).fit(ROWS, CLASSES)
    compiled = treecomp.sklearn.compile(search)
    (tmp_path / "best").write_bytes(pickle.dumps((compiled.best_estimator_, ROWS)))
    (tmp_path / "search").write_bytes(pickle.dumps(compiled))
    script = """if True:
        import pickle, sys
        sys.modules["lightgbm"] = None
        pipeline, rows = pickle.load(open("best", "rb"))
        print(pipeline.predict(rows).tolist())
        try:
            pickle.load(open("search", "rb"))
        except ImportError as error:
            print(error.name)
    """
    labels, missing_module = run_python(script, cwd=tmp_path).splitlines()
    assert labels == str(search.predict(ROWS).tolist())
    assert missing_module.startswith("lightgbm")
