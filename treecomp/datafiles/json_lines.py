"""JSON Lines: an object on each line.

A field can first appear, or first hold a fraction, on the last line. So each file is read twice, a few
megabytes at a time: once for its fields and their types, and once for the values.

Arrow does both, but gives a field one type. A field of several, or with integers that a float would round,
is *retyped*: Python reads it, and gives each value as the text that the file has for it.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from treecomp.datafiles.common_types import TypesByName, widen
from treecomp.datafiles.decoding import read_chunks
from treecomp.datafiles.parts import DataPart
from treecomp.datafiles.selection import Cells, ColumnSelection, ColumnSelector, folded
from treecomp.datafiles.source import DataFile, Format, open_data_file
from treecomp.errors import InputError
from treecomp.forest.rounding import EXACT_INTEGERS

_REMEDY = "Write one whole object on each line."
_NOT_AN_OBJECT = "The line is not one whole JSON object"
_STRING_OR_NAN = re.compile(rb'("(?:[^"\\\n]|\\.)*+")|-?NaN')
_LONG_INTEGER = re.compile(rb":\s*-?\d{16,}\s*[,}]")


class _Lines(NamedTuple):
    """The lines of a chunk that are not blank."""

    file_name: str
    texts: list[bytes]
    numbers: NDArray[np.int64]


class _FieldTypes(NamedTuple):
    """Those of one file, in the order in which they first appear."""

    types: TypesByName  # None for a retyped one.
    have_one_order: bool  # Whether the first object has all of them.


class JsonReader:
    """Reads the JSON files of one data set. Spark leaves out nulls, so a whole file can lack a field."""

    def __init__(self, parts: Sequence[DataPart], selector: ColumnSelector) -> None:
        self._parts = parts
        self._selector = selector
        self._fields_by_file: dict[str, _FieldTypes] = {}
        self._all_names: dict[str, None] = {}  # An ordered set.

    def read(self, file: DataFile) -> Iterator[Cells]:
        if not self._fields_by_file:
            self._scan_all(file)
        fields = self._scan(file)
        present = {folded(name) for name in fields.types}
        absent = {name: pa.null() for name in self._all_names if folded(name) not in present}
        types = fields.types | absent
        names = list(types)
        is_ordered = fields.have_one_order and not absent
        selection = self._selector.select(file, names, len(names), is_ordered=is_ordered)
        twins = _other_spellings(names, selection)
        wanted = {names[column]: types[names[column]] for column in (*selection.columns, *twins)}
        retyped = frozenset(column for column in selection.columns if types[names[column]] is None)
        for lines, progress in self._read_lines(file):
            arrays = _read_fields(lines, wanted)
            for twin, column in twins.items():
                _check_one_spelling(lines, arrays, names[column], names[twin])
            columns = {column: arrays[names[column]] for column in selection.columns}
            yield Cells(selection, columns, lines.numbers, progress, "line", retyped=retyped)

    def _scan_all(self, file: DataFile) -> None:
        self._scan(file)
        for part in self._parts:
            if part.name != file.name and Path(part.name).is_file():  # A pipe can be opened only once.
                with open_data_file(part) as other:
                    if other.format is Format.JSON_LINES:
                        self._scan(other)

    def _scan(self, file: DataFile) -> _FieldTypes:
        if file.name in self._fields_by_file:
            return self._fields_by_file[file.name]
        types: TypesByName = {}
        first_names: list[str] | None = None
        long_names: set[str] = set()
        for lines, _ in self._read_lines(file):
            if first_names is None:
                first_names = list(_objects(lines._replace(texts=lines.texts[:1]))[0])
            for name, values in _infer_fields(lines).items():
                widen(
                    types, name, None if values is None else _without_timestamps(values.type), otherwise=None
                )
                if values is not None and _has_long_integers(values, lines):
                    long_names.add(name)
        types.update({name: None for name in long_names if types[name] == pa.float64()})
        self._all_names.update(dict.fromkeys(types))
        self._fields_by_file[file.name] = _FieldTypes(types, first_names == list(types))
        return self._fields_by_file[file.name]

    def _read_lines(self, file: DataFile) -> Iterator[tuple[_Lines, float | None]]:
        """Yield them from the file's start, each time with the fraction of it that has been read."""
        first_line = 1
        with open_data_file(DataPart(str(file.path), {}), name=file.name) as again:
            for chunk in read_chunks(again, self._selector.options.encoding):
                texts = [text.strip() for text in _with_nan_as_null(chunk.data).split(b"\n")]
                numbers = first_line + np.flatnonzero(list(map(len, texts)))
                first_line += chunk.line_count
                if len(numbers):
                    yield _Lines(file.name, list(filter(None, texts)), numbers), again.progress()


