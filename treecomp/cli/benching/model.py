"""Race one model with its trainer."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
import typer

from treecomp.artifact.container import is_artifact
from treecomp.cli.benching.timing import SINGLE_ROWS, Contender, Workload, time_and_print
from treecomp.cli.trainers import Trainer, file_batches, print_assistance, with_text_labels
from treecomp.errors import InputError, MissingDependencyError, UnsupportedModelError
from treecomp.forest import Array, Forest
from treecomp.forest.sample_rows import sample_rows
from treecomp.importers import read_source
from treecomp.model import Model
from treecomp.portable import members_of
from treecomp.targets import Target

MOST_BATCH_CELLS = 1 << 25


def bench_model(
    opened: Model, path: Path, data: str | None, targets: list[Target], thread_counts: list[int], rows: int
) -> None:
    forest = members_of(opened).stored[0].forest
    row_limit = min(rows, max(1, MOST_BATCH_CELLS // forest.schema.feature_count))
    batch = read_rows(data, forest, row_limit) if data else sample_rows(forest, row_limit)
    batch = with_text_labels(batch, forest.schema)
    row_source = data or "across its thresholds"
    print(f"{path}: {forest.tree_count:,} trees, {len(batch):,} rows from {row_source}.")

    trainer = load_trainer(path, forest)
    models = {f"treecomp {target}": opened.for_target(target) for target in targets}
    _check_answers(models, thread_counts, trainer, batch)
    time_and_print(_contenders(models, thread_counts, trainer, batch), has_trainer=trainer is not None)


def load_trainer(path: Path, forest: Forest) -> Trainer | None:
    """Where there is none, say why."""
    if is_artifact(path):
        reason = "it cannot load an artifact. Give the model file to time both."
    else:
        try:
            return Trainer(read_source(path), forest)
        except MissingDependencyError:
            reason = f"{forest.schema.library} is not installed."
        except UnsupportedModelError as error:
            reason = str(error)
    print(f"The trainer is left out: {reason}")
    return None


def read_rows(data: str, forest: Forest, row_limit: int) -> Array:
    """Both sides get the array that the trainer takes, so that neither is timed on converting."""
    parts: list[Array] = []
    for _, codes in file_batches(data, forest):
        parts.append(codes)
        if sum(map(len, parts)) >= row_limit:
            break
    if not parts:
        raise InputError(f"{data} has no rows to time. Give other data, or none to have rows drawn.")
    rows = np.concatenate(parts)[:row_limit]
    return rows if rows.dtype == object else np.ascontiguousarray(rows, forest.input_precision)


def _check_answers(
    models: dict[str, Model], thread_counts: list[int], trainer: Trainer | None, rows: Array
) -> None:
    """Exit unless all raw scores equal the trainer's or, without a trainer, the first model's."""
    # treecomp goes first even with a trainer, since its errors for bad rows are clearer.
    reference_name = next(iter(models))
    expected = models[reference_name].predict(rows, raw_score=True, n_jobs=1)
    if trainer:
        reference_name = trainer.name
        expected = trainer.predict(rows, raw_score=True)
    for name, model in models.items():
        answers = [model.predict(rows, raw_score=True, n_jobs=threads) for threads in thread_counts]
        answers.append(np.concatenate([model.predict(row, raw_score=True) for row in _single_rows(rows)]))
        if not all(np.array_equal(scores, expected[: len(scores)], equal_nan=True) for scores in answers):
            caveat = trainer.caveat if trainer else ""
            print(
                f"{name} DIFFERS from {reference_name}, so nothing is timed. Run `treecomp verify`.{caveat}"
            )
            raise typer.Exit(1)
    if trainer or len(models) > 1:
        print(f"Raw scores are equal to those of {reference_name}, for every target and thread count.")
    if trainer:
        print_assistance([trainer])


def _contenders(
    models: dict[str, Model], thread_counts: list[int], trainer: Trainer | None, rows: Array
) -> list[Contender]:
    single_rows = _single_rows(rows)
    workloads = Workload(single_rows, len(single_rows)), Workload([rows], len(rows))
    contenders = []
    for threads in thread_counts:
        if trainer:
            contenders.append(Contender(trainer.name, threads, trainer.fastest_call(threads), *workloads))
        for name, model in models.items():
            contenders.append(Contender(name, threads, partial(model.predict, n_jobs=threads), *workloads))
    return contenders


def _single_rows(rows: Array) -> list[Array]:
    """The first rows, each as a batch of one."""
    return list(rows[:SINGLE_ROWS, None])
