import gzip
import json
import re
from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import typer
import xgboost
from scipy import sparse

import treecomp
from tests.support import reference
from tests.support.kinds import CORPUS, XGBOOST_VERSION, forest_of, probes, trained, training_data
from tests.support.processes import run_python
from treecomp.artifact.stored_model import pack_forest
from treecomp.building.jobs import ForestJob
from treecomp.cache.disk import Cache
from treecomp.cli.commands.verify import command as verify
from treecomp.cli.probes import probe_batches
from treecomp.errors import InputError, ModelError, UnsupportedModelError
from treecomp.forest import SplitKind
from treecomp.runtime.members import Members

LIGHTGBM = CORPUS / "lgb-4.7.0-pandas"
XGBOOST = CORPUS / "xgb-3.1.3-pandas-recoded"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "models").mkdir()
    trained("lgb/binary").save_model(tmp_path / "models/a.txt")
    trained("xgb/binary:logistic").save_model(tmp_path / "models/b.json")
    return tmp_path / "models"


@pytest.mark.parametrize("kind", ["lgb/multiclass", "lgb/zero-as-missing", "xgb/softprob", "xgb/pruned"])
def test_probes_sit_on_every_threshold_and_reach_most_leaves(kind):
    forest, rows = forest_of(trained(kind)), probes(trained(kind))
    numeric = (forest.kind != SplitKind.CATEGORICAL) & np.isfinite(forest.threshold)
    for feature, threshold in zip(forest.feature[numeric], forest.threshold[numeric], strict=True):
        above = np.nextafter(np.array(threshold, forest.input_precision), np.inf)
        assert np.isin([threshold, float(above)], rows[:, feature]).all()
    assert len(np.unique(reference.leaves(forest, rows))) >= 0.95 * len(forest.leaf_id)


@pytest.mark.parametrize(
    "path",
    [
        "lgb-2.2.3-mape/model.txt",
        "lgb-4.7.0-linear/model.txt",
        "lgb-4.7.0-single-leaf/model.txt",
        "xgb-1.3.3-softprob/model.json",
        "xgb-2.1.4-ubjson-named-bin/model.bin",
        "xgb-3.1.3-pandas-recoded/model.ubj",
    ],
)
def test_without_data(path, capsys):
    verify(CORPUS / path)
    assert re.search(r"equal to (LightGBM|XGBoost) [\d.]+ on [\d,]{5,} rows", capsys.readouterr().out)


