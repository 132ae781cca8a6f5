"""Models that other releases of scikit-learn fitted, from scripts/make_sklearn_corpus.py."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest

import treecomp
from tests.support import reference
from tests.support.forests import assert_same_bits
from tests.support.sklearn_models import ALL_CATEGORY_CASES, CASES, assert_within_ulps, forest_of

CORPUS = Path(__file__).parents[2] / "corpus-sklearn"


def coded(rows, model):
    """The reference takes codes where the rows have labels."""
    codes = rows.copy()
    for feature, labels in model.categories.items():
        codes[:, feature] = [labels.index(label) if label in labels else np.nan for label in rows[:, feature]]
    return codes


@pytest.mark.parametrize(
    ("name", "release"),
    [
        *product(CASES, ["1.4.2", "1.6.1", "1.8.0", "1.9.1", "1.10.0"]),
        *product(ALL_CATEGORY_CASES, ["1.10.0"]),
    ],
)
def test_the_answers_of_the_release_that_fitted_it(name, release):
    with np.load(CORPUS / f"{release}.npz") as stored:
        case = {key.partition("/")[2]: stored[key] for key in stored if key.startswith(f"{name}/")}
    saved = case["model"].tobytes()
    model = treecomp.compile(saved)
    assert_same_bits(model.predict(case["rows"], raw_score=True), case["raw"])
    singles = [model.predict(row[np.newaxis], raw_score=True) for row in case["rows"]]
    assert_same_bits(np.concatenate(singles), case["raw"])
    assert_within_ulps(model.predict(case["rows"]), case["predictions"])
    if "leaves" in case:
        assert_same_bits(reference.leaf_ids(forest_of(saved), coded(case["rows"], model)), case["leaves"])
