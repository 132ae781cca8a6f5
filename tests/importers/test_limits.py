"""A sound model beyond one of treecomp's limits is unsupported, and the error names the limit."""

import gzip
import json
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import scipy.sparse
import xgboost

import treecomp.forest.trees
from tests.support.kinds import forest_of, lightgbm_text, stump, trained, xgboost_document
from treecomp.errors import UnsupportedModelError
from treecomp.forest.limits import CATEGORY_LIMIT, DEPTH_LIMIT, FEATURE_LIMIT, OUTPUT_LIMIT, SPLIT_LIMIT
from treecomp.importers.formats import MAX_BYTES


def assert_beyond(source, message):
    with pytest.raises(UnsupportedModelError, match=message) as caught:
        forest_of(source)
    assert "damaged" not in str(caught.value)


def lightgbm_chain(depth):
    zeros = dict.fromkeys(("split_feature", "decision_type"), [0] * depth)
    children = {"left_child": [~leaf for leaf in range(depth)], "right_child": [*range(1, depth), ~depth]}
    return lightgbm_text([{**zeros, **children, "threshold": range(depth), "leaf_value": range(depth + 1)}])


def xgboost_chain(depth):
    """The even nodes are splits, except the last."""
    document, trees = xgboost_document("pruned")
    nodes = np.arange(2 * depth + 1)
    is_split = (nodes % 2 == 0) & (nodes < 2 * depth)
    for key in ("split_indices", "split_conditions", "split_type", "default_left", "sum_hessian"):
        trees[0][key] = [0] * len(nodes)
    trees[0]["left_children"] = np.where(is_split, nodes + 1, -1).tolist()
    trees[0]["right_children"] = np.where(is_split, nodes + 2, -1).tolist()
    trees[0]["tree_param"]["num_nodes"] = str(len(nodes))
    return document


@pytest.mark.parametrize("chain", [lightgbm_chain, xgboost_chain])
def test_depth(chain):
    assert len(forest_of(chain(DEPTH_LIMIT.maximum)).levels) == DEPTH_LIMIT.maximum
    assert_beyond(chain(DEPTH_LIMIT.maximum + 1), "tree depth reaches 10,001.*limit is 10,000.*max_depth")


def test_depth_of_a_dump():
    dump = trained("lgb/regression").dump_model()
    for _ in range(100_000):
        dump["tree_info"] = [dump["tree_info"]]
    for source in (dump, b'{"tree_info":' + b"[" * 100_000 + b"]" * 100_000 + b"}"):
        assert_beyond(source, "nested.*limit.*save_model")


@pytest.mark.parametrize("count", [FEATURE_LIMIT.maximum + 1, 2**32 - 1])
def test_features(count):
    document, _ = xgboost_document("pruned")
    document["learner"]["learner_model_param"]["num_feature"] = str(count)
    assert_beyond(document, f"number of features reaches {count:,}.*limit is 16,777,216.*fewer")


def test_outputs():
    count = OUTPUT_LIMIT.maximum + 1
    settings = {"objective": "multi:softprob", "num_class": count, "nthread": 1}
    booster = xgboost.train(settings, xgboost.DMatrix(scipy.sparse.eye(2, format="csr"), [0, 1]), 0)
    text = lightgbm_text([{"leaf_value": [0]}] * count, f"multiclass num_class:{count}", count)
    for source in (booster, text):
        assert_beyond(source, "number of outputs reaches 65,537.*limit is 65,536.*several models")


@pytest.mark.parametrize("kind", ["lgb/regression", "xgb/pruned"])
def test_splits(kind, monkeypatch):
    """A model beyond the real limit takes gigabytes."""
    count = len(forest_of(trained(kind)).kind)
    monkeypatch.setattr(treecomp.forest.trees, "SPLIT_LIMIT", replace(SPLIT_LIMIT, maximum=count - 1))
    assert_beyond(trained(kind), f"number of splits reaches {count}.*limit is {count - 1}.*fewer iterations")


def test_lightgbm_category_codes():
    too_large = CATEGORY_LIMIT.maximum + 1
    words = [0] * (too_large // 32) + [1]
    text = lightgbm_text([stump(0, 1, num_cat=[1], cat_boundaries=[0, len(words)], cat_threshold=words)])
    booster = lightgbm.Booster(model_str=text)
    assert booster.predict([[too_large], [0]]).tolist() == [1, 2]
    dump = json.dumps(trained("lgb/regression").dump_model()).replace("||", f"||{too_large}||", 1)
    for source in (text, dump):
        assert_beyond(source, "category code reaches 67,108,864.*limit is 67,108,863.*from 0")


def test_xgboost_category_codes():
    document, trees = xgboost_document()
    next(tree for tree in trees if tree["categories"])["categories"][0] = 2**24
    assert_beyond(document, "category code reaches 16,777,216.*limit is 16,777,215.*from 0")


def test_file_size(tmp_path):
    with (tmp_path / "model.txt").open("wb") as file:
        file.truncate(MAX_BYTES + 1)  # A sparse file, which takes no space.
    assert_beyond(tmp_path / "model.txt", "4,294,967,297 bytes.*4 GiB.*fewer iterations")


def test_gzip_that_unpacks_to_gigabytes():
    assert_beyond(gzip.compress(bytes(1 << 22)) * 250, "unpacks to more.*limit.*unpack it")
