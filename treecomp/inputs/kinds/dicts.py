"""Rows held in dicts, as a service gets them. Each key names a column, and the keys' order means nothing.

one row            {"city": "Oslo", "amount": 12.5}
a list of rows     [{"city": "Oslo", "amount": 12.5}, {"city": None, "amount": 3}]
a dict of columns  {"city": ["Oslo", None], "amount": [12.5, 3]}
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set, Sized
from operator import methodcaller
from typing import Any

import numpy as np

from treecomp.errors import InputError
from treecomp.forest import Schema
from treecomp.inputs.columns import Column
from treecomp.inputs.content import Content, Kind
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.objects import (
    ObjectColumn,
    array_column,
    content_of_array,
    content_of_type,
    content_of_values,
)
from treecomp.inputs.kinds.recognition import ARROW_COLUMNS, FRAMES, InputKind, kind_of
from treecomp.inputs.names import generated_names, match_columns, with_names_for_keys
from treecomp.inputs.rows import Matching
from treecomp.process.libraries import is_instance

_UNREAD = "values that no model reads"  # The content of an extra key.
_PANDAS_COLUMNS = InputKind.PANDAS_SERIES, InputKind.PANDAS_ARRAY


class _Absent:
    """Stands for the value of a key that a row lacks."""


class DictRows(FrameRows):
    def __init__(self, count: int, keys: Sequence[Hashable], columns: Mapping[Hashable, Any]) -> None:
        """`columns` has a sequence of `count` values for each of the keys that a model may read."""
        self.keys = tuple(keys)
        self.columns = columns
        opened = {key: open_sequence(str(key), values) for key, values in columns.items()}
        contents = tuple(opened[key][0] if key in opened else _UNREAD for key in keys)
        super().__init__(
            count,
            tuple(map(str, keys)),
            contents,
            lambda positions: [opened[keys[each]][1] for each in positions],
        )
        self.layout = ("dicts", self.layout)

    def positions(self, schema: Schema, columns: Matching) -> Sequence[int]:
        if columns == "name":
            schema = with_names_for_keys(schema, self.names)
        return match_columns(self.names, schema, columns, noun="key")

    def _check_present(self, position: int) -> None:
        for row, value in enumerate(self.columns.get(self.keys[position], ())):
            if value is _Absent:
                raise InputError(
                    f"Row {row} lacks the model's key {self.names[position]!r}. "
                    "Give every row each key, with None for a missing value."
                )

    def _misfit_message(self, position: int, wanted: str) -> str:
        fitting = {Kind.WIDE_NUMBER, Kind.BOOLEAN, Kind.MISSING}
        if wanted == "labels":
            fitting.add(Kind.TEXT)
        values = self.columns[self.keys[position]]
        for row, value in enumerate(values if isinstance(values, list) else ()):
            if content_of_type(type(value)) not in fitting:
                where = f" in row {row}" if self.count > 1 else ""
                return (
                    f"The key {self.names[position]!r} holds {value!r:.60}{where}, but the model takes "
                    f"{wanted} there. Convert it as you did for training, or pass None for a missing value."
                )
        return super()._misfit_message(position, wanted)


def open_dict(data: Mapping[Any, Any], schemas: Sequence[Schema]) -> DictRows:
    """Open one row, or a dict of columns."""
    values = {key: data[key] for key in _wanted_keys(data, schemas)}
    lengths = {key: len(value) for key, value in values.items() if is_column(value)}
    if not lengths:
        return DictRows(1, list(data), {key: [value] for key, value in values.items()})
    first_key, count = next(iter(lengths.items()))
    for key in values:
        if lengths.get(key) != count:
            held = f"{lengths[key]:,}" if key in lengths else "a single one"
            raise InputError(
                f"The key {first_key!r} holds a sequence of {count:,} values, but {key!r} holds {held}. "
                "Give each key one value for one row, or sequences of one length."
            )
    return DictRows(count, list(data), values)


def open_dicts(rows: Sequence[Any], schemas: Sequence[Schema]) -> DictRows:
    """Open a sequence of dicts. The first row's keys are the columns."""
    row_types = set(map(type, rows))
    if not all(issubclass(row_type, Mapping) for row_type in row_types):
        index, row = next((index, row) for index, row in enumerate(rows) if not isinstance(row, Mapping))
        raise InputError(f"Row 0 is a dict, but row {index} is a {type(row).__name__}. Make them all dicts.")
    if row_types != {dict}:
        rows = list(map(plain_dict, rows))
    columns = {
        key: list(map(methodcaller("get", key, _Absent), rows)) for key in _wanted_keys(rows[0], schemas)
    }
    return DictRows(len(rows), list(rows[0]), columns)


def _wanted_keys(keys: Iterable[Hashable], schemas: Sequence[Schema]) -> list[Hashable]:
    """Return the keys that some model has a name for, with spaces and underscores alike, or else all."""
    name_lists: list[tuple[str, ...]] = []
    for schema in schemas:
        name_lists += [schema.feature_names] if schema.feature_names else generated_names(schema)
    names = {name.replace(" ", "_") for names in name_lists for name in names}
    return [key for key in keys if str(key).replace(" ", "_") in names] or list(keys)


def plain_dict(row: Mapping[Any, Any]) -> dict[Any, Any]:
    """Return the mapping as a dict. `dict(row)` and `row.get` would pass over a subclass's `__getitem__`."""
    return row if type(row) is dict else {key: row[key] for key in row}


def is_column(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sized) and not isinstance(value, str | bytes | Mapping | Set)


def is_list_of_dicts(data: Any) -> bool:
    return isinstance(data, list | tuple) and bool(data) and isinstance(data[0], Mapping)


def open_sequence(name: str, values: Any) -> tuple[Content, Column]:
    """Return what a column of any kind holds, and the column."""
    kind = kind_of(values)
    if kind is InputKind.ARRAY:
        array = np.asarray(values)
        mask = np.ma.getmaskarray(values) if is_instance(values, "numpy.ma", "MaskedArray") else None
        return content_of_array(array), array_column(name, array, mask)
    if kind in _PANDAS_COLUMNS and values.ndim == 1:
        from treecomp.inputs.kinds.pandas import open_column

        return open_column(name, values)
    if kind in ARROW_COLUMNS or kind in FRAMES:  # As a column, a frame holds structs.
        from treecomp.inputs.kinds.arrow import arrow_column, arrow_content, as_chunked_array

        chunks = as_chunked_array(values)
        return arrow_content(chunks.type), arrow_column(name, chunks)
    objects = values if isinstance(values, list) else list(values)
    return content_of_values(objects), ObjectColumn(name, objects)
