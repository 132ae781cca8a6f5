"""From staged category columns to one mask for each set.

One lookup gives a row's answers for 64 sets, as the bits of a word. The words of 64 rows are a square
matrix of bits, and its transpose has a word for each set, with a bit for each row:

    row 0  011        set 0  101
    row 1  010   ->   set 1  111      (bit 0 is on the right)
    row 2  111        set 2  100
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from treecomp.compiler.binning.emit_gather import staged_column
from treecomp.compiler.binning.tables import (
    FIRST_KEY,
    MISSING_KEY,
    OTHER_KEY,
    SETS_PER_WORD,
    WORDS_AT_ONCE,
    CategoricalTables,
)
from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F32, F64, I32, I64, POINTER, U32, PointerTo
from treecomp.compiler.llvm.values import Value, concatenate
from treecomp.compiler.masks import mask_type, transpose
from treecomp.compiler.table_view import TableView

# Makes the masks of one group of staged columns.
CATEGORICAL = Signature(tables=POINTER, column_group=I64, staged=PointerTo(F64), row_count=I64, masks=POINTER)

_ROWS_AT_ONCE = 4
_CodeFinder = Callable[[Iterable[Value]], Iterable[Value]]


@defines(CATEGORICAL)
def emit_categorical(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    categorical = TableView(args.tables, CategoricalTables)
    padded_rows = args.row_count.rounded_up(config.mask_bytes)
    offsets = f.stack(U32, config.block_rows)  # By row: that of its code's words.
    spare = f.stack(mask_type(config), SETS_PER_WORD)
    with f.range(padded_rows, config.block_rows, 8) as row:  # The lookups take a whole block.
        offsets.fill(row, 8, OTHER_KEY)

    first_channels = categorical.first_channels + args.column_group
    with f.each(categorical.channels, first_channels[0], first_channels[1]) as channel:
        values = staged_column(config, args.staged, channel.column)
        find_keys = key_finder(categorical, channel)
        key_lanes = config.mask_bytes // F32.itemsize
        with f.range(0, padded_rows, key_lanes) as row:
            offsets.store_vector(row, find_keys(values.load_vector(row, key_lanes)))
        words_per_code = channel.load("word_count")
        for find_codes in code_finders(f, categorical, channel):
            with f.range(0, padded_rows, _ROWS_AT_ONCE) as row:
                keys = [(offsets + row)[lane] for lane in range(_ROWS_AT_ONCE)]
                for lane, code in enumerate(find_codes(keys)):
                    (offsets + row)[lane] = code * words_per_code
        with f.pieces(channel.word_count, WORDS_AT_ONCE) as (first_word, word_count):
            set_words = categorical.set_words + channel.first_word + first_word
            masks = args.masks.cast(mask_type(config)) + channel.first_mask + first_word * SETS_PER_WORD
            # A word waits where its masks will be. Those past the channel's last are dropped.
            addresses = [
                (word_count > word).select((masks + word * SETS_PER_WORD).address(), spare.address())
                for word in range(WORDS_AT_ONCE)
            ]
            _look_up_words(
                f,
                config,
                set_words,
                offsets,
                [Pointer.from_address(each, spare.element) for each in addresses],
            )
            with f.range(0, word_count) as word:
                _make_masks(f, masks + word * SETS_PER_WORD, spare)


def key_finder(categorical: TableView, channel: Record) -> Callable[[Value], Value]:
    """Return an emitter of the category key of a value, or of a vector of them."""
    rounds_input = categorical.rounds_input != 0
    least_category = categorical.least_category
    category_end = channel.category_end.to(F64)

    def find_key(value: Value) -> Value:
        value = rounds_input.select(value.to(F32).to(F64), value)
        # Only numbers in range are converted: LLVM leaves the rest undefined, and CPUs differ on them.
        is_in_range = (value >= least_category) & (value < category_end)
        stand_in = value.is_nan().select(value.like(MISSING_KEY - FIRST_KEY), OTHER_KEY - FIRST_KEY)
        key: Value = is_in_range.select(value, stand_in).to(I32) + FIRST_KEY
        return key.to(U32)

    return find_key


def code_finders(f: Function, categorical: TableView, channel: Record) -> Iterator[_CodeFinder]:
    """Yield each way from keys to codes to a `for`, whose body runs for the one that the channel needs."""
    steps = channel.search_steps
    table = categorical.codes + channel.first_code
    searching = partial(_search_codes, f, table, steps)
    return f.either(steps == 0, lambda keys: (table[key] for key in keys), searching)


def _search_codes(f: Function, sorted_keys: Pointer, steps: Value, keys: Iterable[Value]) -> list[Value]:
    """Find the position of each key by binary search, without branches. An absent key gets OTHER_KEY."""
    keys = list(keys)
    positions = [f.variable(f.constant(0, U32)) for _ in keys]
    with f.range(1, steps + 1) as step:
        distance = (steps.like(1) << (steps - step)).to(U32)
        for position, key in zip(positions, keys, strict=True):
            position.value += (sorted_keys[position.value + distance] <= key).to(U32) * distance
    return [
        (sorted_keys[position.value] == key).select(position.value, OTHER_KEY)
        for position, key in zip(positions, keys, strict=True)
    ]


def _look_up_words(
    f: Function, config: KernelConfig, set_words: Pointer, offsets: Pointer, words: list[Pointer]
) -> None:
    """Store each row's next WORDS_AT_ONCE words, as [word][bit of a mask's byte][byte of a lane][lane]."""
    lanes = config.mask_bytes // 8
    with f.range(0, 8) as bit, f.range(0, 8) as byte:
        first_row = offsets + (bit * config.mask_bytes + byte)
        by_row = [(set_words + first_row[8 * lane]).load_vector(0, WORDS_AT_ONCE) for lane in range(lanes)]
        # Each vector takes rows that are WORDS_AT_ONCE apart, so that squares of that size are left.
        vectors = [concatenate(by_row[first::WORDS_AT_ONCE]) for first in range(WORDS_AT_ONCE)]
        for distance in (1, 2):
            low_picks = [lanes + lane - distance if lane & distance else lane for lane in range(lanes)]
            high_picks = [pick + distance for pick in low_picks]
            for low in [index for index in range(WORDS_AT_ONCE) if not index & distance]:
                first, second = vectors[low], vectors[low + distance]
                vectors[low] = first.shuffle(low_picks, second)
                vectors[low + distance] = first.shuffle(high_picks, second)
        for word, vector in zip(words, vectors, strict=True):
            word[bit * 8 + byte] = vector


def _make_masks(f: Function, masks: Pointer, spare: Pointer) -> None:
    """Turn a word into 64 sets' masks. A 64-bit lane is a matrix: transpose its bits, then its bytes."""
    with f.range(0, 8) as byte:
        for bit, part in enumerate(transpose([(masks + byte)[8 * bit] for bit in range(8)])):
            (spare + byte)[8 * bit] = part
    with f.range(0, 8) as set_in_byte:
        parts = [(spare + set_in_byte * 8)[index] for index in range(8)]
        for index, set_mask in enumerate(transpose(parts, unit_bits=8)):
            (masks + set_in_byte)[8 * index] = set_mask
