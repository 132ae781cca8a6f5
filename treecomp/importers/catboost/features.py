"""A CatBoost model's numeric and categorical features. The file indexes each kind by itself."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, Schema
from treecomp.importers.catboost.container import Body
from treecomp.importers.catboost.flatbuffers import Table

_NAN_PASSES = 2  # CatBoost's AsTrue.


class _Float(IntEnum):
    HAS_NAN = 0
    INDEX = 1
    COLUMN = 2
    BORDERS = 3
    NAME = 4
    NAN_TREATMENT = 5


class _Category(IntEnum):
    INDEX = 0
    COLUMN = 1
    NAME = 2


class FloatFeature(NamedTuple):
    feature: int  # Among all the model's.
    borders: Array
    missing_is_infinity: bool  # Otherwise it is below every border.

    def missing_passes(self, borders: Array | float) -> Array:
        """Tell whether a missing value is above each of these borders. Nothing is above one at infinity."""
        return np.less(borders, np.inf) & self.missing_is_infinity


class Features(NamedTuple):
    schema: Schema
    # Those with borders, in the file's order. By the index within its kind, like the next.
    floats: dict[int, FloatFeature]
    categories: dict[int, int]  # The feature.

    def float_at(self, index: int) -> FloatFeature:
        require(index in self.floats, "it uses a numeric feature that it does not list")
        return self.floats[index]

    def category_at(self, index: int) -> int:
        require(index in self.categories, "it uses a categorical feature that it does not list")
        return self.categories[index]


def read_features(body: Table) -> Features:
    float_tables = body.tables_in_bulk(Body.FLOAT_FEATURES)
    category_tables = body.tables_in_bulk(Body.CATEGORY_FEATURES)
    float_columns = float_tables.numbers(_Float.COLUMN, "<i4", -1).tolist()
    category_columns = category_tables.numbers(_Category.COLUMN, "<i4", -1).tolist()
    names = float_tables.texts(_Float.NAME) + category_tables.texts(_Category.NAME)
    name_of_column = dict(sorted(zip(float_columns + category_columns, names, strict=True)))
    require(len(name_of_column) == len(names), "two of its features have one column")
    require(min(name_of_column, default=-1) >= 0, "it has no features, or one without a column")

    # `drop_unused_features` leaves gaps. A model with names does without those columns.
    has_names = all(names) and any(name != str(column) for column, name in name_of_column.items())
    feature_of = {column: position if has_names else column for position, column in enumerate(name_of_column)}
    float_indices = float_tables.numbers(_Float.INDEX, "<i4", -1).tolist()
    category_indices = category_tables.numbers(_Category.INDEX, "<i4", -1).tolist()
    index_count = len(set(float_indices)) + len(set(category_indices))
    require(index_count == len(names), "two of its features have one number")

    has_nan = float_tables.numbers(_Float.HAS_NAN, "u1") != 0
    nan_passes = has_nan & (float_tables.numbers(_Float.NAN_TREATMENT, "i1") == _NAN_PASSES)
    floats = {}
    for table, borders in float_tables.arrays(_Float.BORDERS, "<f4").items():
        require(not np.isnan(borders).any(), "a border is not a number")
        floats[float_indices[table]] = FloatFeature(
            feature_of[float_columns[table]], borders, nan_passes[table]
        )
    categories = {
        index: feature_of[column] for index, column in zip(category_indices, category_columns, strict=True)
    }
    schema = Schema(
        library="catboost",
        feature_count=max(feature_of.values()) + 1,
        feature_names=tuple(name_of_column.values()) if has_names else None,
        categorical_features=tuple(sorted(categories.values())),
    )
    return Features(schema, floats, categories)
