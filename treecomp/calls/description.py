"""What a model tells its users about itself. Nothing here links code, or hands out what a model holds."""

from __future__ import annotations

from collections.abc import Sequence

from treecomp.artifact.stored_model import StoredModel
from treecomp.compiler import Plan
from treecomp.forest import Forest, Label, Schema
from treecomp.forest.label_lists import known_labels
from treecomp.forest.schema import stored_name

LabelsByFeature = dict[str | int, tuple[Label, ...] | None]


def categories(schema: Schema) -> LabelsByFeature | None:
    """Return each feature's labels, by its name or position. Return None if their owners are unknown."""
    known = known_labels(schema)
    if known is None:
        return None
    by_feature: dict[int, tuple[Label, ...] | None] = dict(known)
    if schema.conventions.labels_listed_by == "feature":
        for feature, labels in enumerate(schema.category_labels or ()):
            if labels is None:  # The file has lost them.
                by_feature[feature] = None
    names = schema.feature_names or range(schema.feature_count)
    return {names[feature]: by_feature[feature] for feature in sorted(by_feature)}


def plan_or_forest(stored: StoredModel) -> Plan | Forest:
    """Return what knows a model's counts. A plan is at hand, whereas the forest must be unpacked."""
    return stored.code[0].plan if stored.code else stored.forest


def all_feature_names(schemas: Sequence[Schema]) -> tuple[str, ...] | None:
    """Return the columns that the models need, in order of first use, or None if one has no names."""
    if any(schema.feature_names is None for schema in schemas):
        return None
    distinct_schemas = dict.fromkeys(schemas)
    names = dict.fromkeys(name for schema in distinct_schemas for name in schema.feature_names or ())
    spaced_names = [name for name in names if " " in name]
    # LightGBM stores the column "a b" as "a_b". If XGBoost names it too, that is still one column.
    needed: dict[str, None] = {}
    for schema in distinct_schemas:
        column_of = {stored_name(name, schema): name for name in spaced_names}
        needed.update(dict.fromkeys(column_of.get(name, name) for name in schema.feature_names or ()))
    return tuple(needed)
