"""From a tile's staged columns to the row kernel's keys for all the members of a squad."""

from __future__ import annotations

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.tables import CHANGES_PER_CHECKPOINT, SHARE_KEYS, SQUAD_CHANNEL
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.types import F64, I64, U8, U16, U32, Element

_KEYS_AT_ONCE = 8


@defines(SHARE_KEYS)
def emit_shared_keys(f: Function, config: KernelConfig) -> None:
    _rank(f)
    _store_keys(f)


def _array(f: Function, name: str, element: Element) -> Pointer:
    return Pointer.from_address(f.arguments.data + getattr(f.arguments.squad.at(0), name), element)


def _rank(f: Function) -> None:
    """Find the first bound that each value does not exceed. All take a step together, so misses overlap."""
    args = f.arguments
    squad = args.squad.at(0)
    channels = _array(f, "channels", SQUAD_CHANNEL)
    bounds = _array(f, "bounds", F64)
    with f.range(0, squad.channel_count) as index, f.range(0, args.row_count) as row:
        args.ranks[index * args.row_count + row] = channels.at(index).load("first_bound")
    with f.range(1, squad.search_steps + 1) as step, f.range(0, squad.channel_count) as index:
        power = (squad.search_steps - step).to(U32)
        channel = channels.at(index)
        last_bound = channel.load("last_bound")
        values = args.staged + channel.column * args.row_count
        ranks = args.ranks + index * args.row_count
        with f.range(0, args.row_count) as row:
            probe = (ranks[row] + (power.like(1) << power) - 1).at_most(last_bound)
            ranks[row] += (values[row] > bounds[probe]).to(U32) << power


def _store_keys(f: Function) -> None:
    """Copy the checkpoint before each value's rank, and make the changes since then."""
    args = f.arguments
    squad = args.squad.at(0)
    key_count = squad.key_count
    change_counts = _array(f, "change_counts", U32)
    with f.range(0, squad.channel_count) as index:
        channel = _array(f, "channels", SQUAD_CHANNEL).at(index)
        values = args.staged + channel.column * args.row_count
        changes = _array(f, "changes", U16) + channel.first_change
        checkpoints = _array(f, "checkpoints", U8) + channel.first_checkpoint
        key_indices = _array(f, "key_indices", U16) + channel.first_key
        channel_keys = channel.key_count
        missing_band = channel.missing_band
        with f.range(0, args.row_count) as row:
            keys = args.keys + row * key_count
            is_present = abs(values[row]) > missing_band
            change_count = is_present.select(change_counts[args.ranks[index * args.row_count + row]], 0)
            passed = (change_count / CHANGES_PER_CHECKPOINT).to(I64)
            checkpoint = checkpoints + (passed + is_present.to(I64)) * channel_keys
            for key in f.unrolled(f.constant(0), channel_keys, _KEYS_AT_ONCE):
                keys[key_indices[key]] = checkpoint[key]
            with f.range(passed * CHANGES_PER_CHECKPOINT, change_count) as change:
                keys[changes[change]] += 1
