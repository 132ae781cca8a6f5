"""Make an ensemble of `treecomp build`'s inputs, where a later one replaces the member of the same name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from treecomp.artifact.container import is_artifact
from treecomp.artifact.metadata import Metadata
from treecomp.artifact.stored_model import StoredModel
from treecomp.building.sources import Name, files_by_name
from treecomp.ensemble import Ensemble
from treecomp.errors import InputError, listed
from treecomp.loading import all_targets, collect_members, load, require_marker_like
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.process.float_mode import in_default_float_mode
from treecomp.runtime.arguments import MemberNames, merge_namesakes
from treecomp.runtime.members import Members
from treecomp.targets import Target


class Update:
    """The members' sources in order, and how they differ from those of the first input."""

    def __init__(self, paths: Sequence[Path], drop: Sequence[str]) -> None:
        self.sources: dict[Name, Path | Model] = {}
        self.replaced: list[Name] = []
        self.added: list[Name] = []
        self.dropped: list[Name] = []
        # Every model that came in an artifact. One that is replaced or dropped still says what to build for.
        self.loaded: list[tuple[Name, StoredModel]] = []
        self.model_files: list[Path] = []  # Every input file that holds a single model.
        self.has_ensemble = False  # Whether any input is an ensemble's artifact.

        if any(map(is_artifact, paths)):
            for path in paths:
                self._take(path)
        else:  # Files with equal stems are all kept, under longer names.
            files = files_by_name(paths)
            self.sources.update(files)
            self.model_files += files.values()
        for name in dict.fromkeys(drop):
            self._drop(name)
        if not self.sources:
            raise InputError("--drop leaves no members. An ensemble needs at least one.")

    @in_default_float_mode
    def build(
        self, targets: tuple[Target, ...] | None, missing: float | None, metadata: Metadata | None
    ) -> Members:
        models = [model for _, model in self.loaded]
        tasks = {task for model in models for task in model.tasks()}
        targets = targets or all_targets(models)
        members = collect_members(self.sources, targets, True, None, missing, metadata, tasks)
        if missing is None:
            schemas = dict(zip(self.sources, members.schemas, strict=True))
            for name, earlier in dict(self.loaded).items():
                if isinstance(self.sources.get(name), Path):
                    require_marker_like(earlier.schema, schemas[name], name)
        return members

    def report(self) -> list[str]:
        """Return a line for each kind of change."""
        changes = {"Replaced": self.replaced, "Added": self.added, "Dropped": self.dropped}
        return [f"{verb} {len(names):,}: {listed(names, str)}." for verb, names in changes.items() if names]

    def _take(self, path: Path) -> None:
        is_first = not self.sources
        artifact = load(path) if is_artifact(path) else None
        named: Mapping[Name, Path | Model]
        if isinstance(artifact, Ensemble):
            self.has_ensemble = True
            named = self._name_members(artifact)
        else:
            files = self._name_files(path)
            self.model_files += files.values()
            named = files if artifact is None else dict.fromkeys(files, artifact)
        for name, source in named.items():
            if isinstance(source, Model):
                self.loaded.append((name, members_of(source).stored[0]))
            if name in self.sources:
                if name not in self.replaced:
                    self.replaced.append(name)
            elif not is_first:
                self.added.append(name)
            self.sources[name] = source

    def _name_members(self, ensemble: Ensemble) -> dict[Name, Model]:
        """Return an ensemble's members, each by the name of the one that it replaces, if there is one."""
        merged = merge_namesakes(dict.fromkeys([*self.sources, *ensemble]))
        named = {merged[name]: ensemble.member(name) for name in ensemble}
        if len(named) < len(ensemble):
            raise InputError(
                'An artifact has two members such as 7 and "7", which are now one name. Rename one in Python.'
            )
        return named

    def _name_files(self, path: Path) -> dict[Name, Path]:
        """Return a file or a folder's files, by the names of the members that they replace, or new ones."""
        known = MemberNames(list(self.sources))
        named: dict[Name, Path] = {}
        all_numbered = bool(self.sources) and all(isinstance(name, int) for name in self.sources)
        for default_name, file in files_by_name([path]).items():
            # The ensemble may have needed more than stems to tell its files apart.
            (stem,) = files_by_name([file])
            spellings = [each for each in (str(file), file.name, str(stem)) if each in known]
            name = known.name(spellings[0]) if spellings else _new_name(str(default_name), all_numbered)
            if name in named:
                raise InputError(
                    f"{named[name]} and {file} would both replace the member {name!r}. Remove one of them."
                )
            named[name] = file
        return named

    def _drop(self, text: str) -> None:
        known = MemberNames(list(self.sources))
        if text not in known:
            raise InputError(f"--drop {text}: no member has that name. They are {listed(self.sources, str)}.")
        name = known.name(text)
        del self.sources[name]
        self.dropped.append(name)
        for changes in (self.replaced, self.added):
            if name in changes:
                changes.remove(name)


def _new_name(text: str, all_numbered: bool) -> Name:
    """Return a new member's name. Among numbered members 12.txt is 12, so that numbers can route to it."""
    is_numeral = text.isdecimal() and str(int(text)) == text
    return int(text) if all_numbered and is_numeral else text
