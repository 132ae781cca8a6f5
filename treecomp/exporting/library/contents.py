"""What goes into one library."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from treecomp.artifact.stored_model import StoredModel
from treecomp.building.sources import Name
from treecomp.compiler import Plan
from treecomp.errors import UnsupportedModelError
from treecomp.exporting.interface import row_types
from treecomp.exporting.library.interface import Predictor, predictors
from treecomp.exporting.module import c_name
from treecomp.exporting.plans import refusing_bad_hashes
from treecomp.exporting.rows.layout import RowLayout, lay_out_row
from treecomp.forest import Label
from treecomp.runtime.members import Members, common_width
from treecomp.targets import ObjectFormat, Target, speed_rank
from treecomp.targets.names import SYSTEMS

_FILE_NAMES = {ObjectFormat.ELF: "lib{}.so", ObjectFormat.MACHO: "lib{}.dylib", ObjectFormat.COFF: "{}.dll"}


@dataclass(frozen=True, slots=True)
class Library:
    name: str
    targets: tuple[Target, ...]  # Of one architecture and system. The fastest comes first.
    models: Sequence[StoredModel]
    member_names: tuple[Name, ...] | None  # None for a single model.
    row: RowLayout
    has_mixed_classes: bool  # The members' results then have no sum.

    @property
    def is_ensemble(self) -> bool:
        return self.member_names is not None

    @property
    def object_format(self) -> ObjectFormat:
        return self.targets[0].object_format

    @property
    def platform(self) -> str:
        return f"{SYSTEMS[self.object_format]}-{self.targets[0].architecture}"

    @property
    def file_name(self) -> str:
        return _FILE_NAMES[self.object_format].format(self.name)

    @property
    def metadata(self) -> dict[str, Any]:
        """The model's, or each member's by its name."""
        if self.member_names is None:
            return dict(json.loads(self.models[0].metadata))
        pairs = zip(self.member_names, self.models, strict=True)
        return {str(name): json.loads(model.metadata) for name, model in pairs}

    def target_name(self, target: Target) -> str:
        """Without the system, which would be spelt only by machines that have another."""
        return target.name.partition("@")[0]

    def prefix(self, target: Target) -> str:
        """What the target's object, and the hidden functions in it, are called."""
        return c_name(f"lib{self.name}_{self.target_name(target)}")

    def plans(self, target: Target) -> list[Plan]:
        found = [model.find(target, "scores") for model in self.models]
        return [code.plan for code in found if code]

    def width(self, *, raw: bool) -> int:
        widths = [plan.width(raw=raw) for plan in self.plans(self.targets[0])]
        return common_width(self.member_names or [self.name], widths)

    @property
    def working_predictors(self) -> dict[str, Predictor]:
        """Return the scoring functions that can answer. The others give INVALID_ARGUMENT."""
        return {
            suffix: predictor
            for suffix, predictor in predictors(self.is_ensemble).items()
            if predictor.row_type in row_types(self.row.has_hashes).values()
            if not (self.has_mixed_classes and "weights" in predictor.signature.parameters)
        }


def libraries_of(members: Members, name: str, category_columns: Sequence[str]) -> list[Library]:
    """One for each architecture and system among the members' targets."""
    titles = ["The model"] if members.names is None else [f"Member {each!r}" for each in members.names]
    models = list(map(refusing_bad_hashes, members.stored))
    row = lay_out_row(dict(zip(titles, models, strict=True)), category_columns)
    _check_c_strings(members.names or ())
    for column in row.columns:
        _check_c_strings([column.name, *(column.coding.labels if column.coding else ())])

    by_triple: dict[str, list[Target]] = {}
    for target in sorted(members.targets, key=speed_rank, reverse=True):
        by_triple.setdefault(target.triple, []).append(target)
    is_mixed = members.names is not None and members.class_conflict() is not None
    return [Library(name, tuple(each), models, members.names, row, is_mixed) for each in by_triple.values()]


def _check_c_strings(texts: Sequence[Label]) -> None:
    for text in texts:
        if isinstance(text, str) and "\0" in text:
            raise UnsupportedModelError(
                f"The name or label {text!r:.60} holds a NUL character, at which C would cut it. Rename it."
            )
