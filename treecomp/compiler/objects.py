"""Machine code as plain data, which artifacts store and the runtime links."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

# One thread scores a model's arrays with the stages before this one. The rest are built when first needed.
FIRST_DEFERRED_STAGE = "threads"


class Code(Protocol):
    """A kernel's object. Reading `content` compiles it, if that was put off."""

    @property
    def symbol(self) -> str: ...

    @property
    def content(self) -> bytes: ...

    def __hash__(self) -> int: ...


class ObjectFile(NamedTuple):
    symbol: str  # The name of its main function.
    content: bytes


Objects = Mapping[str, Code]  # By stage. An object calls only those before it.
