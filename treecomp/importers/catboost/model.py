"""The meaning of a .cbm file."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, Forest, Summation
from treecomp.forest.limits import OUTPUT_LIMIT, VALUE_LIMIT
from treecomp.forest.symmetric import with_covers
from treecomp.importers.catboost import metadata
from treecomp.importers.catboost.container import Body, read_container
from treecomp.importers.catboost.features import read_features
from treecomp.importers.catboost.flatbuffers import Table
from treecomp.importers.catboost.splits import split_arrays
from treecomp.importers.catboost.trees import read_trees
from treecomp.importers.fields import Fields


def parse(data: bytes, options: Fields) -> Forest:
    file = read_container(data)
    body = file.body
    features = read_features(body)
    values = _leaf_values(body)
    trained_count = values.shape[1]
    trees = read_trees(body, len(values), trained_count)
    tree_count = len(trees.tree_start) - 1

    outputs, output_count = metadata.trained_outputs(file.metadata, trained_count)
    VALUE_LIMIT.check(len(trees.leaf_rows) * output_count)
    leaf_value = np.zeros((len(trees.leaf_rows), output_count))
    leaf_value[:, outputs] = values[trees.leaf_rows]
    bias = np.full(output_count, -np.inf)
    bias[outputs] = _bias(body, trained_count)

    weights = body.array(Body.LEAF_WEIGHTS, "<f8")
    require(len(weights) in (0, len(values)), "its leaves have not one weight each")
    leaf_cover = weights[trees.leaf_rows] if len(weights) else weights
    has_nodes = len(trees.children) > 0
    forest = Forest(
        schema=replace(features.schema, classes=metadata.classes_in(file.metadata)),
        objective=metadata.loss_of(file.metadata),
        input_precision="float32",
        sum_precision="float64",
        summation=Summation.BIAS_LAST,
        sum_scale=body.number(Body.SCALE, "d", 1.0),
        link=metadata.link_of(file.metadata, output_count, options.get("prediction_type")),
        link_scale=1.0,
        averaged=False,
        flushes_zeros=False,
        least_category=0.0,
        best_iteration_count=None,  # Early stopping cuts the model itself.
        base_margin=bias,
        iteration_start=np.arange(tree_count + 1),
        tree_start=trees.tree_start,
        tree_output=np.zeros(tree_count),
        left=trees.children[:, 0],
        right=trees.children[:, 1],
        leaf_value=leaf_value,
        leaf_id=trees.leaf_ids,
        leaf_cover=np.zeros(0) if has_nodes else leaf_cover,
        **split_arrays(file, features, trees.tests),
    )
    return with_covers(forest, leaf_cover) if has_nodes else forest


def _leaf_values(body: Table) -> Array:
    """Return the values as (leaves, outputs)."""
    output_count = body.number(Body.OUTPUT_COUNT, "i")
    values = body.array(Body.LEAF_VALUES, "<f8")
    require(output_count > 0 and len(values) % output_count == 0, "its leaves do not fit its outputs")
    OUTPUT_LIMIT.check(output_count)
    return values.reshape(-1, output_count)


def _bias(body: Table, output_count: int) -> Array:
    bias = body.array(Body.BIAS_BY_OUTPUT, "<f8")
    if not len(bias):
        bias = np.array([body.number(Body.BIAS, "d", 0.0)])
    if not bias.any():
        return np.full(output_count, -0.0)  # CatBoost then adds nothing, and neither does this.
    require(len(bias) == output_count, f"it has {output_count} outputs and {len(bias)} biases")
    return bias
