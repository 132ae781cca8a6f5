"""The commands on CatBoost's files."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest

from scripts import catboost_cases as cases
from tests.exporting.test_export import predictor
from tests.support.catboost_models import assert_near, assert_same_bits, trained
from tests.support.predict_command import run
from treecomp import InputError
from treecomp.cli.commands.bench import command as bench
from treecomp.cli.commands.export import command as export
from treecomp.cli.commands.inspect import command as inspect
from treecomp.cli.commands.verify import command as verify


@pytest.fixture
def saved(tmp_path):
    def save(kind):
        live, rows = trained(kind)
        live.save_model(tmp_path / f"{kind}.cbm")
        return tmp_path / f"{kind}.cbm", live, rows

    return save


def scores_of(model, data):
    output = data.with_name("scores.npy")
    result = run(str(model), str(data), "-o", str(output))
    return np.load(output), result.stderr


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_predict(saved, tmp_path, suffix):
    path, live, rows = saved("ctrs")
    rows = rows.assign(**{name: rows[name].clip(-9, 9).round(5) for name in cases.NUMBERS})
    writers = {"csv": "to_csv", "parquet": "to_parquet", "jsonl": "to_json"}
    options = {"orient": "records", "lines": True} if suffix == "jsonl" else {"index": False}
    getattr(rows, writers[suffix])(tmp_path / f"rows.{suffix}", **options)
    scores, warnings = scores_of(path, tmp_path / f"rows.{suffix}")
    assert_same_bits(scores, live.predict(rows))
    assert not warnings


def test_an_empty_label_is_an_error_with_its_line(saved, tmp_path):
    path, _, rows = saved("ctrs")
    rows[:5].assign(kind=["kind 1", "kind 2", "", "kind 1", "kind 1"]).to_csv(
        tmp_path / "rows.csv", index=False
    )
    with pytest.raises(InputError, match=r"line 4.*'kind'.*a missing value"):
        scores_of(path, tmp_path / "rows.csv")


@pytest.mark.parametrize(
    "kind", ["nan-high", "lossguide-ctrs", "logloss", "absent-classes", "uncertainty", "tweedie"]
)
def test_verify(saved, tmp_path, capsys, kind):
    path, live, rows = saved(kind)
    verify(path)
    printed = capsys.readouterr().out
    assert "equal to CatBoost" in printed
    assert ("lists no labels" in printed) == bool(live.get_cat_feature_indices())
    rows.to_parquet(tmp_path / "rows.parquet")
    verify(path, str(tmp_path / "rows.parquet"))
    assert f"on {len(rows)} rows" in capsys.readouterr().out


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize("is_ensemble", [False, True])
def test_bench(saved, tmp_path, capsys, with_data, is_ensemble):
    models = tmp_path / "models"
    models.mkdir()
    for kind in ("one-hot", "lossguide-ctrs"):
        path, _, rows = saved(kind)
        path = path.rename(models / path.name)
    rows.to_parquet(tmp_path / "rows.parquet")
    bench(models if is_ensemble else path, str(tmp_path / "rows.parquet") if with_data else None, rows=100)
    assert "Raw scores are equal to those of CatBoost" in capsys.readouterr().out


def test_inspect(saved, capsys):
    inspect(saved("depth-8")[0])
    assert "at most 256 leaves and depth 8" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["nan-high", "absent-classes", "depthwise", "uncertainty"])
def test_the_c_export(saved, tmp_path, monkeypatch, kind):
    path, live, rows = saved(kind)
    export(path, out=tmp_path, name="model")
    monkeypatch.chdir(tmp_path)
    predict, raw = predictor(tmp_path), cases.raw_scores(live, rows)
    for count in (len(rows), 1):
        assert_same_bits(predict(rows[:count].to_numpy(), raw=True).reshape(raw[:count].shape), raw[:count])
    assert_near(predict(rows.to_numpy(), raw=False).reshape(raw.shape), cases.predictions(live, rows), raw)


@pytest.mark.parametrize("emitted", ["llvm", "asm"])
def test_emitted_code(saved, emitted):
    command = [sys.executable, "-m", "treecomp", "build", saved("one-hot")[0], "--emit", emitted]
    command += ["-o", "-"]
    assert "one_hot_predict" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_an_object_gives_the_codes_of_labels(saved, tmp_path, monkeypatch):
    path, live, frame = saved("one-hot")
    export(path, out=tmp_path, name="model")
    monkeypatch.chdir(tmp_path)
    predict = predictor(tmp_path)
    code = ctypes.CDLL(str(tmp_path / "lib.so")).model_code
    code.restype, code.argtypes = ctypes.c_double, [ctypes.c_size_t, ctypes.c_char_p]
    rows = [
        [code(*cell) for cell in enumerate(str(each).encode() for each in row)]
        for row in frame.astype(object).to_numpy()
    ]
    assert_same_bits(predict(np.array(rows), raw=True), cases.raw_scores(live, frame))
    assert "predict_float" not in (tmp_path / "model.h").read_text()


def test_a_file_is_read_without_catboost(saved, tmp_path):
    path, live, rows = saved("logloss")
    rows.to_parquet(tmp_path / "rows.parquet")
    program = "import sys; sys.modules['catboost'] = None; from treecomp.cli import main; main()"
    arguments = ["predict", path, tmp_path / "rows.parquet", "-o", tmp_path / "scores.npy"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "scores.npy"), live.predict_proba(rows)[:, 1])
