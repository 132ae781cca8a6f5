import numpy as np
import pytest

import treecomp
from tests.runtime.ensemble.members import trainers_scores
from tests.support.forests import RandomModel, Recipe


@pytest.fixture(scope="session")
def mixed():
    """Both libraries, every kind of threshold and of missing value, category sets and linear leaves."""
    linear = {"linear": treecomp.Target.host().architecture == "x86-64"}  # LightGBM rounds otherwise on ARM.
    kinds = [{}, {"thresholds": 3}, {"leaves": 200, "thresholds": 600}, {"categories": 9}, linear]
    made = [RandomModel(Recipe(seed, features=10, **kinds[seed % 5])) for seed in range(30)]
    made.append(RandomModel(Recipe(30, features=10, leaves=1)))
    sources = [each.lightgbm_text() for each in made]
    sources += [each.xgboost_json() for each in made[:15] if not each.recipe.linear]
    rows = np.concatenate([each.rows(100) for each in made])
    return sources, rows, np.column_stack([trainers_scores(source, rows) for source in sources])