@pytest.mark.parametrize("model", [LIGHTGBM / "model.txt", XGBOOST / "model.ubj"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_with_a_file_of_shuffled_columns_and_labels(model, suffix, tmp_path, capsys):
    frame = pd.read_parquet(model.with_name("input.parquet")).iloc[:, ::-1].assign(id="x")
    getattr(frame, f"to_{suffix}")(tmp_path / f"rows.{suffix}", index=False)
    verify(model, str(tmp_path / f"rows.{suffix}"))
    assert f"on {len(frame)} rows" in capsys.readouterr().out


def test_no_rows_prove_nothing(folder, tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((0, 5)))
    with pytest.raises(InputError, match="no rows"):
        verify(folder / "a.txt", str(tmp_path / "rows.npy"))


def test_files_that_the_trainers_would_not_load_as_they_are(folder, capsys):
    text, document = (folder / "a.txt").read_text(), json.loads((folder / "b.json").read_text())
    (folder / "a.txt").write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    (folder / "b.json").write_text(json.dumps(document, indent=2), "utf-16")
    verify(folder)
    assert "2 of 2 models agree" in capsys.readouterr().out


def test_a_threshold_one_ulp_off_is_found_without_data(folder, tmp_path, capsys):
    text = (folder / "a.txt").read_text()
    forest = forest_of(text)
    deep = np.concatenate(forest.levels[3:])
    threshold = next(value for value in forest.threshold[deep] if 0.1 < abs(value) < 1)
    changed = text.replace(f"{threshold:.17g}", f"{np.nextafter(threshold, 9):.17g}")
    treecomp.compile(changed).save(tmp_path / "off.tcm")
    np.save(tmp_path / "rows.npy", training_data()[0])
    verify(tmp_path / "off.tcm", str(tmp_path / "rows.npy"), source=folder / "a.txt")  # Real rows miss it.
    with pytest.raises(typer.Exit) as stop:
        verify(tmp_path / "off.tcm", source=folder / "a.txt")
    assert stop.value.exit_code == 1
    assert re.search(r"DIFFERS.*raw score.*\n +row .*\n +treecomp .*\n +trainer ", capsys.readouterr().out)


def test_another_link_is_found(folder, tmp_path, capsys):
    treecomp.compile((folder / "a.txt").read_text().replace("sigmoid:1", "sigmoid:2")).save(
        tmp_path / "m.tcm"
    )
    with pytest.raises(typer.Exit):
        verify(tmp_path / "m.tcm", source=folder / "a.txt")
    assert "The prediction differs" in capsys.readouterr().out


def test_an_artifact_needs_its_source(folder, tmp_path, capsys):
    artifact = tmp_path / "both.tcm"
    treecomp.compile_many({"a": folder / "a.txt", "b": folder / "b.json"}).save(artifact)
    verify(artifact, source=folder)
    assert "2 of 2 models agree" in capsys.readouterr().out
    with pytest.raises(InputError, match="--source"):
        verify(artifact)
    with pytest.raises(InputError, match="must be the folder"):
        verify(artifact, source=folder / "a.txt")
    with pytest.raises(ModelError, match="was not built from"):
        verify(folder / "a.txt", source=folder / "b.json")
    (folder / "b.json").unlink()
    with pytest.raises(InputError, match="no file for the member 'b'"):
        verify(artifact, source=folder)


def test_the_trainer_is_told_an_artifacts_marker_for_missing_values(folder, tmp_path, capsys):
    treecomp.compile(folder / "b.json", missing=0).save(tmp_path / "b.tcm")
    np.save(tmp_path / "rows.npy", np.nan_to_num(probes(trained("xgb/binary:logistic"))).clip(0, 1e30))
    verify(tmp_path / "b.tcm", str(tmp_path / "rows.npy"), source=folder / "b.json")
    assert "equal to" in capsys.readouterr().out


def test_a_dump_is_verified_against_the_text(folder, tmp_path, capsys):
    (tmp_path / "dump.json").write_text(json.dumps(trained("lgb/binary").dump_model()))
    with pytest.raises(UnsupportedModelError, match="--source"):
        verify(tmp_path / "dump.json")
    verify(tmp_path / "dump.json", source=folder / "a.txt")
    assert "equal to" in capsys.readouterr().out


@pytest.mark.skipif(XGBOOST_VERSION < (3, 2), reason="this XGBoost still loads the older vector leaves")
def test_a_file_that_would_crash_xgboost():
    with pytest.raises(UnsupportedModelError, match="vector leaves"):
        verify(CORPUS / "xgb-2.1.4-vector-leaf/model.json")


def test_the_command_says_which_trainer_to_install(folder):
    program = """
        import sys
        from treecomp.cli import main
        sys.modules["lightgbm"] = None
        try:
            main()
        except SystemExit as stop:
            print(stop.code)
    """
    assert "pip install lightgbm" in run_python(program, "verify", folder / "a.txt")


@pytest.mark.parametrize("path", ["xgb-1.6.2-categorical/model.json", "lgb-3.2.1-xentlambda/model.txt"])
def test_a_file_that_the_installed_release_scores_otherwise(path):
    with pytest.raises(UnsupportedModelError, match=r"release that saved it.*Verify with that"):
        verify(CORPUS / path)


@pytest.mark.parametrize("suffix", ["txt", "json", "cbm"])
def test_a_wide_model_is_probed_with_sparse_rows(suffix, tmp_path, capsys):
    rows, signal = training_data()
    wide_rows = sparse.hstack([sparse.csr_matrix((len(rows), 20_000)), np.nan_to_num(rows)], "csr")
    path = tmp_path / f"wide.{suffix}"
    if suffix == "txt":
        lightgbm.train({"verbose": -1}, lightgbm.Dataset(wide_rows, signal), 2).save_model(path)
    elif suffix == "json":
        xgboost.train({"tree_method": "exact"}, xgboost.DMatrix(wide_rows, signal), 2).save_model(path)
    else:
        trainer = catboost.CatBoostRegressor(2, verbose=False, allow_writing_files=False, thread_count=1)
        trainer.fit(wide_rows, signal).save_model(path)
    forest = forest_of(path)
    assert all(batch.nnz <= 5 * batch.shape[0] for batch in probe_batches(forest))
    verify(path)
    assert "equal to" in capsys.readouterr().out

    # Missing values are still probed.
    changed = replace(forest, default_left=~forest.default_left)
    stored = ForestJob(pack_forest(changed), treecomp.Target.host(), "scores", Cache.open(True)).run()
    treecomp.Model(Members.of([stored], Cache.open(True))).save(tmp_path / "off.tcm")
    with pytest.raises(typer.Exit):
        verify(tmp_path / "off.tcm", source=path)
    assert re.search(r"DIFFERS.*\n +row +\{2000\d: ", capsys.readouterr().out)


def test_the_probes_of_millions_of_features_are_a_sample():
    forest = forest_of(trained("lgb/multiclass"))
    wide = replace(forest, schema=replace(forest.schema, feature_count=1 << 22))
    assert len(probes(trained("lgb/multiclass"))) > 1024
    assert [batch.shape for batch in probe_batches(wide)] == [(1024, 1 << 22)] * 2
