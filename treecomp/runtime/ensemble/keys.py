"""Find the member that each row's key names.

A key is a label, and the members' names are the labels that it may match. So 412, 412.0 and "412" all find
the member "412", which a folder names after its file 412.txt.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treecomp.building.sources import Name
from treecomp.errors import InputError, UnknownMemberError, listed
from treecomp.forest import Array
from treecomp.inputs.columns import Column
from treecomp.inputs.content import Content
from treecomp.inputs.kinds.dicts import is_column, is_list_of_dicts, open_sequence
from treecomp.inputs.labels.rule import Codebook, Encoding, Finding, LabelError, is_missing
from treecomp.inputs.request import Reading
from treecomp.inputs.rows import Matching
from treecomp.process.libraries import is_sparse

UNKNOWN = -1

_MOST_OTHER_KEYS = 1 << 14  # That are remembered, besides the names.
_LONGEST_OTHER_KEY = 256


class _NameCodebook(Codebook):
    takes_numbers = True  # A number is never a member's position.


class MemberKeys(dict[Any, int]):
    """The member's number for any key, or UNKNOWN. A row that gets NaN has the number after the last."""

    def __init__(self, names: Sequence[Name]) -> None:
        self.names = names
        self.codebook = _NameCodebook(tuple(names))

    def __missing__(self, key: Any) -> int:
        try:
            found = None if is_missing(key) else self.codebook.find(key)
        except LabelError as error:
            raise InputError(f"The keys hold {error}") from None
        number = UNKNOWN if found is None else found
        if type(key) is int or (type(key) is str and len(key) <= _LONGEST_OTHER_KEY):
            if len(self) >= len(self.names) + _MOST_OTHER_KEYS:
                self.clear()
            self[key] = number
        return number

    def default_number(self, default: Any) -> int:
        """What the option `default` gives a row with an unknown key; UNKNOWN if that is an error."""
        if default is None:
            return UNKNOWN
        if isinstance(default, float | np.floating) and math.isnan(default):
            return len(self.names)
        number = self[default] if isinstance(default, str | int | np.integer) else UNKNOWN
        if number == UNKNOWN:
            raise UnknownMemberError(
                f"default={default!r:.60} is not a member's name. Use NaN, or one of {listed(self.names)}."
            )
        return number

    def numbers(self, keys: Any, row_count: int, default_number: int) -> Array:
        """For each row, its member's number. `keys` is any kind of sequence."""
        if isinstance(keys, np.ndarray) and keys.dtype == object and keys.ndim == 1:
            keys = keys.tolist()
        shape = getattr(keys, "shape", (len(keys),)) if is_column(keys) else ()
        if shape != (row_count,):
            raise InputError(
                f"keys has shape {shape}, and there are {row_count} rows. "
                "Give one key a row, or the name of their column."
            )
        if not isinstance(keys, list | tuple):
            return self.numbers_in("keys", *open_sequence("keys", keys), row_count, default_number)
        try:
            numbers = np.fromiter(map(self.__getitem__, keys), np.int32, row_count)
        except TypeError as error:
            raise InputError(f"The keys must be text or whole numbers: {error}.") from None
        is_unknown = numbers == UNKNOWN
        if is_unknown.any():
            if default_number == UNKNOWN:
                raise UnknownMemberError(f"The keys hold {self.unknown(keys[is_unknown.argmax()])}")
            numbers[is_unknown] = default_number
        return numbers

    def numbers_in(
        self, name: str, content: Content, column: Column, row_count: int, default_number: int
    ) -> Array:
        """The same for an opened column of that name."""
        if isinstance(content, str):
            raise InputError(
                f"Column {name!r} holds {content}, which are no keys. Use text or whole numbers."
            )
        encoding = _KeyEncoding(self.codebook, keys=self, default_number=default_number)
        return column.read(0, row_count, Reading(encoding=encoding)).astype(np.int32)

    def unknown(self, key: Any) -> str:
        """It continues the sentence "The column holds ..."."""
        shown = key.item() if isinstance(key, np.generic) else key
        return (
            f"{shown!r:.60}, and no member is so named. Use one of {listed(self.names)}, "
            "or set default to the member for unknown keys, or to NaN."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class _KeyEncoding(Encoding):
    keys: MemberKeys
    default_number: int

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def find(self, value: Any) -> Finding:
        try:
            number = self.keys[value]
        except InputError as error:  # It matters only if a row has this key.
            return Finding(math.nan, error=str(error).removeprefix("The keys hold "))
        if number == UNKNOWN:
            number = self.default_number
        return Finding(math.nan, error=self.keys.unknown(value)) if number == UNKNOWN else Finding(number)


def take_keys_from_dicts(data: Any, keys: Any, columns: Matching) -> tuple[Any, Any]:
    """Return the data and the keys. If `keys` names an entry of dicts, the keys become its values."""
    is_dict = isinstance(data, Mapping) and not is_sparse(data)
    if not (isinstance(keys, str) and (is_dict or is_list_of_dicts(data))):
        return data, keys
    values = _values_in_dicts(data, keys)
    if columns == "position":  # The keys would be counted as a column.
        data = _without(data, keys) if is_dict else [_without(row, keys) for row in data]
    return data, values


def _without(row: Mapping[Any, Any], name: str) -> dict[Any, Any]:
    return {key: row[key] for key in row if key != name}


def _values_in_dicts(data: Mapping[Any, Any] | Sequence[Any], name: str) -> Any:
    """The values under that key: of one row, of a dict of columns, or of a list of rows."""
    rows = [data] if isinstance(data, Mapping) else data
    try:
        keys = [row[name] for row in rows]
    except (LookupError, TypeError):
        number = next(
            number for number, row in enumerate(rows) if not (isinstance(row, Mapping) and name in row)
        )
        subject = "The data" if isinstance(data, Mapping) else f"Row {number}"
        raise InputError(
            f"{subject} lacks {name!r}, which holds the keys. Add it, or pass the keys."
        ) from None
    return keys[0] if isinstance(data, Mapping) and is_column(keys[0]) else keys
