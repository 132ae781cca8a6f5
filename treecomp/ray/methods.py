"""The scoring methods of `Model` and `Ensemble`, as Ray sees them.

Their options are not listed in this package. A new one reaches the workers as it was given, and needs code
here only if it has a value for each row: see `PER_ROW_OPTIONS` and `split_options`. routing.py has the keys.
"""

from __future__ import annotations

import inspect
from typing import Any, NamedTuple

from treecomp.calls.other_results import task_of
from treecomp.calls.trainer_options import RESULT_OPTIONS, Options, translate, translate_for_ensemble
from treecomp.compiler import Task
from treecomp.forest import Array
from treecomp.inputs.rows import check_options
from treecomp.portable import CompiledBase
from treecomp.runtime.arguments import base_margins
from treecomp.runtime.background import as_background
from treecomp.runtime.ensemble.statistics import checked_quantiles
from treecomp.runtime.members import Members
from treecomp.runtime.shap_kinds import chosen_features

# What `translate` and `translate_for_ensemble` may change, in their order.
_MODEL_ARGUMENTS = ("X", "raw_score", "start_iteration", "num_iteration", "columns", "n_jobs")
_ENSEMBLE_ARGUMENTS = ("raw_score", "columns", "n_jobs")
PER_ROW_OPTIONS = ("base_margin",)


def scoring_methods(model_class: type[CompiledBase]) -> list[str]:
    """Return the names of the public methods that take rows, which they all call `X`, and give an array."""
    return [
        name
        for name, function in inspect.getmembers(model_class, inspect.isfunction)
        if not name.startswith("_")
        and name != "explanation"
        and "X" in inspect.signature(function).parameters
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
    columns, unseen = options.get("columns", "name"), options.get("unseen")
    check_options(columns, unseen)
    if "background" in options:  # Plain rows would be reduced anew for each shard.
        checked["background"] = as_background(options["background"], members, columns, unseen)
    if options.get("features") is not None:
        checked["features"] = chosen_features(options["features"], members.schemas[0])
    return checked


def weighted_members(members: Members, options: Options) -> Members:
    """Return the members whose weight is not zero. `options` are from `checked_values`."""
    if "weights" not in options:
        return members
    return members.subset(options["weights"].nonzero()[0].tolist())


class ShardOptions(NamedTuple):
    """The options of one call, ready to be sent with any of its shards."""

    constant: dict[str, Any]
    per_row: dict[str, Array]  # A slice of each replaces the constant option of that name.

    def for_rows(self, rows: range) -> dict[str, Any]:
        sliced = {name: values[rows.start : rows.stop] for name, values in self.per_row.items()}
        return self.constant | sliced


def split_options(options: Options, members: Members, row_count: int) -> ShardOptions:
    """Check the options that have a value for each row against the whole input, and set them apart."""
    if options.get("base_margin") is None:
        return ShardOptions(options, {})
    forest = members.stored[0].forest
    shape = row_count, forest.output_count
    margins = base_margins(options["base_margin"], forest.schema, shape, forest.sum_precision)
    return ShardOptions(options, {"base_margin": margins})
