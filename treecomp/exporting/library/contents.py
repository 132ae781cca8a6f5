"""What goes into one library, and the JSON that says so."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from treecomp.artifact.stored_model import StoredModel
from treecomp.building.sources import Name
from treecomp.compiler import Plan
from treecomp.errors import UnsupportedModelError
from treecomp.exporting.library.columns import RowLayout, lay_out_row
from treecomp.exporting.library.interface import INTERFACE_VERSION
from treecomp.exporting.module import c_name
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

    def to_json(self) -> bytes:
        about = {
            "name": self.name,
            "file": self.file_name,
            "interface_version": INTERFACE_VERSION,
            "platform": self.platform,
            "targets": [self.target_name(target) for target in self.targets],
            "feature_count": len(self.row.columns),
            "output_count": self.width(raw=False),
            "raw_output_count": self.width(raw=True),
            "features": [
                {"name": name, "labels": labels and list(map(_plain, labels))}
                for name, labels, _ in self.row.columns
            ],
            "members": self.member_names and list(map(str, self.member_names)),
        }
        # Half a surrogate pair has no UTF-8, and Python's escape for it is JSON's too.
        return (json.dumps(about, ensure_ascii=False, indent=2) + "\n").encode(errors="backslashreplace")


def libraries_of(members: Members, name: str, category_columns: Sequence[str]) -> list[Library]:
    """One for each architecture and system among the members' targets."""
    titles = ["The model"] if members.names is None else [f"Member {each!r}" for each in members.names]
    row = lay_out_row(dict(zip(titles, members.stored, strict=True)), category_columns)
    _check_c_strings(members.names or ())
    for column in row.columns:
        _check_c_strings([column.name, *(column.labels or ())])

    by_triple: dict[str, list[Target]] = {}
    for target in sorted(members.targets, key=speed_rank, reverse=True):
        by_triple.setdefault(target.triple, []).append(target)
    is_mixed = members.names is not None and members.class_conflict() is not None
    return [
        Library(name, tuple(each), members.stored, members.names, row, is_mixed)
        for each in by_triple.values()
    ]


def _check_c_strings(texts: Sequence[Label]) -> None:
    for text in texts:
        if isinstance(text, str) and "\0" in text:
            raise UnsupportedModelError(
                f"The name or label {text!r:.60} holds a NUL character, at which C would cut it. Rename it."
            )


def _plain(label: Label) -> Label:
    """JSON has no infinity."""
    return str(label) if isinstance(label, float) and not math.isfinite(label) else label
