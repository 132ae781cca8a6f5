"""The objects of an XGBoost document above its trees, and the keys that each may have.

version
learner
    learner_model_param          the numbers of features and outputs, and base_score
    objective
    gradient_booster
        model                    for DART in older releases, inside a further object, gbtree
            gbtree_model_param
            cats                 category labels
            trees
"""

from __future__ import annotations

from typing import Any

from treecomp.importers.fields import Fields, get, refuse_unknown

Version = tuple[int, ...]  # Of the release that saved a model.

_KNOWN_KEYS = {
    "learner": "attributes feature_names feature_types gradient_booster learner_model_param objective",
    "learner_model_param": "base_score boost_from_average num_class num_feature num_target",
    "gradient_booster": "gbtree model name weight_drop",
    "gbtree": "model name",
    "model": "cats gbtree_model_param iteration_indptr tree_info trees weight_drop",
    "gbtree_model_param": "num_parallel_tree num_trees size_leaf_vector",
    "cats": "enc feature_segments sorted_idx",
}


def get_section(parent: Fields, key: str, default: dict[str, Any] | None = None) -> Fields:
    section = get(parent, key, dict, default)
    refuse_unknown(section, _KNOWN_KEYS[key].split())
    return section
