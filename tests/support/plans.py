"""Look into a compiled model, and run a plan that a test has made."""

from dataclasses import replace

import treecomp
from treecomp.building.kernels import compile_kernels
from treecomp.cache.disk import Cache
from treecomp.compiler import choose_config
from treecomp.compiler.model_tables import ModelTables
from treecomp.importers import import_forest, read_source
from treecomp.inputs import open_rows
from treecomp.portable import members_of
from treecomp.runtime.linked_kernel import LinkedKernel


def forest_of(source):
    return import_forest(read_source(source))


def stored_of(model):
    (stored,) = members_of(model).stored
    return stored


def selector_of(model):
    (selector,) = members_of(model).selectors
    return selector


def with_all_tasks(model):
    """As `treecomp build --explain` makes it."""
    return treecomp.Model(members_of(model).with_all_tasks())


def with_row_kernel(plan):
    """The same plan, but with blocks only for rows that fill one."""
    copy = replace(plan, tables=plan.tables.copy())
    ModelTables.section(copy.tables)["row_kernel_below"] = plan.config.block_rows
    return copy


def run_plan(plan, target, schema, rows, **options):
    """Return the kernel's own (rows, width) result."""
    kernel = LinkedKernel(plan, compile_kernels(plan.config, target, Cache.open(True)))
    opened = open_rows(rows)
    return kernel.run(opened, opened.select(schema, plan.features, "name"), **options)


def config_for(forest, target="haswell", task="scores", **changes):
    return replace(choose_config(forest, treecomp.Target.parse(target), task), **changes)


def table(plan, group, name, length):
    """The first entries of one of a plan's arrays."""
    return group.read_array(plan.tables, name, length)
