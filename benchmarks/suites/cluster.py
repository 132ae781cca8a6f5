"""Ray nodes on this machine: more nodes, unlike nodes, the plan, passing models, and where to compile."""

import itertools
import math
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import treecomp
from benchmarks.boosters import LightGBM
from benchmarks.checks import require, same_bits
from benchmarks.fleets import FLIGHTS
from benchmarks.processes import ProcessError, resident_bytes
from benchmarks.report import duration, megabytes, number, table, times
from benchmarks.suites import Options
from benchmarks.timing import Predict, best_seconds, timed
from benchmarks.workloads import SMALL
from treecomp.portable import members_of

SIZES = (20_000, 100_000)
ROUNDS = 3
DRIVER = "the driver, one thread"
PLANNED_ROWS = 100_000_000
PLANNED_NODES = (1, 10, 100, 1000)
PLANNED_CORES = 16
PLANNED_BYTES_PER_SECOND = 1.25e9  # 10 Gbit/s.
TASKS = 200
TIMEOUT_SECONDS = 600
OLD_CPU = "os.environ['TREECOMP_MAX_TARGET'] = 'x86-64-v2'"


def run(options: Options) -> Iterator[str]:
    from tests.ray.namespace import run_isolated

    members = options.models or 1000
    SMALL.model_file()
    FLIGHTS.files(members)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, members, folder]
        process = run_isolated(command, TREECOMP_CACHE_DIR=f"{folder}/cache", TREECOMP_NUM_THREADS=-1)
        if process.returncode:
            raise ProcessError(f"The cluster, which needs `unshare` and `ip`, failed:\n{process.stdout}")
        yield Path(folder, "results.md").read_text()


def measure(members: int, folder: Path) -> Iterator[str]:
    from tests.ray.nodes import Nodes

    paths = FLIGHTS.files(members)
    rows = SMALL.rows(max(SIZES))
    model = treecomp.compile(SMALL.model_file())
    ensemble = treecomp.compile_many(paths)
    last = LightGBM(paths[-1]).predict(rows[:500])
    require(same_bits(ensemble.predict(rows[:500])[:, -1], last), "the last member differs from LightGBM")
    scorers = {SMALL.name: (model, "predict"), f"{members:,} models": (ensemble, "predict_mean")}
    with Nodes(folder) as nodes:
        for name, prelude in (("a", None), ("b", None), ("old", OLD_CPU)):
            nodes.add(name, prelude=prelude, object_store_memory=2 << 30)
        treecomp.ray.survey(timeout=TIMEOUT_SECONDS)  # Starts the workers.
        yield f"One-core Ray nodes share this machine's {len(os.sched_getaffinity(0))} cores, over loopback."
        yield from _strategies(nodes, scorers, rows)
        yield from _second_node(ensemble, rows)
        yield from _unlike_nodes(ensemble, rows)
        yield from _passing(ensemble, rows)
        yield from _separate_models(ensemble, rows)
        yield from _batch_lengths(ensemble, rows)
        yield from _many_nodes(scorers)


def _deploy(model: Any, nodes: str, **options: Any) -> Any:
    return treecomp.ray.deploy(model, labels={"name": f"in({nodes})"}, timeout=TIMEOUT_SECONDS, **options)


def _second_node(ensemble: treecomp.Ensemble, rows: Any) -> Iterator[str]:
    on_driver = {
        DRIVER: partial(ensemble.predict_mean, n_jobs=1),
        "the driver, two threads": partial(ensemble.predict_mean, n_jobs=2),  # What the two cores can give.
    }
    timings = _timed_and_planned(ensemble, rows, SIZES, {"one node": "a", "two nodes": "a,b"}, on_driver)
    lines = []
    for (size, name), timing in timings.items():
        speed = times(timings[size, DRIVER].seconds / timing.seconds)
        lines.append([f"{size:,} rows, {name}", duration(timing.seconds), speed, timing.plan_cell()])
    yield f"`predict_mean` of {len(ensemble):,} models, beside the estimate of `treecomp cluster --plan`."
    yield table(["call", "time", "speed beside one thread", "the plan"], lines)


