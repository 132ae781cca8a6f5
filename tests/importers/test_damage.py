"""A damaged model raises ModelError, and nothing else, before any native code could see it."""

import gzip
import json
import random
import re
import tracemalloc

import numpy as np
import pytest

from tests.support import reference
from tests.support.kinds import CORPUS, edited, forest_of, lightgbm_text, stump, trained, xgboost_document
from treecomp.errors import ModelError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SAMPLES = {
    "text": lambda: (CORPUS / "lgb-3.3.5-linear-binary/model.txt").read_bytes(),
    "text with labels": lambda: (CORPUS / "lgb-4.7.0-pandas/model.txt").read_bytes(),
    "dump": lambda: json.dumps(trained("lgb/linear").dump_model(2)).encode(),
    "json": lambda: (CORPUS / "xgb-3.4.1-pandas-recoded/model.json").read_bytes(),
    "dart json": lambda: (CORPUS / "xgb-2.1.4-dart/model.json").read_bytes(),
    "vector json": lambda: (CORPUS / "xgb-3.2.0-vector-leaf/model.json").read_bytes(),
    "ubjson": lambda: (CORPUS / "xgb-3.4.1-vector-leaf-categorical/model.ubj").read_bytes(),
    "legacy": lambda: (CORPUS / "xgb-1.7.6-legacy-dart/model.bin").read_bytes(),
    "legacy without magic": lambda: (CORPUS / "xgb-1.0.2-legacy-softprob/model.bin").read_bytes(),
    "gzip": lambda: gzip.compress((CORPUS / "xgb-1.3.3-cox/model.json").read_bytes(), mtime=0),
}
ODD_NUMBERS = [0, 1, -1, -2, 7, 0.5, 2**24, 2**31 - 1, 2**31, 2**32, 2**63 - 1, -(2**63), 10**30, 1e300]
ODD_WORDS = [*map(str, ODD_NUMBERS), "", "nan", "NaN", "-Infinity", "x", "1 1", "1,1", "null", "9" * 5000]
ODD_VALUES = [*ODD_NUMBERS, None, True, "", "1", "-1", "é", float("nan"), [], [[]], [0], ["a"], {}, [{}]]


def assert_damaged(source, fault):
    """Also in little memory, whatever sizes the model claims."""
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=fault):
            forest_of(source)
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_cut_file(sample):
    data = SAMPLES[sample]().rstrip(b"\n")
    for end in [*range(0, len(data), len(data) // 60), *range(len(data) - 15, len(data))]:
        with pytest.raises(ModelError):
            forest_of(data[:end])


def test_a_cut_anywhere_in_the_notes_cannot_lose_the_category_labels():
    data = (CORPUS / "lgb-4.7.0-pandas/model.txt").read_bytes()
    for marker in (b"\nparameters:", b"pandas_categorical:"):
        for end in range(data.index(marker) + 2, data.index(marker) + 25):
            with pytest.raises(ModelError, match="cut"):
                forest_of(data[:end])


THREE_LEAVES = {
    "split_feature": [0, 0],
    "threshold": [0, 1],
    "decision_type": [0, 0],
    "left_child": [-1, -2],
    "right_child": [1, -3],
    "leaf_value": [1, 2, 3],
}


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("right_child", "1 0", "cycle"),
        ("right_child", "1 1", "cycle"),
        ("right_child", "2 -3", "out of range"),
        ("right_child", "1 -4", "out of range"),
        ("right_child", "1 -2", "two parents"),
        ("right_child", f"{2**32 + 1} -3", "out of range"),
        ("split_feature", "0 1", "not among its 1"),
        ("split_feature", "0 -1", "not among its 1"),
        ("split_feature", "0 0.5", "not a whole number"),
        ("threshold", "0", "tree 0, threshold has 1 entries in place of 2"),
        ("threshold", "0 1x", "not a number"),
        ("threshold", "0 1,5", "3 entries in place of 2"),
        ("decision_type", "1 0", "category set does not exist"),
        ("num_leaves", "4", "3 entries in place of 4"),
        ("num_leaves", "0", "no leaves"),
        ("num_leaves", "30000000", "in place of 30,000,000"),
        ("num_leaves", str(10**18), "num_leaves is"),
        ("num_leaves", "3\nnum_leaves=3", "twice"),
        ("num_cat", "2000000000", "cat_boundaries has 0"),
        ("num_class", "2", "disagree"),
        ("num_tree_per_iteration", "2000000000", "disagree"),
        ("max_feature_idx", "16000000", "feature names"),
        ("objective", "multiclass num_class:3", "for 3 outputs"),
        ("objective", "binary sigmoid:0", "sigmoid"),
        ("objective", "binary", "sigmoid is missing"),
        ("label_index", "0\ntree_sizes=1 1", "lists 2 trees and holds 1"),
    ],
)
def test_lightgbm_damage(key, value, fault):
    assert_damaged(edited(lightgbm_text([THREE_LEAVES]), key, value), fault)


