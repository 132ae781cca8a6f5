"""Choose between llvmlite's two linkers, which take the same objects.

ORC needs less memory and reports its errors, but llvmlite calls it experimental. MCJIT is the supported one.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from treecomp.errors import InputError
from treecomp.process.stack import on_large_stack
from treecomp.runtime.executable import require_executable_memory
from treecomp.runtime.linking import mcjit, orc

_orc_has_failed = False


@on_large_stack
def link_object(content: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> Mapping[str, int]:
    """Return the addresses of `exports`, for good. The object may call `imports` and the C library."""
    global _orc_has_failed
    # Neither linker reports a refusal: ORC aborts the process, and MCJIT leaves code that crashes it.
    require_executable_memory()
    if linker_in_use() == "orc":
        try:
            return orc.link_object(content, exports, imports)
        except Exception:  # It may be any kind, if a release of llvmlite changes the interface.
            _orc_has_failed = True
    return mcjit.link_object(content, exports, imports)


@on_large_stack
def linker_in_use() -> str:
    """Name the linker of the next object: "orc" or "mcjit"."""
    setting = os.environ.get("TREECOMP_LINKER", "").strip().lower()
    if setting not in ("", "mcjit"):
        raise InputError(f"TREECOMP_LINKER must be mcjit or unset, not {setting!r}.")
    return "mcjit" if setting or _orc_has_failed or not orc.is_available() else "orc"
