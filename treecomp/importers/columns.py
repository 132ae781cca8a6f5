"""One field of all trees as one flat array, parsed in a single call and never node by node.

A tree's field may be text, a Python list or a NumPy array, according to the format:

    column([{"leaf_value": b"1 2"}, {"leaf_value": b"3 4 5"}], "leaf_value", sizes=[2, 3])  is  [1 2 3 4 5]
"""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from treecomp.errors import damaged, require
from treecomp.forest import Array, starts
from treecomp.importers.fields import MAX_COUNT, Fields, get_count

# Follows each tree's numbers, so that one parse also shows where every tree ends.
_SENTINEL = -7_000_000_007
_SENTINEL_TEXT = b" %d " % _SENTINEL
_COMMAS_TO_SPACES = bytes.maketrans(b",", b" ")
# NumPy leaves long doubles to the C library, which reads 17 digits over twice as fast as Python does.
_PARSED_TYPES: dict[type, type] = {np.int64: np.int64, np.float32: np.float64, np.float64: np.longdouble}


def column(trees: Sequence[Fields], key: str, sizes: Array, dtype: type[np.generic] = np.int64) -> Array:
    """Return the numbers under `key`, of which tree t must have `sizes[t]`. An absent key holds none."""
    require(((sizes >= 0) & (sizes <= MAX_COUNT)).all(), f"the size given for {key} is out of range")
    fields = [tree.get(key, b"") for tree in trees]
    if set(map(type, fields)) <= {bytes, memoryview}:
        return _from_texts(fields, key, sizes, dtype)
    arrays = [numbers(field, key, dtype) for field in fields]
    _check_sizes([len(array) for array in arrays], key, sizes)
    return np.concatenate(arrays)


def counts(trees: Sequence[Fields], key: str, default: int | None = None, *, limit: int = MAX_COUNT) -> Array:
    """Return each tree's `get_count`. Most trees have the same text for it, so each text is read once."""
    fields = [tree.get(key) for tree in trees]
    if set(map(type, fields)) != {bytes}:
        return np.array([get_count(tree, key, default, limit=limit) for tree in trees], np.int64)
    count_of_text = {text: get_count({key: text}, key, limit=limit) for text in dict.fromkeys(fields)}
    return np.array([count_of_text[text] for text in fields], np.int64)


def numbers(field: Any, key: str, dtype: type[np.generic] = np.int64) -> Array:
    """Return one list of numbers, given as text, as a list or as an array. `key` names it in errors."""
    if isinstance(field, bytes | memoryview):
        return _from_texts([field], key, np.array([len(_words(field))]), dtype)
    is_list = isinstance(field, list) and all(isinstance(value, int | float) for value in field)
    require(is_list or isinstance(field, np.ndarray), f"{key} is not a list of numbers")
    array = np.asarray(field)
    allowed_kinds = "biu" if dtype is np.int64 else "biuf"
    require(array.dtype.kind in allowed_kinds or not len(array), f"{key} holds a number of the wrong kind")
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(dtype)


def _words(text: bytes | memoryview) -> list[bytes]:
    return bytes(text).translate(_COMMAS_TO_SPACES).split()


def _check_sizes(found: list[int], key: str, sizes: Array) -> None:
    wrong_trees = np.flatnonzero(sizes != found)
    if len(wrong_trees):
        tree = wrong_trees[0]
        raise damaged(f"in tree {tree}, {key} has {found[tree]:,} entries in place of {sizes[tree]:,}")


def _from_texts(texts: list[Any], key: str, sizes: Array, dtype: type[np.generic]) -> Array:
    if not texts:
        return np.zeros(0, dtype)
    joined = _SENTINEL_TEXT.join([*texts, b""]).translate(_COMMAS_TO_SPACES)
    # Early XGBoost wrote flags as JSON's booleans. One letter is quicker to look for than a word.
    if b"l" in joined or b"r" in joined:
        joined = joined.replace(b"false", b"0").replace(b"true", b"1")
    try:
        values: Array = np.fromstring(joined, _PARSED_TYPES[dtype], sep=" ")
    except (ValueError, DeprecationWarning):  # Before NumPy 2.3, a warning and a short array.
        values = np.zeros(0)
    sentinel_indices = np.cumsum(sizes + 1) - 1
    is_whole = len(values) == sentinel_indices[-1] + 1 and (values[sentinel_indices] == _SENTINEL).all()
    if not is_whole or b"x" in joined or b"X" in joined:  # The C library would read hexadecimal numbers.
        _check_sizes([len(_words(text)) for text in texts], key, sizes)
        expected = "whole number" if dtype is np.int64 else "number"
        raise damaged(f"{key} holds something that is not a {expected}")
    values = np.delete(values, sentinel_indices)
    return values if dtype is np.int64 else _nearest(values, dtype, texts, starts(sizes))


def _nearest(wide: Array, dtype: type[np.generic], texts: list[Any], text_start: Array) -> Array:
    """Return the float of that type nearest to each decimal, given the nearest of a wider type.

    Going through the wider type rounds twice, which errs only if it lands midway between two narrow values,
    as 7.038531e-26 does for float32. There the decimal itself decides.
    """
    with np.errstate(all="ignore"):
        rounded: Array = wide.astype(dtype)
        error = wide - rounded
        neighbour = np.nextafter(rounded, np.copysign(np.inf, error).astype(dtype))
        ties = np.flatnonzero((error == neighbour - wide) & np.isfinite(rounded))
    tie_trees = np.searchsorted(text_start, ties, "right") - 1
    words: list[bytes] = []
    tree_of_words = -1
    for index, tree in zip(ties, tie_trees, strict=True):
        if tree != tree_of_words:
            words = _words(texts[tree])
            tree_of_words = tree
        exact = Decimal(words[index - text_start[tree]].decode())
        midpoint = Fraction(*wide[index].as_integer_ratio())
        if exact != midpoint:
            choose = max if exact > midpoint else min
            rounded[index] = choose(rounded[index], neighbour[index])
    return rounded
