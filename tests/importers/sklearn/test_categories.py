"""Categorical splits of trees and forests, and nulls as a category, against the installed scikit-learn."""

import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import ensemble, tree

import treecomp
import treecomp.sklearn
from tests.importers.sklearn.test_answers import assert_same_answers
from tests.importers.sklearn.test_inputs import LABEL_FORMS, assert_read_alike
from tests.support import sklearn_models as models
from tests.support.explaining import check_values, shapley_values
from tests.support.forests import assert_same_bits
from tests.support.libraries import export_module
from tests.support.sklearn_models import BY_CATEGORY, CATEGORY_CASES, FRAME, SHOP_ROWS, fitted
from treecomp import UnsupportedModelError

needs_categorical_trees = pytest.mark.skipif(models.RELEASE < (1, 10), reason="its trees take no categories")
TREES = [tree.DecisionTreeRegressor, ensemble.ExtraTreesRegressor]


def small(estimator_class, categorical_features):
    estimator = estimator_class(categorical_features=categorical_features, random_state=0)
    sizes = {"n_estimators": 3, "max_iter": 5, "max_leaf_nodes": 30, "min_samples_leaf": 2}
    return estimator.set_params(**{name: sizes[name] for name in sizes.keys() & estimator.get_params()})


@pytest.mark.parametrize("name", CATEGORY_CASES)
def test_scores_leaves_and_shap_values(name):
    estimator = fitted(name)
    rows = models.probes(estimator)
    assert_same_answers(estimator, rows)
    model = pickle.loads(pickle.dumps(treecomp.compile(estimator)))
    assert_same_bits(model.predict_leaves(rows), models.leaves(estimator, rows))

    forest = models.forest_of(estimator)
    codes = estimator._preprocess_X(rows[:20], reset=False)
    check_values(model, rows[:20], shapley_values(forest, codes) / forest.tree_count)


@needs_categorical_trees
@pytest.mark.parametrize("estimator_class", TREES)
@pytest.mark.parametrize("form", LABEL_FORMS)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_labels_of_every_form(estimator_class, form):
    estimator = small(estimator_class, ["shop", "city"]).fit(FRAME, BY_CATEGORY)
    assert_read_alike(estimator, LABEL_FORMS[form])


@needs_categorical_trees
@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.from_pandas])
def test_categories_by_dtype(make_frame):
    frame = make_frame(FRAME)
    assert_read_alike(small(ensemble.RandomForestRegressor, "from_dtype").fit(frame, BY_CATEGORY), frame)


@needs_categorical_trees
def test_more_categories_than_a_bitset_holds():
    labels = np.arange(1500)[:, None] % 700 * 3
    estimator = small(tree.ExtraTreeRegressor, [0]).fit(labels, np.sin(labels[:, 0]))
    assert_read_alike(estimator, np.arange(-2, 2200)[:, None])


@pytest.mark.parametrize(
    "estimator_class",
    [
        ensemble.HistGradientBoostingRegressor,
        *(pytest.param(each, marks=needs_categorical_trees) for each in TREES),
    ],
)
@pytest.mark.parametrize("dtype", [pl.Categorical, pl.String])
def test_a_null_of_polars_is_not_an_unseen_label(estimator_class, dtype, tmp_path):
    frame = pl.from_pandas(FRAME[["a", "city"]]).cast({"city": dtype})
    estimator = small(estimator_class, ["city"]).fit(frame, BY_CATEGORY)
    assert_read_alike(estimator, frame)

    cities = ["Rome" if city is None else city for city in frame["city"]]
    unseen = frame.with_columns(city=pl.Series(cities, dtype=dtype))
    assert (estimator.predict(unseen) != estimator.predict(frame)).any()
    assert_read_alike(estimator, unseen)
    assert_same_bits(treecomp.compile(estimator).predict(unseen, unseen="missing"), estimator.predict(frame))
    if dtype is pl.String:
        rows = pl.concat([frame, unseen])
        module = export_module(treecomp.compile(estimator), tmp_path)
        assert module.predict(rows.to_dicts()) == estimator.predict(rows).tolist()


@needs_categorical_trees
def test_trees_apart_from_their_encoder():
    forest = copy.deepcopy(fitted("forest-categories"))
    with pytest.raises(UnsupportedModelError, match="categorical splits, but not the one encoder"):
        treecomp.compile(forest.estimators_[0])
    forest.estimators_[0] = fitted("tree-categories")
    with pytest.raises(UnsupportedModelError, match="categorical splits, but not the one encoder"):
        treecomp.compile(forest)


@needs_categorical_trees
def test_bagged_trees_have_an_encoder_each():
    bagging = ensemble.BaggingRegressor(small(tree.DecisionTreeRegressor, [2]), 3, random_state=0)
    bagging.fit(SHOP_ROWS, BY_CATEGORY)
    assert_same_bits(treecomp.sklearn.compile(bagging).predict(SHOP_ROWS), bagging.predict(SHOP_ROWS))


@needs_categorical_trees
def test_too_many_categories_to_write_out():
    labels = np.arange(17_000.0)[:, None]
    estimator = tree.ExtraTreeRegressor(categorical_features=[0]).fit(labels, labels[:, 0])
    with pytest.raises(UnsupportedModelError, match=r"splits times categories.*merge the rare"):
        treecomp.compile(estimator)
