"""The C functions of an exported model, for both its code and its header. docs/c.md describes them."""

from __future__ import annotations

from treecomp.compiler.interface import ColumnType
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I8, I32, U64, PointerTo, Type

UNSUPPORTED_CPU = 2  # A status. The driver's own are 0, OUT_OF_MEMORY and REFUSED_VALUE.
NOT_FOUND = -1

TEXT = PointerTo(I8, const=True)
SUPPORTED = Signature(I32)
CODE = Signature(F64, feature=U64, label=TEXT)
ROW_TYPES = {"": ColumnType.FLOAT64, "_float": ColumnType.FLOAT32}  # By the end of a function's name.


def scoring_signature(row_type: ColumnType, **options: PointerTo) -> Signature:
    rows = PointerTo(Type.of(row_type.dtype), const=True)
    return Signature(I32, rows=rows, count=U64, **options, raw=I32, out=PointerTo(F64))


def row_types(has_hashes: bool) -> dict[str, ColumnType]:
    """Return those of ROW_TYPES that can hold a model's rows. A hash has more bits than a float32."""
    return {end: each for end, each in ROW_TYPES.items() if each is ColumnType.FLOAT64 or not has_hashes}
