"""Bind the native entry for small calls to one model. `compiler/python/emit_entry.py` says what it takes."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from treecomp.compiler.python.tables import ENTRY_CONTEXT
from treecomp.forest import Array, Schema
from treecomp.runtime.linked_kernel import THREAD_SECONDS, LinkedKernel
from treecomp.runtime.small_calls import cpython

# It takes rows, and optionally the first iteration and the end. None means that they need the general path.
PythonEntry = Callable[..., Array | None]

GIL_SECONDS = 5e-6  # Shorter calls keep the GIL.


def decline(_rows: object, *_iterations: int) -> None:
    return None


def make_python_entry(
    kernel: LinkedKernel,
    schema: Schema,
    *,
    raw: bool,
    most_seconds: float = 2 * THREAD_SECONDS,
    threads: int = 0,
) -> PythonEntry:
    """Return an entry for calls up to about that long: by default, those too small for a second thread.

    That is their time on one thread. With `threads`, from `native_threads`, the entry takes only arrays.
    """
    if not cpython.is_supported():
        return decline
    plan = kernel.plan
    width = kernel.width(raw=raw)
    takes_sparse_rows = plan.config.sparse and schema.missing_value is None and not threads
    dtype = np.dtype(plan.result_dtype)
    sharing = kernel.sharing(threads, out_stride=width * dtype.itemsize) if threads else None

    context = cpython.make_context(
        ENTRY_CONTEXT,
        (kernel, sharing),
        matrix_driver=kernel.addresses["driver_matrix" if sharing is None else "threads_matrix"],
        sparse_driver=kernel.addresses["driver"] if takes_sparse_rows else 0,
        tables=kernel.tables_address if sharing is None else sharing.ctypes.data,
        tree_code=kernel.tree_code_address,
        default_iteration_count=plan.default_iteration_count,
        raw=raw,
        feature_count=schema.feature_count,
        missing_value=math.nan if schema.missing_value is None else schema.missing_value,
        declines_tiny_values=schema.conventions.sparse_input_keeps_tiny_values,
        most_rows=max(1, int(most_seconds / plan.row_seconds)),
        most_sparse_rows=max(plan.config.block_rows, int(most_seconds / plan.sparse_row_seconds)),
        most_rows_with_gil=int(GIL_SECONDS / plan.single_row_seconds),
        result_rank=2 if width > 1 else 1,
        result_width=width,
        result_type=dtype.num,
    )
    return cpython.make_function(kernel.addresses["entry"], cpython.METH_FASTCALL, context)
