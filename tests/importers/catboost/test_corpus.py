"""Files that several releases of CatBoost saved, from scripts/make_catboost_corpus.py."""

import pytest

import treecomp
from tests.support.catboost_models import CORPUS_NAMES, assert_near, check_scores, stored
from tests.support.targets import with_targets


@pytest.mark.parametrize(("name", "target"), with_targets(CORPUS_NAMES))
def test_files_of_other_releases(name, target):
    path, rows, raw, final = stored(name)
    model = treecomp.compile(path, target=target)
    check_scores(model, rows, raw)
    assert_near(model.predict(rows), final, raw)
