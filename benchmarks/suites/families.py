"""scikit-learn's and CatBoost's default models, beside their trainers. --peers adds oneDAL and lignum."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import treecomp
from benchmarks import estimators
from benchmarks.checks import require, same_bits
from benchmarks.estimators import ESTIMATORS, ROWS, Estimator
from benchmarks.peers.estimators import PEERS, race_peer
from benchmarks.processes import ProcessError
from benchmarks.report import duration, table, times
from benchmarks.suites import Options
from benchmarks.timing import seconds_per_input, timed


def run(options: Options) -> Iterator[str]:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        lines = [_race(each, options.target) for each in ESTIMATORS]
    yield (
        f"Target {options.target}, one thread, final predictions: the time for each of {ROWS:,} rows, and "
        "for a call with one. Raw scores are bit-identical."
    )
    figures = ["trainer", "treecomp", "speed-up"]
    yield table(["model", *figures, *(f"one row: {each}" for each in figures), "compiling"], lines)
    if options.peers:
        yield "Each peer's speed-up over the trainer, for the batch and for one row. A star marks other bits."
        lines = [[each.name, *(_peer_cell(peer, each) for peer in PEERS)] for each in ESTIMATORS]
        yield table(["model", *PEERS], lines)


def _race(case: Estimator, target: str) -> list[str]:
    estimator, rows = estimators.load(case.file())
    model, compiling = timed(partial(treecomp.compile, estimator, target=target, cache=False))
    theirs = estimators.trainers_call(estimator)
    wanted = _raw_scores(estimator, rows)
    require(
        wanted is None or same_bits(model.predict(rows, raw_score=True), wanted), f"{case.name}: other bits"
    )
    require(np.allclose(model.predict(rows), theirs(rows), rtol=1e-13, atol=0), f"{case.name}: other answers")
    line = [case.name]
    for inputs in ([rows], estimators.single_rows(rows)):
        seconds = seconds_per_input({"theirs": (theirs, inputs), "ours": (model.predict, inputs)}, budget=1)
        line += [duration(seconds[side] / len(inputs[0])) for side in ("theirs", "ours")]
        line.append(times(seconds["theirs"] / seconds["ours"]))
    return [*line, duration(compiling)]


def _raw_scores(estimator: Any, rows: Any) -> Any:
    """An IsolationForest shows none."""
    if hasattr(estimator, "tree_count_"):
        return estimator.predict(rows, prediction_type="RawFormulaVal")
    return None if hasattr(estimator, "score_samples") else estimators.trainers_call(estimator)(rows)


def _peer_cell(peer: str, case: Estimator) -> str:
    if peer == "lignum" and not case.is_catboost:
        return "refuses"
    try:
        figures = race_peer(peer, case.file())
    except ProcessError as error:
        print(f"{peer}, {case.name}: {error}", file=sys.stderr)
        return "refuses"
    return f"{times(figures['batch'])}, {times(figures['row'])}{' *' * (figures['error'] > 0)}"
