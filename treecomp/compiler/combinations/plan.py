"""Plan the combinations: their parts as weights of the mixed key, and their cuckoo tables."""

from __future__ import annotations

import numpy as np

from treecomp.compiler.combinations.plan_cuckoo import build_tables
from treecomp.compiler.combinations.tables import COMBINATION, PART, CombinationTables
from treecomp.compiler.tables import records
from treecomp.forest import Array, Forest, starts
from treecomp.forest.combinations import HASH_BITS, PartKind, part_weights
from treecomp.forest.rounding import greatest_rounding_to


def plan_combinations(forest: Forest, first_mask: int) -> CombinationTables:
    count = forest.combination_count
    owner = np.repeat(np.arange(count), np.diff(forest.key_start))
    tables = build_tables(forest.key, forest.key_answers ^ forest.unknown_answers[owner], forest.key_start)

    combination = np.repeat(np.arange(count), np.diff(forest.part_start))
    weights = part_weights(forest.part_start) * tables.multipliers[combination]
    is_hash = forest.part_kind == PartKind.HASH
    is_equal = forest.part_kind == PartKind.EQUAL
    is_negated = is_equal | (forest.part_kind == PartKind.ABOVE_OR_MISSING)
    # What the parts as stored lack: hashes are made unsigned, and x is 1 - (not x).
    offsets = np.select(
        [is_hash, is_negated], [-(weights << np.uint64(HASH_BITS - 1)), weights], np.uint64(0)
    )
    parts = records(
        PART,
        len(weights),
        weight=np.where(is_negated, -weights, weights),
        column=np.searchsorted(forest.used_features, forest.part_feature),
        combination=combination,
    )
    tests = _tests(forest, parts)
    hash_start = starts(np.bincount(combination[is_hash], minlength=count))
    test_start = starts(np.bincount(tests["combination"], minlength=count))
    combinations = records(
        COMBINATION,
        count,
        start=np.add.reduceat(offsets, forest.part_start[:-1]),
        first_entry=tables.first_entries,
        index_bits=tables.index_bits,
        first_hash=hash_start[:-1],
        end_hash=hash_start[1:],
        first_test=test_start[:-1],
        end_test=test_start[1:],
        unknown_answers=forest.unknown_answers,
    )
    return CombinationTables(
        count=count,
        first_mask=first_mask,
        combinations=combinations,
        hashes=parts[is_hash],
        tests=tests,
        entries=tables.entries,
    )


def _tests(forest: Forest, parts: Array) -> Array:
    """Return the parts' tests in order. A value fails to be equal if it is above, or if it is below."""
    kind = forest.part_kind
    values = forest.part_value
    bounds = greatest_rounding_to(values) if forest.input_precision == "float32" else values
    is_equal = kind == PartKind.EQUAL
    tests = np.column_stack([parts, parts])
    above, below = tests.T
    above["bound"] = np.where(is_equal, values, bounds)
    below["bound"] = -np.where(is_equal, values, np.nextafter(bounds, np.inf))
    below["sign"] = 1 << 63
    is_used = is_equal[:, None] | (kind[:, None] == [PartKind.ABOVE, PartKind.ABOVE_OR_MISSING])
    used: Array = tests[is_used]
    return used
