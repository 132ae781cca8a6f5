"""Members for the tests of what an ensemble shares."""

import lightgbm
import numpy as np
import xgboost

from treecomp import Target

LEVELS = ("x86-64", "x86-64-v3", "x86-64-v4", "aarch64")
TARGETS = [name for name in LEVELS if Target.parse(name).runs_on(Target.host())]


def trainers_scores(source, rows):
    if isinstance(source, str):
        return lightgbm.Booster(model_str=source).predict(rows, raw_score=True, num_threads=1)
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(source))
    return booster.inplace_predict(rows, predict_type="margin").astype(np.float64)


def train(rows, label, rounds, **settings):
    settings = {"verbose": -1, "num_threads": 1, "min_data_in_leaf": 1, "min_data_in_bin": 1, **settings}
    return lightgbm.train(settings, lightgbm.Dataset(rows, label), rounds)
