"""All the readers, as one kernel. It depends on no model."""

from __future__ import annotations

from functools import partial

from llvmlite import ir

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.python import emit_frames as frames
from treecomp.compiler.python.emit_cells import READ_CELL, READ_COLUMN, emit_read_cell, emit_read_column
from treecomp.compiler.python.emit_hashes import HASH_TEXT, emit_hash_text
from treecomp.compiler.python.emit_objects import READ_OBJECTS, emit_read_lists, emit_read_records
from treecomp.compiler.python.emit_values import READ_VALUE, emit_read_value


def emit_readers(module: ir.Module, name: str) -> None:
    """Emit `name`, which reads records, and `name`_lists, `name`_arrays and `name`_arrow."""
    parts = "hash", "value", "cell", "column", "numpy_column", "arrow_column"
    hash_text, value, cell, column, numpy_column, arrow_column = (f"{name}_{part}" for part in parts)
    emit_hash_text(Function(module, hash_text, HASH_TEXT))
    emit_read_value(Function(module, value, READ_VALUE), hash_text)
    emit_read_cell(Function(module, cell, READ_CELL), value, hash_text)
    emit_read_column(Function(module, column, READ_COLUMN), cell)
    frames.emit_read_numpy_column(Function(module, numpy_column, frames.READ_NUMPY_COLUMN), column)
    frames.emit_read_arrow_column(Function(module, arrow_column, frames.READ_ARROW_COLUMN), column)
    emit_read_records(Function(module, name, READ_OBJECTS), value)
    emit_read_lists(Function(module, f"{name}_lists", READ_OBJECTS))
    frame_reader = partial(frames.FrameReader, read_numpy=numpy_column, read_arrow=arrow_column)
    frame_reader(Function(module, f"{name}_arrays", READ_OBJECTS)).read_arrays()
    frame_reader(Function(module, f"{name}_arrow", READ_OBJECTS)).read_table()
