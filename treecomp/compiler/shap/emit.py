"""The SHAP values of a block of rows: for each row and output, one for each column, and then the bias.

The bias is the base margin plus the trees' means. With a base of 1 and the stump of this package's example,
the row gets [7.5, 13.5], which add up to its raw score of 21.
"""

from __future__ import annotations

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function, defines
from treecomp.compiler.llvm.pointers import Pointer
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.shap.emit_tree import TreeExplainer
from treecomp.compiler.shap.tables import ShapTables
from treecomp.compiler.table_view import Iterations, TableView, base_margin, tree_range
from treecomp.forest import Summation

EXPLAIN = Signature(
    tables=POINTER,
    first_iteration=I64,
    end_iteration=I64,
    masks=POINTER,
    first_row=I64,  # Of the block, in `margins` and `out`.
    row_count=I64,
    margins=POINTER,  # Null, or what replaces the base margins.
    out=POINTER,
    workspace=POINTER,  # Of `emit_tree.workspace_size`.
)

# Trees are summed in batches of this many splits for each column. One long float32 sum would round the
# late, small gains away.
_BATCH_SPLITS = 128


@defines(EXPLAIN)
def emit_explain(f: Function, config: KernelConfig) -> None:
    args = f.arguments
    model = TableView(args.tables, ModelTables)
    sum_type = Type.of(config.precision)
    explainer = TreeExplainer(f, config)
    column_count = model.column_count
    output_count = model.output_count
    shap = TableView(args.tables, ShapTables)
    iterations = Iterations(args.first_iteration, args.end_iteration)
    scale = model.sum_scale
    if config.summation is Summation.MEAN:
        scale /= (iterations.end - iterations.first).to(F64)

    with f.range(0, output_count) as output:

        def score_index(row: Value) -> Value:
            index: Value = (args.first_row + row) * output_count + output
            return index

        def results_of(row: Value) -> Pointer:
            results: Pointer = args.out.cast(sum_type) + score_index(row) * (column_count + 1)
            return results

        first_tree, end_tree = tree_range(args.tables, output, iterations)
        trees = shap.trees
        mean = f.variable(f.constant(0, F64))
        with f.each(trees, first_tree, end_tree) as tree:
            mean.value += tree.mean
        mean.value *= scale
        margin = base_margin(args.tables, config.summation, iterations, output)
        if config.summation is Summation.MEAN:
            margin *= scale
        with f.range(0, args.row_count) as row:
            results = results_of(row)
            with f.range(0, column_count) as column:
                results[column] = 0
            results[column_count] = (margin + mean.value).to(sum_type)
            with f.when(args.margins.address() != 0):
                given_margin = args.margins.cast(sum_type)[score_index(row)]
                results[column_count] = given_margin + mean.value.to(sum_type)

        next_tree = f.variable(first_tree)
        with f.loop() as batches:
            batches.break_unless(next_tree.value < end_tree)
            explainer.clear_gains()
            splits_in_batch = f.variable(0)
            with f.loop() as batch:
                explainer.add_gains(trees.at(next_tree.value))
                splits_in_batch.value += trees.at(next_tree.value).split_count
                next_tree.value += 1
                has_room = splits_in_batch.value < column_count * _BATCH_SPLITS
                batch.break_unless((next_tree.value < end_tree) & has_room)
            with f.range(0, args.row_count) as row:
                results = results_of(row)
                with f.each(shap.shares, 0, shap.share_count) as share:
                    factor = (share.fraction * scale).to(sum_type)
                    results[share.column] += explainer.gains_of(share.player)[row] * factor
