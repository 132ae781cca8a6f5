"""Fields: what a reader does with one column, and the table that tells native code so."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from treecomp.compiler.python.tables import ABSENT, FIELD, READER_CONTEXT, Storage, ValueKind
from treecomp.forest import Array
from treecomp.inputs import Request, Unseen
from treecomp.inputs.content import Kind
from treecomp.inputs.frame import FeatureColumn, features_to_read
from treecomp.runtime.small_calls import cpython
from treecomp.runtime.small_calls.readers.codes import convert_other, label_codes

Addresses = Mapping[str, int]  # Of a linked kernel's functions.

_VALUE_TYPES: dict[ValueKind, tuple[type, Kind]] = {
    ValueKind.FLOAT: (float, Kind.WIDE_NUMBER),
    ValueKind.INTEGER: (int, Kind.WIDE_NUMBER),
    ValueKind.BOOLEAN: (bool, Kind.BOOLEAN),
    ValueKind.TEXT: (str, Kind.TEXT),
}


class Reader(NamedTuple):
    layout: Hashable  # With its fields, it tells this reader from others for the same class of input.
    read: Callable[[Any], Array | None]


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
    def refuses_missing(self) -> bool:
        encoding = self.request.reading.encoding
        return self.is_read and encoding is not None and encoding.codebook.refuses_missing

    @property
    def accepted(self) -> frozenset[Kind]:
        """The kinds of value that the general path would read in the same way."""
        if self.content is Kind.CATEGORY:
            return frozenset({Kind.WIDE_NUMBER, Kind.BOOLEAN, Kind.TEXT})
        if self.content in (Kind.TEXT, Kind.BOOLEAN):
            return frozenset({self.content})
        return frozenset({Kind.WIDE_NUMBER} if self.is_label_feature else {Kind.WIDE_NUMBER, Kind.BOOLEAN})


class Source(NamedTuple):
    """Where a field's values are. FIELD has the meaning of each."""

    position: int = ABSENT
    block_row: int = ABSENT
    storage: int = ABSENT
    type_number: int = ABSENT
    mask_position: int = ABSENT
    dictionary_storage: int = ABSENT
    dictionary_position: int = ABSENT


def fields_of(matched: Sequence[FeatureColumn], used: Sequence[int], unseen: Unseen) -> list[Field]:
    """A field for each of a model's features."""
    read = set(features_to_read(matched, used, unseen))
    return [
        Field(column.request, column.content, bool(column.labels), feature in read)
        for feature, column in enumerate(matched)
    ]


def reader_context(
    fields: Sequence[Field], sources: Mapping[int, Source], keys: Sequence[Hashable] | None = None
) -> cpython.Context:
    """`sources` is by a field's number, which is its column of the matrix. Those without one are skipped.

    `keys` are a dict's, by position.
    """
    records = []
    referents: list[object] = [keys]
    for output, source in sources.items():
        field = fields[output]
        accepted = field.accepted
        reading = field.request.reading
        rounds_integers = reading.to_float32
        encoding = reading.encoding if field.has_labels else None
        kinds = [kind for kind, (_, content) in _VALUE_TYPES.items() if content in accepted]
        codes: list[object] = [None] * len(ValueKind)
        codes[ValueKind.OTHER] = partial(convert_other, accepted, encoding, rounds_integers)
        if encoding is not None:
            holds_float32 = Storage.FLOAT32 in (source.storage, source.dictionary_storage)
            for kind in kinds:
                value_type = (
                    np.float32 if holds_float32 and kind is ValueKind.FLOAT else _VALUE_TYPES[kind][0]
                )
                codes[kind] = label_codes(encoding, value_type)
        referents.append(codes)
        record = {
            **source._asdict(),
            "output": output,
            "key": 0 if keys is None else id(keys[field.position]),
            "accepted_kinds": sum(1 << kind for kind in kinds),
            "rounds_integers": rounds_integers,
            "has_labels": encoding is not None,
            "codes": list(map(id, codes)),
        }
        records.append(tuple(map(record.get, FIELD.names or ())))
    table = np.array(records, FIELD)
    return cpython.make_context(
        READER_CONTEXT, (table, referents), fields=table.ctypes.data, field_count=len(table)
    )
