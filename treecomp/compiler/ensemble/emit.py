"""An ensemble's two loops, as one kernel."""

from __future__ import annotations

from collections.abc import Mapping

from llvmlite import ir

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.ensemble.emit_routed import RoutedLoop, emit_sort_rows
from treecomp.compiler.ensemble.emit_tile_members import (
    ADD_RESULTS,
    SCORE_MEMBERS,
    TileMembers,
    emit_add_results,
)
from treecomp.compiler.ensemble.emit_tiles import TileLoop
from treecomp.compiler.ensemble.tables import SCORE_ROUTED, SCORE_TILES, SORT_ROWS
from treecomp.compiler.llvm.function import Function


def emit_ensemble(module: ir.Module, name: str, config: KernelConfig, callees: Mapping[str, str]) -> None:
    """Emit `name`, which scores tiles, and `name`_routed and `name`_sort."""
    own = {"members": f"{name}_members", "add": f"{name}_add"}
    TileMembers(Function(module, own["members"], SCORE_MEMBERS), callees).emit()
    emit_add_results(Function(module, own["add"], ADD_RESULTS))
    TileLoop(Function(module, name, SCORE_TILES), config, {**callees, **own}).emit()
    RoutedLoop(Function(module, f"{name}_routed", SCORE_ROUTED)).emit()
    emit_sort_rows(Function(module, f"{name}_sort", SORT_ROWS))
