"""Name the columns that `Predictor` gives, such as "prediction_north_2" for a member's class."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from treecomp.calls.trainer_options import Options
from treecomp.ensemble import Ensemble
from treecomp.errors import InputError
from treecomp.inputs.names import is_numbered
from treecomp.model import Model


def result_names(
    output: str, model: Model | Ensemble, method: str, options: Options, rows: Any, row_shape: tuple[int, ...]
) -> list[str]:
    """A name for each value of a row's result. `rows` are what the method was given."""
    axes: list[Sequence[object]] = [range(size) for size in row_shape]
    if isinstance(model, Ensemble):
        if method == "predict":
            axes[0] = model.names
        elif method == "predict_quantiles" and np.ndim(options["quantiles"]):
            axes[0] = [f"q{float(quantile)}" for quantile in options["quantiles"]]
        elif method == "explain":
            features = _explained_features(model, options, rows) or range(row_shape[0] - 1)
            axes[0] = [*features, "(bias)" if "bias" in features else "bias"]
    names = ["_".join(map(str, (output, *index))) for index in itertools.product(*axes)]
    if len(set(names)) < len(names):
        [(repeated, _)] = Counter(names).most_common(1)
        if method == "predict_quantiles":
            raise InputError(f"Two quantiles give the same column, {repeated!r}. Give each one once.")
        raise InputError("Two members' names give the same column, as 1 and '1' do. Rename one.")
    return names


def _explained_features(ensemble: Ensemble, options: Options, rows: Any) -> Sequence[object]:
    """As `Ensemble.explain` lays them out. A matrix has no names to give."""
    if isinstance(rows, np.ndarray):
        return ()
    columns = [str(name) for name in (rows.column_names if hasattr(type(rows), "column_names") else rows)]
    features = ensemble.feature_names
    if features is None or options.get("columns") == "position":
        return columns
    return columns if is_numbered(columns) and not set(features) <= set(columns) else features
