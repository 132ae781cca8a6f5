"""A tiny fitted estimator of each class that has a stand-in, in every library."""

import importlib
from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost

import treecomp.sklearn
from treecomp.importers.sklearn.estimators import KINDS

_RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(_RANDOM.normal(size=(120, 3)), columns=["a", "b", "c"])
LABELS = (FRAME.a + FRAME.b * FRAME.c + _RANDOM.normal(size=len(FRAME)) > 0).to_numpy().astype(int)
QUERIES = np.arange(len(FRAME)) // 10
QUIET_CATBOOST = {"iterations": 6, "depth": 3, "logging_level": "Silent", "allow_writing_files": False}


def _subclasses(library, base):
    """Those that the library exports, so that a new class joins the tests unasked."""
    exported = [value for value in vars(library).values() if isinstance(value, type)]
    return [each for each in exported if issubclass(each, base) and "dask" not in each.__module__]


CLASSES = {
    each.__name__: each
    for each in [
        *_subclasses(lightgbm, lightgbm.LGBMModel),
        *_subclasses(xgboost, xgboost.XGBModel),
        *_subclasses(catboost, catboost.CatBoost),
        *(getattr(importlib.import_module(module), name) for module, name in KINDS),
    ]
}


def unfitted(name):
    if name == "CatBoost":
        return catboost.CatBoost(QUIET_CATBOOST)
    if name.startswith("CatBoost"):
        return CLASSES[name](thread_count=1, **QUIET_CATBOOST)
    estimator = CLASSES[name]()
    small = {"n_estimators": 6, "max_iter": 6, "max_depth": 3, "n_jobs": 1, "random_state": 0}
    estimator.set_params(**{key: small[key] for key in small.keys() & estimator.get_params().keys()})
    if name.startswith("LGBM"):
        estimator.set_params(verbose=-1, objective="regression" if name == "LGBMModel" else None)
    return estimator


@cache
def fitted(name):
    """Return the original and its stand-in. Change neither."""
    groups = {
        "LGBMRanker": {"group": np.bincount(QUERIES)},
        "XGBRanker": {"qid": QUERIES},
        "CatBoostRanker": {"group_id": QUERIES},
    }
    original = unfitted(name)
    original.fit(FRAME, LABELS, **groups.get(name, {}))
    return original, treecomp.sklearn.compile(original)
