"""Native code checks nothing, so a forest with any index out of range must not come to exist."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support import trees
from treecomp import ModelError
from treecomp.forest import Forest

EXAMPLE = trees.forest(trees.EXAMPLE)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"feature": [0, 8, 0]}, "feature that is not among its 8"),
        ({"feature": [0, -1, 0]}, "feature that is not among its 8"),
        ({"feature": np.array([0, 2**40, 0])}, "out of range"),
        ({"left": [0, -1, -3]}, "cycle"),
        ({"right": [2, -2, -5]}, "out of range"),
        ({"right": [2, -2, -2]}, "two parents"),
        ({"kind": [0, 0, 99]}, "unknown kind"),
        ({"kind": [0, 0, 2]}, "set that does not exist"),
        ({"tree_output": [1]}, "output that is not among its 1"),
        ({"tree_start": [0, 2]}, "sizes do not add up"),
        ({"iteration_start": [0, 2]}, "iterations do not add up"),
        ({"leaf_id": [0, 1, 2]}, "3 entries in place of 4"),
        ({"best_iteration_count": 2}, "best iteration"),
    ],
)
def test_a_fault_is_named(change, cause):
    with pytest.raises(ModelError, match=cause):
        replace(EXAMPLE, **change)


def test_both_precisions_survive_storing():
    stored = Forest.from_bytes(replace(EXAMPLE, input_precision="float32").to_bytes())
    assert (stored.input_precision, stored.sum_precision) == ("float32", "float64")
