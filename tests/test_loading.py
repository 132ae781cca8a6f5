"""An ensemble as a collection: indexing it, and replacing, adding and merging members."""

import io
import pickle
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import xgboost

import treecomp
from tests.support.forests import assert_same_bits
from treecomp import InputError, ModelError, Target
from treecomp.portable import members_of

ROWS = np.random.default_rng(0).normal(size=(300, 4))
SETTINGS = {"verbose": -1, "num_threads": 1, "num_leaves": 8}
OLD = Path(__file__).parent / "fixtures/format-1"
HOST = Target.host()
BASELINE = Target.parse(HOST.architecture.value.replace("_", "-"))


def train(column, **settings):
    return lightgbm.train(SETTINGS | settings, lightgbm.Dataset(ROWS, ROWS[:, column]), 3)


A, B, C, D = map(train, range(4))


def saved(compiled):
    file = io.BytesIO()
    compiled.save(file)
    return file.getvalue()


def check(ensemble, boosters):
    assert ensemble.names == tuple(boosters)
    wanted = np.column_stack([booster.predict(ROWS) for booster in boosters.values()])
    assert_same_bits(ensemble.predict(ROWS), wanted)


def built_for(ensemble):
    return [{(code.target, code.task) for code in model.code} for model in members_of(ensemble).stored]


@pytest.fixture
def ensemble():
    return treecomp.load(saved(treecomp.compile_many({"a": A, "b": B, 7: C})))


def test_it_is_indexed_by_a_name_or_a_list_of_them(ensemble):
    assert list(ensemble) == list(ensemble.keys()) == ["a", "b", 7]
    assert [name in ensemble for name in ("a", 7, np.int64(7), "7", 0, ["a"])] == [True] * 4 + [False] * 2
    assert_same_bits(ensemble[7].predict(ROWS), C.predict(ROWS))
    check(ensemble[[7, "a"]], {7: C, "a": A})
    check(ensemble[np.array(["b"])], {"b": B})
    assert {ensemble: "hashable"}[ensemble]
    with pytest.raises(KeyError, match="No member is named 0"):
        ensemble[0]
    for names, fault in ([], "empty"), (["a", "a"], "listed twice"), (["a", "z"], "named 'z'"):
        with pytest.raises(InputError, match=fault):
            ensemble[names]


def test_members_are_replaced_added_and_merged(ensemble):
    check(treecomp.compile_many({**ensemble, "a": D, "new": A}), {"a": D, "b": B, 7: C, "new": A})
    other = treecomp.compile_many({"b": D, "d": D})
    check(treecomp.compile_many({**ensemble, **other}), {"a": A, "b": D, 7: C, "d": D})
    check(treecomp.compile_many([ensemble["b"], D, ensemble["b"]]), {0: B, 1: D, 2: B})
    check(ensemble, {"a": A, "b": B, 7: C})


@pytest.mark.parametrize("cache", [True, False])
def test_compiled_members_keep_their_linked_code(ensemble, cache):
    ensemble.predict(ROWS)
    again = treecomp.compile_many(ensemble, cache=cache)
    assert (again.origin, again.names) == ("artifact", ensemble.names)
    for old, new in zip(members_of(ensemble).selectors, members_of(again).selectors, strict=True):
        assert new.kernel() is old.kernel()
        assert (new.cache.folder is not None) == cache


def test_what_is_saved_or_pickled_is_as_if_built_afresh(ensemble, tmp_path):
    pickle.dumps(ensemble)
    updated = treecomp.compile_many({**ensemble, "a": D})
    for changed, boosters in (updated, {"a": D, "b": B, 7: C}), (ensemble[["b"]], {"b": B}):
        changed.save(tmp_path / "changed.tcm")
        fresh = saved(treecomp.compile_many(boosters))
        assert (tmp_path / "changed.tcm").read_bytes() == fresh
        assert saved(pickle.loads(pickle.dumps(changed))) == fresh


def test_every_member_gets_every_target_and_task():
    explaining = treecomp.Model(members_of(treecomp.compile(A, target=BASELINE)).with_all_tasks())
    sources = {"a": explaining, "b": treecomp.compile(B), "c": C}
    tasks = ("scores", "leaves", "explain", "interactions", "background")
    narrowed = treecomp.compile_many(sources, target=BASELINE)
    assert built_for(narrowed) == [{(BASELINE, task) for task in tasks}] * 3
    loaded = treecomp.load(saved(narrowed), jit=False)
    np.testing.assert_allclose(loaded["c"].explain(ROWS), C.predict(ROWS, pred_contrib=True), atol=1e-9)

    merged = treecomp.compile_many(sources | {"a": treecomp.compile(A, target=BASELINE)})
    assert built_for(merged) == [{(BASELINE, "scores"), (HOST, "scores")}] * 3
    check(merged, {"a": A, "b": B, "c": C})

    linear = train(0, linear_tree=True)  # It has no SHAP values, which is no reason to keep it out.
    mixed = treecomp.compile_many({"a": explaining, "linear": linear})
    check(mixed, {"a": A, "linear": linear})
    with pytest.raises(treecomp.UnsupportedModelError, match="linear"):
        mixed["linear"].explain(ROWS)


