"""What the sparse kernels read."""

from __future__ import annotations

from treecomp.compiler.tables import Section, TableGroup, array, number, record
from treecomp.forest import Array

FEATURES_PER_WORD = 64
FEATURE_LIMIT = 1 << 26  # The words for the features below it take 16 MB.
NOT_STAGED = -1

# Which of 64 features the trees use. A used one's column is `first_column` plus the bits set below it.
FEATURE_WORD = record(used="<u8", first_column="<i8")

SPARSE_COLUMN = record(
    first_condition="<u4",  # There are none for a column of a dense group.
    end_condition="<u4",
    first_key="<u4",
    end_key="<u4",
    staged_column="<i4",  # Among the columns of all dense groups, or NOT_STAGED.
)

# A number goes right unless it is at most the bound, which may be NaN.
SPARSE_CONDITION = record(bound="<f8", zero_is_missing="u1", missing_goes_right="u1")

# One key of a KEY_GROUP.
SPARSE_KEY = record(
    index="<u4", first_bound="<u4", end_bound="<u4", zero_is_missing="u1", missing="u1", floor="u1"
)


class SparseTables(TableGroup, section=Section.SPARSE):
    absent_value: float = number("<f8")
    row_kernel_below: int = number(default=0)  # As in `ModelTables`, for sparse rows.
    word_count: int = number()
    dense_group_count: int = number()
    condition_count: int = number()
    key_count: int = number()  # Of numeric keys, with their padding.

    feature_words: Array = array(FEATURE_WORD)
    columns: Array = array(SPARSE_COLUMN)
    dense_groups: Array = array("<u4")
    conditions: Array = array(SPARSE_CONDITION)  # In the order of their masks.
    absent_answers: Array = array("i1")  # By condition: -1 if an absent entry goes right, or else 0.
    keys: Array = array(SPARSE_KEY)  # Sorted by column.
    absent_keys: Array = array("u1")  # By index.
