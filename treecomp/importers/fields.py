"""Checked access to the fields of a model file, which may hold anything."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from treecomp.errors import UnsupportedModelError, damaged, require
from treecomp.forest import Array

T = TypeVar("T")
Fields = Mapping[str, Any]

MAX_COUNT = (1 << 31) - 1
_MAX_DIGITS = 100  # Python refuses to convert a very long numeral.


def unknown(description: str) -> UnsupportedModelError:
    """Return the error for something that a later release of the trainer may have added."""
    return UnsupportedModelError(
        f"The model has {description}, which treecomp does not know and which could change its answers. "
        "Upgrade treecomp, or save the model with a release of its trainer that treecomp supports."
    )


def quoted(value: object) -> str:
    """Show a value from the file in a message, however long it is."""
    return repr(value)[:60]


def refuse_unknown(names: Iterable[Any], known: Iterable[Any], noun: str = "field") -> None:
    """Raise if any of the names is not known. `noun` says what they name."""
    if unknown_names := set(names).difference(known):
        raise unknown(f"the {noun} {quoted(min(unknown_names))}")


def get(fields: Fields, key: str, expected_type: type[T], default: T | None = None) -> T:
    """Return a field of that type. Without a default, the field is required."""
    value = fields.get(key, default)
    if not isinstance(value, expected_type):
        raise damaged(f"{key} is {'of the wrong type' if key in fields else 'missing'}")
    return value


def get_list(fields: Fields, key: str, expected_type: type[T], default: list[T] | None = None) -> list[T]:
    values = get(fields, key, list, default)
    require(
        all(isinstance(value, expected_type) for value in values), f"{key} holds an entry of the wrong type"
    )
    return values


def get_count(fields: Fields, key: str, default: int | None = None, *, limit: int = MAX_COUNT) -> int:
    """Return a whole number, which both trainers often write as text.

    `limit` is the most that the trainer can write, so more is damage. For treecomp's limits, see `Limit`.
    """
    value = fields.get(key, default)
    require(value is not None, f"{key} is missing")
    if isinstance(value, bytes):
        value = value.strip(b" \r\n").decode(errors="replace")
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < _MAX_DIGITS:
        value = int(value)
    if type(value) is not int or not 0 <= value <= limit:
        raise damaged(f"{key} is {quoted(value)}, not a whole number from 0 to {limit:,}")
    return value


def json_object(text: str | bytes, fault: str) -> dict[str, Any]:
    """Decode a JSON object. Anything else is damage, which `fault` describes."""
    with suppress(TypeError, ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict):
            return document
    raise damaged(fault)


class ByteReader:
    """Takes little-endian values from the front of the data. Errors call what is being read `part`."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.rest = memoryview(data)

    def take(self, size: int, part: str) -> memoryview:
        require(0 <= size <= len(self.rest), f"it is cut short in {part}, or a count there is wrong")
        taken = self.rest[:size]
        self.rest = self.rest[size:]
        return taken

    def array(self, dtype: np.dtype[Any], count: int, part: str) -> Array:
        return np.frombuffer(self.take(count * dtype.itemsize, part), dtype)

    def struct(self, dtype: np.dtype[Any], part: str) -> dict[str, Any]:
        values = self.array(dtype, 1, part).item()
        return dict(zip(dtype.names or (), values, strict=True))

    def count(self, part: str) -> int:
        return int.from_bytes(self.take(8, part), "little")

    def string(self, part: str) -> str:
        return bytes(self.take(self.count(part), part)).decode(errors="replace")
