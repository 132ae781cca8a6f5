"""Tell the kinds of input apart, without importing a library that the caller has not.

This is the one place that looks at an input's class. Opening it, cutting it into shards, taking one cell and
choosing its native reader all go by the answer.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Mapping, Sequence
from enum import StrEnum, auto

import numpy as np


class InputKind(StrEnum):  # A plain Enum would be slow to hash.
    ARRAY = auto()
    SPARSE = auto()
    MAPPING = auto()
    SEQUENCE = auto()  # But no text.
    PANDAS_FRAME = auto()
    PANDAS_SERIES = auto()
    PANDAS_ARRAY = auto()  # An Index, or one of pandas' own arrays.
    POLARS_FRAME = auto()
    POLARS_SERIES = auto()
    ARROW_TABLE = auto()  # Or a RecordBatch.
    ARROW_ARRAY = auto()  # Chunked or not.
    ARROW_STREAM = auto()  # Anything else with Arrow's PyCapsule interface. It may be readable only once.
    OTHER = auto()


FRAMES = frozenset({InputKind.PANDAS_FRAME, InputKind.POLARS_FRAME, InputKind.ARROW_TABLE})
# Those that are read through Arrow's interface, as a column or, with a struct type, as a table.
ARROW_COLUMNS = frozenset({InputKind.POLARS_SERIES, InputKind.ARROW_ARRAY, InputKind.ARROW_STREAM})

_KINDS_OF_LIBRARIES = {
    ("scipy.sparse", "spmatrix"): InputKind.SPARSE,
    ("scipy.sparse", "sparray"): InputKind.SPARSE,
    ("pandas", "DataFrame"): InputKind.PANDAS_FRAME,
    ("pandas", "Series"): InputKind.PANDAS_SERIES,
    ("pandas", "Index"): InputKind.PANDAS_ARRAY,
    ("pandas.api.extensions", "ExtensionArray"): InputKind.PANDAS_ARRAY,
    ("polars", "DataFrame"): InputKind.POLARS_FRAME,
    ("polars", "Series"): InputKind.POLARS_SERIES,
    ("pyarrow", "Table"): InputKind.ARROW_TABLE,
    ("pyarrow", "RecordBatch"): InputKind.ARROW_TABLE,
    ("pyarrow", "Array"): InputKind.ARROW_ARRAY,
    ("pyarrow", "ChunkedArray"): InputKind.ARROW_ARRAY,
}


def kind_of(data: object) -> InputKind:
    """Return what kind of input, or of column, the data is."""
    kind = _kind_of_class(data.__class__)  # type: ignore[arg-type]
    if kind is not None:
        return kind
    return InputKind.ARROW_STREAM if _offers_arrow(data) else InputKind.OTHER


@functools.lru_cache(maxsize=1024)
def _kind_of_class(data_class: type) -> InputKind | None:
    """Return the kind that all its instances are, or None if an instance's attributes must tell."""
    # These come first: a DOK matrix is also a dict, and most frames offer Arrow's interface.
    for (module, name), kind in _KINDS_OF_LIBRARIES.items():
        if issubclass(data_class, getattr(sys.modules.get(module), name, ())):
            return kind
    if issubclass(data_class, np.ndarray):
        return InputKind.ARRAY
    if _offers_arrow(data_class):
        return InputKind.ARROW_STREAM
    if issubclass(data_class, Mapping):
        return InputKind.MAPPING
    if issubclass(data_class, Sequence) and not issubclass(data_class, str | bytes | memoryview):
        return InputKind.SEQUENCE
    return None


def _offers_arrow(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")
