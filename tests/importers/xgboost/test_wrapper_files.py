"""A file answers as the object that saved it: a wrapper's as the wrapper, and a Booster's with every tree."""

import json

import numpy as np
import pytest
import xgboost

import treecomp
from tests.cli.test_bench import QUICK, timed_lines
from tests.importers.test_damage import assert_damaged
from tests.support.kinds import (
    CORPUS,
    XGBOOST_VERSION,
    answer,
    assert_identical,
    training_data,
    xgboost_document,
)
from treecomp.cli.commands.bench import command as bench
from treecomp.cli.commands.verify import command as verify

ROWS, SIGNAL = training_data()
DART = {"booster": "dart", "rate_drop": 0.3, "one_drop": 1}


def stopped_early(class_count=2, **options):
    labels = np.digitize(SIGNAL, [0.4, 1][: class_count - 1])
    settings = {"learning_rate": 1, "early_stopping_rounds": 3, "base_score": 0.3, "n_jobs": 1}
    wrapper = xgboost.XGBClassifier(**settings, **options)
    wrapper.fit(ROWS[:200], labels[:200], eval_set=[(ROWS[200:], labels[200:])], verbose=False)
    assert wrapper.best_iteration + 1 < wrapper.get_booster().num_boosted_rounds()
    return wrapper


@pytest.mark.parametrize("options", [{}, {"class_count": 3, "num_parallel_tree": 2}, DART])
@pytest.mark.parametrize("suffix", ["json", "ubj"])
def test_each_file_and_object(options, suffix, tmp_path, capsys):
    wrapper = stopped_early(**options)
    path = tmp_path / f"wrapper.{suffix}"
    wrapper.save_model(path)
    model = treecomp.compile(path)
    assert_identical(model.predict(ROWS, raw_score=True), wrapper.predict(ROWS, output_margin=True))
    assert model.classes == tuple(wrapper.classes_)
    verify(path)
    assert "equal to XGBoost" in capsys.readouterr().out

    wrapper.get_booster().save_model(tmp_path / f"booster.{suffix}")
    loaded = xgboost.Booster(model_file=path)
    for source in (tmp_path / f"booster.{suffix}", loaded):
        assert_identical(treecomp.compile(source).predict(ROWS), answer(loaded, ROWS))
        assert treecomp.compile(source).classes is None


def test_bench_races_the_same_trees(tmp_path, capsys):
    stopped_early().save_model(tmp_path / "wrapper.json")
    bench(tmp_path / "wrapper.json", **QUICK)
    assert timed_lines(capsys.readouterr().out) == [("XGBoost", "1"), ("treecomp", "1")]


@pytest.mark.parametrize("class_count", [2, 3])
def test_an_early_wrappers_file_has_its_limit_its_marker_and_its_classes(class_count, tmp_path, capsys):
    """It is laid out as 1.5 does, which does not count the parallel trees."""
    wrapper = stopped_early(class_count, num_parallel_tree=2, missing=0)
    document = json.loads(wrapper.get_booster().save_raw("json"))
    document["version"] = [1, 5, 2]
    learner = document["learner"]
    trees = learner["gradient_booster"]["model"]
    del trees["iteration_indptr"], trees["gbtree_model_param"]["num_parallel_tree"]
    classes = ["a", "b", "c"][:class_count]
    learner["attributes"]["best_ntree_limit"] = str(2 * (wrapper.best_iteration + 1))
    learner["attributes"]["scikit_learn"] = json.dumps({"missing": 0, "classes_": classes})

    model = treecomp.compile(document, missing=0)
    rows = np.nan_to_num(ROWS)
    expected = wrapper.predict(rows, output_margin=True)
    assert_identical(treecomp.compile(document).predict(rows, raw_score=True), expected)
    assert model.classes == tuple(classes)
    with pytest.raises(treecomp.InputError, match=r"missing=-1\.0 conflicts with missing=0\.0"):
        treecomp.compile(document, missing=-1)
    (tmp_path / "model.json").write_text(json.dumps(document))
    verify(tmp_path / "model.json")
    assert "equal to XGBoost" in capsys.readouterr().out


@pytest.mark.skipif(XGBOOST_VERSION < (3, 3), reason="this XGBoost rounds DART as the earlier ones do")
def test_verify_declines_an_earlier_dart_wrapper(tmp_path):
    document = json.loads((CORPUS / "xgb-2.1.4-dart/model.json").read_bytes())
    document["learner"]["attributes"]["scikit_learn"] = "{}"
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(treecomp.UnsupportedModelError, match="rounds DART's trees otherwise"):
        verify(tmp_path / "model.json")


@pytest.mark.parametrize(
    ("attributes", "fault"),
    [
        ({"scikit_learn": "[1]"}, "scikit_learn is not a JSON object"),
        ({"scikit_learn": "{"}, "scikit_learn is not a JSON object"),
        ({"scikit_learn": "{}", "best_iteration": "late"}, "best_iteration is 'late'"),
    ],
)
def test_damaged_attributes(attributes, fault):
    document, _ = xgboost_document()
    document["learner"]["attributes"] = attributes
    assert_damaged(document, fault)