def _unlike_nodes(ensemble: treecomp.Ensemble, rows: Any) -> Iterator[str]:
    places = {"native": "a", "x86-64-v2": "old", "both": "a,old"}
    timings = _timed_and_planned(ensemble, rows, [len(rows)], places, {})
    native, old, both = (1 / timing.seconds for timing in timings.values())
    yield f"On {len(rows):,} rows, unlike nodes reach {both / (native + old):.0%} of the sum of their speeds."
    lines = [[name, duration(timing.seconds), timing.plan_cell()] for (_, name), timing in timings.items()]
    yield table(["nodes", "time", "the plan"], lines)


@dataclass
class _Timing:
    """The least of each, over the rounds."""

    seconds: float = math.inf
    planned_seconds: float = math.inf

    def plan_cell(self) -> str:
        if math.isinf(self.planned_seconds):
            return ""
        return f"{duration(self.planned_seconds)} ({self.planned_seconds / self.seconds - 1:+.0%})"


def _timed_and_planned(
    ensemble: treecomp.Ensemble,
    rows: Any,
    sizes: Sequence[int],
    places: dict[str, str],
    others: dict[str, Predict],
) -> dict[tuple[int, str], _Timing]:
    """Time the mean on each place's nodes and by the other calls, in turns. Each round also makes a plan."""
    from treecomp.ray.cluster.nodes import Survey
    from treecomp.ray.planning.placement import estimate
    from treecomp.ray.planning.rates import measure as measure_rates

    found = treecomp.ray.survey(labels={"name": f"in({','.join(places.values())})"})
    ensemble = ensemble.for_target(found.targets)
    timings: defaultdict[tuple[int, str], _Timing] = defaultdict(_Timing)
    with ExitStack() as stack:
        deployments = {name: stack.enter_context(_deploy(ensemble, nodes)) for name, nodes in places.items()}
        calls = others | {name: deployment.predict_mean for name, deployment in deployments.items()}
        some = rows[: min(SIZES)]
        expected = ensemble.predict_mean(some)
        require(all(same_bits(call(some), expected) for call in calls.values()), "the means differ")
        for _ in range(ROUNDS):
            for size, name in itertools.product(sizes, calls):
                timing = timings[size, name]
                for _ in range(2 if size < max(SIZES) else 1):
                    timing.seconds = min(timing.seconds, timed(partial(calls[name], rows[:size]))[1])
            rates = measure_rates(ensemble, found, TIMEOUT_SECONDS)
            for size, (name, node_names) in itertools.product(sizes, places.items()):
                nodes = tuple(node for node in found.nodes if node.labels["name"] in node_names.split(","))
                on_all_nodes = [
                    each for each in estimate(rates, Survey(nodes), size, {}) if each.cores == len(nodes)
                ]
                timing = timings[size, name]
                timing.planned_seconds = min(timing.planned_seconds, on_all_nodes[0].seconds)
    return timings


def _passing(ensemble: treecomp.Ensemble, rows: Any) -> Iterator[str]:
    import ray

    on_a = ray.remote(label_selector={"name": "a"})
    passed = ray.put(ensemble)
    first = ray.get(on_a(lambda scorer, row: scorer.predict(row)).remote(passed, rows[:1]))
    require(same_bits(first, ensemble.predict(rows[:1])), "a task's answer differs")
    count = on_a(lambda scorer: len(scorer))

    def seconds(argument: object) -> float:
        return timed(lambda: ray.get(count.remote(argument)))[1]

    pairs = [(seconds(()), seconds(passed)) for _ in range(TASKS)]
    empty, loaded = map(statistics.median, zip(*pairs, strict=True))
    yield f"A task on a warm worker, the median of {TASKS}."
    added = f"{number((loaded - empty) * 1e3)} ms"
    lines = [[megabytes(members_of(ensemble).pack().data.size), duration(empty), duration(loaded), added]]
    yield table(["ensemble", "empty task", "with the ensemble by reference", "added"], lines)


