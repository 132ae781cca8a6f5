"""A copy of any estimator has every tree model compiled, and gives the original's answers."""

import functools
import gc
import pickle
import threading

import numpy as np
import pytest
from sklearn import (
    calibration,
    compose,
    ensemble,
    feature_selection,
    model_selection,
    multiclass,
    multioutput,
)
from sklearn.base import BaseEstimator, clone
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from sklearn.inspection import partial_dependence
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import treecomp.sklearn
from tests.support.sklearn_models import (
    HOLED_ROWS,
    POSITIVE,
    RELEASE,
    ROWS,
    SIGNAL,
    THREE,
    TWO,
    TWO_VALUES,
    fitted,
)
from tests.support.stand_ins import assert_acts_alike, assert_same_results
from treecomp import ModelError, UnsupportedModelError

FOREST = ensemble.RandomForestClassifier(3, max_depth=3, random_state=0)
HIST = ensemble.HistGradientBoostingClassifier(max_iter=3, max_leaf_nodes=6)
BOOSTING = ensemble.GradientBoostingClassifier(n_estimators=3, max_depth=2)
TREE = DecisionTreeRegressor(max_depth=3, random_state=0)
MEMBERS = [("forest", FOREST), ("hist", HIST), ("boosting", BOOSTING), ("linear", LogisticRegression())]
FLAGS = np.column_stack([SIGNAL > 0, ROWS[:, 1] > 0]).astype(int)

# By name: the estimator, and its target.
CASES = {
    "pipeline": (make_pipeline(StandardScaler(), HIST), TWO),
    "pipeline of outliers": (make_pipeline(StandardScaler(), ensemble.IsolationForest(n_estimators=3)), None),
    "search": (model_selection.GridSearchCV(make_pipeline(FOREST), {}, cv=2), THREE),
    "calibrated forest": (calibration.CalibratedClassifierCV(FOREST, cv=2), TWO),
    "calibrated booster": (calibration.CalibratedClassifierCV(HIST, cv=2, method="isotonic"), THREE),
    "soft vote": (ensemble.VotingClassifier(MEMBERS, voting="soft", weights=[1, 2, 3, 4]), THREE),
    "hard vote": (ensemble.VotingClassifier([*MEMBERS, ("gone", "drop")]), TWO),
    "mean": (ensemble.VotingRegressor([("tree", TREE), ("linear", Ridge())]), SIGNAL),
    "stack": (ensemble.StackingClassifier(MEMBERS, cv=2), THREE),
    "stack under trees": (ensemble.StackingRegressor([("tree", TREE)], TREE, cv=2, passthrough=True), SIGNAL),
    "several values": (multioutput.MultiOutputRegressor(TREE), TWO_VALUES),
    "several labels": (multioutput.MultiOutputClassifier(FOREST), FLAGS),
    "chain of values": (multioutput.RegressorChain(TREE), TWO_VALUES),
    "chain of labels": (multioutput.ClassifierChain(BOOSTING), FLAGS),
    "one against the rest": (multiclass.OneVsRestClassifier(FOREST), THREE),
    "one against the rest, by margins": (multiclass.OneVsRestClassifier(HIST), FLAGS),
    "one against one": (multiclass.OneVsOneClassifier(BOOSTING), THREE),
    "output codes": (multiclass.OutputCodeClassifier(FOREST, random_state=0), THREE),
    "bagging": (ensemble.BaggingClassifier(DecisionTreeClassifier(max_depth=2), 3, max_features=3), THREE),
    "AdaBoost": (ensemble.AdaBoostClassifier(n_estimators=4), THREE),
    "AdaBoost of values": (ensemble.AdaBoostRegressor(n_estimators=4), SIGNAL),
    "transformed target": (
        compose.TransformedTargetRegressor(TREE, func=np.log, inverse_func=np.exp),
        POSITIVE,
    ),
    "elimination": (feature_selection.RFE(FOREST, n_features_to_select=3), TWO),
    "selection in columns": (
        compose.make_column_transformer((feature_selection.SelectFromModel(TREE), [0, 1, 3])),
        SIGNAL,
    ),
    "self-training": (SelfTrainingClassifier(FOREST), np.where(ROWS[:, 0] > 1, -1, THREE)),
}


