"""The compiled models that a `Model` or an `Ensemble` holds. `ray/` and `cli/` work through this too."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, get_args

from treecomp.artifact import container
from treecomp.artifact.container import Buffer, Container
from treecomp.artifact.encoding import decode, encode
from treecomp.artifact.stored_model import Origin, StoredModel, TargetCode, costliest
from treecomp.building.sources import Name
from treecomp.building.workers import run_jobs
from treecomp.cache.disk import Cache
from treecomp.compiler import Task
from treecomp.compiler.config import SHAP_TASKS
from treecomp.errors import InputError, ModelError, UnsupportedModelError, listed, naming
from treecomp.forest import Array, Forest, Schema
from treecomp.inputs.labels.rule import same_coding
from treecomp.process.forks import cached_property
from treecomp.runtime.arguments import MemberNames
from treecomp.runtime.executable import executable_copies
from treecomp.runtime.selector import CodeSelector
from treecomp.targets import Target

_Found = list[tuple[CodeSelector, TargetCode]]


class Members:
    """One model, or the members of an ensemble in order. They were all built for the same targets."""

    def __init__(
        self,
        selectors: Sequence[CodeSelector],
        names: Sequence[Name] | None = None,
        packed: Container | None = None,
    ) -> None:
        """A single model has no `names`. `packed` is the container that they were read from, if any."""
        self.selectors = tuple(selectors)
        self.names = None if names is None else tuple(names)
        self._packed = packed

    @classmethod
    def of(cls, models: Sequence[StoredModel], cache: Cache, names: Sequence[Name] | None = None) -> Members:
        return cls([CodeSelector(model, cache) for model in models], names)

    @classmethod
    def unpack(cls, packed: Container, name: str, cache: Cache, *, jit: bool) -> Members:
        """Read the members from a container, which errors call `name`."""
        models = decode(packed.header, packed.blobs, "artifact", name)
        selectors = [CodeSelector(model, cache, jit=jit, name=name) for model in models]
        return cls(selectors, packed.header.get("names"), packed)

    def pack(self, *, keep: bool = False) -> Container:
        """Return them as an artifact. `keep` holds on to it, for those who will ask again."""
        if self._packed is not None:
            return self._packed
        packed = container.pack(*self._encode())
        if keep:
            self._packed = packed
        return packed

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what `pack` gives, without holding it."""
        if self._packed is not None:
            container.write(path, self._packed)
        else:
            container.write_unpacked(path, *self._encode())

    def _encode(self) -> tuple[bytearray, list[Buffer]]:
        up_to_date = self.retargeted(self.targets) if self.is_outdated else self
        return encode(up_to_date.stored, names=self.names)

    @property
    def stored(self) -> list[StoredModel]:
        return [selector.stored for selector in self.selectors]

    @property
    def schemas(self) -> list[Schema]:
        return [selector.stored.schema for selector in self.selectors]

    @cached_property
    def schemas_by_names(self) -> list[Schema]:
        """One for each list of features' names. Opening a dict goes through all that it is given."""
        return list(
            {(each.feature_names, each.feature_count, each.library): each for each in self.schemas}.values()
        )

    def hashing_forests(self) -> list[Forest]:
        """Return the forests of those that know their labels only by their hashes."""
        return [stored.forest for stored in self.stored if stored.schema.hashed_features]

    @property
    def targets(self) -> tuple[Target, ...]:
        """The targets that they were built for."""
        return self.selectors[0].stored.targets()

    @property
    def jit(self) -> bool:
        return self.selectors[0].jit

    @property
    def is_outdated(self) -> bool:
        """Whether they come from an earlier release, whose code is compiled again when it is needed."""
        return any(model.outdated for model in self.stored)

    @cached_property
    def by_name(self) -> MemberNames:
        assert self.names is not None
        return MemberNames(self.names)

    def naming(self, index: int) -> AbstractContextManager[None]:
        """Start the message of an InputError with that member's name."""
        assert self.names is not None
        return naming(f"Member {self.names[index]!r}", InputError)

    @cached_property
    def _has_mixed_classes(self) -> bool:
        return self.class_conflict() is not None

    def class_conflict(self, weights: Array | None = None) -> str | None:
        """Return why the results of the members that have a weight cannot be combined, if that is so."""
        assert self.names is not None
        name_by_classes = {
            schema.classes: name
            for index, (name, schema) in enumerate(zip(self.names, self.schemas, strict=True))
            if schema.classes is not None and (weights is None or weights[index])
        }
        for (classes, name), (other_classes, other_name) in pairwise(name_by_classes.items()):
            if len(classes) != len(other_classes) or not same_coding([classes, other_classes]):
                return (
                    f"Member {name!r} has the classes {listed(classes)}, and member {other_name!r} has "
                    f"{listed(other_classes)}, so their results do not add up. Train them on the same "
                    "classes. If these mean the same, in the same order, compile one's Booster instead."
                )
        return None

    def check_classes(self, weights: Array | None = None) -> None:
        """Raise an InputError unless the results of the members that have a weight can be combined."""
        if self._has_mixed_classes and (conflict := self.class_conflict(weights)):
            raise InputError(conflict)

    def single(self, index: int) -> Members:
        """Return one member as a model of its own, which shares its linked code."""
        return Members([self.selectors[index]])

    def subset(self, indices: Sequence[int]) -> Members:
        """Return those members as an ensemble, which shares their linked code."""
        assert self.names is not None
        return Members([self.selectors[each] for each in indices], [self.names[each] for each in indices])

    def link(self, task: Task = "scores", n_jobs: int | None = None) -> None:
        """Make all of them ready for a task. Those without code for it are compiled side by side."""
        unlinked = [selector for selector in self.selectors if not selector.is_linked(task)]
        needs = [_Need(selector, selector.choose_target(task), task) for selector in unlinked]
        found = _find_or_compile(needs, n_jobs)
        all_tree_code = executable_copies(code.plan.tree_code() for _, code in found)
        for (selector, code), tree_code in zip(found, all_tree_code, strict=True):
            selector.link(code, tree_code)

    def take_sparse_rows(self) -> bool:
        """Return whether all of them read a CSR matrix as it is."""
        plans = [selector.kernel().plan for selector in self.selectors]
        return all(plan.config.sparse or not plan.features for plan in plans)

    def target_in_use(self, task: Task = "scores") -> Target:
        return self.selectors[0].selected_code(task).target

    def origin(self, task: Task = "scores") -> Origin:
        self.link(task)
        return costliest({selector.selected_code(task).origin for selector in self.selectors})

    def retargeted(
        self, targets: Sequence[Target], tasks: Sequence[Task] | None = None, optional: Collection[Task] = ()
    ) -> Members:
        """Return them with code for exactly these targets, and by default the tasks that each has.

        A model that refuses an `optional` task goes without that code.
        """
        needs = [
            _Need(selector, target, task)
            for selector in dict.fromkeys(self.selectors)
            for target in targets
            for task in tasks or dict.fromkeys(["scores", *selector.stored.tasks()])
        ]
        return self._with_code(self.selectors, _find_or_compile(needs, optional=optional))

    def made_alike(self, targets: Sequence[Target], tasks: Sequence[Task], n_jobs: int | None) -> Members:
        """Return them with code for exactly these targets and tasks. Those that have it stay linked.

        A model that has no SHAP values goes without that code, and says why when it is asked for them.
        """
        wanted = [(target, task) for target in targets for task in tasks]
        unlike = [
            selector
            for selector in dict.fromkeys(self.selectors)
            if selector.stored.outdated
            or [(code.target, code.task) for code in selector.stored.code] != wanted
        ]
        needs = [_Need(selector, target, task) for selector in unlike for target, task in wanted]
        return self._with_code(unlike, _find_or_compile(needs, n_jobs, optional=SHAP_TASKS))

    def _with_code(self, changed: Sequence[CodeSelector], found: _Found) -> Members:
        """Return the same models, of which the changed ones have only the code that was found for them."""
        new_code: dict[CodeSelector, list[TargetCode]] = {selector: [] for selector in changed}
        for selector, code in found:
            new_code[selector].append(code)
        selectors = [old.with_code(new_code[old]) if old in new_code else old for old in self.selectors]
        return Members(selectors, self.names)

    def with_metadata(self, metadata: str) -> Members:
        """Return the same models, each with that JSON in place of its own."""
        selectors = [
            CodeSelector(replace(each.stored, metadata=metadata), each.cache, jit=each.jit, name=each.name)
            for each in self.selectors
        ]
        return Members(selectors, self.names)

    def with_all_tasks(self) -> Members:
        """Return the same models with code for leaf numbers and each kind of SHAP values that they have."""
        return self.retargeted(self.targets, get_args(Task), optional=("interactions", "background"))


