"""Write a model's JSON in XGBoost's legacy binary format, which the installed XGBoost may no longer do."""

import struct

import numpy as np

TOP_BIT = 1 << 31
NO_PARENT = TOP_BIT - 1


def legacy_bytes(document, release, base_score, attributes=None):
    """Return the file that this major and minor release would write. It stores `base_score` as it is."""
    learner = document["learner"]
    sizes = learner["learner_model_param"]
    feature_count = int(sizes["num_feature"])
    target_count = int(sizes["num_target"]) if release >= (1, 6) else 0
    estimates_base_score = int(sizes.get("boost_from_average", 0))
    version = release if release >= (1, 0) else (0, 0)
    header = [base_score, feature_count, int(sizes["num_class"]), bool(attributes), 0, *version, target_count]
    parts = [
        b"binf" if release >= (1, 1) else b"",
        struct.pack("<fIiiiIIIi100x", *header, estimates_base_score),
        _string(learner["objective"]["name"]),
        _booster(learner["gradient_booster"], release),
    ]
    if attributes:
        parts.append(struct.pack("<Q", len(attributes)))
        parts += [_string(name) + _string(value) for name, value in sorted(attributes.items())]
    return b"".join(parts)


def _string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _booster(booster, release):
    model = booster.get("gbtree", booster)["model"]
    weights = booster.get("weight_drop", model.get("weight_drop"))
    parallel_trees = int(model["gbtree_model_param"]["num_parallel_tree"]) if release >= (1, 6) else 1
    parts = [
        _string("gbtree" if weights is None else "dart"),
        struct.pack("<ii152x", len(model["trees"]), parallel_trees),
        *(_tree(tree, release) for tree in model["trees"]),
        np.array(model["tree_info"], "<i4").tobytes(),
    ]
    if weights:
        parts.append(struct.pack(f"<Q{len(weights)}f", len(weights), *weights))
    return b"".join(parts)


def _tree(tree, release):
    counts = [int(tree["tree_param"][key]) for key in ("num_nodes", "num_deleted", "num_feature")]
    node_count, deleted_count, feature_count = counts
    leaf_width = 1 if release >= (2, 0) else 0
    parts = [struct.pack("<6i124x", 1, node_count, deleted_count, 0, feature_count, leaf_width)]
    for node, parent in enumerate(tree["parents"]):
        if parent == NO_PARENT or tree["left_children"][parent] == node:
            parent |= TOP_BIT
        feature = tree["split_indices"][node] | (TOP_BIT if tree["default_left"][node] else 0)
        children = tree["left_children"][node], tree["right_children"][node]
        parts.append(struct.pack("<IiiIf", parent, *children, feature, tree["split_conditions"][node]))
    for statistics in zip(tree["loss_changes"], tree["sum_hessian"], tree["base_weights"], strict=True):
        parts.append(struct.pack("<fff4x", *statistics))
    return b"".join(parts)
