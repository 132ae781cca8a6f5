import re
import sys

import numpy as np
import pandas as pd
import pytest
import typer

import treecomp
from tests.support import reference
from tests.support.gathering import train
from tests.support.kinds import CORPUS, forest_of, trained
from treecomp.cli.commands.bench import command as bench
from treecomp.errors import IncompatibleTargetError, InputError
from treecomp.forest.sample_rows import sample_rows
from treecomp.targets import Architecture, Target

LIGHTGBM = CORPUS / "lgb-4.7.0-pandas/model.txt"
XGBOOST = CORPUS / "xgb-3.1.3-pandas-recoded/model.ubj"
QUICK = {"march": ["native"], "n_jobs": [1], "rows": 300}
IS_X86 = Target.host().architecture == Architecture.X86_64


def timed_lines(output):
    """The engine and thread count of each line of the table."""
    return re.findall(r"^ *(LightGBM|XGBoost|treecomp) \S+ +(\d+) +[\d,.]+ ", output, re.MULTILINE)


@pytest.mark.parametrize(("model", "library"), [(LIGHTGBM, "LightGBM"), (XGBOOST, "XGBoost")])
def test_each_target_and_thread_count_is_timed_beside_the_trainer(model, library, capsys):
    targets = ["native", "x86-64" if IS_X86 else "aarch64"]
    bench(model, march=targets, n_jobs=[2, 1], rows=300)
    output = capsys.readouterr().out
    engines = [library, *["treecomp"] * len(set(map(Target.parse, targets)))]
    assert timed_lines(output) == [(engine, threads) for threads in "12" for engine in engines]
    assert f"equal to those of {library}" in output
    assert "300 rows" in output


@pytest.mark.parametrize("model", [LIGHTGBM, XGBOOST])
def test_rows_come_from_a_file_with_labels(model, tmp_path, capsys):
    pd.read_parquet(model.with_name("input.parquet")).iloc[:30, ::-1].to_csv(tmp_path / "a.csv", index=False)
    bench(model, str(tmp_path / "a.csv"), **QUICK)
    output = capsys.readouterr().out
    assert "30 rows from" in output
    assert len(timed_lines(output)) == 2


@pytest.mark.parametrize("kind", ["lgb/multiclass", "lgb/zero-as-missing", "xgb/softprob"])
def test_sample_rows_spread_over_the_leaves(kind):
    forest = forest_of(trained(kind))
    rows = sample_rows(forest, 5000)
    assert np.isfinite(rows).all()
    assert len(np.unique(reference.leaves(forest, rows))) >= 0.8 * len(forest.leaf_id)


def test_a_model_without_splits(capsys):
    bench(CORPUS / "lgb-4.7.0-single-leaf/model.txt", **QUICK)
    assert len(timed_lines(capsys.readouterr().out)) == 2


def test_without_the_trainer_only_treecomp_is_timed(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    bench(LIGHTGBM, **QUICK)
    output = capsys.readouterr().out
    assert "lightgbm is not installed" in output
    assert "equal" not in output
    assert timed_lines(output) == [("treecomp", "1")]


def test_an_artifact_is_timed_alone(tmp_path, capsys):
    treecomp.compile(LIGHTGBM).save(tmp_path / "model.tcm")
    bench(tmp_path / "model.tcm", **QUICK)
    assert timed_lines(capsys.readouterr().out) == [("treecomp", "1")]


def test_wrong_answers_are_not_timed(monkeypatch, capsys):
    predict = treecomp.Model.predict
    monkeypatch.setattr(treecomp.Model, "predict", lambda *a, **k: np.nextafter(predict(*a, **k), np.inf))
    with pytest.raises(typer.Exit) as stop:
        bench(LIGHTGBM, **QUICK)
    output = capsys.readouterr().out
    assert stop.value.exit_code == 1
    assert "DIFFERS from LightGBM" in output
    assert not timed_lines(output)


def test_refusals(tmp_path):
    with pytest.raises(IncompatibleTargetError, match="cannot be timed here"):
        bench(LIGHTGBM, march=["neoverse-n1" if IS_X86 else "haswell"])
    with pytest.raises(InputError, match="n_jobs"):
        bench(LIGHTGBM, n_jobs=[0])
    with pytest.raises(treecomp.ModelError, match="holds no model files"):
        bench(tmp_path)
    pd.read_parquet(LIGHTGBM.with_name("input.parquet"))[:0].to_csv(tmp_path / "empty.csv", index=False)
    with pytest.raises(InputError, match="no rows"):
        bench(LIGHTGBM, str(tmp_path / "empty.csv"), **QUICK)


@pytest.fixture
def fleet(tmp_path):
    """A folder of two members with labels in orders of their own, and rows for them."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(80, 2)), columns=["x", "y"]).assign(town=["a", "b"] * 40)
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "fleet").mkdir()
    for library, name, labels in [("lightgbm", "p.txt", ["a", "b"]), ("xgboost", "q.json", ["b", "a"])]:
        own = rows.astype({"town": pd.CategoricalDtype(labels)})
        train(library, own, own["x"] + own["town"].cat.codes).save_model(tmp_path / "fleet" / name)
    return tmp_path / "fleet"


def engines(output):
    return re.findall(r"^ *(\S+) \S+ +1 +[\d,.]+ ", output, re.MULTILINE)


def test_an_ensemble_is_timed_beside_a_loop_over_its_boosters(fleet, capsys):
    bench(fleet, **QUICK)
    output = capsys.readouterr().out
    assert "2 members" in output and "equal to those of LightGBM" in output
    assert engines(output) == ["trainers'", "treecomp"]

    treecomp.compile_many(fleet, n_jobs=1).save(fleet.with_name("all.tcm"))
    bench(fleet.with_name("all.tcm"), **QUICK)
    output = capsys.readouterr().out
    assert "equal to those of each member alone" in output
    assert engines(output) == ["treecomp"]


def test_members_with_columns_of_their_own(fleet, capsys):
    data = fleet.with_name("rows.csv")
    rows = pd.read_csv(data)
    train("lightgbm", rows[["y"]], rows["y"]).save_model(fleet / "r.txt")
    bench(fleet, **QUICK)
    assert "equal to those of LightGBM" in capsys.readouterr().out
    bench(fleet, str(data), **QUICK | {"rows": 20})
    output = capsys.readouterr().out
    assert "20 rows from" in output and "equal to those of LightGBM" in output
    assert engines(output) == ["trainers'", "treecomp"]


def test_an_ensembles_wrong_answers_are_not_timed(fleet, monkeypatch, capsys):
    predict = treecomp.Ensemble.predict
    monkeypatch.setattr(treecomp.Ensemble, "predict", lambda *a, **k: np.nextafter(predict(*a, **k), np.inf))
    with pytest.raises(typer.Exit):
        bench(fleet, **QUICK)
    output = capsys.readouterr().out
    assert "DIFFERS from LightGBM" in output and "member 'p'" in output
    assert not engines(output)
