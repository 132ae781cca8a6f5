"""A CatBoost model's numeric and categorical features. The file numbers each kind by itself."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from treecomp.errors import require
from treecomp.forest import Array, Schema
from treecomp.forest.limits import FEATURE_LIMIT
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
    missing_goes_right: bool


class Features(NamedTuple):
    schema: Schema
    floats: dict[int, FloatFeature]  # By the number within its kind, like the next, and in the file's order.
    categories: dict[int, int]  # The feature.

    def float_at(self, index: int) -> FloatFeature:
        require(index in self.floats, "it uses a numeric feature that it does not list")
        return self.floats[index]

    def category_at(self, index: int) -> int:
        require(index in self.categories, "it uses a categorical feature that it does not list")
        return self.categories[index]


def read_features(body: Table) -> Features:
    float_tables = body.tables(Body.FLOAT_FEATURES)
    category_tables = body.tables(Body.CATEGORY_FEATURES)
    float_columns = [table.number(_Float.COLUMN, "i", -1) for table in float_tables]
    category_columns = [table.number(_Category.COLUMN, "i", -1) for table in category_tables]
    names = [table.text(_Float.NAME) for table in float_tables]
    names += [table.text(_Category.NAME) for table in category_tables]
    name_of_column = dict(sorted(zip(float_columns + category_columns, names, strict=True)))
    require(len(name_of_column) == len(names), "two of its features have one column")
    require(min(name_of_column, default=-1) >= 0, "it has no features, or one without a column")

    # `drop_unused_features` leaves gaps. A model with names does without those columns.
    has_names = all(names) and any(name != str(column) for column, name in name_of_column.items())
    feature_of = {column: number if has_names else column for number, column in enumerate(name_of_column)}
    floats = {
        table.number(_Float.INDEX, "i", -1): _float_feature(table, feature_of[column])
        for table, column in zip(float_tables, float_columns, strict=True)
    }
    categories = {
        table.number(_Category.INDEX, "i", -1): feature_of[column]
        for table, column in zip(category_tables, category_columns, strict=True)
    }
    require(len(floats) + len(categories) == len(names), "two of its features have one number")
    schema = Schema(
        library="catboost",
        feature_count=max(feature_of.values()) + 1,
        feature_names=tuple(name_of_column.values()) if has_names else None,
        categorical_features=tuple(sorted(categories.values())),
    )
    FEATURE_LIMIT.check(schema.feature_count)
    return Features(schema, floats, categories)


def _float_feature(table: Table, feature: int) -> FloatFeature:
    borders = table.array(_Float.BORDERS, "<f4")
    require(np.isfinite(borders).all(), "a border is not finite")
    nan_passes = table.number(_Float.NAN_TREATMENT, "b") == _NAN_PASSES
    return FloatFeature(feature, borders, nan_passes and table.number(_Float.HAS_NAN, "?"))
