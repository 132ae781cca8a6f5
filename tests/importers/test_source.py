import gzip
import io
import json
import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.support import reference
from tests.support.kinds import (
    CORPUS,
    XGBOOST_VERSION,
    assert_identical,
    forest_of,
    trained,
    training_data,
    xgboost_document,
)
from treecomp.errors import FileError, MissingFileError, ModelError, UnsupportedModelError
from treecomp.importers import import_forest, read_source

TEXT_MODELS = [CORPUS / "lgb-4.7.0-pandas/model.txt", CORPUS / "xgb-3.4.1-pandas-recoded/model.json"]
FORMS = {
    "text": lambda text: text,
    "bytes": str.encode,
    "memoryview": lambda text: memoryview(text.encode()),
    "text file": io.StringIO,
    "binary file": lambda text: io.BytesIO(text.encode()),
    "gzip": lambda text: gzip.compress(text.encode()),
    "open gzip": lambda text: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(text.encode()))),
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "crlf twice": lambda text: text.replace("\n", "\r\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines around": lambda text: f"\n\n{text}\n\n",
    "trailing spaces": lambda text: text.replace("\n", " \n"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("path", TEXT_MODELS, ids=["lightgbm", "xgboost"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_forest(path, form):
    assert forest_of(FORMS[form](path.read_text("utf-8"))).to_bytes() == forest_of(path).to_bytes()


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_written_again_by_another_tool(indent):
    document, _ = xgboost_document()
    original = forest_of(trained("xgb/reg:squarederror").save_raw("json"))
    assert forest_of(json.dumps(document, indent=indent)).to_bytes() == original.to_bytes()


def test_parsed_json_is_a_source():
    booster = trained("lgb/multiclass")
    assert forest_of(booster.dump_model()).to_bytes() == forest_of(booster).to_bytes()


def test_the_suffix_means_nothing(tmp_path):
    path = tmp_path / "{model}.json"
    path.write_bytes(TEXT_MODELS[0].read_bytes())
    assert forest_of(str(path)).schema.library == "lightgbm"


def test_a_source_survives_pickling_and_its_options_are_json():
    rows, signal = training_data()
    source = read_source(
        xgboost.XGBRegressor(n_estimators=2, missing=np.float32(-1), n_jobs=1).fit(rows, signal)
    )
    assert pickle.loads(pickle.dumps(source)) == source
    assert json.loads(json.dumps(source.options)) == source.options


def test_importing_needs_no_trainer():
    program = """if True:
        import sys
        sys.modules["lightgbm"] = sys.modules["xgboost"] = None
        from treecomp.importers import import_forest, read_source
        print(*(import_forest(read_source(path)).schema.library for path in sys.argv[1:]))
    """
    output = subprocess.check_output([sys.executable, "-c", program, *TEXT_MODELS], text=True)
    assert output.split() == ["lightgbm", "xgboost"]


def scores_up_to_best(source, rows):
    forest = forest_of(source)
    return reference.raw_scores(forest, rows, iteration_count=forest.best_iteration_count)


def test_lightgbm_stops_at_its_best_iteration_and_keeps_the_rest():
    rows, signal = training_data()
    booster = lightgbm.Booster(model_str=trained("lgb/regression").model_to_string())
    booster.best_iteration = 3
    assert forest_of(booster).iteration_count == 5
    assert_identical(scores_up_to_best(booster, rows), booster.predict(rows))

    wrapper = lightgbm.LGBMRegressor(learning_rate=1, early_stopping_round=3, verbose=-1, n_jobs=1)
    wrapper.fit(rows[:200], signal[:200], eval_set=[(rows[200:], signal[200:])])
    assert_identical(scores_up_to_best(wrapper, rows), wrapper.predict(rows))


def test_only_the_xgboost_wrapper_stops_at_the_best_iteration():
    rows, signal = training_data()
    wrapper = xgboost.XGBRegressor(learning_rate=1, early_stopping_rounds=3, n_jobs=1)
    wrapper.fit(rows[:200], signal[:200], eval_set=[(rows[200:], signal[200:])], verbose=False)
    assert forest_of(wrapper).best_iteration_count < forest_of(wrapper).iteration_count
    assert_identical(scores_up_to_best(wrapper, rows), wrapper.predict(rows))
    assert forest_of(wrapper.get_booster()).best_iteration_count is None


@pytest.mark.parametrize("options", [{"missing": 0}, {"booster": "dart", "rate_drop": 0.5, "one_drop": 1}])
@pytest.mark.parametrize("classes", [2, 3])
def test_xgboost_wrapper_has_its_own_missing_value_and_dart_arithmetic(options, classes):
    rows, signal = training_data()
    labels = np.digitize(signal, [0.4, 1][: classes - 1])
    wrapper = xgboost.XGBClassifier(n_estimators=5, n_jobs=1, verbosity=0, **options).fit(rows, labels)
    assert_identical(
        reference.raw_scores(forest_of(wrapper), rows), wrapper.predict(rows, output_margin=True)
    )


@pytest.mark.parametrize("labels", [["b", "a", "c d"], [30, -10, 2**40], np.array([3, 250, 7], "u1")])
def test_names_and_category_labels_reach_the_schema(labels):
    frame = pd.DataFrame(
        {"a b": np.arange(60.0), "c": pd.Categorical(np.tile(labels, 20), categories=labels)}
    )
    target, labels = frame["c"].cat.codes, tuple(frame["c"].cat.categories.tolist())
    schema = forest_of(lightgbm.LGBMRegressor(n_estimators=1, verbose=-1, n_jobs=1).fit(frame, target)).schema
    assert (schema.feature_names, schema.categorical_features) == (("a_b", "c"), (1,))
    assert schema.category_labels == (labels,)
    wrapper = xgboost.XGBRegressor(n_estimators=1, enable_categorical=True, n_jobs=1)
    schema = forest_of(wrapper.fit(frame, target)).schema
    assert (schema.feature_names, schema.categorical_features) == (("a b", "c"), (1,))
    assert schema.category_labels == (((), labels) if XGBOOST_VERSION >= (3, 1) else None)


@pytest.mark.parametrize(
    ("version", "text", "offsets", "labels"),
    [([3, 4, 0], "éab", [0, 2, 4], ("é", "ab")), ([3, 2, 0], "éa", [0, 1, 3], None)],
)
def test_labels_that_older_xgboost_cut_short_are_not_used(version, text, offsets, labels):
    document = json.loads(TEXT_MODELS[1].read_text()) | {"version": version}
    values = np.frombuffer(text.encode(), np.int8).tolist()
    document["learner"]["gradient_booster"]["model"]["cats"]["enc"][7] = {
        "offsets": offsets,
        "values": values,
    }
    assert forest_of(document).schema.category_labels[7] == labels


def test_generated_names_are_no_names():
    assert forest_of(trained("lgb/regression")).schema.feature_names is None


def test_unreadable_sources(tmp_path):
    with pytest.raises(MissingFileError, match=r"absent\.txt"):
        read_source(tmp_path / "absent.txt")
    with pytest.raises(ModelError, match="folder"):
        read_source(tmp_path)
    with pytest.raises(FileError, match="Cannot read"):
        read_source("x" * 5000)
    with (CORPUS / "xgb-3.4.1-softprob/model.ubj").open(encoding="utf-8") as file:
        with pytest.raises(FileError, match="'rb'"):
            read_source(file)
        file.close()
        with pytest.raises(FileError, match="closed"):
            read_source(file)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        (None, "NoneType"),
        (["a.txt", "b.txt"], "one LightGBM, .* model"),
        (lightgbm.LGBMClassifier(), "not fitted"),
        (xgboost.XGBRanker(), "not fitted"),
        (xgboost.Booster(), "Train or load"),
        (b"\x89TCM....", r"treecomp\.load"),
    ],
)
def test_what_is_not_a_source(source, advice):
    with pytest.raises(ModelError, match=advice):
        read_source(source)


def test_a_wrapper_that_skips_trees_is_refused():
    rows, signal = training_data()
    wrapper = lightgbm.LGBMClassifier(n_estimators=1, pred_early_stop=True, verbose=-1, n_jobs=1)
    with pytest.raises(UnsupportedModelError, match="pred_early_stop"):
        read_source(wrapper.fit(rows, signal > 0))


def test_errors_name_the_source(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(ModelError, match=r"notes\.txt: This is not a LightGBM, .* model"):
        import_forest(read_source(tmp_path / "notes.txt"))
