"""Compiled models as C sees them: one module for each model and target."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from treecomp.artifact.stored_model import StoredModel
from treecomp.compiler import Plan, make_plan
from treecomp.compiler.listing import list_tree_code
from treecomp.compiler.llvm import backend
from treecomp.compiler.llvm.types import ALIGNMENT
from treecomp.compiler.plan import pack_tree_code
from treecomp.errors import InputError
from treecomp.exporting.plans import refusing_bad_hashes
from treecomp.forest import Schema
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.members import Members
from treecomp.targets import ObjectFormat, Target

_PLACEHOLDER = "the tree code".ljust(ALIGNMENT)  # So long that no padding follows it.


@dataclass(frozen=True, slots=True)
class Module:
    name: str  # Its symbols and its files start with this.
    plan: Plan
    model: StoredModel
    target: Target

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def object_file_name(self) -> str:
        return object_file_name(self.name, self.target)

    def to_llvm(self) -> str:
        from treecomp.exporting.standalone import Standalone  # It loads the IR builder.

        return Standalone(self.name, self.plan, self.model, self.target).to_llvm()

    def to_object(self) -> bytearray:
        from treecomp.exporting.standalone import Standalone

        return Standalone(self.name, self.plan, self.model, self.target).to_object()

    @in_default_float_mode
    def to_assembly(self) -> str:
        """Return the assembly. LLVM would give the tree code as bytes, so that is listed from the forest."""
        if not self.plan.tree_code() or self.schema.steps:  # A Pipeline may have a second plan's too.
            return backend.to_assembly(self.to_llvm(), self.target)
        plan = make_plan(self.model.forest, self.plan.config)  # The listing and the tables must agree.
        placeholder = pack_tree_code(np.frombuffer(_PLACEHOLDER.encode(), np.uint8))
        marked = replace(self, plan=replace(plan, packed_tree_code=placeholder))
        assembly = backend.to_assembly(marked.to_llvm(), self.target)
        before, after = assembly.split(f'\t.ascii\t"{_PLACEHOLDER}"')
        return before + list_tree_code(self.model.forest, plan.config) + after


def named_models(name: str, members: Members) -> list[tuple[str, StoredModel]]:
    """Return a single model under `name`, or each member of an ensemble under `name`_MEMBER."""
    names = [name] if members.names is None else [f"{name}_{member}" for member in members.names]
    return list(zip(names, members.stored, strict=True))


def modules_of(models: Iterable[tuple[str, StoredModel]]) -> list[Module]:
    """Return the modules of named models, under names that let them all link into one program."""
    modules = []
    # By symbol in capitals, as macros have it. Some file systems ignore case too.
    model_names: dict[str, str] = {}
    for name, stored in models:
        model = refusing_bad_hashes(stored)
        scoring_code = [code for code in model.code if code.task == "scores"]
        for code in scoring_code:
            symbol = c_name(name if len(scoring_code) == 1 else f"{name}_{code.target}")
            if symbol.upper() in model_names:
                raise InputError(
                    f"The models {model_names[symbol.upper()]!r} and {name!r} would both be {symbol} in C. "
                    "Rename one of them."
                )
            model_names[symbol.upper()] = name
            modules.append(Module(symbol, code.plan, model, code.target))
    return modules


def object_file_name(stem: str, target: Target) -> str:
    return f"{stem}.obj" if target.object_format is ObjectFormat.COFF else f"{stem}.o"


def c_name(name: str) -> str:
    words = re.sub(r"[^A-Za-z0-9_]+", "_", name)
    return words if words[:1].isalpha() else f"model_{words}".rstrip("_")
