"""The tables that turn columns into masks. No native code runs."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.plans import config_for
from tests.support.trees import forest, stump
from treecomp.compiler.binning.plan import plan_binning
from treecomp.compiler.binning.plan_bounds import exact_bounds
from treecomp.compiler.binning.plan_search import plan_searches
from treecomp.compiler.config import Lookup
from treecomp.forest import ZERO_BAND, SplitKind


def binning_of(*trees):
    made = forest(*trees)
    return plan_binning(made, config_for(made))


def test_splits_with_one_condition_share_a_mask():
    splits = binning_of(
        stump(0, 6.5), stump(0, 2.5), stump(1, 10), stump(0, 2.5, False), stump(0, 2.5)
    ).splits
    assert splits.mask.tolist() == [2, 1, 4, 3, 1]
    assert splits.rank.tolist() == [1, 0, 0, 0, 0]
    assert splits.channel.tolist() == [0, 0, 1, 0, 0]


def test_a_column_of_many_thresholds_becomes_several_channels():
    binning = binning_of(*(stump(3, threshold) for threshold in range(600)))
    assert binning.numeric.channels["bound_count"].tolist() == [255, 255, 90]
    assert binning.splits.rank[[0, 254, 255, 599]].tolist() == [0, 254, 0, 89]


def test_a_column_is_read_twice_if_only_some_splits_take_zero_for_missing():
    mixed = replace(forest(stump(0, 1), stump(0, 1)), kind=[SplitKind.ZERO_MISSING, SplitKind.NUMERIC])
    binning = plan_binning(mixed, config_for(mixed))
    assert binning.numeric.channels["zero_is_missing"].tolist() == [0, 1]
    assert binning.splits.channel.tolist() == [1, 0]


def test_a_split_that_sends_every_number_right_has_no_bound():
    binning = binning_of(stump(0, np.nan), stump(0, 1))
    assert binning.splits.rank.tolist() == [-1, 0]
    assert binning.numeric.channels["bound_count"].tolist() == [1]


def test_a_bound_is_the_last_float64_that_rounds_to_the_left():
    random = np.random.default_rng(0)
    thresholds = np.float32(random.choice([-1, 1], 300) * 10.0 ** random.uniform(-45, 38, 300))
    made = forest(*(stump(0, threshold) for threshold in thresholds), precision="float32")
    bounds = exact_bounds(made, np.arange(300))
    assert (np.float32(bounds) <= thresholds).all()
    assert (np.float32(np.nextafter(bounds, np.inf)) > thresholds).all()


def test_values_that_are_flushed_to_zero_go_the_way_that_zero_does():
    made = replace(forest(stump(0, -1e-36), stump(0, 0.0), stump(0, 1e-30)), flushes_zeros=True)
    assert exact_bounds(made, np.arange(3)).tolist() == [np.nextafter(-ZERO_BAND, -1), ZERO_BAND, 1e-30]


@pytest.mark.parametrize(
    ("bounds", "steps"),
    [(np.arange(200) + 0.5, 1), (np.append(np.arange(20.0), 1e30), 1), (1 + np.arange(100) * 2.0**-52, 7)],
    ids=["even", "an outlier", "equal in float32"],
)
def test_a_grid_leaves_few_steps_where_it_can(bounds, steps):
    grids = plan_searches([bounds], Lookup.LOADS, rounds_input=False)
    assert grids.channels["search_steps"].tolist() == [steps]
    assert np.diff(grids.cells, append=len(bounds)).max() < 2**steps
    assert np.isinf(grids.bounds[len(bounds) :]).sum() >= 2**steps - 1  # So that no step reads past them.


def test_pivots_are_in_the_order_of_their_paths():
    searches = plan_searches([np.arange(1.0, 7)], Lookup.VPERMI2, rounds_input=False)
    assert searches.pivots.view(np.float32)[1:8].tolist() == [4, 6, 2, np.inf, 3, 5, 1]
    assert searches.channels["pivot_levels"].tolist() == [3]


def test_a_word_answers_for_a_code_and_each_set():
    binning = binning_of(stump(0, (3,), False), stump(0, (3, 8), False), stump(0, (3,), False))
    assert (binning.splits.mask - binning.first_set_mask).tolist() == [0, 1, 0]
    assert (binning.categorical.set_words[:4] & 3).tolist() == [
        0b11,
        0b11,
        0b00,
        0b01,
    ]  # Other, missing, 3, 8


@pytest.mark.parametrize(("largest", "is_searched"), [(1000, False), (10_000_000, True)])
def test_codes_that_are_far_apart_are_searched_for(largest, is_searched):
    categorical = binning_of(stump(0, (1, largest))).categorical
    assert (categorical.channels["search_steps"][0] > 0) == is_searched
    assert len(categorical.codes) < 2000
