"""How the ensemble kernels are called. These tables are in no artifact: they are made from the members'."""

from __future__ import annotations

from enum import IntEnum

from treecomp.compiler.interface import COLUMN
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I32, I64, POINTER, U8, U32, PointerTo
from treecomp.compiler.tables import record
from treecomp.compiler.threads.tables import THREADS

# A shared rank is cut into digits. For each, lowest first, a block has the *digit masks* of "it is at
# least k", for k from 0 to 2 ** bits. The highest digit has them twice: without the missing values, and then
# with them.
MOST_DIGIT_BITS = 5  # Wider digits would have more masks than a member has conditions.
MOST_DIGITS = 6

# One way to read a staged column, with all the members' bounds on it.
SHARED_CHANNEL = record(
    column="<i8",
    missing_band="<f8",  # A value is missing unless its magnitude exceeds this.
    first_bound="<i8",  # Of its tree: see `plan_search.py`.
    levels="<i8",
    first_mask="<i8",  # Among a block's digit masks.
    digit_count="<i8",
    digit_bits=("u1", MOST_DIGITS),
)
# One of a member's own channels. Its conditions have a uint16 for each digit of the least rank that goes
# right: the offset of that digit's mask, in bytes from the channel's first.
MEMBER_CHANNEL = record(first_mask="<u4", digit_count="<u4", end_condition="<u4")

SQUAD_MEMBERS = 128
MOST_SHARED_KEYS = 512  # Of one member, so that a squad's have 16-bit indices.
CHANGES_PER_CHECKPOINT = 32
# So many consecutive members, whose keys are made together. `plan_keys.py` explains the arrays.
SQUAD = record(
    key_count="<i8",  # In a row. With 0, its members make their own.
    channels="<i8",
    channel_count="<i8",
    bounds="<i8",
    change_counts="<i8",
    changes="<i8",
    checkpoints="<i8",
    key_indices="<i8",
)
# One way to read a staged column, with a squad's keys and bounds on it.
SQUAD_CHANNEL = record(
    column="<i8",
    missing_band="<f8",  # As in SHARED_CHANNEL.
    first_bound="<u4",  # As there, like the next.
    levels="<u4",
    first_count="<u4",  # In `change_counts`.
    first_change="<u4",
    first_checkpoint="<u4",  # That for a missing value. The others follow it.
    first_key="<u4",  # In `key_indices`.
    key_count="<u4",
)

ROUTED_TILE_ROWS = 1 << 18  # So many are sorted at a time, so that each member gets whole blocks.

# A library's tables are constants, which can hold no addresses. So they hold offsets from these.
LOADED_PLAN = record(
    plan="<i8",  # The address of a PLAN.
    data="<i8",
    code="<i8",  # For `tree_code`. Every other offset is from `data`.
    drivers="<i8",  # The address of an array of the drivers' addresses.
)
PLAN = record(
    members="<i8",
    member_count="<i8",
    column_indices="<i8",  # For each member in turn, the staged columns that it reads.
    most_columns="<i8",  # Of one member.
    staged_columns="<i8",
    staged_count="<i8",
    input_count="<i8",  # The first so many staged columns are the input's. The rest are converted from those.
    recodings="<i8",
    width="<i8",  # Results for each row.
    raw_width="<i8",
    tile_rows="<i8",
    routed_rows="<i8",  # A member stages at most so many of its own at a time.
    row_kernel_below="<i8",  # A call with fewer rows takes the members' row kernels.
    are_cold="<i8",  # Whether the members are too many to stay in a cache.
    thread_rows="<i8",  # With so many rows for each, threads share out the rows, and not the members.
    # Of the shared ranks.
    channels="<i8",
    channel_count="<i8",
    bounds="<i8",
    masks_per_block="<i8",
    ranking_cycles="<f8",  # For each row.
    # Of the shared keys.
    squads="<i8",
    most_squad_keys="<i8",
    most_squad_channels="<i8",
)
MEMBER = record(
    driver="<i8",  # Its index among the drivers.
    tables="<i8",
    table_bytes="<i8",
    tree_code="<i8",
    cold_code_bytes="<i8",  # How much of that to fetch before it scores a block.
    end_iteration="<i8",
    first_column="<i8",  # In `column_indices`.
    column_count="<i8",
    reads_values="<i8",  # As in `KernelConfig`.
    is_float32="<i8",  # Of its results.
    # With shared ranks: its MEMBER_CHANNELs and their offsets. With no channels it bins its columns itself.
    channels="<i8",
    channel_count="<i8",
    digit_offsets="<i8",
    saved_cycles="<f8",  # For each row.
    first_key="<i8",  # With shared keys: among a row's keys for its squad. With NO_ARRAY it makes its own.
)

