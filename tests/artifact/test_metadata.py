"""The option `metadata` stays with a model wherever that goes."""

import json
import math
import pickle
from datetime import date

import lightgbm
import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import treecomp
from tests.support.kinds import lightgbm_text, stump
from treecomp.cli.commands import build, export, inspect

MODEL = lightgbm_text([stump(0.5)])
FACTS = {"version": 7, "run": {"id": 'a "b"\n東京', "scores": [0.1, None, True, 2**70]}}


def test_it_travels_and_cannot_be_changed_from_outside(tmp_path):
    given = json.loads(json.dumps(FACTS))
    model = treecomp.compile(MODEL, metadata=given)
    given["run"].clear()
    model.metadata["run"].clear()
    model.save(tmp_path / "model.tcm")
    copies = [model, treecomp.load(tmp_path / "model.tcm"), pickle.loads(pickle.dumps(model))]
    for each in [*copies, model.for_target("x86-64")]:
        assert each.metadata == FACTS
    assert treecomp.compile(MODEL).metadata == {}  # The cache has kept none.
    assert pickle.loads(pickle.dumps(treecomp.compile(MODEL, metadata={"version": 8}))).metadata == {
        "version": 8
    }


def test_a_compiled_member_keeps_its_own():
    members = {"old": treecomp.compile(MODEL, metadata=FACTS), "new": MODEL}
    ensemble = pickle.loads(pickle.dumps(treecomp.compile_many(members, metadata={"version": 8})))
    for each in (ensemble, ensemble[["new", "old"]], treecomp.compile_many({**ensemble, "other": MODEL})):
        assert (each["old"].metadata, each["new"].metadata) == (FACTS, {"version": 8})
    with pytest.raises(treecomp.InputError, match="all are compiled already"):
        treecomp.compile_many(ensemble, metadata=FACTS)


def test_a_stand_ins_model_has_it():
    rows = np.random.default_rng(0).normal(size=(50, 2))
    pipeline = make_pipeline(StandardScaler(), lightgbm.LGBMRegressor(n_estimators=1, verbose=-1))
    copy = treecomp.sklearn.compile(pipeline.fit(rows, rows[:, 0]), metadata=FACTS)
    assert copy[-1].model.metadata == FACTS


@pytest.mark.parametrize(
    "metadata", [7, '{"a": 1}', {1: 2}, {"a": (1, 2)}, {"a": math.nan}, {"a": date.min}, {"a": np.int64(1)}]
)
def test_what_would_not_come_back_as_it_is_given_is_refused(metadata):
    with pytest.raises(treecomp.InputError, match=r"^metadata"):
        treecomp.compile(MODEL, metadata=metadata)


@pytest.mark.filterwarnings("ignore:.*was not linked")
def test_the_commands(tmp_path, capsys, monkeypatch):
    north, south, stores = tmp_path / "north.txt", tmp_path / "south.txt", tmp_path / "stores.tcm"
    north.write_text(MODEL)
    south.write_text(MODEL)
    build.command([north, south], out=stores, metadata='{"night": 1}')
    build.command([stores, south], out=stores, metadata='{"night": 2}')
    capsys.readouterr()
    inspect.command(stores)
    assert 'metadata    {"night": 1}, {"night": 2}\n' in capsys.readouterr().out
    inspect.command(stores, as_json=True)
    members = json.loads(capsys.readouterr().out)["members"]
    wanted = {"north": {"night": 1}, "south": {"night": 2}}
    assert {each["name"]: each["metadata"] for each in members} == wanted

    monkeypatch.setenv("CC", "")
    export.command(stores, out=tmp_path, shared=True)
    assert json.loads((tmp_path / "libstores.json").read_text())["metadata"] == wanted
    for text in ("version=7", "[1]", '"a"'):
        with pytest.raises(treecomp.InputError, match="is not a JSON object"):
            build.command([north], out=stores, metadata=text)
    with pytest.raises(treecomp.InputError, match="Give -o"):
        build.command([north], metadata="{}")
