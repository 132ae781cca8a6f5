"""What `--emit asm` shows of a model's tree code."""

import numpy as np
import pytest

from tests.support.assembling import assembled_by_llvm
from tests.support.forests import RandomModel, Recipe
from tests.support.plans import config_for, forest_of
from tests.support.trees import EXAMPLE, forest, stump
from treecomp.compiler import make_plan
from treecomp.compiler.listing import list_tree_code


@pytest.mark.parametrize("target", ["x86-64", "haswell", "x86-64-v4", "neoverse-n1"])
@pytest.mark.parametrize("leaves", [20, 400])
def test_it_assembles_to_the_tree_code(target, leaves, tmp_path):
    recipe = Recipe(seed=1, leaves=leaves, trees=12, outputs=3, thresholds=900, categories=9)
    model = forest_of(RandomModel(recipe).lightgbm_text())
    config = config_for(model, target)
    assembled = assembled_by_llvm(list_tree_code(model, config), config.instruction_set, tmp_path)
    assert assembled == make_plan(model, config).tree_code()


def test_comments_name_each_tree_and_split():
    model = forest(EXAMPLE, stump(5, (1, 2)), stump(7, np.inf, missing_goes_left=False))
    lines = list_tree_code(model, config_for(model)).splitlines()
    assert [line.strip("\t# ") for line in lines if "#" in line][1:] == [
        "tree 0",
        "between leaves 1 and 2: feature 0 > 2.5",
        "between leaves 0 and 1: feature 1 > 10.0",
        "between leaves 2 and 3: feature 0 > 6.5",
        "tree 1",
        "between leaves 0 and 1: the category of feature 5",
        "tree 2",
        "between leaves 0 and 1: feature 7 > inf, or missing",
    ]
