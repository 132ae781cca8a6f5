"""The few facts about a model that its code depends on. Models with equal facts share their code."""

from __future__ import annotations

from dataclasses import dataclass, fields
from enum import StrEnum
from typing import Any, Literal

from treecomp.compiler.machine.assembler import InstructionSet
from treecomp.forest import Link, Precision, Summation

Task = Literal["scores", "leaves", "explain", "interactions", "background"]
SHAP_TASKS: tuple[Task, ...] = "explain", "interactions", "background"

MAX_TOP_LEAVES = 1024  # Traversing a larger top might need more registers than x86 has.
WIDEST_BLOCK_ROWS = 512  # Every block size divides it.


class Lookup(StrEnum):
    """The instruction with which a target looks up many entries of a small table at once."""

    LOADS = "loads"  # It has none: one load for each entry.
    BLEND = "choice"  # A vector at once, between two values.
    PSHUFB128 = "halves"  # SSSE3: 16 at once, among 16 bytes.
    NEON_TBL = "tables"  # 16 at once, among 64 bytes.
    PSHUFB256 = "bytes"  # AVX2: 32 at once, among 16 bytes.
    VPERMI2 = "words"  # AVX-512: 16 at once, among 32 entries of 32 bits.
    VPERMI2W = "shorts"  # AVX-512: 32 at once, among 64 entries of 16 bits.
    VPERMI2PD = "doubles"  # AVX-512: 8 at once, among 16 entries of 64 bits.

    @property
    def xors_chunks(self) -> bool:
        """Tell whether each chunk of a long table is stored XORed with the one before. See `lookups.py`."""
        return self is not Lookup.NEON_TBL


