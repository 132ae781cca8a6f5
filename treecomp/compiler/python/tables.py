"""What the entry and the readers are told about the interpreter, the model and the input."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

import numpy as np

from treecomp.compiler.tables import record

# How some objects start. The runtime checks these before it uses any of this code.
OBJECT = record(references="<i8", type="<i8")
NUMBER_OBJECT = record(references="<i8", type="<i8", value="<i8")  # A float, or a NumPy scalar.
NUMPY_ARRAY = record(
    references="<i8", type="<i8", data="<i8", rank="<i4", shape="<i8", strides="<i8", base="<i8", dtype="<i8"
)
NUMPY_DTYPE = record(head=("<i8", 3), kind="u1", letter="u1", byte_order="u1", flags="u1", number="<i4")

CPYTHON_FUNCTIONS = (
    "Py_DecRef",
    "Py_IncRef",
    "PyCapsule_GetPointer",
    "PyDict_GetItem",
    "PyErr_Clear",
    "PyErr_Occurred",
    "PyEval_RestoreThread",
    "PyEval_SaveThread",
    "PyFloat_FromDouble",
    "PyList_GetItem",
    "PyLong_AsLongLongAndOverflow",
    "PyLong_FromLongLong",
    "PyObject_CallOneArg",
    "PyObject_Size",
    "PyTuple_GetItem",
    "PyUnicode_AsUTF8AndSize",
    "PyUnicode_FromStringAndSize",
)
_TYPES: list[type] = [bool, dict, float, int, list, str, tuple, np.float64, np.float32, np.int64]
KNOWN_OBJECTS: dict[str, object] = {
    "none": None,
    "true": True,
    "false": False,
    "array_type": np.ndarray,
    "numpy_str_type": np.str_,
    **{f"{each.__name__}_type": each for each in _TYPES},
}
NUMPY_TYPE_COUNT = 18  # NumPy's numbers for the dtypes of numbers and objects are below this.
# The address of each.
INTERPRETER = record(
    **dict.fromkeys([*CPYTHON_FUNCTIONS, *KNOWN_OBJECTS], "<i8"),
    **dict.fromkeys(["PyArray_New", "capsule_type", "csr_type", "arrow_stream_name"], "<i8"),
    storages=("<i8", NUMPY_TYPE_COUNT),  # By NumPy's number for a dtype: its Storage, or ABSENT.
)

ENTRY_CONTEXT = record(
    interpreter="<i8",
    # The model.
    matrix_driver="<i8",
    sparse_driver="<i8",  # 0 if CSR matrices are declined.
    tables="<i8",
    tree_code="<i8",
    default_iteration_count="<i8",
    raw="<i8",
    feature_count="<i8",
    missing_value="<f4",  # NaN if there is none.
    declines_tiny_values="<i8",  # In a CSR matrix.
    # An ensemble has SCORE_TILES for its `matrix_driver`, and a LOADED_PLAN for its `tables`.
    member_count="<i8",
    features="<i8",
    threads="<i8",
    # The size of a small call.
    most_rows="<i8",
    most_sparse_rows="<i8",
    most_rows_with_gil="<i8",
    # The result.
    result_rank="<i8",
    result_width="<i8",
    result_type="<i8",  # NumPy's number for the dtype.
)


class ValueKind(IntEnum):
    """The Python values that a reader tells apart. None and NaN are missing values in any field."""

    FLOAT = 0
    INTEGER = 1
    BOOLEAN = 2
    TEXT = 3
    FLOAT32 = 4  # As a label, it means more than the float that it equals.
    OTHER = 5


class Storage(IntEnum):
    """How the cells of a column lie in memory. Those of NumPy are named after their dtypes."""

    FLOAT64 = 0
    FLOAT32 = 1
    INT8 = 2
    INT16 = 3
    INT32 = 4
    INT64 = 5
    UINT8 = 6
    UINT16 = 7
    UINT32 = 8
    UINT64 = 9
    BOOL = 10
    OBJECT = 11
    ARROW_BOOL = 12
    ARROW_NULL = 13
    ARROW_STRING = 14
    ARROW_LARGE_STRING = 15
    ARROW_STRING_VIEW = 16

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.name.lower())


NUMBER_STORAGES = tuple(storage for storage in Storage if storage < Storage.BOOL)


class Search(IntEnum):
    """How a reader finds the codes of one kind of value."""

    REMEMBERED = 0  # In a dict, which it calls for a label that the dict lacks.
    EXACT = 1  # In a dict of all the labels. Any other value is unseen.
    HASHED = 2


ABSENT = -1  # In place of a Storage or an index.
# The bits of a NaN that stands for no value. Data that holds this very NaN just takes the general path.
DECLINED_BITS = 0x7FF8_DEC1_14ED_0001

# How a reader fills one column of its matrix.
FIELD = record(
    # Where the values are.
    key="<i8",  # The address of their key in a dict.
    position="<i8",  # In a tuple, a frame or an Arrow batch.
    storage="<i8",  # In an Arrow batch, where ABSENT skips the column. For a tuple, what its floats were.
    dictionary_storage="<i8",  # That of the labels, for a column of indices in an Arrow batch.
    unwrap="<i8",  # The address of a function, for a column that is no NumPy array. See `emit_frames.py`.
    run_length="<i8",  # So many fields from this one on are read together. For the later ones it is 0.
    is_category="<i8",  # If so, a bare NumPy array is declined.
    # What becomes of them. A code may be the NaN of DECLINED_BITS.
    accepted_kinds="<i8",  # A bit for each ValueKind.
    rounds_integers="<i8",  # Straight to float32.
    integer_limit="<f8",  # Integers of this size or more are declined.
    has_labels="<i8",
    nan_code="<f8",
    none_code="<f8",
    null_code="<f8",  # For a cell that a mask, a validity bitmap or a negative index marks as missing.
    unseen_code="<f8",  # For an EXACT search.
    searches=("<i8", len(ValueKind)),  # By ValueKind, like the next.
    # The address of a dict from labels to codes. Calling it gives a code, or None to decline. That of OTHER
    # is only called, and fields without labels have it too.
    codes=("<i8", len(ValueKind)),
)

READER_CONTEXT = record(
    interpreter="<i8",
    fields="<i8",
    field_count="<i8",
    # For lists of numbers, which have `field_count` in a row and no fields.
    rounds_integer_lists="<i8",
    rounds_object_lists="<i8",  # Those that hold None.
)
