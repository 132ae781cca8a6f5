"""Put many bytes into an object without passing them through LLVM, which needs twelve times their size.

The module has only a placeholder: a marker, and then zeros. Once LLVM has written the object, the marker
shows where the bytes go. That is the same for ELF, Mach-O and COFF.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numpy.typing import NDArray

from treecomp.compiler.llvm import backend
from treecomp.compiler.llvm.builder import LLVM_POINTER
from treecomp.compiler.llvm.embedded import byte_string
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import ALIGNMENT, U8, Type, as_bytes
from treecomp.targets import Target


class Attachment:
    """Read-only data, or machine code, under one symbol. It is made of parts, each of them aligned."""

    def __init__(self, name: str, *, is_code: bool = False) -> None:
        self._name = name
        self._is_code = is_code
        self._parts: dict[int, tuple[int, bytes | NDArray[Any]]] = {}  # By identity, with their offsets.
        self._size = 0
        self.marker = hashlib.sha256(name.encode()).digest()
        self.symbol = ir.FormattedConstant(LLVM_POINTER, f'@"{name}"')

    def add(self, part: bytes | NDArray[Any]) -> int:
        """Add a part, and return its offset. Adding the same object again gives the same offset."""
        if id(part) not in self._parts:
            self._parts[id(part)] = self._size, part
            self._size += len(part) if isinstance(part, bytes) else part.nbytes
            self._size += -self._size % ALIGNMENT
        return self._parts[id(part)][0]

    def start(self, f: Function) -> Pointer:
        return Pointer(f.builder, self.symbol, U8)

    def pointer_to(self, f: Function, array: NDArray[Any]) -> Pointer:
        """Add an array, and return a pointer to its elements."""
        element = array.dtype if array.dtype.fields else Type.of(array.dtype)
        return (self.start(f) + self.add(array)).cast(element)

    @property
    def placeholder(self) -> str:
        zeros = f"[{self._size} x i8]"
        marker = byte_string(self.marker)
        return f"<{{ [{len(self.marker)} x i8], {zeros} }}> <{{ {marker}, {zeros} zeroinitializer }}>"

    def emit(self, module: ir.Module) -> None:
        """Emit the placeholder. Do so last: its size is then known, and no AArch64 call has to cross it."""
        symbol = self.symbol.get_reference()
        if self._is_code:  # A function that is just a constant: LLVM copies its *prologue data* to its start.
            head = f"define internal void {symbol}() naked nounwind align {ALIGNMENT}"
            text = f"{head} prologue {self.placeholder} {{\n  unreachable\n}}"
        else:  # Unless it is initialized externally, LLVM replaces loads by the zeros.
            head = f"{symbol} = internal externally_initialized constant"
            text = f"{head} {self.placeholder}, align {ALIGNMENT}"
        _Definition(module, self._name, text)

    def copy_to(self, zeros: memoryview) -> None:
        for offset, part in self._parts.values():
            content = as_bytes(part)
            zeros[offset : offset + content.size] = content.data

    def spelled_out(self, text: str) -> str:
        """Return a module's text with the content in place of the placeholder."""
        content = bytearray(self._size)
        self.copy_to(memoryview(content))
        return text.replace(self.placeholder, byte_string(content))


def to_object_with(text: str, target: Target, attachments: Sequence[Attachment]) -> bytearray:
    """Compile a module that has the placeholders of these attachments, and fill them."""
    content = bytearray(backend.to_object(text, target))
    offsets = [content.index(attachment.marker) for attachment in attachments]
    for attachment, offset in zip(attachments, offsets, strict=True):
        content[offset : offset + len(attachment.marker)] = bytes(len(attachment.marker))
        attachment.copy_to(memoryview(content)[offset:])
    return content


class _Definition(ir.GlobalVariable):  # type: ignore[misc]
    """A global with the text of its IR, for those that llvmlite has no way to write."""

    def __init__(self, module: ir.Module, name: str, text: str) -> None:
        super().__init__(module, LLVM_POINTER, name)
        self._text = text

    def __str__(self) -> str:
        return self._text
