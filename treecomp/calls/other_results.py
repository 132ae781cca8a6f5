"""The results that a trainer's `predict` gives besides scores: leaf numbers, SHAP values, strict shapes."""

from __future__ import annotations

import math

import numpy as np

from treecomp.calls.trainer_options import Options
from treecomp.compiler import Task
from treecomp.errors import InputError
from treecomp.forest import Array
from treecomp.runtime.arguments import iteration_range
from treecomp.runtime.selector import CodeSelector

_CONTRIBUTIONS = {"pred_contrib", "pred_contribs"}  # LightGBM's spelling, and XGBoost's.


def task_of(trainer_options: Options) -> Task:
    """Return the task that the options ask for. As in LightGBM, `raw_score` applies only to scores."""
    answers = {bool(trainer_options[name]) for name in trainer_options.keys() & _CONTRIBUTIONS}
    if len(answers) > 1:
        raise InputError("pred_contrib conflicts with pred_contribs. Give only one of them.")
    wants_contributions = any(answers)
    if not trainer_options.get("pred_leaf"):
        return "explain" if wants_contributions else "scores"
    if wants_contributions:
        raise InputError("pred_leaf conflicts with pred_contrib: a call gives one result. Make two calls.")
    return "leaves"


def in_strict_shape(result: object, task: Task, selector: CodeSelector, options: Options) -> Array:
    """Return a model's result in XGBoost's strict shape, which keeps the axes of length 1."""
    if not isinstance(result, np.ndarray):
        raise InputError("These SHAP values are sparse, so they have two axes. Leave out strict_shape.")
    if task == "scores":
        return result[:, None] if result.ndim == 1 else result
    plan = selector.kernel(task).plan
    schema = selector.stored.schema
    if task == "explain":
        return result.reshape(len(result), plan.output_count, schema.feature_count + 1)
    iteration_count = len(iteration_range(plan, schema, options["start_iteration"], options["num_iteration"]))
    tree_count = math.prod(result.shape[1:])
    parallel_trees, remainder = divmod(tree_count, max(iteration_count * plan.output_count, 1))
    if remainder:
        raise InputError(
            "Each tree of this model serves all its outputs, so its leaf numbers have no axis of outputs. "
            "Leave out strict_shape."
        )
    return result.reshape(len(result), iteration_count, plan.output_count, parallel_trees)