def fitted_trees_in(root):
    """Python's own view of what it holds, so as not to rely on the search that is being tested."""
    found = {}
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) not in found and not isinstance(value, type | treecomp.Model) and not callable(value):
            found[id(value)] = value
            pending += value.ravel().tolist() if isinstance(value, np.ndarray) else gc.get_referents(value)
    return [value for value in found.values() if type(value).__name__ in ("Tree", "TreePredictor")]


def assert_compiles(original, rows=ROWS):
    trees = fitted_trees_in(original)
    assert trees
    compiled = treecomp.sklearn.compile(original)
    assert isinstance(compiled, type(original))
    assert not fitted_trees_in(compiled)
    assert fitted_trees_in(original) == trees
    assert_acts_alike(compiled, original, rows)
    assert_acts_alike(pickle.loads(pickle.dumps(compiled)), original, rows[:1])
    return compiled


@pytest.mark.filterwarnings("ignore:The SAMME.R algorithm")
@pytest.mark.parametrize("name", CASES)
def test_meta_estimators(name):
    estimator, target = CASES[name]
    original = clone(estimator).fit(ROWS, target)
    compiled = assert_compiles(original)
    if hasattr(original, "score"):
        assert compiled.score(ROWS, target) == original.score(ROWS, target)


@pytest.mark.filterwarnings("ignore:.*Early stopping criterion")
def test_an_imputer():
    assert_compiles(IterativeImputer(TREE, max_iter=2).fit(HOLED_ROWS), HOLED_ROWS)


@pytest.mark.skipif(RELEASE < (1, 6), reason="FrozenEstimator is new in 1.6")
@pytest.mark.parametrize("name", ["forest-binary", "hist-binary"])
def test_frozen_models_and_thresholds(name):
    from sklearn.frozen import FrozenEstimator

    frozen = FrozenEstimator(fitted(name))
    assert_compiles(calibration.CalibratedClassifierCV(frozen).fit(ROWS, TWO))
    assert_compiles(model_selection.FixedThresholdClassifier(frozen, threshold=0.6).fit(ROWS, TWO))
    assert_compiles(model_selection.TunedThresholdClassifierCV(frozen, cv=2, thresholds=5).fit(ROWS, TWO))


@pytest.mark.parametrize("name", ["forest", "hist-binary"])
def test_partial_dependence_is_by_the_brute_method(name):
    original = fitted(name)
    compiled = treecomp.sklearn.compile(original)

    def averages(estimator, **options):
        return partial_dependence(estimator, ROWS, [1], grid_resolution=4, **options)["average"]

    assert_same_results(averages(compiled), averages(original, method="brute"))
    assert (averages(compiled) != averages(original)).any()
    with pytest.raises(ValueError, match="Try using method='brute'"):
        averages(compiled, method="recursion")


def test_fitting_a_compiled_pipeline_fails_only_after_its_other_steps_have_changed():
    original = make_pipeline(StandardScaler(), clone(TREE)).fit(ROWS, SIGNAL)
    compiled = treecomp.sklearn.compile(original)
    with pytest.raises(treecomp.InputError, match=r"cannot be fitted.*earlier steps"):
        compiled.fit(ROWS + 1, SIGNAL)
    assert (compiled[0].mean_ != original[0].mean_).all()


def test_fitting_a_search_again_leaves_nothing_compiled():
    compiled = treecomp.sklearn.compile(model_selection.GridSearchCV(TREE, {}, cv=2).fit(ROWS, SIGNAL))
    assert type(compiled.fit(ROWS, SIGNAL).best_estimator_) is DecisionTreeRegressor


def test_the_copy_shares_nothing_that_can_change():
    original = make_pipeline(StandardScaler(), clone(FOREST)).fit(ROWS, TWO)
    wanted = original.predict(ROWS)
    compiled = treecomp.sklearn.compile(original)
    compiled[0].mean_ += 1
    compiled[1].classes_[:] = "?"
    assert_same_results(original.predict(ROWS), wanted)


