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
_TASKS: dict[str, Task] = {
    "pred_leaf": "leaves",
    "pred_contrib": "explain",
    "pred_contribs": "explain",
    "pred_interactions": "interactions",
}


def task_of(trainer_options: Options) -> Task:
    """Return the task that the options ask for. As in LightGBM, `raw_score` applies only to scores."""
    answers = {bool(trainer_options[name]) for name in trainer_options.keys() & _CONTRIBUTIONS}
    if len(answers) > 1:
        raise InputError("pred_contrib conflicts with pred_contribs. Give only one of them.")
    asked = {_TASKS[name]: name for name in _TASKS if trainer_options.get(name)}
    if len(asked) > 1:
        first, second, *_ = asked.values()
        raise InputError(f"{first} conflicts with {second}: a call gives one result. Make two calls.")
    return next(iter(asked), "scores")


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
    if task == "interactions":
        return result.reshape(len(result), plan.output_count, *result.shape[-2:])
    iteration_count = len(iteration_range(plan, schema, options["start_iteration"], options["num_iteration"]))
    tree_count = math.prod(result.shape[1:])
    parallel_trees, remainder = divmod(tree_count, max(iteration_count * plan.output_count, 1))
    if remainder:
        raise InputError(
            "Each tree of this model serves all its outputs, so its leaf numbers have no axis of outputs. "
            "Leave out strict_shape."
        )
    return result.reshape(len(result), iteration_count, plan.output_count, parallel_trees)