NO_ARRAY = -1


class CodePart(IntEnum):
    """What a member takes of a code that has a label's hash in its low bits, and its position above."""

    WHOLE = 0
    HASH = 1
    POSITION = 2


# How a staged column is made from the input's. The offsets are into `recodings`, which are float64, and what
# is at each has `code_count` values and then a NaN.
STAGED_COLUMN = record(
    input="<i8",
    code_part="<i8",  # It is taken first.
    first_key="<i8",  # Of sorted values to search for the row's. With NO_ARRAY, that is itself the index.
    first_code="<i8",  # Of the member's own codes, by that index. With NO_ARRAY the value stays as it is.
    code_count="<i8",
    missing_value="<f8",  # What becomes NaN after that; NaN if nothing does.
)

RANK_CHANNELS = Signature(
    I64,
    channels=PointerTo(SHARED_CHANNEL),
    first=I64,
    count=I64,
    is_read=PointerTo(U8),  # By staged column. The others are skipped.
    bounds=PointerTo(F64),
    staged=PointerTo(F64),  # [column][row]
    row_count=I64,
    masks_per_block=I64,
    digit_masks=POINTER,  # The result: [block][mask].
)
SHARE_KEYS = Signature(
    data=I64,  # What the squad's offsets are from.
    squad=PointerTo(SQUAD),
    staged=PointerTo(F64),  # [column][row]
    row_count=I64,
    ranks=PointerTo(U32),  # Working memory: [channel][row].
    keys=PointerTo(U8),  # The result: [row][key].
)
# The context of the MASK_MAKER that makes a member's masks from a tile's digit masks. It has addresses.
MEMBER_IN_TILE = record(
    channels="<i8", channel_count="<i8", digit_offsets="<i8", digit_masks="<i8", masks_per_block="<i8"
)

# The two loops return 0 or a status. Their caller sets the default float mode.
_LOOP = Signature(
    ensemble=PointerTo(LOADED_PLAN),
    columns=PointerTo(COLUMN),  # One for each of the input's. Or of a matrix, just its first.
    features=PointerTo(I64),  # Null, or for each of the input's columns its position in the matrix.
    column_stride=I64,  # Of the matrix, in bytes.
    is_sparse=I64,  # The columns are then of SPARSE_TYPE, and each member reads one.
    first=I64,  # The rows to score. `out` starts at row 0.
    count=I64,
    raw=I64,
    out=PointerTo(F64),
    threads=PointerTo(THREADS),  # Null for just the caller's.
)
SCORE_TILES = Signature(
    I64,
    **_LOOP.parameters,
    member_stride=I64,  # From one member's results in `out` to the next one's. With 0, `out` gets their sum.
    weights=PointerTo(F64),  # Null, or one for each member. One of 0 skips the member.
    divisor=F64,  # Of the sum.
)
SCORE_ROUTED = Signature(
    I64,
    **_LOOP.parameters,
    members=PointerTo(I32),  # Each row's, by index. A row with any other number gets NaN.
    order=PointerTo(I64),  # From SORT_ROWS. `first` is an index in it, and a sparse matrix has its order.
)
SORT_ROWS = Signature(
    I64, members=PointerTo(I32), member_count=I64, first_row=I64, end_row=I64, order=PointerTo(I64)
)
