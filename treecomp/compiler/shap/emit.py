"""The kernel for a block's SHAP values or interaction values."""

from __future__ import annotations

from llvmlite import ir

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.shap.emit_interactions import InteractionExplainer
from treecomp.compiler.shap.emit_lanes import PointLanes, RowLanes
from treecomp.compiler.shap.emit_one_row import OneRowExplainer
from treecomp.compiler.shap.emit_results import EXPLAIN, explain_tile
from treecomp.compiler.shap.emit_tree import TreeExplainer

_SINGLE_ROWS_PER_STRIP = 4  # So many take as long as one strip.
_MOST_SUMS_IN_STRIPS = 1 << 16  # Each takes 1 KB.


def emit_explain(module: ir.Module, name: str, config: KernelConfig) -> None:
    f = Function(module, name, EXPLAIN)
    wants_pairs = config.task == "interactions"
    row_lanes = RowLanes(config)
    in_strips = (InteractionExplainer if wants_pairs else TreeExplainer)(f, row_lanes)
    singly = (InteractionExplainer if wants_pairs else OneRowExplainer)(f, PointLanes(config))

    row_count = f.arguments.row_count
    rest = row_count & (row_lanes.strip_rows - 1)
    strips_end = (rest < _SINGLE_ROWS_PER_STRIP).select(row_count - rest, row_count)
    strips_end = (in_strips.sum_count <= _MOST_SUMS_IN_STRIPS).select(strips_end, 0)
    for explainer, start, stop in ((in_strips, f.constant(0), strips_end), (singly, strips_end, row_count)):
        with explainer.tiles(start, stop) as tile:
            explain_tile(f, config, explainer, *tile)
    f.finish(0)
