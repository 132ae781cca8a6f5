"""The SHAP kernel's tables. No native code runs."""

import numpy as np
import pytest

from tests.support.plans import config_for
from tests.support.trees import EXAMPLE, Leaf, Split, chain, forest
from treecomp.compiler.binning.plan import plan_binning
from treecomp.compiler.shap.plan import plan_shap
from treecomp.compiler.shap.tables import VISIT_KIND_BITS, Visit


def tables_of(*trees):
    made = forest(*trees)
    config = config_for(made, task="explain")
    tables, _ = plan_shap(made, config, plan_binning(made, config))
    return tables


def path_through(features):
    node = Leaf(1)
    for feature in features:
        node = Split(feature, 0, Leaf(0), node)
    return node


def test_splits_are_visited_depth_first():
    visits = [divmod(visit, 1 << VISIT_KIND_BITS) for visit in tables_of(EXAMPLE).visits.tolist()]
    assert visits == [
        (0, Visit.ENTER_NO_LEAF),
        (1, Visit.TWO_LEAVES),
        (2, Visit.TWO_LEAVES),
        (0, Visit.LEAVE_NO_LEAF),
    ]


def test_a_split_knows_the_earlier_ones_on_its_feature():
    splits = tables_of(chain(3, 0.75)).splits
    assert splits["first_is_right"].tolist() == [1, 1, 1]
    assert splits["earlier_edge"].tolist() == [0, 1, 3]
    assert splits["earlier_fraction"].tolist() == [1, 0.75, 0.75**2]
    assert tables_of(EXAMPLE).splits["earlier_edge"].tolist() == [0, 0, 2]


def test_the_mean_weighs_leaves_by_their_covers():
    assert tables_of(Split(0, 1, Leaf(10, 3), Leaf(20, 1)), Leaf(7)).trees["mean"].tolist() == [12.5, 7]


@pytest.mark.parametrize(
    ("features", "point_count"), [([], 1), ([0, 0, 0, 0], 1), ([0, 1], 1), ([0, 1, 0, 2], 2), (range(7), 4)]
)
def test_the_quadrature_is_exact_for_the_features_of_a_path(features, point_count):
    tables = tables_of(path_through(features))
    assert tables.trees["point_count"].tolist() == [point_count]
    for power in range(len(set(features))):
        assert np.dot(tables.points**power, tables.weights) == pytest.approx(1 / (power + 1), rel=1e-14)
