"""Damaged bytes raise ModelError, and nothing else, before any native code could see them."""

import random

import numpy as np
import pytest

from tests.importers.test_damage import assert_damaged, mutate_bytes, mutate_number, mutate_structure
from tests.support import reference
from tests.support.sklearn_models import fitted, fitted_on_frame, forest_of
from treecomp import ModelError
from treecomp.importers import read_source
from treecomp.importers.sklearn.saved import SIGNATURE, from_bytes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SAMPLES = ["forest-binary", "tree-two-labels", "boosting-ten-classes", "isolation", "frame"]


def saved(name):
    return read_source(fitted_on_frame() if name == "frame" else fitted(name)).data


def mutate_head(data, chance):
    head, arrays = data.removeprefix(SIGNATURE).split(b"\n", 1)
    return SIGNATURE + chance.choice([mutate_number, mutate_structure])(head, chance) + b"\n" + arrays


def mutate_in_place(data, chance):
    """A change of length is noticed at once, so this one keeps it."""
    at = chance.randrange(len(data) - 4)
    word = chance.choice([chance.randbytes(4), b"\xff" * 4, b"\xff\xff\xff\x7f", bytes(4), b"\x01\0\0\0"])
    return data[:at] + word + data[at + 4 :]


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("mutate", [mutate_bytes, mutate_head, mutate_in_place])
def test_a_mutant_is_refused_or_is_a_forest_that_can_be_walked(sample, mutate, rounds=100):
    data = saved(sample)
    chance = random.Random(sample)
    refused = 0
    for _ in range(rounds):
        try:
            forest = forest_of(mutate(data, chance))
        except ModelError:
            refused += 1
        else:
            assert len(reference.raw_scores(forest, np.ones((1, forest.schema.feature_count)))) == 1
    assert refused


def test_a_cut_model():
    data = saved("frame")
    for end in range(len(SIGNATURE), len(data), 37):
        with pytest.raises(ModelError, match=r"cut short|its counts call for"):
            forest_of(data[:end])


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (b'"tree_count": 3', b'"tree_count": 2000000000', "its counts call for"),
        (b'"feature_count": 4', b'"feature_count": 2000000000', "number of features.*limit"),
        (b'"feature_count": 4', b'"feature_count": 1', "not among its 1"),
        (b'"kind": "forest"', b'"kind": "jungle"', "the kind 'jungle'"),
        (b'"link": "identity"', b'"link": "sort"', "the link 'sort'"),
        (b'"link": ', b'"novel": 1, "link": ', "the field 'novel'"),
        (b'"labels": null', b'"labels": [[1]]', "not by feature"),
        (b'"labels": null', b'"labels": [[1, 1], [], [], []]', "same label twice"),
        (b'two_classes": false', b'two_classes": true', "do not hold two classes"),
    ],
)
def test_a_damaged_head(old, new, fault):
    assert_damaged(saved("forest").replace(old, new), fault)


@pytest.mark.parametrize(
    ("array", "value", "fault"),
    [
        ("left", 0, "cycle"),
        ("left", 30, "out of range"),  # It is a node of the next tree.
        ("left", -1, "one more leaf than splits"),
        ("right", -1, "out of range"),
        ("right", 1, "two parents"),
        ("feature", -1, "not among its 4"),
        ("is_categorical", 1, "category set"),
        ("node_counts", 0, "no nodes"),
        ("node_counts", 2**31 - 1, "do not add up"),
    ],
)
def test_a_damaged_root(array, value, fault):
    data = bytearray(saved("forest"))
    model = from_bytes(data)  # Its arrays are views, which can be written.
    getattr(model if array == "node_counts" else model.nodes, array)[0] = value
    assert_damaged(data, fault)
