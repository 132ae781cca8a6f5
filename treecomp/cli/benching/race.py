"""Race an ensemble's mean with a loop over its members' trainers. A model is raced as an ensemble of one."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

from treecomp.artifact.container import is_artifact
from treecomp.building.sources import files_by_name
from treecomp.cli.benching.rows import batch_for
from treecomp.cli.benching.timing import Contender, Workload, time_and_print
from treecomp.cli.trainers import Trainer, as_array, print_assistance, with_text_labels
from treecomp.ensemble import Ensemble
from treecomp.errors import MissingDependencyError, UnsupportedModelError
from treecomp.forest import Array
from treecomp.importers import read_source
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.runtime.members import Members

# Rows times members in one pass. They keep a run short, however many members there are.
_BATCH_SCORES = 1 << 22
_TRAINER_BATCH_SCORES = 1 << 17
_SINGLE_ROW_SCORES = 1 << 11
_FEWEST_BATCH_ROWS = 64  # With fewer, a batch would show the cost of a call and not that of a row.
_MOST_SINGLE_ROWS = 200  # Each is different, so that the CPU cannot learn a row's branches.


def race(
    path: Path, engines: Mapping[str, Model | Ensemble], data: str | None, thread_counts: list[int], rows: int
) -> None:
    """Check the answers, and print the times. `engines` has what the path holds, built for each target."""
    first = next(iter(engines.values()))
    members = members_of(first)
    member_count = len(members.stored)
    batch = batch_for(members, data, min(rows, max(_BATCH_SCORES // member_count, _FEWEST_BATCH_ROWS)))
    subject = "" if members.names is None else f"the mean of {member_count:,} members, "
    tree_count = sum(stored.forest.tree_count for stored in members.stored)
    row_source = data or "across the thresholds"
    print(f"{path}: {subject}{tree_count:,} trees, {len(batch):,} rows from {row_source}.")

    first_rows = batch[: max(_TRAINER_BATCH_SCORES // member_count, _FEWEST_BATCH_ROWS)]
    single_count = min(len(first_rows), _MOST_SINGLE_ROWS, max(_SINGLE_ROW_SCORES // member_count, 2))
    single_rows = [batch[row : row + 1] for row in range(single_count)]
    trainers = _load_trainers(path, members)
    first.predict(first_rows)  # treecomp goes first, since its errors for bad rows are clearer.
    arrays = [with_text_labels(as_array(first_rows, schema), schema) for schema in members.schemas]
    _check_answers(engines, thread_counts, trainers, arrays, first_rows, single_rows)
    if trainers and len(first_rows) < len(batch):
        print(f"The trainer is timed on the first {len(first_rows):,} rows.")
    if trainers and not isinstance(batch, np.ndarray):
        print("treecomp is timed on a table. The loop gets each member's array ready made.")

    workloads = Workload(single_rows, single_count), Workload([batch], len(batch))
    single_arrays = [[array[row : row + 1] for array in arrays] for row in range(single_count)]
    loop_workloads = Workload(single_arrays, single_count), Workload([arrays], len(first_rows))
    contenders = []
    for threads in thread_counts:
        calls = [trainer.fastest_call(threads) for trainer in trainers]
        if trainers and members.names is None:  # A loop of one would add its own cost to the trainer's.
            first_batch = Workload([first_rows], len(first_rows))
            contenders.append(Contender(trainers[0].name, threads, calls[0], workloads[0], first_batch))
        elif trainers:
            contenders.append(Contender("trainers' loop", threads, partial(_mean, calls), *loop_workloads))
        for name, engine in engines.items():
            predict = engine.predict if isinstance(engine, Model) else engine.predict_mean
            contenders.append(Contender(name, threads, partial(predict, n_jobs=threads), *workloads))
    time_and_print(contenders, has_trainer=bool(trainers))


def _load_trainers(path: Path, members: Members) -> list[Trainer]:
    """Return a trainer for each member, or else print why there are none."""
    reason = "it cannot load an artifact. Give the model file or the folder of models to time both."
    if not is_artifact(path):
        trainers = []
        try:
            for file, stored in zip(files_by_name([path]).values(), members.stored, strict=True):
                trainers.append(Trainer(read_source(file), stored.forest))
            return trainers
        except MissingDependencyError:
            reason = f"{stored.schema.library} is not installed."
        except UnsupportedModelError as error:
            reason = str(error)
    print(f"The trainer is left out: {reason}")
    return []


def _mean(calls: Sequence[Callable[[Array], Any]], arrays: Sequence[Array]) -> object:
    return sum(predict(array) for predict, array in zip(calls, arrays, strict=True)) / len(calls)


def _check_answers(
    engines: Mapping[str, Model | Ensemble],
    thread_counts: list[int],
    trainers: list[Trainer],
    arrays: list[Array],
    rows: Any,
    single_rows: list[Any],
) -> None:
    """Exit unless each member's raw scores equal its trainer's or, without trainers, its first target's."""
    first_name, first = next(iter(engines.items()))
    names = members_of(first).names
    models = [first] if isinstance(first, Model) else [first.member(name) for name in first.names]
    references: Sequence[Trainer | Model] = trainers or models
    reference_name = " and ".join(dict.fromkeys(each.name for each in trainers))
    reference_name = reference_name or ("each member alone" if names else first_name)
    expected = [each.predict(array, raw_score=True) for each, array in zip(references, arrays, strict=True)]
    for name, engine in engines.items():
        answers = [engine.predict(rows, raw_score=True, n_jobs=threads) for threads in thread_counts]
        answers.append(np.concatenate([engine.predict(row, raw_score=True) for row in single_rows]))
        for index, scores in enumerate(expected):
            found = [each[:, index] for each in answers] if names else answers
            if not all(np.array_equal(each, scores[: len(each)], equal_nan=True) for each in found):
                member = f" for member {names[index]!r}" if names else ""
                caveat = trainers[index].caveat if trainers else ""
                print(
                    f"{name} DIFFERS from {reference_name}{member}, so nothing is timed. "
                    f"Run `treecomp verify` on its file.{caveat}"
                )
                raise typer.Exit(1)
    if trainers or names or len(engines) > 1:  # Otherwise a model was compared only with itself.
        every = "member, target" if names else "target"
        print(f"Raw scores are equal to those of {reference_name}, for every {every} and thread count.")
    print_assistance(trainers)
