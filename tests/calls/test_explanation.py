"""`model.explanation` has each value beside its feature's name and the row's own cell."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier

import treecomp
from tests.support import kinds, labelled
from tests.support.pipelines import usual_pipeline
from tests.support.sklearn_models import FRAME, fitted_on_frame

ROWS = kinds.training_data()[0]


@pytest.fixture(autouse=True)
def _no_window():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def drawn_labels(plot, explanation):
    plt.figure()
    plot(explanation, show=False)
    return [label.get_text() for label in plt.gcf().axes[0].get_yticklabels()]


@pytest.mark.parametrize("form", [lambda rows: rows, pl.from_pandas, lambda rows: rows.to_dict("records")])
def test_columns_in_another_order_keep_their_names_and_labels(form):
    frame = labelled.make_frame(400, seed=0, shops=list("abcdef"))
    model = treecomp.compile(labelled.train_lightgbm(frame))
    explanation = model.explanation(form(frame.iloc[:, ::-1].assign(extra=1)))
    values = model.explain(frame)
    assert explanation.feature_names == list(frame)  # With the spaces that LightGBM does not store.
    assert_array_equal(explanation.values, values[:, :-1])
    assert_array_equal(explanation.base_values, values[:, -1])
    pd.testing.assert_frame_equal(
        pd.DataFrame(explanation.data, columns=list(frame), dtype=object), frame.astype(object)
    )


def test_the_plots_draw_them():
    explanation = treecomp.compile(fitted_on_frame()).explanation(FRAME.iloc[:, ::-1])
    by_importance = FRAME.columns[abs(explanation.values).mean(axis=0).argsort()]
    assert drawn_labels(shap.plots.beeswarm, explanation)[-3:] == list(by_importance[-3:])
    assert set(drawn_labels(shap.plots.bar, explanation)) == set(FRAME)
    row = int(np.flatnonzero(FRAME.city == "Oslo")[0])
    assert "Oslo = city" in drawn_labels(shap.plots.waterfall, explanation[row])
    for name in ("a", "shop", "city"):  # Each has missing cells.
        shap.plots.scatter(explanation[:, name], color=explanation, show=False)
        assert plt.gcf().axes[0].get_xlabel() == name
    assert "Oslo" in [label.get_text() for label in plt.gcf().axes[0].get_xticklabels()]


@pytest.mark.parametrize("kind", ["lgb/multiclass", "xgb/softprob"])
@pytest.mark.parametrize("row_count", [1, 3, 5, 40])
def test_several_outputs_come_last(kind, row_count):
    model = treecomp.compile(kinds.trained(kind))
    rows = ROWS[:row_count]
    explanation = model.explanation(rows, background=ROWS)
    assert explanation.shape == (row_count, 5, 3)
    scores = model.predict(rows, raw_score=True)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, scores, atol=1e-5)
    one = explanation[row_count - 1, :, 2]
    assert_allclose(one.values.sum() + one.base_values, scores[-1, 2], atol=1e-5)
    assert_array_equal(one.data, rows[-1])
    assert any("= Feature 0" in label for label in drawn_labels(shap.plots.waterfall, one))


@pytest.mark.parametrize(("row_count", "names"), [(20, "wxyz"), (3, "wxyz"), (20, "xyz"), (3, "xyz")])
def test_classes_by_name_whatever_the_sizes_of_the_axes(row_count, names):
    """shap tells the axes apart by their sizes."""
    frame = pd.DataFrame(np.nan_to_num(ROWS[:, : len(names)]), columns=list(names))
    classes = np.array(["low", "mid", "top"])[np.digitize(frame.x, [-0.5, 0.5])]
    forest = RandomForestClassifier(3, random_state=0).fit(frame, classes)
    explanation = treecomp.compile(forest).explanation(frame[:row_count])
    for of_top in (explanation[:, :, "top"], explanation[:, :, 2]):
        chances = of_top.values.sum(axis=1) + of_top.base_values
        assert_allclose(chances, forest.predict_proba(frame[:row_count])[:, 2], atol=1e-12)
        assert list(of_top.feature_names) == list(names)
        assert_array_equal(of_top.data, frame[:row_count])
        assert list(of_top[0].feature_names) == list(names)


def test_a_pipeline_shows_its_raw_cells():
    pipeline, rows = usual_pipeline(GradientBoostingRegressor(n_estimators=5), count=200)
    model = treecomp.compile(pipeline)
    explanation = model.explanation(rows)
    assert explanation.feature_names == list(rows)
    assert list(explanation.data[1]) == list(rows.iloc[1])
    assert_array_equal(model.explanation(rows.drop(columns="id")).values, explanation.values)


def test_sparse_rows_and_none():
    model = treecomp.compile(kinds.trained("lgb/multiclass"))
    rows = np.nan_to_num(ROWS[:20])
    explanation = model.explanation(sparse.csr_matrix(rows))
    assert_array_equal(explanation.values, model.explanation(rows).values)
    assert_array_equal(explanation.data, rows)
    assert model.explanation(rows[:0]).shape == (0, 5, 3)


def test_without_the_shap_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    with pytest.raises(treecomp.TreecompError, match="needs the shap package"):
        treecomp.compile(kinds.trained("lgb/binary")).explanation(ROWS)
