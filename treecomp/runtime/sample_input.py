"""Rows for timing a model or an ensemble, where the user gives none."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Array, Labels, Schema
from treecomp.forest.label_lists import usual_labels
from treecomp.forest.sample_rows import sample_rows
from treecomp.forest.steps import REFUSED
from treecomp.inputs import open_rows
from treecomp.inputs.names import generated_names
from treecomp.inputs.shared_codes import check_shared_codes
from treecomp.process.dependencies import explaining_pyarrow
from treecomp.runtime.members import Members

_NamesBySchema = dict[Schema, tuple[str, ...]]

_MOST_SAMPLED_MEMBERS = 20


def sample_input(members: Members, count: int) -> Any:
    """Return an array if one suits all the members, and otherwise an Arrow table with labels.

    Each column is drawn across the thresholds of the first member that splits on it, since a row's path can
    change its cost.
    """
    schemas = list(dict.fromkeys(members.schemas))
    names_by_schema = {schema: schema.feature_names or generated_names(schema)[0] for schema in schemas}
    is_by_position = not all(schema.feature_names for schema in schemas)
    if is_by_position:
        if len({schema.feature_count for schema in schemas}) > 1:
            raise InputError(
                "The members take different numbers of unnamed columns, so no rows fit them all."
            )
        names = next((schema.feature_names for schema in schemas if schema.feature_names), None)
        names_by_schema = dict.fromkeys(schemas, names or names_by_schema[schemas[0]])

    columns = _drawn_columns(members, names_by_schema, count)
    takes_codes = not any(schema.steps and usual_labels(schema) for schema in schemas)
    if takes_codes and len(set(names_by_schema.values())) == 1:
        matrix = np.column_stack(list(columns.values()))
        with contextlib.suppress(InputError):
            check_shared_codes(open_rows(matrix), schemas, "name")
            return matrix

    with explaining_pyarrow():
        import pyarrow as pa

    random = np.random.default_rng(0)
    for name, labels in _common_labels(names_by_schema).items():
        indices = random.integers(max(len(labels), 1), size=count)
        columns[name] = pa.array(labels or [None]).take(indices).dictionary_encode()
    return pa.table(columns)


def _drawn_columns(members: Members, names_by_schema: _NamesBySchema, count: int) -> dict[str, Any]:
    zeros = np.zeros(count, members.stored[0].forest.input_precision)
    drawn: dict[str, Array] = {}
    for stored in members.stored[:_MOST_SAMPLED_MEMBERS]:
        names = names_by_schema[stored.schema]
        features = [
            feature for feature in stored.forest.used_features.tolist() if names[feature] not in drawn
        ]
        if features:
            rows = sample_rows(stored.forest, count)
            drawn.update((names[feature], rows[:, feature]) for feature in features)
    columns = {name: drawn.get(name, zeros) for names in names_by_schema.values() for name in names}
    for schema, names in names_by_schema.items():
        for feature in schema.hashed_features:  # Labels are whole, whatever another member makes of them.
            columns[names[feature]] = columns[names[feature]].round()
    return columns


def _common_labels(names_by_schema: _NamesBySchema) -> dict[str, Labels]:
    """Return, by column, the labels that no member would refuse as unseen."""
    common: dict[str, Labels] = {}
    for schema, names in names_by_schema.items():
        for feature, labels in usual_labels(schema).items():
            earlier = common.setdefault(names[feature], labels)
            rule = schema.label_rule(feature)
            if schema.conventions.refuses_unseen_labels or (rule and rule.unseen == REFUSED):
                common[names[feature]] = tuple(filter(set(labels).__contains__, earlier))
    return common
