"""What the entry and the readers are told about the interpreter, the model and the input."""

from __future__ import annotations

from enum import IntEnum

from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, PointerTo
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
    "PyUnicode_FromStringAndSize",
)
_CONSTANTS = ("none", "true", "false", "arrow_stream_name")
_TYPES = (
    "bool",
    "dict",
    "float",
    "int",
    "list",
    "str",
    "tuple",
    "array",
    "float64",
    "float32",
    "int64",
    "csr",
)
# The address of each.
INTERPRETER = record(
    **dict.fromkeys([*CPYTHON_FUNCTIONS, "PyArray_New", *_CONSTANTS], "<i8"),
    **{f"{name}_type": "<i8" for name in _TYPES},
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
    OTHER = 4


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


ABSENT = -1  # In a field, for what its column does not have.
OWN_CODES = -2  # In place of a dictionary's Storage: the indices are themselves the codes.

# How a reader fills one column of its matrix.
FIELD = record(
    output="<i8",  # That column.
    # Where the values are.
    key="<i8",  # The address of their key in a dict.
    position="<i8",  # In a tuple, a list of arrays or an Arrow batch.
    block_row="<i8",  # In an array with two axes, whose rows are a frame's columns.
    storage="<i8",
    type_number="<i8",  # NumPy's number for the dtype.
    mask_position="<i8",  # Of an array that is true for missing values.
    # For a column of indices: the Storage of the labels that they pick, and the position of a NumPy array.
    dictionary_storage="<i8",
    dictionary_position="<i8",
    # What becomes of them.
    accepted_kinds="<i8",  # A bit for each ValueKind.
    rounds_integers="<i8",  # Straight to float32.
    has_labels="<i8",
    # By ValueKind, the address of a dict from labels to codes. Calling it gives a code that it lacks, or
    # None to decline. That of OTHER is only called, and fields without labels have it too.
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

# The readers of frames, which fill [output][row]. They return 1, or 0 to decline. `source` is the address of
# a list of NumPy arrays, or of a capsule with an Arrow stream. The caller holds the GIL.
READ_COLUMNS = Signature(
    I64, context=PointerTo(READER_CONTEXT), source=I64, row_count=I64, out=PointerTo(F64)
)
