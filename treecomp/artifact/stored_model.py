"""All that is stored of a model, in an artifact or the cache: its forest, and tables and code per target."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from treecomp.artifact.metadata import NO_METADATA
from treecomp.compiler import Plan, Task
from treecomp.compiler.objects import Objects
from treecomp.forest import Array, Forest, Schema
from treecomp.process.float_mode import in_default_float_mode
from treecomp.process.forks import cached_property
from treecomp.targets import Target

Origin = Literal["compiled", "cache", "artifact"]


def costliest(origins: Iterable[Origin]) -> Origin:
    """Return the origin to report for several pieces of code: the one that took the longest to get."""
    by_cost: tuple[Origin, ...] = ("artifact", "cache", "compiled")
    return max(origins, key=by_cost.index)


@dataclass(frozen=True, slots=True)
class TargetCode:
    """The code for one target and task, with the only tables that it may run on."""

    target: Target
    plan: Plan
    objects: Objects = field(repr=False)
    origin: Origin

    @property
    def task(self) -> Task:
        return self.plan.config.task


class OutdatedCode(NamedTuple):
    """All that is kept of code for an earlier calling convention: what to compile in its place."""

    target: Target
    task: Task


@dataclass(frozen=True, eq=False)
class StoredModel:
    schema: Schema
    packed_forest: Array = field(repr=False)  # Compressed, since predicting does not need it.
    code: tuple[TargetCode, ...] = ()
    outdated: tuple[OutdatedCode, ...] = ()
    metadata: str = NO_METADATA  # JSON. The cache's entries have none.

    @cached_property
    def forest(self) -> Forest:
        return unpack_forest(self.packed_forest)

    def targets(self, task: Task | None = None) -> tuple[Target, ...]:
        """Return the targets that it was built for, for one task or for any."""
        matching = (code.target for code in self._all_code() if task in (None, code.task))
        return tuple(dict.fromkeys(matching))

    def tasks(self) -> tuple[Task, ...]:
        return tuple(dict.fromkeys(code.task for code in self._all_code()))

    def find(self, target: Target, task: Task) -> TargetCode | None:
        """Return the code for that target and task, or None if there is none that this release can call."""
        return next((code for code in self.code if (code.target, code.task) == (target, task)), None)

    def _all_code(self) -> tuple[TargetCode | OutdatedCode, ...]:
        return (*self.code, *self.outdated)


def pack_forest(forest: Forest) -> Array:
    return np.frombuffer(zlib.compress(forest.to_bytes(), level=1), np.uint8)


@in_default_float_mode
def unpack_forest(packed: Array) -> Forest:
    return Forest.from_bytes(zlib.decompress(packed.data))
