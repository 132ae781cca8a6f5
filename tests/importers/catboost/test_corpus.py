"""Files that several releases of CatBoost saved, from scripts/make_catboost_corpus.py."""

import pytest

import treecomp
from tests.support.catboost_models import CORPUS_NAMES, assert_near, check_scores, stored


@pytest.mark.parametrize("name", CORPUS_NAMES)
@pytest.mark.parametrize("target", ["native", "x86-64"])
def test_files_of_other_releases(name, target):
    if not treecomp.Target.parse(target).runs_on("native"):
        pytest.skip(f"this CPU cannot run code for {target}")
    path, rows, raw, final = stored(name)
    model = treecomp.compile(path, target=target)
    check_scores(model, rows, raw)
    assert_near(model.predict(rows), final, raw)