def test_an_entry_moved_to_the_next_tree_is_noticed():
    trees = [stump(0) | {"threshold": []}, stump(0) | {"threshold": [1, 2]}]
    assert_damaged(lightgbm_text(trees), "tree 0, threshold has 0 entries")


@pytest.mark.parametrize(
    ("key", "index", "value", "fault"),
    [
        ("left_children", 1, 0, "cycle"),
        ("left_children", 1, 1, "cycle"),
        ("left_children", 0, 2, "two parents|cycle"),
        ("left_children", 0, 1000, "out of range"),
        ("right_children", 0, -1, "out of range"),
        ("split_indices", 0, 5, "not among its 5"),
        ("split_conditions", 0, None, "not a number"),
        ("default_left", slice(0, 1), [], "default_left has"),
        ("categories", 0, -1, "category is out of range"),
        ("categories_sizes", 0, 2**62, "do not add up"),
        ("categories_nodes", 0, 1000, "names a node"),
        ("tree_param", "num_nodes", "60000000", "in place of 60,000,000"),
        ("tree_param", "size_leaf_vector", "60000", "not as wide"),
    ],
)
def test_xgboost_tree_damage(key, index, value, fault):
    document, trees = xgboost_document()
    next(tree for tree in trees if tree["categories"])[key][index] = value
    assert_damaged(document, fault)


@pytest.mark.parametrize(
    ("key", "value", "fault"),
    [
        ("num_class", "2000000000", "number of outputs"),
        ("num_class", "-1", "num_class is"),
        ("num_feature", "2000000000", "5 feature types"),
        ("num_feature", "5000000000", "num_feature is"),
        ("base_score", "[0.5,0.5]", "2 base scores"),
        ("base_score", "2", "not a probability"),
    ],
)
def test_xgboost_parameter_damage(key, value, fault):
    document, _ = xgboost_document("binary:logistic")
    document["learner"]["learner_model_param"][key] = value
    assert_damaged(document, fault)


def test_xgboost_lost_or_shuffled_trees():
    document, trees = xgboost_document()
    trees.reverse()
    assert_damaged(document, "out of order")
    trees.pop()
    assert_damaged(document, "lists 5 trees and holds 4")


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b'{"learner":' + b"[" * 1_000_000, "nested"),
        (b'{"learner":' + b'{"parents":[' * 100_000, "cut or garbled"),
        (b"{i\x01a" * 100_000, "nested"),
        (b"{i\x01a[$d#L" + (2**60).to_bytes(8), "cut short"),
        (b"{i\x01a[#L" + (2**60).to_bytes(8), "cut short"),
        (b"{i\x01a[$Z#L" + (2**60).to_bytes(8), "garbled"),
        (gzip.compress(bytes(1 << 20)) * 20, "not a LightGBM"),
    ],
    ids=range(7),
)
def test_absurd_sizes_and_nesting(data, fault):
    assert_damaged(data, fault)


def mutate_bytes(data, chance):
    at = chance.randrange(len(data))
    span = chance.choice([1, 1, 2, 8, 200])
    replacement = chance.choice([b"", chance.randbytes(span), b"\xff" * span, 2 * data[at : at + span]])
    return data[:at] + replacement + data[at + span :]


def mutate_number(data, chance):
    """Half the time take the first number of a field, which is where the counts are."""
    pattern = re.compile(chance.choice([rb"(-?\d[\d.]*)", rb'[=:]["\[]*(-?\d[\d.]*)']))
    match = pattern.search(data, chance.randrange(len(data))) or pattern.search(data)
    if not match:
        return data
    return data[: match.start(1)] + chance.choice(ODD_WORDS).encode() + data[match.end(1) :]


def mutate_word(data, chance):
    """Overwrite 32 bits in place, as a binary count. Half the time they are in the headers."""
    at = chance.randrange(chance.choice([500, len(data) - 4]))
    word = chance.choice([0, 1, 2, 7, 2**24, 2**31 - 1, 2**31, 2**32 - 1])
    return data[:at] + word.to_bytes(4, "little") + data[at + 4 :]


def mutate_structure(data, chance):
    if not data.startswith(b'{"'):
        lines = data.split(b"\n")
        lines[chance.randrange(len(lines))] = chance.choice([b"", chance.choice(lines)])
        return b"\n".join(lines)
    document = parent = json.loads(data)
    while True:
        key = chance.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list)) or chance.random() < 0.1:
            break
        parent = parent[key]
    if chance.random() < 0.2:
        del parent[key]
    else:
        parent[key] = chance.choice(ODD_VALUES)
    return json.dumps(document).encode()


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_number, mutate_word, mutate_structure])
def test_a_mutant_is_refused_or_is_a_forest_that_can_be_walked(sample, mutate, rounds=100):
    data, chance, refused = SAMPLES[sample](), random.Random(sample), 0
    for _ in range(rounds):
        try:
            forest = forest_of(mutate(data, chance))
        except ModelError:
            refused += 1
        else:
            assert len(reference.raw_scores(forest, np.ones((1, forest.schema.feature_count)))) == 1
    assert refused
