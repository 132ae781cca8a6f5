"""How planners hand data to kernels: groups of typed tables, laid out in one buffer of bytes.

A group is a dataclass whose fields are single numbers and arrays:

    class ExampleTables(TableGroup, section=Section.MODEL):
        tree_count: int = number()
        bounds: Array = array("<f8")

The buffer starts with a section for each group, at a fixed offset. A section holds the group's numbers and
the offsets of its arrays, which follow, aligned. There are no addresses, so the buffer can be stored and
mapped anywhere. `table_view.py` reads it from generated code. Any change to a group needs a new `ABI`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, fields
from enum import IntEnum
from typing import Any, ClassVar, dataclass_transform

import numpy as np

from treecomp.compiler.llvm.types import ALIGNMENT, as_bytes
from treecomp.errors import UnsupportedModelError
from treecomp.forest import Array

MAX_TABLE_BYTES = 1 << 31  # Records hold 32-bit offsets.
SECTION_BYTES = 128


class Section(IntEnum):
    """The section of a group that a model lacks is all zeros."""

    MODEL = 0
    NUMERIC = 1
    CATEGORICAL = 2
    ROW_BINS = 3
    SIMD_TOP = 4
    ROW = 5
    BLOCK = 6
    LINEAR = 7
    SHAP = 8
    SPARSE = 9
    WALK = 10
    COMBINATIONS = 11
    BACKGROUND = 12


def number(dtype: str = "<i8", *, default: Any = MISSING) -> Any:
    """Declare a field of a group that is one number."""
    return field(default=default, metadata={"number": np.dtype(dtype)})


def array(element: str | np.dtype[Any]) -> Any:
    """Declare a field of a group that is an array. It is stored flat, in C order."""
    return field(metadata={"element": np.dtype(element)})


def optional_array(element: str | np.dtype[Any]) -> Any:
    """Declare an array that is empty unless it is given."""
    return field(default_factory=list, metadata={"element": np.dtype(element)})


def record(**field_types: Any) -> np.dtype[Any]:
    """Return the dtype of a structure, padded as in C."""
    return np.dtype(list(field_types.items()), align=True)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(number, array))
class TableGroup:
    SECTION: ClassVar[Section]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, section: Section) -> None:
        """Make the group a frozen dataclass that takes keywords."""
        cls.SECTION = section
        dataclass(frozen=True, kw_only=True)(cls)

    @classmethod
    @functools.cache
    def section_record(cls) -> np.dtype[Any]:
        """Return the section's dtype: for each field, its number or the offset of its array."""
        layout = record(**{each.name: each.metadata.get("number", "<i8") for each in fields(cls)})
        assert layout.itemsize <= SECTION_BYTES
        return layout

    @classmethod
    @functools.cache
    def array_elements(cls) -> dict[str, np.dtype[Any]]:
        return {each.name: each.metadata["element"] for each in fields(cls) if "element" in each.metadata}

    @classmethod
    def section(cls, buffer: Array) -> Any:
        """Return the group's section of an assembled buffer, as a NumPy record that views it."""
        layout = cls.section_record()
        return buffer[cls.SECTION * SECTION_BYTES :][: layout.itemsize].view(layout)[0]

    @classmethod
    def read_array(cls, buffer: Array, name: str, length: int) -> Array:
        element = cls.array_elements()[name]
        return buffer[cls.section(buffer)[name] :][: length * element.itemsize].view(element)


def assemble(groups: Iterable[TableGroup]) -> Array:
    """Lay the groups out in one aligned buffer."""
    pieces: list[tuple[int, Array]] = []  # Each with its offset.
    size = len(Section) * SECTION_BYTES
    for group in groups:
        section_fields = dict(vars(group))
        for name, element in group.array_elements().items():
            table = np.ascontiguousarray(section_fields[name], element).ravel()
            pieces.append((size, table))
            section_fields[name] = size
            size += round_up(table.nbytes, ALIGNMENT)
        section = np.array([tuple(section_fields.values())], group.section_record())
        pieces.append((group.SECTION * SECTION_BYTES, section))
    require_room(size)

    buffer = aligned_empty(size)
    buffer[:] = 0
    for offset, piece in pieces:
        buffer[offset : offset + piece.nbytes] = as_bytes(piece)
    return buffer


def aligned_empty(size: int) -> Array:
    """Allocate so many aligned bytes, with any content."""
    unaligned = np.empty(size + ALIGNMENT, np.uint8)
    return unaligned[-unaligned.ctypes.data % ALIGNMENT :][:size]


def require_room(size: int) -> None:
    if size >= MAX_TABLE_BYTES:
        raise UnsupportedModelError(
            f"The model needs {size >> 20:,} MiB of tables, and the limit is {MAX_TABLE_BYTES >> 20:,} MiB. "
            "Train it with fewer trees or fewer categories."
        )


def records(dtype: np.dtype[Any], count: int, **field_values: Any) -> Array:
    """Make records from an array, or one value, for each field. Other fields are zero."""
    table = np.zeros(count, dtype)
    for name, values in field_values.items():
        table[name] = values
    return table


def divide_up(count: int, size: int) -> int:
    """Count the pieces of `size` that hold `count` things."""
    return -(-count // size)


def round_up(count: int, size: int) -> int:
    return divide_up(count, size) * size
