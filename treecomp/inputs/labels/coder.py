"""Apply the rule for labels to whole columns: for a model, an ensemble's members, routed rows and keys.

Each way to code a column is an `Encoding`. A model has one, and an ensemble may have one for each member. A
table has the code of each distinct value under each of them, and a row's codes are a row of that table:

    value   a    b          rows   a    b
    Oslo    0    1          Lima   NaN  0
    Lima    NaN  0          Oslo   0    1

A routed row needs only its own member's code. Few of the table's cells would be used, so pairs of a value
and an encoding are cached instead.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treecomp.forest import Array
from treecomp.inputs.labels.distinct import Dictionary, Factorized
from treecomp.inputs.labels.rule import REFUSED, Encoding, Finding, LabelError, is_missing, is_number
from treecomp.process.forks import cached_property

NO_ENCODING = -1  # For a routed row whose member has no labels in the column. Its code is NaN.

_ALWAYS_CODED = 256  # So few codes are quicker to find than the entries of a dictionary that rows use.
_EXACT_IN_FLOAT32 = 2**24
# What a coder remembers between calls. Beyond that it starts afresh, and looks values up again in bulk.
_MOST_VALUES = 1 << 18
_MOST_CODES = 1 << 23
_PAIR_BITS = 20  # Only the pages in use take memory.
# A pair's low bits choose its entry, and the others plus one are its tag. Threads share the cache without a
# lock, so an entry is read and written as one integer.
_PAIR_ENTRY = np.dtype([("tag", "<u4"), ("code", "<f4")])
_MOST_UNLISTED_VALUES = 1 << 14  # That `KnownCodes` remembers.
_LONGEST_UNLISTED_TEXT = 256
_MIXED_ERROR = (
    "both text and numbers, which for these labels are codes. Make them all labels, or missing values."
)


class RefusedRow(LabelError):
    """The first row whose label has no code. It counts from the first that the coder was given."""

    def __init__(self, text: str, row: int) -> None:
        super().__init__(text)
        self.row = row


class _Memory:
    """An id for each value that a coder has met, and the codes found so far. It takes no lock."""

    def __init__(self) -> None:
        self._ids: dict[tuple[type, Any], int] = {}  # 1, 1.0 and True are not always one label.
        self._unused_ids = itertools.count()
        self.table_rows: dict[int, bytes] = {}

    def __len__(self) -> int:
        return len(self._ids)

    def ids_of(self, values: list[Any]) -> list[int]:
        keys = list(zip(map(type, values), values, strict=True))
        for key in list(itertools.filterfalse(self._ids.__contains__, keys)):
            self._ids.setdefault(key, next(self._unused_ids))
        return list(map(self._ids.__getitem__, keys))

    @cached_property
    def pairs(self) -> Array:
        return np.zeros(1 << _PAIR_BITS, np.uint64)


class ColumnCoder:
    """Codes one column. Its cost follows the rows and the values that they use."""

    def __init__(self, encodings: Sequence[Encoding | None]) -> None:
        """For `routed_codes`, an encoding may be None until a row first needs it."""
        self.encodings = list(encodings)
        self._memories: dict[bool, _Memory] = {}  # By `holds_objects`, which changes some codes.

    def codes(self, column: Factorized, wanted: Array | None = None) -> Array:
        """Return (rows, encodings), for all the encodings or those with the `wanted` indices."""
        if column.dictionary.size * len(self.encodings) > max(column.dictionary.row_count, _ALWAYS_CODED):
            column = column.compacted()
        indices, dictionary = column
        key = self if len(self.encodings) > 1 else self.encodings[0]
        if key not in dictionary.tables:
            table = self._table(dictionary)
            dictionary.tables[key] = table, bool((table == REFUSED).any())
        table, has_refusals = dictionary.tables[key]
        if wanted is not None:
            table = table.take(wanted, axis=1)
        if has_refusals:
            is_refused = table == REFUSED
            for row in np.flatnonzero(is_refused.any(axis=1).take(indices))[:1].tolist():
                refusing = int(is_refused[indices[row]].argmax())
                self._refuse(column, row, refusing if wanted is None else wanted[refusing])
        codes: Array = table.take(indices, axis=0)
        return codes

    def routed_codes(self, column: Factorized, encoding_of_row: Array) -> Array:
        """Return each row's code under its own encoding, which lists its labels."""
        if column.dictionary.size > max(len(column.indices), _ALWAYS_CODED):
            column = column.compacted()
        indices, dictionary = column
        values = dictionary.values()
        memory = self._memory(dictionary)
        pairs = (np.array(memory.ids_of(values)) * (len(self.encodings) + 1) + 1).take(indices)
        pairs += encoding_of_row
        slots = pairs & (len(memory.pairs) - 1)
        tags = (pairs >> _PAIR_BITS) + 1
        entries = memory.pairs.take(slots).view(_PAIR_ENTRY)
        missed = np.flatnonzero(entries["tag"] != tags)
        if len(missed):
            _, first_misses, pair_of_miss = np.unique(pairs[missed], True, True)
            rows = missed[first_misses]
            found = np.zeros(len(rows), _PAIR_ENTRY)
            found["tag"] = tags[rows]
            found["code"] = self._pair_codes(values, indices[rows], encoding_of_row[rows], dictionary)
            for row in np.sort(rows[found["code"] == REFUSED])[:1].tolist():
                self._refuse(column, row, encoding_of_row[row])
            memory.pairs[slots[rows]] = found.view(np.uint64)
            entries[missed] = found[pair_of_miss]
        codes: Array = entries["code"]
        return codes

    def _table(self, dictionary: Dictionary) -> Array:
        """Return the codes of all the dictionary's values, as (values, encodings)."""
        values = dictionary.values()
        if len(self.encodings) == 1:  # Remembering a code would take as long as finding it.
            return _look_up(self.encodings, values, dictionary.holds_objects)
        memory = self._memory(dictionary)
        ids = memory.ids_of(values)
        new = {each: value for each, value in zip(ids, values, strict=True) if each not in memory.table_rows}
        if new:
            found = _look_up(self.encodings, list(new.values()), dictionary.holds_objects)
            memory.table_rows.update(zip(new, map(np.ndarray.tobytes, found), strict=True))
        table = b"".join(map(memory.table_rows.__getitem__, ids))
        return np.frombuffer(table, f"f{len(table) // len(ids) // len(self.encodings)}").reshape(len(ids), -1)

    def _pair_codes(
        self, values: list[Any], value_indices: Array, encoding_indices: Array, dictionary: Dictionary
    ) -> Array:
        codes = np.full(len(value_indices), np.nan)
        order = np.argsort(encoding_indices)
        for group in np.split(order, np.flatnonzero(np.diff(encoding_indices[order])) + 1):
            if (index := encoding_indices[group[0]]) != NO_ENCODING:
                wanted = list(map(values.__getitem__, value_indices[group].tolist()))
                codes[group] = _look_up([self.encodings[index]], wanted, dictionary.holds_objects)[:, 0]
        return codes

    def _memory(self, dictionary: Dictionary) -> _Memory:
        memory = self._memories.get(dictionary.holds_objects)
        if (
            not memory
            or len(memory) > _MOST_VALUES
            or len(memory.table_rows) * len(self.encodings) > _MOST_CODES
        ):
            memory = self._memories[dictionary.holds_objects] = _Memory()
        return memory

    def _refuse(self, column: Factorized, row: int, encoding_index: int) -> None:
        value = column.dictionary.values()[column.indices[row]]
        encoding = self.encodings[encoding_index]
        assert encoding is not None
        raise RefusedRow(_find(encoding, value, column.dictionary.holds_objects).error, row)


