"""One model as a self-contained LLVM module: its tables, tree code and kernels, and its C functions.

The C functions use only the architecture's baseline, so any CPU can call them and be refused.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from llvmlite import ir

from treecomp.artifact.stored_model import StoredModel
from treecomp.compiler import Plan
from treecomp.compiler.interface import MATRIX_DRIVER, ColumnType
from treecomp.compiler.kernels import Kernel, model_kernels
from treecomp.compiler.llvm.attachments import Attachment, to_object_with
from treecomp.compiler.llvm.embedded import emit_x86_function
from treecomp.compiler.llvm.float_mode import ensure_default_float_mode
from treecomp.compiler.llvm.function import Function, add_string_attribute
from treecomp.compiler.llvm.module import Emitter, defined_functions, render
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.scratch import scratch
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F32, F64, I32, I64, Type
from treecomp.compiler.llvm.values import Value
from treecomp.exporting.cpu_check import emit_cpu_check
from treecomp.exporting.interface import SUPPORTED, UNSUPPORTED_CPU, row_types, scoring_signature
from treecomp.exporting.plans import features_with_hash_codes, plan_for_float32
from treecomp.exporting.rows.emit_code import emit_code, emit_look_up
from treecomp.exporting.rows.layout import lay_out_row
from treecomp.targets import Architecture, ObjectFormat, Target

TABLES = "treecomp.tables"
TREE_CODE = "treecomp.tree_code"
_BASELINE_FEATURES = {Architecture.X86_64: {"sse2"}, Architecture.AARCH64: {"neon"}}
# On Windows, LLVM calls `__chkstk` to touch each page of a frame of RAX bytes. MinGW's libraries lack it.
_STACK_PROBE_CODE = {
    "lea r10, [rsp + 8]": "4c 8d 54 24 08",
    "mov r11, r10": "4d 89 d3",
    "sub r11, rax": "49 29 c3",
    "next: sub r10, 4096": "49 81 ea 00 10 00 00",
    "test [r10], eax": "41 85 02",
    "cmp r10, r11": "4d 39 da",
    "ja next": "77 f1",
}


def render_with_kernels(
    name: str, kernels: Iterable[Kernel], entries: Iterable[Emitter], target: Target, *, hidden: bool = False
) -> str:
    """Return the IR of the kernels, of `name`_supported, and of baseline code that calls them."""
    baseline = _BASELINE_FEATURES[target.architecture]

    def emit_c_functions(module: ir.Module) -> None:
        kernel_names = {function.name for function in defined_functions(module)}
        emit_cpu_check(module, f"{name}_supported", target)
        if target.object_format is ObjectFormat.COFF:
            emit_x86_function(module, "__chkstk", Signature(), _STACK_PROBE_CODE)
        for emit in entries:
            emit(module)
        for function in defined_functions(module):
            features = baseline
            if function.name in kernel_names:
                function.linkage = "internal"
                features = baseline | target.features
            elif hidden and not function.linkage:
                function.linkage = "hidden"
            # On every function, so that the IR gives the same code under another LLVM tool.
            enabled = ",".join(f"+{each}" for each in sorted(features))
            add_string_attribute(function, "target-features", enabled)

    return render([*(kernel.emit for kernel in kernels), emit_c_functions], target)


class _Attached(NamedTuple):
    kernels: dict[str, Kernel]
    tables_offset: int
    tree_code_offset: int


class Standalone:
    """A model's module, whose only visible symbols start with `name`."""

    def __init__(
        self, name: str, plan: Plan, model: StoredModel, target: Target, *, hidden: bool = False
    ) -> None:
        """With `hidden`, it is part of a shared library, which does not export its symbols."""
        self.name = name
        self.plan = plan
        self.schema = model.schema
        self.target = target
        self._tables = Attachment(TABLES)
        self._tree_code = Attachment(TREE_CODE, is_code=True)
        self._hidden = hidden
        has_hashes = bool(features_with_hash_codes(model))
        self._row_types = row_types(has_hashes)
        # No header could list such codes. A library has the function already.
        self._coded_columns = lay_out_row({name: model}).columns if has_hashes and not hidden else None
        self._by_row_type = dict.fromkeys(self._row_types.values(), self._attach(plan))
        if not has_hashes and (float32_plan := plan_for_float32(model, target)):
            self._by_row_type[ColumnType.FLOAT32] = self._attach(float32_plan)

    def _attach(self, plan: Plan) -> _Attached:
        kernels = model_kernels(plan.config)
        return _Attached(kernels, self._tables.add(plan.tables), self._tree_code.add(plan.tree_code()))

    def to_llvm(self) -> str:
        return self._tables.spelled_out(self._tree_code.spelled_out(self._render()))

    def to_object(self) -> bytearray:
        return to_object_with(self._render(), self.target, [self._tables, self._tree_code])

    def _render(self) -> str:
        emitters = [self._emit_functions, self._tables.emit, self._tree_code.emit]
        kernels = {each.name: each for part in self._by_row_type.values() for each in part.kernels.values()}
        return render_with_kernels(self.name, kernels.values(), emitters, self.target, hidden=self._hidden)

    def _emit_functions(self, module: ir.Module) -> None:
        for end, row_type in self._row_types.items():
            self._emit(Function(module, f"{self.name}_predict{end}", scoring_signature(row_type)), row_type)
        if self._coded_columns:
            emit_look_up(module, self._coded_columns, (), self._tables)
            emit_code(module, self.name, self._coded_columns, self._tables)

    def _emit(self, f: Function, row_type: ColumnType) -> None:
        f.finish_if(f.call(f"{self.name}_supported", SUPPORTED) == 0, UNSUPPORTED_CPU)
        ensure_default_float_mode(f)
        row_count = f.arguments.count.to(I64)
        raw = f.arguments.raw != 0
        width = raw.select(f.constant(self.plan.width(raw=True)), self.plan.width(raw=False))
        results = f.arguments.out.cast(Type.of(self.plan.result_dtype))
        if self.schema.missing_value is None:
            status = self._score(f, f.arguments.rows, row_type, row_count, raw, results)
        else:
            status = self._score_with_missing_value(f, row_count, raw, results, width)
        f.finish_if(status != 0, status.to(I32))
        if results.element == F32:
            with f.range(0, row_count * width) as done:
                index = row_count * width - 1 - done  # From the end, so that no float is overwritten unread.
                f.arguments.out[index] = results[index].to(F64)
        f.finish(0)

    def _score(
        self, f: Function, rows: Pointer, row_type: ColumnType, row_count: Value, raw: Value, out: Pointer
    ) -> Value:
        kernels, tables_offset, tree_code_offset = self._by_row_type[row_type]
        status: Value = f.call(
            f"{kernels['driver'].name}_matrix",
            MATRIX_DRIVER,
            tables=self._tables.start(f).plus_bytes(tables_offset),
            tree_code=self._tree_code.start(f).plus_bytes(tree_code_offset),
            first_iteration=0,
            end_iteration=self.plan.default_iteration_count,
            address=rows.address(),
            row_count=row_count,
            row_stride=row_type.dtype.itemsize * self.schema.feature_count,
            column_stride=row_type.dtype.itemsize,
            column_type=row_type,
            out=out,
            raw=raw.to(I64),
        )
        return status

    def _score_with_missing_value(
        self, f: Function, row_count: Value, raw: Value, out: Pointer, width: Value
    ) -> Value:
        """Score copies of the rows, with NaN for the missing value. XGBoost compares with it in float32."""
        assert self.schema.missing_value is not None
        missing = f.constant(self.schema.missing_value, F64).to(F32)
        feature_count = self.schema.feature_count
        block_rows = self.plan.config.block_rows
        status = f.variable(0)
        with (
            scratch(f, {"copy": (F32, row_count.at_most(block_rows) * feature_count)}) as memory,
            f.pieces(row_count, block_rows) as (first_row, copied_rows),
        ):
            with f.range(0, copied_rows * feature_count) as cell:
                value = f.arguments.rows[first_row * feature_count + cell].to(F32)
                memory.copy[cell] = (value != missing).select(value, float("nan"))
            block_out = out + first_row * width
            status.value |= self._score(f, memory.copy, ColumnType.FLOAT32, copied_rows, raw, block_out)
        return status.value