def _separate_models(ensemble: treecomp.Ensemble, rows: Any) -> Iterator[str]:
    import ray

    def score(model: treecomp.Model, some: Any) -> tuple[Any, float, int]:
        return model.predict(some), time.process_time(), resident_bytes()

    task = ray.remote(label_selector={"name": "b"})(score)
    models = [ray.put(ensemble[name]) for name in ensemble.names]
    expected = ensemble.predict(rows[:100])
    lines = []
    for name in ("first", "second", "third"):
        answers, seconds = timed(lambda: [ray.get(task.remote(model, rows[:100])) for model in models])
        scores, cpu_seconds, resident = zip(*answers, strict=True)
        require(same_bits(np.column_stack(scores), expected), "a task's answer differs")
        worker_seconds = statistics.median(np.diff(cpu_seconds).tolist())
        lines.append(
            [name, duration(seconds / len(models)), duration(worker_seconds), megabytes(resident[-1])]
        )
    yield f"One worker serves {len(models):,} separate models in turn, with a task of 100 rows for each."
    yield table(["pass", "a task", "the worker's CPU time", "its memory"], lines)


def _batch_lengths(ensemble: treecomp.Ensemble, rows: Any) -> Iterator[str]:
    import pyarrow as pa

    predictor = treecomp.ray.Predictor(ensemble, method="predict_mean", columns="position", n_jobs=1)
    batch = pa.table({str(column): values for column, values in enumerate(rows.T)})
    best = best_seconds(
        {size: partial(predictor, batch[:size]) for size in (256, 1024, 4096, 16_384, 65_536)}
    )
    yield "Ray Data's `Predictor`, by the length of its batches."
    yield table(
        ["rows", "a row"], [[f"{size:,}", duration(seconds / size)] for size, seconds in best.items()]
    )


def _strategies(nodes: Any, scorers: dict[str, tuple[Any, str]], rows: Any) -> Iterator[str]:
    lines = []
    for name, (scorer, method) in scorers.items():
        some = rows[:4096]
        expected = getattr(scorer, method)(some)
        for strategy in ("common", "local"):
            before = nodes.compilations()
            deployment, ready = timed(partial(_deploy, scorer, "a,old", strategy=strategy))
            with deployment:
                require(same_bits(getattr(deployment, method)(some), expected), f"{strategy}: answers differ")
            compiled = sum(nodes.compiled_since(before).values())
            target = nodes.named(deployment.report().nodes)["a"].target
            call = partial(getattr(scorer.for_target(target), method), some, n_jobs=1)
            row = best_seconds({"row": call})["row"] / len(some)
            lines.append(
                [f"{name}, {strategy}", f"{compiled:,}", duration(ready), str(target), duration(row)]
            )
    yield "Deploying to a native node and one capped at x86-64-v2, whose caches lack the models."
    yield table(
        ["model and strategy", "compilations", "until ready", "native node runs", "a row there"], lines
    )


def _many_nodes(scorers: dict[str, tuple[Any, str]]) -> Iterator[str]:
    from treecomp.ray.cluster.nodes import Survey
    from treecomp.ray.planning.placement import estimate
    from treecomp.ray.planning.rates import measure as measure_rates

    found = treecomp.ray.survey(labels={"name": "a"}, timeout=TIMEOUT_SECONDS)
    imagined = Survey((replace(found.nodes[0], cores=PLANNED_CORES),))
    cells: dict[str, list[str]] = {}
    for name, (scorer, _) in scorers.items():
        rates = measure_rates(scorer, found, TIMEOUT_SECONDS)
        ((target, link),) = rates.remote_links.items()
        rates = replace(
            rates, remote_links={target: link._replace(bytes_per_second=PLANNED_BYTES_PER_SECOND)}
        )
        for node_count in PLANNED_NODES:
            for each in estimate(rates, imagined, PLANNED_ROWS, {}, node_count):
                if " nodes of " in each.placement:
                    cell = f"{duration(each.seconds)}, {each.limit}"
                    cells.setdefault(f"{name}, `{each.method}`", []).append(cell)
    yield (
        f"The plan's estimates and limits for {PLANNED_ROWS:,} rows, if nodes had {PLANNED_CORES} such cores "
        f"and the driver's link carried {megabytes(PLANNED_BYTES_PER_SECOND)}/s. "
        f"A task takes {duration(link.driver_seconds)} of the driver."
    )
    yield table(
        ["call, on so many nodes", *map("{:,}".format, PLANNED_NODES)],
        [[call, *line] for call, line in cells.items()],
    )


if __name__ == "__main__":
    scratch = Path(sys.argv[2])
    (scratch / "results.md").write_text("\n\n".join(measure(int(sys.argv[1]), scratch)))