# With more leaves than this in a tree, looking them up in registers is no quicker than loading them.
_MOST_LEAVES_IN_REGISTERS = {
    "float64": {Lookup.PSHUFB256: 32, Lookup.VPERMI2: 256},
    "float32": {Lookup.PSHUFB256: 64, Lookup.VPERMI2: 256, Lookup.NEON_TBL: 64},
}
_SMALLEST_LEAF_TABLES = {
    Lookup.BLEND: 2,
    Lookup.NEON_TBL: 16,
    Lookup.PSHUFB256: 16,
    Lookup.VPERMI2: 32,
    Lookup.VPERMI2W: 64,
    Lookup.VPERMI2PD: 16,
}
# Artifacts and `treecomp inspect --json` spell some fields differently.
_JSON_KEYS = {"block_rows": "block", "top_leaves": "slots", "has_tail": "deep"}


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelConfig:
    task: Task
    precision: Precision  # Of sums and results.
    link: Link
    block_rows: int  # Rows scored together: one bit each in a mask.
    instruction_set: InstructionSet  # Of the tree code.
    lookup: Lookup
    top_leaves: int = 2  # A power of two: the most leaves of a tree's top, which is traversed.
    tree_leaves: int = 2  # The same for a whole tree.
    has_tail: bool = False  # Whether some trees go on below their top.
    summation: Summation = Summation.MARGIN_FIRST
    leaf_lanes: int = 1  # How many of a leaf's outputs are added at once.
    leaves_by_output: bool = False  # Whether a block looks up such leaves output by output instead.
    wide_leaves: bool = False  # Whether a batch's results are made row by row. See `emit_results.py`.
    categorical: bool = False
    combinations: bool = False
    symmetric: bool = False  # Whether its splits are the bits of its leaf numbers: it has no tree code.
    linear: bool = False
    refuses_values: bool = False  # Whether some values are errors. See `Forest.refusals`.
    sparse: bool = False  # Whether it reads CSR matrices as they are.
    walk: Precision | None = None  # If the walk kernel takes the place of the others: what it compares in.

    @property
    def mask_bytes(self) -> int:
        return self.block_rows // 8

    @property
    def has_narrow_registers(self) -> bool:
        """Tell whether they have 128 bits, so that a mask or a vector of trees takes two."""
        return self.instruction_set in (InstructionSet.SSE2, InstructionSet.NEON)

    @property
    def has_row_kernel(self) -> bool:
        return self.task == "scores" and not self.walk

    @property
    def finds_leaves(self) -> bool:
        """Whether the block or walk kernel stores 32 bits for each leaf that it reaches, and adds nothing."""
        return self.task == "leaves" or self.wide_leaves

    @property
    def keeps_all_columns(self) -> bool:
        """Tell whether a later kernel reads a block's staged columns. If not, groups replace each other."""
        return self.linear or self.combinations

    @property
    def reads_values(self) -> bool:
        """Tell whether a row that has its numeric keys must still be read."""
        return self.categorical or self.keeps_all_columns or self.refuses_values

    @property
    def top_bits(self) -> int:
        """Count the bits of a leaf's number in a top."""
        return self.top_leaves.bit_length() - 1

    @property
    def symmetric_depth(self) -> int:
        """Return the depth of the trees if they are symmetric, and otherwise 0."""
        return self.top_bits if self.symmetric else 0

    @property
    def planes_per_tree(self) -> int:
        """Count the planes that the traversal gives: `top_bits`, and with tails whether the leaf is open."""
        return self.top_bits + self.has_tail

    @property
    def leaf_number_bits(self) -> int:
        """Return the width of the integer that holds a leaf's number in a whole tree."""
        return next(bits for bits in (8, 16, 32) if self.tree_leaves <= 1 << bits)

    @property
    def chunk_trees(self) -> int:
        """Count the trees that are traversed, then summed, together: about what the L1 caches hold."""
        if self.leaf_lookup is Lookup.VPERMI2W:
            return 16 if self.tree_leaves <= 64 else 8
        most_leaves = 256 if self.block_leaf_lanes > 1 else 64  # Such sums are transposed for each chunk.
        return 32 if self.tree_leaves <= most_leaves else 16

    @property
    def key_chunk_size(self) -> int:
        """Count the keys of a single row that one lookup chooses from; 0 if the target has no such lookup."""
        return {Lookup.LOADS: 0, Lookup.NEON_TBL: 64}.get(self.lookup, 16)

    @property
    def trees_per_vector(self) -> int:
        """Count the trees that the row kernel traverses together, one in each byte: a *tree group*."""
        return 64 if self.lookup is Lookup.VPERMI2 else 32

    @property
    def block_leaf_lanes(self) -> int:
        return 1 if self.leaves_by_output else self.leaf_lanes

    @property
    def interleaved_trees(self) -> int:
        """Count the trees whose leaves of one slot the row kernel keeps in one cache line."""
        return 8 if self.leaf_lanes == 1 else 1

    @property
    def leaf_lookup(self) -> Lookup:
        """Return the lookup that turns a block's leaf numbers into leaf values."""
        if self.task != "scores" or self.linear or self.block_leaf_lanes > 1:
            return Lookup.LOADS
        if self.tree_leaves == 2 and self.lookup is Lookup.PSHUFB256:
            return Lookup.BLEND
        if self.lookup is Lookup.VPERMI2 and self.precision == "float64" and self.tree_leaves <= 16:
            return Lookup.VPERMI2PD
        fits_in_registers = self.tree_leaves <= _MOST_LEAVES_IN_REGISTERS[self.precision].get(self.lookup, 0)
        if not fits_in_registers:
            return Lookup.LOADS
        return Lookup.VPERMI2W if self.lookup is Lookup.VPERMI2 and self.tree_leaves > 32 else self.lookup

    @property
    def leaf_table_size(self) -> int:
        """Count the leaves that each tree has room for; 0 where no tree is padded."""
        if self.leaf_lookup not in _SMALLEST_LEAF_TABLES:
            return 0
        return max(self.tree_leaves, _SMALLEST_LEAF_TABLES[self.leaf_lookup])

    def to_json(self) -> dict[str, Any]:
        return {_JSON_KEYS.get(field.name, field.name): getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> KernelConfig:
        values = {name: stored[_JSON_KEYS.get(name, name)] for name in cls.__slots__}
        values["link"] = Link(values["link"])
        values["summation"] = Summation(values["summation"])
        values["instruction_set"] = InstructionSet(values["instruction_set"])
        values["lookup"] = Lookup(values["lookup"])
        return cls(**values)
