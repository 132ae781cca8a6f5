"""Find the member that each row's key names.

A key is a label, and the members' names are the labels that it may match. So 412, 412.0 and "412" all find
the member "412", which a folder names after its file 412.txt.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treecomp.building.sources import Name
from treecomp.errors import InputError, UnknownMemberError, listed
from treecomp.forest import Array
from treecomp.inputs.columns import Column
from treecomp.inputs.content import Content
from treecomp.inputs.frame import FrameRows
from treecomp.inputs.kinds.dicts import is_column, is_list_of_dicts, open_sequence
from treecomp.inputs.labels.coder import ColumnCoder, KnownCodes
from treecomp.inputs.labels.rule import Codebook, Encoding, Finding, LabelError, is_missing
from treecomp.inputs.rows import Matching, NoRows, Rows
from treecomp.process.libraries import is_sparse

UNKNOWN = -1


class _NameCodebook(Codebook):
    takes_numbers = True  # A number is never a member's position.


class KeyEncoding(Encoding):
    """A key's code is its member's index, or UNKNOWN."""

    def find(self, value: Any) -> Finding:
        try:
            index = None if is_missing(value) else self.codebook.find(value)
        except LabelError as error:
            return Finding(math.nan, str(error))
        return Finding(UNKNOWN if index is None else index)


class MemberKeys(KnownCodes):
    """The member's index for any key, or UNKNOWN. A row that gets NaN has the index after the last."""

    def __init__(self, names: Sequence[Name]) -> None:
        self.names = names
        super().__init__(KeyEncoding(_NameCodebook(tuple(names))), (int, str))

    def index_of(self, key: Any) -> int:
        try:
            index: int = self[key]
        except LabelError as error:
            raise InputError(f"The keys hold {error}") from None
        return index

    def default_index(self, default: Any) -> int:
        """Return what the option `default` gives a row with an unknown key; UNKNOWN if that is an error."""
        if default is None:
            return UNKNOWN
        if isinstance(default, float | np.floating) and math.isnan(default):
            return len(self.names)
        index = self.index_of(default) if isinstance(default, str | int | np.integer) else UNKNOWN
        if index == UNKNOWN:
            raise UnknownMemberError(
                f"default={default!r:.60} is not a member's name. Use NaN, or one of {listed(self.names)}."
            )
        return index

    def indices(self, keys: Any, row_count: int, default_index: int) -> Array:
        """Return the index of each row's member. `keys` is any kind of sequence."""
        if isinstance(keys, np.ndarray) and keys.dtype == object and keys.ndim == 1:
            keys = keys.tolist()
        shape = getattr(keys, "shape", (len(keys),)) if is_column(keys) else ()
        if shape != (row_count,):
            raise InputError(
                f"keys has shape {shape}, and there are {row_count} rows. "
                "Give one key a row, or the name of their column."
            )
        if not isinstance(keys, list | tuple):
            return self.indices_in("keys", *open_sequence("keys", keys), row_count, default_index)
        try:
            indices = np.fromiter(map(self.__getitem__, keys), np.int32, row_count)
        except TypeError as error:
            raise InputError(f"The keys must be text or whole numbers: {error}.") from None
        except LabelError as error:
            raise InputError(f"The keys hold {error}") from None
        return self._with_default(indices, default_index, "The keys hold", keys.__getitem__)

    def indices_for(self, rows: Rows, keys: Any, default_index: int) -> Array:
        """Do the same for opened rows, where `keys` may also be the name of their column."""
        if not isinstance(keys, str):
            return self.indices(keys, rows.count, default_index)
        if isinstance(rows, NoRows):
            return np.zeros(0, np.int32)
        if not isinstance(rows, FrameRows):
            raise InputError(
                f"keys={keys!r} names a column, and the data's have no names. Give one key a row."
            )
        if keys not in rows.names:
            raise InputError(
                f"keys={keys!r} names no column of the data. Use one of {listed(rows.names)}, "
                "or give one key a row."
            )
        if rows.names.count(keys) > 1:
            raise InputError(
                f"The data has more than one column called {keys!r}. Drop or rename all but one."
            )
        position = rows.names.index(keys)
        return self.indices_in(
            keys, rows.contents[position], rows.column(position), rows.count, default_index
        )

    def indices_in(
        self, name: str, content: Content, column: Column, row_count: int, default_index: int
    ) -> Array:
        """Do the same for an opened column of that name."""
        if isinstance(content, str):
            raise InputError(
                f"Column {name!r} holds {content}, which are no keys. Use text or whole numbers."
            )
        indices = column.codes(0, row_count, ColumnCoder([self.encoding]))[:, 0].astype(np.int32)

        def key_at(row: int) -> Any:
            return column.labels(row, row + 1).compacted().dictionary.values()[0]

        return self._with_default(indices, default_index, f"Column {name!r} holds", key_at)

    def _with_default(
        self, indices: Array, default: int, subject: str, key_at: Callable[[int], Any]
    ) -> Array:
        """Give the rows with unknown keys the default index, or refuse the first of them if there is none."""
        is_unknown = indices == UNKNOWN
        if default == UNKNOWN and is_unknown.any():
            key = key_at(int(is_unknown.argmax()))
            shown = key.item() if isinstance(key, np.generic) else key
            raise UnknownMemberError(
                f"{subject} {shown!r:.60}, and no member is so named. Use one of {listed(self.names)}, "
                "or set default to the member for unknown keys, or to NaN."
            )
        indices[is_unknown] = default
        return indices


def key_position_in(rows: Rows, keys: Any) -> int | None:
    """Return the position of the column that holds the keys, if one does."""
    return rows.names.index(keys) if isinstance(keys, str) and isinstance(rows, FrameRows) else None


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
    """Return the values under that key: of one row, of a dict of columns, or of a list of rows."""
    rows = [data] if isinstance(data, Mapping) else data
    try:
        keys = [row[name] for row in rows]
    except (LookupError, TypeError):
        index = next(
            index for index, row in enumerate(rows) if not (isinstance(row, Mapping) and name in row)
        )
        subject = "The data" if isinstance(data, Mapping) else f"Row {index}"
        raise InputError(
            f"{subject} lacks {name!r}, which holds the keys. Add it, or pass the keys."
        ) from None
    return keys[0] if isinstance(data, Mapping) and is_column(keys[0]) else keys
