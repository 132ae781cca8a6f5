"""A model's tree code in memory."""

import gc
import os
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pytest

import treecomp
from tests.process.refusing import refusing_executable_memory
from tests.support.forests import RandomModel, Recipe, assert_same_bits
from tests.support.plans import selector_of
from tests.support.processes import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def permissions_at(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, permissions, *_ = line.split()
        start, end = (int(bound, 16) for bound in span.split("-"))
        if start <= address < end:
            return permissions
    return ""


def test_tree_code_is_never_writable_and_goes_with_its_model():
    made = RandomModel(Recipe(seed=1))
    model = treecomp.compile(made.lightgbm_text())
    model.predict(made.rows(300))
    address = selector_of(model).kernel().tree_code_address
    assert permissions_at(address) == "r-xp"
    del model
    gc.collect()
    assert "x" not in permissions_at(address)


def test_small_members_share_pages_which_go_with_the_last_of_them():
    made = [RandomModel(Recipe(seed=seed, leaves=4)) for seed in (1, 2)]
    ensemble = treecomp.compile_many([each.lightgbm_text() for each in made])
    rows = made[1].rows(3000)
    ensemble.predict(rows)
    first, second = (selector_of(ensemble[number]).kernel().tree_code_address for number in (0, 1))
    assert second - first < selector_of(ensemble[0]).kernel().tree_code.size + 64
    survivor = ensemble[1]
    del ensemble
    gc.collect()
    assert permissions_at(second) == "r-xp"
    assert_same_bits(
        survivor.predict(rows), lightgbm.Booster(model_str=made[1].lightgbm_text()).predict(rows)
    )
    del survivor
    gc.collect()
    assert "x" not in permissions_at(second)


WAYS_IN = """
import pickle, treecomp
ROWS = [[0.0] * 4] * 2
if {has_linked}:
    treecomp.compile("model.txt").predict(ROWS)
{refuse}
model = treecomp.compile("model.txt")
model.save("model.tcm")
treecomp.export(model, "out")
for call in (
    lambda: model.predict(ROWS),
    lambda: model.explain(ROWS),
    lambda: treecomp.load("model.tcm", jit=False),
    lambda: pickle.loads(pickle.dumps(model)).predict_leaves(ROWS),
    lambda: treecomp.compile_many([model]).predict_mean(ROWS),
    lambda: treecomp.compile_many([model]).predict_routed(ROWS, [0, 0]),
):
    try:
        call()
    except treecomp.TreecompError as error:
        print(error)
"""


@pytest.mark.parametrize(("linker", "has_linked"), [("", False), ("", True), ("mcjit", True)])
def test_without_executable_memory_models_are_built_and_scoring_is_refused(linker, has_linked, tmp_path):
    (tmp_path / "model.txt").write_text(RandomModel(Recipe(seed=1)).lightgbm_text())
    script = WAYS_IN.format(has_linked=has_linked, refuse=refusing_executable_memory())
    errors = run_python(script, cwd=tmp_path, env=os.environ | {"TREECOMP_LINKER": linker}).splitlines()
    assert len(errors) == 6
    assert all("refused executable memory" in error and "MemoryDenyWriteExecute" in error for error in errors)


def test_models_share_one_copy_of_each_kernel():
    texts = [RandomModel(Recipe(seed=seed)).lightgbm_text() for seed in (1, 2)]
    first, second = (selector_of(treecomp.compile(text)).selected_code() for text in texts)
    assert first.objects["row"].content is second.objects["row"].content
    assert first.plan.tables.base.size < first.plan.tables.size + 100  # It keeps no cache entry alive.


def test_fetching_the_tree_code_of_a_large_ensemble_ahead_changes_no_answer(monkeypatch):
    monkeypatch.setattr("treecomp.compiler.ensemble.plan.CACHED_CODE_BYTES", 0)
    made = [RandomModel(Recipe(seed=seed)) for seed in (1, 2)]
    texts, rows = [each.lightgbm_text() for each in made], made[0].rows(300)
    wanted = np.column_stack([lightgbm.Booster(model_str=text).predict(rows) for text in texts])
    assert_same_bits(treecomp.compile_many(texts).predict(rows), wanted)
