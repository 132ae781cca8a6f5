"""Fields: what a reader does with one column, and the table that tells native code so."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from treecomp.compiler.python.tables import DECLINED_BITS, FIELD, READER_CONTEXT, Search, ValueKind
from treecomp.errors import InputError
from treecomp.forest import Array, Schema
from treecomp.forest.rounding import EXACT_INTEGERS
from treecomp.inputs import Request, Unseen
from treecomp.inputs.content import Content, Kind
from treecomp.inputs.frame import FeatureColumn, features_to_read
from treecomp.inputs.labels.folded import FoldedEncoding
from treecomp.inputs.labels.rule import Finding
from treecomp.runtime.small_calls import cpython
from treecomp.runtime.small_calls.readers.codes import convert_other, search_for

Addresses = Mapping[str, int]  # Of a linked kernel's functions.
Read = Callable[[Any], Array | None]  # It returns a matrix of rows by fields, or None to decline.
Locate = Callable[[tuple[str, ...]], Sequence[int]]  # From a frame's names to each field's position.

# Past these, copying a frame costs more than the general path's work for each column.
MOST_ROWS = 8192
_MOST_CELLS = 1 << 21
# A reader looks a label up again for each member that has labels of its own, and the general path only once.
_MOST_REPEATS_IN_CALL = {False: 1 << 13, True: 1 << 16}  # By whether all are categories, which cost less.
_FEW_REPEATS_IN_ROW = 48  # So many take less time than the general path needs for a dict.
_MOST_REPEATS_IN_ROW = 1024  # The labels of more members than that are in no cache.
MOST_LAYOUTS = 64  # Making another takes less time than any trainer's call.

_DECLINED = float(np.int64(DECLINED_BITS).view(np.float64))
_NUMBERS = Kind.NUMBER, Kind.WIDE_NUMBER
_VALUE_TYPES: dict[ValueKind, tuple[type, Kind]] = {
    ValueKind.FLOAT: (float, Kind.WIDE_NUMBER),
    ValueKind.INTEGER: (int, Kind.WIDE_NUMBER),
    ValueKind.BOOLEAN: (bool, Kind.BOOLEAN),
    ValueKind.TEXT: (str, Kind.TEXT),
    ValueKind.FLOAT32: (np.float32, Kind.WIDE_NUMBER),
}


class Field(NamedTuple):
    request: Request
    content: Kind
    is_label_feature: bool  # Whether the model has labels for it, even if the column holds codes.
    is_read: bool  # Otherwise only the kind of its values is checked.

    @property
    def position(self) -> int:
        return self.request.column

    @property
    def has_labels(self) -> bool:
        return self.is_read and self.request.reading.encoding is not None

    @property
    def tells_nulls_apart(self) -> bool:
        """Whether NaN, None and `pandas.NA` may be different labels, as they are to a Pipeline."""
        return self.is_read and isinstance(self.request.reading.encoding, FoldedEncoding)

    @property
    def accepted(self) -> frozenset[Kind]:
        """Return the kinds of value that the general path would read in the same way."""
        if self.content is Kind.CATEGORY:
            return frozenset({Kind.WIDE_NUMBER, Kind.BOOLEAN, Kind.TEXT})
        if self.content in (Kind.TEXT, Kind.BOOLEAN):
            return frozenset({self.content})
        return frozenset({Kind.WIDE_NUMBER} if self.is_label_feature else {Kind.WIDE_NUMBER, Kind.BOOLEAN})

    def may_take(self, content: Content) -> bool:
        """Return whether a column of that content is worth reading. Native code checks each of its values."""
        if content is self.content:
            return True
        return content in (*_NUMBERS, Kind.BOOLEAN, Kind.MISSING) and self.content is not Kind.CATEGORY

    def takes_all(self, content: Content) -> bool:
        """Return whether every value of such a column is of a kind that it accepts."""
        return content is self.content or (content in _NUMBERS and self.content in _NUMBERS)

    def can_be_cast(self, content: Content) -> bool:
        """Return whether such a column of numbers may simply be cast to float64."""
        needs_care = content is Kind.WIDE_NUMBER and (
            self.request.reading.to_float32 or self.content is not content
        )
        return self.content in _NUMBERS and not self.has_labels and not needs_care

    def widened(self, schema: Schema) -> Field:
        """Return the field that takes 64-bit integers as well, if this one takes narrower numbers."""
        if self.content is not Kind.NUMBER:
            return self
        position, reading = self.request
        if reading.encoding is None and schema.rounds_wide_integers_once:
            reading = reading._replace(to_float32=True)
        return self._replace(request=Request(position, reading), content=Kind.WIDE_NUMBER)


def fields_of(matched: Sequence[FeatureColumn], used: Sequence[int], unseen: Unseen) -> list[Field]:
    """Return a field for each of a model's features."""
    read = set(features_to_read(matched, used, unseen))
    return [
        Field(column.request, column.content, bool(column.labels), feature in read)
        for feature, column in enumerate(matched)
    ]


