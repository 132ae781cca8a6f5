"""The layout of an ensemble's SHAP values, which has a column for each feature of any member."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Array, Schema
from treecomp.inputs import Matching, Rows
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import DictRows
from treecomp.inputs.names import is_numbered, match_columns
from treecomp.process.libraries import is_sparse
from treecomp.runtime.members import Members
from treecomp.runtime.results import sparse_shap_values, wants_sparse_shap_values, without_single_axis

Names = tuple[str, ...] | None


class ShapLayout(NamedTuple):
    names: Names  # Of the features. None if every member takes the columns by position.
    bias_column: int

    @classmethod
    def for_rows(
        cls, rows: Rows, schemas: Sequence[Schema], feature_names: Names, columns: Matching
    ) -> ShapLayout:
        """`feature_names` are the ensemble's."""
        if not isinstance(rows, FrameRows):
            return cls._of(None if rows.count else feature_names, schemas)
        if columns == "position" or not any(schema.feature_names for schema in schemas):
            return cls._of(None, schemas)
        if isinstance(rows, DictRows):
            return cls.for_dicts(schemas, feature_names)
        is_from_array = is_numbered(rows.names) and set(feature_names or ()).isdisjoint(rows.names)
        return cls._of(None if is_from_array else feature_names or rows.names, schemas)

    @classmethod
    def for_dicts(cls, schemas: Sequence[Schema], feature_names: Names) -> ShapLayout:
        if feature_names is None and any(schema.feature_names for schema in schemas):
            raise InputError(
                "Only some members have names for their features, so the SHAP values of a dict would "
                "have no order. Pass a data frame or an array."
            )
        return cls._of(feature_names, schemas)

    @classmethod
    def _of(cls, names: Names, schemas: Sequence[Schema]) -> ShapLayout:
        return cls(names, max(schema.feature_count for schema in schemas) if names is None else len(names))

    def columns_of(self, schema: Schema, features: Sequence[int]) -> Array:
        """Return the column of each of those features of a member, and then that of the bias."""
        positions = (
            range(self.bias_column) if self.names is None else match_columns(self.names, schema, "name")
        )
        return np.array([*(positions[feature] for feature in features), self.bias_column])

    def result(self, values: Array, used_columns: Array, members: Members, X: object) -> Any:
        """Return what the caller gets for `X`. `values` is (rows, outputs, the used columns)."""
        if is_sparse(X) and all(wants_sparse_shap_values(schema, X) for schema in members.schemas):
            return sparse_shap_values(values, used_columns, self.bias_column + 1, X)
        all_values = np.zeros((len(values), self.bias_column + 1, values.shape[1]))
        all_values[:, used_columns] = values.swapaxes(1, 2)
        return without_single_axis(all_values)