def test_a_refusal_to_compile_spreads_to_every_member(ensemble):
    strict = treecomp.load(saved(treecomp.compile(D)), jit=False)
    ensemble["a"].predict_leaves(ROWS)
    merged = treecomp.compile_many({**ensemble, "strict": strict, "new": A})
    check(merged, {"a": A, "b": B, 7: C, "strict": D, "new": A})
    for name in merged:
        with pytest.raises(treecomp.IncompatibleTargetError, match="jit=False"):
            merged[name].predict_leaves(ROWS)


def test_members_of_an_earlier_release_are_migrated():
    old, answers = treecomp.load(OLD / "ensemble.tcm"), np.load(OLD / "answers.npz")
    renewed = treecomp.compile_many(old, target="native")
    assert not members_of(renewed).is_outdated
    assert_same_bits(renewed.predict(answers["rows"], raw_score=True), answers["ensemble"])


def test_a_marker_for_missing_values_is_neither_forgotten_nor_ignored():
    rows = np.where(ROWS > 1, -999, ROWS)
    matrix = xgboost.DMatrix(rows, ROWS[:, 0], missing=-999, nthread=1)
    booster = xgboost.train({"nthread": 1, "max_depth": 3}, matrix, 3)
    marked = treecomp.compile_many({"old": booster}, missing=-999)
    updated = treecomp.compile_many({**marked, "new": booster}, missing=-999)
    assert (booster.predict(matrix) == updated.predict(rows).T).all()
    with pytest.raises(InputError, match=r"'new' has no marker.*missing=-999"):
        treecomp.compile_many({**marked, "new": booster})
    with pytest.raises(InputError, match="'old' is already compiled, and not with missing=0"):
        treecomp.compile_many({**marked, "new": booster}, missing=0)
    assert len(treecomp.compile_many({**marked, "plain": treecomp.compile(booster), "light": A})) == 3


def test_mistakes_name_the_remedy(ensemble, tmp_path):
    path = tmp_path / "all.tcm"
    ensemble.save(path)
    wide = lightgbm.train(
        SETTINGS | {"objective": "multiclass", "num_class": 3}, lightgbm.Dataset(ROWS, np.arange(300) % 3), 1
    )
    for sources, fault in [
        ([ensemble, ensemble], r"Member 0 is an Ensemble.*\*\*first"),
        (ensemble["a"], "one Model"),
        (path, "is an artifact.*treecomp.load"),
        ({**ensemble, "a": path}, r"(?s)1 of 3 models.*'a'.*treecomp.load"),
        ({**ensemble, "wide": treecomp.compile(wide)}, "'wide' gives 3 values"),
    ]:
        with pytest.raises((InputError, ModelError), match=fault):
            treecomp.compile_many(sources)


def test_a_cv_booster_is_a_list_of_its_folds(tmp_path):
    noisy = lightgbm.Dataset(ROWS, ROWS[:, 0] + np.random.default_rng(1).normal(size=300))
    stop = lightgbm.early_stopping(3, verbose=False)
    settings = SETTINGS | {"learning_rate": 0.5}
    results = lightgbm.cv(
        settings, noisy, 50, nfold=3, stratified=False, callbacks=[stop], return_cvbooster=True
    )
    folds = results["cvbooster"]
    assert 0 < folds.best_iteration < folds.boosters[0].current_iteration()
    folds.save_model(tmp_path / "folds.json", num_iteration=-1)
    for each in (folds, lightgbm.CVBooster(model_file=tmp_path / "folds.json")):
        compiled = treecomp.compile_many(each)
        assert compiled.names == (0, 1, 2)
        assert_same_bits(compiled.predict(ROWS), np.column_stack(each.predict(ROWS)))
    with pytest.raises(ModelError, match=r"member 'cv'.*Give it alone"):
        treecomp.compile_many({"cv": folds})
    with pytest.raises(ModelError, match=r"saved CVBooster.*model_file"):
        treecomp.compile(tmp_path / "folds.json")
    with pytest.raises(InputError, match="no models"):
        treecomp.compile_many(lightgbm.CVBooster())
