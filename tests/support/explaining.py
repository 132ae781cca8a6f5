"""Oracles for SHAP values and leaf numbers: the installed trainers, and Shapley's own formula."""

from dataclasses import replace
from math import comb

import lightgbm
import numpy as np
import xgboost

from tests.importers.test_corpus import LEGACY, load
from tests.support import reference
from tests.support.forests import RandomModel, Recipe
from tests.support.kinds import XGBOOST_VERSION
from tests.support.plans import forest_of, run_plan
from treecomp import Target
from treecomp.compiler import choose_config, make_plan
from treecomp.compiler.config import Lookup
from treecomp.compiler.machine.assembler import InstructionSet

TOLERANCE = {"float64": 1e-9, "float32": 1e-4}
# Corpus models that current releases of XGBoost refuse, or score otherwise.
OUTDATED = [*LEGACY, "xgb-1.3.0-logitraw", "xgb-1.6.2-categorical"]
# Those, and others that the installed XGBoost refuses, misreads or crashes on.
UNREADABLE = OUTDATED + [
    name
    for name, is_read in {
        "xgb-2.1.4-vector-leaf": XGBOOST_VERSION < (3, 2),
        "xgb-3.2.0-vector-leaf": XGBOOST_VERSION >= (3, 2),
        "xgb-3.4.1-vector-leaf-categorical": XGBOOST_VERSION >= (3, 2),
        "xgb-3.4.1-dart": XGBOOST_VERSION >= (3, 4),
        "xgb-3.4.1-expectiles": XGBOOST_VERSION >= (3, 4),
    }.items()
    if not is_read
]


def corpus_case(name):
    """Return the model's path, the installed trainer's Booster, and rows that it takes."""
    path, rows, _ = load(name)
    if name.startswith("lgb"):
        return path, lightgbm.Booster(model_file=path), rows
    with xgboost.config_context(verbosity=0):  # It warns of old files.
        booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(path.read_bytes()))
    if isinstance(rows, np.ndarray) and rows.dtype.kind == "f":
        rows = rows.clip(-3e38, 3e38)  # A DMatrix refuses infinities.
    return path, booster, rows


def _ask(booster, rows, lightgbm_flag, xgboost_flag, start_iteration=0, num_iteration=None, **matrix_options):
    if isinstance(booster, lightgbm.Booster):
        return booster.predict(rows, start_iteration, num_iteration, num_threads=1, **{lightgbm_flag: True})
    matrix = xgboost.DMatrix(rows, enable_categorical=True, nthread=1, **matrix_options)
    span = start_iteration, start_iteration + (num_iteration or 0)
    return booster.predict(matrix, iteration_range=span, **{xgboost_flag: True})


def their_values(booster, rows, **options):
    return _ask(booster, rows, "pred_contrib", "pred_contribs", **options)


def their_leaves(booster, rows, **options):
    return _ask(booster, rows, "pred_leaf", "pred_leaf", **options)


def assert_close(got, wanted, scores):
    """Within the trainer's tolerance of the largest raw score."""
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    slack = TOLERANCE[got.dtype.name] * np.abs(scores).max()
    np.testing.assert_allclose(got, wanted, rtol=0, atol=slack, equal_nan=False)


def check_values(model, rows, wanted, **options):
    """The values are those wanted, and sum to the raw scores."""
    got, scores = model.explain(rows, **options), model.predict(rows, raw_score=True, **options)
    assert_close(got, wanted, scores)
    assert_close(got.reshape(*scores.shape, -1).sum(axis=-1), scores, scores)


def shapley_values(forest, rows):
    """Sum over the subsets of each leaf's features, grouped by their size. Laid out like the trainer's."""
    rows, split_count = reference.prepared(forest, rows), len(forest.kind)
    covers = np.concatenate([forest.split_cover, forest.leaf_cover])
    values = np.zeros((len(rows), forest.output_count, forest.schema.feature_count + 1))
    values[:, :, -1] = forest.base_margin
    for root, output in zip(forest.roots, forest.tree_output, strict=True):
        own, pending = values[:, output : output + forest.leaf_value.shape[1]], [(root, {})]
        while pending:
            node, path = pending.pop()
            if node >= split_count:
                _add_leaf(own, forest.leaf_value[node - split_count], path)
                continue
            feature = forest.feature[node]
            left = reference.goes_left(forest, node, rows[:, feature])
            agrees, share = path.get(feature, (True, 1.0))
            for child, goes in zip(forest.children[node], (left, ~left), strict=True):
                part = covers[child] / covers[node] if covers[node] else 0.5
                pending.append((child, path | {feature: (agrees & goes, share * part)}))
    flat = forest.schema.library == "lightgbm" or forest.output_count == 1
    return (values.reshape(len(rows), -1) if flat else values).astype(forest.sum_precision)


def _add_leaf(values, leaf, path):
    """`path` has, by feature, the rows that agree with its splits and the share of the cover that does."""
    values[:, :, -1] += leaf * np.prod([share for _, share in path.values()])
    weights = np.array([1 / len(path) / comb(len(path) - 1, size) for size in range(len(path))])
    for feature, (agrees, share) in path.items():
        by_size = np.zeros((len(path), len(values)))
        by_size[0] = 1
        for known, unknown in (pair for other, pair in path.items() if other != feature):
            by_size = by_size * unknown + np.roll(by_size, 1, axis=0) * known
        values[:, :, feature] += np.outer(weights @ by_size * (agrees - share), leaf)


def with_block(source, task, block_rows, rows):
    """Run the host's code for another block size. Return the kernel's own (rows, width) result."""
    forest = forest_of(source)
    config = replace(choose_config(forest, Target.host(), task), block_rows=block_rows, lookup=Lookup.LOADS)
    if config.instruction_set.vector_bytes > config.mask_bytes:  # AVX-512's vectors hold 512 rows.
        config = replace(config, instruction_set=InstructionSet.AVX2)
    return run_plan(make_plan(forest, config), Target.host(), forest.schema, rows)


def written(made, library):
    """Return the model's file, and its trainer's Booster."""
    if library == "lightgbm":
        text = made.lightgbm_text()
        return text, lightgbm.Booster(model_str=text)
    data = made.xgboost_json()
    return data, xgboost.Booster({"nthread": 1}, model_file=bytearray(data))


def with_covers(made):
    """Give every leaf some cover, which the trainers need, and a value too ordinary to hide an error."""
    for nodes in made.trees:
        for node in reversed(nodes):
            below = [nodes[child]["count"] for child in node.get("children", [])]
            node["count"] = sum(below) if below else int(made.random.integers(1, 50))
            node["value"] = float(made.random.normal())
    return made


def chain(length, features):
    """Return one tree that is a path through the features in turn, and rows that mostly follow it."""
    made = RandomModel(Recipe(length, leaves=length + 1, trees=1, features=features, lean=1.0))
    (nodes,) = made.trees
    onward = np.zeros(features)
    for depth, node in enumerate(node for node in nodes if "children" in node):
        node |= {"feature": depth % features, "threshold": depth / length / 4, "missing": 2}
        onward[depth % features] = 1 if "children" in nodes[node["children"][1]] else -1
    strays = np.linspace(0, 3, 70)[:, None] * made.random.normal(size=(70, features))
    return with_covers(made), onward + strays
