"""The functions by which a library describes itself."""

from __future__ import annotations

import json
from collections.abc import Sequence

from llvmlite import ir

from treecomp.compiler.llvm.attachments import Attachment
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.types import I32
from treecomp.compiler.llvm.values import Value
from treecomp.exporting.interface import NOT_FOUND
from treecomp.exporting.library.contents import Library
from treecomp.exporting.library.interface import INTERFACE_VERSION, descriptors
from treecomp.exporting.library.module_facts import module_facts
from treecomp.exporting.rows.emit_code import emit_code, emit_look_up, find_text
from treecomp.exporting.rows.plan_names import plan_strings


def emit_description(module: ir.Module, library: Library, data: Attachment) -> None:
    def define(suffix: str) -> Function:
        signature = descriptors(library.is_ensemble)[suffix].signature
        return Function(module, f"{library.name}_{suffix}", signature)

    columns = library.row.columns
    member_names = library.member_names or ()
    emit_look_up(module, columns, member_names, data)
    emit_code(module, library.name, columns, data)

    define("interface_version").finish(INTERFACE_VERSION)
    define("feature_count").finish(len(columns))
    define("output_count").finish(library.width(raw=False))
    define("raw_output_count").finish(library.width(raw=True))
    f = define("feature_name")
    _finish_with_nth_text(f, [column.name for column in columns], f.arguments.feature, data)
    finish_with_text(define("metadata"), json.dumps(library.metadata), data)
    finish_with_text(define("module_facts"), module_facts(library), data)
    if library.is_ensemble:
        define("member_count").finish(len(member_names))
        f = define("member_name")
        _finish_with_nth_text(f, member_names, f.arguments.member, data)
        f = define("member_index")
        f.finish_if(f.arguments.name.address() == 0, NOT_FOUND)
        f.finish(find_text(f, owner=len(columns), text=f.arguments.name).to(I32))


def finish_with_text(f: Function, text: str, data: Attachment) -> None:
    characters, _ = plan_strings([text])
    f.finish(data.pointer_to(f, characters))


def _finish_with_nth_text(f: Function, texts: Sequence[object], index: Value, data: Attachment) -> None:
    """Return that one of the texts, or NULL. `index` is unsigned."""
    characters, starts = plan_strings(texts)
    f.finish_if(index >= len(texts), f.null())
    f.finish(data.pointer_to(f, characters) + data.pointer_to(f, starts)[index])