def test_a_model_held_twice_has_one_stand_in():
    compiled = treecomp.sklearn.compile(clone(CASES["soft vote"][0]).fit(ROWS, TWO))
    assert compiled.named_estimators_.forest is compiled.estimators_[0]
    assert type(compiled.estimators[0][1]) is ensemble.RandomForestClassifier  # A template, never fitted.


class Holder(BaseEstimator):
    def __init__(self, held):
        self.held = held


class Slotted:
    __slots__ = ("model", "unset")


def test_any_object_and_container():
    slotted = Slotted()
    slotted.model = fitted("tree")
    holder = Holder({"a": [np.array([None, slotted])], "b": functools.partial(fitted("hist").predict)})
    holder.held["cycle"] = holder
    compiled = treecomp.sklearn.compile(holder)
    assert compiled.held["cycle"] is compiled
    assert isinstance(compiled.held["a"][0][1].model.model, treecomp.Model)
    assert isinstance(compiled.held["b"].func.__self__.model, treecomp.Model)
    assert_same_results(compiled.held["b"](ROWS), fitted("hist").predict(ROWS))


def test_a_method_of_a_model():
    original = make_pipeline(FunctionTransformer(fitted("forest").apply), Ridge()).fit(ROWS, SIGNAL)
    compiled = pickle.loads(pickle.dumps(treecomp.sklearn.compile(original)))
    assert isinstance(compiled[0].func.__self__.model, treecomp.Model)
    assert_acts_alike(compiled, original, ROWS)
    with pytest.raises(
        UnsupportedModelError, match=r"^FunctionTransformer\.func: It is the decision_path of"
    ):
        treecomp.sklearn.compile(FunctionTransformer(fitted("forest").decision_path))


def test_an_embedding_is_left_as_it_is():
    original = make_pipeline(ensemble.RandomTreesEmbedding(2, max_depth=2), clone(TREE)).fit(ROWS, SIGNAL)
    compiled = treecomp.sklearn.compile(original)
    assert len(fitted_trees_in(compiled)) == 2
    assert_acts_alike(compiled, original, ROWS)


def test_what_is_compiled_already_is_kept():
    stand_in = treecomp.sklearn.compile(fitted("tree"))
    assert treecomp.sklearn.compile(Holder([stand_in, fitted("hist")])).held[0] is stand_in


def test_nothing_to_compile():
    for estimator in (
        Ridge().fit(ROWS, SIGNAL),
        make_pipeline(StandardScaler(), TREE),
        ensemble.RandomTreesEmbedding(2).fit(ROWS),
        treecomp.sklearn.compile(make_pipeline(fitted("tree"))),
    ):
        with pytest.raises(ModelError, match=f"nothing to compile in this {type(estimator).__name__}"):
            treecomp.sklearn.compile(estimator)
    with pytest.raises(ModelError, match="DecisionTreeRegressor is not fitted"):
        treecomp.sklearn.compile(TREE)


def test_an_error_names_the_models_path():
    booster = ensemble.GradientBoostingRegressor(n_estimators=1, init=Ridge())
    vote = ensemble.VotingRegressor([("tree", TREE), ("booster", booster)])
    path = r"^Pipeline\.steps\[0\]\[1\]\.estimators_\[1\]: This GradientBoostingRegressor starts"
    with pytest.raises(UnsupportedModelError, match=path):
        treecomp.sklearn.compile(make_pipeline(vote).fit(ROWS, SIGNAL))
    with pytest.raises(treecomp.InputError, match=r"^Holder\.held\['a'\]: .*no missing="):
        treecomp.sklearn.compile(Holder({"a": fitted("tree")}), missing=0)


def test_objects_that_resist_copying():
    with pytest.raises(ModelError, match=r"Holder cannot be copied \(TypeError.*one by one"):
        treecomp.sklearn.compile(Holder([fitted("tree"), threading.Lock()]))
    shared = type("Shared", (Holder,), {"__deepcopy__": lambda self, memo: self})(fitted("tree"))
    with pytest.raises(UnsupportedModelError, match=r"^Holder\.held\.held: .*own way of being copied"):
        treecomp.sklearn.compile(Holder(shared))
