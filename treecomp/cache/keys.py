"""What a cache entry depends on. Names and times of files play no part."""

from __future__ import annotations

import functools
from typing import Any

from treecomp.compiler import Task
from treecomp.compiler.llvm.backend import llvm
from treecomp.process.snapshot import source_digest
from treecomp.targets import Target

Key = dict[str, Any]


def entry_key(content: Key, target: Target, task: Task | None) -> Key:
    """Return the key of an entry. `content` says which model or kernel it is."""
    return content | {"target": target.fingerprint, "task": task, "compiler": compiler_version()}


@functools.cache
def compiler_version() -> str:
    """Return text that is equal in two processes only if they run the same treecomp and LLVM."""
    import llvmlite

    return f"{source_digest()} {llvmlite.__version__} {llvm().llvm_version_info}"
