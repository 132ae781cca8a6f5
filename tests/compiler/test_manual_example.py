"""Each number in the example of docs/kernels.md follows from the tables that the planners really make."""

import re
from pathlib import Path

import numpy as np

from tests.support import trees
from tests.support.plans import config_for, run_plan, table
from tests.support.tree_code import run_operations
from treecomp import Target
from treecomp.compiler import choose_config, make_plan
from treecomp.compiler.binning.plan import plan_binning
from treecomp.compiler.block.plan_top import plan_tops
from treecomp.compiler.block.plan_tree_code import plan_tree_code
from treecomp.compiler.block.tables import BlockTables
from treecomp.compiler.listing import list_tree_code

PAGE = (Path(__file__).parents[2] / "docs/kernels.md").read_text(encoding="utf-8")
FOREST = trees.forest(trees.EXAMPLE)


def cells(label):
    """The rest of the table's line whose first cell is the label, or starts with it and a colon."""
    (line,) = re.findall(rf"^\| {label}(?::[^|]*)? \|(.*)\|$", PAGE, re.M)
    return line.split("|")


def numbers(label):
    return [float(cell) for cell in cells(label)]


ROWS = np.column_stack([numbers("x0"), numbers("x1"), *np.zeros((6, 8))])


def test_the_way_through_the_tables():
    config = config_for(FOREST, "x86-64")
    binning = plan_binning(FOREST, config)
    bins = []
    for column, channel in enumerate(binning.numeric.channels):
        bounds = binning.numeric.bounds[channel["first_bound"] :][: channel["bound_count"]]
        bins.append((ROWS[:, column, None] > bounds).sum(axis=1))
        assert bins[column].tolist() == numbers(f"bin of x{column}")
    assert np.isnan(ROWS[:, 0]).tolist() == numbers("x0 is missing")
    for bit in (0, 1):
        assert (bins[0] >> bit & 1).tolist() == numbers(f"plane {bit} of x0")

    masks = {}
    for _, mask, channel, rank in zip(*binning.splits, strict=True):
        masks[mask] = bins[channel] > rank
        assert masks[mask].tolist() == numbers(f"mask {mask}")

    plan = make_plan(FOREST, config)
    mask_offsets = binning.splits.mask * config.mask_bytes
    tree_code = plan_tree_code(
        FOREST, config, plan_tops(FOREST, np.ones(3, bool)), mask_offsets, np.arange(1)
    )
    stored = run_operations(
        tree_code.operations, {mask * config.mask_bytes: rows for mask, rows in masks.items()}
    )
    gray_code = [stored[offset] for offset in sorted(stored)]
    assert [plane.tolist() for plane in gray_code] == [numbers(f"Gray plane {bit}") for bit in (0, 1)]

    leaf_numbers = 2 * gray_code[1] + (gray_code[1] ^ gray_code[0])
    assert leaf_numbers.tolist() == numbers("leaf number")
    for split in (1, 2, 3):
        assert (leaf_numbers >= split).tolist() == numbers(f"past {split}")
    leaves = table(plan, BlockTables, "leaves", 4 * 8).view(np.float64)
    assert leaves[leaf_numbers].tolist() == numbers("leaf value")


def test_the_assembly():
    (shown,) = re.findall(r"^```asm\n(.*?)^```", PAGE, re.M | re.S)
    _, _, listed = list_tree_code(FOREST, config_for(FOREST, "haswell")).split("\n", 2)
    assert shown.split() == listed.split()


def test_the_kernels_give_its_answers():
    plan = make_plan(FOREST, choose_config(FOREST, Target.host(), "scores"))
    for copies in (1, 100):  # The row kernel, and the block kernel.
        scores = run_plan(plan, Target.host(), FOREST.schema, np.tile(ROWS, (copies, 1)))
        assert scores[:, 0].tolist() == numbers("leaf value") * copies
