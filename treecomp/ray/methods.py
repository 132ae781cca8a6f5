"""The scoring methods of `Model` and `Ensemble`, as Ray sees them.

Their options are not listed in this package. A new one reaches the workers as it was given, and needs code
here only if it has a value for each row: add it to `PER_ROW_OPTIONS` then. routing.py has the keys.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from treecomp.calls.other_results import task_of
from treecomp.calls.trainer_options import RESULT_OPTIONS, Options, translate, translate_for_ensemble
from treecomp.compiler import Task
from treecomp.forest import Array
from treecomp.inputs.rows import check_options
from treecomp.portable import CompiledBase
from treecomp.runtime.arguments import base_margins
from treecomp.runtime.ensemble.statistics import checked_quantiles
from treecomp.runtime.members import Members

# What `translate` and `translate_for_ensemble` may change, in their order.
_MODEL_ARGUMENTS = ("X", "raw_score", "start_iteration", "num_iteration", "columns", "n_jobs")
_ENSEMBLE_ARGUMENTS = ("raw_score", "columns", "n_jobs")


def scoring_methods(model_class: type[CompiledBase]) -> list[str]:
    """The names of the public methods that take rows, which they all call `X`."""
    return [
        name
        for name, function in inspect.getmembers(model_class, inspect.isfunction)
        if not name.startswith("_") and "X" in inspect.signature(function).parameters
    ]


def in_our_spelling(members: Members, arguments: Options, trainer_options: Options) -> tuple[Task, Options]:
    """Return the task that a call asks for, and its arguments with the trainers' spellings translated.

    `arguments` has the method's own parameters, each with its value or its default.
    """
    if members.names is not None:
        given = [arguments[name] for name in ("X", *_ENSEMBLE_ARGUMENTS)]
        changed = translate_for_ensemble(trainer_options, members, *given)
        return "scores", arguments | dict(zip(_ENSEMBLE_ARGUMENTS, changed, strict=True))
    *values, _ = translate(trainer_options, members, *[arguments[name] for name in _MODEL_ARGUMENTS])
    translated = dict(zip(_MODEL_ARGUMENTS, values, strict=True))
    # We have no spelling of these in `predict`, so they go to the workers as they are.
    result_options = {name: value for name, value in trainer_options.items() if name in RESULT_OPTIONS}
    return task_of(trainer_options), arguments | translated | result_options


def checked_values(method: str, options: Options, members: Members) -> Options:
    """Refuse the values that the method would refuse whatever its rows, before any work is sent."""
    checked = dict(options)
    if "quantiles" in options:
        checked["quantiles"] = checked_quantiles(options["quantiles"])
    if "weights" in options:  # An array is quicker to send and to read than a dict or a Series.
        read = members.by_name.weights if method == "predict_sum" else members.by_name.mean_weights
        checked["weights"] = read(options["weights"])
    check_options(options.get("columns", "name"), options.get("unseen"))
    return checked


def weighted_members(members: Members, options: Options) -> Members:
    """Those whose weight is not zero. `options` are from `checked_values`."""
    if "weights" not in options:
        return members
    return members.subset(options["weights"].nonzero()[0].tolist())


def _margins_by_row(base_margin: Any, members: Members, row_count: int) -> Array | None:
    if base_margin is None:
        return None
    forest = members.stored[0].forest
    return base_margins(base_margin, forest.schema, (row_count, forest.output_count), forest.sum_precision)


# Each function checks the option against the whole input. It returns an array whose first axis is the rows,
# or None if the option is not in use.
PER_ROW_OPTIONS: dict[str, Callable[[Any, Members, int], Array | None]] = {
    "base_margin": _margins_by_row,
}


class ShardOptions(NamedTuple):
    """The options of one call, ready to be sent with any of its shards."""

    constant: dict[str, Any]
    per_row: dict[str, Array]

    def for_rows(self, rows: range) -> dict[str, Any]:
        sliced = {name: values[rows.start : rows.stop] for name, values in self.per_row.items()}
        return self.constant | sliced


def split_options(options: Mapping[str, Any], members: Members, row_count: int) -> ShardOptions:
    constant = {}
    per_row = {}
    for name, value in options.items():
        if name in PER_ROW_OPTIONS:
            values = PER_ROW_OPTIONS[name](value, members, row_count)
            if values is not None:
                per_row[name] = values
        else:
            constant[name] = value
    return ShardOptions(constant, per_row)
