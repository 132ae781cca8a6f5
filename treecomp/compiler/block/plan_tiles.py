"""Decide how many blocks make a *tile*: the rows that one chunk of trees takes before the next chunk does.

A CPU runs tree code several times as fast as it fetches it from beyond its first-level cache. In a tile, only
the first block waits for a chunk's code and leaves. But each block must keep its masks until the last chunk:

    tiles of one block     A1 B1 C1  A2 B2 C2          (chunks A to C, blocks 1 and 2)
    tiles of two blocks    A1 A2  B1 B2  C1 C2
"""

from __future__ import annotations

from treecomp.compiler import costs

_FEWEST_TILED_CODE_BYTES = 256 << 10  # With less, only leaves that outgrow the cache gain.
# A model that is this many times the size of a tile gains even where the masks then leave the cache.
_LEAST_MODEL_TO_TILE = 4
_MOST_UNCACHED_BLOCKS = 4
_MOST_TILE_BYTES = 8 << 20
_MOST_TILE_BLOCKS = 16


def blocks_per_tile(code_bytes: int, leaf_bytes: int, block_bytes: int) -> int:
    """Return the most, given the sizes of the tree code, of the leaves, and of what each block keeps."""
    model_bytes = code_bytes + leaf_bytes
    if code_bytes < _FEWEST_TILED_CODE_BYTES and model_bytes <= costs.SECOND_LEVEL_CACHE_BYTES:
        return 1
    cached_blocks = costs.SECOND_LEVEL_CACHE_BYTES // block_bytes
    uncached_blocks = min(model_bytes // _LEAST_MODEL_TO_TILE, _MOST_TILE_BYTES) // block_bytes
    return min(max(cached_blocks, min(uncached_blocks, _MOST_UNCACHED_BLOCKS), 1), _MOST_TILE_BLOCKS)
