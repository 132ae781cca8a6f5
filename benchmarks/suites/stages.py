"""Where the time goes in the batch kernel, and how far it is from just reading the input."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import treecomp
from benchmarks.boosters import load_trainer
from benchmarks.checks import check_models
from benchmarks.report import number, table
from benchmarks.suites import Options
from benchmarks.timing import best_seconds
from benchmarks.workloads import MAIN
from treecomp.artifact.stored_model import TargetCode
from treecomp.compiler.llvm import backend
from treecomp.compiler.llvm.function import Function
from treecomp.compiler.llvm.module import render
from treecomp.compiler.llvm.signature import Signature
from treecomp.compiler.llvm.types import I64
from treecomp.compiler.objects import ObjectFile
from treecomp.inputs import open_rows
from treecomp.portable import members_of
from treecomp.runtime.linked_kernel import LinkedKernel
from treecomp.runtime.linking import link

ROWS = 20_000
STAGES = {
    "gather": ["gather"],
    "bins": ["bins"],
    "masks": ["masks", "categorical"],
    "traverse": ["traverse"],
    "sum": ["sum"],
    "link": ["link"],
}
CHAIN_STEPS = 1_000_000
CHAIN = Signature(I64, start=I64, addend=I64, flipped=I64)


def run(options: Options) -> Iterator[str]:
    lines, hertz = [], _clock_rate()
    for workload in options.workloads or MAIN:
        path, matrix = workload.model_file(), workload.rows(ROWS)
        model = treecomp.compile(path, target=(options.targets or ("native",))[0])
        check_models({"treecomp": model}, load_trainer(path), matrix[:2000], workload.name)
        (selector,) = members_of(model).selectors
        code = selector.selected_code()
        rows = open_rows(matrix)
        requests = rows.select(selector.stored.schema, code.plan.features, "name")
        calls = {stage: partial(_up_to(stage, code).run, rows, requests, n_jobs=1) for stage in STAGES}
        calls["raw scores"] = partial(calls["link"], raw=True)
        calls["link"] = partial(calls["link"], raw=False)
        seconds = best_seconds(
            calls | {"read": partial(np.bitwise_or.reduce, matrix.ravel().view(np.uint64))}
        )
        read, *totals = (seconds[name] / ROWS * 1e9 for name in ("read", *STAGES))
        cycles = seconds["link"] / ROWS * hertz / selector.stored.forest.split_count
        link_factor = seconds["link"] / seconds["raw scores"]
        figures = [*np.diff(totals, prepend=0).clip(0).tolist(), totals[-1], read]
        lines.append([workload.name, *map(number, figures), f"{cycles:.3f}", f"{link_factor:.2f}"])
    yield (
        f"Nanoseconds per row: one thread, {ROWS:,} rows, at a measured {hertz / 1e9:.1f} GHz. "
        "A stage's time is what it adds to a run that stops before it."
    )
    further = ["all", "reading the input", "cycles per split", "predictions over raw scores"]
    yield table(["workload", *STAGES, *further], lines)


def _up_to(last: str, code: TargetCode) -> LinkedKernel:
    """The model's own driver, with empty functions for the stages after `last`."""
    objects = dict(code.objects)
    for later in list(STAGES)[list(STAGES).index(last) + 1 :]:
        for stage in objects.keys() & STAGES[later]:
            name = objects[stage].symbol
            text = render(
                [lambda module, name=name: Function(module, name, Signature()).finish()], code.target
            )
            objects[stage] = ObjectFile(name, backend.to_object(text, code.target))
    return LinkedKernel(code.plan, objects)


def _clock_rate() -> float:
    """Time a chain of dependent steps of two cycles each: virtual machines seldom offer cycle counters."""

    def emit(module: object) -> None:
        f = Function(module, "chain", CHAIN)
        value = f.variable(f.arguments.start)
        with f.range(0, CHAIN_STEPS, 10):
            for _ in range(10):
                value.value = (value.value + f.arguments.addend) ^ f.arguments.flipped
        f.finish(value.value)

    host = treecomp.Target.host()
    address = link({"chain": ObjectFile("chain", backend.to_object(render([emit], host), host))})["chain"]
    call = partial(CHAIN.bind(address), start=1, addend=2, flipped=3)
    return 2 * CHAIN_STEPS / best_seconds({"chain": call})["chain"]
