"""Race an ensemble's `predict_mean` with a loop over its members' boosters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

from treecomp.building.sources import files_by_name
from treecomp.cli.benching.ensemble_rows import ensemble_rows, trainers_rows
from treecomp.cli.benching.model import load_trainer
from treecomp.cli.benching.timing import SINGLE_ROWS, Contender, Workload, time_and_print
from treecomp.cli.trainers import Trainer, print_assistance
from treecomp.ensemble import Ensemble
from treecomp.forest import Array
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.targets import Target

# Rows times members in one pass. They keep a run short, however many members there are.
_BATCH_SCORES = 1 << 22
_TRAINER_BATCH_SCORES = 1 << 17
_SINGLE_ROW_SCORES = 1 << 11
_FEWEST_BATCH_ROWS = 64  # With fewer, a batch would show the cost of a call and not that of a row.


def bench_ensemble(
    opened: Ensemble, path: Path, data: str | None, targets: list[Target], thread_counts: list[int], rows: int
) -> None:
    members = members_of(opened)
    batch = ensemble_rows(members, data, min(rows, max(_BATCH_SCORES // len(opened), _FEWEST_BATCH_ROWS)))
    tree_count = sum(stored.forest.tree_count for stored in members.stored)
    row_source = data or "across their thresholds"
    print(
        f"{path}: the mean of {len(opened):,} members, {tree_count:,} trees, "
        f"{len(batch):,} rows from {row_source}."
    )

    first_rows = batch[: max(_TRAINER_BATCH_SCORES // len(opened), _FEWEST_BATCH_ROWS)]
    single_count = min(len(first_rows), SINGLE_ROWS, max(_SINGLE_ROW_SCORES // len(opened), 2))
    single_rows = [batch[row : row + 1] for row in range(single_count)]
    trainers = _load_trainers(path, opened)
    ensembles = {f"treecomp {target}": opened.for_target(target) for target in targets}

    opened.predict(first_rows)  # treecomp goes first, since its errors for bad rows are clearer.
    arrays = trainers_rows(first_rows, members.schemas)
    _check_answers(ensembles, thread_counts, trainers, arrays, first_rows, single_rows)
    if trainers and len(first_rows) < len(batch):
        print(f"The loop is timed on the first {len(first_rows):,} rows.")
    if trainers and not isinstance(batch, np.ndarray):
        print("treecomp is timed on a table. The loop gets each member's array ready made.")

    own_workloads = Workload(single_rows, single_count), Workload([batch], len(batch))
    single_arrays = [[array[row : row + 1] for array in arrays] for row in range(single_count)]
    loop_workloads = Workload(single_arrays, single_count), Workload([arrays], len(first_rows))
    contenders = []
    for threads in thread_counts:
        if trainers:
            loop = partial(_mean_by_loop, [trainer.fastest_call(threads) for trainer in trainers])
            contenders.append(Contender("trainers' loop", threads, loop, *loop_workloads))
        for name, ensemble in ensembles.items():
            mean = partial(ensemble.predict_mean, n_jobs=threads)
            contenders.append(Contender(name, threads, mean, *own_workloads))
    time_and_print(contenders, has_trainer=bool(trainers))


def _load_trainers(path: Path, ensemble: Ensemble) -> list[Trainer]:
    """One for each member, or none at all."""
    if not path.is_dir():
        print("The trainer is left out: it cannot load an artifact. Give the folder of models to time both.")
        return []
    files = files_by_name([path])
    trainers = []
    for name, stored in zip(ensemble.names, members_of(ensemble).stored, strict=True):
        trainer = load_trainer(files[name], stored.forest)
        if trainer is None:
            return []
        trainers.append(trainer)
    return trainers


def _mean_by_loop(calls: Sequence[Callable[[Array], Any]], arrays: Sequence[Array]) -> object:
    return sum(predict(array) for predict, array in zip(calls, arrays, strict=True)) / len(calls)


def _check_answers(
    ensembles: dict[str, Ensemble],
    thread_counts: list[int],
    trainers: list[Trainer],
    arrays: list[Array],
    rows: Any,
    single_rows: list[Any],
) -> None:
    """Exit unless each member's raw scores equal its trainer's or, without trainers, its own as a model."""
    first = next(iter(ensembles.values()))
    references: Sequence[Trainer | Model] = trainers or [first.member(name) for name in first.names]
    reference_name = " and ".join(dict.fromkeys(each.name for each in trainers)) or "each member alone"
    expected = [each.predict(array, raw_score=True) for each, array in zip(references, arrays, strict=True)]
    for name, ensemble in ensembles.items():
        answers = [ensemble.predict(rows, raw_score=True, n_jobs=threads) for threads in thread_counts]
        answers.append(np.concatenate([ensemble.predict(row, raw_score=True) for row in single_rows]))
        for number, member in enumerate(ensemble.names):
            own = expected[number]
            if not all(np.array_equal(each[:, number], own[: len(each)], equal_nan=True) for each in answers):
                caveat = trainers[number].caveat if trainers else ""
                print(
                    f"{name} DIFFERS from {reference_name} for member {member!r}, so nothing is timed. "
                    f"Run `treecomp verify` on its file.{caveat}"
                )
                raise typer.Exit(1)
    print(f"Raw scores are equal to those of {reference_name}, for every member, target and thread count.")
    print_assistance(trainers)
