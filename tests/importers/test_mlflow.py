"""MLflow's folders, as far as they need no MLflow. tests/platforms compares them with the real one."""

import pytest

import treecomp
from tests.support.kinds import lightgbm_text, stump

MODEL = lightgbm_text([stump(0.5)])
DESCRIPTION = (
    "flavors:\n  lightgbm:\n    data: model.lgb\n  python_function:\n    loader_module: mlflow.lightgbm\n"
)


def make_folder(folder, description):
    folder.mkdir()
    (folder / "MLmodel").write_bytes(description)
    (folder / "model.lgb").write_text(MODEL)
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_description_as_an_editor_saves_it(encoding, tmp_path):
    folder = make_folder(tmp_path / "model", DESCRIPTION.replace("\n", "\r\n").encode(encoding))
    plain = treecomp.compile(MODEL)
    rows = [[value] * plain.n_features for value in (0, 1)]
    assert treecomp.compile(folder).predict(rows).tolist() == plain.predict(rows).tolist()
    assert treecomp.compile_many(tmp_path).names == ("model",)


@pytest.mark.parametrize(
    ("description", "fault"),
    [
        ("", "MLmodel is damaged"),
        ("flavors: [", "MLmodel is damaged"),
        ("flavors: 3", "MLmodel is damaged"),
        ("flavors: !!python/name:os.getcwd", "MLmodel is damaged"),
        (DESCRIPTION + "signature:\n  inputs: '[{'", "MLmodel is damaged"),
        (DESCRIPTION.replace("data: model.lgb", "code: null"), "MLmodel is damaged"),
        (DESCRIPTION.replace("model.lgb", "absent.lgb"), "no model file .*absent.lgb"),
        (DESCRIPTION.replace("model.lgb", "."), "names the folder"),
        (DESCRIPTION.replace("mlflow.lightgbm", "mine"), "not served from a trainer's own file"),
        ("flavors:\n  xgboost:\n    model_class: mine.Regressor", r"mlflow\.xgboost\.load_model"),
        ("flavors:\n  catboost:\n    model_type: Mine\n    data: model.cb", "class 'Mine'"),
    ],
)
def test_what_is_wrong_with_a_folder_is_named(description, fault, tmp_path):
    with pytest.raises(treecomp.TreecompError, match=fault):
        treecomp.compile(make_folder(tmp_path / "model", description.encode()))
