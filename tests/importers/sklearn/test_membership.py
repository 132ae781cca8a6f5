"""A scikit-learn model does all that the other libraries' models do."""

import io
import pickle
import sys

import lightgbm
import numpy as np
import pytest
import shap
import xgboost

import treecomp
from tests.exporting.test_export import predictor
from tests.support import sklearn_models as models
from tests.support.explaining import check_values, shapley_values
from tests.support.forests import assert_same_bits
from tests.support.processes import run_python
from tests.support.sklearn_models import FRAME, HOLED_ROWS, ROWS, TWO, fitted, fitted_on_frame
from treecomp import cli


@pytest.mark.parametrize(
    "name",
    [
        "tree",
        "forest-binary",
        "forest-three-classes",
        "forest-two-values",
        "boosting-binary",
        "hist",
        "hist-ten-classes",
        "isolation-some-features",
    ],
)
def test_shap_values_are_the_shap_packages(name):
    rows = (HOLED_ROWS if name.startswith("hist") else ROWS)[:40]
    explainer = shap.TreeExplainer(fitted(name))
    values = explainer.shap_values(rows, check_additivity=False)
    by_output = values.reshape(*rows.shape, -1).transpose(0, 2, 1)
    bias = np.broadcast_to(np.reshape(explainer.expected_value, (-1, 1)), (*by_output.shape[:2], 1))
    wanted = np.concatenate([by_output, bias], axis=2)
    model = treecomp.compile(fitted(name))
    # For a binary forest, shap explains both classes, and a model gives the second.
    check_values(model, rows, wanted[:, -1] if model.n_outputs == 1 else wanted)


def test_shap_values_of_categories():
    """The shap package reads a categorical split as a numeric one, so the definition is the oracle."""
    model = treecomp.compile(fitted_on_frame())
    frame = FRAME[:20]
    codes = {
        name: frame[name].astype(object).map({label: code for code, label in enumerate(labels)})
        for name, labels in model.categories.items()
    }
    wanted = shapley_values(models.forest_of(fitted_on_frame()), frame.assign(**codes).to_numpy(float))
    check_values(model, frame, wanted.reshape(len(frame), -1))


@pytest.mark.parametrize("name", ["forest-three-classes", "hist-categories", "isolation"])
def test_artifacts_and_pickles(name):
    model = treecomp.compile(fitted(name))
    rows = models.probes(fitted(name))
    model.save(file := io.BytesIO())
    for arrived in (treecomp.load(file.getvalue()), pickle.loads(pickle.dumps(model))):
        assert_same_bits(arrived.predict(rows, raw_score=True), models.raw_scores(fitted(name), rows))
        assert_same_bits(arrived.predict(rows), model.predict(rows))


def test_an_artifact_needs_no_scikit_learn(tmp_path):
    treecomp.compile(fitted_on_frame()).save(tmp_path / "model.tcm")
    row = FRAME.dropna().iloc[:1]
    script = f"""if True:
        import sys
        sys.modules["sklearn"] = None
        import treecomp
        print(*treecomp.load(sys.argv[1]).predict({row.to_dict("records")}))
    """
    assert float(run_python(script, tmp_path / "model.tcm")) == fitted_on_frame().predict(row)[0]


def test_a_blend_of_all_libraries():
    target = TWO == "yes"
    members = [
        fitted("forest-binary"),
        fitted("boosting-binary"),
        fitted("hist-binary"),
        lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1).fit(ROWS, target),
        xgboost.XGBClassifier(n_estimators=3, n_jobs=1).fit(ROWS, target),
    ]
    blend = treecomp.compile_many(members)
    wanted = np.column_stack([member.predict_proba(ROWS)[:, 1] for member in members])
    assert_same_bits(blend.predict(ROWS), wanted)
    assert_same_bits(blend.predict(ROWS[:1]), wanted[:1])
    keys = np.arange(len(ROWS)) % len(members)
    assert_same_bits(blend.predict_routed(ROWS, keys), wanted[np.arange(len(ROWS)), keys])


def test_an_ensemble_of_means_and_isolation_scores():
    members = [fitted("forest"), fitted("isolation"), fitted("tree")]
    blend = treecomp.compile_many(members)
    raw_scores = np.column_stack([models.raw_scores(member, ROWS) for member in members])
    assert_same_bits(blend.predict(ROWS, raw_score=True), raw_scores)
    models.assert_within_ulps(blend.predict(ROWS)[:, 1], fitted("isolation").score_samples(ROWS))
    np.testing.assert_allclose(blend.explain(ROWS).sum(axis=1), raw_scores.mean(axis=1), rtol=0, atol=1e-13)


@pytest.mark.parametrize("name", ["forest-three-classes", "hist-binary", "isolation"])
def test_the_c_export(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    treecomp.compile(fitted(name)).save("model.tcm")
    monkeypatch.setattr(sys, "argv", ["treecomp", "export", "model.tcm", "-o", "."])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    assert not ended.value.code
    predict = predictor(tmp_path)
    rows = models.probes(fitted(name))
    assert_same_bits(predict(rows, raw=True), models.raw_scores(fitted(name), rows))
    models.assert_within_ulps(predict(rows, raw=False), models.predictions(fitted(name), rows))