def _other_spellings(names: Sequence[str], selection: ColumnSelection) -> dict[int, int]:
    """Return the fields that nothing reads but that are spelt like one that is read, each with that one."""
    read = {*selection.inputs.values(), *selection.verbatim}
    features_and_key = {*selection.inputs.values(), selection.key}
    by_folded = {folded(name): column for column, name in enumerate(names) if column in read}
    twins = {column: by_folded.get(folded(name)) for column, name in enumerate(names)}
    return {
        twin: column
        for twin, column in twins.items()
        if column is not None
        and twin != column
        and twin not in features_and_key
        and (column in features_and_key or twin not in read)
    }


def _check_one_spelling(lines: _Lines, arrays: dict[str, pa.Array], name: str, twin: str) -> None:
    """Refuse a line that has only the other spelling of a field, whose value would count as missing."""
    is_respelt = pc.and_(arrays[name].is_null(), arrays[twin].is_valid())
    if (row := pc.index(is_respelt, True).as_py()) >= 0:
        raise InputError(
            f"{lines.file_name}, line {lines.numbers[row]}: it has {twin!r}, where other lines have "
            f"{name!r}. Spell the field in one way."
        )


def _with_nan_as_null(data: bytes) -> bytes:
    """Replace NaN with null. Python's `json` writes it for a missing value, and Arrow may refuse it."""
    if b"NaN" not in data:
        return data
    return _STRING_OR_NAN.sub(lambda match: match[1] or b"null", data)


def _has_long_integers(values: pa.Array, lines: _Lines) -> bool:
    """Return whether some would lose digits as floats, or have done so."""
    if values.type not in (pa.int64(), pa.float64()) or values.null_count == len(values):
        return False
    is_long = any(abs(extreme) >= EXACT_INTEGERS for extreme in pc.min_max(values).as_py().values())
    return is_long and any(map(_LONG_INTEGER.search, lines.texts))


def _infer_fields(lines: _Lines) -> dict[str, pa.Array | None]:
    """Return each field's values, or None if no one type holds them."""
    try:
        return dict(_read_with_arrow(lines.texts, None))
    except pa.ArrowException:
        objects = _objects(lines)
    fields: dict[str, pa.Array | None] = {}
    for name in dict.fromkeys(name for each in objects for name in each):
        try:
            alone = [json.dumps({name: each.get(name)}).encode() for each in objects]
            fields |= _read_with_arrow(alone, None)
        except pa.ArrowException:
            fields[name] = None
    return fields


def _read_fields(lines: _Lines, types: TypesByName) -> dict[str, pa.Array]:
    schema = pa.schema({name: each for name, each in types.items() if each is not None})
    try:
        arrays = _read_with_arrow(lines.texts, schema)
    except pa.ArrowException:  # Python takes more, such as Infinity.
        arrays = {}
    if unread := types.keys() - arrays.keys():
        objects = _objects(lines)
        for name in unread:
            values = [row.get(name) for row in objects]
            if types[name] is None:
                arrays[name] = pa.array(list(map(_as_text, values)), pa.string())
            else:
                arrays[name] = pa.array(values, types[name])
    return arrays


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _objects(lines: _Lines) -> list[dict[str, Any]]:
    """Parse each line in Python, which tells the line of a fault."""
    objects = []
    for text, number in zip(lines.texts, lines.numbers, strict=False):
        try:
            objects.append(json.loads(text, object_pairs_hook=_without_repeats))
            if not isinstance(objects[-1], dict):
                raise ValueError(_NOT_AN_OBJECT)
        except (ValueError, RecursionError) as error:
            cause = f"{_NOT_AN_OBJECT} ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            raise InputError(f"{lines.file_name}, line {number}: {cause}. {_REMEDY}") from None
    return objects


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"The field {max(names, key=names.count)!r} is given twice")
    return fields


def _read_with_arrow(texts: list[bytes], schema: pa.Schema | None) -> dict[str, pa.Array]:
    """Return the fields of the schema, or without one all of them, with the types that Arrow infers."""
    import pyarrow.json

    # Arrow takes any run of JSON values, whatever the lines.
    if not all(text.startswith(b"{") and text.endswith(b"}") for text in texts):
        raise pa.ArrowInvalid(_NOT_AN_OBJECT)
    data = b"\n".join(texts)
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior="infer" if schema is None else "ignore"),
    )
    if len(table) != len(texts):
        raise pa.ArrowInvalid(_NOT_AN_OBJECT)
    return {name: table[name].combine_chunks() for name in table.column_names}


def _without_timestamps(found: pa.DataType) -> pa.DataType:
    """Return the type with text for its times. Arrow takes "2024-01-31" for one, though it is a label."""
    if pa.types.is_timestamp(found):
        return pa.string()
    if pa.types.is_list(found):
        return pa.list_(_without_timestamps(found.value_type))
    if pa.types.is_struct(found):
        return pa.struct({child.name: _without_timestamps(child.type) for child in found})
    return found
