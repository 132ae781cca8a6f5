"""Tables that answer, for a category, which of its column's sets send it right: 64 sets in one word.

With the sets {3} and {3, 8} going left, and missing values going right:

    category  other  missing  3   8
    code      0      1        2   3
    word      11     11       00  01     (bit 0 is the first set)
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from treecomp.compiler.binning.plan_numeric import first_channels_by_group
from treecomp.compiler.binning.tables import (
    CATEGORY_CHANNEL,
    FIRST_KEY,
    MISSING_KEY,
    OTHER_KEY,
    SETS_PER_WORD,
    WORDS_AT_ONCE,
    CategoricalTables,
    SplitConditions,
)
from treecomp.compiler.tables import divide_up, records, require_room
from treecomp.forest import Array, Forest, SplitKind

# A table with every key is quicker than a search. It is made if it is small, or is not mostly gaps.
DENSE_KEYS = 4096
DENSE_KEYS_PER_CATEGORY = 32


class _Sets(NamedTuple):
    """The distinct conditions of one column."""

    members: list[Array]  # For each, the categories that go left.
    missing_goes_left: list[bool]
    set_of_split: Array


def plan_categorical(forest: Forest, conditions: SplitConditions, first_mask: int) -> CategoricalTables:
    """Return the tables for the categorical splits, and fill in those splits' `conditions`."""
    splits = np.flatnonzero(forest.kind == SplitKind.CATEGORICAL)
    channel_columns, channel_of_split = np.unique(conditions.column[splits], return_inverse=True)
    conditions.channel[splits] = channel_of_split
    channels = np.zeros(len(channel_columns), CATEGORY_CHANNEL)
    code_tables = [np.zeros(0, np.uint32)]
    word_tables = []
    first_code = 0
    first_word = 0
    for channel, channel_column in enumerate(channel_columns):
        in_channel = splits[channel_of_split == channel]
        sets = _distinct_sets(forest, in_channel)
        conditions.mask[in_channel] = first_mask + sets.set_of_split

        categories = np.unique(np.concatenate(sets.members))
        code_table, search_steps = _code_table(categories)
        code_count = FIRST_KEY + len(categories)
        word_count = divide_up(len(sets.members), SETS_PER_WORD)
        (channels[channel],) = records(
            CATEGORY_CHANNEL,
            1,
            column=channel_column,
            category_end=categories.max(initial=-1) + 1,
            search_steps=search_steps,
            first_code=first_code,
            code_count=code_count,
            first_word=first_word,
            word_count=word_count,
            first_mask=first_mask,
        )
        first_code += len(code_table)
        first_word += word_count * code_count
        first_mask += word_count * SETS_PER_WORD
        require_room(4 * first_code + 8 * first_word)
        code_tables.append(code_table)
        word_tables.append(_set_words(sets, categories, word_count, code_count))

    return CategoricalTables(
        rounds_input=forest.input_precision == "float32",
        least_category=forest.least_category,
        channel_count=len(channels),
        first_channels=first_channels_by_group(forest, channel_columns),
        channels=channels,
        codes=np.concatenate(code_tables),
        set_words=np.concatenate([*word_tables, np.zeros(WORDS_AT_ONCE - 1, np.uint64)]),
    )


def _distinct_sets(forest: Forest, splits: Array) -> _Sets:
    stored_set = forest.threshold[splits].astype(np.int64)
    firsts = forest.set_start[stored_set].tolist()
    ends = forest.set_start[stored_set + 1].tolist()
    indices: dict[tuple[bytes, bool], int] = {}
    set_of_split = [
        indices.setdefault((forest.set_category[first:end].tobytes(), missing_goes_left), len(indices))
        for first, end, missing_goes_left in zip(
            firsts, ends, forest.default_left[splits].tolist(), strict=True
        )
    ]
    return _Sets(
        members=[np.frombuffer(members, forest.set_category.dtype) for members, _ in indices],
        missing_goes_left=[goes_left for _, goes_left in indices],
        set_of_split=np.array(set_of_split),
    )


def _code_table(categories: Array) -> tuple[Array, int]:
    """Return the table that gives the code of a key, and the steps of a search in it; 0 to index it."""
    keys = np.concatenate([[OTHER_KEY, MISSING_KEY], categories + FIRST_KEY])
    key_end = keys[-1] + 1
    if key_end <= max(DENSE_KEYS, DENSE_KEYS_PER_CATEGORY * len(keys)):
        codes = np.full(key_end, OTHER_KEY, np.uint32)
        codes[keys] = np.arange(len(keys))
        return codes, 0
    steps = (len(keys) - 1).bit_length()
    padded_keys = np.full(1 << steps, np.iinfo(np.uint32).max, np.uint32)
    padded_keys[: len(keys)] = keys
    return padded_keys, steps


def _set_words(sets: _Sets, categories: Array, word_count: int, code_count: int) -> Array:
    """Return one channel's part of `CategoricalTables.set_words`."""
    goes_left = np.zeros(word_count * code_count, np.uint64)

    def send_left(set_indices: Array, codes: Array | int) -> None:
        word, bit = np.divmod(set_indices, SETS_PER_WORD)
        np.bitwise_or.at(goes_left, codes * word_count + word, np.uint64(1) << bit.astype(np.uint64))

    set_of_member = np.repeat(np.arange(len(sets.members)), [len(members) for members in sets.members])
    send_left(set_of_member, FIRST_KEY + np.searchsorted(categories, np.concatenate(sets.members)))
    send_left(np.flatnonzero(sets.missing_goes_left), MISSING_KEY)
    return ~goes_left
