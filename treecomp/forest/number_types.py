"""The type of number that each of a Pipeline's steps computes in, given the types of its input columns.

A scaler computes in float32 if the columns that it gets have float32 as their common type, and its results
then differ from those for the same values as float64. `TypeNode`s record how types flow through the steps,
so that a folded model can tell which steps would do so, without scikit-learn.

    columns  0: float32  1: int8  2: float64
    nodes    3: FLOATS(0, 1) is float32    4: COMMON(3, 2) is float64
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple

import numpy as np

DType = np.dtype[Any]

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
INT64: DType = np.dtype(np.int64)
OBJECT: DType = np.dtype(object)


class TypeRule(StrEnum):
    """How a node's type follows from the common type of its operands."""

    COMMON = auto()
    INTERLEAVED = auto()  # As pandas makes an array of a frame: booleans beside numbers become objects.
    FLOATS = auto()  # Anything but NumPy's floats becomes float64, as in scikit-learn's `check_array`.
    BY_COLUMN = auto()  # The first operand's, a column's own. For Arrow, the second's, that of all columns.
    UFUNC = auto()  # The narrowest float that holds it.
    SCALED = auto()  # Times a float.
    MULTIPLIED = auto()  # Times an integer. Narrow integers would overflow, and are refused.
    ROUNDS_INTEGERS = auto()  # They become float32, and anything else float64.
    REFUSES_INTEGERS = auto()
    REFUSES_FLOAT32 = auto()


class TypeNode(NamedTuple):
    rule: str  # A `TypeRule`, or the name of a dtype that it always has.
    operands: tuple[int, ...] = ()  # Indices among the input columns, and after those the earlier nodes.


class ColumnTypes(NamedTuple):
    dtypes: tuple[DType, ...]
    is_arrow: bool = False  # A polars frame or an Arrow table, which scikit-learn must convert first.


def node_type(node: TypeNode, known: Sequence[DType | None], columns: ColumnTypes) -> DType | None:
    """Return a node's type, or None if its rule refuses the operands.

    `known` has the types of the columns and of the earlier nodes.
    """
    if not node.operands:
        return np.dtype(node.rule)
    operands = node.operands
    if node.rule == TypeRule.BY_COLUMN:
        operands = operands[1:] if columns.is_arrow else operands[:1]
    distinct = {known[operand] for operand in operands}
    if any(dtype is None for dtype in distinct):
        return None
    common: DType = np.result_type(*distinct)
    is_integer = common.kind in "iu"
    is_still_arrow = columns.is_arrow and min(operands) < len(columns.dtypes)
    match node.rule:
        case TypeRule.INTERLEAVED if np.dtype(bool) in distinct and len(distinct) > 1:
            return common if columns.is_arrow else OBJECT
        case TypeRule.FLOATS | TypeRule.SCALED if is_still_arrow:
            return FLOAT64
        case TypeRule.MULTIPLIED if is_still_arrow:
            return np.result_type(common, np.int64)
        case TypeRule.FLOATS | TypeRule.SCALED if common.kind != "f":
            return FLOAT64
        case TypeRule.UFUNC:
            common = np.result_type(common, np.float16)
        case TypeRule.MULTIPLIED if is_integer and common != np.int64:
            return None
        case TypeRule.MULTIPLIED if common.kind == "b":
            return INT64
        case TypeRule.ROUNDS_INTEGERS:
            return FLOAT32 if is_integer else FLOAT64
        case TypeRule.REFUSES_INTEGERS if is_integer:
            return None
        case TypeRule.REFUSES_FLOAT32 if common == FLOAT32:
            return None
    return common


def all_types(nodes: Sequence[TypeNode], columns: ColumnTypes) -> list[DType | None]:
    """Return the type of each column, and then of each node."""
    known: list[DType | None] = list(columns.dtypes)
    for node in nodes:
        known.append(node_type(node, known, columns))
    return known


def unfollowed_node(nodes: Sequence[TypeNode], columns: ColumnTypes) -> TypeNode | None:
    """Return the first node whose type no folded model allows for, if any.

    Those allow for float32 and float64, and for any type that a step has whatever the input's.
    """
    count = len(columns.dtypes)
    usual_types = all_types(nodes, ColumnTypes((FLOAT64,) * count))[count:]
    for node, dtype, usual in zip(nodes, all_types(nodes, columns)[count:], usual_types, strict=True):
        if dtype is None or (dtype.kind == "f" and dtype not in (FLOAT32, FLOAT64, usual)):
            return node
    return None


def is_float32(dtype: DType | None) -> bool:
    return dtype is not None and dtype == FLOAT32
