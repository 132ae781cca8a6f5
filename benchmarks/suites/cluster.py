"""Ray nodes on this machine: a second node, passing a model, and compiling once or on each node."""

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import treecomp
from benchmarks.boosters import LightGBM
from benchmarks.checks import require, same_bits
from benchmarks.fleets import FLIGHTS
from benchmarks.processes import ProcessError
from benchmarks.report import duration, megabytes, number, table, times
from benchmarks.suites import Options
from benchmarks.timing import best_seconds, timed
from benchmarks.workloads import SMALL
from treecomp.portable import members_of

ROWS = 20_000
PLANNED_ROWS = 10_000_000
PLANNED_NODES = 100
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
    rows = SMALL.rows(ROWS)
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
        yield from _second_node(ensemble, rows)
        yield from _passing(ensemble, rows)
        yield from _strategies(nodes, scorers, rows)
        yield from _plans(scorers)


def _deploy(model: Any, nodes: str, **options: Any) -> Any:
    return treecomp.ray.deploy(model, labels={"name": f"in({nodes})"}, timeout=TIMEOUT_SECONDS, **options)


def _second_node(ensemble: treecomp.Ensemble, rows: Any) -> Iterator[str]:
    with _deploy(ensemble, "a") as one, _deploy(ensemble, "a,b") as two:
        calls = {
            "the driver, one thread": partial(ensemble.predict_mean, rows, n_jobs=1),
            "one node": partial(one.predict_mean, rows),
            "two nodes": partial(two.predict_mean, rows),
        }
        expected, *found = (call() for call in calls.values())
        require(all(same_bits(each, expected) for each in found), "a deployment's means differ")
        rounds = [{name: timed(call)[1] for name, call in calls.items()} for _ in range(3)]
    best = {name: min(each[name] for each in rounds) for name in calls}
    yield f"`predict_mean` of {len(ensemble):,} models on {ROWS:,} rows."
    lines = [[name, duration(seconds), times(best["one node"] / seconds)] for name, seconds in best.items()]
    yield table(["on", "time", "speed beside one node"], lines)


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


def _plans(scorers: dict[str, tuple[Any, str]]) -> Iterator[str]:
    from treecomp.ray.planning.placement import estimate
    from treecomp.ray.planning.rates import measure as measure_rates

    found = treecomp.ray.survey(labels={"name": "a"}, timeout=TIMEOUT_SECONDS)
    lines = []
    for name, (scorer, _) in scorers.items():
        rates = measure_rates(scorer, found, TIMEOUT_SECONDS)
        lines += [
            [f"{name}, `{each.method}`", each.placement, duration(each.seconds), each.limit]
            for each in estimate(rates, found, PLANNED_ROWS, {}, PLANNED_NODES)
        ]
    (link,) = rates.remote_links.values()
    yield (
        f"Estimates of `treecomp cluster --plan MODEL --rows {PLANNED_ROWS} --nodes {PLANNED_NODES}`, for "
        f"one-core nodes, from {megabytes(link.bytes_per_second)}/s between nodes "
        f"and {duration(link.round_trip_seconds)} a task."
    )
    yield table(["call", "placement", "estimated time", "limited by"], lines)


if __name__ == "__main__":
    scratch = Path(sys.argv[2])
    (scratch / "results.md").write_text("\n\n".join(measure(int(sys.argv[1]), scratch)))
