"""Arrange each tree's leaf values for the instruction that looks them up. `lookups.py` explains those.

A shuffle picks one, two or four bytes for each lane, so values are stored part by part. For float32 leaves
A, B and C, and a shuffle of bytes:

    A0 B0 C0 ...   A1 B1 C1 ...   A2 B2 C2 ...   A3 B3 C3 ...
"""

from __future__ import annotations

import numpy as np

from treecomp.compiler.config import KernelConfig, Lookup
from treecomp.compiler.nodes import in_lanes
from treecomp.forest import Array

# What each lane picks.
_PARTS = {Lookup.VPERMI2: "<u4", Lookup.VPERMI2W: "<u2", Lookup.NEON_TBL: "u1", Lookup.PSHUFB256: "u1"}
_PSHUFB_CHUNK = 16


def arrange_leaves(leaves: Array, config: KernelConfig) -> Array:
    """Return bytes. For a lookup in registers, each tree has `config.leaf_table_size` values."""
    leaves = in_lanes(leaves, 1 if config.finds_leaves else config.block_leaf_lanes).ravel()
    if config.leaf_lookup in _PARTS:
        part = np.dtype(_PARTS[config.leaf_lookup])
        by_leaf = leaves.view(part).reshape(-1, config.leaf_table_size, leaves.itemsize // part.itemsize)
        leaves = by_leaf.transpose(0, 2, 1)  # [tree][part of a value][leaf]
    if config.leaf_lookup is Lookup.PSHUFB256:
        chunks = leaves.reshape(-1, config.leaf_table_size // _PSHUFB_CHUNK, _PSHUFB_CHUNK)
        leaves = chunks.copy()
        leaves[:, 1:] ^= chunks[:, :-1]
    return leaves.ravel().view(np.uint8)
