"""The few facts about a model that its code depends on. Models of one shape share their code."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from treecomp.forest import Link, Precision

Task = Literal["scores", "leaves", "explain"]

MAX_SLOTS = 256  # A slot's number is one byte.
GROUP_COLUMNS = 8  # Gathered together: one cache line of a float64 row.
WALK_LANES = 10  # Trees walked in step. More would not fit in x86's registers.
CHUNK_TREES = 16  # Routed and then summed together; their leaf numbers stay in the first-level cache.
SET_WORD = 64  # Category sets answered by one lookup.


@dataclass(frozen=True, slots=True, kw_only=True)
class Shape:
    task: Task
    precision: Precision
    link: Link
    block: int  # Rows scored together: one bit each in a mask.
    permutes: bool  # Whether vector registers can serve as lookup tables.
    slots: int  # A power of two: the most leaves that the sliced top of a tree has.
    deep: bool  # Whether some trees go on below their sliced top.
    categorical: bool
    linear: bool

    @property
    def mask_bytes(self) -> int:
        return self.block // 8

    @property
    def sums_by_permutes(self) -> bool:
        """Past four registers' worth of blends a scalar load is quicker."""
        return (
            self.permutes and self.task == "scores" and self.slots <= 128 and not (self.deep or self.linear)
        )
