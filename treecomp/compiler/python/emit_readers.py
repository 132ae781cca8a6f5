"""All the readers, as one kernel. It depends on no model."""

from __future__ import annotations

from llvmlite import ir

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.python.emit_frames import FrameReader
from treecomp.compiler.python.emit_objects import READ_OBJECTS, RecordReader, emit_read_lists


def emit_readers(module: ir.Module, name: str, config: KernelConfig) -> None:
    """Emit `name`, which reads records, and `name`_lists, `name`_arrays and `name`_arrow."""
    RecordReader(Function(module, name, READ_OBJECTS)).emit()
    emit_read_lists(Function(module, f"{name}_lists", READ_OBJECTS))
    FrameReader(Function(module, f"{name}_arrays", READ_OBJECTS)).read_arrays()
    FrameReader(Function(module, f"{name}_arrow", READ_OBJECTS)).read_table()