def common_width(names: Sequence[Name], widths: Sequence[int]) -> int:
    """Return the number of values that every member gives for a row."""
    for name, width in zip(names, widths, strict=True):
        if width != widths[0]:
            raise ModelError(
                f"Member {name!r} gives {width} values a row, and member {names[0]!r} gives {widths[0]}. "
                "Make one ensemble for each number of outputs."
            )
    return widths[0]


class _Need(NamedTuple):
    selector: CodeSelector
    target: Target
    task: Task


def _find_or_compile(
    needs: list[_Need], n_jobs: int | None = None, optional: Collection[Task] = ()
) -> _Found:
    """Take each piece of code from its stored model, or else compile it from the forest."""
    stored_code = [need.selector.stored.find(need.target, need.task) for need in needs]
    absent = [need for need, code in zip(needs, stored_code, strict=True) if code is None]
    jobs = [need.selector.job(need.target, need.task) for need in absent]
    outcomes = iter(run_jobs(jobs, n_jobs) if jobs else [])
    found = []
    for need, code in zip(needs, stored_code, strict=True):
        if code is not None:
            found.append((need.selector, code))
        elif isinstance(outcome := next(outcomes), StoredModel):
            found.append((need.selector, outcome.code[0]))
        elif not (need.task in optional and isinstance(outcome, UnsupportedModelError)):
            raise outcome
    return found
