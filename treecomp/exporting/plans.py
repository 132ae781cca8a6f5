"""The plans that only exported code needs, since no Python reads its rows first."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from treecomp.artifact.stored_model import StoredModel, pack_forest
from treecomp.compiler import Plan, choose_config, make_plan
from treecomp.exporting.rows.coding import own_codings
from treecomp.forest import Forest
from treecomp.forest.combinations import HASH_BITS
from treecomp.forest.kinds import ALWAYS
from treecomp.forest.label_lists import usual_labels
from treecomp.forest.number_types import FLOAT32, OBJECT, ColumnTypes, all_types
from treecomp.forest.variants import variant
from treecomp.targets import Target

_NO_HASHES = (math.nan, math.nan), (-math.inf, -math.ulp(0)), (2**HASH_BITS, math.inf)  # Ranges.


def features_with_hash_codes(model: StoredModel) -> list[int]:
    """Return the features whose codes are hashes, behind a Pipeline's encoder too."""
    if not model.schema.conventions.hashes_labels:
        return []
    codings = own_codings(model, usual_labels(model.schema))
    return [feature for feature, coding in codings.items() if coding.has_hashes]


def refusing_bad_hashes(model: StoredModel) -> StoredModel:
    """Return the model with plans that refuse what is no hash, such as NaN, where a tree reads one."""
    if not (hashed := features_with_hash_codes(model)):
        return model
    forest = model.forest
    features = np.intersect1d(hashed, forest.used_features)
    lows, highs = np.tile(_NO_HASHES, (len(features), 1)).T
    forest = replace(
        forest,
        refused_feature=np.append(forest.refused_feature, features.repeat(len(_NO_HASHES))),
        refused_low=np.append(forest.refused_low, lows),
        refused_high=np.append(forest.refused_high, highs),
        refused_case=np.append(forest.refused_case, np.full(len(lows), ALWAYS)),
    )
    code = [replace(each, plan=_plan(forest, each.target)) for each in model.code if each.task == "scores"]
    return replace(model, packed_forest=pack_forest(forest), code=tuple(code))


def plan_for_float32(model: StoredModel, target: Target) -> Plan | None:
    """Return the plan of a Pipeline whose steps give other results for float32 rows, or else None."""
    schema = model.schema
    if schema.steps is None:
        return None
    lists = schema.category_labels or [()] * schema.feature_count
    dtypes = [
        OBJECT if any(isinstance(label, str) for label in labels or ()) else FLOAT32 for labels in lists
    ]
    cases = schema.steps.cases_for(all_types(schema.steps.type_nodes, ColumnTypes(tuple(dtypes))))
    return _plan(variant(model.forest, cases), target) if cases else None


def _plan(forest: Forest, target: Target) -> Plan:
    return make_plan(forest, choose_config(forest, target, "scores"))
