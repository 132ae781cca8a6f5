"""Pivots are a channel's bounds as a complete binary tree, in which node i has the children 2i and 2i + 1.

A level of that tree fits in a few registers, so one shuffle fetches the next pivot for a vector of values:

    bounds  1 2 3 4 5 6        pivots  4 | 2 6 | 1 3 5 inf

AVX-512 searches among the bounds as float32. Byte shuffles search among *short keys* of 16 bits: a value's
magnitude on a scale, plus one, with the sign of its offset. The origin alone has the key 0, which tells zero
from the tiny bounds that LightGBM puts on each side of it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from treecomp.compiler.binning.plan_scales import Candidates, bit_lengths
from treecomp.compiler.binning.tables import FEWEST_PIVOTS, GREATEST_SHORT_KEY, PIVOT_CHUNK
from treecomp.compiler.config import Lookup
from treecomp.forest import Array, positions

_ZEROS_IN_A_COLUMN = 0.1  # A guess at the fraction of its rows.
_INFINITE_MAGNITUDE = np.float32(np.inf).view(np.int32)


@np.errstate(over="ignore")
def plan_pivots(narrow: Array, candidates: Candidates, channels: Array, lookup: Lookup) -> list[Array]:
    """Return each channel's pivots as bytes, and fill in its levels and its keys' scale in `channels`."""
    if lookup is Lookup.LOADS:
        return [np.zeros(0, np.uint8)] * len(channels)
    sizes = channels["bound_count"].astype(np.int64)
    channels["pivot_levels"] = bit_lengths(sizes)
    if lookup is Lookup.VPERMI2:
        return _by_depth(narrow, sizes, _by_word, np.inf)

    candidate, shift = _with_fewest_ties(candidates)
    scales = candidates.chosen(candidate)
    channel = np.repeat(np.arange(len(sizes)), sizes)
    bound_scales = scales.take(channel)
    magnitude, offset_bits = bound_scales.apply(narrow)
    keys = _short_keys(magnitude, offset_bits, shift[channel])
    # No value's key is as great as an infinite bound's. The kernel searches for infinite values by grid.
    is_infinite = magnitude + bound_scales.knee.view(np.int32) == _INFINITE_MAGNITUDE
    keys = (keys + np.sign(keys) * is_infinite).astype("<i2")
    channels["key_origin"], channels["key_knee"] = scales
    channels["key_shift"] = shift
    return _by_depth(keys, sizes, functools.partial(_by_byte, lookup=lookup), GREATEST_SHORT_KEY + 1)


def _by_depth(
    in_order: Array, sizes: Array, lay_out: Callable[[Array], Array], padding: float
) -> list[Array]:
    """Return each channel's bytes. `lay_out` takes all the trees of one depth, as [channel][node]."""
    level_counts = bit_lengths(sizes)
    depths = set(level_counts.tolist())
    padded = np.full((len(sizes), 1 << max(depths)), padding, in_order.dtype)
    padded[np.repeat(np.arange(len(sizes)), sizes), positions(sizes) + 1] = in_order
    by_channel: dict[int, Array] = {}
    for level_count in depths:
        channels = np.flatnonzero(level_counts == level_count)
        trees = padded[channels].take(_tree_order(level_count), axis=1)
        by_channel.update(zip(channels.tolist(), lay_out(trees), strict=True))
    return [by_channel[channel] for channel in range(len(sizes))]


@functools.cache
def _tree_order(level_count: int) -> Array:
    """Return each node's position in sorted order, from 1. The root is node 1, and 0 is padding."""
    ranks = np.arange(1 << level_count)
    levels = [ranks[1 << height :: 2 << height] for height in reversed(range(level_count))]
    return np.concatenate([ranks[:1], *levels])


def _widened(trees: Array, least_size: int) -> Array:
    """Fill up short trees with the padding, which node 0 holds."""
    return np.hstack([trees, trees[:, :1].repeat(max(0, least_size - trees.shape[1]), axis=1)])


def _by_word(trees: Array) -> Array:
    """Order each level by the paths to its nodes, which `emit_permutes.py` describes."""
    return _widened(trees.take(_path_order(trees.shape[1]), axis=1), FEWEST_PIVOTS).view(np.uint8)


@functools.cache
def _path_order(node_count: int) -> Array:
    nodes = [np.array([0]), np.array([1])]
    while len(nodes[-1]) < node_count // 2:
        nodes.append(np.append(2 * nodes[-1] + 1, 2 * nodes[-1]))
    return np.concatenate(nodes)[:node_count]


def _by_byte(trees: Array, lookup: Lookup) -> Array:
    """Lay each tree out as [chunk][low or high byte][node], with a level's chunks as `lookups.py` wants."""
    trees = _widened(trees, PIVOT_CHUNK) ^ 0x80  # x86 compares only signed bytes.
    chunks = trees.view(np.uint8).reshape(len(trees), -1, PIVOT_CHUNK, 2).swapaxes(2, 3).copy()
    if lookup.xors_chunks:
        chunk = np.arange(chunks.shape[1])
        continuing_a_level = np.flatnonzero(chunk & (chunk - 1))
        chunks[:, continuing_a_level] ^= chunks[:, continuing_a_level - 1]
    return chunks.reshape(len(trees), -1)


def _short_keys(magnitude: Array, offset_bits: Array, shift: Array) -> Array:
    keys: Array = np.minimum((magnitude >> shift) + 1, GREATEST_SHORT_KEY) * np.sign(offset_bits)
    return keys


def _with_fewest_ties(candidates: Candidates) -> tuple[Array, Array]:
    """Return each channel's candidate and shift. A value *ties* if it has a bound's key.

    About as many rows lie between any two neighbouring bounds, so most tie where their keys are close.
    """
    first = candidates.first
    sizes = candidates.last - first + 1
    farthest = np.maximum(candidates.magnitude[:, first], candidates.magnitude[:, candidates.last])
    shifts = bit_lengths(farthest // (GREATEST_SHORT_KEY - 1))
    keys = _short_keys(candidates.magnitude, candidates.offset_bits, np.repeat(shifts, sizes, axis=1))

    # In integers, so that every machine makes the same choice.
    unit = 1 << 20
    closeness = np.zeros(keys.shape, np.int32)
    closeness[:, :-1] = unit // (np.abs(np.diff(keys)) + 1)
    closeness[:, candidates.last] = 0
    zero_keys = _short_keys(*candidates.scales.apply(np.zeros(1, np.float32)), shifts)
    zero_ties = np.logical_or.reduceat(keys == np.repeat(zero_keys, sizes, axis=1), first, axis=1)
    ties = np.add.reduceat(closeness, first, axis=1) + zero_ties * sizes * int(_ZEROS_IN_A_COLUMN * unit)
    best = ties.argmin(axis=0)
    return best, shifts[best, np.arange(len(best))]
