"""A stored model made runnable on this host: the rules for choosing code, and the programs chosen."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral

from treecomp import pipeline
from treecomp.bundle import Build, Bundle
from treecomp.errors import IncompatibleTargetError, InputError
from treecomp.inputs import Rows
from treecomp.plan import Task, make_plan
from treecomp.plan.layout import ABI
from treecomp.runtime.program import Program
from treecomp.store.cache import Cache
from treecomp.targets import Target, best_for, shortfall

_MOST_VARIANTS = 4


class Engine:
    def __init__(self, bundle: Bundle, cache: Cache, *, jit: bool = True, name: str = "The model") -> None:
        self.bundle, self.cache, self.jit, self._name = bundle, cache, jit, name
        self._chosen: dict[Task, tuple[Build, Program]] = {}
        self._variants: dict[tuple[Task, int, int, bool], Program] = {}

    def build(self, task: Task = "scores") -> Build:
        return self._linked(task)[0]

    def program(self, task: Task = "scores") -> Program:
        return self._linked(task)[1]

    def program_for(self, rows: Rows, task: Task, start: int = 0, count: int | None = None) -> Program:
        """A range of iterations, or input that is not flushed, runs on the same code with other tables."""
        build, program = self._linked(task)
        unflushed = self.bundle.schema.library == "lightgbm" and rows.keeps_tiny_values
        if type(start) is int and start == 0 and count is None and not unflushed:
            return program
        start, stop = self._iterations(start, count)
        key = task, start, stop, unflushed
        if (variant := self._variants.get(key)) is None:
            forest = self.bundle.forest.iterations(start, stop)
            forest = replace(forest, flushes_zeros=False) if unflushed else forest
            variant = Program(make_plan(forest, build.plan.shape, walks=build.abi == ABI), build.code)
            self._variants = dict([*self._variants.items(), (key, variant)][-_MOST_VARIANTS:])
        return variant

    def retargeted(
        self, targets: tuple[Target, ...], tasks: tuple[Task, ...] | None = None, *, renews: bool = False
    ) -> Engine:
        """The same model with code for exactly these targets, and by default the tasks that it has now.

        `renews` replaces code of an older calling convention.
        """
        own = {(build.target, build.plan.shape.task): build for build in self.bundle.builds}
        tasks = tasks or tuple(dict.fromkeys(["scores", *(task for _, task in own)]))
        current = {key: build for key, build in own.items() if build.abi == ABI or not renews}
        builds = tuple(
            current.get((target, task)) or pipeline.compile_bundle(self.bundle, target, task, self.cache)
            for target in targets
            for task in tasks
        )
        return Engine(replace(self.bundle, builds=builds), self.cache, jit=self.jit, name=self._name)

    def _linked(self, task: Task) -> tuple[Build, Program]:
        if task not in self._chosen:
            build = self._choose(task)
            self._chosen.setdefault(task, (build, Program(build.plan, build.code)))
        return self._chosen[task]

    def _choose(self, task: Task) -> Build:
        """The one way to code that gets linked: the best that runs here, or else new code for this host."""
        host = Target.host()
        own = {build.target: build for build in self.bundle.builds if build.plan.shape.task == task}
        if target := best_for(host, own):
            return own[target]
        if not self.jit:
            needs = "; ".join(f"its code for {target} needs {shortfall(target, host)}" for target in own)
            flag = "" if task == "scores" else " --explain"
            raise IncompatibleTargetError(
                f"{self._name} cannot run on this machine ({host}) with jit=False: "
                f"{needs or f'it has no code for {task} that this release can run'}. "
                f"Load it with jit=True to compile it here, or rebuild it with `--march {host}{flag}`."
            )
        target = best_for(host, (build.target for build in self.bundle.builds)) or host
        return pipeline.compile_bundle(self.bundle, target, task, self.cache)

    def _iterations(self, start: int, count: int | None) -> tuple[int, int]:
        """LightGBM clamps a range to the model, and XGBoost refuses one that sticks out."""
        for name, value in (("start_iteration", start), ("num_iteration", 0 if count is None else count)):
            if not isinstance(value, Integral):
                raise InputError(f"{name} must be a whole number, not {value!r}.")
        forest = self.bundle.forest
        total = forest.iteration_count
        if count is None and start <= 0 and forest.best_iteration_count is not None:
            total = forest.best_iteration_count
        stop = total if count is None or count <= 0 else max(start, 0) + count
        if forest.schema.library == "xgboost" and not 0 <= start <= stop <= total:
            raise InputError(
                f"start_iteration={start} with num_iteration={count} is outside the model, "
                f"which has {total} iterations."
            )
        return int(min(max(start, 0), total)), int(min(stop, total))
