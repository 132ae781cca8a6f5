import contextlib
import gzip
import io
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal

import treecomp
from tests.support.gathering import train, trainer_scores
from tests.support.predict_command import run
from treecomp.cli.commands import predict as predict_module
from treecomp.datafiles import decoding
from treecomp.errors import InputError

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "net weight": RANDOM.normal(size=300),
        "age": np.where(RANDOM.random(300) < 0.2, np.nan, RANDOM.integers(0, 90, 300)),
        "town": pd.Categorical(RANDOM.choice(["Oslo", "Lima", "Pune"], 300), ["Pune", "Oslo", "Lima"]),
    }
)
CLASSES = (FRAME["town"].cat.codes + (FRAME["net weight"] > 0) + (FRAME["age"] > 40)) % 3
IDS = [f"{row:04}" for row in range(300)]
COMMAND = [sys.executable, "-m", "treecomp", "predict"]


@pytest.fixture(scope="module")
def boosters():
    return {
        "models/a.txt": train("lightgbm", FRAME, CLASSES == 1, objective="binary"),
        "models/b.json": train("xgboost", FRAME, CLASSES == 2, objective="binary:logistic"),
        "classes.txt": train("lightgbm", FRAME, CLASSES, objective="multiclass", num_class=3),
        "classes.json": train("xgboost", FRAME, CLASSES, objective="multi:softprob", num_class=3),
    }


