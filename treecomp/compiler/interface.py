"""The calling convention: what stored code and the runtime that calls it must agree on."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np

from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64, POINTER, U8, PointerTo
from treecomp.compiler.tables import record

ABI = 8  # Stored code of any other number is never run. Its forest is compiled again.


class ColumnType(IntEnum):
    """The types of input that kernels read as it is."""

    FLOAT64 = 0
    FLOAT32 = 1
    INT64 = 2
    INT32 = 3
    INT16 = 4
    INT8 = 5
    UINT32 = 6
    UINT16 = 7
    UINT8 = 8
    ROUNDED_INT64 = 9  # It goes straight to float32. By way of float64 it would be rounded twice.

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.name.removeprefix("ROUNDED_").lower())


FLOAT_TYPES = ColumnType.FLOAT64, ColumnType.FLOAT32

# Where the values of one column are.
COLUMN = record(
    address="<i8",  # Of the first row's.
    stride="<i8",  # In bytes, from row to row.
    type="<i8",  # A ColumnType.
    # 0, or the address in bits of an Arrow validity bitmap: a bit for each row, 0 where it is missing.
    validity="<i8",
)

# Code with `KernelConfig.sparse` also takes one COLUMN of this type in place of all the others. Its address
# is that of a CSR_MATRIX, and its stride is the matrix's row at which the call starts.
SPARSE_TYPE = -1
CSR_MATRIX = record(
    values="<i8",
    value_type="<i8",  # FLOAT64 or FLOAT32.
    features="<i8",  # SciPy's `indices`.
    row_starts="<i8",  # SciPy's `indptr`.
    index_type="<i8",  # Of both: INT64 or INT32.
    entry_count="<i8",
)

# What makes the masks of a model's numeric conditions in place of its own binning, as an ensemble does.
MASK_MAKER = record(function="<i8", context="<i8")
MAKE_MASKS = Signature(context=POINTER, first_row=I64, masks=PointerTo(U8, no_alias=True))  # For one block.

# What an ensemble gives a member whose row kernel is to score all the rows of a call.
FEW_ROWS = record(
    keys="<i8",  # 0, or the address of the first row's numeric keys, which the member then does not make.
    key_stride="<i8",
    ahead_start="<i8",  # The addresses of the next member's tables, which are fetched meanwhile.
    ahead_end="<i8",
)

# A status: a row had a value that the model refuses. Statuses are bits, which can be joined.
REFUSED_VALUE = 4

# Runs a model's task on rows, and returns 0 or a status. Its caller sets the default float mode.
DRIVER = Signature(
    I64,
    tables=POINTER,
    # The model's own machine code, in executable memory. SHAP tasks have none, and take their options here.
    tree_code=POINTER,
    first_iteration=I64,
    end_iteration=I64,
    columns=PointerTo(COLUMN),
    row_count=I64,
    margins=POINTER,  # Null, or what replaces the base margins. It is laid out like the raw scores.
    mask_maker=POINTER,  # Null, or a MASK_MAKER. It is only for scores, and for dense columns.
    few_rows=POINTER,  # Null, or a FEW_ROWS. Likewise.
    out=POINTER,
    raw=I64,  # Whether to skip the link function.
)
# The same for a matrix of floats with all the model's features, used or not. Strides are in bytes.
MATRIX_DRIVER = Signature(
    I64,
    tables=POINTER,
    tree_code=POINTER,
    first_iteration=I64,
    end_iteration=I64,
    address=I64,
    row_count=I64,
    row_stride=I64,
    column_stride=I64,
    column_type=I64,
    out=POINTER,
    raw=I64,
)
