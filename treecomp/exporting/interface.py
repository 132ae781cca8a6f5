"""The C functions of an exported model, for both its code and its header. docs/c.md describes them."""

from __future__ import annotations

from treecomp.compiler.interface import ColumnType
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I32, U64, PointerTo, Type

UNSUPPORTED_CPU = 2  # A status. The driver's own are 0, OUT_OF_MEMORY and REFUSED_VALUE.

SUPPORTED = Signature(I32)
ROW_TYPES = {"predict": ColumnType.FLOAT64, "predict_float": ColumnType.FLOAT32}  # By the function's suffix.


def predict_signature(row_type: ColumnType) -> Signature:
    rows = PointerTo(Type.of(row_type.dtype), const=True)
    return Signature(I32, rows=rows, count=U64, raw=I32, out=PointerTo(F64))
