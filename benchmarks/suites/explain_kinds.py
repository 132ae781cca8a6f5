"""Backgrounds, interaction values and one row, in units of `explain`; with --peers, beside others."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import treecomp
from benchmarks.checks import require
from benchmarks.datasets import Array
from benchmarks.peers import explainers
from benchmarks.peers.environments import environment
from benchmarks.processes import in_fresh_process
from benchmarks.report import duration, mean_times, number, table, times
from benchmarks.suites import Options
from benchmarks.timing import timed
from benchmarks.workloads import BY_NAME, Workload

ROWS = 10_000
SMALL_BACKGROUND = 1000
LARGE_BACKGROUND = 50_000
SINGLE_ROWS = 50
CHOSEN_FEATURES = 10
SECONDS_PER_WORKLOAD = 20
MOST_BATCH_SECONDS = 4  # A slower model is timed on fewer rows, and without the large background.
MOST_PAIRS = 1 << 25  # Interaction values are timed on as many rows as fit in 268 MB.
SHAP_ROWS = {"background": 16, "interactions": 64}  # Its time is in proportion to the rows.
COMPARED = ("lgb-100x31", "xgb-500xd6", "lgb-300x255")
WORKLOADS = (*COMPARED, "lgb-500x63-cat", "lgb-5class", "lgb-wide200", "xgb-grown-forest")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def run(options: Options) -> Iterator[str]:
    yield (
        f"One thread, target {options.target}. `explain` is the time a row; the other figures are median "
        "ratios to that. The small background's includes its reduction."
    )
    header = [
        *("workload", "rows", "`explain`", "one row", "background of 1,000", "of 50,000, reduced"),
        *("interactions", f"of {CHOSEN_FEATURES} features"),
    ]
    workloads = options.workloads or [BY_NAME[name] for name in WORKLOADS]
    yield table(header, [_in_units(workload, options.target) for workload in workloads])
    if options.peers:
        for kind in SHAP_ROWS:
            yield from _beside_peers(kind, options)


def _in_units(workload: Workload, target: str) -> list[str]:
    model = treecomp.compile(workload.model_file(), target=target)
    rows, others = np.split(workload.rows(ROWS + LARGE_BACKGROUND), [ROWS])
    model.explain(rows[:1])
    row_seconds = timed(partial(model.explain, rows[:512]))[1] / 512
    rows = rows[: max(512, int(MOST_BATCH_SECONDS / row_seconds))]
    paired = rows[: MOST_PAIRS // (model.n_outputs * (model.n_features + 1) ** 2)]
    model.background(others[:1])
    model.explain_interactions(rows[:1])

    def one_by_one() -> None:
        for row in rows[:SINGLE_ROWS, None]:
            model.explain(row)

    calls: dict[str, tuple[Callable[[], object], int]] = {
        "explain": (partial(model.explain, rows), len(rows)),
        "one row": (one_by_one, SINGLE_ROWS),
        "small": (partial(model.explain, rows, background=others[:SMALL_BACKGROUND]), len(rows)),
        "interactions": (partial(model.explain_interactions, paired), len(paired)),
        "chosen": (partial(model.explain_interactions, rows, features=range(CHOSEN_FEATURES)), len(rows)),
    }
    if len(rows) == ROWS:
        calls["large"] = partial(model.explain, rows, background=model.background(others)), ROWS
    turns = _take_turns(calls)
    in_units = [
        number(np.median(turns[name] / turns["explain"])) if name in turns else ""
        for name in ("one row", "small", "large", "interactions", "chosen")
    ]
    return [workload.name, f"{len(rows):,}", duration(np.median(turns["explain"])), *in_units]


def _take_turns(calls: dict[str, tuple[Callable[[], object], int]]) -> dict[str, Array]:
    """Return each call's seconds a row in each round. The best times could be from unlike moments."""
    rounds: list[list[float]] = []
    deadline = time.monotonic() + SECONDS_PER_WORKLOAD
    while not rounds or time.monotonic() < deadline:
        rounds.append([timed(call)[1] / row_count for call, row_count in calls.values()])
    return dict(zip(calls, np.transpose(rounds), strict=True))


def _beside_peers(kind: str, options: Options) -> Iterator[str]:
    lines, ratios = [], []
    for workload in options.workloads or [BY_NAME[name] for name in COMPARED]:
        ours, woodelf, shap = _race(workload, kind, options.target)
        ratios.append((woodelf / ours, shap / ours))
        lines.append([workload.name, *map(duration, (ours, woodelf, shap)), *map(times, ratios[-1])])
    title = "Interaction values" if kind == "interactions" else "Against 1,000 rows, with their reduction"
    yield f"{title}: the time a row, for {ROWS:,} rows. shap is timed on {SHAP_ROWS[kind]}."
    means = ["geometric mean", "", "", "", *map(mean_times, zip(*ratios, strict=True))]
    yield table(
        ["workload", "treecomp", "Woodelf", "shap", "against Woodelf", "against shap"], [*lines, means]
    )


def _race(workload: Workload, kind: str, target: str) -> tuple[float, float, float]:
    """Return the seconds a row of treecomp, Woodelf and shap. We take a turn after each of the others."""
    model = treecomp.compile(workload.model_file(), target=target)
    rows, background = np.split(workload.rows(ROWS + SMALL_BACKGROUND), [ROWS])
    explain: Callable[[Array], Array] = partial(model.explain, background=background)
    without_bias = np.s_[:, :-1]
    if kind == "interactions":
        explain, background, without_bias = model.explain_interactions, background[:0], np.s_[:, :-1, :-1]
    expected = explain(rows[: explainers.CHECKED_ROWS])[without_bias]

    python = environment("woodelf", explainers.REQUIREMENTS)
    ours, theirs = [], []
    for peer, count in (("Woodelf", ROWS), ("shap", SHAP_ROWS[kind])):
        with tempfile.TemporaryDirectory() as folder:
            data_file = Path(folder, "data.npz")
            np.savez(data_file, rows=rows[:count], background=background)
            arguments = peer, workload.model_file(), data_file
            seconds, values = in_fresh_process(
                explainers.time_explainer, *arguments, python=python, environment=_ONE_THREAD
            )
        agrees = np.allclose(values, expected, rtol=0, atol=1e-4 * abs(expected).max())
        require(agrees, f"{peer}'s values of {workload.name} differ from ours")
        theirs.append(seconds / count)
        ours.append(timed(partial(explain, rows))[1] / ROWS)
    return float(np.mean(ours)), theirs[0], theirs[1]
