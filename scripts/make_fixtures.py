"""Store models as a release stores them, with their trainers' answers, for later releases to open.

Usage, with that release installed: python scripts/make_fixtures.py FOLDER
Run it once for each release, and not for the calling conventions between two. Never remake a folder.
"""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import blend
import lightgbm
import numpy as np
import pandas as pd
import xgboost

import treecomp
import treecomp.sklearn

TARGETS = ["x86-64", "x86-64-v3", "x86-64-v4", "neoverse-n1", "x86-64-v3@windows"]
STORED_ROWS = 300  # A block and a remainder.
RANGES = {"all": (0, 0), "first": (0, 2), "middle": (1, 2)}  # Start and count; a count of 0 is the default.


def training_data():
    random = np.random.default_rng(0)
    count = 4000
    frame = pd.DataFrame(random.normal(size=(count, 3)).round(2), columns=["a", "b", "c"])
    frame.loc[::11, "b"] = np.nan
    frame["member"] = random.integers(2, size=count)
    frame["town"] = pd.Categorical(random.choice(["Oslo", "Lima", "Pune"], count), ["Pune", "Oslo", "Lima"])
    frame["store"] = pd.Categorical(random.integers(1, 6, count))
    signal = frame.a * frame.c + frame.b.fillna(1) + frame.member + frame.town.cat.codes
    return frame, signal + frame.store.cat.codes % 3


def train_lightgbm(frame, label, rounds=4, **settings):
    settings = {"verbose": -1, "num_threads": 1, "num_leaves": 15} | settings
    return lightgbm.train(settings, lightgbm.Dataset(frame, label), rounds)


def train_all(frame, signal):
    grade = np.digitize(signal, [1.5, 3.5])
    stopped_early = train_lightgbm(frame, signal, boosting="rf", subsample=0.5, subsample_freq=1)
    stopped_early.best_iteration = 3
    matrix = xgboost.DMatrix(frame, signal > 2.5, enable_categorical=True)
    return {
        "deep": train_lightgbm(frame, signal, 3, num_leaves=300, min_data_in_leaf=2),
        "categorical": train_lightgbm(frame, signal > 2.5, objective="binary"),
        "multiclass": train_lightgbm(frame, grade, objective="multiclass", num_class=3),
        "stopped-early": stopped_early,
        "float32": xgboost.train({"objective": "binary:logistic", "max_depth": 4, "nthread": 1}, matrix, 4),
    }


def answers_of(name, booster, rows):
    if isinstance(booster, lightgbm.Booster):

        def ask(start, count, lightgbm_option, _xgboost_option):
            return booster.predict(rows, start, count or None, **{lightgbm_option: True})
    else:
        matrix = xgboost.DMatrix(rows, enable_categorical=True)

        def ask(start, count, _lightgbm_option, xgboost_option):
            return booster.predict(matrix, iteration_range=(start, start + count), **{xgboost_option: True})

    answers = {f"{name}/{span}": ask(*RANGES[span], "raw_score", "output_margin") for span in RANGES}
    if name == "multiclass":
        for span in RANGES:
            answers[f"leaves/{span}"] = ask(*RANGES[span], "pred_leaf", "pred_leaf")
            answers[f"shap/{span}"] = ask(*RANGES[span], "pred_contrib", "pred_contribs")[:20]
    return answers


def save_with_shap_code(booster, path):
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "model.txt"
        booster.save_model(source)
        command = [sys.executable, "-P", "-m", "treecomp", "build", source, "--explain", "-o", path]
        subprocess.run([*command, "--march", "x86-64", "--march", "neoverse-n1"], check=True)


def save_blend(folder):
    members = blend.train()
    rows, _ = blend.sample(1, STORED_ROWS)
    rows.to_parquet(folder / "blend.parquet")
    treecomp.compile_many(members, target="x86-64").save(folder / "blend.tcm")
    newer = ("catboost", "forest", "histogram")
    stand_ins = {name: treecomp.sklearn.compile(members[name], target="x86-64") for name in newer}
    (folder / "blend-stand-ins.pickle").write_bytes(pickle.dumps(stand_ins))
    np.savez_compressed(
        folder / "blend.npz", raw=blend.raw_scores(members, rows), final=blend.probabilities(members, rows)
    )


def main(folder):
    folder.mkdir(parents=True)
    save_blend(folder)
    frame, signal = training_data()
    rows = frame[:STORED_ROWS]
    rows.to_parquet(folder / "rows.parquet")
    boosters = train_all(frame, signal)
    answers = {}
    for name, booster in boosters.items():
        answers |= answers_of(name, booster, rows)
        targets = TARGETS if name == "float32" else ["x86-64-v3", "x86-64"]
        treecomp.compile(booster, target=targets).save(folder / f"{name}.tcm")
    save_with_shap_code(boosters["multiclass"], folder / "explaining.tcm")

    members = {name: boosters[name] for name in ("categorical", "float32")}
    ensemble = treecomp.compile_many(members, target="x86-64")
    ensemble.save(folder / "ensemble.tcm")
    (folder / "ensemble.pickle").write_bytes(pickle.dumps(ensemble, 5))
    without_jit = treecomp.load(folder / "categorical.tcm", jit=False).for_target("x86-64")
    (folder / "categorical.pickle").write_bytes(pickle.dumps(without_jit, 4))

    classifier = lightgbm.LGBMClassifier(n_estimators=4, verbose=-1, n_jobs=1)
    classifier.fit(frame, np.where(signal > 2.5, "high", "low"))
    stand_in = treecomp.sklearn.compile(classifier, target="x86-64")
    (folder / "stand-in.pickle").write_bytes(pickle.dumps(stand_in))
    answers["stand-in/classes"] = classifier.predict(rows).astype(str)
    answers["stand-in/raw"] = classifier.predict(rows, raw_score=True)
    np.savez_compressed(folder / "answers.npz", **answers)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
