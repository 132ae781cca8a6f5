"""Add up what the trees give, for each row and output: a value for each column or pair, and then the bias.

The bias is the base margin plus the trees' means. With a base of 1 and the stump of this package's example,
the row gets [7.5, 13.5], which add up to its raw score of 21.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from treecomp.compiler.config import KernelConfig
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.pointers import Pointer, Record
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import F64, I64, POINTER, Type
from treecomp.compiler.llvm.values import Value
from treecomp.compiler.model_tables import ModelTables
from treecomp.compiler.table_view import Iterations, TableView, base_margin, tree_range
from treecomp.forest import Summation

EXPLAIN = Signature(  # It returns a status.
    I64,
    tables=POINTER,
    options=POINTER,  # The task's own, if it has any.
    first_iteration=I64,
    end_iteration=I64,
    masks=POINTER,  # Block by block.
    first_row=I64,  # Of the first block, in `margins` and `out`.
    row_count=I64,
    margins=POINTER,  # Null, or what replaces the base margins.
    out=POINTER,
)

# Trees are summed in batches of this many splits for each column. One long float32 sum would round the
# late, small gains away.
_BATCH_SPLITS = 128

ResultsOf = Callable[[Value], Pointer]  # By row of a tile, for one output.


class Batch(NamedTuple):
    """Where a batch of trees stands among those of its output."""

    is_first: Value
    is_last: Value


class Explainer(ABC):
    """Keeps sums for the rows of a tile."""

    trees: Pointer  # Records with a `split_count`, in the order of `tree_range`.
    width: Value  # Of one output's results, with the bias.

    @abstractmethod
    def clear(self) -> None: ...

    @abstractmethod
    def add_tree(self, tree: Record) -> None: ...

    @abstractmethod
    def end_batch(self, batch: Batch, results_of: ResultsOf, scale: Value) -> None:
        """Add the sums, times a float64, to the results: now, or with those of the last batch."""

    @abstractmethod
    def mean(self, tree: Record) -> Value:
        """Return what a tree adds to the bias, in float64."""


def explain_tile(
    f: Function, config: KernelConfig, explainer: Explainer, first_row: Value, row_count: Value
) -> None:
    """Store the results of some rows, in a function with the parameters of EXPLAIN."""
    args = f.arguments
    model = TableView(args.tables, ModelTables)
    sum_type = Type.of(config.precision)
    iterations = Iterations(args.first_iteration, args.end_iteration)
    scale = model.sum_scale
    if config.summation is Summation.MEAN:
        scale /= (iterations.end - iterations.first).to(F64)
    bias_index = explainer.width - 1

    with f.range(0, model.output_count) as output:

        def score_index(row: Value) -> Value:
            index: Value = (args.first_row + first_row + row) * model.output_count + output
            return index

        def results_of(row: Value) -> Pointer:
            results: Pointer = args.out.cast(sum_type) + score_index(row) * explainer.width
            return results

        first_tree, end_tree = tree_range(args.tables, output, iterations)
        trees = explainer.trees
        mean = f.variable(f.constant(0, F64))
        with f.each(trees, first_tree, end_tree) as tree:
            mean.value += explainer.mean(tree)
        mean.value *= scale
        margin = base_margin(args.tables, config.summation, iterations, output)
        if config.summation is Summation.MEAN:
            margin *= scale
        with f.range(0, row_count) as row:
            results = results_of(row)
            f.zero(results, bias_index)
            results[bias_index] = (margin + mean.value).to(sum_type)
            with f.when(args.margins.address() != 0):
                given_margin = args.margins.cast(sum_type)[score_index(row)]
                results[bias_index] = given_margin + mean.value.to(sum_type)

        next_tree = f.variable(first_tree)
        with f.loop() as batches:
            batches.break_unless(next_tree.value < end_tree)
            is_first = next_tree.value == first_tree
            explainer.clear()
            splits_in_batch = f.variable(0)
            with f.loop() as batch:
                explainer.add_tree(trees.at(next_tree.value))
                splits_in_batch.value += trees.at(next_tree.value).split_count
                next_tree.value += 1
                has_room = splits_in_batch.value < model.column_count * _BATCH_SPLITS
                batch.break_unless((next_tree.value < end_tree) & has_room)
            explainer.end_batch(Batch(is_first, next_tree.value == end_tree), results_of, scale)
