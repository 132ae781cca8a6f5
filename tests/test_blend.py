"""LightGBM, XGBoost, CatBoost, a random forest and HistGradientBoosting as one ensemble."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

import treecomp
from scripts import blend
from tests.support.forests import assert_same_bits
from tests.support.predict_command import run
from tests.support.processes import run_python
from treecomp.runtime.ensemble.linked import ROWS_BEFORE_PLANNING

ROWS, _ = blend.sample(1, ROWS_BEFORE_PLANNING + 300)
FORMS = {
    "frame": lambda frame: frame,
    "plain columns": lambda frame: frame.astype({"town": str, "store": int}),
    "arrow": pa.Table.from_pandas,
    "dicts": lambda frame: frame.to_dict("records"),
}


@pytest.fixture(scope="module")
def members():
    return blend.train()


@pytest.fixture(scope="module")
def ensemble(members):
    return treecomp.compile_many(members, n_jobs=1)


@pytest.mark.parametrize("form", FORMS)
def test_each_member_has_its_trainers_answers(members, ensemble, form):
    raw, final = blend.raw_scores(members, ROWS), blend.probabilities(members, ROWS)
    for count in (len(ROWS), 1, 1, 40, 40, len(ROWS)):  # Later calls have readers, and share their ranks.
        assert_same_bits(ensemble.predict(FORMS[form](ROWS[:count]), raw_score=True), raw[:count])
        assert_same_bits(ensemble.predict(FORMS[form](ROWS[:count])), final[:count])
    np.testing.assert_allclose(ensemble.predict_mean(FORMS[form](ROWS)), final.mean(axis=1), rtol=1e-15)


def test_members_that_share_their_ranks(members):
    """It takes many on the same columns for sharing to pay."""
    many = treecomp.compile_many([members["catboost"], members["forest"]] * 20, n_jobs=1)
    wanted = np.tile(blend.raw_scores(members, ROWS)[:, 2:4], 20)
    assert_same_bits(many.predict(ROWS, raw_score=True), wanted)


@pytest.mark.parametrize("form", FORMS)
def test_routing(members, ensemble, form):
    numbers = np.arange(len(ROWS)) * 7 % len(members)
    keys = np.array(list(members))[numbers]
    wanted = blend.probabilities(members, ROWS)[np.arange(len(ROWS)), numbers]
    assert_same_bits(ensemble.predict_routed(FORMS[form](ROWS), keys), wanted)


def test_shap_values_add_up_to_the_mean(ensemble):
    values = ensemble.explain(ROWS[:50])
    assert values.shape == (50, ROWS.shape[1] + 1)
    np.testing.assert_allclose(
        values.sum(axis=1), ensemble.predict_mean(ROWS[:50], raw_score=True), atol=1e-6
    )


def test_an_array_cannot_hold_both_codes_and_labels(members):
    rows = ROWS.assign(town=ROWS.town.cat.codes, store=ROWS.store.cat.codes).to_numpy()
    pair = treecomp.compile_many([members["xgboost"], members["catboost"]], n_jobs=1)
    with pytest.raises(treecomp.InputError, match="some read its numbers as codes, and others as labels"):
        pair.predict(rows)


def test_members_that_read_labels_take_an_array_of_them(members):
    pair = treecomp.compile_many({name: members[name] for name in ("catboost", "histogram")}, n_jobs=1)
    wanted = blend.probabilities(members, ROWS)[:, [2, 4]]
    assert_same_bits(pair.predict(ROWS.to_numpy(object)), wanted)
    keys = ["catboost", "histogram"] * 50
    assert_same_bits(pair.predict_routed(ROWS[:100].to_numpy(object), keys), wanted[range(100), [0, 1] * 50])


def test_the_command_scores_a_text_file(members, ensemble, tmp_path):
    ensemble.save(tmp_path / "blend.tcm")
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    result = run(str(tmp_path / "blend.tcm"), str(tmp_path / "rows.csv"), "-o", str(tmp_path / "scores.npy"))
    assert_same_bits(np.load(tmp_path / "scores.npy"), blend.probabilities(members, ROWS))
    assert not result.stderr


def test_its_artifact_and_its_pickle_need_none_of_the_libraries(members, ensemble, tmp_path):
    ensemble.save(tmp_path / "blend.tcm")
    (tmp_path / "blend.pickle").write_bytes(pickle.dumps(ensemble))
    ROWS.to_parquet(tmp_path / "rows.parquet")
    run_python(f"""
import os, pickle, sys
sys.modules.update(dict.fromkeys(["lightgbm", "xgboost", "catboost", "sklearn", "scipy", "pandas"]))
import numpy, pyarrow.parquet, treecomp
os.chdir({str(tmp_path)!r})
rows = pyarrow.parquet.ParquetFile("rows.parquet").read()
loaded = treecomp.load("blend.tcm", jit=False)
blends = loaded, loaded.for_target("x86-64"), pickle.load(open("blend.pickle", "rb"))
numpy.save("scores.npy", [each.predict(rows, raw_score=True) for each in blends])
""")
    assert_same_bits(np.load(tmp_path / "scores.npy"), np.array([blend.raw_scores(members, ROWS)] * 3))
