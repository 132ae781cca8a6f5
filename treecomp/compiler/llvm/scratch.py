"""Working memory for one call. Nothing is kept, so code is safe from any thread and after a fork."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace

from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Index, Pointer
from treecomp.compiler.llvm.types import ALIGNMENT, I64, U8, Element

OUT_OF_MEMORY = 1  # The status that a function returns if `malloc` fails.

Arrays = Mapping[str, tuple[Element, Index]]  # By name: each array's element and length.


@contextmanager
def scratch(f: Function, arrays: Arrays, *, stack_bytes: int = 0) -> Iterator[SimpleNamespace]:
    """Yield an aligned pointer for each array. They go on the stack if together they fit in `stack_bytes`."""
    sizes = [
        (f.constant(0).like(length) * element.itemsize).rounded_up(ALIGNMENT)
        for element, length in arrays.values()
    ]
    total_bytes = sum(sizes, f.constant(ALIGNMENT))
    allocation = f.variable(0)
    with f.when(total_bytes > stack_bytes):
        allocation.value = f.call_external("malloc", I64, total_bytes)
        f.finish_if(allocation.value == 0, OUT_OF_MEMORY)
    is_on_heap = allocation.value != 0

    address = is_on_heap.select(allocation.value.rounded_up(ALIGNMENT), f.stack(U8, stack_bytes).address())
    pointers = SimpleNamespace()
    for (name, (element, _)), size in zip(arrays.items(), sizes, strict=True):
        setattr(pointers, name, Pointer.from_address(address, element))
        address += size
    yield pointers

    with f.when(is_on_heap):
        f.call_external("free", None, allocation.value)