def _look_up(encodings: Sequence[Any], values: list[Any], holds_objects: bool) -> Array:
    """Return (values, encodings), with REFUSED where `_find` has an error."""
    are_narrow = all(
        encoding.codes_are_positions and len(encoding.codebook.labels) < _EXACT_IN_FLOAT32
        for encoding in encodings
    )
    table = np.empty((len(encodings), len(values)), np.float32 if are_narrow else np.float64)
    for indices, alike in _by_type(values):
        for codes, encoding in zip(table, encodings, strict=True):
            found = encoding.find_all(alike)
            if found is None or (
                holds_objects and not encoding.codebook.takes_numbers and is_number(alike[0])
            ):
                findings = [_find(encoding, value, holds_objects) for value in alike]
                found = [REFUSED if error else code for code, error in findings]
            codes[indices] = found
    return np.ascontiguousarray(table.T)


def _by_type(values: list[Any]) -> list[tuple[Any, list[Any]]]:
    """Return the indices and the values of each type. Most often only the last, the null, differs."""
    if len(set(map(type, values[:-1]))) == 1:
        return [(slice(-1), values[:-1]), (slice(-1, None), values[-1:])]
    indices_by_type: dict[type, list[int]] = {}
    for index, value in enumerate(values):
        indices_by_type.setdefault(type(value), []).append(index)
    return [(indices, [values[index] for index in indices]) for indices in indices_by_type.values()]


def _find(encoding: Encoding, value: Any, holds_objects: bool) -> Finding:
    if holds_objects and not encoding.codebook.takes_numbers and is_number(value) and not is_missing(value):
        return Finding(math.nan, error=_MIXED_ERROR)
    return encoding.find(value)


class KnownCodes(dict[Any, Any]):
    """The codes of single values, for small calls. Looking up a value that is refused raises a LabelError."""

    def __init__(self, encoding: Encoding, remembered_types: tuple[type, ...]) -> None:
        """No two of the types may have equal values, as 1, 1.0 and True are: they are one key to a dict."""
        self.encoding = encoding
        self._remembered_types = remembered_types

    def __missing__(self, value: Any) -> Any:
        code, error = self.encoding.find(value)
        if error:
            raise LabelError(error)
        label_count = len(self.encoding.codebook.labels)
        is_long = isinstance(value, str) and len(value) > _LONGEST_UNLISTED_TEXT
        if type(value) in self._remembered_types and (0 <= code < label_count or not is_long):
            if len(self) >= label_count + _MOST_UNLISTED_VALUES:
                self.clear()
            self[value] = code
        return code
