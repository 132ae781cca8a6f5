import json

import treecomp
from tests.ray.models import frame, train_lightgbm
from tests.support.catboost_models import CORPUS
from tests.support.forests import RandomModel, Recipe
from tests.support.processes import run_python
from treecomp.cli.commands import inspect


def run(*arguments):
    return run_python("from treecomp.cli import main; main()", *arguments)


def test_a_model_file(tmp_path):
    made = RandomModel(Recipe(seed=0, leaves=20, trees=4, outputs=3, categories=5))
    (path := tmp_path / "model.json").write_bytes(made.xgboost_json())
    report = json.loads(run("inspect", path, "--json"))
    nodes = [node for tree in made.trees for node in tree]
    assert [report[key] for key in ("library", "iterations", "trees", "most_leaves")] == [
        "xgboost",
        4,
        12,
        20,
    ]
    assert report["splits"] == sum("children" in node for node in nodes)
    assert report["categorical_splits"] == sum("set" in node for node in nodes)
    assert "multi:softprob" in run("inspect", path)


def test_the_json_has_the_labels(tmp_path, capsys):
    train_lightgbm(frame(200)).save_model(tmp_path / "model.txt")
    inspect.command(tmp_path / "model.txt", as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert report["categories"] == {"city": ["oslo", "bern", "rome", "kyiv"]}
    assert report["label_lists"] == [report["categories"]["city"]]


def test_a_classifiers_classes(capsys):
    path = CORPUS / "1.2.10-logloss/model.cbm"
    inspect.command(path, as_json=True)
    assert json.loads(capsys.readouterr().out)["classes"] == ["no", "yes"]
    inspect.command(path)
    assert "classes     no, yes\n" in capsys.readouterr().out


def test_a_folder_and_its_artifact(tmp_path):
    for name, trees in (("north", 2), ("south", 5)):
        (tmp_path / f"{name}.txt").write_text(RandomModel(Recipe(0, trees=trees)).lightgbm_text())
    treecomp.compile_many(tmp_path, target=["x86-64", "aarch64@linux"]).save(tmp_path / "all.tcm")
    folder, artifact = (
        json.loads(run("inspect", path, "--json")) for path in (tmp_path, tmp_path / "all.tcm")
    )
    assert [(each["name"], each["trees"]) for each in folder["members"]] == [("north", 2), ("south", 5)]
    assert artifact["members"] == folder["members"]
    assert sorted(target["runs_here"] for target in artifact["targets"]) == [False, True]
    text = run("inspect", tmp_path / "all.tcm")
    assert "2 to 5" in text and "does not run here" in text


def test_the_demo():
    text = run("demo")
    assert "20,000 of 20,000 predictions are equal" in text
    assert text.index("compiled for") < text.index("a cache hit") < text.index("speed-up")