def rows_worth_reading(fields: Sequence[Field], *, in_dicts: bool) -> float:
    """Return the most rows for which repeated lookups cost less than the general path. It may be infinite."""
    labelled = [field for field in fields if field.has_labels]
    repeats = len(labelled) - len({field.position for field in labelled})
    if repeats <= (_FEW_REPEATS_IN_ROW if in_dicts else 0):
        return math.inf
    are_categories = all(field.content is Kind.CATEGORY for field in labelled)
    return 0 if repeats > _MOST_REPEATS_IN_ROW else _MOST_REPEATS_IN_CALL[are_categories] // repeats


class FieldTable:
    """All that native code is told of some fields, but for where their values are."""

    def __init__(
        self,
        addresses: Addresses,
        fields: Sequence[Field],
        names: tuple[str, ...] = (),
        locate: Locate | None = None,
    ) -> None:
        """Take fields whose positions are among the `names`. Without `locate`, a frame must have those."""
        self.fields = fields
        self.row_limit = min(
            MOST_ROWS, _MOST_CELLS // len(fields), rows_worth_reading(fields, in_dicts=False)
        )
        self._addresses = addresses
        self._names = names
        self._positions = [field.position for field in fields]
        self._locate = locate
        self._referents: list[object] = []
        self._records = np.array(list(map(self._record, fields)), FIELD)

    def positions_in(self, names: tuple[str, ...]) -> Sequence[int] | None:
        """Return each field's position among a frame's names, or None if the general path must find them."""
        if names == self._names:
            return self._positions
        try:
            return self._locate(names) if self._locate else None
        except InputError:
            return None

    def null_codes(self, are_numbers: Sequence[bool]) -> Any:
        """Return each field's code for a null of Arrow or polars: NaN among numbers, and otherwise None."""
        return np.where(are_numbers, self._records["nan_code"], self._records["none_code"])

    def reader(self, function: str, referents: object = None, **sources: Sequence[float]) -> Read:
        """Return a native reader. Each of the `sources` has one of FIELD's values for every field."""
        records = self._records.copy()
        for name, values in sources.items():
            records[name] = values
        kept = records, self._referents, referents
        context = cpython.make_context(
            READER_CONTEXT, kept, fields=records.ctypes.data, field_count=len(records)
        )
        return cpython.make_function(self._addresses[function], cpython.METH_O, context)

    def _record(self, field: Field) -> tuple[Any, ...]:
        accepted = field.accepted
        reading = field.request.reading
        encoding = reading.encoding if field.is_read else None
        # Whether wider integers are rounded straight to float32 is not known from a column of narrow numbers.
        limit = EXACT_INTEGERS if field.content is Kind.NUMBER and encoding is None else math.inf
        kinds = [kind for kind, (_, content) in _VALUE_TYPES.items() if content in accepted]
        searches = [Search.REMEMBERED] * len(ValueKind)
        codes: list[object] = [None] * len(ValueKind)
        codes[ValueKind.OTHER] = partial(convert_other, accepted, encoding, reading.to_float32, limit)
        record: dict[str, Any] = {"nan_code": math.nan, "none_code": math.nan, "run_length": 1}
        if encoding is not None:
            for kind in kinds:
                searches[kind], codes[kind] = search_for(encoding, _VALUE_TYPES[kind][0])
            record["nan_code"] = _native_code(encoding.find(math.nan))
            record["none_code"] = _native_code(encoding.find(None))
            record["unseen_code"] = _native_code(encoding.find(object()))
        self._referents.append(codes)
        record |= {
            "null_code": record["nan_code"],
            "is_category": field.content is Kind.CATEGORY,
            "accepted_kinds": sum(1 << kind for kind in kinds),
            "rounds_integers": reading.to_float32,
            "integer_limit": limit,
            "has_labels": encoding is not None,
            "searches": searches,
            "codes": list(map(id, codes)),
        }
        return tuple(record.get(name, 0) for name in FIELD.names or ())


def _native_code(finding: Finding) -> float:
    return _DECLINED if finding.error else finding.code


def cast_by_field(matrix: Array, positions: Sequence[int] | None) -> Array:
    """Return a library's own matrix of a frame as a reader's. `positions` is None if they are in order."""
    if positions is not None:
        matrix = matrix.T[positions].T
    return matrix if matrix.dtype.kind == "f" else matrix.astype(np.float64)


def unless_in_order(positions: Sequence[int]) -> list[int] | None:
    return None if list(positions) == list(range(len(positions))) else list(positions)
