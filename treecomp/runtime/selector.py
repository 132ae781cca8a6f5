"""Choose which of a stored model's code runs on this host, and keep it linked."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from treecomp.artifact.stored_model import OutdatedCode, StoredModel, TargetCode, pack_forest, unpack_forest
from treecomp.building.jobs import ForestJob
from treecomp.cache.disk import Cache
from treecomp.compiler import Task
from treecomp.errors import IncompatibleTargetError
from treecomp.forest import Array
from treecomp.forest.variants import variant
from treecomp.inputs import Rows
from treecomp.runtime.linked_kernel import LinkedKernel
from treecomp.runtime.small_calls.readers.hashing import lend_native_hashes
from treecomp.targets import Target, best_for, shortfall


class CodeSelector:
    def __init__(
        self, stored: StoredModel, cache: Cache, *, jit: bool = True, name: str = "The model"
    ) -> None:
        """Hold a model, which errors call `name`. Without `jit`, only what it was built for is compiled."""
        self.stored = stored
        self.cache = cache
        self.jit = jit
        self.name = name
        self._linked: dict[Task, tuple[TargetCode, LinkedKernel]] = {}
        self._keeping_tiny_values: dict[Task, LinkedKernel] = {}
        self._variants: dict[tuple[int, ...], CodeSelector] = {}

    def with_settings(self, cache: Cache, *, jit: bool) -> CodeSelector:
        """Return the same model, which shares the code linked so far unless `jit` may now refuse it."""
        if (cache, jit) == (self.cache, self.jit):
            return self
        other = CodeSelector(self.stored, cache, jit=jit, name=self.name)
        if jit == self.jit:
            other._linked = self._linked.copy()
        return other

    def with_code(self, code: Iterable[TargetCode]) -> CodeSelector:
        """Return the same model with exactly this code."""
        stored = replace(self.stored, code=tuple(code), outdated=())
        return CodeSelector(stored, self.cache, jit=self.jit, name=self.name)

    def variant(self, cases: tuple[int, ...]) -> CodeSelector:
        """Return a folded Pipeline for input in which those cases hold. It is compiled at its first use."""
        if not cases:
            return self
        if cases not in self._variants:
            stored = self.stored
            wanted = tuple(
                OutdatedCode(target, task) for task in stored.tasks() for target in stored.targets(task)
            )
            packed_forest = pack_forest(variant(unpack_forest(stored.packed_forest), cases))
            model = StoredModel(stored.schema, packed_forest, outdated=wanted)
            self._variants.setdefault(cases, CodeSelector(model, self.cache, jit=self.jit, name=self.name))
        return self._variants[cases]

    def choose_target(self, task: Task) -> Target:
        """Decide, here alone, what may be linked: the best target that runs here, or else this host."""
        host = Target.host()
        if target := best_for(host, self.stored.targets(task)):
            return target
        if not self.jit:
            raise IncompatibleTargetError(self._refusal(host, task))
        return best_for(host, self.stored.targets()) or host

    def job(self, target: Target, task: Task) -> ForestJob:
        """Return the job that compiles the model for a target and task."""
        return ForestJob(self.stored.packed_forest, target, task, self.cache)

    def is_linked(self, task: Task) -> bool:
        return task in self._linked

    def is_at_hand(self, task: Task) -> bool:
        """Tell whether its code can be had without compiling."""
        if self.is_linked(task):
            return True
        target = best_for(Target.host(), self.stored.targets(task))
        return target is not None and self.stored.find(target, task) is not None

    def link(self, code: TargetCode, tree_code: Array | None = None) -> None:
        """Use this code for its task from now on. It must be for the target that `choose_target` gave."""
        _, kernel = self._linked.setdefault(
            code.task, (code, LinkedKernel(code.plan, code.objects, tree_code))
        )
        if code.task == "scores" and self.stored.schema.hashed_features:
            lend_native_hashes(kernel.addresses)

    def selected_code(self, task: Task = "scores") -> TargetCode:
        """Return the code in use. The first call links it, and may compile it."""
        if task not in self._linked:
            target = self.choose_target(task)
            self.link(self.stored.find(target, task) or self.job(target, task).run().code[0])
        return self._linked[task][0]

    def kernel(self, task: Task = "scores") -> LinkedKernel:
        self.selected_code(task)
        return self._linked[task][1]

    def kernel_for(self, rows: Rows, task: Task) -> LinkedKernel:
        """Return the kernel for these rows.

        LightGBM takes values below 1e-35 for zero, which is folded into the tables' thresholds. It does not
        do so in sparse input, so a matrix that holds such values needs the model compiled once more.
        """
        if not (self.stored.schema.conventions.sparse_input_keeps_tiny_values and rows.keeps_tiny_values):
            return self.kernel(task)
        if task not in self._keeping_tiny_values:
            job = replace(self.job(self.choose_target(task), task), keeps_tiny_values=True)
            (code,) = job.run().code
            self._keeping_tiny_values.setdefault(task, LinkedKernel(code.plan, code.objects))
        return self._keeping_tiny_values[task]

    def _refusal(self, host: Target, task: Task) -> str:
        needs = [f"its code for {each} needs {shortfall(each, host)}" for each in self.stored.targets(task)]
        cause = "; ".join(needs) or f"it has no code for {task} that this release can run"
        flags = f"--march {host}" if task == "scores" else f"--march {host} --explain"
        return (
            f"{self.name} cannot run on this machine ({host}) with jit=False: {cause}. "
            f"Load it with jit=True to compile it here, or rebuild it with `{flags}`."
        )
