"""Sound files that cannot be reproduced: each is refused by name, with the way forward."""

import gzip
import io
import json
import pickle

import joblib
import pytest

from tests.support.kinds import CORPUS, edited, forest_of, trained, xgboost_document
from treecomp.errors import ModelError, UnsupportedModelError


def assert_refused(source, advice):
    with pytest.raises(UnsupportedModelError, match=advice):
        forest_of(source)


def test_gblinear():
    assert_refused(CORPUS / "xgb-3.2.0-gblinear/model.json", "gblinear.*gbtree")


@pytest.mark.parametrize("dump_format", ["text", "json"])
@pytest.mark.parametrize("kind", ["xgb/softprob", "xgb/lone-leaf"])
def test_xgboost_dumps(tmp_path, kind, dump_format):
    trained(kind).dump_model(tmp_path / "dump", dump_format=dump_format)
    trees = trained(kind).get_dump(dump_format=dump_format)
    for source in (tmp_path / "dump", trees[0].encode(), json.dumps(trees)):
        assert_refused(source, "dump.*save_model")


class MakesFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickles_are_never_loaded(tmp_path, protocol):
    for value in (trained("lgb/binary"), trained("xgb/softprob"), MakesFile(tmp_path / "made")):
        assert_refused(pickle.dumps(value, protocol), "pickle.*load it yourself")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("compress", [0, 3, 9, "gzip", "bz2", "xz"])
def test_joblib_files(compress):
    file = io.BytesIO()
    joblib.dump(trained("lgb/binary"), file, compress=compress)
    assert_refused(file.getvalue(), "never unpickles")


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (b"", "empty"),
        (b"a,b\n1,2\n", "not a LightGBM, .* model"),
        (b'{"oblivious_trees": []}', "CatBoost's JSON"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (gzip.compress(b"\x89TCM....", mtime=0), r"treecomp\.load"),
    ],
)
def test_other_files(data, advice):
    with pytest.raises(ModelError, match=advice):
        forest_of(data)


def test_xgboost_configuration():
    with pytest.raises(ModelError, match=r"configuration.*save_model"):
        forest_of(trained("xgb/softprob").save_config())


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("objective", "novel", "objective 'novel'"),
        ("objective", "regression cube", "setting 'cube'"),
        ("version", "v5", "version 'v5'"),
        ("label_index", "0\noutput_scale=2", "field 'output_scale'"),
        ("shrinkage", "1\nleaf_exponent=1 2", "field 'leaf_exponent'"),
        ("decision_type", " ".join(["16"] * 11), "decision_type 16"),
    ],
)
def test_lightgbm_novelties(key, value, named):
    assert_refused(edited(trained("lgb/regression").model_to_string(), key, value), named)


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value[:1]:
            yield from objects_in(child)


def test_an_unknown_field_anywhere_in_json():
    xgboost_json = json.loads((CORPUS / "xgb-3.4.1-pandas-recoded/model.json").read_text())
    del xgboost_json["learner"]["attributes"]  # These and an objective's parameters serve only training.
    objective = xgboost_json["learner"]["objective"] = {"name": "binary:logistic"}
    dump = trained("lgb/linear").dump_model()
    del dump["feature_infos"], dump["feature_importances"]
    for document in (xgboost_json, dump):
        for fields in [fields for fields in objects_in(document) if fields is not objective]:
            fields["novel"] = 1
            assert_refused(document, "field 'novel'")
            del fields["novel"]


def test_xgboost_novelties():
    document, trees = xgboost_document()
    trees[0]["split_type"][0] = 2
    assert_refused(document, "split_type 2")
    document["learner"]["objective"]["name"] = "reg:novel"
    assert_refused(document, "objective 'reg:novel'")
    document["learner"]["gradient_booster"]["name"] = "novel"
    assert_refused(document, "booster 'novel'")
    document["version"] = [4, 0, 0]
    assert_refused(document, "XGBoost 4")


def test_a_dump_that_may_have_lost_its_linear_terms():
    """LightGBM 3.2 dumps a linear model as it does a plain one, and 3.3 adds the terms."""
    assert_refused(trained("lgb/binary").dump_model() | {"version": "v3"}, r'LightGBM 3\.2.*save_model.*"v4"')
    assert forest_of(trained("lgb/linear").dump_model() | {"version": "v3"}).is_linear
