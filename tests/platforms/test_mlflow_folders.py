"""Folders that MLflow wrote give the answers that MLflow serves, in Python and by the commands."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import catboost
import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import xgboost
from mlflow.models import infer_signature
from sklearn.ensemble import RandomForestRegressor

import treecomp

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=["age", "net pay", "visits"])
TARGET = np.exp(FRAME["age"] + np.random.default_rng(1).normal(size=400))
QUIET = {"iterations": 9, "verbose": False, "allow_writing_files": False}


def save(flavor, trained, folder="model", **options):
    getattr(mlflow, flavor).save_model(trained, folder, pip_requirements=[], **options)
    return folder


def lightgbm_booster(rows=FRAME):
    return lightgbm.train({"verbose": -1}, lightgbm.Dataset(rows, TARGET), 9)


def stopped_early(**settings):
    trained = xgboost.XGBRegressor(early_stopping_rounds=5, **settings)
    return trained.fit(FRAME[:200], TARGET[:200], eval_set=[(FRAME[200:], TARGET[200:])], verbose=False)


def booster_of_a_wrappers_file():
    stopped_early().save_model("wrapper.json")
    return xgboost.Booster(model_file="wrapper.json")


@pytest.mark.parametrize(
    ("flavor", "train", "options"),
    [
        ("lightgbm", lightgbm_booster, {}),
        ("xgboost", stopped_early, {}),
        ("xgboost", lambda: stopped_early(missing=FRAME["age"][0]), {"model_format": "json"}),
        ("xgboost", lambda: stopped_early().get_booster(), {}),
        ("xgboost", booster_of_a_wrappers_file, {}),
        ("catboost", lambda: catboost.CatBoostRegressor(**QUIET).fit(FRAME, TARGET), {}),
        ("catboost", lambda: catboost.CatBoost(QUIET | {"loss_function": "Poisson"}).fit(FRAME, TARGET), {}),
        (
            "catboost",
            lambda: catboost.CatBoost(QUIET | {"loss_function": "Logloss"}).fit(FRAME, TARGET > 1),
            {},
        ),
    ],
)
def test_it_answers_as_mlflow_serves(flavor, train, options):
    folder = save(flavor, train(), **options)
    wanted = mlflow.pyfunc.load_model(folder).predict(FRAME)
    np.testing.assert_array_equal(treecomp.compile(folder).predict(FRAME), wanted)


@pytest.mark.parametrize(
    ("flavor", "classifier"),
    [("xgboost", xgboost.XGBClassifier(n_estimators=9)), ("catboost", catboost.CatBoostClassifier(**QUIET))],
)
def test_a_classifiers_likeliest_class_is_the_one_that_mlflow_serves(flavor, classifier):
    folder = save(flavor, classifier.fit(FRAME, np.digitize(TARGET, [1, 2])))
    model = treecomp.compile(folder)
    served = mlflow.pyfunc.load_model(folder).predict(FRAME)
    np.testing.assert_array_equal(np.take(model.classes, model.predict(FRAME).argmax(axis=1)), served.ravel())


@pytest.mark.parametrize("flavor", ["lightgbm", "xgboost", "catboost"])
def test_the_signature_orders_the_columns_of_a_model_without_names(flavor):
    train = {
        "lightgbm": lightgbm_booster,
        "xgboost": lambda rows: xgboost.XGBRegressor(n_estimators=9).fit(rows, TARGET),
        "catboost": lambda rows: catboost.CatBoostRegressor(**QUIET).fit(rows, TARGET),
    }
    folder = save(flavor, train[flavor](FRAME.to_numpy()), signature=infer_signature(FRAME))
    reordered = FRAME.iloc[:, ::-1]
    wanted = mlflow.pyfunc.load_model(folder).predict(reordered)
    np.testing.assert_array_equal(treecomp.compile(folder).predict(reordered), wanted)


def test_a_signature_of_one_tensor_names_nothing():
    folder = save("lightgbm", lightgbm_booster(FRAME.to_numpy()), signature=infer_signature(FRAME.to_numpy()))
    assert treecomp.compile(folder).feature_names is None


class Doubled(mlflow.pyfunc.PythonModel):
    def predict(self, context, model_input: list[float]):
        return [2 * each for each in model_input]


def test_what_it_cannot_serve_alike_is_refused():
    save("lightgbm", lightgbm_booster(), "reordered", signature=infer_signature(FRAME.iloc[:, ::-1]))
    save("lightgbm", lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(FRAME, TARGET), "wrapper")
    save("sklearn", RandomForestRegressor(2).fit(FRAME, TARGET), "forest", serialization_format="pickle")
    mlflow.pyfunc.save_model("own", python_model=Doubled(), pip_requirements=[])
    for folder, fault in {
        "reordered": "in the wrong order",
        "wrapper": r"mlflow\.lightgbm\.load_model\('wrapper'\)",
        "forest": r"mlflow\.sklearn\.load_model",
        "own": "flavors 'python_function'",
    }.items():
        with pytest.raises(treecomp.ModelError, match=fault):
            treecomp.compile(folder)


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "treecomp", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_commands_take_one_folder_and_a_folder_of_them():
    booster = lightgbm_booster()
    save("lightgbm", booster, "stores/churn.v1")
    shutil.copytree(save("xgboost", booster_of_a_wrappers_file()), "stores/west")
    FRAME.to_parquet("rows.parquet")

    command("predict", "stores/churn.v1", "rows.parquet", "-o", "scores.npy")
    np.testing.assert_array_equal(np.load("scores.npy"), booster.predict(FRAME))
    command("verify", "stores")
    command("export", "stores/churn.v1", "--shared", "-o", "out")
    assert Path("out/churn_v1.py").exists()
    command("build", "stores/churn.v1", "-o", "one.tcm")
    assert isinstance(treecomp.load("one.tcm"), treecomp.Model)
    command("build", "stores", "-o", "all.tcm")
    assert treecomp.load("all.tcm").names == ("churn.v1", "west")
    assert json.loads(command("inspect", "stores/west", "--json"))["library"] == "xgboost"
