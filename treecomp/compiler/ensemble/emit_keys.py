"""From a tile's staged columns to the row kernel's keys for all the members of a squad."""

from __future__ import annotations

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.emit_search import store_ranks
from treecomp.compiler.ensemble.tables import CHANGES_PER_CHECKPOINT, SHARE_KEYS, SQUAD_CHANNEL
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.types import ALIGNMENT, F64, I32, I64, U8, U16, U32, Element
from treecomp.compiler.llvm.values import Value

_KEYS_AT_ONCE = 8
_FETCHED_KEYS = 256
_MISSING = -CHANGES_PER_CHECKPOINT  # As a count of changes, it gives the checkpoint before the first.


@defines(SHARE_KEYS)
def emit_shared_keys(f: Function, config: KernelConfig) -> None:
    _rank(f, config)
    _find_changes(f)
    _store_keys(f)


def _array(f: Function, name: str, element: Element) -> Pointer:
    return Pointer.from_address(f.arguments.data + getattr(f.arguments.squad.at(0), name), element)


def _rank(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    with f.range(0, args.squad.at(0).channel_count) as index:
        channel = _array(f, "channels", SQUAD_CHANNEL).at(index)
        tree = _array(f, "bounds", F64) + channel.first_bound
        values = args.staged + channel.column * args.row_count
        store_ranks(
            f, config, tree, channel.levels, values, args.row_count, args.ranks + index * args.row_count
        )


def _find_changes(f: Function) -> None:
    """Replace each rank by its count of changes, or by _MISSING. Start to fetch what those will need."""
    args = f.arguments
    change_counts = _array(f, "change_counts", U32)
    with f.range(0, args.squad.at(0).channel_count) as index:
        channel = _array(f, "channels", SQUAD_CHANNEL).at(index)
        values = args.staged + channel.column * args.row_count
        ranks = args.ranks + index * args.row_count
        with f.range(0, args.row_count) as row:
            is_present = abs(values[row]) > channel.missing_band
            change_count = is_present.select(
                change_counts[channel.load("first_count") + ranks[row]].to(I64), _MISSING
            )
            ranks[row] = change_count.to(U32)
            checkpoint = _checkpoint(f, channel, change_count)
            for offset in range(0, _FETCHED_KEYS, ALIGNMENT):
                (checkpoint + offset).prefetch()
            changes = _array(f, "changes", U16) + channel.first_change
            (changes + (change_count & -CHANGES_PER_CHECKPOINT)).prefetch()
            (changes + change_count).prefetch()


def _checkpoint(f: Function, channel: Record, change_count: Value) -> Pointer:
    index = (change_count - _MISSING).to(U32) / CHANGES_PER_CHECKPOINT
    return _array(f, "checkpoints", U8) + channel.first_checkpoint + index.to(I64) * channel.key_count


def _store_keys(f: Function) -> None:
    """Copy the checkpoint before each value's rank, and make the changes since then."""
    args = f.arguments
    squad = args.squad.at(0)
    with f.range(0, args.row_count) as row, f.range(0, squad.channel_count) as index:
        keys = args.keys + row * squad.key_count
        channel = _array(f, "channels", SQUAD_CHANNEL).at(index)
        change_count = args.ranks.cast(I32)[index * args.row_count + row].to(I64)
        checkpoint = _checkpoint(f, channel, change_count)
        key_indices = _array(f, "key_indices", U16) + channel.first_key
        for key in f.unrolled(f.constant(0), channel.key_count, _KEYS_AT_ONCE):
            keys[key_indices[key]] = checkpoint[key]
        changes = _array(f, "changes", U16) + channel.first_change
        with f.range(change_count & -CHANGES_PER_CHECKPOINT, change_count) as change:
            keys[changes[change]] += 1