@pytest.fixture(autouse=True)
def _files(boosters, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for name, booster in boosters.items():
        booster.save_model(name)
    rows = FRAME.assign(id=IDS).iloc[:, ::-1]
    rows.to_csv("rows.csv", index=False)
    rows.to_csv("rows.tsv", index=False, sep="\t")
    rows.to_parquet("rows.parquet")
    np.save("rows.npy", FRAME.assign(town=FRAME["town"].cat.codes).to_numpy())


def predict(*arguments):
    """The output's cells, as text."""
    result = run(*arguments)
    return pd.read_csv(io.StringIO(result.stdout), dtype=object) if result.stdout else None


def assert_cells(cells, expected):
    assert_array_equal(np.asarray(cells, expected.dtype), expected.reshape(len(expected), -1))


@pytest.mark.parametrize("data", ["rows.csv", "rows.tsv", "rows.parquet", "rows.npy"])
@pytest.mark.parametrize("model", ["models/a.txt", "models/b.json"])
def test_every_format_gives_the_trainers_predictions(boosters, model, data):
    cells = predict(model, data)
    assert list(cells) == ["prediction"]
    assert_cells(cells, trainer_scores(boosters[model], FRAME))


def test_kept_columns_stay_with_their_rows_across_batches(boosters, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(predict_module, "_RESULT_CELLS", 100)
    cells = predict(
        "classes.txt", "rows.csv", "--keep", "id", "--keep", "town", "--raw-score", "--n-jobs", "2"
    )
    assert list(cells) == ["id", "town", "raw_score_0", "raw_score_1", "raw_score_2"]
    assert (cells["id"].tolist(), cells["town"].tolist()) == (IDS, FRAME["town"].tolist())
    assert_cells(cells.iloc[:, 2:], boosters["classes.txt"].predict(FRAME, raw_score=True))


def test_an_artifact_to_a_file(boosters):
    treecomp.compile("classes.json").save("model.tcm")
    assert predict("model.tcm", "rows.parquet", "-o", "out.npy") is None
    assert_array_equal(np.load("out.npy"), trainer_scores(boosters["classes.json"], FRAME), strict=True)


def test_by_position(boosters):
    FRAME.set_axis(["x", "y", "z"], axis=1).to_csv("renamed.csv", index=False)
    cells = predict("models/a.txt", "renamed.csv", "--columns", "position")
    assert_cells(cells, boosters["models/a.txt"].predict(FRAME))


def test_options_for_ambiguous_files(boosters, tmp_path):
    (tmp_path / "odd.csv").write_bytes("1,500;30;Oslo\n;;\n".encode("cp037"))
    options = ["--no-header", "--decimal", ",", "--encoding", "cp037", "--empty-rows", "score"]
    expected = boosters["models/a.txt"].predict([[1.5, 30, 1], [np.nan] * 3])
    assert_cells(predict("models/a.txt", "odd.csv", *options), expected)


def test_no_rows_give_a_header():
    FRAME.iloc[:0].to_csv("none.csv")
    assert predict("classes.txt", "none.csv").shape == (0, 3)


def test_leaves(boosters):
    cells = predict("classes.txt", "rows.csv", "--output", "leaves")
    assert list(cells) == [f"tree_{tree}" for tree in range(18)]
    assert_cells(cells, boosters["classes.txt"].predict(FRAME, pred_leaf=True))


def test_shap_values(boosters):
    cells = predict("models/a.txt", "rows.csv", "--output", "shap")
    assert list(cells) == ["shap_net_weight", "shap_age", "shap_town", "shap_bias"]
    assert_allclose(
        cells.astype(float), boosters["models/a.txt"].predict(FRAME, pred_contrib=True), atol=1e-12
    )


@pytest.mark.parametrize("model", ["classes.txt", "classes.json"])
def test_shap_values_of_several_outputs(boosters, model):
    if model.endswith(".txt"):
        expected = boosters[model].predict(FRAME, pred_contrib=True).reshape(-1, 3, 4)
    else:
        expected = boosters[model].predict(
            xgboost.DMatrix(FRAME, enable_categorical=True), pred_contribs=True
        )
    cells = predict(model, "rows.csv", "--output", "shap")
    assert_allclose(cells["shap_2_age"].astype(float), expected[:, 2, 1], atol=1e-5)


@pytest.mark.parametrize("model", ["models/a.txt", "classes.json", "models"])
@pytest.mark.parametrize("background", ["rows.tsv", "rows.parquet", "features.csv"])
def test_shap_values_against_a_background(model, background, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 3000)
    FRAME.to_csv("features.csv", index=False)
    cells = predict(model, "rows.csv", "--output", "shap", "--background", background, "--keep", "id")
    compiled = treecomp.compile_many(model) if model == "models" else treecomp.compile(model)
    assert list(cells.pop("id")) == IDS
    assert_cells(cells, compiled.explain(FRAME, background=FRAME))


@pytest.mark.parametrize("options", [[], ["--background", "routed.csv"], ["--background", "rows.csv"]])
def test_routed_shap_values(options):
    keys = RANDOM.choice(["a", "b", "c"], len(FRAME))
    FRAME.assign(store=keys).to_csv("routed.csv", index=False)
    cells = predict(
        "models", "routed.csv", "--output", "shap", "--route", "store", "--default", "nan", *options
    )
    assert list(cells) == ["shap_net weight", "shap_age", "shap_town", "shap_bias"]
    background = FRAME if options else None
    assert_cells(
        cells,
        treecomp.compile_many("models").explain_routed(FRAME, keys, default=np.nan, background=background),
    )


def test_a_faulty_background_is_named():
    FRAME.iloc[:0].to_csv("none.csv", index=False)
    FRAME.drop(columns="age").to_csv("short.csv", index=False)
    Path("totals.csv").write_text("id,net weight,age,town\n1,2,30,Oslo\n2,1,50,Lima\nTotal,3,80,\n")
    faults = {"none.csv": "no rows", "short.csv": "'age'", "totals.csv": "line 4: it looks like totals"}
    for name, message in faults.items():
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            predict("models/a.txt", "rows.csv", "--output", "shap", "--background", name)
    with pytest.raises(InputError, match="--background is for --output shap"):
        predict("models/a.txt", "rows.csv", "--background", "rows.csv")
    with pytest.raises(InputError, match=r"short\.csv"):
        predict(
            "models/a.txt", "rows.csv", "--output", "shap", "--background", "short.csv", "--out", "short.csv"
        )
    assert len(pd.read_csv("short.csv")) == len(FRAME)


def test_an_ensemble(boosters):
    each = np.column_stack(
        [trainer_scores(boosters[name], FRAME) for name in ("models/a.txt", "models/b.json")]
    )
    cells = predict("models", "rows.csv")
    assert list(cells) == ["a", "b"]
    assert_cells(cells, each)
    assert_cells(predict("models", "rows.csv", "--combine", "sum"), each.sum(axis=1))
    assert_cells(predict("models", "rows.csv", "--combine", "mean"), each.mean(axis=1))
    cells = predict("models", "rows.csv", "--combine", "std")
    assert list(cells) == ["prediction_std"]
    assert_cells(cells, each.astype(float).std(axis=1))
    cells = predict("models", "rows.csv", "--combine", "quantiles")
    assert list(cells) == ["prediction_q0.1", "prediction_q0.5", "prediction_q0.9"]
    assert_cells(cells, np.quantile(each, [0.1, 0.5, 0.9], axis=1).T)
    cells = predict("models", "rows.csv", "--output", "shap")
    assert list(cells) == ["shap_net weight", "shap_age", "shap_town", "shap_bias"]
    assert_cells(cells, treecomp.compile_many("models").explain(FRAME))


def test_an_ensemble_with_several_outputs(boosters):
    treecomp.compile_many({"x": "classes.json", "y": "classes.txt"}, n_jobs=1).save("all.tcm")
    cells = predict("all.tcm", "rows.csv")
    assert list(cells) == ["x_0", "x_1", "x_2", "y_0", "y_1", "y_2"]
    assert_cells(cells.iloc[:, 3:], boosters["classes.txt"].predict(FRAME))
    ensemble = treecomp.load("all.tcm")
    cells = predict("all.tcm", "rows.csv", "--combine", "quantiles", "--quantile", "1", "--raw-score")
    assert_cells(cells[["raw_score_q1.0_2"]], ensemble.predict(FRAME, raw_score=True)[:, :, 2].max(axis=1))
    cells = predict("all.tcm", "rows.csv", "--output", "shap")
    assert_cells(cells[["shap_2_age"]], ensemble.explain(FRAME)[:, 1, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("classes.txt rows.csv -o rows.csv", "would replace rows.csv"),
        ("classes.txt rows.csv -o classes.txt", "would replace classes.txt"),
        ("models rows.csv -o models/a.txt", "would replace models.a.txt"),
        ("classes.txt rows.csv --keep ids", "--keep needs one column called 'ids', and the file has 'id',"),
        ("classes.txt rows.npy --keep id", "npy"),
        ("classes.txt rows.csv --combine mean", "is one model"),
        ("classes.txt rows.csv --output leaves --raw-score", "does not apply"),
        ("models rows.csv --output leaves", "is an ensemble"),
        ("models rows.csv --output shap --combine std", "explains the mean"),
        ("models rows.csv --output shap --route town", "no member is named 'Lima'"),
        ("models rows.csv --combine mean --route town", "--route gives each row to one member"),
        ("models rows.csv --default a", "Add --route"),
        ("models rows.csv --quantile 0.5", "is for --combine quantiles"),
        ("models rows.csv --combine quantiles --quantile 50", "--quantile 50 is not from 0 to 1"),
        ("models rows.csv --combine quantiles --quantile 1 --quantile 1.0", "given twice"),
        ("classes.txt rows.csv --route town", "--route is for an ensemble"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        predict(*arguments.split())


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("data", ["rows.csv", "rows.parquet", "rows.npy"])
def test_a_pipe_as_standard_input(boosters, tmp_path, data, compress):
    content = compress((tmp_path / data).read_bytes())
    done = subprocess.run([*COMMAND, "models/a.txt", "-"], input=content, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert_cells(pd.read_csv(io.BytesIO(done.stdout), dtype=object), boosters["models/a.txt"].predict(FRAME))


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_shows_progress():
    ours, theirs = os.openpty()
    arguments = [*COMMAND, "models/a.txt", "rows.csv", "-o", "out.csv"]
    with subprocess.Popen(arguments, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0
    assert b"300 rows" in shown


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", 1 << 16)
    header, _, rows = (tmp_path / "rows.csv").read_text().partition("\n")
    size = (tmp_path / "long.csv").write_text(f"{header}\n{rows * 800}")
    predict("classes.txt", "rows.csv")
    tracemalloc.start()
    predict("classes.txt", "long.csv", "-o", "out.csv")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 3
    assert (tmp_path / "out.csv").read_text().count("\n") == 1 + 300 * 800
