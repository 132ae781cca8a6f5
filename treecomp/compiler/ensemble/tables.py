"""How the ensemble kernels are called. These tables are never stored: the runtime makes them."""

from __future__ import annotations

from treecomp.compiler.interface import COLUMN
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, PointerTo
from treecomp.compiler.tables import record

# A shared rank is cut into digits. For each, lowest first, a block has the *digit masks* of "it is at
# least k", for k from 0 to 2 ** bits. The highest digit has them twice: without the missing values, and then
# with them.
MOST_DIGIT_BITS = 5  # Wider digits would have more masks than a member has conditions.
MOST_DIGITS = 6

# One way to read a staged column, with all the members' bounds on it.
SHARED_CHANNEL = record(
    column="<i8",
    missing_band="<f8",  # A value is missing unless its magnitude exceeds this.
    first_bound="<i8",  # Of a full binary tree in Eytzinger order, whose root is at 1.
    levels="<i8",
    first_mask="<i8",  # Among a block's digit masks.
    digit_count="<i8",
    digit_bits=("u1", MOST_DIGITS),
)
# One of a member's own channels. Its conditions have a uint16 for each digit of the least rank that goes
# right: the offset of that digit's mask, in bytes from the channel's first.
MEMBER_CHANNEL = record(first_mask="<u4", digit_count="<u4", end_condition="<u4")

MEMBER = record(
    driver="<i8",
    tables="<i8",
    tree_code="<i8",
    cold_code_bytes="<i8",  # How much of them to fetch before it scores a block.
    end_iteration="<i8",
    first_column="<i8",  # In `column_numbers`.
    column_count="<i8",
    is_float32="<i8",  # Of its results.
    weight="<f8",
    # With shared ranks: the addresses of its MEMBER_CHANNELs and their offsets. With none it bins itself.
    channels="<i8",
    channel_count="<i8",
    digit_offsets="<i8",
    # In routing: its part of `order`.
    first_row="<i8",
    end_row="<i8",
)

# Those that return a number return 0 or OUT_OF_MEMORY.
STAGE_COLUMNS = Signature(
    I64,
    columns=PointerTo(COLUMN),
    column_count=I64,
    row_count=I64,
    staged=PointerTo(F64),  # The result: [column][row].
)
RANK_COLUMNS = Signature(
    channels=PointerTo(SHARED_CHANNEL),
    channel_count=I64,
    bounds=PointerTo(F64),
    staged=PointerTo(F64),
    row_count=I64,
    masks_per_block=I64,
    digit_masks=POINTER,  # The result: [block][mask].
)
# The context of the MASK_MAKER that makes a member's masks from a tile's digit masks.
MEMBER_IN_TILE = record(member="<i8", digit_masks="<i8", masks_per_block="<i8")

SCORE_MEMBERS = Signature(
    I64,
    members=PointerTo(MEMBER),
    member_count=I64,
    column_numbers=PointerTo(I64),  # For each member in turn, the staged columns that it reads.
    most_columns=I64,  # Of one member.
    staged=POINTER,  # float64[column][row]; or with `is_sparse`, columns of SPARSE_TYPE.
    is_sparse=I64,  # Each member then reads just one of them.
    digit_masks=I64,  # The address of those from RANK_COLUMNS, if any member has channels.
    masks_per_block=I64,
    row_count=I64,
    width=I64,  # Results for each row.
    out=PointerTo(F64),
    member_stride=I64,  # From one member's results in `out` to the next one's.
    raw=I64,
    adds=I64,  # Whether results are weighted and added to `out`, or stored there.
)
# Each member scores its own rows. One with many rows is listed several times.
SCORE_ROUTED = Signature(
    I64,
    members=PointerTo(MEMBER),
    member_count=I64,
    column_numbers=PointerTo(I64),
    most_columns=I64,
    columns=PointerTo(COLUMN),
    is_sparse=I64,  # The matrix then has its rows in `order` already.
    order=PointerTo(I64),  # The rows' numbers, sorted by member.
    most_rows=I64,  # Of one entry of `members`.
    width=I64,
    out=PointerTo(F64),  # [row][width]
    raw=I64,
)
