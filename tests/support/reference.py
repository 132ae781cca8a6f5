"""A plain NumPy interpreter of `Forest`: the meaning that every kernel must have."""

import numpy as np

from treecomp.forest import ZERO_BAND, SplitKind, Summation
from treecomp.forest.combinations import ANSWER_BITS, KEY_MULTIPLIER, PartKind
from treecomp.forest.symmetric import expanded


def prepared(forest, rows):
    """Return the rows as the trees see them."""
    with np.errstate(over="ignore"):
        given = np.asarray(rows)
        rows = given.astype(forest.input_precision)
        if forest.schema.missing_value is not None:
            rows[rows == rows.dtype.type(forest.schema.missing_value)] = np.nan
    rows = rows.astype(np.float64)
    hashed = list(forest.schema.hashed_features)
    rows[:, hashed] = given[:, hashed]  # These hold hashes, which are not rounded.
    if forest.flushes_zeros:
        rows[np.abs(rows) <= ZERO_BAND] = 0
    return rows


def goes_left(forest, split, x):
    kind, threshold = forest.kind[split], forest.threshold[split]
    if kind == SplitKind.CATEGORICAL:
        start, end = forest.set_start[int(threshold) : int(threshold) + 2]
        left = (x >= forest.least_category) & np.isin(np.trunc(x), forest.set_category[start:end])
    else:
        left = x <= threshold
    missing = np.isnan(x) | ((kind == SplitKind.ZERO_MISSING) & (np.abs(x) <= ZERO_BAND))
    return np.where(missing, forest.default_left[split], left)


def combination_goes_left(forest, split, rows):
    combination, bit = divmod(int(forest.threshold[split]), ANSWER_BITS)
    keys = np.zeros(len(rows), np.uint64)
    for part in range(*forest.part_start[combination : combination + 2]):
        x, value = rows[:, forest.part_feature[part]], forest.part_value[part]
        match forest.part_kind[part]:
            case PartKind.HASH:
                numbers = x.astype(np.uint32).view(np.int32)
            case PartKind.EQUAL:
                numbers = x == value
            case kind:
                numbers = np.where(np.isnan(x), kind == PartKind.ABOVE_OR_MISSING, x > value)
        keys = (keys + numbers.astype(np.int64).view(np.uint64) * KEY_MULTIPLIER) * KEY_MULTIPLIER
    own = slice(*forest.key_start[combination : combination + 2])
    table = dict(zip(forest.key[own].tolist(), forest.key_answers[own].tolist(), strict=True))
    answers = np.array([table.get(key, forest.unknown_answers[combination]) for key in keys.tolist()])
    return answers >> bit & 1 == 0


def leaves(forest, rows):
    """Return (rows, trees): where each row ends, as an index into the forest's per-leaf arrays."""
    forest = expanded(forest) if forest.is_symmetric else forest
    rows, split_count = prepared(forest, rows), len(forest.kind)
    found = np.empty((len(rows), forest.tree_count), np.int64)
    for tree, root in enumerate(forest.roots):
        pending = [(root, np.arange(len(rows)))]
        while pending:
            node, arrived = pending.pop()
            if node >= split_count:
                found[arrived, tree] = node - split_count
            elif len(arrived):
                if forest.kind[node] == SplitKind.COMBINATION:
                    left = combination_goes_left(forest, node, rows[arrived])
                else:
                    left = goes_left(forest, node, rows[arrived, forest.feature[node]])
                pending += zip(forest.children[node], (arrived[left], arrived[~left]), strict=True)
    return found


def leaf_ids(forest, rows):
    """Return (rows, trees): the trainer's own number for each row's leaf."""
    return forest.leaf_id[leaves(forest, rows)]


def linear_values(forest, rows, leaf_of_row):
    values = forest.leaf_value[leaf_of_row]
    for leaf in np.unique(leaf_of_row):
        terms = slice(*forest.term_start[leaf : leaf + 2])
        x = rows[:, forest.term_feature[terms]]
        total = np.full(len(rows), forest.leaf_constant[leaf])
        for column, coefficient in zip(x.T, forest.term_coefficient[terms], strict=True):
            total += coefficient * column
        chosen = (leaf_of_row == leaf) & ~np.isnan(x).any(axis=1)
        values[chosen, 0] = total[chosen]
    return values


def raw_scores(forest, rows, base_margin=None, iteration_count=None):
    """Return the sums over the first iterations or all, (rows,) for one output and else (rows, outputs)."""
    end_tree = forest.iteration_start[-1 if iteration_count is None else iteration_count]
    scores = np.empty((len(rows), forest.output_count), forest.sum_precision)
    margin = forest.base_margin if base_margin is None else np.reshape(base_margin, scores.shape)
    scores[:] = 0 if forest.summation.adds_margin_last else margin
    seen, width = prepared(forest, rows), forest.leaf_value.shape[1]
    with np.errstate(all="ignore"):
        for output, leaf in zip(
            forest.tree_output[:end_tree], leaves(forest, rows).T[:end_tree], strict=True
        ):
            values = linear_values(forest, seen, leaf) if forest.is_linear else forest.leaf_value[leaf]
            scores[:, output : output + width] += values.astype(forest.sum_precision)
        if forest.summation.adds_margin_last:
            scores = scores * scores.dtype.type(forest.sum_scale) + np.asarray(margin, scores.dtype)
        elif forest.summation is Summation.MEAN:
            scores /= forest.iteration_count if iteration_count is None else iteration_count
    return scores[:, 0] if forest.output_count == 1 else scores
