"""A kernel is cached by its name, so the name must cover all that its code depends on."""

import itertools
from dataclasses import fields, replace
from functools import partial
from typing import get_args

import pytest

from treecomp import Target
from treecomp.compiler import KernelConfig, Task
from treecomp.compiler.config import Lookup
from treecomp.compiler.kernels import all_kernels
from treecomp.compiler.llvm.module import render
from treecomp.compiler.machine.assembler import InstructionSet
from treecomp.forest import Link, Precision, Summation

VALUES = {
    "task": get_args(Task),
    "precision": get_args(Precision),
    "link": (Link.IDENTITY, Link.SOFTMAX, Link.ARGMAX),
    "block_rows": (256, 512),
    "instruction_set": tuple(InstructionSet),
    "lookup": tuple(
        set(Lookup) - {Lookup.BLEND, Lookup.VPERMI2W, Lookup.VPERMI2PD}
    ),  # Those only look up leaves.
    "top_leaves": (2, 16, 512),
    "tree_leaves": (2, 16, 64, 512),
    "has_tail": (False, True),
    "summation": tuple(Summation),
    "leaf_lanes": (1, 4),
    "leaves_by_output": (False, True),
    "wide_leaves": (False, True),
    "categorical": (False, True),
    "combinations": (False, True),
    "symmetric": (False, True),
    "linear": (False, True),
    "refuses_values": (False, True),
    "sparse": (False, True),
    "walk": (None, *get_args(Precision)),
}
PLAIN = KernelConfig(
    task="scores",
    precision="float64",
    link=Link.IDENTITY,
    block_rows=256,
    instruction_set=InstructionSet.AVX2,
    lookup=Lookup.PSHUFB256,
    top_leaves=16,
    tree_leaves=16,
)
# Each field is varied in each of these, since some matter only together with others.
BASES = [
    PLAIN,
    replace(PLAIN, precision="float32", lookup=Lookup.NEON_TBL, tree_leaves=64, categorical=True),
    replace(PLAIN, task="leaves", has_tail=True, block_rows=512, lookup=Lookup.VPERMI2),
    replace(PLAIN, task="explain", sparse=True),
    replace(PLAIN, symmetric=True, combinations=True),
    replace(PLAIN, walk="float32"),
]


def is_possible(config):
    has_its_block = config.block_rows == 256 or config.lookup in (Lookup.VPERMI2, Lookup.LOADS)
    if config.wide_leaves and (config.task, config.precision) != ("scores", "float64"):
        return False
    return has_its_block and (not config.linear or (config.precision, config.leaf_lanes) == ("float64", 1))


class Watched:
    """A configuration that notes what an emitter reads of it. Rendering every kernel anew takes a minute."""

    def __init__(self, config):
        self._config, self._read = config, {}

    def __getattr__(self, name):
        return self._read.setdefault(name, getattr(self._config, name))

    def would_see_a_change(self, config):
        return any(getattr(config, name) != value for name, value in self._read.items())


def test_every_field_is_varied():
    assert list(VALUES) == [field.name for field in fields(KernelConfig)]


@pytest.mark.slow
def test_kernels_of_one_name_have_one_text():
    changes = [{name: value} for name, values in VALUES.items() for value in values]
    configs = {replace(base, **change) for base, change in itertools.product(BASES, changes)}
    configs = set(filter(is_possible, configs))
    target = Target.parse("x86-64-v4")
    first_of_name = {}
    for config in configs:
        for stage, kernel in all_kernels(config).items():
            if stage == "driver":  # Its name has every field.
                continue
            if kernel.name not in first_of_name:
                watched = Watched(config)
                first_of_name[kernel.name] = render([partial(kernel.emit, config=watched)], target), watched
            text, watched = first_of_name[kernel.name]
            if watched.would_see_a_change(config):
                assert render([kernel.emit], target) == text, (kernel.name, config)
    assert len({all_kernels(config)["driver"].name for config in configs}) == len(configs)
