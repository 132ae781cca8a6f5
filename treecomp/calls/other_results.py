"""The results that a trainer's `predict` gives besides scores: leaf numbers, SHAP values, strict shapes.

`model` is a `Model`, whose module imports this one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from treecomp.calls.trainer_options import Options
from treecomp.compiler import Task
from treecomp.errors import InputError
from treecomp.forest import Array
from treecomp.portable import members_of
from treecomp.runtime.arguments import iteration_range

_CONTRIBUTIONS = {"pred_contrib", "pred_contribs"}  # LightGBM's spelling, and XGBoost's.


def task_of(trainer_options: Options) -> Task:
    """What the options ask for. As in LightGBM, leaf numbers and SHAP values come before `raw_score`."""
    answers = {bool(trainer_options[name]) for name in trainer_options.keys() & _CONTRIBUTIONS}
    if len(answers) > 1:
        raise InputError("pred_contrib conflicts with pred_contribs. Give only one of them.")
    wants_contributions = any(answers)
    if not trainer_options.get("pred_leaf"):
        return "explain" if wants_contributions else "scores"
    if wants_contributions:
        raise InputError("pred_leaf conflicts with pred_contrib: a call gives one result. Make two calls.")
    return "leaves"


def other_result(
    model: Any, X: Any, trainer_options: Options, *, raw_score: bool, base_margin: Any, **options: Any
) -> Array:
    """Call the method that the trainer's options ask for. `options` are those that every method takes."""
    task = task_of(trainer_options)
    if task == "leaves":
        result: Array = model.predict_leaves(X, **options)
    elif task == "explain":
        result = model.explain(X, base_margin=base_margin, **options)
    else:
        result = model.predict(X, raw_score=raw_score, base_margin=base_margin, **options)
    if trainer_options.get("strict_shape"):
        return _in_strict_shape(result, task, model, options)
    return result


def _in_strict_shape(result: object, task: Task, model: Any, options: Options) -> Array:
    """XGBoost's strict shapes keep the axes of length 1."""
    if not isinstance(result, np.ndarray):
        raise InputError("These SHAP values are sparse, so they have two axes. Leave out strict_shape.")
    if task == "explain":
        return result.reshape(len(result), model.n_outputs, model.n_features + 1)
    matrix: Array = result[:, None] if result.ndim == 1 else result
    if task == "leaves":
        return _leaves_by_iteration(matrix, model, options["start_iteration"], options["num_iteration"])
    return matrix


def _leaves_by_iteration(leaves: Array, model: Any, start_iteration: int, num_iteration: int | None) -> Array:
    """From (rows, trees) to (rows, iterations, outputs, parallel trees)."""
    (selector,) = members_of(model).selectors
    plan = selector.kernel("leaves").plan
    iteration_count = len(iteration_range(plan, selector.stored.schema, start_iteration, num_iteration))
    row_count, tree_count = leaves.shape
    parallel_trees, remainder = divmod(tree_count, max(iteration_count * plan.output_count, 1))
    if remainder:
        raise InputError(
            "Each tree of this model serves all its outputs, so its leaf numbers have no axis of outputs. "
            "Leave out strict_shape."
        )
    return leaves.reshape(row_count, iteration_count, plan.output_count, parallel_trees)
