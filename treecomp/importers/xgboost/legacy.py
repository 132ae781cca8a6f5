"""XGBoost's legacy binary format, decoded to the document that its JSON would hold.

The file is XGBoost's C structs, little-endian. A string is a 64-bit length and then its bytes.

    "binf"                   absent up to 1.0
    _LEARNER
    objective, booster       two strings
    _BOOSTER
    for each tree            _TREE, a _NODE for each node, and then _STATISTICS for each node
    each tree's output       32 bits each
    each tree's weight       only for DART: a 64-bit count, and then float32s
    attributes               only if flagged: a 64-bit count, and then pairs of strings
    training settings        only in the oldest files: the metrics' names, and Poisson's max_delta_step

A snapshot, which 1.0 to 1.2 write as a checkpoint, has "CONFIG-offset:", the model's length, the model, and
then the training configuration. No setting changes what `Booster.predict` answers.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from treecomp.errors import UnsupportedModelError, require
from treecomp.forest import Forest
from treecomp.importers.fields import ByteReader, Fields
from treecomp.importers.xgboost import model
from treecomp.importers.xgboost.sections import Version

_MAGIC = b"binf"
_SNAPSHOT_MAGIC = b"CONFIG-offset:"
# A file without a magic word starts with any float. The two strings after `_LEARNER` give it away.
_WITHOUT_MAGIC = rb"(?s:.{136})[\x01-\x40]\x00{7}[!-~]{1,64}[\x04\x06\x08]\x00{7}(gbtree|dart|gblinear)"
SIGNATURE = b"|".join([_MAGIC, _SNAPSHOT_MAGIC, _WITHOUT_MAGIC])

MAX_SETTINGS_BYTES = 4096  # Real files have under a hundred. More means that a count is too low.
_LAST_OF_1_3 = (1, 3, 3)

_LEARNER = np.dtype(
    [
        ("base_score", "<f4"),
        ("num_feature", "<u4"),
        ("num_class", "<i4"),
        ("has_attributes", "<i4"),
        ("has_metrics", "<i4"),
        ("major_version", "<u4"),  # Zero before 1.0, like the next.
        ("minor_version", "<u4"),
        ("num_target", "<u4"),  # Zero before 1.6.
        ("unused", "V104"),
    ]
)
_BOOSTER = np.dtype([("num_trees", "<i4"), ("num_parallel_tree", "<i4"), ("unused", "V152")])
_TREE = np.dtype(
    [
        ("num_roots", "<i4"),
        ("num_nodes", "<i4"),
        ("num_deleted", "<i4"),
        ("max_depth", "<i4"),
        ("num_feature", "<u4"),
        ("size_leaf_vector", "<i4"),
        ("unused", "V124"),
    ]
)
_NODE = np.dtype(
    [
        ("parent", "<u4"),  # The top bit says that the node is a left child.
        ("left", "<i4"),
        ("right", "<i4"),
        ("feature", "<u4"),  # The top bit says that missing values go left.
        ("condition", "<f4"),  # A split's threshold, or a leaf's value.
    ]
)
_STATISTICS = np.dtype([("gain", "<f4"), ("cover", "<f4"), ("weight", "<f4"), ("leaf_children", "<i4")])
_TOP_BIT = 1 << 31
_LOWER_BITS = _TOP_BIT - 1


def is_legacy(data: bytes) -> bool:
    return re.match(SIGNATURE, data) is not None


def parse(data: bytes, options: Fields) -> Forest:
    """Parse a legacy model. A live Booster's options add its features' names and its exact release."""
    document = read_document(data)
    learner = document["learner"]
    if "feature_names" in options:
        learner["feature_names"] = options["feature_names"]
    series = document["version"][:2]
    # A Booster that was loaded from an older file may save that file's version, and then answers as it did.
    if "release" in options and options["release"][:2] == series:
        document["version"] = options["release"]
    elif series == [1, 3] and learner["objective"]["name"] == "binary:logitraw":
        raise UnsupportedModelError(
            "This binary:logitraw model is from XGBoost 1.3, and its legacy binary format does not tell "
            "1.3.0 from the later releases, whose scores differ by a constant. Load it with the release that "
            "trained it, call save_model('model.json'), and compile that file."
        )
    return model.parse(document, options)


def without_snapshot(data: bytes) -> bytes:
    """Return the model in a snapshot. Any other data is returned as it is."""
    if not data.startswith(_SNAPSHOT_MAGIC):
        return data
    reader = ByteReader(data.removeprefix(_SNAPSHOT_MAGIC))
    return bytes(reader.take(reader.count("its snapshot"), "its snapshot"))


def read_document(data: bytes) -> dict[str, Any]:
    reader = ByteReader(without_snapshot(data).removeprefix(_MAGIC))
    header = reader.struct(_LEARNER, "its header")
    saved_by = _release(header)
    objective = reader.string("its objective's name")
    booster = _read_booster(reader, saved_by)
    attributes = _read_attributes(reader) if header["has_attributes"] else {}
    require(len(reader.rest) <= MAX_SETTINGS_BYTES, f"{len(reader.rest):,} bytes follow its end")
    parameters = ("base_score", "num_feature", "num_class", "num_target")
    return {
        "version": list(saved_by),
        "learner": {
            "learner_model_param": _as_text(header, parameters),
            "objective": {"name": objective},
            "gradient_booster": booster,
            "attributes": attributes,
        },
    }


def _release(header: Fields) -> Version:
    """Return the release. The file has no patch number, which matters only as 1.3.1 changed logitraw."""
    series = header["major_version"], header["minor_version"]
    return _LAST_OF_1_3 if series == (1, 3) else (*series, 0)


def _read_booster(reader: ByteReader, saved_by: Version) -> dict[str, Any]:
    name = reader.string("its booster's name")
    model.check_booster(name)
    header = reader.struct(_BOOSTER, "its booster's header")
    tree_count = header["num_trees"]
    trees = [_read_tree(reader, index) for index in range(tree_count)]
    # Before 1.6 the second field is always 1, however many parallel trees were trained.
    parameters = ("num_trees", "num_parallel_tree") if saved_by >= (1, 6) else ("num_trees",)
    gbtree = {
        "name": "gbtree",
        "model": {
            "gbtree_model_param": _as_text(header, parameters),
            "trees": trees,
            "tree_info": reader.array(np.dtype("<i4"), tree_count, "its trees' outputs"),
        },
    }
    if name == "gbtree":
        return gbtree
    weight_count = reader.count("its trees' weights") if tree_count else 0
    weights = reader.array(np.dtype("<f4"), weight_count, "its trees' weights")
    return {"name": "dart", "gbtree": gbtree, "weight_drop": weights}


def _read_tree(reader: ByteReader, index: int) -> dict[str, Any]:
    part = f"tree {index}"
    header = reader.struct(_TREE, part)
    require(header["num_roots"] > 0, f"{part} has no root")
    nodes = reader.array(_NODE, header["num_nodes"], part)
    statistics = reader.array(_STATISTICS, header["num_nodes"], part)
    if header["num_roots"] > 1:
        raise UnsupportedModelError(
            f"In this XGBoost model, {part} has several roots, and a row's root is not among its features. "
            "Train it without num_roots, with the root's number as a feature."
        )
    if header["size_leaf_vector"] > 1:
        raise UnsupportedModelError(
            f"In this XGBoost model, {part} has vector leaves, which treecomp does not read from the legacy "
            "binary format. Save the model with save_model('model.json')."
        )
    return {
        "id": index,
        "tree_param": _as_text(header, ("num_nodes", "num_deleted", "num_feature", "size_leaf_vector")),
        "parents": nodes["parent"] & _LOWER_BITS,
        "left_children": nodes["left"],
        "right_children": nodes["right"],
        "split_indices": nodes["feature"] & _LOWER_BITS,
        "default_left": nodes["feature"] >= _TOP_BIT,
        "split_conditions": nodes["condition"],
        "loss_changes": statistics["gain"],
        "sum_hessian": statistics["cover"],
        "base_weights": statistics["weight"],
    }


def _read_attributes(reader: ByteReader) -> dict[str, str]:
    part = "its attributes"
    attributes = {}
    for _ in range(reader.count(part)):
        name = reader.string(part)
        attributes[name] = reader.string(part)
    return attributes


def _as_text(header: Fields, keys: tuple[str, ...]) -> dict[str, str]:
    """Return these parameters as strings, as a document holds them."""
    return {key: str(header[key]) for key in keys}
