"""CatBoost's CTRs: statistics of the target for each key of a *projection*, which is a set of features.

A CTR's *base* is its projection, its type and its way of cutting the target into classes. The file has a
table of counts for each base. A CTR turns a key's counts into a float32, which its borders then test.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from treecomp.errors import UnsupportedModelError, require
from treecomp.forest import Array
from treecomp.importers.catboost.flatbuffers import Table
from treecomp.importers.fields import refuse_unknown

_SLOT = np.dtype([("key", "<u8"), ("row", "<u4")])
_EMPTY_SLOT = (1 << 64) - 1
_MEAN_COUNTS = np.dtype([("sum", "<f4"), ("count", "<i4")])


class _Type(IntEnum):
    BORDERS = 0
    BUCKETS = 1
    BINARIZED_TARGET_MEAN = 2
    FLOAT_TARGET_MEAN = 3
    COUNTER = 4
    FEATURE_FREQUENCY = 5


class _CtrField(IntEnum):
    BASE = 0
    TARGET_BORDER = 1
    PRIOR_NUMERATOR = 2
    PRIOR_DENOMINATOR = 3
    SHIFT = 4
    SCALE = 5


class _TableField(IntEnum):
    BASE = 0
    SLOTS = 1
    COUNTS = 2
    DENOMINATOR = 3
    CLASS_COUNT = 4


class Projection(NamedTuple):
    """In the order of the key's parts. Features are indexed within their kind."""

    categories: tuple[int, ...]
    float_tests: tuple[tuple[int, float], ...] = ()  # Each with its border.
    one_hot_tests: tuple[tuple[int, int], ...] = ()  # Each with its hash.


class _Base(NamedTuple):
    projection: Projection
    type: _Type
    target_classifier: int


class _Counts(NamedTuple):
    keys: Array
    rows: Array  # One for each key, and then one of zeros, for all other keys.
    denominator: int


class CtrValues(NamedTuple):
    projection: Projection
    keys: Array  # Ascending.
    values: Array  # One for each key, and then one for all other keys.


class CtrTables:
    def __init__(self, tables: list[Table]) -> None:
        self._tables = {_read_base(table.table(_TableField.BASE)): table for table in tables}
        self._counts: dict[_Base, _Counts] = {}

    def values(self, ctr: Table) -> CtrValues:
        """Return a CTR's value for each key. Each step is in float32, as CatBoost takes it."""
        base = _read_base(ctr.table(_CtrField.BASE))
        if base not in self._tables:
            raise UnsupportedModelError(
                "This CatBoost model lacks the tables of its categorical features, and CatBoost cannot "
                "predict with it either. Train it again without final_ctr_computation_mode='Skip'."
            )
        if base not in self._counts:
            self._counts[base] = _read_counts(self._tables[base], base.type)
        counts = self._counts[base]
        good, total = _good_and_total(counts, base.type, ctr.number(_CtrField.TARGET_BORDER, "i"))

        def setting(field: _CtrField, default: float) -> np.float32:
            return np.float32(ctr.number(field, "f", default))

        with np.errstate(all="ignore"):
            numerator = good.astype(np.float32) + setting(_CtrField.PRIOR_NUMERATOR, 0)
            denominator = total.astype(np.float32) + setting(_CtrField.PRIOR_DENOMINATOR, 1)
            values = (numerator / denominator + setting(_CtrField.SHIFT, 0)) * setting(_CtrField.SCALE, 1)
        return CtrValues(base.projection, counts.keys, values)


def _read_base(table: Table) -> _Base:
    parts = table.table(0)
    projection = Projection(
        categories=tuple(parts.array(0, "<i4").tolist()),
        float_tests=tuple(parts.array(1, "<i4,<f4").tolist()),
        one_hot_tests=tuple(parts.array(2, "<i4,<i4").tolist()),
    )
    require(projection.categories, "a CTR has no categorical feature")
    require(not any(np.isnan(border) for _, border in projection.float_tests), "a border is not a number")
    type_number = table.number(1, "B")
    refuse_unknown([type_number], range(len(_Type)), "CTR type")
    return _Base(projection, _Type(type_number), table.number(2, "i"))


def _read_counts(table: Table, ctr_type: _Type) -> _Counts:
    if ctr_type in (_Type.BINARIZED_TARGET_MEAN, _Type.FLOAT_TARGET_MEAN):
        rows = _as_records(table.array(_TableField.COUNTS, "u1"), _MEAN_COUNTS)
    else:
        has_classes = ctr_type in (_Type.BORDERS, _Type.BUCKETS)
        width = table.number(_TableField.CLASS_COUNT, "i") if has_classes else 1
        numbers = _as_records(table.array(_TableField.COUNTS, "u1"), np.dtype("<i4"))
        require(
            0 < width <= len(numbers) and len(numbers) % width == 0, "a CTR's counts do not fill its table"
        )
        rows = numbers.reshape(-1, width)
    slots = _as_records(table.array(_TableField.SLOTS, "u1"), _SLOT)
    used = np.flatnonzero(slots["key"] != _EMPTY_SLOT)
    used = used[np.argsort(slots["key"][used])]
    keys = slots["key"][used]
    row_of_key = slots["row"][used]
    require(len(keys) <= len(rows) and (row_of_key < len(rows)).all(), "a CTR's key has no counts")
    require((keys[1:] != keys[:-1]).all(), "a CTR's table has a key twice")
    zeros = np.zeros((1, *rows.shape[1:]), rows.dtype)
    return _Counts(
        keys, np.concatenate([rows[row_of_key], zeros]), table.number(_TableField.DENOMINATOR, "i")
    )


def _as_records(content: Array, record: np.dtype[np.generic]) -> Array:
    require(len(content) % record.itemsize == 0, "a CTR's table ends within an entry")
    return content.view(record)


def _good_and_total(counts: _Counts, ctr_type: _Type, target_border: int) -> tuple[Array, Array]:
    rows = counts.rows
    if rows.dtype == _MEAN_COUNTS:
        return rows["sum"], rows["count"]
    if ctr_type in (_Type.COUNTER, _Type.FEATURE_FREQUENCY):
        return rows[:, 0], np.array(counts.denominator)
    require(0 <= target_border < rows.shape[1], "a CTR names a class that its table lacks")
    good = rows[:, target_border] if ctr_type is _Type.BUCKETS else rows[:, target_border + 1 :].sum(axis=1)
    return good, rows.sum(axis=1)
