"""Woodelf and shap, each timed in a process of their own environment."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.boosters import load_trainer
from benchmarks.datasets import Array

REQUIREMENTS = ("woodelf-explainer==0.4.8", "shap", "lightgbm", "xgboost-cpu", "scikit-learn", "pandas")
CHECKED_ROWS = 4


def time_explainer(peer: str, model_file: str, data_file: str) -> tuple[float, list[Any]]:
    """Return the seconds for the file's rows, and the first rows' values without the bias.

    They are values against the file's background, or interaction values if that is empty.
    """
    booster = load_trainer(Path(model_file)).booster
    with np.load(data_file) as data:
        rows, background = data["rows"], data["background"]
    seconds, values = (_woodelf if peer == "Woodelf" else _shap)(booster, rows, background)
    return seconds, values[:CHECKED_ROWS].tolist()


def _shap(booster: Any, rows: Array, background: Array) -> tuple[float, Array]:
    import shap

    masker = shap.maskers.Independent(background, max_samples=len(background)) if len(background) else None
    explainer = shap.TreeExplainer(booster, masker)
    start = time.perf_counter()
    if masker is None:
        values = explainer.shap_interaction_values(rows)
    else:
        values = explainer.shap_values(rows, check_additivity=False)
    return time.perf_counter() - start, values


def _woodelf(booster: Any, rows: Array, background: Array) -> tuple[float, Array]:
    """Reading the model is not timed, nor is putting the pairs in order."""
    import pandas as pd
    from woodelf.core.trees.parse_models import load_decision_tree_ensemble_model
    from woodelf.explainer import WoodelfExplainer

    names = [f"f{feature}" for feature in range(rows.shape[1])]
    frame = pd.DataFrame(rows, columns=names)
    model = load_decision_tree_ensemble_model(booster, names)
    explainer = WoodelfExplainer(model, pd.DataFrame(background, columns=names) if len(background) else None)
    explain = explainer.shap_values if len(background) else explainer.shap_interaction_values
    start = time.perf_counter()
    values = explain(frame, as_df=True, verbose=False)
    seconds = time.perf_counter() - start
    if len(background):
        return seconds, values[names].to_numpy()
    pairs = [values[line, column].to_numpy() for line in names for column in names]
    return seconds, np.column_stack(pairs).reshape(len(rows), len(names), len(names))
