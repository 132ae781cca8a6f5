"""The meaning of an XGBoost model's document, whether it comes from JSON, UBJSON or the legacy binary."""

from __future__ import annotations

import numpy as np

from treecomp.errors import ModelError, UnsupportedModelError, require
from treecomp.forest import Array, Forest, SplitKind
from treecomp.forest.limits import OUTPUT_LIMIT
from treecomp.importers.columns import numbers
from treecomp.importers.fields import Fields, get, get_count, get_list, refuse_unknown, unknown
from treecomp.importers.xgboost import objectives
from treecomp.importers.xgboost.releases import rounds_dart_in_place, summation_of
from treecomp.importers.xgboost.schema import read_schema
from treecomp.importers.xgboost.sections import Version, get_section
from treecomp.importers.xgboost.trees import tree_arrays
from treecomp.importers.xgboost.wrapper_files import wrapper_options

_NEWEST_MAJOR_VERSION = 3


def has_learner(document: Fields) -> bool:
    return "learner" in without_checkpoint(document)


def without_checkpoint(document: Fields) -> Fields:
    """Return the model, which a training checkpoint holds under "Model", beside its configuration."""
    model = document.get("Model")
    return model if isinstance(model, dict) else document


def parse(document: Fields, options: Fields) -> Forest:
    document = without_checkpoint(document)
    saved_by = _checked_version(document)
    learner = get_section(document, "learner")
    parameters = get_section(learner, "learner_model_param")
    output_count = max(1, get_count(parameters, "num_class", 1), get_count(parameters, "num_target", 1))
    OUTPUT_LIMIT.check(output_count)
    model, dart_weights = _model_and_dart_weights(learner)

    objective = get(get(learner, "objective", dict), "name", str)
    link = objectives.link_of(objective, saved_by)
    base_score = get(parameters, "base_score", str)
    base_margin = objectives.base_margin(objective, base_score, output_count, saved_by)

    trees = get_list(model, "trees", dict)
    tree_output = _tree_output(model, len(trees), output_count)
    arrays = tree_arrays(trees, tree_output, output_count, saved_by)
    leaf_width = arrays["leaf_value"].shape[1]
    iteration_start = _iteration_start(model, tree_output, group_count=output_count // leaf_width)
    if not options.get("is_live"):
        options = {**options, **wrapper_options(learner, saved_by, iteration_start, output_count)}
    if dart_weights is not None:
        require(len(dart_weights) == len(trees), "weight_drop has not one entry for each tree")
        if options.get("in_place") and rounds_dart_in_place(saved_by):
            arrays["leaf_value"] = _leaves_rounded_by_margin(arrays, base_margin)
        with np.errstate(all="ignore"):
            arrays["leaf_value"] = arrays["leaf_value"] * _for_each_leaf(dart_weights, arrays["tree_start"])

    best = options.get("best_iteration_count")
    features_split_by_category = arrays["feature"][arrays["kind"] == SplitKind.CATEGORICAL]
    return Forest(
        schema=read_schema(learner, model, features_split_by_category, saved_by, options),
        objective=objective,
        input_precision="float32",
        sum_precision="float32",
        summation=summation_of(saved_by, is_dart=dart_weights is not None),
        sum_scale=1.0,
        link=link,
        link_scale=1.0,
        averaged=False,  # XGBoost scales the leaves of a random forest as it trains.
        flushes_zeros=False,
        least_category=0.0,
        best_iteration_count=None if best is None else min(best, len(iteration_start) - 1),
        base_margin=base_margin,
        iteration_start=iteration_start,
        **arrays,
    )


def _checked_version(document: Fields) -> Version:
    if "learner_train_param" in get(document, "learner", dict):
        raise ModelError("This is XGBoost's configuration, which has no trees. Use save_model('model.json').")
    refuse_unknown(document, {"learner", "version"})
    version = tuple(numbers(document.get("version"), "version").tolist())
    require(len(version) == 3, "its version is not three numbers")
    if version[0] > _NEWEST_MAJOR_VERSION:
        raise unknown(f"the format of XGBoost {version[0]}")
    return version


def check_booster(name: str) -> None:
    if name == "gblinear":
        raise UnsupportedModelError(
            "This XGBoost model uses the gblinear booster, which has no trees. Train it with "
            "booster='gbtree', or predict with its coefficients as one matrix product."
        )
    refuse_unknown([name], ("gbtree", "dart"), "booster")


def _model_and_dart_weights(learner: Fields) -> tuple[Fields, Array | None]:
    """Return the object that holds the trees, and each tree's weight if the model is DART."""
    booster = get_section(learner, "gradient_booster")
    name = get(booster, "name", str)
    check_booster(name)
    # Releases differ in where DART keeps its trees and its weights, and in whether it is named "dart".
    gbtree = get_section(booster, "gbtree") if "gbtree" in booster else booster
    model = get_section(gbtree, "model")
    weights = booster.get("weight_drop", model.get("weight_drop"))
    if weights is None and name != "dart":
        return model, None
    return model, numbers(weights, "weight_drop", np.float32)


def _tree_output(model: Fields, tree_count: int, output_count: int) -> Array:
    tree_output = numbers(model.get("tree_info"), "tree_info")
    listed_count = get_count(get_section(model, "gbtree_model_param"), "num_trees")
    counts_agree = listed_count == tree_count == len(tree_output)
    require(counts_agree, f"it lists {listed_count:,} trees and holds {tree_count:,}")
    outputs_exist = ((tree_output >= 0) & (tree_output < output_count)).all()
    require(outputs_exist, "tree_info names an output that it lacks")
    return tree_output


def _leaves_rounded_by_margin(arrays: dict[str, Array], base_margin: Array) -> Array:
    """Return the leaves as they are once the margin has been added to each, and taken off again."""
    leaf_value = arrays["leaf_value"]
    first_output = _for_each_leaf(arrays["tree_output"], arrays["tree_start"])
    margin = base_margin[first_output + np.arange(leaf_value.shape[1])]
    with np.errstate(all="ignore"):
        rounded: Array = (leaf_value + margin) - margin
    return rounded


def _for_each_leaf(per_tree: Array, tree_start: Array) -> Array:
    """Repeat each tree's value for its leaves, in the shape (leaves, 1)."""
    leaf_counts = np.diff(tree_start) + 1
    return np.repeat(per_tree, leaf_counts)[:, None]


def _iteration_start(model: Fields, tree_output: Array, group_count: int) -> Array:
    """Return each iteration's first tree. One has `num_parallel_tree` for each output, or vector of them."""
    if "iteration_indptr" in model:
        return numbers(model["iteration_indptr"], "iteration_indptr")
    # Before 1.6 the file does not count parallel trees. With several outputs, their first run shows it.
    tree_count = len(tree_output)
    first_run = int(np.argmax(tree_output != 0)) if tree_count else 1
    parallel_trees = max(1, get_count(model["gbtree_model_param"], "num_parallel_tree", first_run))
    return np.append(np.arange(0, tree_count, group_count * parallel_trees), tree_count)
